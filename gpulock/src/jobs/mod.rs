//! Submitted jobs: `gpulock submit`, `jobs`, `logs`, `wait`, `cancel`, `update` and `retry`, and the processes
//! by which the daemon runs one.

pub mod args;
pub mod control;
pub mod list;
mod log_names;
pub mod logs;
mod named_files;
mod payload;
pub mod sbatch;
mod script;
pub mod session;
pub mod submit;
mod summary;
pub mod supervisor;
pub mod task;
pub mod unit;
pub mod wait;

use std::io::ErrorKind;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use common::client::{self, Error};
use common::jobs::{Job, Selection};
use common::protocol::{Fault, Request};
use serde::de::DeserializeOwned;

use crate::ask::LONG_TIMEOUT;
use crate::failure::Failure;

/// Any command rides out the daemon's being away for this long. One that follows a job is as patient as a waiter.
const RESTART: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(300);

/// Returns whether we were started by a submitted job.
pub fn is_inside() -> bool {
    std::env::var_os(common::jobs::JOB_ID).is_some()
}

/// Has a conversation that is safe to have twice, again if the daemon is restarting.
fn insist<T>(mut converse: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
    let mut first_failure = None;
    loop {
        match converse() {
            Err(Error::Unreachable(error))
                if client::restarting(&error)
                    && first_failure.is_none_or(|it: Instant| it.elapsed() < RESTART) =>
            {
                pause(*first_failure.get_or_insert_with(Instant::now))
            }
            outcome => return outcome,
        }
    }
}

fn ask<T: DeserializeOwned>(socket: &Path, request: &Request) -> Result<T, Error> {
    insist(|| client::call(socket, request, LONG_TIMEOUT))
}

/// Sleeps for longer the longer something has taken, so that a short job is not waited for in vain
/// and a long one costs the daemon little.
fn pause(begun: Instant) {
    thread::sleep((begun.elapsed() / 20).clamp(Duration::from_millis(10), Duration::from_secs(1)));
}

/// Returns a job that has an exit code and a log.
fn submitted(socket: &Path, id: Selection) -> Result<Job, Failure> {
    let job: Job = ask(socket, &Request::Job(id))?;
    let why = || {
        format!(
            "job {id} was started by 'gpulock run', and has its output and its exit status there."
        )
    };
    if job.submitted { Ok(job) } else { Err(Failure::Message(Fault::Invalid.exit_code(), why())) }
}

/// Asks again about a job that has been seen.
fn look_again(socket: &Path, id: Selection) -> Result<Job, Error> {
    let begun = Instant::now();
    let is_away = |error: &Error| match error {
        Error::Unreachable(error) => {
            client::restarting(error) || error.kind() == ErrorKind::NotFound
        }
        Error::Refused { fault, .. } => *fault == Fault::OverLimit,
        other => matches!(other, Error::TimedOut),
    };
    loop {
        match client::call(socket, &Request::Job(id), LONG_TIMEOUT) {
            Err(error) if is_away(&error) && begun.elapsed() < PATIENCE => pause(begun),
            outcome => return outcome,
        }
    }
}
