//! What a job asks for besides its boards, and changes to that.

use std::ops::Add;

use serde::{Deserialize, Serialize};

use super::Wish;
use crate::commands::Selectors;

/// Some of the host's memory, in MiB, and of its cores. A job that has not given one has 0 for it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostSize {
    pub memory: u64,
    pub cpus: u32,
}

impl HostSize {
    pub fn is_none(&self) -> bool {
        *self == HostSize::default()
    }

    pub fn fits_in(self, room: HostSize) -> bool {
        self.memory <= room.memory && self.cpus <= room.cpus
    }

    pub fn less(self, other: HostSize) -> HostSize {
        HostSize {
            memory: self.memory.saturating_sub(other.memory),
            cpus: self.cpus.saturating_sub(other.cpus),
        }
    }
}

impl Add for HostSize {
    type Output = HostSize;

    fn add(self, other: HostSize) -> HostSize {
        HostSize {
            memory: self.memory.saturating_add(other.memory),
            cpus: self.cpus.saturating_add(other.cpus),
        }
    }
}

/// A signal that a job gets so many seconds before its time limit, and when it is preempted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Warning {
    pub signal: i32,
    pub seconds: u32,
    /// It goes to what `srun` has started, and not to the job's command.
    pub to_steps: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    pub host: HostSize,
    pub warning: Option<Warning>,
    /// It waits for this booking of its user's to begin.
    pub booking: Option<u64>,
    /// Of one user's jobs, that with the highest number goes first.
    pub first: u64,
}

impl Terms {
    pub fn is_plain(&self) -> bool {
        *self == Terms::default()
    }

    /// Returns what sorts lowest for the job that goes first. A booking's boards are for the jobs in it.
    pub fn precedence(&self) -> std::cmp::Reverse<(bool, u64)> {
        std::cmp::Reverse((self.booking.is_some(), self.first))
    }
}

/// Which notices of a job go by mail, in place of all that its user's preferences send.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mail {
    /// The default is the address in the preferences, or else the user's name.
    pub address: Option<String>,
    pub begin: bool,
    pub end: bool,
    pub fail: bool,
}

/// A script that has been copied. It is the last `bytes` of the payload, and its path goes after `at` words
/// of the command. Without that, it is the command's standard input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Script {
    pub bytes: usize,
    pub at: Option<usize>,
    /// It has `#SBATCH` lines.
    pub is_slurms: bool,
}

/// A file that a job's command names, with a number that changes when its contents do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedFile {
    pub path: String,
    pub stamp: u32,
}

/// A new length, or so much more, in milliseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Length {
    Of(u64),
    More(u64),
}

impl Length {
    /// What has no limit cannot have more.
    pub fn from(self, old: Option<u64>) -> Option<u64> {
        match self {
            Length::Of(new) => Some(new),
            Length::More(more) => Some(old?.saturating_add(more)),
        }
    }
}

/// The options of `gpulock update`. What is not given stays as it is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Update {
    pub time: Option<Length>,
    pub first: bool,
    pub hold: Option<bool>,
    /// This is as it was typed, since it is the daemon's time zone that counts.
    pub begin: Option<String>,
    /// With 0, any number of tasks may run at a time.
    pub parallel: Option<u32>,
    pub selectors: Selectors,
    pub memory: Option<u64>,
    pub cpus: Option<u32>,
    pub preemptible: Option<bool>,
    pub booking: Option<u64>,
}

impl Update {
    /// Returns whether it changes more than the time limit and the order.
    pub fn needs_record(&self) -> bool {
        *self != Update { time: self.time, first: self.first, ..Update::default() }
    }

    /// Returns whether it changes more than the time limit, which alone can change while a task runs.
    pub fn needs_waiting(&self) -> bool {
        self.first || self.needs_record()
    }

    /// Returns the wish as it is changed, but for its order. The word `any` takes a choice of boards back.
    pub fn applied_to(&self, wish: &Wish) -> Wish {
        let (new, old) = (self.selectors.clone(), wish.selectors.clone());
        let is_any = |word: &String| word.trim().eq_ignore_ascii_case("any");
        let (count, boards) = match &new.boards[..] {
            [] => (old.count, old.boards),
            [word] if is_any(word) => (old.count.or(Some(old.boards.len().max(1) as u32)), vec![]),
            _ => (old.count, new.boards),
        };
        let selectors = Selectors {
            count: new.count.or(count),
            boards,
            model: new.model.or(old.model).filter(|model| !is_any(model)),
            min_memory: new.min_memory.or(old.min_memory),
            least_used: new.least_used || (old.least_used && new.share.is_none()),
            share: new.share.or(old.share.filter(|_| !new.least_used)),
        };
        let HostSize { memory, cpus } = wish.terms.host;
        let host =
            HostSize { memory: self.memory.unwrap_or(memory), cpus: self.cpus.unwrap_or(cpus) };
        Wish {
            selectors,
            time_ms: self.time.map_or(wish.time_ms, |time| time.from(wish.time_ms)),
            preemptible: self.preemptible.unwrap_or(wish.preemptible),
            terms: Terms { host, booking: self.booking.or(wish.terms.booking), ..wish.terms },
        }
    }
}
