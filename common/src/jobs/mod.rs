//! Submitted jobs: their part of the socket protocol, and the JSON of `gpulock jobs`.

mod ids;
mod logs;
mod terms;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

pub use ids::{Array, IdError, JobId, Selection, Selections, TaskId};
pub use logs::{Piece, log_path, pieces};
use serde::{Deserialize, Serialize};
pub use terms::{HostSize, Length, Mail, NamedFile, Script, Terms, Update, Warning};

use crate::commands::{Granted, Selectors};
use crate::{Index, Uid};

pub const FORMAT_VERSION: u32 = 1;

/// One user can have this many unfinished tasks.
pub const MAX_TASKS: usize = 100_000;
/// A job's arguments, environment and script can have this many bytes.
pub const MAX_PAYLOAD: usize = 2 << 20;
/// So many of the files that a job's command names are watched for changes.
pub const MAX_NAMED_FILES: usize = 16;
pub const MAX_RETRIES: u32 = 100;
/// This many characters of a command line are shown.
pub const MAX_COMMAND: usize = 200;
/// An answer has at most this many jobs or tasks. A client that gets as many asks for the rest.
pub const PAGE: usize = 500;

pub const PAM_SERVICE: &str = "gpulock-job";
/// This service opens the session that a user has with logind for as long as they have jobs.
pub const SESSION_SERVICE: &str = "gpulock-session";
/// How the names of tasks' units begin.
pub const TASK_UNIT: &str = "gpulock-task-";
/// The process that keeps that session asks this often whether it is still needed.
pub const SESSION_PERIOD: Duration = Duration::from_secs(2);

/// This directory, beside the socket, has the commands that scripts for Slurm call.
pub const SLURM_COMMANDS: (&str, [&str; 2]) = ("bin", ["srun", "scontrol"]);

pub const RESTART_COUNT: &str = "GPULOCK_RESTART_COUNT";
pub const JOB_ID: &str = "GPULOCK_JOB_ID";
pub const ARRAY_INDEX: &str = "GPULOCK_ARRAY_INDEX";

/// Without its file, libpam would use the service `other`, which opens a login's whole session.
pub fn has_pam_service(name: &str) -> bool {
    ["/etc/pam.d", "/usr/lib/pam.d"].iter().any(|dir| Path::new(dir).join(name).exists())
}

/// What a job asks of the boards.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Wish {
    pub selectors: Selectors,
    pub time_ms: Option<u64>,
    pub preemptible: bool,
    #[serde(default, skip_serializing_if = "Terms::is_plain")]
    pub terms: Terms,
}

/// What `gpulock submit` asks for. The daemon stores it in this form.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Submission {
    /// Asking again with the same token finds the same job.
    pub token: u64,
    pub wish: Wish,
    pub name: String,
    /// The command line as it is shown. What is run is in the payload.
    pub command: String,
    pub directory: String,
    /// The log's path, with the patterns of [`log_path`].
    pub log: String,
    pub umask: u32,
    pub array: Option<Array>,
    pub after: Vec<Dependency>,
    pub retries: u32,
    /// Tasks that have not started after this long fail.
    pub timeout_ms: Option<u64>,
    /// The size of the payload, which has the arguments, the environment and any script. The daemon keeps
    /// that for the job, and never looks into it.
    pub bytes: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<Script>,
    /// Standard error goes here, and not to `log`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error_log: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<NamedFile>,
    /// No task starts until it is released.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
    /// No task starts before this time. It is as it was typed, until the daemon has read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub begin: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mail: Option<Mail>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dependency {
    pub on: Selection,
    pub needs_success: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_failure: bool,
}

/// A unit that has been started as a task's is, for `gpulock doctor` to look at.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trial {
    /// There is none without systemd.
    pub unit: Option<String>,
    /// Why a job could not have a cgroup of its own.
    pub no_cgroup: Option<String>,
    /// These of `--mem` and `--cpus` are counted, and cannot be enforced.
    #[serde(default)]
    pub unenforced: Vec<String>,
}

/// The answer to a cancellation, an update or a retry.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changed {
    pub tasks: usize,
    /// Why the change is not on the disk yet, so that a restart of the daemon would undo it.
    pub unsaved: Option<String>,
}

/// What a task is to run. The payload follows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    pub id: TaskId,
    pub granted: Granted,
    /// The patterns in its logs' names are filled in.
    #[serde(flatten)]
    pub asked: Submission,
    /// The task has been started so many times before.
    #[serde(default)]
    pub restarts: u32,
}

/// The answer to a process that has become part of a running job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Joined {
    /// This is that of the job's first process.
    pub pid: u32,
    pub granted: Granted,
}

/// This follows the id of a job that has just been submitted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Receipt {
    pub job: Job,
    /// None of its tasks has started, or is about to.
    pub must_wait: bool,
    /// This earlier job of the same user's still waits, and names this file, which has changed since.
    #[serde(default)]
    pub edited: Option<(JobId, String)>,
}

/// How a task's first process has ended.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// After a signal this is 128 and the signal's number, as in a shell.
    pub code: u8,
    pub signal: Option<i32>,
    /// Why the command could not be run.
    pub fault: Option<String>,
    /// Its supervisor was told to end too, as it is when the machine shuts down.
    pub interrupted: bool,
    /// The last of its processes to exit did so this long ago, and no daemon has answered since.
    #[serde(default)]
    pub ago_ms: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    #[default]
    Waiting,
    Running,
    Done,
    Failed,
    Cancelled,
    TimedOut,
    Interrupted,
    /// A job of `gpulock run` has exited. Only its parent knows with which code.
    Ended,
}

impl JobState {
    pub fn is_finished(self) -> bool {
        !matches!(self, JobState::Waiting | JobState::Running)
    }

    pub fn is_failure(self) -> bool {
        matches!(self, JobState::Failed | JobState::TimedOut | JobState::Interrupted)
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            JobState::Waiting => "waiting",
            JobState::Running => "running",
            JobState::Done => "done",
            JobState::Failed => "failed",
            JobState::Cancelled => "cancelled",
            JobState::TimedOut => "timed_out",
            JobState::Interrupted => "interrupted",
            JobState::Ended => "ended",
        })
    }
}

/// The number of an array's tasks in each state that any has.
pub type Counts = BTreeMap<JobState, u32>;

/// Writes counts as in `52 waiting, 8 running`.
pub fn show_counts(counts: &Counts) -> String {
    counts.iter().map(|(state, count)| format!("{count} {state}")).collect::<Vec<_>>().join(", ")
}

/// A job, one task, or several tasks of an array taken together. `docs/files.md` explains each key.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: Selection,
    pub user: String,
    pub uid: Uid,
    pub name: String,
    pub state: JobState,
    pub exit_code: Option<u8>,
    pub boards: Vec<Index>,
    pub log: Option<String>,
    /// It was submitted, and is not a job of `gpulock run`.
    pub submitted: bool,
    pub command: Option<String>,
    pub directory: Option<String>,
    pub pid: Option<u32>,
    pub tasks: Option<Counts>,
    pub since: String,
    pub started: Option<String>,
    pub ended: Option<String>,
    pub seconds: u64,
    pub time_seconds: Option<u64>,
    pub preemptible: bool,
    pub signal: Option<i32>,
    /// When it, or the next of its tasks, starts if nothing new happens.
    #[serde(default)]
    pub expected_start: Option<String>,
    pub reason: Option<String>,
    pub tries: u32,
    pub preemptions: u32,
    pub peak_memory: Option<u64>,
    pub mean_load: Option<u32>,
    pub xids: Vec<u64>,
    #[serde(default)]
    pub notes: Vec<String>,
    #[serde(default)]
    pub error_log: Option<String>,
    /// These are its `--mem`, in MiB, and its `--cpus`.
    #[serde(default)]
    pub mem: Option<u64>,
    #[serde(default)]
    pub cpus: Option<u32>,
    /// It has so many MiB of the host's memory now, and uses so many percent of a core.
    #[serde(default)]
    pub ram: Option<u64>,
    #[serde(default)]
    pub cpu: Option<u32>,
    #[serde(default)]
    pub peak_ram: Option<u64>,
    #[serde(default)]
    pub cpu_seconds: Option<u64>,
    #[serde(default)]
    pub ranges: Option<Ranges>,
}

/// The least and the most among an array's tasks that have run to an end.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ranges {
    pub seconds: Option<(u64, u64)>,
    pub peak_memory: Option<(u64, u64)>,
    pub peak_ram: Option<(u64, u64)>,
}

/// The submitted tasks of all users that have yet to end.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub waiting: u64,
    pub running: u64,
}
