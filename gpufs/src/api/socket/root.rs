//! Root's socket, for the PAM module. No user can get in its backlog, and whichever thread takes a
//! connection answers it, so a login waits behind nothing.

use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use common::protocol::MAX_REQUEST;

use super::answer::Connection;
use super::{CLIENT_TIMEOUT, SHORTAGE_PAUSE, too_long};
use crate::engine::Engine;

/// Threads beyond this many exit when they have nothing to do.
const MAX_IDLE: usize = 3;

struct Listener {
    engine: &'static Engine,
    socket: UnixListener,
    idle: AtomicUsize,
}

pub fn serve(engine: &'static Engine, socket: UnixListener) -> io::Result<()> {
    Box::leak(Box::new(Listener { engine, socket, idle: AtomicUsize::new(0) })).spawn_worker()
}

impl Listener {
    fn spawn_worker(&'static self) -> io::Result<()> {
        self.idle.fetch_add(1, Relaxed);
        let spawned = thread::Builder::new().name("login".into()).spawn(|| self.work());
        spawned.map(drop).inspect_err(|_| _ = self.idle.fetch_sub(1, Relaxed))
    }

    fn work(&'static self) {
        loop {
            let Ok((stream, _)) = self.socket.accept() else {
                thread::sleep(SHORTAGE_PAUSE);
                continue;
            };
            if self.idle.fetch_sub(1, Relaxed) == 1 {
                let _ = self.spawn_worker();
            }
            let _ = self.answer(stream);
            if self
                .idle
                .fetch_update(Relaxed, Relaxed, |idle| (idle < MAX_IDLE).then_some(idle + 1))
                .is_err()
            {
                return;
            }
        }
    }

    fn answer(&self, stream: UnixStream) -> io::Result<()> {
        let connection = Connection::new(stream)?;
        connection.stream.set_read_timeout(Some(CLIENT_TIMEOUT))?;
        let mut line = Vec::new();
        BufReader::new((&connection.stream).take(MAX_REQUEST as u64 + 1))
            .read_until(b'\n', &mut line)?;
        match line.last() {
            Some(b'\n') => connection.answer(self.engine, line),
            _ if line.len() > MAX_REQUEST => connection.refuse(self.engine, too_long()),
            _ => Ok(()),
        }
    }
}
