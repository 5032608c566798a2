//! gpulock's rules: who gets which board, and until when.
//!
//! The [`Ledger`] is a state machine that does no I/O. Its caller repeats three steps:
//!
//! 1. It tells the time, with [`Ledger::advance`].
//! 2. It gives a command, such as [`Ledger::request`], [`Ledger::sampled`] or [`Ledger::exited`].
//! 3. It carries out the [`Effect`]s that [`Ledger::take_effects`] returns.
//!
//! A command that gives something away returns a [`Proposal`] and changes nothing yet. The caller
//! stores the proposal and then commits it, so that nobody is told of a hold that a crash would lose.
//!
//! | Module | What it has |
//! |---|---|
//! | `model` | Boards, holds, requests, the policy, effects and stored records |
//! | `schedule` | Who gets which boards, and whose turn it is |
//! | `batch` | Submitted jobs: arrays, dependencies and retries |
//! | `calendar` | Bookings and drains |
//! | `lifecycle` | How holds and jobs end, and how boards come and go |
//! | `forecast` | The same rules run forward, for when each waiter will start |
//! | `view` | What is shown, and in which words |
//!
//! Each uses only those above it, and the four in the middle are the rules.
//!
//! `tests/lab/day.rs` plays a lab's day, and is the shortest way in. `docs/dev/architecture.md` has a glossary.

#![forbid(unsafe_code)]

pub mod batch;
mod calendar;
mod follow_up;
mod forecast;
mod ledger;
mod lifecycle;
mod model;
mod schedule;
mod stored;
#[cfg(test)]
mod tests;
mod view;

pub use forecast::{Forecast, Rehearsal};
pub use ledger::Ledger;
pub use lifecycle::*;
pub use model::*;
pub use schedule::{
    Admission, ContainerPlan, ContainerRequest, Course, Proposal, Stamps, Starter, Steering,
    Verdict,
};
pub use view::*;
