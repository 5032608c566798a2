//! Jobs: how they are known, and those that gpulock may stop because their users have agreed to that.

use std::collections::BTreeMap;
use std::time::Duration;

use common::Uid;
use common::jobs::TaskId;
use serde::{Deserialize, Serialize};

use super::{Hold, ProcessId, RequestId, Session, Tick, Uuid};
use crate::effect::Outbox;
use crate::stored::Change;

/// A job that has outlived SIGKILL by this long, as in a hung driver call, has no known end any more.
pub(crate) const STUCK_AFTER: Duration = Duration::from_secs(60);

/// What makes a request, and then its holds, one of `gpulock jobs`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobLabel {
    pub id: TaskId,
    /// A job of `gpulock run` has its command line here. A submitted one has it in its record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// A container has the tokens of the jobs that it was made inside of, and is stopped with any of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inside: Vec<u64>,
}

impl JobLabel {
    pub(crate) fn submitted(&self) -> Option<TaskId> {
        self.command.is_none().then_some(self.id)
    }
}

/// A job with a time limit, or one that is preemptible or cancelled. It is kept apart from its holds, because its
/// processes can outlive those.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub process: ProcessId,
    pub mark: Option<u64>,
    pub program: Option<String>,
    pub boards: Vec<Uuid>,
    pub since: Tick,
    pub deadline: Option<Tick>,
    pub preemptible: bool,
    /// Its user has been told that the deadline is near.
    pub warned: bool,
    /// `process` has exited. Others of the job's processes may live on.
    pub exited: bool,
    pub stopping: Option<Stopping>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stopping {
    pub why: StopReason,
    /// Whatever has outlived SIGTERM gets SIGKILL then.
    pub kill_at: Tick,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    TimeLimit,
    Preempted,
    Cancelled,
    /// It is a process that has taken its user over their shares.
    OverShare,
}

impl Job {
    /// Returns the job of a grant's holds, if it is one that may be stopped.
    pub(crate) fn of_holds(holds: &[Hold]) -> Option<Job> {
        Job::of_any_holds(holds).filter(|job| job.preemptible || job.deadline.is_some())
    }

    pub(crate) fn of_any_holds(holds: &[Hold]) -> Option<Job> {
        let first = holds.first()?;
        Some(Job {
            process: first.job()?,
            mark: first.mark,
            program: first.program.clone(),
            boards: holds.iter().map(|hold| hold.board.clone()).collect(),
            since: first.since,
            deadline: first.deadline,
            preemptible: first.borrowed,
            warned: false,
            exited: false,
            stopping: None,
            task: first.label.as_ref().map(|label| label.id),
        })
    }

    pub(crate) fn is_stuck(&self, now: Tick) -> bool {
        self.stopping.is_some_and(|it| it.kill_at + STUCK_AFTER <= now)
    }

    pub(crate) fn session(&self) -> Option<Session> {
        self.mark.map(|mark| Session::Job { process: self.process, mark })
    }
}

/// Every change passes through here, and so is stored.
#[derive(Debug, Default)]
pub(crate) struct Jobs(pub BTreeMap<RequestId, Job>);

impl Jobs {
    pub fn of(&self, user: Uid) -> impl Iterator<Item = (&RequestId, &Job)> {
        self.0.range(RequestId { user, token: 0 }..=RequestId { user, token: u64::MAX })
    }

    pub fn ids(&self, pick: impl Fn(RequestId, &Job) -> bool) -> Vec<RequestId> {
        self.0.iter().filter(|(id, job)| pick(**id, job)).map(|(id, _)| *id).collect()
    }

    /// Adds a job, unless it is there.
    pub fn add(&mut self, id: RequestId, job: Job, outbox: &mut Outbox) {
        let job = self.0.entry(id).or_insert(job);
        outbox.changes.push(Change::Job(id, Some(job.clone())));
    }

    pub fn edit(&mut self, id: RequestId, outbox: &mut Outbox, change: impl FnOnce(&mut Job)) {
        if let Some(job) = self.0.get_mut(&id) {
            change(job);
            outbox.changes.push(Change::Job(id, Some(job.clone())));
        }
    }

    pub fn remove(&mut self, id: RequestId, outbox: &mut Outbox) {
        if let Some(job) = self.0.remove(&id) {
            outbox.changes.push(Change::Job(id, None));
            outbox.let_go.extend((!job.exited).then_some(job.process));
        }
    }
}
