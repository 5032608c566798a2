//! Jobs: how they are known, and what is kept of them while they run.

use std::collections::BTreeMap;
use std::time::Duration;

use common::Uid;
use common::jobs::{JobId, TaskId, Terms};
use serde::{Deserialize, Serialize};

use super::{Change, CpuMeter, Hold, Outbox, ProcessId, RequestId, Tick, Uuid};

/// A job that has outlived SIGKILL by this long, as in a hung driver call, has no known end any more.
pub(crate) const STUCK_AFTER: Duration = Duration::from_secs(60);

/// A preempted job that has had its `--signal` gets SIGTERM at least this long before SIGKILL.
const AFTER_SIGTERM: Duration = Duration::from_secs(5);

/// A job of `run` or `submit`, or another process that may be stopped. It is kept apart from its holds,
/// because its processes can outlive those.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub process: ProcessId,
    /// It is the cgroup that is named after `process`. Otherwise it is `process` and its descendants.
    #[serde(default)]
    pub cgroup: bool,
    /// A submitted job has this parent, to which its orphans go.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub supervisor: Option<ProcessId>,
    pub program: Option<String>,
    pub boards: Vec<Uuid>,
    pub since: Tick,
    pub deadline: Option<Tick>,
    pub preemptible: bool,
    /// Its user has been told that the deadline is near.
    pub warned: bool,
    #[serde(default)]
    pub phase: Phase,
    pub stopping: Option<Stopping>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskId>,
    #[serde(default, skip_serializing_if = "Terms::is_plain")]
    pub terms: Terms,
    /// It has had its `--signal`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub signalled: bool,
}

/// A job can be stopped in any of these.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Running,
    /// Its first process has exited. Others may live on.
    Exited,
    /// It is over. What it has left is idle and on its boards, or is being stopped.
    Ended,
}

/// What has been seen of a job since its command exited. It is not stored: nobody watches while the daemon
/// is down, so after a restart the time for which it may be idle starts again.
#[derive(Debug, Clone, Default)]
pub(crate) struct Remains {
    pub exited_at: Tick,
    pub active_at: Tick,
    pub cpu: CpuMeter,
    /// This is empty until they have been looked for.
    pub pids: Vec<u32>,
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
    /// It is a program that has been idle for `idle.stop_after`.
    Idle,
    /// The kernel has killed one of its processes at its `--mem`.
    OverMemory,
}

impl Job {
    /// Returns the job of a grant's holds, unless they are a plain lock for a process.
    pub fn of_holds(holds: &[Hold]) -> Option<Job> {
        Job::of_any_holds(holds).filter(|job| job.cgroup || job.may_be_stopped())
    }

    pub(crate) fn of_any_holds(holds: &[Hold]) -> Option<Job> {
        let first = holds.first()?;
        Some(Job {
            process: first.job()?,
            cgroup: first.is_for_cgroup(),
            program: first.program.clone(),
            boards: holds.iter().map(|hold| hold.board.clone()).collect(),
            since: first.since,
            deadline: first.deadline(),
            preemptible: first.preemptible,
            task: first.label.as_ref().map(|label| label.id),
            terms: first.terms(),
            ..Job::default()
        })
    }

    /// Returns when a job that is being stopped gets SIGTERM, unless that is at once.
    pub fn terminate_at(&self, grace: Duration) -> Option<Tick> {
        let Stopping { kill_at, .. } =
            self.stopping.filter(|it| it.why == StopReason::Preempted)?;
        let lead = Duration::from_secs(self.terms.warning?.seconds.into());
        Some((kill_at.before(grace) + lead).min(kill_at.before(AFTER_SIGTERM)))
    }

    pub fn has_exited(&self) -> bool {
        self.phase != Phase::Running
    }

    pub fn has_ended(&self) -> bool {
        self.phase == Phase::Ended
    }

    /// Ids are given in the order of arrival. A process that has none counts as the last.
    pub(crate) fn number(&self) -> JobId {
        self.task.map_or(JobId::MAX, |id| id.job)
    }

    pub(crate) fn may_be_stopped(&self) -> bool {
        self.preemptible || self.deadline.is_some() || self.stopping.is_some()
    }

    pub(crate) fn is_stuck(&self, now: Tick) -> bool {
        self.stopping.is_some_and(|it| it.kill_at + STUCK_AFTER <= now)
    }
}

/// Every change passes through here, and so is stored.
#[derive(Debug, Clone, Default)]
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
            outbox.let_go.extend((!job.has_exited()).then_some(job.process));
        }
    }
}
