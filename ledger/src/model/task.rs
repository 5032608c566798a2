//! One task: a job that is no array, or one index of an array.

use std::time::Duration;

use common::jobs::{Counts, Exit, JobId, JobState, Mail};
use common::{Index, Uid};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{ProcessId, StopReason};

const MAX_NOTES: usize = 8;

/// The default is a task that has yet to start. All but its counts are about its last try.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    pub state: JobState,
    pub tries: u32,
    /// It has used up so many of its job's `--retries`.
    pub retries: u32,
    pub preemptions: u32,
    pub run: Option<Box<Run>>,
    pub boards: Vec<Index>,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub exit_code: Option<u8>,
    pub signal: Option<i32>,
    /// Why it has ended, where its exit does not say.
    pub fault: Option<String>,
    /// Why gpulock has begun to stop it.
    pub stop: Option<StopReason>,
    pub cancelled_by: Option<Uid>,
    /// The most memory that it has had on any of its boards, in MiB.
    pub peak_memory: Option<u64>,
    /// The sum of the readings of its load on its boards, and their number.
    pub load: (u64, u64),
    /// The most that it has had of the host's memory, in MiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_ram: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_seconds: Option<u64>,
    /// This is the time limit that it has run under. Its job's may have changed since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_ms: Option<u64>,
    /// These say what has happened to it: steering, an intruder, an excess, an edited file.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// What is needed to know a running task's processes again.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub boot_id: String,
    pub token: u64,
    pub process: ProcessId,
    /// This is the parent of `process`, and reports its exit.
    pub supervisor: ProcessId,
    /// When it was last seen to run. It counts as having ended then if nobody reports its end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen: Option<Timestamp>,
}

/// A job's first task has started.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Beginning {
    pub job: JobId,
    pub user: Uid,
    pub(crate) name: String,
    pub(crate) mail: Option<Mail>,
    pub(crate) boards: Vec<Index>,
    pub(crate) waited: Duration,
}

/// How a whole job has ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ending {
    pub job: JobId,
    pub user: Uid,
    pub state: JobState,
    pub exit_code: Option<u8>,
    /// Who has cancelled it, if all that has not succeeded was cancelled.
    pub cancelled_by: Option<Uid>,
    pub(crate) name: String,
    pub(crate) mail: Option<Mail>,
    /// An array has these.
    pub(crate) counts: Option<Counts>,
    pub(crate) task: Box<Task>,
}

impl Task {
    pub(crate) fn start(&mut self, run: Run, boards: Vec<Index>, now: Timestamp) {
        let Task { tries, retries, preemptions, .. } = *self;
        *self = Task {
            state: JobState::Running,
            tries: tries + 1,
            retries,
            preemptions,
            run: Some(run.into()),
            boards,
            started: Some(now),
            ..Task::default()
        };
    }

    /// Ends a try. Without an exit, its processes have gone unreported, as they do at a power cut.
    pub(crate) fn end(&mut self, exit: Option<Exit>, most_retries: u32, now: Timestamp) {
        let state = match (self.stop, &exit) {
            (Some(StopReason::Cancelled), _) => JobState::Cancelled,
            (Some(StopReason::Preempted), _) => JobState::Waiting,
            (Some(StopReason::TimeLimit), _) => JobState::TimedOut,
            (Some(_), _) => JobState::Failed,
            // A job that saves its work at SIGTERM may well exit with 0, and has not finished.
            (None, None | Some(Exit { interrupted: true, .. })) => JobState::Interrupted,
            (None, Some(Exit { code: 0, .. })) => JobState::Done,
            (None, Some(_)) => JobState::Failed,
        };
        self.preemptions += u32::from(state == JobState::Waiting);
        let ended = match &exit {
            Some(exit) => now.checked_sub(Duration::from_millis(exit.ago_ms)).ok(),
            None => self.run.as_ref().and_then(|run| run.seen),
        };
        (self.state, self.run, self.ended) = (state, None, ended.max(self.started));
        if let Some(Exit { code, signal, fault, .. }) = exit {
            (self.exit_code, self.signal, self.fault) = (Some(code), signal, fault);
        }
        if self.has_failed() && self.retries < most_retries {
            (self.state, self.retries) = (JobState::Waiting, self.retries + 1);
        }
    }

    /// Ends a task that waits.
    pub(crate) fn give_up(&mut self, state: JobState, fault: Option<String>, now: Timestamp) {
        let Task { tries, retries, preemptions, .. } = *self;
        *self =
            Task { state, fault, ended: Some(now), tries, retries, preemptions, ..Task::default() };
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.state.is_failure()
    }

    pub fn add_note(&mut self, note: &str) {
        if self.notes.len() < MAX_NOTES && !self.notes.iter().any(|it| it == note) {
            self.notes.push(note.into());
        }
    }

    pub fn mean_load(&self) -> Option<u32> {
        self.load.0.checked_div(self.load.1).map(|mean| mean as u32)
    }

    /// Returns for how many seconds its last try has run, once that has ended.
    pub(crate) fn seconds(&self) -> Option<u64> {
        Some(self.ended?.duration_since(self.started?).as_secs_f64().round() as u64)
    }

    /// Adds one reading of one of its boards.
    pub fn note_use(&mut self, memory: Option<u64>, load: Option<u32>) {
        self.peak_memory = self.peak_memory.max(memory);
        if let Some(load) = load {
            self.load = (self.load.0 + u64::from(load), self.load.1 + 1);
        }
    }
}
