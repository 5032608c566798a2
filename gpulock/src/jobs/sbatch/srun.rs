//! `srun` and `scontrol`, as a script with `#SBATCH` lines finds them.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Child, Command, Stdio};
use std::str::FromStr;
use std::time::Duration;
use std::{env, thread};

use common::jobs::{ARRAY_INDEX, JOB_ID, TaskId, log_path};
use common::text::quote;
use common::{APPTAINER_DEVICES, DEVICES};
use formats::sbatch::values::{self, Gpus};
use formats::sbatch::{self, Given, Tool};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getuid};

use super::options::MAX_NTASKS;
use super::variables::{self, Environment, SCRIPT};
use crate::environment::variable;
use crate::failure::Failure;
use crate::jobs::log_names::{self, Naming};
use crate::{ask, run};

const PASSED_ON: [Signal; 6] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];
const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// What one call asks for.
#[derive(Default)]
struct Step {
    tasks: Option<u32>,
    boards: Option<u32>,
    boards_per_task: Option<u32>,
    labels: bool,
    stops_at_failure: bool,
    directory: Option<String>,
    export: Option<String>,
    logs: [Option<String>; 2],
}

fn refuse(why: impl ToString) -> Failure {
    Failure::usage(format!("srun: {}", why.to_string()))
}

fn number(name: &str) -> Option<u32> {
    variable(name)?.parse().ok()
}

impl Step {
    fn add(&mut self, Given { name, value }: Given) -> Result<(), String> {
        let text = value.as_deref().unwrap_or_default();
        let count = |gpus: Result<Gpus, values::ValueError>| gpus.map(|it| Some(it.count));
        match name {
            "ntasks" | "ntasks-per-node" | "tasks-per-node" => {
                let tasks = text.parse().ok().filter(|it| (1..=MAX_NTASKS).contains(it));
                self.tasks = Some(tasks.ok_or(format!("{} is no number of tasks", quote(text)))?);
            }
            "nodes" => _ = values::one_node(text).map_err(|why| why.to_string())?,
            "gres" | "gpus" | "gpus-per-node" if ["none", "0", "gpu:0"].contains(&text) => {
                self.boards = Some(0)
            }
            "gres" => self.boards = count(values::gres(text)).map_err(|why| why.to_string())?,
            "gpus" | "gpus-per-node" | "gpus-per-task" => {
                let field = if name == "gpus-per-task" {
                    &mut self.boards_per_task
                } else {
                    &mut self.boards
                };
                *field = count(Gpus::from_str(text)).map_err(|why| why.to_string())?;
            }
            "label" => self.labels = true,
            "kill-on-bad-exit" => self.stops_at_failure = text != "0",
            "chdir" => self.directory = value,
            "export" => self.export = value,
            "output" => self.logs[0] = value,
            "error" => self.logs[1] = value,
            "container" | "input" | "jobid" | "multi-prog" | "test-only" => {
                return Err("gpulock cannot do that".into());
            }
            _ => {}
        }
        Ok(())
    }
}

/// Waits until so many of the job's boards have no other step that has asked for some, and returns their positions.
/// Each is a byte of the script, locked for as long as the file is open.
fn claim(count: usize, all: usize) -> io::Result<(File, Vec<usize>)> {
    let script = File::options().write(true).open(variable(SCRIPT).unwrap_or_default())?;
    let set = |at: usize, bytes, kind: i32| {
        let (l_type, l_start) = (kind as i16, at as libc::off_t);
        let range = libc::flock { l_type, l_whence: 0, l_start, l_len: bytes, l_pid: 0 };
        fcntl(&script, FcntlArg::F_SETLK(&range))
    };
    loop {
        let got =
            Vec::from_iter((0..all).filter(|at| set(*at, 1, libc::F_WRLCK).is_ok()).take(count));
        if got.len() == count {
            return Ok((script, got));
        }
        set(0, 0, libc::F_UNLCK)?;
        thread::sleep(LOOK_AGAIN);
    }
}

/// Runs a command on the job's boards, once for each task. The exit code is the highest of theirs.
pub fn srun(words: Vec<OsString>) -> Result<(), Failure> {
    let texts = Vec::from_iter(words.iter().map(|word| word.to_string_lossy().into_owned()));
    let (options, taken) = sbatch::parse(Tool::Srun, &texts).map_err(refuse)?;
    let mut step = Step::default();
    for option in options {
        let name = option.name;
        step.add(option).map_err(|why| refuse(format!("--{name}: {why}")))?;
    }
    let command = Some(&words[taken..]).filter(|it| !it.is_empty());
    let command = command.ok_or_else(|| refuse("no command is given"))?;

    let tasks = step.tasks.or(number("SLURM_NTASKS")).unwrap_or(1);
    let each =
        step.boards_per_task.or(number("SLURM_GPUS_PER_TASK").filter(|_| step.boards.is_none()));
    let all = variable(DEVICES).unwrap_or_default();
    let all = Vec::from_iter(all.split(','));
    let wanted = step.boards.or(each.map(|it| it.saturating_mul(tasks))).map(|it| it as usize);
    let claimed = match wanted {
        Some(count) if count > all.len() => {
            return Err(refuse(format!(
                "this asks for {count} boards, and the job has {}",
                all.len()
            )));
        }
        Some(count) if count < all.len() => Some(claim(count, all.len()).map_err(refuse)?),
        _ => None,
    };
    let boards =
        claimed.as_ref().map_or(all.clone(), |(_, at)| at.iter().map(|at| all[*at]).collect());

    let mut children = Vec::new();
    for task in 0..tasks {
        let own = each.and_then(|each| boards.chunks(each as usize).cycle().nth(task as usize));
        match start(&step, command, (task, tasks), &own.unwrap_or(&boards).join(",")) {
            Ok(child) => children.push(child),
            Err(failure) => {
                children.iter_mut().for_each(|child| drop(child.kill()));
                return Err(failure);
            }
        }
    }
    match follow(children, step.stops_at_failure)? {
        0 => Ok(()),
        code => Err(Failure::ExitStatus(code)),
    }
}

fn start(
    step: &Step,
    words: &[OsString],
    (task, tasks): (u32, u32),
    boards: &str,
) -> Result<Child, Failure> {
    let mut command = Command::new(&words[0]);
    let mut inherited = Environment::from_iter(env::vars_os());
    step.export.iter().for_each(|list| variables::export(&mut inherited, list));
    command
        .args(&words[1..])
        .env_clear()
        .envs(inherited)
        .env(DEVICES, boards)
        .env(APPTAINER_DEVICES, boards);
    for (value, names) in [
        (task, &["SLURM_PROCID", "SLURM_LOCALID"][..]),
        (
            tasks,
            &[
                "SLURM_NTASKS",
                "SLURM_NPROCS",
                "SLURM_TASKS_PER_NODE",
                "SLURM_STEP_NUM_TASKS",
                "SLURM_STEP_TASKS_PER_NODE",
            ],
        ),
        (1, &["SLURM_STEP_NUM_NODES"]),
        (process::id(), &["SLURM_STEP_ID", "SLURM_STEPID"]),
    ] {
        names.iter().for_each(|name| _ = command.env(name, value.to_string()));
    }
    command.env("SLURM_GTIDS", Vec::from_iter((0..tasks).map(|it| it.to_string())).join(","));
    command
        .env("SLURM_STEP_NODELIST", super::host_name())
        .env("SLURM_LAUNCH_NODE_IPADDR", "127.0.0.1");
    step.directory.iter().for_each(|directory| _ = command.current_dir(directory));
    if task > 0 {
        command.stdin(Stdio::null());
    }
    if step.labels {
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
    }
    let id = TaskId {
        job: variable(JOB_ID).and_then(|it| it.parse().ok()).unwrap_or(0),
        index: number(ARRAY_INDEX),
    };
    let name = variable("SLURM_JOB_NAME").unwrap_or_default();
    let naming = Naming {
        name: &name,
        is_array: id.index.is_some(),
        is_slurms: true,
        step: Some((process::id(), task)),
    };
    let open = |typed: &String| log_names::open(&log_path(&naming.pattern(typed)?, id));
    let [output, error] = &step.logs;
    output.as_ref().map(open).transpose()?.into_iter().for_each(|log| _ = command.stdout(log));
    error
        .as_ref()
        .or(output.as_ref())
        .map(open)
        .transpose()?
        .into_iter()
        .for_each(|log| _ = command.stderr(log));
    command.spawn().map_err(|error| run::cannot_run(&words[0], &error))
}

fn label(task: usize, from: impl Read, mut to: impl Write) {
    for line in BufReader::new(from).split(b'\n').map_while(Result::ok) {
        let _ = to.write_all(&[format!("{task}: ").as_bytes(), &line, b"\n"].concat());
    }
}

/// The daemon signals the tasks itself, so only the script's own signals are passed on.
fn follow(mut children: Vec<Child>, stops_at_failure: bool) -> io::Result<u8> {
    // They are blocked only now, since the tasks would inherit that.
    let signals = SigSet::from_iter(PASSED_ON.into_iter().chain([Signal::SIGCHLD]));
    signals.thread_block()?;
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)?;
    let send = |children: &[Child], signal: Signal| {
        children.iter().for_each(|it| _ = kill(Pid::from_raw(it.id().cast_signed()), signal))
    };
    thread::scope(|scope| {
        for (task, child) in children.iter_mut().enumerate() {
            child.stdout.take().map(|pipe| scope.spawn(move || label(task, pipe, io::stdout())));
            child.stderr.take().map(|pipe| scope.spawn(move || label(task, pipe, io::stderr())));
        }
        let mut highest = 0;
        loop {
            children.retain_mut(|child| {
                let Ok(Some(status)) = child.try_wait() else { return true };
                highest = highest
                    .max(status.code().or(status.signal().map(|it| 128 + it)).unwrap_or(1) as u8);
                false
            });
            if children.is_empty() {
                return Ok(highest);
            } else if stops_at_failure && highest > 0 {
                send(&children, Signal::SIGTERM);
            }
            let got = signals.read_signal()?.filter(|it| it.ssi_uid == getuid().as_raw());
            let got = got.and_then(|it| Signal::try_from(it.ssi_signo.cast_signed()).ok());
            got.filter(|it| PASSED_ON.contains(it)).into_iter().for_each(|it| send(&children, it));
        }
    })
}

/// Scripts ask this for the address of their first node.
pub fn scontrol(words: Vec<OsString>) -> Result<(), Failure> {
    match &Vec::from_iter(words.iter().map(|word| word.to_string_lossy()))[..] {
        [show, what, ..] if show == "show" && what.starts_with("hostname") => {
            ask::print(&(super::host_name() + "\n"))
        }
        _ => Err(Failure::usage(
            "scontrol: only 'show hostnames' works here. 'gpulock jobs ID' shows a job, and 'gpulock update' changes one.",
        )),
    }
}
