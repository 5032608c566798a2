//! Tasks that run although their records do not say so, as after a backup has been restored. The ledger
//! knows enough to list them, stop them and record their ends.

use std::collections::BTreeMap;

use common::client::new_token;
use common::jobs::{JobState, Submission, TaskId, Wish};
use ledger::batch::{Batch, Record, Run, Submitter};
use ledger::{Job, Refusal, RequestId};

use super::desk::Desk;
use crate::host::{clock, procfs};

impl Desk {
    pub fn adopt_running(&mut self) -> Result<(), Refusal> {
        let running = self.engine.read(|view| {
            let jobs =
                view.ledger.jobs().filter(|(_, job)| job.supervisor.is_some() && !job.has_ended());
            Vec::from_iter(jobs.filter_map(|(id, job)| Some((id, job.task?, job.clone()))))
        });
        for (id, task, job) in &running {
            if self.backlog().run_of(*id).is_some() {
                continue;
            }
            self.bring_in(task.job)?;
            if self.backlog().get(task.job).is_none() {
                let all = running.iter().map(|(_, it, _)| *it).filter(|it| it.job == task.job);
                let batch = Batch::new(record_of(*id, &Vec::from_iter(all), job), BTreeMap::new());
                self.write(|database| database.add(&batch, &[]))?;
                self.take_up(batch);
            }
            self.adopt(*id, *task, job);
        }
        Ok(())
    }

    fn adopt(&self, id: RequestId, task: TaskId, job: &Job) {
        let boards = self.engine.read(|view| view.ledger.indexes(&job.boards));
        let mut backlog = self.backlog();
        let Some(batch) = backlog.get(task.job).filter(|it| it.record.user() == id.user) else {
            return;
        };
        // The last daemon may have died just before it refused the start of a task that was cancelled.
        let is_cancelled =
            batch.task(task.index.unwrap_or(0)).is_some_and(|it| it.state == JobState::Cancelled);
        if is_cancelled && procfs::status(job.process.pid).map_or(true, |it| it.name == "exe") {
            return;
        }
        let (boot_id, supervisor) =
            (self.engine.launch.boot_id.clone(), job.supervisor.unwrap_or_default());
        let run = Run { boot_id, token: id.token, process: job.process, supervisor, seen: None };
        backlog.start(task, &run, &boards, clock::read().timestamp(job.since));
    }
}

/// Makes up the record of a job of which only these running tasks are known.
fn record_of(id: RequestId, tasks: &[TaskId], job: &Job) -> Record {
    let indexes = Vec::from_iter(tasks.iter().filter_map(|it| Some(it.index?.to_string())));
    let time_ms = job.deadline.map(|end| end.since(job.since).as_millis() as u64);
    let name = job.program.clone().unwrap_or_default();
    let asked = Submission {
        token: new_token(),
        wish: Wish { time_ms, preemptible: job.preemptible, terms: job.terms, ..Wish::default() },
        command: name.clone(),
        name,
        array: indexes.join(",").parse().ok(),
        ..Submission::default()
    };
    let (by, since) =
        (Submitter { uid: id.user, ..Submitter::default() }, clock::read().timestamp(job.since));
    Record { id: tasks[0].job, by, since, asked, ..Record::default() }
}
