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
        format!("{}, in {}", self.local(time), brief(time.since(self.clock.now).as_secs()))
    }

    pub(super) fn local(self, time: Tick) -> String {
        self.ledger.minute(self.clock.timestamp(time))
    }

    /// Says when a request that any board would do for is expected to start, unless that is now.
    pub(super) fn say_start(self, start: Option<Tick>) -> Option<String> {
        let Some(start) = start else { return self.say_open_ended(None) };
        (!self.is_imminent(start))
            .then(|| format!("It is expected to start at {}.", self.say_time(start)))
    }

    /// Says that of a waiter.
    pub(super) fn say_start_of(self, waiter: &Waiter) -> Option<String> {
        match (self.forecast.start_of(waiter.id), self.forecast.timeout_of(waiter.id)) {
            (Some(start), _) if start.is_let_past => Some(format!(
                "It is expected to start at {}, when reserving pauses, unless work ends sooner.",
                self.say_time(start.at)
            )),
            (Some(start), _) => self.say_start(Some(start.at)),
            (None, Some(timeout)) => Some(format!(
                "Its --timeout passes at {}, before any start that is known.",
                self.say_time(timeout)
            )),
            (None, None) => self.say_open_ended(Some(waiter)),
        }
    }

    /// This is for a job that has no expected start.
    pub fn why_no_start_is_known(self) -> Option<String> {
        self.why_none_is_served().or_else(|| self.say_open_ended(None))
    }

    /// Names the work with no known end that is on the waiter's boards, or is to start there first.
    fn say_open_ended(self, waiter: Option<&Waiter>) -> Option<String> {
        let any = BoardRequest::any(1);
        let (wanted, user) = (waiter.map_or(&any, |it| &it.boards), waiter.map(|it| it.id.user));
        if self.forecast.is_cut_short {
            let most = Rehearsal::MAX_STARTS;
            return Some(format!(
                "The forecast ends after {most} starts, and this is not among them."
            ));
        }
        let is_in_the_way = |hold: &Hold| {
            hold.end().is_none()
                && (!hold.preemptible || wanted.borrows)
                && (hold.is_job() || Some(hold.user) != user)
        };
        let is_open_ended = |board: &&Board| {
            matches!(board.state(), State::Busy | State::Lingering)
                || board.holds().any(is_in_the_way)
        };
        let now = self.by_holder(self.ledger.possible(wanted).filter(is_open_ended));
        let mut ahead = BTreeMap::<_, BTreeSet<Index>>::new();
        for start in self.forecast.open_ended().filter(|it| !it.is_preemptible || wanted.borrows) {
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
