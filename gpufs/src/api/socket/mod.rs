//! The socket edge.

mod answer;
mod root;
mod shared;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use common::client::socket_for_root;
use ledger::Refusal;

use crate::engine::Engine;

/// How long a client has to send its request, and again to take the answer.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);
/// The pause when there is no descriptor or memory for a connection, which stays to be tried again.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(10);

/// Starts the threads that serve both sockets.
pub fn serve(engine: &'static Engine, path: &Path) -> io::Result<()> {
    root::serve(engine, open(&socket_for_root(path), 0o600)?)?;
    let listener = open(path, 0o666)?;
    crate::host::spawn("socket", move || {
        shared::serve(engine, listener).expect("the socket failed")
    });
    Ok(())
}

/// Binds the socket. The old one is replaced in one step, so a client never finds none, and waits
/// for a restart.
fn open(path: &Path, mode: u32) -> io::Result<UnixListener> {
    let new = path.with_file_name(".sock");
    let _ = fs::remove_file(&new);
    let listener = UnixListener::bind(&new)?;
    fs::set_permissions(&new, fs::Permissions::from_mode(mode))?;
    fs::rename(&new, path)?;
    Ok(listener)
}

fn too_long() -> Refusal {
    Refusal::BadValue("The request is longer than the limit of 64 KiB".into())
}
