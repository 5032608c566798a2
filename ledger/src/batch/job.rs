//! One submitted job with its tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use common::Uid;
use common::jobs::{Counts, Dependency, JobId, JobState, Ranges, Selection, Submission, TaskId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Ending, Task};
use crate::model::{Beginning, Clock, Refusal, Tick};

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

/// The part of a job that is the same for all its tasks.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub id: JobId,
    pub by: Submitter,
    pub since: Timestamp,
    /// The same moment by the clock that cannot be set, with the id of the boot in which that counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uptime: Option<(String, Tick)>,
    pub asked: Submission,
    /// No task starts before this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub begin: Option<Timestamp>,
    /// It is a job of `gpulock run` that has ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_run: bool,
}

/// Some tasks taken together. A finished job is listed from this, without its tasks being read.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overview {
    pub counts: Counts,
    /// The task that speaks for them all: one that runs, or else one that waits, or else the first that
    /// has not succeeded. Its boards and times are those of them all.
    pub task: Task,
    pub index: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ranges: Option<Ranges>,
    /// So many tasks have notes. `task` has those of the first of them, which has this index.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub noted: Option<(u32, u32)>,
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
    /// Its `--begin` is still to come.
    pub(crate) is_early: bool,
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
        Overview { counts: [(task.state, 1)].into(), task, index, ranges: None, noted: None }
    }
}

impl Batch {
    pub fn new(record: Record, tasks: BTreeMap<u32, Task>) -> Batch {
        let mut waiting = record.asked.array.as_ref().map_or([0].into(), |it| it.indexes());
        waiting.retain(|index| tasks.get(index).is_none_or(|it| it.state == JobState::Waiting));
        let running = tasks.iter().filter(|(_, task)| task.state == JobState::Running);
        let running = running.map(|(index, _)| *index).collect();
        Batch { record, tasks, waiting, running, blockers: Vec::new(), is_early: false }
    }

    pub fn unfinished(&self) -> usize {
        self.waiting.len() + self.running.len()
    }

    /// Returns the bytes that it counts as.
    pub fn size(&self) -> u64 {
        let Submission { bytes, directory, log, array, after, wish, files, error_log, .. } =
            &self.record.asked;
        let listed: usize = wish.selectors.boards.iter().map(|name| name.len() + 24).sum();
        let text =
            directory.len() + log.len() + wish.selectors.model.as_ref().map_or(0, String::len);
        let paths = files.iter().map(|file| &file.path).chain(error_log);
        let lists = listed + 64 * after.len() + paths.map(|path| path.len() + 32).sum::<usize>();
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

    /// Returns the first `most` tasks in a range that have failed.
    pub fn failed(&self, range: RangeInclusive<u32>, most: usize) -> BTreeMap<u32, Task> {
        let failed = self.tasks.range(range).filter(|(_, task)| task.has_failed()).take(most);
        failed.map(|(index, task)| (*index, task.clone())).collect()
    }

    /// Returns that the job has begun, if this is the first try of any of its tasks.
    pub fn beginning(&self, index: u32) -> Option<Beginning> {
        let task = self.task(index).filter(|task| task.tries == 1)?;
        self.tasks.iter().all(|(other, it)| *other == index || it.tries == 0).then_some(())?;
        let Record { id, since, asked, .. } = &self.record;
        Some(Beginning {
            job: *id,
            user: self.record.user(),
            name: asked.name.clone(),
            mail: asked.mail.clone(),
            boards: task.boards.clone(),
            waited: task.started?.duration_since(*since).try_into().unwrap_or_default(),
        })
    }

    pub(super) fn has_unfinished(&self, range: &RangeInclusive<u32>) -> bool {
        [&self.waiting, &self.running].iter().any(|it| it.range(range.clone()).next().is_some())
    }

    /// Returns how many more of its tasks may start now.
    pub(crate) fn room(&self) -> usize {
        let at_once = self.record.asked.array.as_ref().and_then(|array| array.at_once);
        let room =
            at_once.map_or(usize::MAX, |most| (most as usize).saturating_sub(self.running.len()));
        let is_free = self.blockers.is_empty() && !self.is_early && !self.record.asked.held;
        if is_free { room.min(self.waiting.len()) } else { 0 }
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
            mail: self.record.asked.mail.clone(),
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
        let (mut ranges, mut noted) = (None, None);
        if counts.values().sum::<u32>() > 1 {
            let mut all = Ranges::default();
            for (_, task) in tasks().filter(|(_, it)| it.state.is_finished()) {
                widen(&mut all.seconds, task.seconds());
                widen(&mut all.peak_memory, task.peak_memory);
                widen(&mut all.peak_ram, task.peak_ram);
            }
            ranges = Some(all);
            let mut with_notes = tasks().filter(|(_, it)| !it.notes.is_empty());
            if let Some((index, first)) = with_notes.next() {
                (noted, task.notes) =
                    (Some((1 + with_notes.count() as u32, *index)), first.notes.clone());
            }
            task.time_ms = None;
            task.peak_ram = tasks().filter_map(|(_, it)| it.peak_ram).max();
            task.cpu_seconds = tasks().filter_map(|(_, it)| it.cpu_seconds).reduce(|a, b| a + b);
            let boards = running.flat_map(|index| &self.tasks[index].boards);
            task.boards = boards.copied().collect::<BTreeSet<_>>().into_iter().collect();
            task.started = tasks().filter_map(|(_, it)| it.started).min();
            task.ended = tasks().filter_map(|(_, it)| it.ended).max();
            task.peak_memory = tasks().filter_map(|(_, it)| it.peak_memory).max();
            task.load = tasks().fold((0, 0), |sum, (_, it)| (sum.0 + it.load.0, sum.1 + it.load.1));
            task.tries = tasks().map(|(_, it)| it.tries).sum();
            task.preemptions = tasks().map(|(_, it)| it.preemptions).sum();
        }
        Overview { counts, task, index, ranges, noted }
    }
}

fn widen(range: &mut Option<(u64, u64)>, value: Option<u64>) {
    if let Some(value) = value {
        *range =
            Some(range.map_or((value, value), |(low, high)| (low.min(value), high.max(value))));
    }
}
