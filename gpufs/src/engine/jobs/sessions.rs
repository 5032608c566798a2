//! Keeping a session with logind open for each user who has jobs.
//!
//! Ten seconds after a user's last session, logind removes their `/run/user/UID` and their shared memory. A
//! session, unlike lingering, changes no setting: it ends with its process, `gpulock keep-session`, which asks
//! all the time whether it is still needed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;

use common::Uid;
use common::jobs::SESSION_PERIOD;
use ledger::{ProcessId, Tick};
use parking_lot::Mutex;

use super::desk::Desk;
use crate::engine::Engine;
use crate::host::caller::Caller;
use crate::host::watch::Pinned;
use crate::host::{clock, procfs};

/// A user's own lock is taken before any other, and is held while their session opens.
#[derive(Default)]
pub(super) struct Sessions(Mutex<BTreeMap<Uid, Arc<Mutex<Session>>>>);

#[derive(Default)]
struct Session {
    keeper: Option<ProcessId>,
    /// When it was opened, or its keeper was last told to stay.
    heard: Option<Tick>,
}

impl Sessions {
    fn of(&self, user: Uid) -> Arc<Mutex<Session>> {
        Arc::clone(self.0.lock().entry(user).or_default())
    }
}

impl Session {
    fn is_open(&self) -> bool {
        self.heard.is_some_and(|at| clock::now() < at + 2 * SESSION_PERIOD)
    }
}

/// Returns once the user has a session, or that has failed. Their jobs run all the same.
pub(super) fn open(engine: &Engine, user: Uid) {
    if !engine.jobs.launcher.needs_sessions() {
        return;
    }
    let session = engine.jobs.sessions.of(user);
    let mut session = session.lock();
    if !session.is_open() {
        if let Err(why) = engine.jobs.launcher.open_session(user) {
            log::warn!(
                "the jobs of uid {user} have no session, and may lose their files in /dev/shm: {why}"
            );
        }
        *session = Session { keeper: None, heard: Some(clock::now()) };
    }
}

/// This never waits.
pub(super) fn open_soon(engine: &'static Engine, user: Uid) {
    let is_open = || engine.jobs.sessions.of(user).try_lock().is_some_and(|it| it.is_open());
    if engine.jobs.launcher.needs_sessions() && !is_open() {
        let _ = thread::Builder::new().name("session".into()).spawn(move || open(engine, user));
    }
}

/// A job of `gpulock run` needs a session if it is not part of a login, as under cron. logind leaves
/// system accounts' shared memory alone.
pub fn open_for_run(engine: &'static Engine, caller: &Caller) {
    let slice = format!("/user-{}.slice/", caller.uid);
    let cgroup = caller.process.and_then(|process| procfs::cgroup(process.pid));
    if cgroup.is_some_and(|it| !it.contains(&slice))
        && caller.uid >= engine.config(|config| config.login.min_uid)
    {
        open_soon(engine, caller.uid);
    }
}

/// This is for the jobs that a daemon finds at its start.
pub fn open_for_all(engine: &'static Engine) {
    let users = engine.jobs.backlog.lock().users();
    users.into_iter().for_each(|user| open_soon(engine, user));
}

/// Opens those sessions again whose keepers were ended while they were needed, as by `loginctl terminate-user`.
/// logind clears up 10 s after that. A job that runs on in a login gets one too, because logind forgets a closed
/// login once it has been restarted and systemd has been executed anew, as an upgrade does.
pub fn mend(engine: &'static Engine) {
    let min_uid = engine.config(|config| config.login.min_uid);
    let users = engine.read(|view| view.ledger.users_with_running_jobs());
    users.range(min_uid..).for_each(|user| open_soon(engine, *user));
    let all = engine.jobs.sessions.0.lock().clone();
    for (user, session) in all {
        let Some(mut session) = session.try_lock() else { continue };
        if session.heard.is_some()
            && session
                .keeper
                .is_some_and(|it| Pinned::open_unchecked(it).is_ok_and(|it| it.is_none()))
        {
            *session = Session::default();
            drop(session);
            open_soon(engine, user);
        }
    }
}

/// Returns whether the caller is to go on keeping its user's session.
pub fn is_needed(engine: &'static Engine, caller: &Caller) -> bool {
    let (user, session) = (caller.uid, engine.jobs.sessions.of(caller.uid));
    let mut session = session.lock();
    if session.is_open() && session.keeper.is_some_and(|it| Some(it) != caller.process) {
        return false;
    }
    let has_jobs = Desk::open(engine).map_or(true, |desk| desk.backlog().users().contains(&user))
        || engine.read(|view| view.ledger.has_jobs_of(user));
    *session = Session { keeper: caller.process, heard: has_jobs.then(clock::now) };
    has_jobs
}
