//! `gpulock task`: a task's first process. It has only its user's rights, fetches what it is to run,
//! and becomes that. Until then its standard error leads to the supervisor, which reports what is said there.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use common::client::{Conversation, Error};
use common::jobs::{ARRAY_INDEX, JOB_ID, Start};
use common::protocol::{Fault, Request};
use common::steering::INJECTION;
use common::text::escape;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{dup2_stderr, setsid};

use super::payload;
use crate::ask::LONG_TIMEOUT;
use crate::failure::Failure;
use crate::{run, steering};

/// The daemon may be away for this long. If it had not yet recorded the start, it starts the task anew.
const PATIENCE: Duration = Duration::from_secs(3600);

pub fn run(socket: &Path, token: u64) -> Result<(), Failure> {
    // A job that signals its whole group or session must not reach its supervisor.
    let _ = (setsid(), SigSet::empty().thread_set_mask());
    let (start, payload) = fetch(socket, token)?;
    let fail = |what: &str, path: &str, error: io::Error| {
        Failure::Message(1, format!("{what} {}: {error}", escape(path)))
    };
    let mut command = payload::unpack(&payload)
        .ok_or_else(|| Failure::Message(1, "its command is no longer on record".into()))?;
    umask(Mode::from_bits_truncate(start.umask));
    std::env::set_current_dir(&start.directory)
        .map_err(|error| fail("cannot enter its directory", &start.directory, error))?;
    let log =
        open_log(&start.log).map_err(|error| fail("cannot write its log", &start.log, error))?;

    command.stdout(log.try_clone()?).stderr(log).env(JOB_ID, start.id.job.to_string());
    match start.id.index {
        Some(index) => command.env(ARRAY_INDEX, index.to_string()),
        None => command.env_remove(ARRAY_INDEX),
    };
    let given = |(name, value): (&OsStr, Option<&OsStr>)| {
        Some((name.to_str()?.to_owned(), value?.to_string_lossy().into()))
    };
    let submitted: HashMap<String, String> = command.get_envs().filter_map(given).collect();
    run::set_for_share(&mut command, start.granted.share, |name| submitted.get(name).cloned());
    run::unbuffer(&mut command, |name| submitted.get(name).cloned());
    steering::give_to(&mut command, socket, submitted.get(INJECTION).cloned());
    let supervisor = io::stderr().as_fd().try_clone_to_owned()?;
    let failure = run::become_job(socket, command, token, start.granted);
    let _ = dup2_stderr(supervisor);
    failure
}

fn fetch(socket: &Path, token: u64) -> Result<(Start, Vec<u8>), Error> {
    let request = Request::StartTask { token };
    let converse = || {
        let deadline = Instant::now() + LONG_TIMEOUT;
        let mut conversation = Conversation::open(socket, &request, deadline)?;
        let start: Start = conversation.last(deadline)?;
        conversation.payload(start.bytes, deadline).map(|payload| (start, payload))
    };
    let begun = Instant::now();
    loop {
        match converse() {
            refused @ Err(Error::Refused { fault: Fault::Invalid, .. }) => return refused,
            Err(_) if begun.elapsed() < PATIENCE => super::pause(begun),
            outcome => return outcome,
        }
    }
}

/// A FIFO would keep the job, and so its boards, waiting for a reader.
fn open_log(path: &str) -> io::Result<File> {
    let flags = OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    let opened = File::options().append(true).create(true).custom_flags(flags.bits()).open(path);
    let kind = opened
        .as_ref()
        .map_or_else(|_| std::fs::metadata(path), File::metadata)
        .map(|it| it.file_type());
    if kind.is_ok_and(|kind| !kind.is_file() && !kind.is_char_device()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let log = opened?;
    fcntl(&log, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
    Ok(log)
}
