//! Submitted jobs. `docs/jobs.md` has the rules in words.
//!
//! The [`Backlog`] is a state machine beside the [`Ledger`](crate::Ledger), so that its caller can keep
//! it under another lock and store it on a disk. It says which tasks are next, and
//! [`Ledger::line_up`](crate::Ledger::line_up) gives those a place in the queue.
//!
//! The JSON of [`Record`], [`Task`] and [`Overview`] is a stored format.

mod backlog;
mod commands;
mod job;
mod retention;
mod runs;

pub use backlog::{Backlog, Candidate, MAX_STORED, Unsaved};
pub use job::{Batch, Overview, Record, Submitter};
pub use retention::Retention;
pub use runs::Runs;

pub use crate::model::{Ending, Run, Task};
