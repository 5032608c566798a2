//! A job whose command has exited. It runs on, with its boards, until what that has left running has
//! exited too or has been idle for `login.linger`, and its containers have ended.

use std::collections::{BTreeMap, BTreeSet};

use common::Uid;

use crate::ledger::Ledger;
use crate::model::*;

impl Ledger {
    pub fn job(&self, id: RequestId) -> Option<&Job> {
        self.jobs.0.get(&id)
    }

    pub fn jobs(&self) -> impl Iterator<Item = (RequestId, &Job)> {
        self.jobs.0.iter().map(|(id, job)| (*id, job))
    }

    /// Returns whether the user has a job that runs, or one of `gpulock run` that waits.
    pub fn has_jobs_of(&self, user: Uid) -> bool {
        self.jobs.of(user).any(|(_, job)| job.cgroup)
            || self.queue.lines(user).iter().any(|line| line[0].hold.is_for_cgroup())
    }

    pub fn users_with_running_jobs(&self) -> BTreeSet<Uid> {
        self.jobs.0.iter().filter(|(_, job)| job.cgroup).map(|(id, _)| id.user).collect()
    }

    /// Returns the user's jobs that must be looked at, for [`job_surveyed`](Self::job_surveyed).
    pub fn exited_jobs(&self, user: Uid) -> Vec<(RequestId, Job)> {
        let exited = self.jobs.of(user).filter(|(id, _)| self.remains.contains_key(id));
        exited.map(|(id, job)| (*id, job.clone())).collect()
    }

    /// Returns whether the job's command runs, or work of the job's has been seen since that exited.
    pub fn is_known_to_run(&self, id: RequestId) -> bool {
        let has_work = || {
            self.remains.get(&id).is_some_and(|it| !it.pids.is_empty()) || self.has_containers(id)
        };
        self.job(id).is_some_and(|job| !job.has_ended() && (!job.has_exited() || has_work()))
    }

    fn has_containers(&self, id: RequestId) -> bool {
        self.containers_of(id).any(|hold| hold.is_for_container())
    }

    /// Returns whether a command has just exited, so that the rest of its job may be about to.
    pub(crate) fn is_job_ending(&self) -> bool {
        self.remains.values().any(|it| self.now() < it.exited_at + RELEASE_GRACE)
    }

    pub(crate) fn note_exits_of_jobs(&mut self, has_exited: impl Fn(&Job) -> bool) {
        for id in self.jobs.ids(|id, job| has_exited(job) && !self.remains.contains_key(&id)) {
            if !self.jobs.0[&id].has_exited() {
                self.jobs.edit(id, &mut self.outbox, |job| job.phase = Phase::Exited);
            }
            if self.jobs.0[&id].cgroup {
                let now = self.now();
                self.remains
                    .insert(id, Remains { exited_at: now, active_at: now, ..Remains::default() });
                self.outbox.effects.push(Effect::SurveyJobs(id.user));
            } else {
                self.forget_job(id);
            }
        }
    }

    /// Takes in each living process of the job's, other than helpers, with its time on the CPU.
    pub fn job_surveyed(&mut self, id: RequestId, cpu_times: BTreeMap<ProcessId, u64>) {
        let (now, linger) = (self.now(), self.policy.linger);
        let Some(remains) = self.remains.get_mut(&id) else { return };
        remains.pids = cpu_times.keys().map(|process| process.pid).collect();
        if remains.cpu.read(cpu_times, linger, now) {
            remains.active_at = now;
        }
        let is_idle = now >= remains.active_at + linger.max(RELEASE_GRACE);
        let job = &self.jobs.0[&id];
        let remains = &self.remains[&id];
        if !job.has_ended() && ((!remains.pids.is_empty() && !is_idle) || self.has_containers(id)) {
            return;
        }
        let usages = job.boards.iter().filter_map(|uuid| self.boards.get(uuid)).map(Board::usage);
        let usages = Vec::from_iter(usages);
        if !remains.pids.is_empty() && usages.contains(&None) {
            return;
        }
        let is_on_board = usages.into_iter().flatten().any(|usage| remains.is_in(usage));
        if !job.has_ended() {
            self.jobs.edit(id, &mut self.outbox, |job| job.phase = Phase::Ended);
        }
        // Nobody else could use the board. With the hold, the job can still be cancelled or preempted.
        if !is_on_board {
            self.end_request(id, EndReason::Exited);
            self.forget_job(id);
        }
    }

    /// Counts a load on the board as the work of the jobs that have a process there. While the board was
    /// lost, nobody could tell that they were idle.
    pub(super) fn note_load_of_jobs(&mut self, uuid: &str, usage: &Usage) {
        let was_lost = self.boards.get(uuid).is_some_and(|it| it.sample == SampleState::Lost);
        for (id, remains) in &mut self.remains {
            let is_its = self.jobs.0[id].boards.iter().any(|it| it == uuid);
            if is_its && (was_lost || (usage.working && remains.is_in(usage))) {
                remains.active_at = self.clock.now;
            }
        }
    }
}

impl Remains {
    fn is_in(&self, usage: &Usage) -> bool {
        usage.processes.iter().any(|(pid, _)| self.pids.contains(pid))
    }
}
