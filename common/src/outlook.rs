//! What the page and `top` show of the future. The ledger has worked all of it out, for someone who has no board and
//! has had none lately. Times are seconds from now.

use serde::{Deserialize, Serialize};

use crate::Index;
use crate::jobs::{Job, JobId};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Outlook {
    pub openings: Vec<Opening>,
    /// A job for any one board, without a time limit, would start then and there.
    pub next: Option<(u64, Index)>,
    pub planned: Vec<Planned>,
    /// These arrays have ended lately.
    pub ended: Vec<Job>,
}

/// A job that asks in this way could have any of these boards now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Opening {
    pub way: Way,
    pub boards: Vec<Index>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Way {
    Free,
    /// A preemptible job would be stopped for it.
    Preempting,
    /// The board's holder seems idle, or has not come for their booking.
    Reclaiming,
    /// It asks for at most so many MiB.
    Share(u64),
    /// It ends within so many seconds.
    Within(u64),
    Preemptible,
}

/// A waiter's time on a board, or that of several in a row. Those have a `job` if they are one array's tasks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Planned {
    pub board: Index,
    pub user: String,
    pub job: Option<JobId>,
    pub starts: u32,
    pub from: u64,
    pub to: Option<u64>,
}
