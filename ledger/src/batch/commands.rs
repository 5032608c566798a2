//! What happens to submitted jobs: they are admitted, started, stopped, ended, cancelled and retried.

use std::collections::BTreeSet;
use std::sync::Arc;

use common::duration::in_sentence;
use common::jobs::{
    Exit, JobId, JobState, MAX_COMMAND, MAX_NAMED_FILES, MAX_PAYLOAD, MAX_RETRIES, MAX_TASKS,
    Selection, Submission, TaskId, Update,
};
use common::protocol::Fault;
use common::text::{escape, shorten};
use common::{Index, Uid};
use jiff::Timestamp;

use super::{Backlog, Batch, MAX_STORED, Record, Run, Task};
use crate::lifecycle::is_address;
use crate::model::{Clock, Invalid, ProcessId, Refusal, RequestId, StopReason};

const MAX_NAME: usize = 60;
const MAX_DEPENDENCIES: usize = 1000;
/// This many characters are kept of why a task could not be run.
const MAX_FAULT: usize = 300;
/// A new job's files are compared with those of so many jobs before it.
const COMPARED: usize = 1000;

impl Record {
    /// Returns the record as an update leaves it. `begin` is the time that the update's text means.
    pub fn updated(
        &self,
        update: &Update,
        begin: Option<Timestamp>,
        now: Timestamp,
    ) -> Result<Record, Refusal> {
        let (mut new, wish) = (self.clone(), update.applied_to(&self.asked.wish));
        if update.time.is_some() && wish.time_ms.is_none() {
            return Err(Refusal::Invalid(Invalid::NoLimit));
        }
        if let Some(most) = update.parallel {
            let array = new.asked.array.as_mut();
            array.ok_or(Refusal::Invalid(Invalid::NoArray(self.id)))?.at_once =
                Some(most).filter(|most| *most > 0);
        }
        (new.asked.wish, new.begin) = (wish, begin.or(self.begin));
        new.asked.held = update.hold.unwrap_or(self.asked.held);
        if update.first {
            new.asked.wish.terms.first = now.as_microsecond().unsigned_abs();
        }
        Ok(new)
    }
}

impl Backlog {
    /// Refuses what is past a limit of one job's. Returns the submission with its text made safe to show.
    pub fn tidy(mut asked: Submission) -> Result<Submission, Refusal> {
        if asked.bytes > MAX_PAYLOAD {
            return Err(Refusal::Invalid(Invalid::LargeJob { most: MAX_PAYLOAD }));
        } else if asked.retries > MAX_RETRIES {
            return Err(Refusal::Invalid(Invalid::ManyRetries { most: MAX_RETRIES }));
        } else if asked.after.len() > MAX_DEPENDENCIES {
            return Err(Refusal::Invalid(Invalid::ManyDependencies { most: MAX_DEPENDENCIES }));
        }
        // A user's name alone is an address on this machine.
        let address = asked.mail.as_ref().and_then(|mail| mail.address.clone());
        if let Some(text) = address.filter(|it| !is_address(it) && !is_address(&format!("{it}@x")))
        {
            return Err(Refusal::NotAnAddress { text });
        }
        asked.files.truncate(MAX_NAMED_FILES);
        asked.name = shorten(&escape(asked.name.trim()), MAX_NAME);
        asked.command = shorten(&escape(&asked.command), MAX_COMMAND);
        Ok(asked)
    }

    /// Refuses a new job that would take its user past a limit, or that depends on what is not here.
    /// Store one that is admitted, and then [bring it in](Self::bring_in).
    pub fn admit(&self, batch: &Batch) -> Result<(), Refusal> {
        for dependency in &batch.record.asked.after {
            self.find(dependency.on)?;
        }
        self.check_room(batch.record.user(), batch.unfinished(), batch.size())
    }

    fn check_room(&self, user: Uid, tasks: usize, bytes: u64) -> Result<(), Refusal> {
        let load = self.loads.get(&user);
        if tasks + load.map_or(0, |load| load.waiting + load.running) > MAX_TASKS {
            Err(Refusal::TooMany { things: "unfinished tasks", most: MAX_TASKS })
        } else if bytes + load.map_or(0, |load| load.bytes) > MAX_STORED {
            Err(Refusal::TooMany {
                things: "MiB of stored jobs",
                most: (MAX_STORED >> 20) as usize,
            })
        } else {
            Ok(())
        }
    }

    fn find(&self, selection: Selection) -> Result<&Batch, Refusal> {
        let batch = self.get(selection.job).ok_or(Refusal::UnknownJob(selection))?;
        batch.select(selection).map(|_| batch)
    }

    /// Returns how many of the selected tasks wait.
    pub fn waiting_in(&self, selection: Selection) -> Result<usize, Refusal> {
        Ok(self.find(selection)?.waiting.range(selection.indexes()).count())
    }

    /// Returns whether a task waits, and nothing of its own job's keeps it from starting.
    pub fn may_start(&self, user: Uid, TaskId { job, index }: TaskId) -> bool {
        self.get(job).is_some_and(|batch| {
            batch.record.user() == user
                && batch.room() > 0
                && batch.waiting.contains(&index.unwrap_or(0))
        })
    }

    /// Begins a try of a task that [may start](Self::may_start). It must be stored before anything is run.
    /// Returns the task as it was, for [`undo_start`](Self::undo_start).
    pub fn start(&mut self, id: TaskId, run: &Run, boards: &[Index], now: Timestamp) -> Task {
        let index = id.index.unwrap_or(0);
        let before = self.get(id.job).and_then(|batch| batch.task(index)).cloned();
        let time_ms = self.get(id.job).and_then(|batch| batch.record.asked.wish.time_ms);
        self.change(id.job, &[index], now, |task| {
            task.start(run.clone(), boards.into(), now);
            task.time_ms = time_ms;
        });
        before.unwrap_or_default()
    }

    pub fn undo_start(&mut self, id: TaskId, before: &Task, now: Timestamp) {
        self.change(id.job, &[id.index.unwrap_or(0)], now, |task| *task = before.clone());
    }

    pub fn run_of(&self, request: RequestId) -> Option<&Run> {
        let (job, index) = self.running.get(&request)?;
        self.jobs[job].tasks[index].run.as_deref()
    }

    /// Notes why the ledger stops a task. A cancellation counts for more than any other reason.
    pub fn note_stop(&mut self, request: RequestId, why: StopReason, now: Timestamp) {
        if let Some(&(job, index)) = self.running.get(&request) {
            self.change(job, &[index], now, |task| task.stop = task.stop.or(Some(why)));
        }
    }

    /// Adds a sentence to the record of the running task that has this first process.
    pub fn add_note(&mut self, process: ProcessId, note: &str, now: Timestamp) {
        let is_its = |task: &Task| task.run.as_ref().is_some_and(|run| run.process == process);
        let request = self.running().find(|(.., task)| is_its(task)).map(|(request, ..)| request);
        if let Some(&(job, index)) = request.and_then(|request| self.running.get(&request)) {
            self.change(job, &[index], now, |task| task.add_note(note));
        }
    }

    /// Returns a running task, to note its readings in. Those are stored with its next change.
    pub fn running_task(&mut self, request: RequestId) -> Option<&mut Task> {
        let (job, index) = self.running.get(&request)?;
        Arc::make_mut(self.jobs.get_mut(job)?).tasks.get_mut(index)
    }

    /// Returns the latest earlier job of the same user's that still waits, and names one of this job's files as it
    /// was before, with that file.
    pub fn waits_with_older_file(&self, id: JobId) -> Option<(JobId, String)> {
        let new = &self.get(id).filter(|it| !it.record.asked.files.is_empty())?.record;
        let earlier = self.jobs.range(..id).rev().take(COMPARED).map(|(_, batch)| batch);
        earlier.filter(|it| it.record.user() == new.user() && !it.waiting.is_empty()).find_map(
            |it| {
                let mut files = it.record.asked.files.iter();
                let edited = files.find(|old| {
                    new.asked.files.iter().any(|it| it.path == old.path && it.stamp != old.stamp)
                });
                Some((it.record.id, edited?.path.clone()))
            },
        )
    }

    /// Has the running tasks stored again, with their readings so far.
    pub fn touch_running(&mut self, now: Timestamp) {
        for (job, index) in Vec::from_iter(self.running.values().copied()) {
            self.change(job, &[index], now, |_| {});
        }
    }

    /// Ends a running task's try. Without an exit, its processes have gone unreported.
    pub fn end(&mut self, request: RequestId, mut exit: Option<Exit>, now: Timestamp) {
        let Some(&(job, index)) = self.running.get(&request) else { return };
        if let Some(fault) = exit.as_mut().and_then(|exit| exit.fault.as_mut()) {
            *fault = shorten(&escape(&fault), MAX_FAULT);
        }
        let retries = self.jobs[&job].record.asked.retries;
        self.change(job, &[index], now, |task| task.end(exit.clone(), retries, now));
    }

    /// Fails all of a job's tasks that wait, since none of them could ever start.
    pub fn fail(&mut self, job: JobId, why: &str, now: Timestamp) {
        let waiting = Vec::from_iter(self.get(job).into_iter().flat_map(|it| &it.waiting).copied());
        let why = shorten(&escape(why), MAX_FAULT);
        self.change(job, &waiting, now, |task| {
            task.give_up(JobState::Failed, Some(why.clone()), now)
        });
    }

    /// Fails the tasks that have never had boards, of each job whose `--timeout` has passed.
    /// `starting` have boards now.
    pub fn time_out(&mut self, starting: &BTreeSet<TaskId>, clock: Clock) {
        let now = clock.wall;
        while let Some((_, job)) = self.timeouts.first().copied().filter(|(at, _)| *at <= clock.now)
        {
            self.timeouts.pop_first();
            let Some(batch @ Batch { record, .. }) = self.get(job) else { continue };
            let is_late =
                |it: &u32| batch.task(*it).is_none() && !starting.contains(&record.task_id(*it));
            let late = Vec::from_iter(batch.waiting.iter().copied().filter(is_late));
            let waited = in_sentence(record.asked.timeout_ms.unwrap_or_default() / 1000);
            self.change(job, &late, now, |task| {
                task.give_up(
                    JobState::Failed,
                    Some(format!("It got no board within {waited}.")),
                    now,
                );
                task.exit_code = Some(Fault::Busy.exit_code());
            });
        }
    }

    /// Cancels the selected tasks that have yet to end, and returns their number. Those that run are only
    /// marked: the ledger must stop them.
    pub fn cancel(
        &mut self,
        selection: Selection,
        by: Uid,
        now: Timestamp,
    ) -> Result<usize, Refusal> {
        let (batch, range) = (self.find(selection)?, selection.indexes());
        let indexes = batch.waiting.range(range.clone()).chain(batch.running.range(range));
        let indexes: Vec<u32> = indexes.copied().collect();
        self.change(selection.job, &indexes, now, |task| {
            match task.state {
                JobState::Running => task.stop = Some(StopReason::Cancelled),
                _ => task.give_up(JobState::Cancelled, None, now),
            }
            task.cancelled_by = Some(by);
        });
        Ok(indexes.len())
    }

    /// Has the selected tasks that have failed wait again or, if none has, those that were cancelled. One
    /// task alone is run again even if it has succeeded. Returns their number.
    pub fn retry(&mut self, selection: Selection, now: Timestamp) -> Result<usize, Refusal> {
        let batch = self.find(selection)?;
        let is_single = batch.indexes(selection.indexes(), 2).len() == 1;
        let tiers: [&dyn Fn(&Task) -> bool; 3] =
            [&Task::has_failed, &|task| task.state == JobState::Cancelled, &|task| {
                is_single && task.state == JobState::Done
            }];
        let of_tier = |picks: &dyn Fn(&Task) -> bool| -> Vec<u32> {
            let picked = batch.tasks.range(selection.indexes()).filter(|(_, task)| picks(task));
            picked.map(|(index, _)| *index).collect()
        };
        let indexes = tiers.into_iter().map(of_tier).find(|indexes| !indexes.is_empty());
        let indexes = indexes.ok_or(Refusal::NothingToRetry(selection))?;
        let bytes = if batch.unfinished() == 0 { batch.size() } else { 0 };
        self.check_room(batch.record.user(), indexes.len(), bytes)?;
        self.change(selection.job, &indexes, now, |task| {
            *task = Task { tries: task.tries, preemptions: task.preemptions, ..Task::default() };
        });
        self.await_dependencies(selection.job, now);
        Ok(indexes.len())
    }
}
