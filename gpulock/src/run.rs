//! `gpulock run`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use common::duration::in_sentence;
use common::protocol::{Granted, Lock, Request, Until};
use common::text::escape;
use common::{BY_BUS, DEVICES, JOB_CGROUP, MARK, ORDER, UUIDS};
use nix::unistd::{AccessFlags, access};

use crate::args::Run;
use crate::failure::{Failure, say};
use crate::{ask, handoff, not_found, wait};

pub fn run(socket: &Path, options: Run) -> Result<(), Failure> {
    let (program, arguments) = options.command.split_first().expect("clap requires a command");
    // A command that cannot be run had better fail now than after an hour in the queue.
    check(program)?;
    let name = Path::new(program).file_name().unwrap_or(program).to_string_lossy();
    let request = wait::request(options.choice.selectors(Vec::new()), Until::Job, &name);
    let request = Lock { wait: !options.waiting.no_wait, ..options.consent.add_to(request) };
    let warn = || handoff::find(&options.command).inspect(|server| say(&server.warning()));
    let (token, warned) = (request.token, warn().is_some());
    let granted = wait::boards(socket, request, &options.waiting)?;
    // A server may have started during the wait, as when an earlier job of a sweep starts one.
    if !warned {
        warn();
    }
    if let Some(time) =
        granted.time_seconds.filter(|_| options.consent.time.is_none() && !options.waiting.quiet)
    {
        say(&format!(
            "this job is stopped after {}, which is your limit on a job's time.",
            in_sentence(time)
        ));
    }
    become_job(socket, program, arguments, token, granted)
}

/// Replaces this process with the command. The hold is this process's, so the command has its pid,
/// its signals and its exit status.
pub fn become_job(
    socket: &Path,
    program: &OsStr,
    arguments: &[OsString],
    token: u64,
    granted: Granted,
) -> Result<(), Failure> {
    // The UUIDs are right whether or not the job comes to be confined.
    let confine = || ask::change::<Option<String>>(socket, &Request::Confine { token }).ok()?;
    let devices = (granted.filtered || (env::var_os(UUIDS).is_some() && is_confined()))
        .then(confine)
        .flatten()
        .unwrap_or(granted.devices);
    let mut command = Command::new(program);
    // Without the mark, the hook of a shell in the job takes the variable as set by hand.
    command.args(arguments).env(DEVICES, devices).env(ORDER, BY_BUS).env_remove(MARK);
    Err(cannot_run(program, &command.env(UUIDS, granted.uuids.join(",")).exec()))
}

/// Returns whether we are in a job that `deny` mode has confined, or were left behind by one.
pub fn is_confined() -> bool {
    std::fs::read_to_string("/proc/self/cgroup").is_ok_and(|cgroups| cgroups.contains(JOB_CGROUP))
}

/// Checks that the program can be run, and fails as `execvp` would.
pub fn check(program: &OsStr) -> Result<(), Failure> {
    let named = program.as_encoded_bytes().contains(&b'/');
    let path = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let dirs: Vec<PathBuf> =
        if named { vec![PathBuf::new()] } else { env::split_paths(&path).collect() };
    let mut why = ErrorKind::NotFound;
    for file in dirs.into_iter().map(|dir| dir.join(program)) {
        match file.metadata().map(|it| it.is_file()) {
            Ok(true) if access(&file, AccessFlags::X_OK).is_ok() => return Ok(()),
            Ok(is_file) if is_file || named => why = ErrorKind::PermissionDenied,
            _ => {}
        }
    }
    Err(match cannot_run(program, &why.into()) {
        Failure::Message(code, message) if why == ErrorKind::NotFound => {
            let lines = [message].into_iter().chain(not_found::hints(program));
            Failure::Message(code, lines.collect::<Vec<_>>().join("\n"))
        }
        failure => failure,
    })
}

pub fn cannot_run(program: &OsStr, error: &io::Error) -> Failure {
    let program = escape(program.as_encoded_bytes());
    match error.kind() {
        ErrorKind::NotFound => Failure::Message(127, format!("{program}: command not found")),
        _ => Failure::Message(126, format!("{program}: {error}")),
    }
}
