//! The part of the socket protocol that only the command line speaks.

use serde::{Deserialize, Serialize};

use crate::Index;
use crate::jobs::{Length, Terms};

/// Which boards would do.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Selectors {
    /// The number of boards. The default is all of `boards`, or else one.
    pub count: Option<u32>,
    /// The boards to choose among, as indexes or UUIDs. If the list is empty, any will do.
    pub boards: Vec<String>,
    /// A part of the board's name, in any letter case. An underscore stands for any text, as in `rtx_3090`.
    pub model: Option<String>,
    /// The least memory that a board must have in all, in MiB.
    pub min_memory: Option<u64>,
    pub least_used: bool,
    /// Only this many MiB of each board are wanted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<u64>,
}

impl Selectors {
    /// Returns whether a board of this name and size, in MiB, is of the kind that is asked for.
    pub fn suit(&self, name: &str, memory_total: Option<u64>) -> bool {
        // A board that is sold as 12 GB reports a little under 12 GiB.
        let big_enough =
            |wanted: u64| memory_total.is_some_and(|total| total + total / 100 >= wanted);
        let named = |part: &str| {
            let name = name.to_lowercase();
            part.len() <= name.len()
                && (part.to_lowercase().split('_'))
                    .try_fold(name.as_str(), |rest, word| Some(rest.split_once(word)?.1))
                    .is_some()
        };
        self.min_memory.is_none_or(big_enough)
            && self.model.as_deref().map(str::trim).is_none_or(named)
    }
}

/// What is to end a hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Until {
    /// The caller becomes a job, in a cgroup of its own, and the hold ends with that job.
    Job,
    Terminal,
    Process(u32),
    /// The hold lasts this long, counted from the grant.
    Milliseconds(u64),
    /// The caller's timed holds on the listed boards, or else all of them, end this many milliseconds later.
    Extension(u64),
    Hog,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lock {
    pub selectors: Selectors,
    pub until: Until,
    /// The request is one of the old scripts' calls, which never gets a board that an earlier one
    /// still has.
    pub script: bool,
    pub wait: bool,
    /// Asking again with the same token finds the same place in the queue, or the same holds.
    pub token: u64,
    /// The command that the queue shows for this request.
    pub command: String,
    /// The holder is stopped this long after the grant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_ms: Option<u64>,
    /// The holder borrows its boards, and is stopped when they are wanted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub preemptible: bool,
    /// The request leaves the queue after this long, even if its process cannot say so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    /// The whole command line of `gpulock run`, which makes the request one of `gpulock jobs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command_line: Option<String>,
    /// These count only with `command_line`.
    #[serde(default, skip_serializing_if = "Terms::is_plain")]
    pub terms: Terms,
}

impl Lock {
    /// Returns a request that does not wait, and sets no limit.
    pub fn new(selectors: Selectors, until: Until, token: u64, command: &str) -> Lock {
        let (script, wait, time_ms, preemptible, timeout_ms) = Default::default();
        let command = command.into();
        Lock {
            selectors,
            until,
            script,
            wait,
            token,
            command,
            time_ms,
            preemptible,
            timeout_ms,
            command_line: None,
            terms: Terms::default(),
        }
    }
}

/// Asks for boards at a later time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Book {
    pub selectors: Selectors,
    /// The start is sent as it was typed, since it is the daemon's time zone that counts.
    pub at: String,
    pub length_ms: u64,
    pub note: Option<String>,
}

/// Moves a booking, or changes its length.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rebook {
    pub id: u64,
    pub at: Option<String>,
    pub length: Option<Length>,
}

/// Takes boards out of service, now or later. An empty list means all of them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drain {
    pub boards: Vec<String>,
    pub at: Option<String>,
    pub reason: Option<String>,
}

/// A booking or a drain that has been made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Booked {
    pub booking: crate::schedule::Booking,
    /// These are sentences on what may be in its way.
    pub warnings: Vec<String>,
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
        /// These sentences say why it waits and until when, and what would start now.
        #[serde(default)]
        why: String,
    },
    Granted(Granted),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Granted {
    pub indexes: Vec<Index>,
    /// The value for `CUDA_VISIBLE_DEVICES`.
    pub devices: String,
    #[serde(default)]
    pub uuids: Vec<String>,
    /// The holds have this many MiB of each board, and not the whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<u64>,
    /// The device filter is on: CUDA counts only the caller's boards, and a job can be confined.
    #[serde(default)]
    pub filtered: bool,
    /// How long the holds have left, if it is `limits.max_hold` that will end them.
    #[serde(default)]
    pub limit_seconds: Option<u64>,
    /// When the first of the holds ends, if that is known, and how long that is from now.
    #[serde(default)]
    pub until: Option<String>,
    #[serde(default)]
    pub seconds_left: Option<u64>,
    /// The job is stopped after this long, by its `--time` or by `limits.max_time`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_seconds: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unlock {
    /// The boards, as indexes or UUIDs. An empty list means all that the caller owns.
    pub boards: Vec<String>,
    pub which: Which,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Which {
    Mine,
    /// Only the holds that were made from the caller's terminal are ended.
    Here,
    Process(u32),
    Scripts,
    Force,
    /// Only the hold of the login that the caller is in is ended.
    Login,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShellEnv {
    /// The value for `CUDA_VISIBLE_DEVICES`. It is `None` for a user whose logins are left
    /// untouched, and who holds nothing.
    pub devices: Option<String>,
    #[serde(default)]
    pub uuids: Vec<String>,
    /// The shell has this many MiB of each board, and not the whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<u64>,
    /// The message to show in a shell that has just taken its login board.
    pub message: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// The daemon's pid, which is needed because positions start again with each daemon.
    pub daemon: u32,
    pub position: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Events {
    /// The lines are as in the file `events`.
    pub lines: Vec<String>,
    pub cursor: Cursor,
}

/// One user's preferences, which the daemon also stores in this form.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Prefs {
    /// Whether the user's logins get a board.
    pub login: bool,
    /// Their logins get no board, and see none either. `login` is then false.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cpu: bool,
    pub email: Option<String>,
    /// This program is run as the user, for each of their notices.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notify: Option<String>,
}

impl Prefs {
    /// Returns the value of `login=`.
    pub fn login_word(&self) -> &'static str {
        match self {
            Prefs { cpu: true, .. } => "cpu",
            Prefs { login: true, .. } => "on",
            Prefs { login: false, .. } => "off",
        }
    }
}

impl Default for Prefs {
    fn default() -> Self {
        Prefs { login: true, cpu: false, email: None, notify: None }
    }
}

/// The preferences to change. An empty address or program is none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PrefsChange {
    pub login: Option<bool>,
    /// This counts only where `login` is false.
    #[serde(default)]
    pub cpu: bool,
    pub email: Option<String>,
    #[serde(default)]
    pub notify: Option<String>,
}
