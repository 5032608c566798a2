//! `gpulock run`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use common::duration::in_sentence;
use common::jobs::{Joined, MAX_COMMAND, Selection};
use common::protocol::{Granted, Lock, Request, Until};
use common::text::{escape, shorten};
use common::{CONFINED_CGROUP, MARK, board_variables};
use nix::libc::{S_IFMT, S_IFREG};
use nix::unistd::{AccessFlags, access};

use crate::args::Run;
use crate::environment::variable;
use crate::failure::{Failure, say};
use crate::{ask, handoff, jobs, not_found, podman, steering, wait};

const UNBUFFERED: &str = "PYTHONUNBUFFERED";
/// This has the port that gpulock has chosen, by which it tells that from one that the user has set.
const PORT: &str = "GPULOCK_PORT";
/// These lie below the kernel's ephemeral ports, and below those that PyTorch has by default.
const PORTS: std::ops::Range<u32> = 20_000..29_000;

pub fn run(socket: &Path, options: Run) -> Result<(), Failure> {
    let (program, arguments) = options.command.split_first().expect("clap requires a command");
    // A command that cannot be run had better fail now than after an hour in the queue.
    check(program)?;
    if let Some(job) = options.job {
        return run_beside(socket, job, &options.command);
    }
    let terms = options.terms.terms();
    let request =
        wait::request(options.choice.selectors(Vec::new()), Until::Job, &name_of(program));
    let command_line = Some(line_of(&options.command));
    let request = Lock {
        wait: !options.waiting.no_wait,
        command_line,
        terms,
        ..options.consent.add_to(request)
    };
    let wants_share = request.selectors.share.is_some();
    let warn = || handoff::find(&options.command).inspect(|server| say(&server.warning()));
    let (token, warned) = (request.token, warn().is_some());
    let granted = wait::boards(socket, request, &options.waiting)?;
    // A server may have started during the wait, as when an earlier job of a sweep starts one.
    if !warned {
        warn();
    }
    // Inside a submitted job, the time is what that has left.
    if options.consent.time.is_none() && !options.waiting.quiet && !jobs::is_inside() {
        tell_of_limit(granted.time_seconds);
    }
    let mut command = Command::new(program);
    command.args(podman::confine(program, arguments, &granted.uuids));
    // A step that has asked for a board lies in its task's share, whose variables it has already.
    if wants_share || granted.share.is_none() {
        set_for_share(&mut command, granted.share, variable);
    }
    if nix::sys::stat::fstat(io::stdout()).is_ok_and(|it| it.st_mode & S_IFMT == S_IFREG) {
        unbuffer(&mut command, variable);
    }
    keep_apart(&mut command, terms.host.cpus, variable);
    steering::pass_on(&mut command, socket);
    become_job(socket, command, token, granted)
}

fn run_beside(socket: &Path, job: Selection, words: &[OsString]) -> Result<(), Failure> {
    let Joined { pid, granted } = ask::change(socket, &Request::Join(job))?;
    let mut command = Command::new(&words[0]);
    command.args(podman::confine(&words[0], &words[1..], &granted.uuids));
    set_for_share(&mut command, granted.share, variable);
    keep_apart(&mut command, 0, variable);
    steering::pass_on(&mut command, socket);
    exec_on(command, pid, granted)
}

/// Gives a job a port of its own for `torchrun` and `torch.distributed`, and as many threads as it has `cpus`, unless
/// the user has said otherwise. Jobs that start together have different pids, and those that have started have taken
/// their ports.
pub fn keep_apart(command: &mut Command, cpus: u32, get: impl Fn(&str) -> Option<String>) {
    let nth =
        |at: u32| (PORTS.start + (std::process::id() + at * 1009) % PORTS.len() as u32) as u16;
    let is_free = |port: &u16| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok();
    let port = (0..8).map(nth).find(is_free).unwrap_or(nth(0)).to_string();
    for name in [PORT, "PET_MASTER_PORT", "MASTER_PORT"] {
        if get(name).is_none_or(|value| Some(value) == get(PORT)) {
            command.env(name, &port);
        }
    }
    if cpus > 0 && get("OMP_NUM_THREADS").is_none() {
        command.env("OMP_NUM_THREADS", cpus.to_string());
    }
}

/// Has Python write to a log as it prints, unless the user has said otherwise. A job that is stopped would
/// lose what is buffered.
pub fn unbuffer(command: &mut Command, get: impl Fn(&str) -> Option<String>) {
    command.env(UNBUFFERED, get(UNBUFFERED).unwrap_or_else(|| "1".into()));
}

/// Gives a command the variables of its share, or takes away those of one that it does not have. `get`
/// reads the environment that it would have had.
pub fn set_for_share(
    command: &mut Command,
    share: Option<u64>,
    get: impl Fn(&str) -> Option<String>,
) {
    for (name, value) in common::share::changes(share, get) {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}

/// Tells of the time limit of a job that has asked for none.
pub fn tell_of_limit(seconds: Option<u64>) {
    if let Some(time) = seconds.map(in_sentence) {
        say(&format!("this job is stopped after {time}, which is your limit on a job's time."));
    }
}

pub fn name_of(program: &OsStr) -> String {
    Path::new(program).file_name().unwrap_or(program).to_string_lossy().into()
}

/// Returns as much of a command as is shown, with quotes where a shell would need them.
pub fn line_of(command: &[OsString]) -> String {
    let quoted = |word: &OsString| {
        let word = escape(word.as_encoded_bytes());
        let is_plain = !word.is_empty()
            && word.chars().all(|c| c.is_alphanumeric() || "-_=+.,/:@%".contains(c));
        if is_plain { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    shorten(
        &command.iter().take(MAX_COMMAND).map(quoted).collect::<Vec<_>>().join(" "),
        MAX_COMMAND,
    )
}

/// Replaces this process with the command. The hold is this process's, so the command has its pid,
/// its signals and its exit status.
pub fn become_job(
    socket: &Path,
    command: Command,
    token: u64,
    granted: Granted,
) -> Result<(), Failure> {
    // The UUIDs are right whether or not the job comes to be confined.
    let confine = || ask::change::<Option<String>>(socket, &Request::Confine { token }).ok()?;
    let devices = granted.filtered.then(confine).flatten().unwrap_or(granted.devices.clone());
    exec_on(command, std::process::id(), Granted { devices, ..granted })
}

/// `job` is the pid of the job's first process.
fn exec_on(mut command: Command, job: u32, granted: Granted) -> Result<(), Failure> {
    command.env(common::INVOCATION, common::invocation_of(job));
    // Without `GPULOCK_DEVICES`, the hook of a shell in the job takes the variable as set by hand.
    command.env_remove(MARK);
    let error = command.envs(board_variables(&granted.devices, &granted.uuids.join(","))).exec();
    Err(cannot_run(command.get_program(), &error))
}

/// Returns whether we are in a job that `deny` mode has confined, or were left behind by one.
pub fn is_confined() -> bool {
    std::fs::read_to_string("/proc/self/cgroup")
        .is_ok_and(|cgroups| cgroups.contains(CONFINED_CGROUP))
}

/// Looks for a program as `execvp` does.
pub fn find(program: &OsStr) -> Result<PathBuf, ErrorKind> {
    let named = program.as_encoded_bytes().contains(&b'/');
    let path = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let dirs: Vec<PathBuf> =
        if named { vec![PathBuf::new()] } else { env::split_paths(&path).collect() };
    let mut why = ErrorKind::NotFound;
    for file in dirs.into_iter().map(|dir| dir.join(program)) {
        match file.metadata().map(|it| it.is_file()) {
            Ok(true) if access(&file, AccessFlags::X_OK).is_ok() => return Ok(file),
            Ok(is_file) if is_file || named => why = ErrorKind::PermissionDenied,
            _ => {}
        }
    }
    Err(why)
}

/// Checks that the program can be run, and fails as `execvp` would.
pub fn check(program: &OsStr) -> Result<(), Failure> {
    let Err(why) = find(program) else { return Ok(()) };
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
