//! `gpulock-docker`: a proxy before Docker's socket, which gives a container only its maker's boards.
//!
//! `serve` passes everything through, but for the requests that make or start a container. `admission`
//! has the daemon hold boards for those, and `spec` rewrites what they ask for. `watch` follows the
//! containers that Docker starts by itself, and `displaced` brings back those that it has had to stop.

#![forbid(unsafe_code)]

mod admission;
mod body;
mod daemon;
mod displaced;
mod docker;
mod failure;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod lifetime;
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
    /// Each open connection has a reference to this.
    clients: std::sync::Arc<()>,
}

pub fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!(
        "gpulock-docker: {error}. It is started by 'systemctl enable --now gpulock-docker.socket'."
    );
    ExitCode::FAILURE
}

fn run() -> io::Result<()> {
    // systemd passes the listening socket as standard input.
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.local_addr()?;
    listener.set_nonblocking(true)?;
    let proxy = &*Box::leak(Box::<Proxy>::default());
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (shared, listener) =
            (listener.try_clone()?, tokio::net::UnixListener::from_std(listener)?);
        tokio::spawn(watch::follow(proxy));
        tokio::spawn(displaced::bring_back(proxy));
        tokio::spawn(serve::accept(proxy, listener, shared));
        lifetime::last(proxy).await;
        Ok(())
    })
}
