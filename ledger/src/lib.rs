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
//! | `model` | Boards, holds, requests and the policy |
//! | `schedule` | Who gets which boards, and whose turn it is |
//! | `batch` | Submitted jobs: arrays, dependencies and retries |
//! | `calendar` | Bookings and drains |
//! | `lifecycle` | How holds and jobs end, and how boards come and go |
//! | `view` | What is shown, and in which words |
//!
//! `tests/lab/day.rs` plays a lab's day, and is the shortest way in. `docs/architecture.md` has a glossary.

#![forbid(unsafe_code)]

pub mod batch;
mod calendar;
mod effect;
mod follow_up;
mod ledger;
mod lifecycle;
mod model;
mod refusal;
mod schedule;
mod stored;
#[cfg(test)]
mod tests;
mod view;

pub use effect::{Announcement, BookingStep, Effect, Event, Expiry, JobStep, News, Notice};
pub use ledger::Ledger;
pub use lifecycle::*;
pub use model::*;
pub use refusal::{Asker, MigRule, Refusal};
pub use schedule::{
    Admission, ContainerPlan, ContainerRequest, Course, HAND_OVER_TIMEOUT, Proposal, Starter,
    Steering,
};
pub use stored::{BoardRecord, Change, Snapshot};
pub use view::*;
