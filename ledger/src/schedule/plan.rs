//! Making the plan, and finding who starts next.
//!
//! It is made afresh whenever something has changed, and twice a second while time alone could change
//! it. The samples in between, which are most of the ledger's commands, cost it nothing.

use std::time::Duration;

use super::{Proposal, Rank};
use crate::ledger::Ledger;
use crate::model::*;

const REVIEW_PERIOD: Duration = Duration::from_millis(500);
/// A plan that takes something back is made again. Should that ever not settle, logins must still get in.
const MAX_ROUNDS: u32 = 1000;

impl Ledger {
    /// Brings the plan up to date, and proposes the next step: a grant to a booking, a waiter or a login
    /// that has no board, or a promise to a waiter. Commit that, and ask again.
    pub fn next_turn(&mut self) -> Option<Proposal> {
        for round in 1.. {
            if !self.is_plan_stale() {
                break;
            }
            debug_assert!(round < MAX_ROUNDS, "the plan does not settle");
            if round == MAX_ROUNDS {
                break;
            }
            self.plan.changes += u64::from(self.outbox.replan);
            (self.outbox.replan, self.plan.made_at, self.plan.due) = (false, self.now(), None);
            if let Some(proposal) = self.make_plan() {
                self.outbox.replan = true;
                return Some(proposal);
            }
        }
        None
    }

    /// While each board runs a job that every waiter must wait for, a plan would only note the order. This does
    /// that, and returns whether it is so.
    pub(crate) fn skip_plan_if_full(&mut self) -> bool {
        let keeps_apart = |line: &Line| !line[0].boards.named && !line[0].boards.least_used;
        let is_full = self.boards.values().all(|board| board.sole_job().is_some())
            && self.queue.users().flat_map(|user| self.queue.lines(user)).all(keeps_apart)
            && self.schedule == ScheduleRecord::default()
            && self.calendar.is_empty();
        if is_full {
            self.plan.due = None;
            self.review_use();
        }
        is_full
    }

    /// Returns a number that stays the same until a forecast could come out differently.
    pub fn revision(&self) -> u64 {
        self.plan.changes + u64::from(self.outbox.replan)
    }

    fn is_plan_stale(&self) -> bool {
        let is_quiet = self.queue.is_empty()
            && self.boardless.0.is_empty()
            && !self.jobs.0.values().any(Job::may_be_stopped)
            && self.slurm_jobs.is_empty()
            && self.calendar.is_empty();
        self.outbox.replan
            || self.plan.due.is_some_and(|due| due <= self.now())
            || (self.now() >= self.plan.made_at + REVIEW_PERIOD && !is_quiet)
    }

    fn make_plan(&mut self) -> Option<Proposal> {
        self.review_waiters();
        self.review_order();
        self.review_calendar();
        self.review_loans();
        let promised = self.review_promises();
        self.review_reservation();
        let next = self.next_for_slurm().or_else(|| self.next_for_bookings()).or(promised);
        // Boards come back one by one, and the first must not go to whoever asks for fewest.
        let next = next.or_else(|| self.is_ready_to_serve().then(|| self.play_round())?);
        self.tell_of_idle_locks();
        next.or_else(|| self.stop_idle_programs()).or_else(|| self.next_boardless_login())
    }

    pub(crate) fn rank(&self, waiter: RequestId) -> Rank {
        let is_head = self.plan.head.as_ref().is_some_and(|head| head.id == waiter);
        if is_head { Rank::First } else { Rank::Behind }
    }

    /// Has the plan made again at this time, if that is still to come.
    pub(crate) fn replan_at(&mut self, time: Tick) {
        let later = Some(time).filter(|time| self.now() < *time);
        self.plan.due = self.plan.due.into_iter().chain(later).min();
    }

    /// Returns whether a hold has just ended, and the sample that follows has yet to come. Nothing that lasts
    /// should rest on what is known until then.
    pub(super) fn awaits_sample(&self) -> bool {
        let is_unseen =
            |it: &Board| it.had_hold_within(RELEASE_GRACE, self.now()) && !it.is_sampled_afresh();
        self.boards.values().any(is_unseen)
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
