//! Stopping jobs: SIGTERM for all their processes, and SIGKILL for those that outlast the grace.
//!
//! Each user with such a job has a thread, because a user can make reading their own processes stall.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use std::{io, thread};

use common::Uid;
use common::jobs::Warning;
use ledger::{Job, ProcessId, Refusal, RequestId, Tick, Uuid};
use nix::sys::signal::Signal;

use super::Engine;
use crate::host::procfs::Stat;
use crate::host::watch::{self, Pinned};
use crate::host::{self, clock, job_processes, procfs};

/// Looks come quickly at first, since most jobs are gone at once, and then slow down.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_millis(200);
/// SIGKILL goes first to what is in a job's containers, and this much later to the rest. So Podman's monitor
/// can still remove them.
const CLEAN_UP: Duration = Duration::from_secs(2);

/// What is known of a job that is being stopped.
#[derive(Default)]
struct Progress {
    has_had_sigterm: bool,
    left: BTreeSet<ProcessId>,
    clean_up_until: Option<Tick>,
}

/// Starts the user's thread, unless they are among those who have one.
pub(super) fn start(engine: &'static Engine, running: &mut BTreeSet<Uid>, user: Uid) {
    if !running.contains(&user) {
        match thread::Builder::new().name("stop".into()).spawn(move || stop_all(engine, user)) {
            Ok(_) => drop(running.insert(user)),
            Err(error) => {
                log::error!("cannot start a thread to stop the jobs of uid {user}: {error}")
            }
        }
    }
}

/// Sends a job its `--signal`.
pub(super) fn warn(engine: &'static Engine, job: Job) {
    let Some(Warning { signal, to_steps, .. }) = job.terms.warning else { return };
    let send = move || {
        let census = job_processes::find(&engine.job_cgroups, &job, &BTreeSet::new());
        let is_step = |it: &Stat| procfs::status(it.parent).is_ok_and(|it| it.name == "srun");
        let all = census.all().map(|it| it.stat);
        let chosen = all.filter(|it| if to_steps { is_step(it) } else { it.id == job.process });
        for process in chosen.flat_map(|it| Pinned::open(it.id)) {
            let _ = Signal::try_from(signal).map(|signal| process.signal(signal));
        }
    };
    if let Err(error) = thread::Builder::new().name("signal".into()).spawn(send) {
        log::error!("cannot start a thread to signal a job: {error}");
    }
}

/// Tells the ledger which processes had these pids in a sample, unless they have gone since.
pub(super) fn find_excess(
    engine: &'static Engine,
    board: Uuid,
    user: Uid,
    pids: Vec<u32>,
    seen_at: Tick,
) {
    let find = move || {
        for pid in pids {
            let Ok((stat, name)) = procfs::named_stat(pid) else { continue };
            let is_theirs = procfs::status(pid).is_ok_and(|it| host::user_of(pid, it.uid) == user);
            if is_theirs && stat.started_before(seen_at) && !watch::has_exited(stat.id) {
                engine.update(|ledger| ledger.stop_excess(&board, user, stat.id, name));
            }
        }
    };
    if let Err(error) = thread::Builder::new().name("excess".into()).spawn(find) {
        log::error!("cannot start a thread to stop the excess of uid {user}: {error}");
    }
}

fn stop_all(engine: &'static Engine, user: Uid) {
    let mut found = BTreeMap::<RequestId, Progress>::new();
    let mut pause = FIRST_PAUSE;
    loop {
        let mut core = engine.core.lock();
        let jobs = core.ledger.stopping(user);
        if jobs.is_empty() {
            core.pending.stoppers.remove(&user);
            return;
        }
        drop(core);
        for (id, job) in jobs {
            let progress = found.entry(id).or_default();
            pause = if progress.left.is_empty() { FIRST_PAUSE } else { pause };
            step(engine, user, &job, progress);
            if progress.left.is_empty() {
                found.remove(&id);
                engine.update(|ledger| ledger.job_stopped(id));
            }
        }
        thread::sleep(pause);
        pause = (pause * 2).min(MAX_PAUSE);
    }
}

/// Sends the signals that are due. Processes that start during the grace get no SIGTERM, since they may be
/// saving the job's work.
fn step(engine: &Engine, user: Uid, job: &Job, progress: &mut Progress) {
    let (now, grace) = (clock::now(), engine.read(|view| view.ledger.policy().schedule.grace));
    let is_first = !progress.has_had_sigterm && job.terminate_at(grace).is_none_or(|at| at <= now);
    progress.has_had_sigterm |= is_first;
    let is_overdue = job.stopping.is_some_and(|it| it.kill_at <= now);
    if !is_first && !is_overdue && !progress.left.iter().all(|it| watch::has_exited(*it)) {
        return;
    }
    let census = job_processes::find(&engine.job_cgroups, job, &progress.left);
    progress.left = census.all().map(|it| it.stat.id).collect();
    let is_contained =
        |it: &&ProcessId| procfs::status(it.pid).is_ok_and(|it| it.inner_pid.is_some());
    let contained = Vec::from_iter(progress.left.iter().filter(is_contained));
    // A job that was suspended could not act on SIGTERM.
    let signals: &[Signal] = match () {
        _ if is_first => &[Signal::SIGTERM, Signal::SIGCONT],
        _ if is_overdue => &[Signal::SIGKILL],
        _ => return,
    };
    if !is_first && !contained.is_empty() {
        progress.clean_up_until.get_or_insert(now + CLEAN_UP);
    }
    let spares_rest = progress.clean_up_until.is_some_and(|until| now < until);
    for id in progress.left.iter().filter(|id| !spares_rest || contained.contains(id)) {
        let sent = match Pinned::open(*id) {
            Ok(process) => signals.iter().try_for_each(|signal| process.signal(*signal)),
            Err(Refusal::Trouble { why, .. }) => Err(io::Error::other(why)),
            Err(_) => Ok(()),
        };
        // SIGKILL is sent again and again, so a failure is logged only at SIGTERM.
        if let (Err(error), true) = (sent, is_first) {
            log::warn!("cannot stop pid {}, of a job of uid {user}: {error}", id.pid);
        }
    }
}
