//! What the ledger knows of `gpulock jobs`: those of `gpulock run`, and why a submitted one waits.

use std::collections::BTreeMap;

use common::duration::in_sentence;
use common::jobs::{self, JobId, JobState, Selection, TaskId};

use super::View;
use super::waiting::BEHIND_OWN;
use crate::model::*;

impl View<'_> {
    /// Returns the jobs of `gpulock run`, as their own users see them.
    pub fn attached_jobs(self) -> BTreeMap<JobId, jobs::Job> {
        let mut all = BTreeMap::new();
        for waiter in self.ledger.queue.waiters() {
            all.extend(self.attached(&waiter.hold).map(|job| (job.id.job, job)));
        }
        for board in self.ledger.boards_by_index() {
            for hold in board.holds().filter(|hold| hold.label.is_some()) {
                let as_asked = HoldRequest { arrived: hold.since, ..hold.request.clone() };
                let Some(job) = self.attached(&as_asked) else { continue };
                let started = Some(job.since.clone());
                let job = jobs::Job { state: JobState::Running, started, tries: 1, ..job };
                all.entry(job.id.job).or_insert(job).boards.push(board.index);
            }
        }
        all
    }

    fn attached(self, hold: &HoldRequest) -> Option<jobs::Job> {
        let JobLabel { id, command, terms, .. } =
            hold.label.as_deref().filter(|it| it.submitted().is_none())?;
        Some(jobs::Job {
            id: Selection::whole(id.job),
            user: self.names.user(hold.user),
            uid: hold.user,
            name: hold.program.clone().unwrap_or_default(),
            command: command.clone(),
            pid: hold.term.holder().map(|process| process.pid),
            since: self.clock.show(hold.arrived),
            seconds: self.clock.now.since(hold.arrived).as_secs(),
            time_seconds: hold.time.map(|time| time.as_secs()),
            preemptible: hold.preemptible,
            mem: Some(terms.host.memory).filter(|it| *it > 0),
            cpus: Some(terms.host.cpus).filter(|it| *it > 0),
            ..jobs::Job::default()
        })
    }

    pub(super) fn why_none_is_served(self) -> Option<String> {
        let why = self.ledger.driver_fault().map(|why| why.to_string());
        let why = why.or_else(|| self.ledger.storage_fault.clone())?;
        Some(format!("No board can be given out just now: {why}."))
    }

    /// Gives each of these waiting jobs its reason in the queue.
    pub fn explain_all<'j>(self, jobs: impl Iterator<Item = &'j mut jobs::Job>) {
        let queue = self.queue().into_iter().rev();
        let reasons = BTreeMap::from_iter(queue.filter_map(|it| Some((it.job?.job, it.reason?))));
        for job in jobs.filter(|job| !self.is_about_to_start(job.id)) {
            let reason = reasons.get(&job.id.job).cloned().or_else(|| self.why_none_is_served());
            job.reason = reason.or(Some(BEHIND_OWN.into()));
        }
    }

    /// Says what runs on of the first of these tasks whose command has exited.
    pub fn why_job_runs_on(self, selection: Selection) -> Option<String> {
        let mut exited = self.ledger.remains.iter().map(|(id, it)| (&self.ledger.jobs.0[id], it));
        let (_, remains) = exited.find(|(job, it)| {
            !job.has_ended()
                && job.stopping.is_none()
                && !it.pids.is_empty()
                && job.task.is_some_and(|id| selection.includes(id))
        })?;
        let (pid, linger) = (remains.pids[0], in_sentence(self.ledger.policy.linger.as_secs()));
        Some(format!(
            "Its command has exited. It runs until what that has left, such as pid {pid}, exits too \
             or has been idle for {linger}."
        ))
    }

    /// Says why the first of these tasks waits, until when, and what would start now. `is_held_back` says that
    /// the job's own terms keep them out of the queue.
    pub fn why_job_waits(self, selection: Selection, is_held_back: bool) -> Option<String> {
        let is_selected = |id: Option<TaskId>| id.is_some_and(|id| selection.includes(id));
        let Some(waiter) = self.ledger.queue.waiters().find(|it| is_selected(it.job())) else {
            let mut jobs =
                self.ledger.jobs.0.values().filter(|it| it.has_exited() && it.stopping.is_some());
            let is_held_up = jobs.any(|job| is_selected(job.task));
            let why =
                is_held_up.then(|| "What is left of its last try is being stopped first.".into());
            return why.or_else(|| self.why_none_is_served()).or_else(|| {
                let start = self.forecast.next_start(selection);
                let start = self.say_start(start).filter(|_| start.is_some() || !is_held_back);
                let sentences = start.into_iter().chain((!is_held_back).then(|| BEHIND_OWN.into()));
                sentences
                    .reduce(|start, why| format!("{start} {why}"))
                    .filter(|_| !self.is_about_to_start(selection))
            });
        };
        let (place, feasibility) = self.ledger.place_of(waiter.id)?;
        if self.ledger.awaited_booking(waiter).is_some() {
            return Some(self.reason(waiter, feasibility, false));
        }
        let (reason, advice) = (self.reason(waiter, feasibility, false), self.advice(waiter));
        let subject = match waiter.job().filter(|id| Selection::from(*id) != selection) {
            Some(task) => format!("Its task {task}"),
            None => "It".into(),
        };
        Some(format!("{subject} is number {place} in the queue. {reason} {advice}"))
    }
}
