//! For how long an asker may have a board that is promised, reserved or booked for someone else, and when
//! it can expect one.

use std::time::Duration;

use common::Uid;
use common::status::HoldKind;

use super::{Access, Ask, Offer, Offers};
use crate::model::*;

/// A booking's times and a timed hold's end are on two clocks, which may differ by this much.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Expected {
    /// Work with no known end counts as a job that starts now, with a limit of `queue.backfill`.
    pub at: Tick,
    /// The board is sure to be let go by then.
    pub is_known: bool,
}

impl Expected {
    fn at(at: Tick) -> Expected {
        Expected { at, is_known: true }
    }

    fn and(self, other: Expected) -> Expected {
        Expected { at: self.at.max(other.at), is_known: self.is_known && other.is_known }
    }
}

impl HoldRequest {
    /// Returns for how long past its end it could keep a board.
    pub(super) fn grace(&self, policy: &Policy) -> Duration {
        if self.is_job() { policy.schedule.grace } else { Duration::ZERO }
    }

    /// Returns how long before another's booking it must start. A preemptible job may have the board by then,
    /// and take its grace to leave.
    pub(crate) fn needs_clear_for(&self, policy: &Policy) -> Duration {
        self.span().map_or(policy.schedule.lead, |it| it + self.grace(policy))
            + policy.schedule.grace
    }
}

impl<'a> Ask<'a> {
    /// The time for which the request would wait for a preempted job comes out of it.
    pub fn window(&self, offer: &Offer<'_>) -> Window {
        self.window_if(offer.stops_jobs(), offer)
    }

    fn window_if(&self, waits: bool, offer: &Offer<'_>) -> Window {
        // Nothing tells whether two promises of one board could both be kept.
        let is_promised = || offer.stops_jobs() && self.promised(offer.board).is_some();
        if self.closed.contains(&offer.board.index) || is_promised() {
            return Window::NONE;
        }
        let window = self.board_window(offer.board).and(self.host_window());
        let wait = if waits { self.policy().schedule.grace } else { Duration::ZERO };
        Window { longest: window.longest.saturating_sub(wait), ..window }
    }

    pub(super) fn board_window(&self, board: &Board) -> Window {
        let reserved = self.reserved_for(board).map_or(Window::ANY, |(_, window)| window);
        self.booked_window(board).and(reserved)
    }

    pub fn is_open(&self, offer: &Offer<'_>) -> bool {
        self.window(offer).admits(self.hold.span())
    }

    /// Returns the offers that are at hand and open for that long. A request that waits for a job to leave one
    /// board starts that much later on them all.
    pub fn open<'o, 'b>(
        &self,
        offers: &'o Offers<'b>,
        wanted: &BoardRequest,
        span: Option<Duration>,
    ) -> Vec<&'o Offer<'b>> {
        let at_hand = offers.eligible(wanted).filter(|it| it.is_at_hand());
        let mut open = Vec::from_iter(at_hand.filter(|it| self.window(it).admits(span)));
        if open.iter().any(|it| it.stops_jobs())
            && open.iter().filter(|it| it.victims().is_empty()).count() < wanted.count as usize
        {
            open.retain(|it| self.window_if(true, it).admits(span));
        }
        open
    }

    /// Refuses a board that the request would keep from Slurm, a booking, or a waiter that is ahead.
    pub fn keep_clear(&self, board: &Board) -> Result<(), Refusal> {
        if board.is_slurms && (!self.hold.preemptible || self.ledger.slurm_job_on(board).is_some())
        {
            return Err(Refusal::Slurms { board: board.index });
        }
        let span = self.hold.span();
        if let Some(next) = self.bookings_on(board).next()
            && !self.booked_window(board).admits(span)
        {
            let starts_in = next.start.since(self.now);
            return Err(Refusal::Booked { board: board.index, by: next.user, starts_in });
        }
        match self.reserved_for(board) {
            Some((waiter, window)) if !window.admits(span) => {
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

    fn booked_window(&self, board: &Board) -> Window {
        let Some(next) = self.bookings_on(board).next() else { return Window::ANY };
        let longest = next.start.since(self.now + self.hold.grace(self.policy()));
        if self.hold.preemptible {
            return if longest.is_zero() { Window::NONE } else { Window::ANY };
        }
        // Whoever has the board up to the booking may use it, and is trusted to be done by then.
        let timed = board.ownership(self.user()).and_then(|own| own.holds.whole_timed());
        let has_it_until_then = self.kind() != HoldKind::Hog
            && !longest.is_zero()
            && timed
                .and_then(|it| it.term.until())
                .is_some_and(|it| it <= next.start + CLOCK_SLACK);
        let is_far = self.now + self.policy().schedule.lead < next.start;
        Window { open_ended: is_far || has_it_until_then, longest }
    }

    /// Returns the waiter, other than the asker, for which jobs are leaving the board.
    fn promised(&self, board: &Board) -> Option<RequestId> {
        let mut others =
            self.promises.iter().filter(|it| Some(it.waiter) != self.hold.request_id());
        others.find(|promise| promise.boards.contains(&board.uuid)).map(|promise| promise.waiter)
    }

    /// Returns the user of the waiter for whom the board is kept from the asker, and what that leaves.
    fn reserved_for(&self, board: &Board) -> Option<(Uid, Window)> {
        // A board stays its owner's to use under a login or a lock, but their own jobs keep their order.
        let binds = |ahead: Uid| {
            !self.is_within_held(board)
                || (ahead == self.user() && self.kind() == HoldKind::Process)
        };
        let claimant = self.claims.and_then(|claims| claims.get(&board.index)).copied();
        let claimant = self.promised(board).map(|waiter| waiter.user).or(claimant);
        if let Some(user) = claimant.filter(|user| binds(*user)) {
            return Some((user, Window::NONE));
        }
        let head = self.head.filter(|head| head.boards.contains(&board.index))?;
        // Only a job is stopped at its end, so nothing else can be relied on to be done in time.
        let longest = match self.kind() {
            HoldKind::Process => head.backfill(self.policy(), self.now),
            _ => Duration::ZERO,
        };
        let window = Window { open_ended: false, longest };
        (!self.hold.preemptible && binds(head.id.user)).then_some((head.id.user, window))
    }

    pub(super) fn open_end(&self) -> Expected {
        let SchedulePolicy { backfill, grace, .. } = self.policy().schedule;
        Expected { at: self.now + backfill + grace, is_known: false }
    }

    /// Returns when the request can expect the board: after what is on it, after a waiter to which it is
    /// promised, and after the bookings that it would run into if it started no earlier than `from`.
    pub fn expected(&self, offer: &Offer<'_>, from: Tick) -> Option<Expected> {
        let (board, grace) = (offer.board, self.policy().schedule.grace);
        let after =
            |end: Option<Tick>| end.map_or(self.open_end(), |end| Expected::at(end.max(self.now)));
        let mut expected = match offer.access {
            Access::Never => return None,
            Access::At(end) => after(Some(end)),
            Access::Later(end) => after(end).and(self.open_end()),
            // An idle owner may come back, and a hold that has just ended may have left work.
            _ => Expected { at: self.now, is_known: offer.is_sure() },
        };
        // Its user may start other work in that share.
        expected.is_known &= !self.lodges(board, offer.part);
        if let Some(waiter) = self.promised(board).and_then(|id| self.ledger.queue.find(id)) {
            expected = expected.and(after(waiter.hold.span().map(|it| self.now + it + 2 * grace)));
        }
        if expected.at.max(from) == self.now && self.unreserved().is_open(offer) {
            return Some(expected);
        }
        let needed = self.hold.needs_clear_for(self.policy());
        for booked in self.bookings_on(board) {
            let start = expected.at.max(from);
            if booked.start < start + needed && booked.end.is_none_or(|end| expected.at < end) {
                expected = expected.and(Expected::at(booked.end?));
            }
        }
        Some(expected)
    }
}
