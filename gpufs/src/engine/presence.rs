//! Looking at what a user is doing besides using their boards, when the ledger needs to know.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;
use std::{io, thread};

use common::Uid;
use ledger::{SeenProcess, Session};

use super::Engine;
use crate::host::caller::Caller;
use crate::host::procfs::Stat;
use crate::host::survivors::{Candidate, Census};
use crate::host::{clock, job_cgroups, terminals};
use crate::throttle::{Lane, Work};

/// A shell's child that is younger than this, and has yet to become a program, is waited for once.
const FORK_TIME: Duration = Duration::from_millis(100);
const EXEC_WAIT: Duration = Duration::from_millis(25);

/// This never waits.
pub(super) fn check_soon(engine: &'static Engine, user: Uid) {
    engine.throttle.run(Lane::Presence(user), move || {
        let _charge = engine.throttle.budgets.wait(user, Work::Survey);
        check(engine, user, None);
    });
}

/// Finds out, on the caller's lane, whether the job that it is about to start would land beside other
/// work that is not on its board yet.
pub(super) fn check_before_job(engine: &'static Engine, caller: &Caller) {
    if engine.read(|view| view.ledger.has_choice_of_board(caller.user)) {
        let own = caller.process.map(|process| process.pid);
        check(engine, caller.user, Some(&caller.ancestors().into_iter().chain(own).collect()));
    }
}

/// `job` is the process that asks for a board, with those above it.
fn check(engine: &'static Engine, user: Uid, job: Option<&BTreeSet<u32>>) {
    let (started, boards) = (clock::now(), engine.read(|view| view.ledger.sessions_of(user)));
    let is_other = |it: &Candidate| {
        job.is_none_or(|job| !job.contains(&it.stat.id.pid))
            && job_cgroups::jobs_around(it.stat.id.pid).is_empty()
    };
    let census = match settled_census(user, is_other) {
        Ok(census) => census,
        Err(error) => return log::error!("cannot list the processes of uid {user}: {error}"),
    };
    let waiting = job.cloned().unwrap_or_else(|| census.above(|it| it.is_gpulock()));
    let mut sessions = HashMap::<u32, Vec<Session>>::new();
    for &session in boards.iter().flat_map(|board| &board.sessions) {
        census
            .members(session)
            .for_each(|it| sessions.entry(it.stat.id.pid).or_default().push(session));
    }
    let (mut inputs, has_jobs) =
        (HashMap::new(), boards.iter().any(|board| !board.jobs.is_empty()));
    let describe = |it: &Candidate| {
        let Stat { id, terminal, running, .. } = it.stat;
        let jobs = (has_jobs || it.is_program()).then(|| job_cgroups::jobs_around(id.pid));
        SeenProcess {
            id,
            is_program: it.is_program(),
            age: it.stat.age(),
            cpu_time: census.cpu_time(it).1,
            is_running: running,
            input_ago: *inputs
                .entry(terminal)
                .or_insert_with(|| terminals::time_since_input(terminal)),
            sessions: sessions.remove(&id.pid).unwrap_or_default(),
            job: jobs.and_then(|jobs| jobs.first().copied()),
            is_waiting: waiting.contains(&id.pid),
        }
    };
    let processes = Vec::from_iter(census.all().filter(|it| !it.is_helper()).map(describe));
    engine.update(|ledger| ledger.processes_seen(user, started, &boards, &processes));
}

/// In `python a.py & gpulock run …`, the first may still have the shell's name when the second asks.
fn settled_census(user: Uid, is_other: impl Fn(&Candidate) -> bool) -> io::Result<Census> {
    let census = Census::take(user, &[])?;
    if !census.all().any(|it| it.may_be_launching() && it.stat.age() < FORK_TIME && is_other(it)) {
        return Ok(census);
    }
    thread::sleep(EXEC_WAIT);
    Census::take(user, &[])
}
