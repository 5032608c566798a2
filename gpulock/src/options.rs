//! The options that several commands have.

use std::time::Duration;

use common::protocol::{self, Selectors};
use common::text::escape;
use common::{Index, duration, size};

#[derive(clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct Choice {
    /// How many boards [default: all that are listed, or else 1]
    #[arg(short = 'n', long, visible_alias = "gpus", value_name = "N", value_parser = count)]
    count: Option<u32>,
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
    /// Stop the job after this long, such as 2h. It can then start on reserved boards
    #[arg(long, value_name = "TIME", value_parser = duration::parse)]
    pub time: Option<Duration>,
    /// Borrow idle boards, and stop the job when they are wanted
    #[arg(long)]
    pub preemptible: bool,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{} is not in the range of counts, 1 and up; to name boards, write `--gpu {list}`",
    escape(word)
)]
struct NotACount {
    word: String,
    list: String,
}

fn count(word: &str) -> Result<u32, NotACount> {
    let is_list = word.split(',').all(|board| board.parse::<Index>().is_ok());
    let list = if is_list { word } else { "LIST" };
    let count = word.parse().ok().filter(|count| *count > 0);
    count.ok_or_else(|| NotACount { word: word.into(), list: list.into() })
}

pub fn trimmed(boards: Vec<String>) -> Vec<String> {
    boards.iter().map(|board| board.trim().to_owned()).collect()
}

impl Choice {
    pub fn selectors(self, listed: Vec<String>) -> Selectors {
        let Choice { count, gpu, model, min_memory, gpu_memory: share, least_used } = self;
        Selectors {
            count,
            boards: trimmed([listed, gpu].concat()),
            model,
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
