//! The command line's grammar.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand, ValueEnum};
use common::duration;
use common::jobs::{Length, Selection};

use crate::ask;
use crate::failure::Failure;
use crate::jobs::args as jobs;
use crate::options::{Choice, Consent, Format, JobTerms, WaitOptions};

const AFTER_HELP: &str = "\
Examples:
  gpulock                                  who has which board
  gpulock run -- python train.py           wait for a board, and run there
  gpulock submit -- python train.py        queue a job, and walk away
  gpulock lock --for 2h                    keep a board for two hours
  gpulock book --at 14:00 --for 3h         have a board this afternoon
  gpulock doctor                           why a login gets no board

Environment:
  GPULOCK_SOCKET   the daemon's socket [default: /run/gpulock/socket]
  NO_COLOR         if not empty, no colour

Exit codes: 2 usage, 69 no daemon, 75 no board to be had, 77 not allowed.";

const RUN_HELP: &str = "\
Examples:
  gpulock run -n 2 -- torchrun --nproc-per-node 2 train.py
  gpulock run --model a100 --min-memory 40G --timeout 1h -- python train.py
  gpulock run --time 90m -- python train.py
  gpulock run --job 12 -- nvidia-smi
  for seed in $(seq 200); do gpulock run -q -- python train.py $seed & done; wait

Boards that you own and are not using come first. The exit status is the command's, or
75 if there was no board to be had, or 126 or 127 if the command cannot be run.";

const LOCK_HELP: &str = "\
Examples:
  gpulock lock 1                   board 1, until this terminal closes
  gpulock lock -n 2 --for 90m      any two, for an hour and a half
  gpulock lock --extend 4h         your timed holds, for four hours more
  gpulock lock --wait --pid $$     the next that is free, until this shell exits";

const BOOK_HELP: &str = "\
Examples:
  gpulock book --at 14:00 --for 3h
  gpulock book -n 4 --at 'tomorrow 9:00' --for 8h --note 'paper deadline'

Times are in the server's zone. At its time, a booking becomes a timed hold.";

const DRAIN_HELP: &str = "\
Examples:
  gpulock drain 3 --reason 'fan is failing'
  gpulock drain --at '2027-01-05 08:00' --reason 'driver upgrade'";

const UNLOCK_HELP: &str = "\
Examples:
  gpulock unlock                   what this terminal has locked, or else all your locks
  gpulock unlock 0                 board 0, even if it is your login's
  gpulock unlock --force 1,2       whoever has them (administrators)";

const SET_HELP: &str = "\
Examples:
  gpulock set 0 app_clocks=3505,1002 power_limit=200
  gpulock set 2,3 blocked=1
  gpulock set all persistence_mode=1";

const REPORT_HELP: &str = "\
Examples:
  gpulock report                   the last week, by user
  gpulock report --since 2026-03-01 --until 2026-04-01 --by day --csv";

const FLEET_HELP: &str = "\
Examples:
  gpulock fleet --hosts gpu1,gpu2,gpu3
  gpulock fleet --prometheus http://monitor:9090 run -n 2 -- torchrun train.py

Without either option it goes by [fleet] in ~/.config/gpulock/config.toml, or else in
/etc/gpulock/config.toml.";

/// Share this server's NVIDIA GPUs
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP, args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub status: Format,
}

// Only the one that is run is built, which is a good part of a short command's time.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Show each board, its load and its owner (the default)
    Status(Format),
    /// Wait for boards, and run a command on them
    #[command(after_help = RUN_HELP)]
    Run(Run),
    /// Queue a job that goes on after you log out, and print its id
    #[command(after_help = jobs::SUBMIT_HELP, args_override_self = true)]
    Submit(Box<jobs::Submit>),
    /// Show your jobs, or one job's details
    Jobs(jobs::Jobs),
    /// Print a submitted job's log
    Logs {
        /// A job or tasks, such as 12, 12.7 or 12.30-60
        id: Selection,
        /// Go on printing until it ends
        #[arg(short, long)]
        follow: bool,
    },
    /// Wait until submitted jobs end, and exit as the first that has not succeeded
    Wait(jobs::Ids),
    /// End jobs, whether they wait or run
    Cancel(jobs::Cancel),
    /// Change a job: its time limit, its turn, or what it asks for
    #[command(after_help = jobs::UPDATE_HELP)]
    Update(Box<jobs::Update>),
    /// Run a submitted job again, or an array's failed tasks, with the options of 'update'
    Retry(Box<jobs::Update>),
    /// How the daemon runs a submitted job.
    #[command(hide = true)]
    Supervise { token: u64, records: Option<PathBuf> },
    /// How `supervise` starts it.
    #[command(hide = true)]
    Task { token: u64 },
    /// How the daemon keeps a user's session open while they have jobs.
    #[command(hide = true)]
    KeepSession,
    /// How the daemon keeps up the unit that has the limits of a job of `run`.
    #[command(hide = true)]
    KeepLimits,
    /// How the shell hook runs Podman.
    #[command(hide = true)]
    Podman {
        #[arg(last = true)]
        arguments: Vec<std::ffi::OsString>,
    },
    /// How the daemon has a user's own program run on a notice.
    #[command(hide = true)]
    Notify,
    /// What the daemon runs in place of a job, for `doctor`.
    #[command(hide = true)]
    Trial,
    /// What the scripts for Slurm run.
    #[command(hide = true)]
    Slurm { step: crate::slurm::Step },
    /// Run a command as a login of its own, where PAM opens none: it gets a board if one is free
    #[command(after_help = "Example:\n  gpulock login -- jupyterhub-singleuser")]
    Login {
        /// The command and its arguments
        #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
        command: Vec<OsString>,
    },
    /// Take boards, and print their indexes
    #[command(after_help = LOCK_HELP)]
    Lock(Lock),
    /// Give boards back
    #[command(after_help = UNLOCK_HELP)]
    Unlock(Unlock),
    /// Print the exports for this shell's boards
    #[command(after_help = "Example:\n  eval \"$(gpulock env)\"")]
    Env(Env),
    /// Print a hook that keeps a shell's CUDA_VISIBLE_DEVICES current
    #[command(
        after_help = "Examples:\n  eval \"$(gpulock shell-init bash)\"\n  gpulock shell-init fish | source"
    )]
    ShellInit { shell: Shell },
    /// Change boards' settings (administrators)
    #[command(after_help = SET_HELP)]
    Set {
        /// Indexes or UUIDs, between commas, or 'all'
        #[arg(value_name = "LIST")]
        boards: String,
        /// app_clocks, locked_clocks, power_limit, persistence_mode, autoboost or blocked
        #[arg(value_name = "KEY=VALUE", required = true, value_parser = pair)]
        changes: Vec<(String, String)>,
    },
    /// Show who waits, and for what
    Queue(Format),
    /// Book boards for a later time, and print the booking's id
    #[command(after_help = BOOK_HELP)]
    Book(Book),
    /// Show the bookings and the drains
    Bookings(Format),
    /// Move a booking, or change its length
    #[command(
        after_help = "Examples:\n  gpulock rebook 3 --at 'mon 9:00'\n  gpulock rebook 3 --for +2h"
    )]
    Rebook(Rebook),
    /// Remove a booking
    Unbook {
        /// Its id, which 'gpulock bookings' shows
        id: u64,
    },
    /// Let nothing new start on boards, now or from a later time (administrators)
    #[command(after_help = DRAIN_HELP)]
    Drain(Drain),
    /// Put drained boards back in service (administrators)
    Undrain {
        /// Indexes or UUIDs, between commas [default: all]
        #[arg(value_name = "LIST", value_delimiter = ',')]
        boards: Vec<String>,
    },
    /// Show what has happened
    Events {
        /// Go on showing new ones
        #[arg(short, long)]
        follow: bool,
        /// Only what concerns this user, or is their doing
        #[arg(short, long, value_name = "NAME")]
        user: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Show or change your preferences
    #[command(
        after_help = "Examples:\n  gpulock prefs login=cpu\n  gpulock prefs email=me@example.org\n  gpulock prefs notify=~/notify"
    )]
    Prefs {
        /// Another account's, by name or uid (administrators)
        #[arg(long, value_name = "USER")]
        user: Option<String>,
        /// login=on|cpu|off, email=ADDRESS, or notify=PROGRAM
        #[arg(value_name = "KEY=VALUE", value_parser = pair)]
        changes: Vec<(String, String)>,
    },
    /// Watch the boards, their processes and the queue
    Top,
    /// Show who has used the boards, and how well
    #[command(after_help = REPORT_HELP)]
    Report(Report),
    /// Publish /metrics for Prometheus, and a web page
    #[command(after_help = "Example:\n  gpulock serve --listen 0.0.0.0:9566")]
    Serve {
        /// [default: serve.listen in the configuration, or 127.0.0.1:9566]
        #[arg(long, value_name = "ADDRESS:PORT")]
        listen: Option<String>,
    },
    /// Show the boards of several servers, or run on one that has room
    #[command(after_help = FLEET_HELP)]
    Fleet(Fleet),
    /// Check the installation, and say how to mend each fault
    #[command(
        after_help = "Example:\n  gpulock doctor --report report.xml     to send with a bug report"
    )]
    Doctor {
        /// Also write the versions, the findings, a recording of the boards and the driver's answers
        #[arg(long, value_name = "FILE")]
        report: Option<PathBuf>,
    },
    /// Let go of the driver, for a reset, an upgrade or a MIG change; holds stay (administrators)
    Pause,
    /// Take up the driver again, and apply the settings again (administrators)
    Resume,
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
#[command(mut_arg("gpu_memory", |flag| flag.hide(true)))]
pub struct Book {
    /// Indexes or UUIDs, between commas
    #[arg(value_name = "LIST", value_delimiter = ',', conflicts_with = "gpu")]
    pub boards: Vec<String>,
    #[command(flatten)]
    pub choice: Choice,
    /// From when: 09:00, 'mon 9:00', 'tomorrow 9:00', '2027-01-05 09:00', RFC 3339 or +2h
    #[arg(long, value_name = "TIME")]
    pub at: String,
    /// For how long, such as 4h
    #[arg(long = "for", value_name = "TIME", value_parser = duration::parse)]
    pub span: Duration,
    /// What it is for. Everyone can read this
    #[arg(long, value_name = "TEXT")]
    pub note: Option<String>,
}

#[derive(clap::Args)]
pub struct Rebook {
    /// Its id, which 'gpulock bookings' shows
    pub id: u64,
    /// From when, as for 'gpulock book'
    #[arg(long, value_name = "TIME", required_unless_present = "length")]
    pub at: Option<String>,
    /// For how long in all, such as 4h, or how much longer, such as +1h
    #[arg(long = "for", value_name = "TIME", value_parser = crate::options::length)]
    pub length: Option<Length>,
}

#[derive(clap::Args)]
pub struct Drain {
    /// Indexes or UUIDs, between commas [default: all]
    #[arg(value_name = "LIST", value_delimiter = ',')]
    pub boards: Vec<String>,
    /// From when, as for 'gpulock book' [default: now]
    #[arg(long, value_name = "TIME")]
    pub at: Option<String>,
    /// What logins and waiters are told
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
}

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    pub choice: Choice,
    #[command(flatten)]
    pub consent: Consent,
    #[command(flatten)]
    pub terms: JobTerms,
    #[command(flatten)]
    pub waiting: WaitOptions,
    /// Run at once beside this running job of yours, on its boards and within its limits
    #[arg(long, value_name = "ID")]
    #[arg(conflicts_with_all = ["count", "gres", "gpu", "model", "min_memory", "gpu_memory", "least_used"])]
    #[arg(conflicts_with_all = ["time", "preemptible", "mem", "cpus", "signal"])]
    pub job: Option<Selection>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Lock {
    /// Indexes or UUIDs, between commas
    #[arg(value_name = "LIST", value_delimiter = ',', conflicts_with = "gpu")]
    pub boards: Vec<String>,
    #[command(flatten)]
    pub choice: Choice,
    /// Hold them for this long, such as 2h [default: until this terminal closes]
    #[arg(long = "for", value_name = "TIME", value_parser = duration::parse, group = "until")]
    pub span: Option<Duration>,
    /// Move the end of your timed holds on them, or else of all your timed holds, this much later
    #[arg(long, value_name = "TIME", value_parser = duration::parse, group = "until")]
    #[arg(conflicts_with_all = ["count", "gres", "model", "min_memory", "gpu_memory", "least_used", "wait", "timeout"])]
    pub extend: Option<Duration>,
    /// Hold them until they are unlocked, or a reboot
    #[arg(long, group = "until")]
    pub hog: bool,
    /// Hold them until this process exits
    #[arg(long, group = "until")]
    pub pid: Option<u32>,
    /// Wait in the queue, as --timeout also does
    #[arg(long, conflicts_with = "no_wait")]
    pub wait: bool,
    #[command(flatten)]
    pub waiting: WaitOptions,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten, next_help_heading = "With --pid, which makes that process a job")]
    pub consent: Consent,
}

#[derive(clap::Args)]
pub struct Unlock {
    /// Indexes or UUIDs, between commas
    #[arg(value_name = "LIST", value_delimiter = ',')]
    pub boards: Vec<String>,
    /// End everyone's holds on them, or free those that are busy with no process (administrators)
    #[arg(long, requires = "boards")]
    pub force: bool,
    /// End only the holds that were taken for this process
    #[arg(long, conflicts_with = "force")]
    pub pid: Option<u32>,
    /// End only the hold of the login that this is run in
    #[arg(long, conflicts_with_all = ["boards", "pid"])]
    pub login: bool,
}

#[derive(clap::Args)]
pub struct Env {
    /// The hook has replaced a job's numbers once, so any number is now the user's own.
    #[arg(long, hide = true)]
    pub keep_numbers: bool,
    /// Whose syntax to print [default: that of the shell that runs this]
    #[arg(long)]
    pub shell: Option<Shell>,
    /// For the hook: be quick, and silent about failures.
    #[arg(long, hide = true)]
    pub hook: bool,
    /// For the hook: take a login board for this shell.
    #[arg(long, hide = true)]
    pub login: Option<u32>,
}

#[derive(clap::Args)]
pub struct Report {
    /// From this long ago, or from the start of a date
    #[arg(long, value_name = "TIME|DATE", default_value = "7d")]
    pub since: String,
    /// Up to this long ago, or up to the start of a date [default: now]
    #[arg(long, value_name = "TIME|DATE")]
    pub until: Option<String>,
    /// What a row is for
    #[arg(long, default_value = "user")]
    pub by: Grouping,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Grouping {
    User,
    Board,
    Day,
}

#[derive(clap::Args)]
pub struct Fleet {
    /// Ask this Prometheus
    #[arg(long, global = true, value_name = "URL", conflicts_with = "hosts")]
    pub prometheus: Option<String>,
    /// Ask these hosts' 'gpulock serve': HOST or HOST:PORT, between commas
    #[arg(long, global = true, value_name = "LIST", value_delimiter = ',')]
    pub hosts: Vec<String>,
    #[command(flatten)]
    pub format: Format,
    #[command(subcommand)]
    pub run: Option<FleetCommand>,
}

#[derive(Subcommand)]
pub enum FleetCommand {
    /// Run a command through ssh on a host that has the boards
    Run(Run),
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

#[derive(Debug, thiserror::Error)]
#[error("write KEY=VALUE")]
struct NotAPair;

fn pair(word: &str) -> Result<(String, String), NotAPair> {
    let (key, value) = word.split_once('=').ok_or(NotAPair)?;
    Ok((key.trim().into(), value.trim().into()))
}

pub fn socket() -> PathBuf {
    let named = std::env::var_os("GPULOCK_SOCKET").filter(|path| !path.is_empty());
    named.map_or_else(|| common::DEFAULT_SOCKET.into(), PathBuf::from)
}

pub fn print_completions(shell: clap_complete::Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "gpulock", &mut script);
    ask::print(&String::from_utf8_lossy(&script))
}
