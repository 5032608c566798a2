//! One submitted job with its tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use common::Uid;
use common::jobs::{Counts, Dependency, JobId, JobState, Selection, Submission, TaskId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Ending, Task};
use crate::model::{Clock, Refusal, Tick};

/// Each task counts as this many bytes of its user's storage.
const TASK_SIZE: u64 = 512;

/// Whose rights a job has. The kernel has vouched for the numbers.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Submitter {
    pub uid: Uid,
    pub gid: u32,
    /// The account's name, by which one that is given the same uid later is told from it.
    pub name: String,
}

/// The part of a job that never changes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub id: JobId,
    pub by: Submitter,
    pub since: Timestamp,
    /// The same moment by the clock that cannot be set, with the id of the boot in which that counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uptime: Option<(String, Tick)>,
    pub asked: Submission,
}

/// Some tasks taken together. A finished job is listed from this, without its tasks being read.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overview {
    pub counts: Counts,
    /// The task that speaks for them all: one that runs, or else one that waits, or else the first that
    /// has not succeeded. Its boards and times are those of them all.
    pub task: Task,
    pub index: u32,
}

#[derive(Debug, Clone)]
pub struct Batch {
    pub record: Record,
    /// A task that is not here has yet to start. A job that is no array has the one index 0.
    pub(super) tasks: BTreeMap<u32, Task>,
    pub(crate) waiting: BTreeSet<u32>,
    pub(crate) running: BTreeSet<u32>,
    /// These dependencies have yet to be met.
    pub(crate) blockers: Vec<Dependency>,
}

impl Record {
    pub fn user(&self) -> Uid {
        self.by.uid
    }

    /// Returns when its `--timeout` passes. Only across a reboot does that go by the date.
    pub fn gives_up_at(&self, clock: Clock, boot_id: &str) -> Option<Tick> {
        let timeout = Duration::from_millis(self.asked.timeout_ms?);
        match &self.uptime {
            Some((boot, since)) if boot == boot_id => Some(*since + timeout),
            _ => Some(clock.tick(self.since.checked_add(timeout).ok()?)),
        }
    }

    pub fn task_id(&self, index: u32) -> TaskId {
        TaskId { job: self.id, index: self.asked.array.as_ref().map(|_| index) }
    }
}

impl Overview {
    pub fn of_one(index: u32, task: Task) -> Overview {
        Overview { counts: [(task.state, 1)].into(), task, index }
    }
}

impl Batch {
    pub fn new(record: Record, tasks: BTreeMap<u32, Task>) -> Batch {
        let mut waiting = record.asked.array.as_ref().map_or([0].into(), |it| it.indexes());
        waiting.retain(|index| tasks.get(index).is_none_or(|it| it.state == JobState::Waiting));
        let running = tasks.iter().filter(|(_, task)| task.state == JobState::Running);
        let running = running.map(|(index, _)| *index).collect();
        Batch { record, tasks, waiting, running, blockers: Vec::new() }
    }

    pub fn unfinished(&self) -> usize {
        self.waiting.len() + self.running.len()
    }

    /// Returns the bytes that it counts as. That does not change.
    pub fn size(&self) -> u64 {
        let Submission { bytes, directory, log, array, after, wish, .. } = &self.record.asked;
        let listed: usize = wish.selectors.boards.iter().map(|name| name.len() + 24).sum();
        let text =
            directory.len() + log.len() + wish.selectors.model.as_ref().map_or(0, String::len);
        let lists = listed + 64 * after.len();
        let tasks = array.as_ref().map_or(1, |array| array.most_tasks());
        (bytes + text + lists) as u64 + TASK_SIZE * (tasks + 1)
    }

    pub fn task(&self, index: u32) -> Option<&Task> {
        self.tasks.get(&index)
    }

    /// Returns the range of indexes that a selection means, unless that has no task.
    pub fn select(&self, selection: Selection) -> Result<RangeInclusive<u32>, Refusal> {
        let range = selection.indexes();
        let exists = (selection.range.is_none() || self.record.asked.array.is_some())
            && (self.has_unfinished(&range) || self.tasks.range(range.clone()).next().is_some());
        exists.then_some(range).ok_or(Refusal::UnknownJob(selection))
    }

    /// Returns the first `most` indexes in a range.
    pub fn indexes(&self, range: RangeInclusive<u32>, most: usize) -> Vec<u32> {
        let started = self.tasks.range(range.clone()).map(|(index, _)| index).take(most);
        let all: BTreeSet<_> =
            started.chain(self.waiting.range(range).take(most)).copied().collect();
        all.into_iter().take(most).collect()
    }

    pub(super) fn has_unfinished(&self, range: &RangeInclusive<u32>) -> bool {
        [&self.waiting, &self.running].iter().any(|it| it.range(range.clone()).next().is_some())
    }

    /// Returns how many more of its tasks may start now.
    pub(crate) fn room(&self) -> usize {
        let at_once = self.record.asked.array.as_ref().and_then(|array| array.at_once);
        let room =
            at_once.map_or(usize::MAX, |most| (most as usize).saturating_sub(self.running.len()));
        if self.blockers.is_empty() { room.min(self.waiting.len()) } else { 0 }
    }

    pub(super) fn change(&mut self, index: u32, change: impl FnOnce(&mut Task)) {
        let task = self.tasks.entry(index).or_default();
        change(task);
        for (set, state) in
            [(&mut self.waiting, JobState::Waiting), (&mut self.running, JobState::Running)]
        {
            _ = if task.state == state { set.insert(index) } else { set.remove(&index) };
        }
    }

    pub(super) fn ending(&self) -> Ending {
        let Overview { counts, task, .. } = self.overview(0..=u32::MAX);
        let is_all_cancelled =
            counts.keys().all(|it| matches!(it, JobState::Done | JobState::Cancelled));
        Ending {
            job: self.record.id,
            user: self.record.user(),
            state: task.state,
            exit_code: task.exit_code,
            cancelled_by: task.cancelled_by.filter(|_| is_all_cancelled),
            name: self.record.asked.name.clone(),
            counts: self.record.asked.array.as_ref().map(|_| counts),
            task: task.into(),
        }
    }

    pub fn overview(&self, range: RangeInclusive<u32>) -> Overview {
        let tasks = || self.tasks.range(range.clone());
        let mut counts = Counts::new();
        for (_, task) in tasks().filter(|(_, task)| task.state != JobState::Waiting) {
            *counts.entry(task.state).or_default() += 1;
        }
        let waiting = self.waiting.range(range.clone());
        counts.extend(
            Some((JobState::Waiting, waiting.clone().count() as u32)).filter(|it| it.1 > 0),
        );

        let running = self.running.range(range.clone());
        let finished = tasks().filter(|(_, it)| it.state != JobState::Done).chain(tasks());
        let mut speakers = running.clone().chain(waiting).chain(finished.map(|(index, _)| index));
        let index = speakers.next().copied().unwrap_or_default();
        let mut task = self.tasks.get(&index).cloned().unwrap_or_default();
        if counts.values().sum::<u32>() > 1 {
            let boards = running.flat_map(|index| &self.tasks[index].boards);
            task.boards = boards.copied().collect::<BTreeSet<_>>().into_iter().collect();
            task.started = tasks().filter_map(|(_, it)| it.started).min();
            task.ended = tasks().filter_map(|(_, it)| it.ended).max();
            task.peak_memory = tasks().filter_map(|(_, it)| it.peak_memory).max();
            task.load = tasks().fold((0, 0), |sum, (_, it)| (sum.0 + it.load.0, sum.1 + it.load.1));
            task.tries = tasks().map(|(_, it)| it.tries).sum();
            task.preemptions = tasks().map(|(_, it)| it.preemptions).sum();
        }
        Overview { counts, task, index }
    }
}
