//! The grammar of the commands for submitted jobs.

use std::ffi::OsString;
use std::path::PathBuf;

use common::jobs::{Array, MAX_RETRIES, Selection, Selections};

use crate::options::{Choice, Consent, Format, WaitOptions};

pub const SUBMIT_HELP: &str = "\
Examples:
  gpulock submit -n 2 --time 8h -- python train.py
  gpulock submit --array 1-200%4 -- sh -c 'python train.py --seed $GPULOCK_ARRAY_INDEX'
  gpulock submit --after 12 -- python evaluate.py

The job has your directory, environment and umask, and goes on after you log out.";

#[derive(clap::Args)]
pub struct Submit {
    #[command(flatten)]
    pub choice: Choice,
    #[command(flatten)]
    pub consent: Consent,
    #[command(flatten)]
    pub waiting: WaitOptions,
    /// What to call it. Everyone can read this [default: the program's name]
    #[arg(long, value_name = "TEXT")]
    pub name: Option<String>,
    /// Its log, in which %j is its id, %A an array's id and %a a task's index
    #[arg(short, long, value_name = "FILE", default_value = "gpulock-%j.out")]
    pub output: PathBuf,
    /// Run it once for each index, as in 1-200, 0-90:10 or 1,4,7. With %4, four at a time
    #[arg(long, value_name = "RANGE", conflicts_with = "no_wait")]
    pub array: Option<Array>,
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
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Jobs {
    /// Show this job's details, or an array's tasks: 12, 12.7 or 12.30-60
    pub id: Option<Selection>,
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
pub struct Ids {
    /// Jobs or tasks, such as 12, 12.7 or 12.30-60
    #[arg(value_name = "ID", required = true)]
    pub ids: Vec<Selections>,
}
