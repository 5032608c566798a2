//! Root's socket, for the PAM module. No user can get in its backlog, and whichever thread takes a
//! connection answers it, so a login waits behind nothing.

use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use common::protocol::MAX_REQUEST;

use super::answer::Connection;
use super::{PATIENCE, SHORTAGE, too_long};
use crate::daemon::Daemon;

/// Threads beyond this many leave when they have nothing to do.
const MOST_IDLE: usize = 3;

struct Door {
    daemon: &'static Daemon,
    listener: UnixListener,
    idle: AtomicUsize,
}

pub fn serve(daemon: &'static Daemon, listener: UnixListener) -> io::Result<()> {
    Box::leak(Box::new(Door { daemon, listener, idle: AtomicUsize::new(0) })).hire()
}

impl Door {
    fn hire(&'static self) -> io::Result<()> {
        self.idle.fetch_add(1, Relaxed);
        let hired = thread::Builder::new().name("login".into()).spawn(|| self.attend());
        hired.map(drop).inspect_err(|_| _ = self.idle.fetch_sub(1, Relaxed))
    }

    fn attend(&'static self) {
        loop {
            let Ok((stream, _)) = self.listener.accept() else {
                thread::sleep(SHORTAGE);
                continue;
            };
            if self.idle.fetch_sub(1, Relaxed) == 1 {
                let _ = self.hire();
            }
            let _ = self.answer(stream);
            if self
                .idle
                .fetch_update(Relaxed, Relaxed, |idle| (idle < MOST_IDLE).then_some(idle + 1))
                .is_err()
            {
                return;
            }
        }
    }

    fn answer(&self, stream: UnixStream) -> io::Result<()> {
        let connection = Connection::new(stream)?;
        connection.stream.set_read_timeout(Some(PATIENCE))?;
        let mut line = Vec::new();
        BufReader::new((&connection.stream).take(MAX_REQUEST as u64 + 1))
            .read_until(b'\n', &mut line)?;
        match line.last() {
            Some(b'\n') => connection.answer(self.daemon, line),
            _ if line.len() > MAX_REQUEST => connection.reply::<()>(self.daemon, Err(too_long())),
            _ => Ok(()),
        }
    }
}
