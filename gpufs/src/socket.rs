//! The socket edge. One thread gathers requests, so a connection that says nothing costs only a
//! descriptor; each whole request is then answered on its user's lane.

use std::collections::HashMap;
use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use common::protocol::{self, MAX_REQUEST, Reply, Request, Session, Turn, Until};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{getsockopt, sockopt};
use serde::Serialize;

use crate::clock::Tick;
use crate::daemon::{Daemon, Peer};
use crate::files;
use crate::lanes::Lane;
use crate::ledger::Ending;
use crate::limits::{Quota, Ticket};
use crate::process::caller::Caller;
use crate::refusal::Refusal;

/// How long a client has to send its request, and again to take the answer.
const PATIENCE: Duration = Duration::from_secs(5);
const LISTENER: u64 = 0;
/// Connections taken before those already open get their turn.
const ACCEPT_BATCH: usize = 64;

struct Connection {
    stream: UnixStream,
    peer: Peer,
    arrived: Tick,
    request: Vec<u8>,
    _ticket: Option<Ticket>,
}

/// The old socket is replaced in one step, so a client never finds none, and waits for a restart.
pub fn bind(path: &Path) -> io::Result<UnixListener> {
    let new = path.with_file_name(".sock");
    let _ = fs::remove_file(&new);
    let listener = UnixListener::bind(&new)?;
    listener.set_nonblocking(true)?;
    fs::set_permissions(&new, fs::Permissions::from_mode(0o666))?;
    fs::rename(&new, path)?;
    Ok(listener)
}

pub fn serve(daemon: &'static Daemon, listener: UnixListener) -> io::Result<()> {
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    epoll.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, LISTENER))?;
    let (open, quota) = (HashMap::new(), Quota::default());
    let mut server = Server { daemon, listener, epoll, open, quota, last_key: LISTENER };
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
            server.open.retain(|_, connection| swept.since(connection.arrived) < PATIENCE);
        }
    }
}

struct Server {
    daemon: &'static Daemon,
    listener: UnixListener,
    epoll: Epoll,
    /// Those whose request is not whole yet.
    open: HashMap<u64, Connection>,
    quota: Quota,
    last_key: u64,
}

impl Server {
    fn accept(&mut self) {
        for _ in 0..ACCEPT_BATCH {
            match self.listener.accept() {
                Ok((stream, _)) => drop(self.admit(stream)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                // Out of descriptors or memory. The listener stays readable, so do not spin.
                Err(_) => return std::thread::sleep(Duration::from_millis(10)),
            }
        }
    }

    fn admit(&mut self, stream: UnixStream) -> io::Result<()> {
        stream.set_nonblocking(true)?;
        let credentials = getsockopt(&stream, sockopt::PeerCredentials)?;
        let peer = Peer { uid: credentials.uid(), pid: credentials.pid() as u32 };
        let _ticket = self.quota.take(peer.uid);
        let over_limit = _ticket.is_none();
        let connection =
            Connection { stream, peer, arrived: Tick::now(), request: Vec::new(), _ticket };
        if over_limit {
            return connection.reply::<()>(self.daemon, Err(Refusal::TooMany("connections")));
        }
        if let Some(connection) = self.gather(connection) {
            self.last_key += 1;
            self.watch(self.last_key, connection)?;
        }
        Ok(())
    }

    fn watch(&mut self, key: u64, connection: Connection) -> io::Result<()> {
        self.epoll.add(&connection.stream, EpollEvent::new(EpollFlags::EPOLLIN, key))?;
        self.open.insert(key, connection);
        Ok(())
    }

    fn resume(&mut self, key: u64) {
        let Some(connection) = self.open.remove(&key) else { return };
        let _ = self.epoll.delete(&connection.stream);
        if let Some(connection) = self.gather(connection) {
            let _ = self.watch(key, connection);
        }
    }

    /// Reads what has come. Gives the connection back if more is to be waited for.
    fn gather(&self, mut connection: Connection) -> Option<Connection> {
        let mut chunk = [0; 16 << 10];
        let count = match connection.stream.read(&mut chunk) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Some(connection),
            Ok(0) | Err(_) => return None,
            Ok(count) => count,
        };
        let end = chunk[..count].iter().position(|byte| *byte == b'\n');
        connection.request.extend(&chunk[..end.unwrap_or(count)]);
        let daemon = self.daemon;
        if connection.request.len() > MAX_REQUEST {
            let refusal =
                Refusal::BadValue("The request is longer than the limit of 64 KiB".into());
            let _ = connection.reply::<()>(daemon, Err(refusal));
        } else if end.is_none() {
            return Some(connection);
        } else {
            daemon.lanes.run(connection.lane(), move || drop(connection.answer(daemon)));
        }
        None
    }
}

impl Connection {
    /// Only root's requests are parsed on the shared thread.
    fn lane(&self) -> Lane {
        match (self.peer.uid == 0).then(|| protocol::decode(&self.request)) {
            Some(Ok(Request::Login(login))) => Lane::Logins(login.session.uid),
            Some(Ok(Request::Logout(session))) => Lane::Logins(session.uid),
            _ => Lane::Requests(self.peer.uid),
        }
    }

    fn answer(self, daemon: &'static Daemon) -> io::Result<()> {
        self.stream.set_nonblocking(false)?;
        self.stream.set_write_timeout(Some(PATIENCE))?;
        let caller = || Caller::identify(self.peer.uid, self.peer.pid);
        let admin = || daemon.admin(&caller());
        match protocol::decode(&self.request) {
            Ok(Request::Lock(lock)) => {
                // Turns are told under the daemon's lock. Two short lines always fit the buffer.
                self.stream.set_nonblocking(true)?;
                let (caller, arrived, this) = (caller(), self.arrived, Arc::new(self));
                let client = Arc::clone(&this);
                let session = Session { uid: caller.user, token: lock.token };
                let tell = Box::new(move |turn| {
                    // A job's hold ends with the caller, whether it has read this or not.
                    let outlives = matches!(turn, Turn::Granted(_)) && lock.until != Until::Job;
                    client.reply(daemon, Ok(turn))?;
                    if outlives {
                        Arc::clone(&client).see_it_read(daemon, session.clone())
                    } else {
                        Ok(())
                    }
                });
                daemon
                    .lock(&caller, &lock, arrived, tell)
                    .or_else(|no| this.reply::<()>(daemon, Err(no)))
            }
            Ok(Request::Confine { token }) => self.reply(daemon, daemon.confine(&caller(), token)),
            Ok(Request::Unlock(unlock)) => self.reply(daemon, daemon.unlock(&caller(), &unlock)),
            Ok(Request::Env { login }) => {
                self.reply(daemon, daemon.shell_env(&caller(), login, self.arrived))
            }
            Ok(Request::Set { board, changes }) => {
                self.reply(daemon, files::set(daemon, caller(), &board, &changes))
            }
            Ok(Request::Queue {}) => self.reply(daemon, Ok(daemon.read(|view| view.queue()))),
            Ok(Request::Events { after }) => {
                self.reply(daemon, Ok(daemon.read(|view| view.machine.events.since(after))))
            }
            Ok(Request::Prefs { login, email }) => {
                self.reply(daemon, daemon.prefs(caller().user, login, email))
            }
            Ok(Request::Setup {}) => self.reply(daemon, Ok(daemon.setup())),
            Ok(Request::Pause {}) => self.reply(daemon, admin().and_then(|by| daemon.pause(by))),
            Ok(Request::Resume {}) => self.reply(daemon, admin().and_then(|by| daemon.resume(by))),
            Ok(Request::Status {}) => self.reply(daemon, Ok(daemon.read(|view| view.status()))),
            Ok(Request::Logout(session)) => {
                self.reply(daemon, daemon.logout(self.peer, &session, Ending::Logout))
            }
            Ok(Request::Login(login)) => {
                // Writing nothing fails if the module has given up, as it has on a stopped daemon.
                (&self.stream).write(&[]).map(drop)?;
                let welcome = daemon.login(self.peer, &login, self.arrived);
                self.reply(daemon, welcome).inspect_err(|_| {
                    let _ = daemon.logout(self.peer, &login.session, Ending::Withdrawn);
                })
            }
            Err(why) => {
                let why = common::text::shorten(&common::text::escape(why), 200);
                self.reply::<()>(
                    daemon,
                    Err(Refusal::BadValue(format!("The request is malformed: {why}"))),
                )
            }
        }
    }

    /// Takes the holds back if the caller, suspended perhaps, goes without reading of them. The
    /// kernel resets a connection that is closed with something unread.
    fn see_it_read(self: Arc<Self>, daemon: &'static Daemon, session: Session) -> io::Result<()> {
        let watch = move || {
            let closed =
                self.stream.set_nonblocking(false).and_then(|()| (&self.stream).read(&mut [0]));
            if closed.is_err_and(|error| error.kind() == ErrorKind::ConnectionReset) {
                let _ = daemon.logout(self.peer, &session, Ending::Withdrawn);
            }
        };
        std::thread::Builder::new().name("receipt".into()).spawn(watch).map(drop)
    }

    fn reply<T: Serialize>(&self, daemon: &Daemon, outcome: Result<T, Refusal>) -> io::Result<()> {
        let reply = outcome.map_or_else(
            |refusal| Reply::Refused { fault: refusal.fault(), message: daemon.explain(&refusal) },
            Reply::Done,
        );
        (&self.stream).write_all(&protocol::encode(&reply)?)
    }
}
