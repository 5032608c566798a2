//! The plan: what is kept for whom, and who starts next.
//!
//! It is made afresh whenever something has changed, and twice a second while time alone could change
//! it. The samples in between, which are most of the ledger's commands, cost it nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use common::{Index, Uid};

use super::{Head, Proposal};
use crate::ledger::Ledger;
use crate::model::*;

const REVIEW_PERIOD: Duration = Duration::from_millis(500);
/// A plan that takes something back is made again. Should that ever not settle, logins must still get in.
const MAX_ROUNDS: u32 = 1000;

/// None of this is stored.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// The users who wait, in their order.
    pub order: Vec<Uid>,
    pub head: Option<Head>,
    /// These boards are for waiters of these users, who start as soon as the rest have changed hands.
    pub claims: BTreeMap<Index, Uid>,
    /// What is booked on each board and has yet to be given it, the earliest first.
    pub booked: BTreeMap<Index, Vec<BookedSpan>>,
    /// The plan is known to change at this time.
    pub due: Option<Tick>,
    made_at: Tick,
    /// A caller that the reservation has turned away counts as waiting until then.
    pub turned_away_until: Tick,
    /// Boards have come or gone, or been put out of use, since the waiters' selectors were last matched.
    pub boards_changed: bool,
}

/// A booking's time on one board. A drain has neither a user nor an end.
#[derive(Debug, Clone, Copy)]
pub(crate) struct BookedSpan {
    pub id: BookingId,
    pub user: Option<Uid>,
    pub start: Tick,
    pub end: Option<Tick>,
}

impl Plan {
    /// Returns the head, unless reserving is paused.
    pub fn reserving(&self) -> Option<&Head> {
        self.head.as_ref().filter(|head| head.reserves)
    }
}

impl Ledger {
    /// Brings the plan up to date, which may take boards back or stop jobs, and proposes the next grant:
    /// to a booking, a waiter, or a login that has no board. Commit that, and ask again.
    pub fn next_turn(&mut self) -> Option<Proposal> {
        for round in 1.. {
            if !self.is_plan_stale() {
                break;
            }
            debug_assert!(round < MAX_ROUNDS, "the plan does not settle");
            if round == MAX_ROUNDS {
                break;
            }
            (self.outbox.replan, self.plan.made_at, self.plan.due) = (false, self.now(), None);
            if let Some(proposal) = self.make_plan() {
                self.outbox.replan = true;
                return Some(proposal);
            }
        }
        None
    }

    fn is_plan_stale(&self) -> bool {
        let Calendar { bookings, drains, .. } = &self.calendar;
        let is_quiet = self.queue.is_empty()
            && self.boardless.0.is_empty()
            && !self.jobs.0.values().any(Job::may_be_stopped)
            && self.slurm_jobs.is_empty()
            && bookings.is_empty()
            && drains.is_empty();
        self.outbox.replan
            || self.plan.due.is_some_and(|due| due <= self.now())
            || (self.now() >= self.plan.made_at + REVIEW_PERIOD && !is_quiet)
    }

    fn make_plan(&mut self) -> Option<Proposal> {
        self.review_waiters();
        self.review_order();
        self.review_calendar();
        self.review_loans();
        self.review_reservation();
        let next = self.next_for_slurm().or_else(|| self.next_for_bookings());
        // Boards come back one by one, and the first must not go to whoever asks for fewest.
        let next = next.or_else(|| self.is_ready_to_serve().then(|| self.play_round())?);
        self.tell_of_idle_locks();
        self.stop_idle_programs();
        next.or_else(|| self.next_boardless_login())
    }

    /// Has the plan made again at this time, if that is still to come.
    pub(crate) fn replan_at(&mut self, time: Tick) {
        let later = Some(time).filter(|time| self.now() < *time);
        self.plan.due = self.plan.due.into_iter().chain(later).min();
    }

    pub(super) fn is_ready_to_serve(&self) -> bool {
        self.queue.is_empty() || !self.is_starting(self.now())
    }

    /// Returns whether the driver has told of all its boards. Until then a board that seems to be lost or
    /// missing is no reason to give up a place, a reservation or a booking's choice of boards.
    pub(crate) fn knows_its_boards(&self) -> bool {
        self.driver_state() == common::status::DriverState::Ready && !self.is_starting(self.now())
    }
}
