//! As much of an HTTP server as reading a few pages takes: one request a connection, each within a
//! deadline, and a bounded number at once.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CLIENTS: usize = 256;
/// One address may have this many connections, so that one machine cannot keep Prometheus out.
const MAX_FROM_ONE: usize = 64;
const MAX_REQUEST: usize = 16 << 10;
const POLICY: &str =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:";

pub struct Response {
    pub status: &'static str,
    pub kind: &'static str,
    pub body: String,
}

impl Response {
    pub fn found(kind: &'static str, body: impl Into<String>) -> Self {
        Response { status: "200 OK", kind, body: body.into() }
    }

    pub fn error(status: &'static str, why: &str) -> Self {
        Response { status, kind: "text/plain", body: format!("{why}\n") }
    }
}

/// Serves requests for good. `answer` is given the path, without any query.
pub fn serve(listener: &TcpListener, answer: &(impl Fn(&str) -> Response + Sync)) -> ! {
    let clients = Mutex::new(HashMap::<IpAddr, usize>::new());
    let clients = || clients.lock().unwrap_or_else(PoisonError::into_inner);
    let leave = |address| {
        let mut clients = clients();
        clients.entry(address).and_modify(|count| *count -= 1);
        clients.retain(|_, count| *count > 0);
    };
    thread::scope(|scope| {
        loop {
            let Ok((stream, from)) = listener.accept() else {
                thread::sleep(Duration::from_millis(10));
                continue;
            };
            let mut counts = clients();
            if counts.values().sum::<usize>() >= MAX_CLIENTS
                || counts.get(&from.ip()) >= Some(&MAX_FROM_ONE)
            {
                continue;
            }
            *counts.entry(from.ip()).or_default() += 1;
            drop(counts);
            let work = move || {
                let _ = attend(stream, answer);
                leave(from.ip());
            };
            if thread::Builder::new().spawn_scoped(scope, work).is_err() {
                leave(from.ip());
            }
        }
    })
}

fn time_left(deadline: Instant) -> io::Result<Option<Duration>> {
    let left = deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
    left.map(Some).ok_or(ErrorKind::TimedOut.into())
}

fn attend(mut stream: TcpStream, answer: &impl Fn(&str) -> Response) -> io::Result<()> {
    let (mut bytes, mut filled, deadline) = ([0; MAX_REQUEST], 0, Instant::now() + CLIENT_TIMEOUT);
    let (response, with_body) = loop {
        stream.set_read_timeout(time_left(deadline)?)?;
        match stream.read(&mut bytes[filled..])? {
            0 => return Ok(()),
            count => filled += count,
        }
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        match (request.parse(&bytes[..filled]), request.method, request.path) {
            (Ok(httparse::Status::Partial), ..) if filled < MAX_REQUEST => {}
            (Ok(httparse::Status::Complete(_)), Some(method @ ("GET" | "HEAD")), Some(path)) => {
                break (answer(path.split('?').next().unwrap_or(path)), method == "GET");
            }
            (Ok(httparse::Status::Complete(_)), ..) => {
                break (
                    Response::error("405 Method Not Allowed", "This server can only be read."),
                    true,
                );
            }
            _ => {
                break (
                    Response::error("400 Bad Request", "The request is malformed or too long."),
                    true,
                );
            }
        }
    };

    let Response { status, kind, body } = response;
    let text = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}; charset=utf-8\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n\
         Cache-Control: no-store\r\nContent-Security-Policy: {POLICY}\r\nX-Content-Type-Options: nosniff\r\n\
         Connection: close\r\n\r\n{}",
        body.len(),
        if with_body { &body } else { "" }
    );
    let (mut rest, deadline) = (text.as_bytes(), Instant::now() + 2 * CLIENT_TIMEOUT);
    while !rest.is_empty() {
        stream.set_write_timeout(time_left(deadline)?)?;
        rest = &rest[stream.write(rest)?..];
    }
    Ok(())
}
