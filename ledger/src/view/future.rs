//! When a waiter or a job is expected to start, or what keeps that from being known.

use std::collections::{BTreeMap, BTreeSet};

use common::Index;
use common::duration::brief;
use common::jobs::Selection;
use common::status::State;

use super::View;
use crate::forecast::Rehearsal;
use crate::model::*;

impl View<'_> {
    /// Returns when the next of these tasks is expected to start.
    pub fn expected_start(self, selection: Selection) -> Option<String> {
        self.forecast.next_start(selection).map(|start| self.clock.show(start))
    }

    pub fn is_about_to_start(self, selection: Selection) -> bool {
        self.forecast.next_start(selection).is_some_and(|start| self.is_imminent(start))
            || self.ledger.tasks_to_start().into_values().any(|id| selection.includes(id))
    }

    fn is_imminent(self, start: Tick) -> bool {
        start <= self.clock.now + RELEASE_GRACE
    }

    pub(super) fn say_time(self, time: Tick) -> String {
        format!("{}, in {}", self.clock.show(time), brief(time.since(self.clock.now).as_secs()))
    }

    /// Says when a request that these boards would do for is expected to start, unless that is now.
    pub(super) fn say_start(self, start: Option<Tick>, wanted: &BoardRequest) -> Option<String> {
        let Some(start) = start else { return self.say_open_ended(wanted) };
        (!self.is_imminent(start))
            .then(|| format!("It is expected to start at {}.", self.say_time(start)))
    }

    /// This is for a job that has no expected start.
    pub fn why_no_start_is_known(self) -> Option<String> {
        self.why_none_is_served().or_else(|| self.say_open_ended(&BoardRequest::any(1)))
    }

    /// Names the work with no known end that is on those boards, or is to start there first.
    fn say_open_ended(self, wanted: &BoardRequest) -> Option<String> {
        if self.forecast.is_cut_short {
            let most = Rehearsal::MAX_STARTS;
            return Some(format!(
                "The forecast ends after {most} starts, and this is not among them."
            ));
        }
        let is_open_ended = |board: &&Board| {
            matches!(board.state(), State::Busy | State::Lingering)
                || board
                    .holds()
                    .any(|hold| hold.end().is_none() && (!hold.preemptible || wanted.borrows))
        };
        let now = self.by_holder(self.ledger.possible(wanted).filter(is_open_ended));
        let mut ahead = BTreeMap::<_, BTreeSet<Index>>::new();
        for start in self.forecast.open_ended() {
            let would_do = |index: &&Index| {
                self.board(**index).and_then(|it| it.board).is_some_and(|it| wanted.would_do(it))
            };
            start
                .boards
                .iter()
                .filter(would_do)
                .for_each(|it| _ = ahead.entry(start.user).or_default().insert(*it));
        }
        let ahead = ahead.into_iter().map(|(user, boards)| {
            format!(
                "next on GPU {} {}",
                Index::list(&Vec::from_iter(boards)),
                self.names.user(user)
            )
        });
        let work = now.into_iter().chain(ahead).reduce(|all, more| format!("{all}; {more}"))?;
        Some(format!("It waits for work with no time limit ({work})."))
    }
}
