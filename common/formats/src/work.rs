//! The queue and the unfinished jobs in words, for the page and `top`.

use common::duration::{brief, in_sentence};
use common::jobs::{Job, JobState, show_counts};
use common::status::{Status, Waiter};
use common::{Index, size};
use serde::Serialize;

use crate::status::in_runs;
use crate::timeline;

const STARTS_GIVEN: usize = 6;

/// A waiter, with its user's later ones that ask for just the same.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Waiting {
    pub place: u32,
    pub user: String,
    pub command: String,
    pub requests: usize,
    pub wants: String,
    pub waited: String,
    pub why: String,
    pub until: String,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Progress {
    pub id: String,
    pub user: String,
    pub name: String,
    pub state: String,
    /// This much of an array's tasks have ended, or of a job's time limit has passed, from 0 to 1.
    pub done: Option<f64>,
}

/// Counts all that waits, also the submitted tasks that have no place in the queue yet.
pub fn waiting(status: &Status) -> u64 {
    let placed = status.queue.iter().filter(|waiter| waiter.pid == 0).count() as u64;
    status.queue.len() as u64 + status.submitted.waiting.saturating_sub(placed)
}

pub fn queue(status: &Status) -> Vec<Waiting> {
    let mut lines: Vec<(String, Vec<&Waiter>)> = Vec::new();
    for waiter in &status.queue {
        let wants = wants(waiter);
        let is_alike = |(other, all): &&mut (String, Vec<&Waiter>)| {
            (&all[0].user, &all[0].command, other) == (&waiter.user, &waiter.command, &wants)
        };
        match lines.iter_mut().find(is_alike) {
            Some((_, all)) => all.push(waiter),
            None => lines.push((wants, vec![waiter])),
        }
    }
    let line = |(wants, all): (String, Vec<&Waiter>)| Waiting {
        place: all[0].place,
        user: all[0].user.clone(),
        command: all[0].command.clone(),
        requests: all.len(),
        wants,
        waited: brief(all[0].waited_seconds),
        why: all[0].reason.clone().unwrap_or_default(),
        until: starts(status, &all),
    };
    lines.into_iter().map(line).collect()
}

/// Gives each one's start. Of many it gives the first few and the last.
fn starts(status: &Status, waiters: &[&Waiter]) -> String {
    let start = |waiter: &&Waiter| timeline::seconds_until(status, waiter.expected_start.as_ref()?);
    let mut known = Vec::from_iter(waiters.iter().filter_map(start));
    known.sort();
    let unknown = waiters.len() - known.len();
    let mut known = Vec::from_iter(known.into_iter().map(brief));
    if known.len() > STARTS_GIVEN {
        known.splice(STARTS_GIVEN - 1..known.len() - 1, ["…".into()]);
    }
    let verb = if waiters.len() == 1 { "starts" } else { "start" };
    match (known.join(", "), unknown) {
        (known, _) if known.is_empty() => "no known start".into(),
        (known, 0) => format!("{verb} in {known}"),
        (known, _) => format!("{verb} in {known}; no known start for {unknown}"),
    }
}

fn wants(waiter: &Waiter) -> String {
    let count = format!("{} GPU{}", waiter.count, if waiter.count == 1 { "" } else { "s" });
    let boards = match &waiter.among {
        Some(among) if among.len() == waiter.count as usize => {
            format!("GPU {}", Index::list(among))
        }
        Some(among) => format!("{count} among {}", in_runs(among)),
        None => count,
    };
    let share = waiter.share.map(|share| format!("{} of ", size::exact(share))).unwrap_or_default();
    let terms = [
        waiter.model.as_ref().map(|model| format!("model {model}")),
        waiter.min_memory.map(|memory| format!("at least {}", size::exact(memory))),
        waiter.time_seconds.map(|time| format!("for {}", in_sentence(time))),
        waiter.preemptible.then(|| "preemptible".into()),
        waiter.stopped.then(|| "stopped".into()),
    ];
    Vec::from_iter([share + &boards].into_iter().chain(terms.into_iter().flatten())).join(", ")
}

/// Leaves out the waiting jobs of `gpulock run`, which the queue has.
pub fn jobs(status: &Status, jobs: &[Job], ended: &[Job]) -> Vec<Progress> {
    let progress = |job: &Job| {
        let (state, done) = match (&job.tasks, job.state) {
            (Some(counts), _) => {
                let ended: u32 = counts
                    .iter()
                    .filter(|(state, _)| state.is_finished())
                    .map(|(_, count)| count)
                    .sum();
                let all: u32 = counts.values().sum();
                (
                    format!("{ended} of {all} ended: {}", show_counts(counts)),
                    Some(f64::from(ended) / f64::from(all.max(1))),
                )
            }
            (None, JobState::Running) => {
                let limit = job
                    .time_seconds
                    .map(|time| format!(" of {}", in_sentence(time)))
                    .unwrap_or_default();
                let done =
                    job.time_seconds.map(|time| (job.seconds as f64 / time.max(1) as f64).min(1.0));
                (
                    format!(
                        "running on GPU {} for {}{limit}",
                        Index::list(&job.boards),
                        brief(job.seconds)
                    ),
                    done,
                )
            }
            (None, state) => {
                // After a try, the reason can name its user's paths.
                let why =
                    job.reason.as_ref().filter(|_| job.tries == 0).map(|it| format!(". {it}"));
                (format!("{state} for {}{}", brief(job.seconds), why.unwrap_or_default()), None)
            }
        };
        let ago = job.ended.as_ref().and_then(|end| timeline::seconds_between(end, &status.time));
        let more = [
            ago.map(|ago| format!("the last {} ago", brief(ago))),
            job.ram
                .zip(job.cpu)
                .map(|(ram, cpu)| format!("RAM {}, CPU {cpu}%", size::at_least(ram))),
        ];
        let state = more.into_iter().flatten().fold(state, |all, more| format!("{all}; {more}"));
        Progress {
            id: job.id.to_string(),
            user: job.user.clone(),
            name: job.name.clone(),
            state,
            done,
        }
    };
    // The two lists are from different moments.
    let unfinished = jobs.iter().filter(|job| ended.iter().all(|it| it.id != job.id));
    unfinished
        .chain(ended)
        .filter(|job| job.submitted || job.state != JobState::Waiting)
        .map(progress)
        .collect()
}
