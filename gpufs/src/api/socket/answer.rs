//! Answering one request.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use common::container::Admit;
use common::jobs::Submission;
use common::outlook::Outlook;
use common::protocol::{self, Lock, Login, Reply, Request, Turn, Until};
use common::steering::Steer;
use common::text::{escape, shorten};
use ledger::{Asker, Refusal, RequestId, Tick};
use serde::Serialize;

use super::CLIENT_TIMEOUT;
use crate::api::files;
use crate::engine::containers::{self, Proxy};
use crate::engine::jobs::{commands, joining, listing, sessions, tasks, update};
use crate::engine::{
    Engine, NAME_TIMEOUT, accounting, admin, bookings, enforcement, logins, requests, slurm,
    steering, users,
};
use crate::host::clock;
use crate::host::peer::Peer;
use crate::throttle::{Permit, Work};

/// The stack size of the thread that waits for a connection's end. It is small, because a user can
/// have such a thread for each connection.
const RECEIPT_STACK: usize = 256 << 10;

pub struct Connection {
    pub stream: UnixStream,
    pub peer: Peer,
    pub arrived: Tick,
    pub permit: Option<Permit>,
    asker: Asker,
}

impl Connection {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        let peer = Peer::of(&stream)?;
        Ok(Connection { stream, peer, arrived: clock::now(), permit: None, asker: Asker::Other })
    }

    pub fn answer(self, engine: &'static Engine, line: Vec<u8>) -> io::Result<()> {
        let (request, budgets) = (protocol::decode(&{ line }), &engine.throttle.budgets);
        let _charge = match &request {
            Ok(Request::Report(_)) if self.is_abandoned() => return Ok(()),
            Ok(Request::Report(_)) => budgets.wait(self.peer.uid, Work::Reports),
            Ok(
                Request::Jobs { .. }
                | Request::Job(_)
                | Request::Tasks(_)
                | Request::FailedTasks(_),
            ) if !self.is_abandoned() => budgets.wait(self.peer.uid, Work::Reports),
            // These requests wait for the user's share instead of being refused: they are bounded
            // by the holds and waits that they are about, and a sweep of many jobs must not fail.
            Ok(
                Request::Lock(Lock { wait: true, .. })
                | Request::Confine { .. }
                | Request::Env { .. }
                | Request::Steer(_)
                | Request::Submit(_)
                | Request::AdmitContainer(_)
                | Request::ContainerStarted { .. }
                | Request::DropContainer { .. }
                | Request::StartTask { .. }
                | Request::Note(_)
                | Request::KeepSession {}
                | Request::EndTask { .. },
            ) if !self.is_abandoned() => budgets.wait(self.peer.uid, Work::Requests),
            _ => match budgets.admit(self.peer.uid, self.arrived) {
                Ok(charge) => charge,
                Err(refusal) => return self.refuse(engine, refusal),
            },
        };
        self.stream.set_nonblocking(false)?;
        self.stream.set_write_timeout(Some(CLIENT_TIMEOUT))?;
        match request {
            Ok(request) => self.dispatch(engine, request),
            Err(why) => {
                let why =
                    format!("The request is malformed: {}", shorten(&escape(why.to_string()), 200));
                self.refuse(engine, Refusal::BadValue(why))
            }
        }
    }

    fn dispatch(mut self, engine: &'static Engine, request: Request) -> io::Result<()> {
        let (peer, arrived) = (&mut self.peer, self.arrived);
        macro_rules! reply {
            ($outcome:expr) => {{
                let outcome = $outcome;
                self.reply(engine, outcome)
            }};
        }
        macro_rules! named {
            ($shown:expr) => {
                engine.names.with_all(clock::now() + NAME_TIMEOUT, || $shown)
            };
        }
        match request {
            Request::Login(login) => self.login(engine, &login),
            Request::Logout(session) => match logins::id_of(peer, &session) {
                // Nothing has been written yet, so this short line cannot block.
                Ok(id) => logins::logout(engine, id, || self.reply(engine, Ok(()))),
                Err(refusal) => self.refuse(engine, refusal),
            },
            Request::LogoutNewest { uid } => reply!(logins::logout_newest(engine, peer, uid)),
            Request::Env { login } => {
                reply!(logins::shell_env(engine, &peer.identify(), login, arrived))
            }
            Request::Steer(asked) => self.steer(engine, asked),
            Request::Lock(lock) => self.lock(engine, &lock),
            Request::Unlock(unlock) => reply!(requests::unlock(engine, &peer.identify(), &unlock)),
            Request::Place { token } => {
                let id = RequestId { user: peer.identify().user, token };
                reply!(Ok(engine.read_ahead(|view| view.waiting(id))))
            }
            Request::Submit(asked) => self.submit(engine, *asked),
            Request::Jobs { all, from, user } => {
                reply!(named!(listing::jobs(engine, &peer.identify(), (all, user), from)))
            }
            Request::Outlook {} => {
                let ended = named!(listing::ended_arrays(engine, &peer.identify()));
                reply!(Ok(Outlook { ended, ..engine.outlook() }))
            }
            Request::Unfinished {} => {
                reply!(Ok(named!(listing::first_unfinished(engine, &peer.identify()))))
            }
            Request::Job(id) => reply!(named!(listing::job(engine, &peer.identify(), id))),
            Request::Tasks(id) => {
                reply!(named!(listing::tasks(engine, &peer.identify(), id, false)))
            }
            Request::FailedTasks(id) => {
                reply!(named!(listing::tasks(engine, &peer.identify(), id, true)))
            }
            Request::Cancel(Some(id)) => reply!(commands::cancel(engine, &peer.identify(), id)),
            Request::Cancel(None) => reply!(commands::cancel_all(engine, &peer.identify(), None)),
            Request::CancelOf { uid } => {
                reply!(commands::cancel_all(engine, &peer.identify(), Some(uid)))
            }
            Request::KeepSession {} => reply!(Ok(sessions::is_needed(engine, &peer.identify()))),
            Request::TryJob { uid } => reply!(commands::try_out(engine, &peer.identify(), uid)),
            Request::Update(id, new) => reply!(update::update(engine, &peer.identify(), id, &new)),
            Request::Retry(id, new) => reply!(update::retry(engine, &peer.identify(), id, &new)),
            Request::Join(id) => reply!(joining::join(engine, &peer.identify(), id)),
            Request::Note(text) => reply!(tasks::note(engine, &peer.identify(), &text)),
            Request::StartTask { token } => self.start_task(engine, token),
            Request::EndTask { token, exit } => {
                reply!(tasks::end(engine, &peer.identify(), token, exit))
            }
            Request::Slurm { job } => reply!(Ok(slurm::boards(engine, job))),
            Request::AdmitContainer(asked) => self.admit_container(engine, &asked),
            Request::ContainerStarted { token, pid, name } => {
                reply!(
                    Proxy::check(peer)
                        .and_then(|by| containers::started(engine, &by, token, pid, &name))
                )
            }
            Request::DropContainer { token } => {
                reply!(Proxy::check(peer).map(|by| containers::dropped(engine, &by, token)))
            }
            Request::Book(book) => reply!(bookings::book(engine, &peer.identify(), &book)),
            Request::Rebook(asked) => reply!(bookings::rebook(engine, &peer.identify(), &asked)),
            Request::Unbook { id } => reply!(bookings::unbook(engine, &peer.identify(), id)),
            Request::Bookings {} => reply!(Ok(engine.read(|view| view.bookings()))),
            Request::Drain(drain) => reply!(bookings::drain(engine, &peer.identify(), &drain)),
            Request::Undrain { boards } => {
                reply!(bookings::undrain(engine, &peer.identify(), &boards))
            }
            Request::Confine { token } => {
                reply!(enforcement::confine(engine, &peer.identify(), token))
            }
            Request::Prefs(change) => {
                let caller = peer.identify();
                reply!(users::prefs(engine, caller.user, change, &caller))
            }
            Request::PrefsOf { uid, change } => {
                let caller = peer.identify();
                let allowed = admin::check(engine, &caller);
                reply!(allowed.and_then(|_| users::prefs(engine, uid, change, &caller)))
            }
            Request::Set { board, changes } => {
                reply!(files::set(engine, peer.identify(), &board, &changes))
            }
            Request::Pause {} => {
                reply!(
                    admin::check(engine, &peer.identify()).and_then(|by| admin::pause(engine, by))
                )
            }
            Request::Resume {} => {
                reply!(
                    admin::check(engine, &peer.identify()).and_then(|by| admin::resume(engine, by))
                )
            }
            Request::Status {} => reply!(Ok(engine.status())),
            Request::Queue {} => reply!(Ok(engine.read_ahead(|view| view.queue()))),
            Request::Traces {} => reply!(Ok(engine.read(|view| view.traces()))),
            Request::Events { after, user } => {
                reply!(Ok(engine.diagnostics.events().since(after, user)))
            }
            Request::Report(query) => reply!(accounting::report(engine, &query)),
            Request::Setup {} => reply!(Ok(admin::setup(engine))),
        }
    }

    /// Returns whether the caller has given up, as it has on a daemon that was stopped. An empty
    /// write fails then.
    fn is_abandoned(&self) -> bool {
        (&self.stream).write(&[]).is_err()
    }

    fn login(mut self, engine: &'static Engine, login: &Login) -> io::Result<()> {
        if self.is_abandoned() {
            return Ok(());
        }
        let welcome = logins::login(engine, &mut self.peer, login, self.arrived);
        self.reply(engine, welcome).inspect_err(|_| {
            let _ =
                logins::id_of(&self.peer, &login.session).map(|id| requests::withdraw(engine, id));
        })
    }

    fn steer(mut self, engine: &'static Engine, asked: Steer) -> io::Result<()> {
        if self.is_abandoned() {
            return Ok(());
        }
        let caller = self.peer.identify();
        (self.reply(engine, steering::steer(engine, &caller, asked, self.arrived)))
            .inspect_err(|_| steering::withdraw(engine, &caller))
    }

    fn lock(mut self, engine: &'static Engine, lock: &Lock) -> io::Result<()> {
        // A `Turn` is sent under the engine's lock, so it must not block. Two short lines always
        // fit the buffer.
        self.stream.set_nonblocking(true)?;
        if lock.until == Until::Job && !lock.script {
            self.asker = Asker::Run;
        }
        let (caller, arrived, this) = (self.peer.identify(), self.arrived, Arc::new(self));
        let (connection, until) = (Arc::clone(&this), lock.until);
        let client = Box::new(move |id, turn: Result<Turn, Refusal>| {
            // A job's hold ends with the caller, whether it has read the grant or not.
            let outlives_caller = matches!(turn, Ok(Turn::Granted(_))) && until != Until::Job;
            connection.reply(engine, turn)?;
            if outlives_caller {
                Arc::clone(&connection).withdraw_if_unread(engine, id)
            } else {
                Ok(())
            }
        });
        requests::lock(engine, &caller, lock, arrived, client).or_else(|no| this.refuse(engine, no))
    }

    fn admit_container(mut self, engine: &'static Engine, asked: &Admit) -> io::Result<()> {
        if self.is_abandoned() {
            return Ok(());
        }
        self.asker = if asked.maker.is_none() { Asker::Container } else { Asker::Other };
        match Proxy::check(&mut self.peer) {
            Ok(by) => (self.reply(engine, containers::admit(engine, &by, asked, self.arrived)))
                .inspect_err(|_| containers::dropped(engine, &by, asked.token)),
            Err(refusal) => self.refuse(engine, refusal),
        }
    }

    /// The payload is read only for a job that could be taken, and only on its user's lane. The job's id is
    /// followed by its receipt.
    fn submit(mut self, engine: &'static Engine, asked: Submission) -> io::Result<()> {
        let caller = self.peer.identify();
        let record = match commands::check(engine, (&caller, self.peer.gid), asked, self.arrived) {
            Ok(record) => record,
            Err(refusal) => return self.refuse(engine, refusal),
        };
        self.reply(engine, Ok(()))?;
        let mut payload = vec![0; record.asked.bytes];
        self.stream.set_read_timeout(Some(CLIENT_TIMEOUT))?;
        self.stream.read_exact(&mut payload)?;
        let submitted = commands::submit(engine, record, &payload);
        self.reply(engine, submitted.clone())?;
        submitted.map_or(Ok(()), |id| self.reply(engine, listing::receipt(engine, &caller, id)))
    }

    fn start_task(mut self, engine: &'static Engine, token: u64) -> io::Result<()> {
        match tasks::start(engine, &self.peer.identify(), token) {
            Ok((start, payload)) => {
                self.reply(engine, Ok(start)).and_then(|()| self.stream.write_all(&payload))
            }
            Err(refusal) => self.refuse(engine, refusal),
        }
    }

    /// Withdraws a grant if the caller, suspended perhaps, goes without reading of it. The kernel resets
    /// a connection that is closed with something unread.
    fn withdraw_if_unread(
        self: Arc<Self>,
        engine: &'static Engine,
        id: RequestId,
    ) -> io::Result<()> {
        let watch = move || {
            let closed =
                self.stream.set_nonblocking(false).and_then(|()| (&self.stream).read(&mut [0]));
            if closed.is_err_and(|error| error.kind() == ErrorKind::ConnectionReset) {
                requests::withdraw(engine, id);
            }
        };
        std::thread::Builder::new()
            .name("receipt".into())
            .stack_size(RECEIPT_STACK)
            .spawn(watch)
            .map(drop)
    }

    pub fn refuse(&self, engine: &Engine, refusal: Refusal) -> io::Result<()> {
        self.reply::<()>(engine, Err(refusal))
    }

    fn reply<T: Serialize>(&self, engine: &Engine, outcome: Result<T, Refusal>) -> io::Result<()> {
        let reply = outcome.map_or_else(
            |refusal| Reply::Refused {
                fault: refusal.fault(),
                message: engine.explain(&refusal, self.asker),
            },
            Reply::Done,
        );
        (&self.stream).write_all(&protocol::encode(&reply)?)
    }
}
