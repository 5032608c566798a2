//! Stopping jobs: at the end of their time, or when the boards of a preemptible one are wanted.

use std::time::Duration;

use common::Uid;

use crate::ledger::Ledger;
use crate::model::*;

impl Job {
    /// Returns when its user is to be warned, when it is to get its signal, and when it is to be stopped.
    fn steps(&self) -> [Option<Tick>; 3] {
        let deadline = self.deadline.filter(|_| self.stopping.is_none());
        let warn =
            deadline.filter(|_| !self.warned).map(|it| it.before(notice_of(it.since(self.since))));
        let lead = self.terms.warning.filter(|_| !self.signalled);
        let signal =
            deadline.zip(lead).map(|(end, it)| end.before(Duration::from_secs(it.seconds.into())));
        [warn, signal, deadline]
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
        job.steps()
            .into_iter()
            .flatten()
            .min()
            .filter(|_| self.is_known_to_run(id) || job.has_ended())
    }

    pub(crate) fn stop_overdue_jobs(&mut self) {
        let now = self.now();
        for id in self.jobs.ids(|id, job| self.next_step(id, job).is_some_and(|due| due <= now)) {
            let steps @ [.., deadline] = self.jobs.0[&id].steps();
            let [warns, signals, stops] = steps.map(|due| due.is_some_and(|due| due <= now));
            if stops {
                self.stop_job(id, StopReason::TimeLimit);
                continue;
            }
            deadline.filter(|_| warns).into_iter().for_each(|at| self.warn_of_deadline(id, at));
            if signals {
                self.signal(id);
            }
        }
    }

    fn signal(&mut self, id: RequestId) {
        self.jobs.edit(id, &mut self.outbox, |job| job.signalled = true);
        self.outbox.effects.push(Effect::Signal(id));
    }

    /// The kernel has killed a process of the job's at its `--mem`, and the rest would only hang or go on without it.
    pub fn stop_for_memory(&mut self, id: RequestId) {
        self.stop_job(id, StopReason::OverMemory);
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
        self.outbox.notify(
            id.user,
            boards,
            News::JobEnding { job: job.as_program(), id: job.task, at },
        );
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
        let is_warned = job.terminate_at(self.policy.schedule.grace).is_some();
        let news = News::JobStopping { job: job.as_program(), id: job.task, why, is_warned };
        let boards = self.indexes(&job.boards);
        self.outbox.announce(Some(id.user), event);
        if why != StopReason::Cancelled {
            self.outbox.notify(id.user, boards, news);
        }
        if is_warned {
            self.signal(id);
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
