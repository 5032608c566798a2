//! Answering one request.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use common::protocol::{self, Reply, Request, Session, Turn, Until};
use nix::sys::socket::{getsockopt, sockopt};
use serde::Serialize;

use super::PATIENCE;
use crate::budget::Work;
use crate::clock::Tick;
use crate::daemon::{Daemon, Peer};
use crate::files;
use crate::ledger::Ending;
use crate::limits::Ticket;
use crate::process::caller::Caller;
use crate::refusal::Refusal;

/// A user can have a thread for each connection that does no more than wait for its end.
const RECEIPT_STACK: usize = 256 << 10;

pub struct Connection {
    pub stream: UnixStream,
    pub peer: Peer,
    pub arrived: Tick,
    pub ticket: Option<Ticket>,
}

impl Connection {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        let credentials = getsockopt(&stream, sockopt::PeerCredentials)?;
        let peer = Peer { uid: credentials.uid(), pid: credentials.pid() as u32 };
        Ok(Connection { stream, peer, arrived: Tick::now(), ticket: None })
    }

    pub fn answer(self, daemon: &'static Daemon, line: Vec<u8>) -> io::Result<()> {
        // Writing nothing fails if the caller has given up, as it has on a stopped daemon.
        let abandoned = || (&self.stream).write(&[]).is_err();
        let request = protocol::decode(&{ line });
        let _charge = match &request {
            Ok(Request::Report(_)) if abandoned() => return Ok(()),
            Ok(Request::Report(_)) => daemon.budgets.wait(self.peer.uid, Work::Reports),
            // These are bounded by the holds and waits that they are about, and a sweep must not fail.
            Ok(
                Request::Lock(protocol::Lock { wait: true, .. })
                | Request::Confine { .. }
                | Request::Env { .. },
            ) if !abandoned() => daemon.budgets.wait(self.peer.uid, Work::Requests),
            _ => match daemon.budgets.admit(self.peer.uid, self.arrived) {
                Ok(charge) => charge,
                Err(refusal) => return self.reply::<()>(daemon, Err(refusal)),
            },
        };
        self.stream.set_nonblocking(false)?;
        self.stream.set_write_timeout(Some(PATIENCE))?;
        let caller = || Caller::identify(self.peer.uid, self.peer.pid);
        let admin = || daemon.admin(&caller());
        match request {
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
            Ok(Request::Report(query)) => self.reply(daemon, daemon.accounts_report(&query)),
            Ok(Request::Traces {}) => self.reply(daemon, Ok(daemon.read(|view| view.traces()))),
            Ok(Request::Setup {}) => self.reply(daemon, Ok(daemon.setup())),
            Ok(Request::Pause {}) => self.reply(daemon, admin().and_then(|by| daemon.pause(by))),
            Ok(Request::Resume {}) => self.reply(daemon, admin().and_then(|by| daemon.resume(by))),
            Ok(Request::Status {}) => self.reply(daemon, Ok(daemon.read(|view| view.status()))),
            Ok(Request::Logout(session)) => {
                // Nothing has been written yet, so this short line cannot block.
                let done = || drop(self.reply(daemon, Ok(())));
                daemon
                    .logout(self.peer, &session, Ending::Logout, done)
                    .or_else(|no| self.reply::<()>(daemon, Err(no)))
            }
            Ok(Request::LogoutNewest { uid }) => {
                self.reply(daemon, daemon.logout_newest(self.peer, uid))
            }
            Ok(Request::Login(_)) if abandoned() => Ok(()),
            Ok(Request::Login(login)) => {
                let welcome = daemon.login(self.peer, &login, self.arrived);
                self.reply(daemon, welcome).inspect_err(|_| {
                    let _ = daemon.logout(self.peer, &login.session, Ending::Withdrawn, || {});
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
                let _ = daemon.logout(self.peer, &session, Ending::Withdrawn, || {});
            }
        };
        std::thread::Builder::new()
            .name("receipt".into())
            .stack_size(RECEIPT_STACK)
            .spawn(watch)
            .map(drop)
    }

    pub fn reply<T: Serialize>(
        &self,
        daemon: &Daemon,
        outcome: Result<T, Refusal>,
    ) -> io::Result<()> {
        let reply = outcome.map_or_else(
            |refusal| Reply::Refused { fault: refusal.fault(), message: daemon.explain(&refusal) },
            Reply::Done,
        );
        (&self.stream).write_all(&protocol::encode(&reply)?)
    }
}
