//! Giving jobs their cgroups, and following what is left in those after the jobs' commands have exited.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use common::Uid;
use ledger::{Job, Ledger, ProcessId, RequestId};

use super::Engine;
use crate::host::watch::Pinned;
use crate::host::{cgroup, job_processes};
use crate::throttle::Work;

/// Looks come quickly at first, since a job's workers are often just behind it, and then slow down.
const PAUSES: (Duration, Duration) = (Duration::from_millis(5), Duration::from_secs(1));

/// Puts a job's first process in its cgroup. Without one the job still runs, and is known by its descendants.
pub(super) fn enclose(engine: &Engine, process: &Pinned, unit: Option<PathBuf>) {
    if let Err(error) = engine.job_cgroups.enclose(process, unit)
        && process.check_alive().is_ok()
        && nix::unistd::geteuid().is_root()
    {
        log::warn!("the job of pid {} has no cgroup of its own: {error}", process.pid());
    }
}

/// Gives a cgroup to each of the user's running jobs that has none, as those of state 3 have not.
pub(super) fn enclose_running(engine: &Engine, user: Uid) {
    let jobs = engine.read(|view| {
        let own = view.ledger.jobs().filter(|(id, job)| id.user == user && job.cgroup);
        Vec::from_iter(own.map(|(_, job)| job.clone()))
    });
    for job in jobs.iter().filter(|job| engine.job_cgroups.path(job.process).is_none()) {
        let family = job_processes::find(&engine.job_cgroups, job, &BTreeSet::new());
        let first = Pinned::open(job.process).ok();
        let Some(path) = first.and_then(|it| engine.job_cgroups.enclose(&it, None).ok()) else {
            continue;
        };
        // One that is elsewhere has been put there for a reason, and is found as a descendant.
        let is_beside = |it: &Pinned| cgroup::of_process(it.pid()).ok().as_deref() == path.parent();
        for process in family.all().flat_map(|it| Pinned::open(it.stat.id)).filter(is_beside) {
            let _ = cgroup::enter(&process, &path);
        }
    }
}

/// Ends at once those of these jobs that are plainly over, so that a command which follows `gpulock run`
/// finds the boards let go. This never waits.
pub(super) fn end_if_empty(engine: &Engine, ledger: &mut Ledger, exited: &[ProcessId]) {
    let places = |job| {
        let scopes = engine.job_cgroups.podman_scopes(job).into_iter().map(|(_, scope)| scope);
        scopes.chain(engine.job_cgroups.path(job))
    };
    let is_empty = |job: &Job| {
        exited.contains(&job.process)
            && job.supervisor.is_none()
            && !places(job.process).any(|it| cgroup::is_populated(&it))
    };
    for id in Vec::from_iter(ledger.jobs().filter(|(_, job)| is_empty(job)).map(|(id, _)| id)) {
        ledger.job_surveyed(id, Default::default());
    }
}

/// Each user with such a job has this thread, because a user can make reading their own processes stall.
pub(super) fn follow(engine: &'static Engine, user: Uid, pokes: &Receiver<()>) {
    let mut pause = PAUSES.0;
    loop {
        let mut core = engine.core.lock();
        let jobs = core.ledger.exited_jobs(user);
        if jobs.is_empty() {
            return core.pending.job_surveyors.retire(user);
        }
        drop(core);
        let charge = engine.throttle.budgets.wait(user, Work::Survey);
        jobs.iter().for_each(|(id, job)| look(engine, *id, job));
        drop(charge);
        let is_poked = pokes.recv_timeout(pause).is_ok();
        pause = if is_poked { PAUSES.0 } else { (pause * 2).min(PAUSES.1) };
    }
}

/// Tells the ledger what is left of a job. Call this on a thread that serves only its user.
pub(super) fn look(engine: &'static Engine, id: RequestId, job: &Job) {
    let census = job_processes::find(&engine.job_cgroups, job, &BTreeSet::new());
    let work = census.all().filter(|it| !it.is_helper());
    let cpu_times = work.map(|it| census.cpu_time(it)).collect();
    engine.update(|ledger| ledger.job_surveyed(id, cpu_times));
}

pub(super) fn sweep(engine: &Engine) {
    let jobs: BTreeSet<_> = engine.read(|view| {
        let jobs = view.ledger.jobs().map(|(_, job)| job.process);
        jobs.chain(view.ledger.watched_processes().map(|(_, process)| process)).collect()
    });
    engine.job_cgroups.sweep(|job| jobs.contains(&job));
}
