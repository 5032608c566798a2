//! Everyone's socket. One thread gathers requests, so a connection that says nothing costs only a
//! descriptor; each whole request is then answered on its user's lane.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use common::protocol::MAX_REQUEST;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::resource::{Resource, getrlimit};

use super::answer::Connection;
use super::{PATIENCE, SHORTAGE, too_long};
use crate::clock::Tick;
use crate::daemon::Daemon;
use crate::lanes::Lane;
use crate::limits::{MAX_TEXT, Quota, Ticket};
use crate::refusal::Refusal;

const LISTENER: u64 = 0;
/// Connections taken before those already open get their turn.
const ACCEPT_BATCH: usize = 64;

/// A connection whose request is not whole yet.
struct Caller {
    connection: Connection,
    request: Vec<u8>,
    room: Option<Ticket>,
}

struct Server {
    daemon: &'static Daemon,
    listener: UnixListener,
    epoll: Epoll,
    open: HashMap<u64, Caller>,
    connections: Quota,
    /// Of all users together. A waiter takes up to three descriptors, and logins must find one.
    most_connections: usize,
    text: Quota<MAX_TEXT>,
    last_key: u64,
}

pub fn serve(daemon: &'static Daemon, listener: UnixListener) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    epoll.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, LISTENER))?;
    let most_connections = getrlimit(Resource::RLIMIT_NOFILE)?.0 as usize / 4;
    let (open, connections, text) = Default::default();
    let mut server = Server {
        daemon,
        listener,
        epoll,
        open,
        connections,
        most_connections,
        text,
        last_key: LISTENER,
    };
    let mut events = [EpollEvent::empty(); 256];
    let mut swept = Tick::now();
    loop {
        let timeout = if server.open.is_empty() { EpollTimeout::NONE } else { 1000_u16.into() };
        let count = match server.epoll.wait(&mut events, timeout) {
            Err(Errno::EINTR) => 0,
            other => other?,
        };
        for event in &events[..count] {
            match event.data() {
                LISTENER => server.accept(),
                key => server.resume(key),
            }
        }
        if Tick::now().since(swept) >= Duration::from_secs(1) {
            swept = Tick::now();
            for (_, it) in
                server.open.extract_if(|_, it| swept.since(it.connection.arrived) >= PATIENCE)
            {
                let why = format!("A request must arrive within {} s", PATIENCE.as_secs());
                let _ = it.connection.reply::<()>(daemon, Err(Refusal::BadValue(why)));
            }
        }
    }
}

impl Server {
    fn accept(&mut self) {
        for _ in 0..ACCEPT_BATCH {
            match self.listener.accept() {
                Ok((stream, _)) => drop(self.admit(stream)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => return std::thread::sleep(SHORTAGE),
            }
        }
    }

    fn admit(&mut self, stream: UnixStream) -> io::Result<()> {
        stream.set_nonblocking(true)?;
        let mut connection = Connection::new(stream)?;
        connection.ticket = self.connections.take(connection.peer.uid);
        if connection.ticket.is_none() {
            return connection.reply::<()>(self.daemon, Err(Refusal::TooMany("connections")));
        }
        if connection.peer.uid != 0 && self.connections.tickets() > self.most_connections {
            return connection.reply::<()>(self.daemon, Err(Refusal::Crowded));
        }
        if let Some(caller) = self.gather(Caller { connection, request: Vec::new(), room: None }) {
            self.last_key += 1;
            self.watch(self.last_key, caller)?;
        }
        Ok(())
    }

    fn watch(&mut self, key: u64, caller: Caller) -> io::Result<()> {
        self.epoll.add(&caller.connection.stream, EpollEvent::new(EpollFlags::EPOLLIN, key))?;
        self.open.insert(key, caller);
        Ok(())
    }

    fn resume(&mut self, key: u64) {
        let Some(caller) = self.open.remove(&key) else { return };
        let _ = self.epoll.delete(&caller.connection.stream);
        if let Some(caller) = self.gather(caller) {
            let _ = self.watch(key, caller);
        }
    }

    /// Reads what has come. Gives the caller back if more is to be waited for.
    fn gather(&self, mut caller: Caller) -> Option<Caller> {
        let mut chunk = [0; 16 << 10];
        let count = match caller.connection.stream.read(&mut chunk) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Some(caller),
            Ok(0) | Err(_) => return None,
            Ok(count) => count,
        };
        let end = chunk[..count].iter().position(|byte| *byte == b'\n');
        caller.request.extend(&chunk[..end.unwrap_or(count)]);
        let (daemon, uid) = (self.daemon, caller.connection.peer.uid);
        drop(caller.room.take());
        caller.room = self.text.take_many(uid, caller.request.capacity());

        if caller.request.len() > MAX_REQUEST || caller.room.is_none() {
            let refusal = if caller.room.is_none() { Refusal::Flood } else { too_long() };
            let _ = caller.connection.reply::<()>(daemon, Err(refusal));
        } else if end.is_none() {
            return Some(caller);
        } else {
            let Caller { connection, request, room } = caller;
            daemon
                .lanes
                .run(Lane::Requests(uid), move || drop((connection.answer(daemon, request), room)));
        }
        None
    }
}
