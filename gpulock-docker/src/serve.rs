//! The clients' connections. Bodies are passed on as they come, in both directions.

use std::convert::Infallible;
use std::io;
use std::os::unix::net;
use std::sync::Arc;
use std::time::Duration;

use common::container::{Client, DIRECT_SOCKET};
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, upgrade};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufReadExt, BufReader, copy_bidirectional, copy_bidirectional_with_sizes};
use tokio::net::{UnixListener, UnixStream};

use crate::body::Body;
use crate::docker;
use crate::failure::Failure;
use crate::route::Route;
use crate::{Proxy, admission, lifetime};

/// How long the proxy pauses when it is out of descriptors.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(100);
const TUNNEL_BUFFER: usize = 64 << 10;

/// `shared` is the same socket as `listener`.
pub async fn accept(
    proxy: &'static Proxy,
    listener: UnixListener,
    shared: net::UnixListener,
) -> Infallible {
    loop {
        // systemd makes the socket a blocking one whenever it runs one of the unit's commands.
        let _ = shared.set_nonblocking(true);
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(serve(proxy, stream))),
            Err(_) => tokio::time::sleep(SHORTAGE_PAUSE).await,
        }
    }
}

async fn serve(proxy: &'static Proxy, stream: UnixStream) -> io::Result<()> {
    let _open = Arc::clone(&proxy.clients);
    let peer = stream.peer_cred()?;
    let client = Client { uid: peer.uid(), pid: peer.pid().unwrap_or(0).cast_unsigned() };
    let mut stream = BufReader::new(stream);
    // BuildKit's gRPC can begin as HTTP/2.
    if stream.fill_buf().await?.starts_with(b"PRI * HTTP/2") {
        let mut docker = UnixStream::connect(DIRECT_SOCKET).await?;
        return copy_bidirectional(&mut stream, &mut docker).await.map(drop);
    }
    let service = service_fn(move |request| async move {
        Ok::<_, Infallible>(
            answer(proxy, client, request).await.unwrap_or_else(Failure::into_response),
        )
    });
    let mut builder = http1::Builder::new();
    builder.preserve_header_case(true).auto_date_header(false);
    let connection = builder.serve_connection(TokioIo::new(stream), service);
    connection.with_upgrades().await.map_err(io::Error::other)
}

async fn answer(
    proxy: &'static Proxy,
    client: Client,
    request: Request<Incoming>,
) -> Result<Response<Body>, Failure> {
    let uri = request.uri();
    let route = Route::of(uri.path(), uri.query().unwrap_or(""))
        .filter(|_| request.method() == Method::POST && !lifetime::is_retired());
    let Some(route) = route else { return pass(proxy, request).await };
    // As a task of its own, this is seen through even if the client hangs up.
    let admitted = tokio::spawn(async move {
        match route {
            Route::Create { name } => admission::create(proxy, client, &name, request).await,
            Route::Start { container } => {
                admission::start(proxy, client, &container, false, request).await
            }
            Route::Restart { container } => {
                admission::start(proxy, client, &container, true, request).await
            }
            Route::Stop { container } => admission::stop(&container, request).await,
        }
    });
    admitted.await.map_err(io::Error::from)?
}

/// `attach`, `exec` and BuildKit's sessions turn the connection into a plain stream.
async fn pass(proxy: &Proxy, mut request: Request<Incoming>) -> Result<Response<Body>, Failure> {
    let client = upgrade::on(&mut request);
    let mut response = docker::send(request.map(Either::Left)).await?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let (docker, open) = (upgrade::on(&mut response), Arc::clone(&proxy.clients));
        tokio::spawn(async move {
            let _open = open;
            let (mut client, mut docker) =
                (TokioIo::new(client.await.ok()?), TokioIo::new(docker.await.ok()?));
            copy_bidirectional_with_sizes(&mut client, &mut docker, TUNNEL_BUFFER, TUNNEL_BUFFER)
                .await
                .ok()
        });
    }
    Ok(response)
}
