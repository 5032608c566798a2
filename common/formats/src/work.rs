//! The queue and the unfinished jobs in words, for the page and `top`.

use common::duration::{brief, in_sentence};
use common::jobs::{Job, JobState, show_counts};
use common::status::{Status, Waiter};
use common::{Index, size};
use serde::Serialize;

use crate::status::in_runs;
use crate::timeline;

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

pub fn queue(status: &Status) -> Vec<Waiting> {
    let mut lines: Vec<Waiting> = Vec::new();
    for waiter in &status.queue {
        let wants = wants(waiter);
        let is_alike = |it: &&mut Waiting| {
            (&it.user, &it.command, &it.wants) == (&waiter.user, &waiter.command, &wants)
        };
        if let Some(line) = lines.iter_mut().find(is_alike) {
            line.requests += 1;
            continue;
        }
        let until =
            |start: &Option<String>| Some(brief(timeline::seconds_until(status, start.as_ref()?)?));
        let start = (until(&waiter.latest_start).map(|left| format!("starts within {left}")))
            .or_else(|| {
                until(&waiter.expected_start).map(|left| format!("starts in about {left}"))
            });
        lines.push(Waiting {
            place: waiter.place,
            user: waiter.user.clone(),
            command: waiter.command.clone(),
            requests: 1,
            wants,
            waited: brief(waiter.waited_seconds),
            why: waiter.reason.clone().unwrap_or_default(),
            until: start.unwrap_or_else(|| "no known start".into()),
        });
    }
    lines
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
pub fn jobs(jobs: &[Job]) -> Vec<Progress> {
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
        Progress {
            id: job.id.to_string(),
            user: job.user.clone(),
            name: job.name.clone(),
            state,
            done,
        }
    };
    jobs.iter()
        .filter(|job| job.submitted || job.state != JobState::Waiting)
        .map(progress)
        .collect()
}
