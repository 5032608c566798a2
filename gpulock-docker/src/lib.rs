//! `gpulock-docker`: a proxy before Docker's socket, which gives a container only its maker's boards.
//!
//! `serve` passes everything through, but for the requests that make or start a container. `admission`
//! has the daemon hold boards for those, and `spec` rewrites what they ask for. `watch` follows the
//! containers that Docker starts by itself. The proxy stores nothing: all is in Docker or the daemon.

#![forbid(unsafe_code)]

mod admission;
mod body;
mod daemon;
mod docker;
mod failure;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod route;
mod serve;
mod spec;
mod watch;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::process::ExitCode;

/// What the connections and the watcher share.
#[derive(Default)]
struct Proxy {
    docker: docker::Docker,
    slots: daemon::Slots,
}

pub fn main() -> ExitCode {
    let Err(error) = run();
    eprintln!(
        "gpulock-docker: {error}. It is started by `systemctl enable --now gpulock-docker.socket`."
    );
    ExitCode::FAILURE
}

fn run() -> io::Result<std::convert::Infallible> {
    // systemd passes the listening socket as standard input.
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.local_addr()?;
    listener.set_nonblocking(true)?;
    let proxy = &*Box::leak(Box::<Proxy>::default());
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = tokio::net::UnixListener::from_std(listener)?;
        tokio::spawn(watch::follow(proxy));
        Ok(serve::accept(proxy, listener).await)
    })
}
