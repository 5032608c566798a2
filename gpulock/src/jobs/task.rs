//! `gpulock task`: a task's first process. It has only its user's rights, fetches what it is to run,
//! and becomes that. Until then its standard error leads to the supervisor, which reports what is said there.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process;
use std::time::{Duration, Instant};

use common::client::{self, Conversation, Error};
use common::jobs::{ARRAY_INDEX, JOB_ID, RESTART_COUNT, Start};
use common::protocol::{Fault, Request};
use common::steering::INJECTION;
use common::text::escape;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{dup2_stderr, setsid};

use super::sbatch::variables;
use super::{log_names, named_files, payload};
use crate::ask::{LONG_TIMEOUT, TIMEOUT};
use crate::failure::Failure;
use crate::{run, steering};

/// A copied script's descriptor is no lower than this, and so out of the way of those that a script opens.
const SCRIPT_DESCRIPTOR: i32 = 100;
/// The daemon may be away for this long. If it had not yet recorded the start, it starts the task anew.
const PATIENCE: Duration = Duration::from_secs(3600);

pub fn run(socket: &Path, token: u64) -> Result<(), Failure> {
    // A job that signals its whole group or session must not reach its supervisor.
    let _ = (setsid(), SigSet::empty().thread_set_mask());
    let (start, payload) = fetch(socket, token)?;
    let Start { id, asked, .. } = &start;
    let lost = || Failure::Message(1, "its command is no longer on record".into());
    let script_from = payload.len().checked_sub(asked.script.map_or(0, |script| script.bytes));
    let (words, text) = payload.split_at(script_from.ok_or_else(lost)?);
    let path = asked.script.map(|_| keep_script(text)).transpose()?;
    let at = asked.script.and_then(|script| script.at);
    let mut command =
        payload::unpack(words, at.zip(path.as_deref()), &start.granted.uuids).ok_or_else(lost)?;
    if let Some(path) = &path {
        command.env(variables::SCRIPT, path);
        if at.is_none() {
            command.stdin(File::open(path)?);
        }
    }
    umask(Mode::from_bits_truncate(asked.umask));
    std::env::set_current_dir(&asked.directory).map_err(|error| {
        Failure::Message(
            1,
            format!("cannot enter its directory {}: {error}", escape(&asked.directory)),
        )
    })?;
    let mut log = log_names::open(&asked.log)?;
    for note in named_files::changes(&asked.files, &asked.directory) {
        let _ = log.write_all(format!("gpulock: {note}\n").as_bytes());
        let _ = client::call::<()>(socket, &Request::Note(note), TIMEOUT);
    }

    command
        .stderr(asked.error_log.as_deref().map_or_else(|| Ok(log.try_clone()?), log_names::open)?);
    command
        .stdout(log)
        .env(JOB_ID, id.job.to_string())
        .env(RESTART_COUNT, start.restarts.to_string());
    match id.index {
        Some(index) => command.env(ARRAY_INDEX, index.to_string()),
        None => command.env_remove(ARRAY_INDEX),
    };
    let given = |(name, value): (&OsStr, Option<&OsStr>)| {
        Some((name.to_str()?.to_owned(), value?.to_string_lossy().into()))
    };
    let submitted: HashMap<String, String> = command.get_envs().filter_map(given).collect();
    let get = |name: &str| submitted.get(name).cloned();
    run::set_for_share(&mut command, start.granted.share, get);
    run::unbuffer(&mut command, get);
    let tasks = get("SLURM_NTASKS").and_then(|it| it.parse().ok()).unwrap_or(1_u32);
    run::keep_apart(&mut command, asked.wish.terms.host.cpus.div_ceil(tasks.max(1)), get);
    variables::give_to(&mut command, socket, &start, get);
    steering::give_to(&mut command, socket, submitted.get(INJECTION).cloned());
    let supervisor = io::stderr().as_fd().try_clone_to_owned()?;
    let failure = run::become_job(socket, command, token, start.granted);
    let _ = dup2_stderr(supervisor);
    failure
}

/// Keeps a script in memory for as long as this process lives, and returns the path by which its children find it too.
fn keep_script(text: &[u8]) -> io::Result<OsString> {
    let mut file = File::from(memfd_create("script", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(text)?;
    let descriptor = fcntl(&file, FcntlArg::F_DUPFD(SCRIPT_DESCRIPTOR))?;
    Ok(format!("/proc/{}/fd/{descriptor}", process::id()).into())
}

fn fetch(socket: &Path, token: u64) -> Result<(Start, Vec<u8>), Error> {
    let request = Request::StartTask { token };
    let converse = || {
        let deadline = Instant::now() + LONG_TIMEOUT;
        let mut conversation = Conversation::open(socket, &request, deadline)?;
        let start: Start = conversation.last(deadline)?;
        conversation.payload(start.asked.bytes, deadline).map(|payload| (start, payload))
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
