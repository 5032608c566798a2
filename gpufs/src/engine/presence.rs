//! Looking at what a user is doing besides using their boards, when the ledger needs to know.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{io, thread};

use common::Uid;
use ledger::{BoardSessions, PresenceReport};

use super::Engine;
use crate::host::caller::Caller;
use crate::host::survivors::{Candidate, Census};
use crate::host::{clock, job_cgroups, terminals};
use crate::throttle::{Lane, Work};

/// A program that is younger than this may still be loading its libraries and its data.
const STARTING_TIME: Duration = Duration::from_secs(300);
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
    // A script that waits for one of our commands starts nothing meanwhile.
    let waiting = if job.is_none() { census.above(|it| it.is_gpulock()) } else { BTreeSet::new() };
    let is_starting = |it: &&Candidate| {
        !waiting.contains(&it.stat.id.pid)
            && it.is_program()
            && (it.stat.running || it.stat.age() < STARTING_TIME)
            && is_other(it)
    };
    let report = |processes: Vec<&Candidate>| {
        let terminals: BTreeSet<_> = processes.iter().map(|it| it.stat.terminal).collect();
        PresenceReport {
            started,
            cpu_times: processes.iter().map(|it| census.cpu_time(it)).collect(),
            is_computing: processes.iter().any(|it| it.is_program() && it.stat.running),
            input_ago: terminals.into_iter().filter_map(terminals::time_since_input).min(),
            has_program: processes.iter().any(|it| it.is_program()),
            is_starting_work: processes.iter().any(is_starting),
        }
    };
    let reports: Vec<_> = attribute(&census, &boards).into_iter().map(report).collect();
    engine.update(|ledger| {
        for (BoardSessions { board, .. }, report) in boards.iter().zip(reports) {
            ledger.presence_checked(board, user, report);
        }
    });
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

/// Returns each board's processes. A job's processes speak only for the job's own boards.
fn attribute<'a>(census: &'a Census, boards: &[BoardSessions]) -> Vec<Vec<&'a Candidate>> {
    let has_jobs = boards.iter().any(|board| !board.jobs.is_empty());
    let job_of =
        |it: &Candidate| Some((it.stat.id.pid, *job_cgroups::jobs_around(it.stat.id.pid).first()?));
    let jobs = Vec::from_iter(census.all().filter(|_| has_jobs).filter_map(job_of));
    let of_jobs = |board: &BoardSessions| -> BTreeSet<u32> {
        jobs.iter().filter(|(_, job)| board.jobs.contains(job)).map(|(pid, _)| *pid).collect()
    };
    let of_shells = |board: &BoardSessions| -> BTreeSet<u32> {
        let members = board.sessions.iter().flat_map(|session| census.members(*session));
        members.map(|it| it.stat.id.pid).collect()
    };
    let in_jobs = Vec::from_iter(boards.iter().map(of_jobs));
    let in_shells = Vec::from_iter(boards.iter().map(of_shells));
    let in_any = |sets: &[BTreeSet<u32>], pid| sets.iter().any(|set| set.contains(&pid));
    let speaks_for = |at: usize, pid: u32| match in_any(&in_jobs, pid) {
        true => in_jobs[at].contains(&pid),
        false => {
            in_shells[at].contains(&pid) || (boards[at].takes_strays && !in_any(&in_shells, pid))
        }
    };
    let of_board =
        |at| census.all().filter(|it| speaks_for(at, it.stat.id.pid) && !it.is_helper()).collect();
    (0..boards.len()).map(of_board).collect()
}
