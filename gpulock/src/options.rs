//! The options that several commands have.

use std::time::Duration;

use common::jobs::{HostSize, Length, Terms, Warning};
use common::protocol::{self, Selectors};
use common::text::{escape, quote};
use common::{Index, duration, size};
use formats::sbatch::values::{self, Gpus};
use nix::sys::signal::Signal;

#[derive(clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct Choice {
    /// How many boards [default: all that are listed, or else 1]
    #[arg(short = 'n', short_alias = 'G', long, visible_alias = "gpus", alias = "gpus-per-node")]
    #[arg(value_name = "N", value_parser = count)]
    count: Option<Gpus>,
    /// Slurm's way to say that: gpu[:MODEL]:N
    #[arg(long, hide = true, value_parser = values::gres)]
    gres: Option<Gpus>,
    /// Only these: indexes or UUIDs, between commas
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    gpu: Vec<String>,
    /// Only boards whose name has this text
    #[arg(long, value_name = "TEXT")]
    model: Option<String>,
    /// Only boards with this much memory, such as 20G
    #[arg(long, value_name = "SIZE", value_parser = size::parse_mib)]
    min_memory: Option<u64>,
    /// Take only this much of each board, such as 8G, beside other users
    #[arg(long, value_name = "SIZE", value_parser = size::parse_share, conflicts_with = "least_used")]
    gpu_memory: Option<u64>,
    /// If none is unused, take those of your own that have the least memory used
    #[arg(long)]
    least_used: bool,
}

#[derive(clap::Args)]
pub struct WaitOptions {
    /// Fail at once if the boards are not to be had
    #[arg(long)]
    pub no_wait: bool,
    /// Wait no longer than this, such as 90m
    #[arg(long, value_name = "TIME", value_parser = duration::parse, conflicts_with = "no_wait")]
    pub timeout: Option<Duration>,
    /// Do not show the place in the queue
    #[arg(short, long)]
    pub quiet: bool,
}

#[derive(clap::Args)]
pub struct Consent {
    /// Stop the job after this long, such as 2h or 2:00:00. It can then start on reserved boards
    #[arg(short, long, value_name = "TIME", value_parser = duration::parse)]
    pub time: Option<Duration>,
    /// Borrow idle boards, and stop the job when they are wanted
    #[arg(long)]
    pub preemptible: bool,
}

#[derive(clap::Args)]
pub struct Sizes {
    /// Keep the job to this much of the host's memory, such as 32G
    #[arg(long, value_name = "SIZE", value_parser = host_memory)]
    pub mem: Option<u64>,
    /// Keep the job to so many cores
    #[arg(short, long, visible_alias = "cpus-per-task", value_name = "N")]
    pub cpus: Option<u32>,
}

#[derive(clap::Args)]
pub struct JobTerms {
    #[command(flatten)]
    pub sizes: Sizes,
    /// Warn the job before its time limit, and of a preemption, as in USR1@60
    #[arg(long, value_name = "SIGNAL@SECONDS", value_parser = warning)]
    pub signal: Option<Warning>,
}

impl JobTerms {
    pub fn terms(&self) -> Terms {
        let Sizes { mem, cpus } = self.sizes;
        let host = HostSize { memory: mem.unwrap_or(0), cpus: cpus.unwrap_or(0) };
        Terms { host, warning: self.signal, ..Terms::default() }
    }
}

/// As in Slurm, 0 sets no limit.
pub fn host_memory(text: &str) -> Result<u64, size::SizeError> {
    if text.trim() == "0" { Ok(0) } else { size::parse_mib(text) }
}

/// Reads `USR1`, `SIGUSR1@90`, `10@2m` and the like. Slurm's letters before a colon are left out.
pub fn warning(text: &str) -> Result<Warning, String> {
    let rest = text.trim().rsplit(':').next().unwrap_or_default();
    let (name, time) = rest.split_once('@').unwrap_or((rest, "60"));
    let named = format!("SIG{}", name.to_ascii_uppercase().trim_start_matches("SIG"));
    let signal = name.parse::<i32>().map_or_else(|_| named.parse(), Signal::try_from).ok();
    let seconds =
        time.parse().ok().or_else(|| duration::parse(time).ok()?.as_secs().try_into().ok());
    let warning = signal.zip(seconds);
    let warning = warning.map(|(signal, seconds)| Warning {
        signal: signal as i32,
        seconds,
        to_steps: false,
    });
    warning
        .ok_or_else(|| format!("{} is not a signal and its seconds, such as USR1@60", quote(text)))
}

/// Reads `8h`, or `+1h`.
pub fn length(text: &str) -> Result<Length, duration::DurationError> {
    let read = |text| duration::parse(text).map(|span| span.as_millis() as u64);
    match text.trim().strip_prefix('+') {
        Some(more) => read(more).map(Length::More),
        None => read(text).map(Length::Of),
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{} is not in the range of counts, 1 and up; to name boards, write '--gpu {list}'",
    escape(word)
)]
struct NotACount {
    word: String,
    list: String,
}

/// Slurm's `a100:2` has a model too.
fn count(word: &str) -> Result<Gpus, NotACount> {
    let is_list = word.split(',').all(|board| board.parse::<Index>().is_ok());
    let list = if is_list { word } else { "LIST" };
    let count = word.parse().ok().filter(|it: &Gpus| it.model.is_none() || word.contains(':'));
    count.ok_or_else(|| NotACount { word: word.into(), list: list.into() })
}

pub fn trimmed(boards: Vec<String>) -> Vec<String> {
    boards.iter().map(|board| board.trim().to_owned()).collect()
}

impl Choice {
    pub fn selectors(self, listed: Vec<String>) -> Selectors {
        let Choice { count, gres, gpu, model, min_memory, gpu_memory: share, least_used } = self;
        let given = || count.iter().chain(&gres);
        Selectors {
            count: given().next().map(|it| it.count),
            boards: trimmed([listed, gpu].concat()),
            model: model.or(given().find_map(|it| it.model.clone())),
            min_memory,
            least_used,
            share,
        }
    }
}

impl Consent {
    pub fn add_to(&self, lock: protocol::Lock) -> protocol::Lock {
        let time_ms = self.time.map(|time| time.as_millis() as u64);
        protocol::Lock { time_ms, preemptible: self.preemptible, ..lock }
    }
}
