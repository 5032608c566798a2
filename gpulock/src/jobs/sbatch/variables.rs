//! Slurm's variables. Frameworks change their ways when they see these, so only a script with `#SBATCH` lines gets
//! them, but for an array's index.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::{self, Command};

use common::Index;
use common::jobs::{SLURM_COMMANDS, Start};
use nix::unistd::{getgid, getuid};

use super::{host_name, user_name};

pub type Environment = BTreeMap<OsString, OsString>;

/// This has the path of the job's copied script.
pub const SCRIPT: &str = "GPULOCK_SCRIPT";
/// `--export` leaves these, which a login would have.
const OF_LOGIN: [&str; 8] =
    ["HOME", "LANG", "LOGNAME", "MAIL", "PATH", "SHELL", "USER", "XDG_RUNTIME_DIR"];

/// Returns what a job that is submitted from here inherits. What another job has been told about itself is left out.
pub fn inherited(socket: &Path) -> Environment {
    let mut all = Environment::from_iter(env::vars_os());
    if crate::jobs::is_inside() {
        let functions = SLURM_COMMANDS.1.map(function);
        all.retain(|name, _| {
            let name = name.to_string_lossy();
            !(name.starts_with("SLURM") || name == SCRIPT || functions.iter().any(|it| *it == name))
        });
        if let Some(path) = all.get_mut(&OsString::from("PATH")) {
            let (ours, rest) = (socket.with_file_name(SLURM_COMMANDS.0), env::split_paths(path));
            *path =
                env::join_paths(Vec::from_iter(rest.filter(|it| *it != ours))).unwrap_or_default();
        }
    }
    all
}

/// Applies `--export`, as in `NONE`, `ALL,SEED=1` or `DATA,SEED=1`.
pub fn export(all: &mut Environment, list: &str) {
    let items = Vec::from_iter(list.split(',').map(str::trim));
    if !items.iter().any(|it| it.eq_ignore_ascii_case("all")) {
        all.retain(|name, _| {
            let name = name.to_string_lossy();
            let is_ours = ["SLURM", "GPULOCK_", "CUDA_"].iter().any(|it| name.starts_with(it));
            is_ours || OF_LOGIN.contains(&&*name) || items.contains(&&*name)
        });
    }
    let set = items.iter().filter_map(|it| it.split_once('=')).filter(|it| !it.0.is_empty());
    all.extend(set.map(|(name, value)| (name.into(), value.into())));
}

/// This is how bash passes a function on. It still works after `bash -l` or the script has set its own `PATH`.
fn function(name: &str) -> String {
    format!("BASH_FUNC_{name}%%")
}

/// Gives a task those that are known only at its start. `get` reads what it has inherited.
pub fn give_to(
    command: &mut Command,
    socket: &Path,
    Start { id, granted, asked, restarts }: &Start,
    get: impl Fn(&str) -> Option<String>,
) {
    let mut set = |names: &[&str], value: &dyn ToString| {
        names.iter().for_each(|name| _ = command.env(name, value.to_string()))
    };
    id.index.into_iter().for_each(|index| set(&["SLURM_ARRAY_TASK_ID"], &index));
    if !asked.script.is_some_and(|script| script.is_slurms) {
        return;
    }
    let (host, size) = (host_name(), asked.wish.terms.host);
    let tasks = get("SLURM_NTASKS").and_then(|it| it.parse().ok()).unwrap_or(1_u32).max(1);
    set(&["SLURM_JOB_ID", "SLURM_JOBID"], &id.number());
    set(&["SLURM_JOB_NAME"], &asked.name);
    set(&["SLURM_JOB_USER"], &user_name());
    set(&["SLURM_JOB_UID"], &getuid());
    set(&["SLURM_JOB_GID"], &getgid());
    set(&["SLURM_JOB_NODELIST", "SLURM_NODELIST", "SLURMD_NODENAME", "SLURM_SUBMIT_HOST"], &host);
    set(&["SLURM_CLUSTER_NAME", "SLURM_JOB_PARTITION"], &"gpulock");
    set(&["SLURM_JOB_NUM_NODES", "SLURM_NNODES"], &1);
    set(&["SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS"], &0);
    set(&["SLURM_TASK_PID"], &process::id());
    set(&["SLURM_TASKS_PER_NODE"], &tasks);
    set(&["SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"], &size.cpus.max(tasks));
    set(&["SLURM_GPUS", "SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE"], &granted.indexes.len());
    set(&["SLURM_JOB_GPUS"], &Index::list(&granted.indexes));
    set(&["ENVIRONMENT"], &"BATCH");
    set(&["TMPDIR"], &get("TMPDIR").unwrap_or_else(|| "/tmp".into()));
    if size.cpus > 0 {
        set(&["SLURM_CPUS_PER_TASK"], &(size.cpus / tasks).max(1));
    }
    if size.memory > 0 && get("SLURM_MEM_PER_CPU").or(get("SLURM_MEM_PER_GPU")).is_none() {
        set(&["SLURM_MEM_PER_NODE"], &size.memory);
    }
    if *restarts > 0 {
        set(&["SLURM_RESTART_COUNT"], restarts);
    }
    if let Some(array) = &asked.array {
        let (first, last, step) = array.outline();
        set(&["SLURM_ARRAY_JOB_ID"], &id.job);
        set(&["SLURM_ARRAY_TASK_COUNT"], &array.indexes().len());
        set(&["SLURM_ARRAY_TASK_MIN"], &first);
        set(&["SLURM_ARRAY_TASK_MAX"], &last);
        set(&["SLURM_ARRAY_TASK_STEP"], &step);
    }
    let ours = socket.with_file_name(SLURM_COMMANDS.0).display().to_string();
    set(&["PATH"], &format!("{ours}:{}", get("PATH").unwrap_or_else(|| "/usr/bin:/bin".into())));
    for name in SLURM_COMMANDS.1 {
        let path = shlex::try_quote(&format!("{ours}/{name}")).unwrap_or_default().into_owned();
        set(&[&function(name)], &format!("() {{ {path} \"$@\"\n}}"));
    }
}
