//! `gpulock run --job`. The caller moves into the job's cgroup, and so has that job's boards, limits and end.

use std::io;

use common::jobs::{Joined, Selection};
use ledger::Refusal;

use crate::engine::Engine;
use crate::host::caller::Caller;
use crate::host::watch::Pinned;
use crate::host::{cgroup, job_cgroups};

pub fn join(engine: &Engine, caller: &Caller, selection: Selection) -> Result<Joined, Refusal> {
    let process = caller.process.filter(|_| caller.inner_pid.is_none());
    let process = Pinned::open(process.ok_or(Refusal::OtherNamespace)?)?;
    let (id, job, mut granted, ordinals) = engine.read(|view| {
        let running = view.ledger.running_jobs(selection);
        let (id, job) = match running[..] {
            [id] => (id, view.ledger.job(id).ok_or(Refusal::NoSuchJob)?),
            _ => return Err(Refusal::NotOneRunning(selection, running.len())),
        };
        if !caller.speaks_for(id.user) {
            return Err(Refusal::NotYourJob(selection.job));
        } else if job.stopping.is_some() || !view.ledger.has_boards(id) {
            return Err(Refusal::JobIsStopping);
        }
        let ordinals = view.ledger.confinement(job.process, id.token).ok();
        Ok((id, job.process, view.granted(id, &view.ledger.boards_of(id)), ordinals))
    })?;
    let own = engine.job_cgroups.path(job).ok_or_else(|| io::Error::other("it has no cgroup"));
    let entered = own.and_then(|own| {
        let confined = job_cgroups::confined(&own, id.token);
        let ordinals = ordinals.filter(|_| confined.exists());
        cgroup::enter(&process, if ordinals.is_some() { &confined } else { &own })?;
        ordinals.into_iter().for_each(|(_, devices)| granted.devices = devices);
        Ok(())
    });
    entered.map_err(|error| Refusal::trouble("join the job", error))?;
    Ok(Joined { pid: job.pid, granted })
}
