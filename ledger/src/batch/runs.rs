//! The records of the jobs of `gpulock run`. They are made from the ledger's events, and are stored once they have
//! ended.

use std::collections::{BTreeMap, BTreeSet};

use common::jobs::{JobId, JobState, Submission, Wish};
use common::{Index, Uid};

use super::{Batch, Record, Run, Submitter, Task};
use crate::ledger::Ledger;
use crate::model::{Clock, Hold, ProcessId, RequestId, StopReason};

/// While they cannot be stored, the oldest records beyond this many are dropped.
const MAX_UNSAVED: usize = 1_000;

#[derive(Default)]
pub struct Runs {
    running: BTreeMap<RequestId, Running>,
    ended: Vec<Batch>,
}

struct Running {
    record: Record,
    task: Task,
    held: BTreeSet<Index>,
}

impl Runs {
    /// Takes up the jobs that a ledger has restored. What they have used so far is not known.
    pub fn of(ledger: &Ledger) -> Runs {
        let mut runs = Runs::default();
        for board in ledger.boards.values() {
            board.holds().for_each(|hold| _ = runs.begin(hold, board.index, ledger.clock));
        }
        runs
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.ended.is_empty()
    }

    /// Takes up a hold, and returns its request if it is such a job's.
    pub fn begin(&mut self, hold: &Hold, board: Index, clock: Clock) -> Option<RequestId> {
        let label = hold.label.as_ref().filter(|_| hold.is_for_cgroup())?;
        let (id, command, process) = (hold.request_id()?, label.command.clone()?, hold.job()?);
        let Running { task, held, .. } = self.running.entry(id).or_insert_with(|| {
            let wish =
                Wish { preemptible: hold.preemptible, terms: label.terms, ..Wish::default() };
            let name = hold.program.clone().unwrap_or_default();
            let record = Record {
                id: label.id.job,
                by: Submitter { uid: hold.user, ..Submitter::default() },
                since: clock.timestamp(hold.arrived),
                asked: Submission { token: id.token, wish, name, command, ..Submission::default() },
                is_run: true,
                ..Record::default()
            };
            let (mut task, run) = (Task::default(), Run { process, ..Run::default() });
            task.start(run, Vec::new(), clock.timestamp(hold.since));
            Running { record, task, held: BTreeSet::new() }
        });
        task.time_ms = hold.time.map(|time| time.as_millis() as u64);
        if held.insert(board) && !task.boards.contains(&board) {
            task.boards.push(board);
            task.boards.sort();
        }
        Some(id)
    }

    /// The job ends with the last of its holds. `last_look` is given its task just before.
    pub fn end(
        &mut self,
        hold: &Hold,
        board: Index,
        clock: Clock,
        last_look: impl FnOnce(&mut Task),
    ) {
        let Some(id) = self.begin(hold, board, clock) else { return };
        let is_last = |it: &mut Running| it.held.remove(&board) && it.held.is_empty();
        let Some(Running { record, mut task, .. }) = self
            .running
            .get_mut(&id)
            .is_some_and(is_last)
            .then(|| self.running.remove(&id))
            .flatten()
        else {
            return;
        };
        last_look(&mut task);
        task.state = match task.stop {
            Some(StopReason::Cancelled) => JobState::Cancelled,
            Some(StopReason::TimeLimit) => JobState::TimedOut,
            Some(StopReason::Preempted) => JobState::Interrupted,
            Some(_) => JobState::Failed,
            None => JobState::Ended,
        };
        task.preemptions = u32::from(task.stop == Some(StopReason::Preempted));
        (task.run, task.ended) = (None, Some(clock.wall));
        self.put_back(vec![Batch::new(record, [(0, task)].into())]);
    }

    pub fn task(&mut self, id: RequestId) -> Option<&mut Task> {
        Some(&mut self.running.get_mut(&id)?.task)
    }

    pub fn task_of_job(&mut self, user: Uid, job: JobId) -> Option<&mut Task> {
        let own = RequestId { user, token: 0 }..=RequestId { user, token: u64::MAX };
        self.running.range_mut(own).find(|(_, it)| it.record.id == job).map(|(_, it)| &mut it.task)
    }

    pub fn task_of_process(&mut self, process: ProcessId) -> Option<&mut Task> {
        let mut tasks = self.running.values_mut().map(|it| &mut it.task);
        tasks.find(|task| task.run.as_ref().is_some_and(|run| run.process == process))
    }

    /// Returns those that have ended. If they cannot be stored, [put them back](Self::put_back).
    pub fn take_ended(&mut self) -> Vec<Batch> {
        std::mem::take(&mut self.ended)
    }

    pub fn put_back(&mut self, ended: Vec<Batch>) {
        self.ended.extend(ended);
        self.ended.drain(..self.ended.len().saturating_sub(MAX_UNSAVED));
    }
}
