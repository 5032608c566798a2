//! `gpulock wait`.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::time::Instant;

use common::duration::brief;
use common::jobs::{Job, JobState, Selection, show_counts};
use nix::unistd::{getpgrp, tcgetpgrp};

use crate::failure::{Failure, say};

const BAR: u32 = 20;

pub fn run(socket: &Path, ids: Vec<Selection>) -> Result<(), Failure> {
    // A bad id is told now, and not after the jobs before it have ended.
    let jobs: Vec<Job> =
        ids.into_iter().map(|id| super::submitted(socket, id)).collect::<Result<_, _>>()?;
    if super::is_inside() && jobs.iter().any(|job| job.tries == 0 && !job.state.is_finished()) {
        say(
            "this job keeps its boards while it waits, and so waits for ever if the other needs them. '--after' does not.",
        );
    }
    let mut first_failure = None;
    for job in jobs {
        let job = follow(socket, job)?;
        if job.state != JobState::Done {
            let how = job.tasks.as_ref().map_or(job.state.to_string(), show_counts);
            say(format!("job {}: {how}. {}", job.id, job.reason.unwrap_or_default()).trim_end());
            first_failure =
                first_failure.or(Some(job.exit_code.filter(|code| *code != 0).unwrap_or(1)));
        }
    }
    first_failure.map_or(Ok(()), |code| Err(Failure::ExitStatus(code)))
}

/// Returns the job once it has ended. In the foreground of a terminal, one line shows how it goes.
fn follow(socket: &Path, mut job: Job) -> Result<Job, Failure> {
    let (begun, mut shown) = (Instant::now(), String::new());
    let outcome = loop {
        if job.state.is_finished() {
            break Ok(job);
        }
        let line = progress(&job);
        if line != shown && io::stderr().is_terminal() && tcgetpgrp(io::stderr()) == Ok(getpgrp()) {
            let _ = write!(io::stderr(), "\r{line}\x1b[K");
            shown = line;
        }
        job = match super::look_again(socket, job.id) {
            Ok(job) if !job.state.is_finished() => {
                super::pause(begun);
                job
            }
            outcome => break outcome,
        };
    };
    if !shown.is_empty() {
        let last = outcome.as_ref().map_or(shown, progress);
        let _ = writeln!(io::stderr(), "\r{last}\x1b[K");
    }
    Ok(outcome?)
}

fn progress(job: &Job) -> String {
    let Some(counts) = &job.tasks else {
        return format!("{}: {}, {}", job.id, job.state, brief(job.seconds));
    };
    let all: u32 = counts.values().sum();
    let ended: u32 =
        counts.iter().filter(|(state, _)| state.is_finished()).map(|(_, count)| count).sum();
    let bar = "#".repeat((ended * BAR / all.max(1)) as usize);
    let line = format!(
        "{}: [{bar:-<width$}] {ended}/{all} {}",
        job.id,
        show_counts(counts),
        width = BAR as usize
    );
    // A line that wraps cannot be written over.
    formats::table::fit(&line, 79)
}
