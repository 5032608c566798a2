//! The unfinished jobs, and which of their tasks are next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use common::Uid;
use common::jobs::{JobId, JobState, TaskId, Totals, Wish};
use jiff::Timestamp;

use super::{Batch, Ending, Record, Run, Task};
use crate::model::{RequestId, StopReason, Tick};

/// One user's stored jobs can have this many bytes.
pub const MAX_STORED: u64 = 256 << 20;
/// This many of one user's different wishes have places in the queue, and about as many tasks as this.
const MAX_WISHES: usize = 256;
const MAX_PLACES: usize = 512;

/// A task that should have a place in the queue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Candidate {
    pub id: TaskId,
    pub wish: Wish,
    pub name: String,
    pub since: Timestamp,
}

/// A job, and those of its tasks that have changed since it was last stored.
pub type Unsaved<'a> = (&'a Batch, &'a BTreeSet<u32>);

#[derive(Debug, Clone, Default)]
pub(super) struct Load {
    pub waiting: usize,
    pub running: usize,
    pub bytes: u64,
}

/// It has every unfinished job. A finished one stays until it has been stored.
#[derive(Debug, Clone, Default)]
pub struct Backlog {
    /// A forecast's copy shares those that it does not change.
    pub(super) jobs: BTreeMap<JobId, Arc<Batch>>,
    /// Each user's jobs that have a task which may start, by what they ask for.
    ready: BTreeMap<Uid, BTreeMap<Wish, BTreeSet<JobId>>>,
    /// These jobs wait for each job.
    dependents: BTreeMap<JobId, BTreeSet<JobId>>,
    pub(super) running: BTreeMap<RequestId, (JobId, u32)>,
    /// What each user's unfinished jobs add up to.
    pub(super) loads: BTreeMap<Uid, Load>,
    /// The jobs whose `--timeout` has yet to be acted on, by when it passes.
    pub(super) timeouts: BTreeSet<(Tick, JobId)>,
    /// The jobs whose `--begin` is still to come.
    begins: BTreeSet<(Timestamp, JobId)>,
    unsaved: BTreeMap<JobId, BTreeSet<u32>>,
    updated: BTreeSet<JobId>,
    /// The jobs that have finished since the last save, or were brought in finished.
    finished: BTreeSet<JobId>,
    endings: Vec<Ending>,
}

impl Backlog {
    /// Takes up a job as it is stored, unless it is here. Bring in the jobs that it depends on first: one
    /// that is not here counts as having succeeded, since a failure would have cancelled this one.
    pub fn bring_in(&mut self, batch: Batch, now: Timestamp) {
        let (id, user) = (batch.record.id, batch.record.user());
        if self.jobs.contains_key(&id) {
            return;
        }
        let runs =
            batch.running.iter().filter_map(|it| Some((batch.tasks[it].run.as_ref()?.token, *it)));
        self.running.extend(runs.map(|(token, index)| (RequestId { user, token }, (id, index))));
        self.put_back(batch);
        self.edit(id, now, |_| {});
        self.await_dependencies(id, now);
    }

    pub fn update(&mut self, new: Record, now: Timestamp) {
        self.unsaved.entry(new.id).or_default();
        self.updated.insert(new.id);
        self.edit(new.id, now, |record| *record = new);
    }

    /// Returns the records that have changed since they were last stored.
    pub fn unsaved_records(&self) -> impl Iterator<Item = &Batch> {
        self.updated.iter().filter_map(|id| self.get(*id))
    }

    fn edit(&mut self, id: JobId, now: Timestamp, change: impl FnOnce(&mut Record)) {
        let Some(mut batch) = self.take_out(id) else { return };
        batch.record.begin.into_iter().for_each(|at| _ = self.begins.remove(&(at, id)));
        change(&mut batch.record);
        let begin = batch.record.begin.filter(|at| now < *at);
        batch.is_early = begin.is_some();
        self.begins.extend(begin.map(|at| (at, id)));
        self.put_back(batch);
    }

    pub fn next_begin(&self) -> Option<Timestamp> {
        self.begins.first().map(|(at, _)| *at)
    }

    /// Lets the jobs go on whose `--begin` has come.
    pub fn wake(&mut self, now: Timestamp) {
        while let Some(due @ (_, id)) = self.begins.first().copied().filter(|(at, _)| *at <= now) {
            self.begins.remove(&due);
            self.edit(id, now, |_| {});
        }
    }

    /// Has a job that is here [time out](Self::time_out) then.
    pub fn set_timeout(&mut self, id: JobId, at: Tick) {
        self.timeouts.insert((at, id));
    }

    pub(crate) fn next_timeout(&self) -> Option<Tick> {
        self.timeouts.first().map(|(at, _)| *at)
    }

    pub(crate) fn is_waiting(&self, TaskId { job, index }: TaskId) -> bool {
        self.get(job).is_some_and(|batch| batch.waiting.contains(&index.unwrap_or(0)))
    }

    /// Returns the users who have an unfinished job.
    pub fn users(&self) -> BTreeSet<Uid> {
        let loaded = self.loads.iter().filter(|(_, load)| load.waiting + load.running > 0);
        loaded.map(|(user, _)| *user).collect()
    }

    pub fn ids_of(&self, user: Uid) -> Vec<JobId> {
        self.jobs.values().filter(|it| it.record.user() == user).map(|it| it.record.id).collect()
    }

    pub fn get(&self, id: JobId) -> Option<&Batch> {
        self.jobs.get(&id).map(Arc::as_ref)
    }

    pub fn jobs_from(&self, first: JobId) -> impl Iterator<Item = &Batch> {
        self.jobs.range(first..).map(|(_, batch)| &**batch)
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn totals(&self) -> Totals {
        let sum = |count: fn(&Load) -> usize| self.loads.values().map(count).sum::<usize>() as u64;
        Totals { waiting: sum(|load| load.waiting), running: sum(|load| load.running) }
    }

    pub fn running(&self) -> impl Iterator<Item = (RequestId, TaskId, &Task)> {
        self.running.iter().map(|(request, (job, index))| {
            let batch = &self.jobs[job];
            (*request, batch.record.task_id(*index), &batch.tasks[index])
        })
    }

    /// Returns the tasks that are cancelled and still run, which the ledger must stop.
    pub fn cancelled_runs(&self) -> impl Iterator<Item = (RequestId, TaskId, &Run)> {
        let cancelled =
            self.running().filter(|(.., task)| task.stop == Some(StopReason::Cancelled));
        cancelled.filter_map(|(request, id, task)| Some((request, id, task.run.as_deref()?)))
    }

    /// Returns each user's next tasks in their order, up to `places` of those that ask for the same.
    pub fn candidates(&self, places: usize) -> BTreeMap<Uid, Vec<Candidate>> {
        let of_user = |wishes: &BTreeMap<Wish, BTreeSet<JobId>>| {
            let mut lines: Vec<_> = wishes.iter().collect();
            lines.sort_by_key(|(wish, jobs)| (std::cmp::Reverse(wish.terms.first), jobs.first()));
            lines.truncate(MAX_WISHES);
            let places = places.min(MAX_PLACES / lines.len());
            let line = |(_, jobs): (_, &BTreeSet<JobId>)| {
                Vec::from_iter(jobs.iter().flat_map(|id| self.jobs[id].candidates()).take(places))
            };
            let mut all: Vec<Candidate> = lines.into_iter().flat_map(line).collect();
            all.sort_by_key(|candidate| candidate.id);
            all
        };
        self.ready.iter().map(|(user, wishes)| (*user, of_user(wishes))).collect()
    }

    pub fn unsaved(&self) -> impl Iterator<Item = Unsaved<'_>> {
        self.unsaved.iter().map(|(id, indexes)| (&*self.jobs[id], indexes))
    }

    /// Notes that all is stored. It lets go of the finished jobs, and returns those that have just ended.
    pub fn saved(&mut self) -> Vec<Ending> {
        (self.unsaved, self.updated) = Default::default();
        for id in std::mem::take(&mut self.finished) {
            if self.jobs.remove(&id).is_some_and(|it| it.record.asked.timeout_ms.is_some()) {
                self.timeouts.retain(|(_, job)| *job != id);
            }
        }
        std::mem::take(&mut self.endings)
    }

    /// Changes some of a job's tasks, and cancels whatever depends on their success if they have failed.
    pub(super) fn change(
        &mut self,
        id: JobId,
        indexes: &[u32],
        now: Timestamp,
        change: impl Fn(&mut Task),
    ) {
        self.change_tasks(id, indexes, change);
        self.review(self.dependents_of(id), now);
    }

    fn dependents_of(&self, id: JobId) -> BTreeSet<JobId> {
        self.dependents.get(&id).cloned().unwrap_or_default()
    }

    fn change_tasks(&mut self, id: JobId, indexes: &[u32], change: impl Fn(&mut Task)) {
        let Some(mut batch) = self.take_out(id) else { return };
        let (user, was_unfinished) = (batch.record.user(), batch.unfinished() > 0);
        let request = |task: &Task| Some(RequestId { user, token: task.run.as_ref()?.token });
        for index in indexes {
            batch.change(*index, |task| {
                request(task).into_iter().for_each(|it| _ = self.running.remove(&it));
                change(task);
                self.running.extend(request(task).map(|it| (it, (id, *index))));
            });
        }
        self.unsaved.entry(id).or_default().extend(indexes);
        if was_unfinished && batch.unfinished() == 0 {
            self.endings.push(batch.ending());
            self.stop_awaiting(&batch);
        }
        self.put_back(batch);
    }

    /// Forgets that a job waits for others.
    fn stop_awaiting(&mut self, batch: &Batch) {
        for parent in batch.record.asked.after.iter().map(|it| it.on.job) {
            let Some(dependents) = self.dependents.get_mut(&parent) else { continue };
            dependents.remove(&batch.record.id);
            if dependents.is_empty() {
                self.dependents.remove(&parent);
            }
        }
    }

    /// Has a job wait for all its dependencies, as far as they have yet to be met.
    pub(super) fn await_dependencies(&mut self, id: JobId, now: Timestamp) {
        let Some(mut batch) = self.take_out(id) else { return };
        if batch.unfinished() > 0 {
            batch.blockers = batch.record.asked.after.clone();
            batch
                .blockers
                .iter()
                .for_each(|it| _ = self.dependents.entry(it.on.job).or_default().insert(id));
        }
        self.put_back(batch);
        self.review([id].into(), now);
    }

    /// Looks at these jobs' dependencies. Each is judged once all its tasks have ended, so that a failed
    /// task can still be retried meanwhile.
    fn review(&mut self, mut unreviewed: BTreeSet<JobId>, now: Timestamp) {
        while let Some(id) = unreviewed.pop_first() {
            let Some(mut batch) = self.take_out(id) else { continue };
            let mut fault = None;
            batch.blockers.retain(|dependency| {
                let (on, range) = (dependency.on, dependency.on.indexes());
                let Some(parent) = self.jobs.get(&on.job) else { return false };
                let is_open = parent.has_unfinished(&range);
                let mut tasks = parent.tasks.range(range);
                match (!is_open).then(|| tasks.all(|(_, it)| it.state == JobState::Done)) {
                    Some(false) if dependency.needs_success => {
                        fault =
                            Some(format!("It needed job {on} to succeed, and that job did not."))
                    }
                    Some(true) if dependency.needs_failure => {
                        fault = Some(format!("It was to run only if job {on} failed."))
                    }
                    _ => {}
                }
                is_open
            });
            if batch.blockers.is_empty() {
                self.stop_awaiting(&batch);
            }
            let waiting = Vec::from_iter(fault.iter().flat_map(|_| &batch.waiting).copied());
            self.put_back(batch);
            if !waiting.is_empty() {
                self.change_tasks(id, &waiting, |task| {
                    task.give_up(JobState::Cancelled, fault.clone(), now)
                });
                unreviewed.extend(self.dependents_of(id));
            }
        }
    }

    /// Takes a job out of the backlog and its sums, to be changed and then [put back](Self::put_back).
    fn take_out(&mut self, id: JobId) -> Option<Batch> {
        let batch = self.jobs.remove(&id)?;
        let (user, wish) = (batch.record.user(), &batch.record.asked.wish);
        if let Some(wishes) = self.ready.get_mut(&user) {
            if wishes.get_mut(wish).is_some_and(|jobs| jobs.remove(&id) && jobs.is_empty()) {
                wishes.remove(wish);
            }
            if wishes.is_empty() {
                self.ready.remove(&user);
            }
        }
        if !self.finished.remove(&id) {
            let load = self.loads.entry(user).or_default();
            load.waiting -= batch.waiting.len();
            load.running -= batch.running.len();
            load.bytes -= batch.size();
        }
        Some(Arc::unwrap_or_clone(batch))
    }

    fn put_back(&mut self, batch: Batch) {
        self.count_in(&batch);
        self.jobs.insert(batch.record.id, batch.into());
    }

    fn count_in(&mut self, batch: &Batch) {
        let (id, user) = (batch.record.id, batch.record.user());
        if batch.unfinished() == 0 {
            self.finished.insert(id);
            return;
        }
        let load = self.loads.entry(user).or_default();
        load.waiting += batch.waiting.len();
        load.running += batch.running.len();
        load.bytes += batch.size();
        if batch.room() > 0 {
            let wishes = self.ready.entry(user).or_default();
            wishes.entry(batch.record.asked.wish.clone()).or_default().insert(id);
        }
    }
}

impl Batch {
    fn candidates(&self) -> impl Iterator<Item = Candidate> {
        self.waiting.iter().take(self.room()).map(|index| Candidate {
            id: self.record.task_id(*index),
            wish: self.record.asked.wish.clone(),
            name: self.record.asked.name.clone(),
            since: self.record.since,
        })
    }
}
