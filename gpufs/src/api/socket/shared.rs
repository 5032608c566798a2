//! Everyone's socket. One thread gathers requests, so a connection that says nothing costs only a
//! descriptor; each whole request is then answered on its user's lane.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use common::protocol::MAX_REQUEST;
use ledger::Refusal;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::resource::{Resource, getrlimit};

use super::answer::Connection;
use super::{CLIENT_TIMEOUT, SHORTAGE_PAUSE, too_long};
use crate::engine::Engine;
use crate::host::clock;
use crate::throttle::Lane;
use crate::throttle::{MAX_PER_USER, MAX_TEXT, Permit, Quota};

const LISTENER: u64 = 0;
/// This many connections are accepted before those already open get their turn.
const ACCEPT_BATCH: usize = 64;

/// A connection whose request is not whole yet.
struct Incoming {
    connection: Connection,
    request: Vec<u8>,
    room: Option<Permit>,
}

struct Server {
    engine: &'static Engine,
    listener: UnixListener,
    epoll: Epoll,
    open: HashMap<u64, Incoming>,
    connections: Quota,
    /// This limit is for all users together. A waiter takes up to three descriptors, and logins
    /// must find one.
    most_connections: usize,
    text: Quota<MAX_TEXT>,
    last_key: u64,
}

pub fn serve(engine: &'static Engine, listener: UnixListener) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    epoll.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, LISTENER))?;
    let most_connections = getrlimit(Resource::RLIMIT_NOFILE)?.0 as usize / 4;
    let (open, connections, text) = Default::default();
    let mut server = Server {
        engine,
        listener,
        epoll,
        open,
        connections,
        most_connections,
        text,
        last_key: LISTENER,
    };
    let mut events = [EpollEvent::empty(); 256];
    let mut swept = clock::now();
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
        if clock::now().since(swept) >= Duration::from_secs(1) {
            swept = clock::now();
            for (_, it) in
                server.open.extract_if(|_, it| swept.since(it.connection.arrived) >= CLIENT_TIMEOUT)
            {
                let why = format!("A request must arrive within {} s", CLIENT_TIMEOUT.as_secs());
                let _ = it.connection.refuse(engine, Refusal::BadValue(why));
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
                Err(_) => return std::thread::sleep(SHORTAGE_PAUSE),
            }
        }
    }

    fn admit(&mut self, stream: UnixStream) -> io::Result<()> {
        stream.set_nonblocking(true)?;
        let mut connection = Connection::new(stream)?;
        connection.permit = self.connections.take(connection.peer.uid);
        if connection.permit.is_none() {
            return connection.refuse(
                self.engine,
                Refusal::TooMany { things: "connections", most: MAX_PER_USER },
            );
        }
        if connection.peer.uid != 0 && self.connections.permits() > self.most_connections {
            return connection.refuse(self.engine, Refusal::Crowded);
        }
        if let Some(incoming) =
            self.gather(Incoming { connection, request: Vec::new(), room: None })
        {
            self.last_key += 1;
            self.watch(self.last_key, incoming)?;
        }
        Ok(())
    }

    fn watch(&mut self, key: u64, incoming: Incoming) -> io::Result<()> {
        self.epoll.add(&incoming.connection.stream, EpollEvent::new(EpollFlags::EPOLLIN, key))?;
        self.open.insert(key, incoming);
        Ok(())
    }

    fn resume(&mut self, key: u64) {
        let Some(incoming) = self.open.remove(&key) else { return };
        let _ = self.epoll.delete(&incoming.connection.stream);
        if let Some(incoming) = self.gather(incoming) {
            let _ = self.watch(key, incoming);
        }
    }

    /// Reads what has come. Gives the connection back if more is to be waited for.
    fn gather(&self, mut incoming: Incoming) -> Option<Incoming> {
        let mut chunk = [0; 16 << 10];
        let count = match incoming.connection.stream.read(&mut chunk) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Some(incoming),
            Ok(0) | Err(_) => return None,
            Ok(count) => count,
        };
        let end = chunk[..count].iter().position(|byte| *byte == b'\n');
        incoming.request.extend(&chunk[..end.unwrap_or(count)]);
        let (engine, uid) = (self.engine, incoming.connection.peer.uid);
        drop(incoming.room.take());
        incoming.room = self.text.take_many(uid, incoming.request.capacity());

        if incoming.request.len() > MAX_REQUEST || incoming.room.is_none() {
            let refusal = if incoming.room.is_none() { Refusal::Flood } else { too_long() };
            let _ = incoming.connection.refuse(engine, refusal);
        } else if end.is_none() {
            return Some(incoming);
        } else {
            let Incoming { connection, request, room } = incoming;
            engine
                .throttle
                .run(Lane::Requests(uid), move || drop((connection.answer(engine, request), room)));
        }
        None
    }
}
