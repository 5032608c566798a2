//! Who gives way to whom.
//!
//! | The tenant | Gives way to | And |
//! |---|---|---|
//! | A preemptible job | any firm request, and an earlier preemptible one that is a half-life old | is stopped |
//! | Logins and programs that have been idle for `idle.lend_after` | a preemptible job | lend the board |
//! | The kinds in `idle.reclaim`, idle for `idle.reclaim_after` | a firm request that reclaims | are reclaimed |
//! | A booking that nobody has come for | both | ends, or lends the board |
//! | An idle login or a lingering, whose user waits | the head, or a booking | yields |

use std::time::Duration;

use common::jobs::JobId;
use common::status::HoldKind;

use super::tenants::{Leaves, Loss};
use super::{Ask, Rank};
use crate::ledger::Ledger;
use crate::model::*;

/// A waiter who was seen to be starting other work keeps their board for this long before the next look.
const STARTING_WORK_FOR: Duration = Duration::from_secs(10);

impl Ask<'_> {
    pub(super) fn job_yields(&self, id: RequestId) -> Option<Leaves> {
        let job = self.ledger.job(id).filter(|job| job.preemptible && !job.is_stuck(self.now))?;
        let loss = Loss::of(job, self.now);
        (!self.hold.preemptible || self.outranks.is_some_and(|it| it < job.number()))
            .then_some(Leaves::Yields(loss, Victim::Job(id)))
    }

    /// This is for all of an owner's firm holds on the board at once.
    pub(super) fn owner_yields(&self, board: &Board, own: &Ownership) -> Option<Leaves> {
        let (ledger, policy, user) = (self.ledger, self.policy(), own.user);
        let is_idle_for = |span| own.has_been_idle_for(span, self.now);
        let is_loose = |hold: &Hold| hold.kind() == HoldKind::Login || hold.is_for_programs();
        let is_reclaimable =
            || own.has_only_holds_that_yield(policy) && is_idle_for(policy.reclaim_after);
        let victim = match () {
            _ if user == self.user() || own.is_borrower() || own.idle_since.is_none() => None,
            // A loan could not be promised for as long as other jobs take to stop.
            _ if self.outranks.is_some() => None,
            _ if self.hold.preemptible => (policy.schedule.lend_after.is_some_and(is_idle_for)
                && !board.has_borrower()
                && !own.has_shares()
                && (own.holds.iter().all(is_loose) || ledger.is_no_show(own))
                && ledger.queue.firm_fronts(user).next().is_none())
            .then_some(Victim::Lender(user)),
            _ if own.holds.has_preemptible() => None,
            _ if self.reclaims && is_reclaimable() => {
                Some(Victim::Owner(user, EndReason::Reclaimed))
            }
            _ if self.reclaims && ledger.is_no_show(own) => {
                Some(Victim::Owner(user, EndReason::NoShow))
            }
            _ => (self.rank == Rank::First && ledger.is_only_waiting(board, own))
                .then_some(Victim::Owner(user, EndReason::Yielded)),
        };
        let loss =
            Loss::Board { has_program: own.presence.has_program, idle_since: own.idle_since };
        victim.map(|victim| Leaves::Yields(loss, victim))
    }
}

impl Ledger {
    /// Returns a preemptible waiter's job if that is its user's oldest, is a half-life old, and is passed by a later
    /// one that runs.
    pub(super) fn seniority_of(&self, waiter @ Waiter { id, hold, .. }: &Waiter) -> Option<JobId> {
        let is_old =
            hold.preemptible && hold.arrived + self.policy.schedule.half_life <= self.now();
        let own = waiter.job().filter(|_| is_old)?.job;
        let is_passed = self.jobs.0.values().any(|job| job.preemptible && own < job.number());
        (is_passed && self.queue.lines(id.user).first()?[0].id == *id).then_some(own)
    }

    /// Returns whether the owner does nothing with a login's or a lingering board but wait for their turn.
    /// Two such users would otherwise keep each other waiting.
    pub(super) fn is_only_waiting(&self, board: &Board, own: &Ownership) -> bool {
        // A login is not given up for a wait that is over in a moment.
        let is_long = |it: &Waiter| {
            it.hold.arrived + HAND_OVER_TIMEOUT <= self.now() && self.promise_to(it.id).is_none()
        };
        let counts = |it: &&Waiter| own.is_lingering() || (!it.hold.preemptible && is_long(it));
        let mut waiters = self.queue.fronts(own.user).filter(counts).peekable();
        let is_starting_work =
            own.presence.starting_work_at.is_some_and(|at| self.now() < at + STARTING_WORK_FOR);
        if waiters.peek().is_none() || is_starting_work {
            return false;
        }
        // A waiter that could make do with its user's own boards is about to use this one.
        let is_settled = |it: &&Board| {
            it.ownership(own.user).is_some_and(|own| own.is_settled() && own.is_whole())
        };
        let settled =
            if is_settled(&board) { self.boards.values().filter(is_settled).count() } else { 0 };
        (own.is_lingering() || own.has_only_logins())
            && waiters.all(|it| it.boards.count as usize > settled || !it.boards.would_do(board))
    }
}
