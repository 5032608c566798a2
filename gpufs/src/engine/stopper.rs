//! Stopping jobs: SIGTERM for all their processes, and SIGKILL for those that outlast the grace.
//!
//! Each user with such a job has a thread, because a user can make reading their own processes stall.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use std::{io, thread};

use common::Uid;
use ledger::{Job, ProcessId, Refusal, RequestId, Tick, Uuid};
use nix::sys::signal::Signal;

use super::Engine;
use crate::host::watch::{self, Pinned};
use crate::host::{self, clock, job_processes, procfs};

/// Looks come quickly at first, since most jobs are gone at once, and then slow down.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_millis(200);

/// These users have a thread.
#[derive(Default)]
pub(super) struct Stoppers(BTreeSet<Uid>);

impl Stoppers {
    pub fn start(&mut self, engine: &'static Engine, user: Uid) {
        if !self.0.contains(&user) {
            match thread::Builder::new().name("stop".into()).spawn(move || stop_all(engine, user)) {
                Ok(_) => drop(self.0.insert(user)),
                Err(error) => {
                    log::error!("cannot start a thread to stop the jobs of uid {user}: {error}")
                }
            }
        }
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
    // These are the processes that have been found of each job that has had its SIGTERM.
    let mut found = BTreeMap::<RequestId, BTreeSet<ProcessId>>::new();
    let mut pause = FIRST_PAUSE;
    loop {
        let mut core = engine.core.lock();
        let jobs = core.ledger.stopping(user);
        if jobs.is_empty() {
            core.pending.stoppers.0.remove(&user);
            return;
        }
        drop(core);
        for (id, job) in jobs {
            pause = if found.contains_key(&id) { pause } else { FIRST_PAUSE };
            let left = step(engine, user, &job, found.get(&id));
            if left.is_empty() {
                found.remove(&id);
                engine.update(|ledger| ledger.job_stopped(id));
            } else {
                found.insert(id, left);
            }
        }
        thread::sleep(pause);
        pause = (pause * 2).min(MAX_PAUSE);
    }
}

/// Sends the signals that are due, and returns the processes that are left. Those that start during the
/// grace get no SIGTERM, since they may be saving the job's work.
fn step(
    engine: &Engine,
    user: Uid,
    job: &Job,
    known: Option<&BTreeSet<ProcessId>>,
) -> BTreeSet<ProcessId> {
    let is_overdue = job.stopping.is_some_and(|it| it.kill_at <= clock::now());
    if let Some(known) =
        known.filter(|it| !is_overdue && !it.iter().all(|it| watch::has_exited(*it)))
    {
        return known.clone();
    }
    let census = job_processes::find(&engine.job_cgroups, job, known.unwrap_or(&BTreeSet::new()));
    let processes = BTreeSet::from_iter(census.all().map(|it| it.stat.id));
    let signals: &[Signal] = match known {
        // A job that was suspended could not act on SIGTERM.
        None => &[Signal::SIGTERM, Signal::SIGCONT],
        Some(_) if is_overdue => &[Signal::SIGKILL],
        Some(_) => &[],
    };
    for id in &processes {
        let sent = match Pinned::open(*id) {
            Ok(process) => signals.iter().try_for_each(|signal| process.signal(*signal)),
            Err(Refusal::Trouble { why, .. }) => Err(io::Error::other(why)),
            Err(_) => Ok(()),
        };
        // SIGKILL is sent again and again, so a failure is logged only at SIGTERM.
        if let (Err(error), None) = (sent, known) {
            log::warn!("cannot stop pid {}, of a job of uid {user}: {error}", id.pid);
        }
    }
    processes
}
