//! What goes into the records of running jobs, of both kinds: what they use, and what happens to them.

use common::jobs::{Job, JobState};
use common::size;
use jiff::Timestamp;
use ledger::batch::Task;
use ledger::{Announcement, Event, Group, Hold, JobStep, ProcessId, RequestId, StopReason, View};

use super::desk::Desk;
use super::{Jobs, MAX_POSTED};
use crate::engine::Engine;
use crate::host::job_cgroups::{self, JobCgroups};

/// What a job's cgroup says as the job ends. It is removed soon after.
pub(super) struct LastLook {
    cpu_seconds: Option<u64>,
    is_over_memory: bool,
}

impl LastLook {
    fn at(hold: &Hold, cgroups: &JobCgroups) -> LastLook {
        let job = hold.term.process().unwrap_or_default();
        LastLook {
            cpu_seconds: cgroups.cpu_seconds(job),
            is_over_memory: hold.terms().host.memory > 0 && cgroups.is_over_memory(job),
        }
    }

    pub fn add_to(&self, task: &mut Task) {
        task.cpu_seconds = self.cpu_seconds;
        task.stop = task.stop.or(self.is_over_memory.then_some(StopReason::OverMemory));
    }
}

impl Jobs {
    /// Notes what an event means for the records. This never waits.
    pub(in crate::engine) fn note(
        &self,
        view: View<'_>,
        cgroups: &JobCgroups,
        Announcement { event, board, user }: &Announcement,
    ) {
        let tell_jobs_there = |note: String| {
            let is_there = |(id, job): &(RequestId, &ledger::Job)| {
                Some(id.user) == *user
                    && board.as_ref().is_some_and(|it| job.boards.contains(&it.1))
            };
            view.ledger
                .jobs()
                .filter(is_there)
                .for_each(|(_, it)| self.add_note(it.process, &note));
        };
        match (event, board.as_ref().map(|(index, _)| *index)) {
            (Event::HoldBegan(hold), _) if hold.task().is_some() => self.post(|_| ()),
            (Event::HoldEnded(hold, _), _) if hold.task().is_some() => {
                let look = hold.request_id().map(|id| (id, LastLook::at(hold, cgroups)));
                self.post(|inbox| inbox.last_looks.extend(look));
            }
            (Event::HoldBegan(hold), Some(board)) => {
                let mut runs = self.runs.lock();
                let was_idle = runs.is_empty();
                if runs.begin(hold, board, view.clock).is_some() && was_idle {
                    self.post(|_| ());
                }
            }
            (Event::HoldEnded(hold, _), Some(board)) => {
                let look = |task: &mut Task| LastLook::at(hold, cgroups).add_to(task);
                self.runs.lock().end(hold, board, view.clock, look);
            }
            (Event::Job { job, step: JobStep::Cancelled, by }, _) => {
                if let Some(task) = self.runs.lock().task_of_job(user.unwrap_or(*by), job.job) {
                    task.cancelled_by = Some(*by);
                }
            }
            (Event::Reloaded | Event::Driver { .. } | Event::Found, _) => self.post(|_| ()),
            (Event::Xid { code }, Some(board)) => self.post(|inbox| {
                inbox.xids.truncate(MAX_POSTED);
                inbox.xids.push((Timestamp::now(), board, *code));
            }),
            (Event::Intrusion { pid, intruder }, Some(board)) => {
                let intruder = view.names.user(*intruder);
                tell_jobs_there(format!("{intruder} has intruded on its GPU {board}."));
                self.post(|inbox| {
                    inbox.intrusions.truncate(MAX_POSTED);
                    inbox.intrusions.push((*pid, board));
                });
            }
            (Event::OverShare { held, .. }, Some(board)) => tell_jobs_there(format!(
                "Its user has gone over their share of GPU {board}, which was {}.",
                size::exact(*held)
            )),
            _ => {}
        }
    }

    /// Adds a sentence to the record of the job with this first process.
    pub fn add_note(&self, job: ProcessId, note: &str) {
        match self.runs.lock().task_of_process(job) {
            Some(task) => task.add_note(note),
            None => self.post(|inbox| {
                inbox.notes.truncate(MAX_POSTED);
                inbox.notes.push((job, note.into()));
            }),
        }
    }
}

impl Desk {
    pub fn edit_running(&self, id: RequestId, change: impl FnOnce(&mut Task)) {
        let (mut backlog, mut runs) = (self.backlog(), self.engine.jobs.runs.lock());
        if let Some(task) = backlog.running_task(id).or(runs.task(id)) {
            change(task);
        }
    }

    /// Adds the latest readings to each running job's record, and stops those that have passed their `--mem`.
    pub fn take_readings(&self) {
        let engine = self.engine;
        let (boards, jobs) = engine.read(|view| {
            let running = view.ledger.jobs().filter(|(_, job)| job.cgroup && !job.has_ended());
            let facts = |(id, job): (_, &ledger::Job)| {
                (id, job.process, job.terms.host.memory > 0 && job.stopping.is_none())
            };
            (view.jobs_on_boards(), Vec::from_iter(running.map(facts)))
        });
        for (id, it) in boards.iter().flat_map(|board| board.by_job(job_cgroups::jobs_around)) {
            self.edit_running(id, |task| task.note_use(it.memory, it.load));
        }
        let host = engine.meter.readings();
        for (id, process, is_limited) in jobs {
            if let Some((ram, _)) = host.get(&(id.user, Group::Job(process))) {
                self.edit_running(id, |task| task.peak_ram = task.peak_ram.max(Some(*ram)));
            }
            if is_limited && engine.job_cgroups.is_over_memory(process) {
                engine.update(|ledger| ledger.stop_for_memory(id));
            }
        }
    }

    /// Stores the records of the jobs of `gpulock run` that have ended.
    pub fn save_runs(&mut self) {
        let ended = self.engine.jobs.runs.lock().take_ended();
        if !ended.is_empty() {
            match self.write(|database| database.add_ended(&ended, Timestamp::now())) {
                Ok(()) => self.records.ended_bytes += ended.iter().map(|it| it.size()).sum::<u64>(),
                Err(_) => self.engine.jobs.runs.lock().put_back(ended),
            }
        }
    }
}

/// Gives those of these jobs that run what they use now, and one of `gpulock run` what it has used so far.
pub(super) fn add_use(engine: &Engine, jobs: &mut [Job]) {
    let mut running = jobs.iter_mut().filter(|job| job.state == JobState::Running).peekable();
    if running.peek().is_none() {
        return;
    }
    let readings = engine.meter.readings();
    let rows = engine.read(|view| view.host_use(&readings));
    for job in running {
        let own = || rows.iter().filter(|row| row.job.is_some_and(|id| job.id.includes(id)));
        let sum = own().map(|row| (row.ram, row.cpu)).reduce(|a, b| (a.0 + b.0, a.1 + b.1));
        (job.ram, job.cpu) = sum.unzip();
        if !job.submitted {
            add_use_so_far(engine, job);
        }
    }
}

fn add_use_so_far(engine: &Engine, job: &mut Job) {
    if let Some(task) = engine.jobs.runs.lock().task_of_job(job.uid, job.id.job) {
        (job.peak_memory, job.peak_ram) = (task.peak_memory, task.peak_ram);
        (job.mean_load, job.notes) = (task.mean_load(), task.notes.clone());
    }
}
