//! For how long an asker may have a board that is reserved or booked for someone else.

use std::time::Duration;

use common::Uid;
use common::status::HoldKind;

use super::{AllocationContext, BookedSpan};
use crate::model::*;
use crate::refusal::Refusal;

/// A booking's times and a timed hold's end are on two clocks, which may differ by this much.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Allowance {
    /// A request that does not say how long it needs the board may have it.
    pub open_ended: bool,
    /// One that does say may have it for this long.
    pub longest: Duration,
}

impl Allowance {
    pub const ANY: Allowance = Allowance { open_ended: true, longest: Duration::MAX };
    pub const NONE: Allowance = Allowance { open_ended: false, longest: Duration::ZERO };

    pub fn admits(self, span: Option<Duration>) -> bool {
        span.map_or(self.open_ended, |span| !self.longest.is_zero() && span <= self.longest)
    }

    pub fn or(self, other: Allowance) -> Allowance {
        let longest = self.longest.max(other.longest);
        Allowance { open_ended: self.open_ended || other.open_ended, longest }
    }

    pub fn and(self, other: Allowance) -> Allowance {
        let open_ended = self.open_ended && other.open_ended;
        Allowance { open_ended, longest: self.longest.min(other.longest) }
    }
}

impl<'a> AllocationContext<'a> {
    /// Refuses a board that the request would keep from Slurm, a booking, or a waiter that is ahead.
    pub fn keep_clear(&self, board: &Board) -> Result<(), Refusal> {
        if board.is_slurms && (!self.hold.borrowed || self.ledger.slurm_job_on(board).is_some()) {
            return Err(Refusal::Slurms { board: board.index });
        }
        let span = self.hold.span();
        if let Some(next) = self.bookings_on(board).next()
            && !self.booked_allowance(board).admits(span)
        {
            let starts_in = next.start.since(self.now);
            return Err(Refusal::Booked { board: board.index, by: next.user, starts_in });
        }
        match self.reserved_for(board) {
            Some((waiter, allowance)) if !allowance.admits(span) => {
                Err(Refusal::Reserved { board: board.index, waiter })
            }
            _ => Ok(()),
        }
    }

    /// Returns what others have booked on the board, the earliest first.
    pub fn bookings_on(&self, board: &Board) -> impl Iterator<Item = &'a BookedSpan> {
        let booked = self.booked.and_then(|booked| booked.get(&board.index));
        booked.into_iter().flatten().filter(|span| span.user != Some(self.user()))
    }

    pub(super) fn booked_allowance(&self, board: &Board) -> Allowance {
        let Some(next) = self.bookings_on(board).next() else { return Allowance::ANY };
        let longest = next.start.since(self.now + self.grace());
        if self.hold.borrowed {
            return if longest.is_zero() { Allowance::NONE } else { Allowance::ANY };
        }
        // Whoever has the board up to the booking may use it, and is trusted to be done by then.
        let timed = board.ownership(self.user()).and_then(|own| own.holds.whole_timed());
        let has_it_until_then = self.kind() != HoldKind::Hog
            && timed
                .and_then(|it| it.term.until())
                .is_some_and(|it| it <= next.start + CLOCK_SLACK);
        let is_far = self.now + self.policy.schedule.lead < next.start;
        Allowance { open_ended: is_far || has_it_until_then, longest }
    }

    /// Returns the user of the waiter for whom the board is kept from the asker, and what that leaves.
    pub(super) fn reserved_for(&self, board: &Board) -> Option<(Uid, Allowance)> {
        // A board stays its owner's to use under a login or a lock, but their own jobs keep their order.
        let binds = |ahead: Uid| {
            !(board.ownership(self.user()).is_some_and(Ownership::is_settled)
                && self.is_within_own(board))
                || (ahead == self.user() && self.kind() == HoldKind::Process)
        };
        let claimant = self.claims.and_then(|claims| claims.get(&board.index)).copied();
        if let Some(user) = claimant.filter(|user| binds(*user)) {
            return Some((user, Allowance::NONE));
        }
        let head = self.head.filter(|head| head.boards.contains(&board.index))?;
        // Only a job is stopped at its end, so nothing else can be relied on to be done in time.
        let longest = match self.kind() {
            HoldKind::Process => head.backfill(self.policy, self.now),
            _ => Duration::ZERO,
        };
        let allowance = Allowance { open_ended: false, longest };
        (!self.hold.borrowed && binds(head.id.user)).then_some((head.id.user, allowance))
    }

    /// Returns for how long past its end the request could keep a board.
    pub(super) fn grace(&self) -> Duration {
        match self.kind() {
            HoldKind::Process => self.policy.schedule.grace,
            _ => Duration::ZERO,
        }
    }
}
