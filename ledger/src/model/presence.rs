//! What is known of an owner who holds a board without using it.

use std::fmt;
use std::time::Duration;

use super::{CpuMeter, Tick};

/// Work that was seen starting is taken to be doing so for this long.
const STARTING_FOR: Duration = Duration::from_secs(2);

/// A process of a user's that is more than a shell or a tool of the terminal.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Program {
    pub name: String,
    pub pid: u32,
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {})", self.name, self.pid)
    }
}

/// This is not stored. After a restart, the first check counts all the CPU time that it finds.
#[derive(Debug, Clone, Default)]
pub(crate) struct Presence {
    /// When the owner was last seen to type, or to work on the CPU.
    pub seen_at: Option<Tick>,
    pub cpu: CpuMeter,
    /// When a check was last asked for, and when the last one to be answered was begun.
    pub asked_at: Option<Tick>,
    pub checked_at: Option<Tick>,
    /// The last check found more than a prompt.
    pub has_program: bool,
    pub starting_work_at: Option<Tick>,
    /// The owner has been told that the board was reclaimed, and has not been seen since.
    pub knows_of_reclaim: bool,
    /// The owner has been told that others wait for the board, and has not used it since.
    pub knows_of_waiters: bool,
    /// When the owner was told that their idle programs are about to be stopped.
    pub warned_of_stop_at: Option<Tick>,
}

impl Presence {
    pub fn is_starting_work(&self, now: Tick) -> bool {
        self.starting_work_at.is_some_and(|at| now < at + STARTING_FOR)
    }
}
