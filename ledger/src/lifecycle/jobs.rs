//! Stopping jobs: at the end of their time, or when the boards of a preemptible one are wanted.

use common::Uid;

use crate::ledger::Ledger;
use crate::model::*;

impl Job {
    /// Returns when its user is to be warned, or else when it is to be stopped.
    fn next_step(&self) -> Option<Tick> {
        let deadline = self.deadline.filter(|_| self.stopping.is_none())?;
        Some(if self.warned {
            deadline
        } else {
            deadline.before(notice_of(deadline.since(self.since)))
        })
    }

    fn as_program(&self) -> Program {
        Program {
            name: self.program.clone().unwrap_or_else(|| "process".into()),
            pid: self.process.pid,
        }
    }
}

impl Ledger {
    /// Returns the user's jobs whose processes must be stopped. Report each to
    /// [`job_stopped`](Self::job_stopped) once they are all gone.
    pub fn stopping(&self, user: Uid) -> Vec<(RequestId, Job)> {
        let stopping = self.jobs.of(user).filter(|(_, job)| job.stopping.is_some());
        stopping.map(|(id, job)| (*id, job.clone())).collect()
    }

    pub fn job_stopped(&mut self, id: RequestId) {
        if self.jobs.0.get(&id).is_some_and(|job| job.cgroup) {
            self.end_request(id, EndReason::Exited);
        }
        self.remove_job(id);
        self.outbox.replan = true;
    }

    pub(crate) fn next_job_deadline(&self) -> Option<Tick> {
        self.jobs.0.iter().filter_map(|(id, job)| self.next_step(*id, job)).min()
    }

    /// A job that may have finished while the daemon was down is looked at before it is stopped.
    fn next_step(&self, id: RequestId, job: &Job) -> Option<Tick> {
        job.next_step().filter(|_| self.is_known_to_run(id) || job.has_ended())
    }

    pub(crate) fn stop_overdue_jobs(&mut self) {
        let now = self.now();
        for id in self.jobs.ids(|id, job| self.next_step(id, job).is_some_and(|due| due <= now)) {
            match self.jobs.0[&id].deadline.filter(|deadline| now < *deadline) {
                Some(deadline) => self.warn_of_deadline(id, deadline),
                None => self.stop_job(id, StopReason::TimeLimit),
            }
        }
    }

    fn warn_of_deadline(&mut self, id: RequestId, at: Tick) {
        self.jobs.edit(id, &mut self.outbox, |job| job.warned = true);
        let job = self.jobs.0[&id].clone();
        let kind = Some(common::status::HoldKind::Process);
        let event = Event::HoldEnding(Expiry { kind, at, why: EndReason::TimeLimit }, job.task);
        job.boards
            .iter()
            .for_each(|it| self.edit(it, |_, log| log.announce(Some(id.user), event.clone())));
        let boards = self.indexes(&job.boards);
        self.outbox.notify(id.user, boards, News::JobEnding { job: job.as_program(), at });
    }

    /// Stops the preemptible jobs on a board.
    pub(crate) fn preempt(&mut self, uuid: &str) {
        self.preempt_if(uuid, |_| true);
    }

    pub(crate) fn preempt_if(&mut self, uuid: &str, is_whose: impl Fn(Uid) -> bool) {
        let jobs = self.preemptible_jobs_on(uuid).map(|(id, _)| id).filter(|id| is_whose(id.user));
        Vec::from_iter(jobs).into_iter().for_each(|id| self.stop_job(id, StopReason::Preempted));
    }

    /// Notes how long the pause was, if a job that is being preempted had started between two of a script's.
    fn note_script_pause(&mut self, id: RequestId) {
        let (now, grace) = (self.now(), self.policy.schedule.grace);
        for uuid in self.jobs.0[&id].boards.clone() {
            self.edit(&uuid, |board, _| {
                let pause = board.job_ended_at.map(|end| now.since(end));
                board.script_pause = pause.filter(|it| *it + FREE_FOR <= grace).unwrap_or_default();
            });
        }
    }

    pub(crate) fn preemptible_jobs_on(
        &self,
        uuid: &str,
    ) -> impl Iterator<Item = (RequestId, &Job)> {
        let jobs = self.jobs.0.iter().map(|(id, job)| (*id, job));
        jobs.filter(move |(_, job)| job.preemptible && job.boards.iter().any(|it| it == uuid))
    }

    /// A job is stopped once, for the first reason that comes.
    pub(super) fn stop_job(&mut self, id: RequestId, why: StopReason) {
        if self.jobs.0.get(&id).is_none_or(|job| job.stopping.is_some()) {
            return;
        }
        if why == StopReason::Preempted {
            self.note_script_pause(id);
        }
        let kill_at = self.now() + self.policy.schedule.grace;
        self.jobs.edit(id, &mut self.outbox, |job| job.stopping = Some(Stopping { why, kill_at }));
        let job = &self.jobs.0[&id];
        let event = Event::JobStopping {
            pid: job.process.pid,
            job: job.task,
            why,
            program: job.program.clone(),
        };
        let (boards, news) =
            (self.indexes(&job.boards), News::JobStopping { job: job.as_program(), why });
        self.outbox.announce(Some(id.user), event);
        if why != StopReason::Cancelled {
            self.outbox.notify(id.user, boards, news);
        }
        self.outbox.effects.push(Effect::Stop(id.user));
        self.stop_containers_of(id, why);
    }

    /// A job of `run` or `submit` keeps its time limit whatever becomes of its holds, since it may still be
    /// on their boards. A process that has only locked them is free once it has let go.
    pub(crate) fn forget_jobs_without_boards(&mut self, user: Uid) {
        let stoppable = self.jobs.of(user).filter(|(_, job)| job.may_be_stopped());
        let free = stoppable.map(|(id, _)| *id).filter(|id| !self.has_boards(*id));
        for id in Vec::from_iter(free) {
            match &self.jobs.0[&id] {
                Job { cgroup: false, .. } => self.forget_job(id),
                Job { preemptible: true, stopping: None, .. } => {
                    self.jobs.edit(id, &mut self.outbox, |job| job.preemptible = false)
                }
                _ => {}
            }
        }
    }

    /// A job that is being stopped is seen through to the end.
    pub(super) fn forget_job(&mut self, id: RequestId) {
        if self.jobs.0.get(&id).is_some_and(|job| job.stopping.is_none()) {
            self.remove_job(id);
        }
    }

    fn remove_job(&mut self, id: RequestId) {
        self.jobs.remove(id, &mut self.outbox);
        self.remains.remove(&id);
    }
}
