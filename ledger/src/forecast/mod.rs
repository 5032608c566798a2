//! When each waiter will start, if nothing new happens.
//!
//! A [`Rehearsal`] is a copy of the ledger and the backlog, on which the ordinary rules are run forward from
//! one known end to the next. So the forecast has no rules of its own but what it supposes:
//!
//! - A job runs until its time limit, succeeds, and is gone at once. So is one that is being stopped.
//! - A timed hold's work ends with it.
//! - All else goes on for ever, and nobody's idleness grows. An owner who seems idle is found at work.

mod rehearsal;

use std::collections::BTreeMap;
use std::time::Duration;

use common::jobs::{Selection, TaskId};
use common::{Index, Uid};
pub use rehearsal::Rehearsal;

use crate::model::{RequestId, Tick};

/// This stands for someone who has no board and has had none lately. No account has that uid.
pub(crate) const NEWCOMER: RequestId = RequestId { user: Uid::MAX - 1, token: 0 };

#[derive(Debug, Clone)]
pub(crate) struct Start {
    pub user: Uid,
    pub at: Tick,
    pub boards: Vec<Index>,
    pub span: Option<Duration>,
    pub job: Option<TaskId>,
    pub is_preemptible: bool,
    /// A pause in reserving that has yet to begin lets it start.
    pub is_let_past: bool,
}

#[derive(Debug, Default)]
pub struct Forecast {
    waiters: BTreeMap<RequestId, Start>,
    tasks: BTreeMap<TaskId, Tick>,
    /// When each of these waiters gives up, before it has started.
    timeouts: BTreeMap<RequestId, Tick>,
    /// It has stopped at [`Rehearsal::MAX_STARTS`].
    pub(crate) is_cut_short: bool,
}

impl Forecast {
    /// This knows of no start.
    pub const NONE: &Forecast = &Forecast {
        waiters: BTreeMap::new(),
        tasks: BTreeMap::new(),
        timeouts: BTreeMap::new(),
        is_cut_short: false,
    };

    pub(crate) fn start_of(&self, waiter: RequestId) -> Option<&Start> {
        self.waiters.get(&waiter)
    }

    pub(crate) fn timeout_of(&self, waiter: RequestId) -> Option<Tick> {
        self.timeouts.get(&waiter).copied()
    }

    /// Returns when the next of the selected tasks starts.
    pub fn next_start(&self, selection: Selection) -> Option<Tick> {
        let id = |index| TaskId { job: selection.job, index };
        let (first, last) = selection.range.unzip();
        self.tasks.range(id(first)..=id(last.or(Some(u32::MAX)))).map(|(_, at)| *at).min()
    }

    /// Returns what is to start and has no known end.
    pub(crate) fn open_ended(&self) -> impl Iterator<Item = &Start> {
        self.waiters.values().filter(|start| start.span.is_none())
    }

    pub(crate) fn in_order(&self) -> Vec<&Start> {
        let mut starts = Vec::from_iter(self.waiters.values());
        starts.sort_by_key(|start| start.at);
        starts
    }

    pub fn starts(&self) -> usize {
        self.waiters.len()
    }
}
