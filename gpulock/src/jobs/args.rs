//! The grammar of the commands for submitted jobs.

use std::ffi::OsString;
use std::path::PathBuf;

use common::jobs::{Array, Length, MAX_RETRIES, Mail, Selection, Selections};
use formats::sbatch::values::{self, Dependencies};

use super::sbatch::SlurmOptions;
use crate::options::{self, Choice, Consent, Format, JobTerms, Sizes, WaitOptions};

pub const SUBMIT_HELP: &str = "\
Examples:
  gpulock submit -n 2 --time 8h -- python train.py
  gpulock submit --array 1-200%4 -- sh -c 'python train.py --seed $GPULOCK_ARRAY_INDEX'
  gpulock submit --after 12 -- python evaluate.py
  gpulock submit job.sh            a script with #SBATCH lines, which is copied
  gpulock submit < job.sh          any script, which is copied

The job has your directory, environment and umask, and goes on after you log out.
sbatch's options work too, except that -n counts boards: write --ntasks.";

pub const UPDATE_HELP: &str = "\
Examples:
  gpulock update 12 --time +1h     an hour more, even while it runs
  gpulock update 13 --first        before your other jobs
  gpulock update 12 --parallel 2   two of its tasks at a time

The other options are for tasks that wait. '--gpu any' and '--model any' take a choice back.";

#[derive(clap::Args)]
pub struct Submit {
    #[command(flatten)]
    pub choice: Choice,
    #[command(flatten)]
    pub consent: Consent,
    #[command(flatten)]
    pub terms: JobTerms,
    #[command(flatten)]
    pub waiting: WaitOptions,
    /// What to call it. Everyone can read this [default: the program's name]
    #[arg(short = 'J', long, alias = "job-name", value_name = "TEXT")]
    pub name: Option<String>,
    /// Its log, in which %j is its id, %A an array's id, %a a task's index and %x its name [default: gpulock-%j.out]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// A log of its own for standard error
    #[arg(short, long, value_name = "FILE")]
    pub error: Option<PathBuf>,
    /// Run it in this directory
    #[arg(short = 'D', long, value_name = "DIR")]
    pub chdir: Option<PathBuf>,
    /// Run it once for each index, as in 1-200, 0-90:10 or 1,4,7. With %4, four at a time
    #[arg(short, long, value_name = "RANGE", conflicts_with = "no_wait")]
    pub array: Option<Array>,
    /// Start no sooner than this: 22:00, 'mon 9:00' or +2h
    #[arg(short, long, alias = "at", value_name = "TIME", conflicts_with = "no_wait")]
    pub begin: Option<String>,
    /// Start when this booking of yours begins, before your other jobs
    #[arg(long, alias = "reservation", value_name = "ID", conflicts_with = "no_wait")]
    pub booking: Option<u64>,
    /// Start only after 'gpulock update ID --release'
    #[arg(short = 'H', long, conflicts_with = "no_wait")]
    pub hold: bool,
    /// Slurm's way to say the next two: afterok:ID, afterany:ID, afternotok:ID or singleton
    #[arg(short, long, value_name = "LIST", conflicts_with = "no_wait")]
    pub dependency: Option<Dependencies>,
    /// Start once these jobs have succeeded
    #[arg(long, value_name = "ID", conflicts_with = "no_wait")]
    pub after: Vec<Selections>,
    /// Start once these jobs have ended in any way
    #[arg(long, value_name = "ID", conflicts_with = "no_wait")]
    pub after_any: Vec<Selections>,
    /// Run it again up to so many times if it fails, reaches its time limit or is interrupted
    #[arg(long, value_name = "N", default_value = "0")]
    #[arg(value_parser = clap::value_parser!(u32).range(..=i64::from(MAX_RETRIES)))]
    pub retries: u32,
    /// Mail only these of its notices: BEGIN, END, FAIL, ALL or NONE
    #[arg(long, value_name = "LIST", value_parser = values::mail_types)]
    pub mail_type: Option<Mail>,
    /// Where that mail goes [default: the address in 'gpulock prefs']
    #[arg(long, value_name = "ADDRESS")]
    pub mail_user: Option<String>,
    /// Then wait until it ends, as 'gpulock wait' does
    #[arg(short = 'W', long)]
    pub wait: bool,
    /// Run this line with sh, in place of a command
    #[arg(long, value_name = "LINE", conflicts_with = "command")]
    pub wrap: Option<OsString>,
    #[command(flatten)]
    pub slurm: SlurmOptions,
    /// The command and its arguments, or a script [default: the script on standard input]
    #[arg(trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Jobs {
    /// Show this job's details, or an array's summary: 12, 12.7 or 12.30-60
    pub id: Option<Selection>,
    /// List those of the array's tasks that have failed
    #[arg(long, requires = "id", conflicts_with = "all_tasks")]
    pub failed: bool,
    /// List all the array's tasks
    #[arg(long, requires = "id")]
    pub all_tasks: bool,
    /// Everyone's jobs
    #[arg(short, long)]
    pub all: bool,
    /// This user's jobs
    #[arg(short, long, value_name = "NAME", conflicts_with = "id")]
    pub user: Option<String>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(clap::Args)]
pub struct Cancel {
    /// Jobs or tasks, such as 12, 12.7 or 12.30-60
    #[arg(value_name = "ID", required_unless_present_any = ["all", "user"])]
    pub ids: Vec<Selections>,
    /// All of your own jobs
    #[arg(long, conflicts_with = "ids")]
    pub all: bool,
    /// All of this user's jobs (for administrators)
    #[arg(short, long, value_name = "NAME", conflicts_with = "ids")]
    pub user: Option<String>,
}

#[derive(clap::Args)]
pub struct Update {
    /// Jobs or tasks, such as 12, 12.7 or 12.30-60
    #[arg(value_name = "ID", required = true)]
    pub ids: Vec<Selections>,
    /// Its time limit from its start, such as 8h, or how much more, such as +1h
    #[arg(short, long, value_name = "TIME", value_parser = options::length)]
    pub time: Option<Length>,
    /// Put it before your other jobs
    #[arg(long)]
    pub first: bool,
    /// Start no more of its tasks
    #[arg(long, conflicts_with = "release")]
    pub hold: bool,
    /// Undo --hold
    #[arg(long)]
    pub release: bool,
    /// Start no sooner than this: 22:00, 'mon 9:00', +2h or now
    #[arg(short, long, alias = "at", value_name = "TIME")]
    pub begin: Option<String>,
    /// Start when this booking of yours begins
    #[arg(long, value_name = "ID")]
    pub booking: Option<u64>,
    /// Run so many of an array's tasks at a time. With 0, any number
    #[arg(long, value_name = "N")]
    pub parallel: Option<u32>,
    #[command(flatten)]
    pub choice: Choice,
    #[command(flatten)]
    pub sizes: Sizes,
    /// Borrow idle boards, and stop the job when they are wanted
    #[arg(long, conflicts_with = "no_preemptible")]
    pub preemptible: bool,
    /// Undo --preemptible
    #[arg(long)]
    pub no_preemptible: bool,
}

#[derive(clap::Args)]
pub struct Ids {
    /// Jobs or tasks, such as 12, 12.7 or 12.30-60
    #[arg(value_name = "ID", required = true)]
    pub ids: Vec<Selections>,
}
