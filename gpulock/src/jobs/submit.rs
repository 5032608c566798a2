//! `gpulock submit`.

use std::io::{self, ErrorKind, IsTerminal};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs};

use common::client::{self, Conversation, Error};
use common::jobs::{
    Dependency, JobId, JobState, Receipt, Selection, Selections, Submission, TaskId, Wish, log_path,
};
use common::protocol::{Fault, Request};
use common::text::escape;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{AccessFlags, access};

use super::args::Submit;
use super::payload;
use crate::ask::{self, LONG_TIMEOUT};
use crate::failure::{Failure, say};
use crate::{handoff, run};

/// With `--no-wait` a job has this long to get boards that are changing hands.
const NO_WAIT: Duration = Duration::from_secs(2);

pub fn run(socket: &Path, options: Submit) -> Result<(), Failure> {
    let Submit {
        choice,
        consent,
        waiting,
        name,
        output,
        array,
        after,
        after_any,
        retries,
        command,
    } = options;
    run::check(&command[0])?;
    let directory = env::current_dir()
        .map_err(|error| Failure::usage(format!("the current directory: {error}")))?;
    let directory = as_text(&directory)?.to_owned();
    let log = as_text(&Path::new(&directory.replace('%', "%%")).join(output))?.to_owned();
    let index = array.as_ref().and_then(|array| array.indexes().first().copied());
    check_log(&log, index)?;
    handoff::find(&command).inspect(|server| say(&server.warning()));

    let payload = payload::pack(&command, env::vars_os());
    let depend = |ids, needs_success| {
        Selections::flatten(ids).into_iter().map(move |on| Dependency { on, needs_success })
    };
    let milliseconds = |span: Duration| span.as_millis() as u64;
    let wish = Wish {
        selectors: choice.selectors(Vec::new()),
        time_ms: consent.time.map(milliseconds),
        preemptible: consent.preemptible,
    };
    let submission = Submission {
        token: client::new_token(),
        wish,
        name: name
            .filter(|name| !name.trim().is_empty())
            .unwrap_or_else(|| run::name_of(&command[0])),
        command: run::line_of(&command),
        directory,
        log: log.clone(),
        umask: umask(Mode::empty()).bits(),
        array,
        after: depend(after, true).chain(depend(after_any, false)).collect(),
        retries,
        timeout_ms: waiting.timeout.or(waiting.no_wait.then_some(NO_WAIT)).map(milliseconds),
        bytes: payload.len(),
    };
    let request = Request::Submit(submission.into());
    let (job, mut conversation) = send(socket, &request, &payload)?;
    if waiting.no_wait {
        await_start(socket, job)?;
    }
    ask::print(&format!("{job}\n"))?;
    let is_watched = !waiting.quiet && io::stderr().is_terminal();
    if let Ok(Receipt { job: stored, must_wait }) = conversation.last(Instant::now() + LONG_TIMEOUT)
    {
        let reason = stored.reason.as_deref().unwrap_or_default();
        if stored.state == JobState::Cancelled {
            say(&format!("job {job} is cancelled. {reason}"));
        } else if !waiting.quiet && !waiting.no_wait && must_wait {
            say(&format!("job {job} waits. {reason}"));
        }
        if is_watched && consent.time.is_none() && stored.state != JobState::Cancelled {
            run::tell_of_limit(stored.time_seconds);
        }
    }
    if is_watched && io::stdout().is_terminal() {
        let (task, log) = (TaskId { job, index }, escape(log_path(&log, TaskId { job, index })));
        say(&format!("the log of {task} is {log}. `gpulock jobs` shows how it goes."));
    }
    Ok(())
}

/// Asking again with the same token finds the same job, so a restart of the daemon makes no second one.
fn send(socket: &Path, request: &Request, payload: &[u8]) -> Result<(JobId, Conversation), Error> {
    let mut is_sent = false;
    let outcome = super::insist(|| {
        let deadline = Instant::now() + 2 * LONG_TIMEOUT;
        let mut conversation = Conversation::open(socket, request, deadline)?;
        conversation.last::<()>(deadline)?;
        conversation.send_payload(payload, deadline)?;
        is_sent = true;
        Ok((conversation.last(deadline)?, conversation))
    });
    if is_sent && matches!(outcome, Err(Error::Unreachable(_) | Error::TimedOut)) {
        say(
            "the job may have been stored all the same. Look at `gpulock jobs` before you submit it again.",
        );
    }
    outcome
}

fn await_start(socket: &Path, job: JobId) -> Result<(), Failure> {
    let begun = Instant::now();
    loop {
        match super::look_again(socket, Selection::whole(job))? {
            job if job.tries > 0 => return Ok(()),
            job if job.state == JobState::Waiting => super::pause(begun),
            job => {
                let why =
                    format!("job {} has not started. {}", job.id, job.reason.unwrap_or_default());
                return Err(Failure::Message(Fault::Busy.exit_code(), why));
            }
        }
    }
}

fn as_text(path: &Path) -> Result<&str, Failure> {
    let why = || {
        format!(
            "{} is not UTF-8, as a job's directory and log must be",
            escape(path.as_os_str().as_encoded_bytes())
        )
    };
    path.to_str().ok_or_else(|| Failure::usage(why()))
}

/// Checks that the first task could write its log. The id is not known yet, and no job has the id 0.
fn check_log(pattern: &str, index: Option<u32>) -> Result<(), Failure> {
    let log = log_path(pattern, TaskId { job: 0, index });
    let (path, refuse) = (Path::new(&log), |why: &str| Err(io::Error::other(why)));
    // Slurm has more patterns, and with one of those an array's tasks would all share a log.
    let is_foreign =
        |after: &str| after.starts_with(|c: char| c.is_ascii_alphanumeric() && !"jAa".contains(c));
    let outcome = match fs::metadata(path).map(|it| it.file_type()) {
        _ if pattern.replace("%%", "").split('%').skip(1).any(is_foreign) => {
            refuse("the only patterns are %j, %A, %a and %%")
        }
        Ok(kind) if kind.is_file() || kind.is_char_device() => {
            access(path, AccessFlags::W_OK).map_err(Into::into)
        }
        Ok(kind) if kind.is_dir() => refuse("it is a directory; name a file in it"),
        Ok(_) => refuse("it is not a regular file"),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            match path.parent().filter(|_| !log.ends_with('/')) {
                Some(parent) if parent.is_dir() => {
                    access(parent, AccessFlags::W_OK).map_err(Into::into)
                }
                _ => refuse("its directory does not exist"),
            }
        }
        Err(error) => Err(error),
    };
    let shown = escape(pattern.replace("%%", "%"));
    outcome.map_err(|error| {
        Failure::usage(format!(
            "the log {shown} cannot be written: {error}. `-o FILE` names another."
        ))
    })
}
