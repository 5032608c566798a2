//! The part of the socket protocol that only the command line speaks.

use serde::{Deserialize, Serialize};

use crate::Index;

/// Which boards would do.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Selectors {
    /// Without it: all of `boards`, or else one.
    pub count: Option<u32>,
    /// Indexes or UUIDs. Empty for any.
    pub boards: Vec<String>,
    /// Part of the name, in any letter case.
    pub model: Option<String>,
    /// In MiB.
    pub min_memory: Option<u64>,
    pub least_used: bool,
}

impl Selectors {
    /// Whether a board of this name and size, in MiB, is of the kind that is asked for.
    pub fn suit(&self, name: &str, memory_total: Option<u64>) -> bool {
        // A board that is sold as 12 GB reports a little under 12 GiB.
        let big_enough =
            |wanted: u64| memory_total.is_some_and(|total| total + total / 100 >= wanted);
        let named = |part: &str| {
            part.len() <= name.len() && name.to_lowercase().contains(&part.to_lowercase())
        };
        self.min_memory.is_none_or(big_enough)
            && self.model.as_deref().map(str::trim).is_none_or(named)
    }
}

/// What is to end a hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Until {
    /// The exit of the caller, which becomes the job.
    Job,
    Terminal,
    Process(u32),
    /// From the grant on.
    Milliseconds(u64),
    Hog,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lock {
    pub selectors: Selectors,
    pub until: Until,
    /// One of the old scripts' calls, which never gets a board that an earlier one still has.
    pub script: bool,
    pub wait: bool,
    /// Asking again with the same token finds the same place in the queue, or the same holds.
    pub token: u64,
    /// For the queue to show.
    pub command: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Turn {
    /// `stalled` and `limited` are as in [`Waiter`](crate::status::Waiter).
    Waiting {
        place: u32,
        stalled: bool,
        #[serde(default)]
        limited: bool,
        holders: String,
    },
    Granted(Granted),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Granted {
    pub indexes: Vec<Index>,
    /// For `CUDA_VISIBLE_DEVICES`.
    pub devices: String,
    #[serde(default)]
    pub uuids: Vec<String>,
    /// The device filter is on: CUDA counts only the caller's boards, and a job can be confined.
    #[serde(default)]
    pub filtered: bool,
    /// How long the holds have left, if it is `limits.max_hold` that will end them.
    #[serde(default)]
    pub limit_seconds: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unlock {
    /// Indexes or UUIDs. Empty for all that the caller owns.
    pub boards: Vec<String>,
    pub which: Which,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Which {
    Mine,
    Process(u32),
    Scripts,
    Force,
    /// That of the login that the caller is in.
    Login,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShellEnv {
    /// `None` for a user whose logins are left untouched, and who holds nothing.
    pub devices: Option<String>,
    /// For a shell that has just taken its login board.
    pub message: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// Its pid: positions start again with each daemon.
    pub daemon: u32,
    pub position: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Events {
    /// As in the file `events`.
    pub lines: Vec<String>,
    pub cursor: Cursor,
}

/// One user's preferences. These are stored too.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Prefs {
    /// Whether their logins get a board.
    pub login: bool,
    pub email: Option<String>,
}

impl Default for Prefs {
    fn default() -> Self {
        Prefs { login: true, email: None }
    }
}
