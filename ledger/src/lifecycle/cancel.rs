//! Cancelling the jobs that the ledger knows: those of `gpulock run`, and submitted ones that run.

use std::collections::BTreeMap;
use std::time::Duration;

use common::Uid;
use common::jobs::{JobId, Selection, TaskId};

use crate::batch::{Ending, Run};
use crate::ledger::Ledger;
use crate::model::*;

/// The start of a submitted job is news after a wait of this long.
const LONG_WAIT: Duration = Duration::from_secs(600);

impl Ledger {
    /// Returns the request of each job of `gpulock run` that waits or has boards.
    pub fn attached_jobs(&self) -> BTreeMap<JobId, RequestId> {
        let waiting = self.queue.waiters().map(|it| (&it.hold.label, Some(it.id)));
        let all = waiting.chain(self.holds().map(|it| (&it.label, it.request_id())));
        let attached = |(label, id): (&Option<Box<JobLabel>>, _)| {
            Some((label.as_ref().filter(|it| it.submitted().is_none())?.id.job, id?))
        };
        all.filter_map(attached).collect()
    }

    /// Sends these jobs of `gpulock run` away if they wait, and stops them if they run.
    pub fn cancel_attached(&mut self, jobs: &BTreeMap<JobId, RequestId>, by: Uid) {
        for (job, id) in jobs {
            self.announce_job(id.user, Selection::whole(*job), JobStep::Cancelled, by);
            if self.queue.find(*id).is_some() {
                self.outbox.effects.push(Effect::Refuse(*id, Refusal::Cancelled { by }));
            }
            self.stop_holder(*id, StopReason::Cancelled);
            if by != id.user {
                self.outbox.notify(id.user, Vec::new(), News::JobCancelled { job: *job, by });
            }
        }
        let is_cancelled = |it: &Waiter| it.job().is_some_and(|id| jobs.contains_key(&id.job));
        self.queue.leave(is_cancelled, Departure::Withdrawn, &mut self.outbox);
    }

    /// Stops a submitted task that runs. Its holds may have ended, as by `limits.max_hold`, and the state
    /// may have been lost.
    pub fn cancel_task(&mut self, id: RequestId, task: TaskId, run: &Run) {
        let (process, supervisor, task) = (run.process, Some(run.supervisor), Some(task));
        let job =
            Job { process, cgroup: true, supervisor, task, since: self.now(), ..Job::default() };
        self.add_and_stop(id, job, StopReason::Cancelled);
    }

    /// Stops what these tasks have left idle on their boards, and returns the number of those that have.
    pub fn cancel_remains(&mut self, selection: Selection) -> usize {
        let ids = self.jobs.ids(|_, job| {
            job.has_ended()
                && job.stopping.is_none()
                && job.task.is_some_and(|it| selection.includes(it))
        });
        ids.iter().for_each(|id| self.stop_job(*id, StopReason::Cancelled));
        ids.len()
    }

    /// Stops the job that has this request's holds, and returns whether there is one.
    pub(crate) fn stop_holder(&mut self, id: RequestId, why: StopReason) -> bool {
        let holds = self.boards.values().flat_map(|board| board.holds_of(id.user));
        let holds: Vec<Hold> =
            holds.filter(|hold| hold.request_id() == Some(id)).cloned().collect();
        Job::of_any_holds(&holds).map(|job| self.add_and_stop(id, job, why)).is_some()
    }

    pub(crate) fn add_and_stop(&mut self, id: RequestId, job: Job, why: StopReason) {
        self.jobs.add(id, job, &mut self.outbox);
        self.stop_job(id, why);
    }

    /// Announces what someone has done to a job of this user's.
    pub fn announce_job(&mut self, user: Uid, job: Selection, step: JobStep, by: Uid) {
        self.outbox.announce(Some(user), Event::Job { job, step, by });
    }

    pub fn announce_beginning(&mut self, begun: Beginning) {
        if LONG_WAIT <= begun.waited || begun.mail.as_ref().is_some_and(|mail| mail.begin) {
            self.outbox.notify(begun.user, begun.boards.clone(), News::JobStarted(begun));
        }
    }

    /// Announces that a submitted job has ended, and tells its user unless that was their own doing.
    pub fn announce_ending(&mut self, ending: Ending) {
        let Ending { job, user, state, exit_code, .. } = ending;
        self.outbox.announce(Some(user), Event::JobEnded { job, state, exit_code });
        if ending.cancelled_by != Some(user) {
            self.outbox.notify(user, Vec::new(), News::JobEnded(ending));
        }
    }
}
