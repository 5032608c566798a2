//! Following what a user's ended holds have left running, for as long as there is any.
//!
//! Each such user has a thread, because a user can make reading their own processes stall. A full look
//! lists every process on the machine, so it is taken as seldom as its cost requires. In between, one
//! survivor of each session is checked every second, and its exit brings the next full look forward.

use std::sync::mpsc::Receiver;
use std::time::Duration;
use std::{io, thread};

use common::Uid;
use ledger::{BoardSessions, Findings, Leftovers, ProcessId, RequestId, Session, Tick};

use super::Engine;
use super::transaction::Transaction;
use crate::host::caller::LoginProcess;
use crate::host::procfs::{self, Stat};
use crate::host::survivors::{Candidate, Census};
use crate::host::watch::{self, Pinned};
use crate::host::{clock, job_cgroups};
use crate::throttle::Work;

/// The process that has just reported a logout needs this long to be gone.
const EXIT_TIME: Duration = Duration::from_millis(2);
/// Looks come quickly at first, while a closed session's processes are dying, and then slow down.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// On a lingering board, they slow down to this on a small machine.
const CHECK_PERIOD: Duration = Duration::from_secs(1);
/// They slow down to this on a large one, and on a held board, where they only clear away sessions.
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// The pause after a look is this many times its cost, so each user costs 0.1% of a core.
const PAUSE_PER_COST: u32 = 1000;

pub(super) fn follow(engine: &'static Engine, user: Uid, pokes: &Receiver<()>) {
    let mut ramp = FIRST_PAUSE;
    loop {
        let mut core = engine.core.lock();
        let leftovers = core.ledger.leftovers(user);
        if leftovers.is_empty() {
            return core.pending.surveyors.retire(user);
        }
        drop(core);
        if ramp == FIRST_PAUSE && leftovers.iter().any(|it| !it.sessions.is_empty()) {
            thread::sleep(EXIT_TIME);
        }

        let charge = engine.throttle.budgets.wait(user, Work::Survey);
        let witnesses = look(engine, user, &leftovers).unwrap_or_else(|error| {
            log::error!("cannot list the processes of uid {user}: {error}");
            Vec::new()
        });
        let cost = charge.used();
        drop(charge);

        let leftovers = engine.read(|view| view.ledger.leftovers(user));
        let lingers_until = leftovers.iter().filter_map(|it| it.lingers_until).min();
        let now = clock::now();
        let next_look =
            now + ramp.min(settled_pause(cost, lingers_until.map(|end| end.since(now))));
        let witnesses = if lingers_until.is_some() { &witnesses[..] } else { &[] };
        let is_poked = rest(next_look, pokes, witnesses);
        ramp = if is_poked { FIRST_PAUSE } else { (ramp * 2).min(MAX_PAUSE) };
    }
}

/// Returns the pause between looks that cost this much, when a board has this long left to linger.
/// Looks come closer as the end nears, so that work which starts late is still seen in time.
fn settled_pause(cost: Duration, lingers_for: Option<Duration>) -> Duration {
    let pause = match lingers_for {
        None => MAX_PAUSE,
        // The board is lost, and so lingers on whether or not there is work.
        Some(Duration::ZERO) => cost * PAUSE_PER_COST,
        Some(left) => (cost * PAUSE_PER_COST).min(left / 2),
    };
    pause.clamp(CHECK_PERIOD, MAX_PAUSE)
}

/// Waits until the next look is due, or a witness has exited. Returns true if a poke has come first.
fn rest(next_look: Tick, pokes: &Receiver<()>, witnesses: &[ProcessId]) -> bool {
    loop {
        if pokes.recv_timeout(next_look.since(clock::now()).min(CHECK_PERIOD)).is_ok() {
            return true;
        }
        if clock::now() >= next_look || witnesses.iter().any(|it| watch::has_exited(*it)) {
            return false;
        }
    }
}

fn census(user: Uid, leftovers: &[Leftovers]) -> io::Result<Census> {
    let sessions: Vec<_> = leftovers.iter().flat_map(|it| &it.sessions).copied().collect();
    if sessions.is_empty() { Ok(Census::default()) } else { Census::take(user, &sessions) }
}

/// Returns the work that an ended session has left. The user's newest login has also left what computes in
/// the panes of older ones.
fn left<'a>(census: &'a Census, boards: &[BoardSessions], ended: Session) -> Vec<&'a Candidate> {
    let is_newest = boards.iter().filter(|it| it.takes_strays).any(|board| {
        let logins = board.sessions.iter().filter(|it| matches!(it, Session::Login { .. }));
        logins.max_by_key(|it| (it.origin().start, it.origin().pid)) == Some(&ended)
    });
    let mut strays = Vec::from_iter(census.all().filter(|it| is_newest && it.computes_in_pane()));
    for session in boards.iter().flat_map(|board| &board.sessions) {
        strays.retain(|stray| census.members(*session).all(|it| it.stat.id != stray.stat.id));
    }
    strays.retain(|it| job_cgroups::jobs_around(it.stat.id.pid).is_empty());
    strays.into_iter().chain(census.survivors(ended)).collect()
}

/// Tells the ledger what is left on each board. Returns witnesses: as long as all of those live, no
/// session has run out of processes and no board has lost the last of the user's.
fn look(engine: &'static Engine, user: Uid, leftovers: &[Leftovers]) -> io::Result<Vec<ProcessId>> {
    let preemptible = leftovers.first().map_or(&[][..], |it| &it.preemptible);
    let is_preemptible = |process: ProcessId| {
        !preemptible.is_empty()
            && job_cgroups::jobs_around(process.pid).iter().any(|job| preemptible.contains(job))
    };
    let counts = |it: &&Candidate| !is_preemptible(it.stat.id);
    let boards = engine.read(|view| view.ledger.sessions_of(user));
    let is_empty = |census: &Census, session| !left(census, &boards, session).iter().any(counts);
    // A process that forks and exits while `/proc` is being listed can slip through one census, so a
    // session is gone only when two in a row find it empty.
    let first = census(user, leftovers)?;
    let survivors = |session| left(&first, &boards, session).into_iter().filter(counts);
    let any_empty = leftovers.iter().flat_map(|it| &it.sessions).any(|it| is_empty(&first, *it));
    let second = if any_empty { census(user, leftovers)? } else { Census::default() };

    let mut witnesses = Vec::new();
    for Leftovers { board, sessions, on_board, .. } in leftovers {
        let mut findings = Findings::default();
        let mut found = |times: Vec<(ProcessId, u64)>| {
            witnesses.extend(times.iter().map(|(id, _)| *id).min_by_key(|id| id.start));
            findings.cpu_times.extend(times);
        };
        for session in sessions {
            found(survivors(*session).map(|it| first.cpu_time(it)).collect());
        }
        let living: Vec<Stat> = on_board
            .iter()
            .filter_map(|pid| procfs::stat(*pid).ok())
            .filter(|it| !it.dead)
            .collect();
        let has_exited = |pid: &u32| living.iter().all(|stat| stat.id.pid != *pid);
        let exited = on_board.iter().copied().filter(has_exited).collect();
        let firm = Vec::from_iter(living.iter().filter(|stat| !is_preemptible(stat.id)));
        found(firm.iter().map(|stat| (stat.id, stat.cpu)).collect());
        findings.is_on_board = !firm.is_empty();

        let programs = sessions.iter().flat_map(|it| survivors(*it)).filter(|it| it.is_program());
        let program = programs.max_by_key(|it| it.stat.cpu).map(Candidate::as_program);
        let is_over = |session: &Session| {
            (is_empty(&first, *session) && is_empty(&second, *session))
                || first
                    .successors(*session)
                    .any(|next| carry_on(engine, board, *session, user, next))
        };
        let gone = sessions.iter().copied().filter(is_over).collect();
        engine.update(|ledger| {
            ledger.surveyed(board, user, Findings { gone, exited, program, ..findings })
        });
    }
    witnesses.sort();
    witnesses.dedup();
    Ok(witnesses)
}

/// Gives a process a login hold in place of the login that has ended. Returns whether it did.
fn carry_on(
    engine: &'static Engine,
    board: &str,
    ended: Session,
    user: Uid,
    next: LoginProcess,
) -> bool {
    let Ok(pinned) = Pinned::open(next.id) else { return false };
    let id = RequestId { user, token: next.id.pid.into() };
    let mut transaction = Transaction::begin(engine, None);
    let proposal = transaction.ledger.carry_on(board, ended, &next.hold(id));
    let given = proposal.is_some_and(|it| matches!(transaction.commit(it, &[pinned]), Ok(Some(_))));
    transaction.finish();
    given
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costly_looks_are_rare_but_come_closer_as_the_lingering_runs_out() {
        let pause = |milliseconds, left: Option<u64>| {
            settled_pause(Duration::from_millis(milliseconds), left.map(Duration::from_secs))
                .as_secs()
        };
        assert_eq!([0, 1, 10, 40].map(|cost| pause(cost, Some(900))), [1, 1, 10, 30]);
        assert_eq!([40, 8, 1, 0].map(|left| pause(40, Some(left))), [20, 4, 1, 30]);
        assert_eq!(pause(1, None), 30);
    }
}
