//! The plan: what is kept for whom, as it follows from the present state.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use common::{Index, Uid};

use super::{BookingId, Fraction, Policy, RequestId, Tick};

/// A job may be backfilled although it ends this much too late. Two jobs of 30 minutes then fit beside one of an
/// hour, for all the time that their board takes to change hands.
pub(crate) const HAND_OVER: Duration = Duration::from_millis(500);

/// None of this is stored.
#[derive(Debug, Clone, Default)]
pub(crate) struct Plan {
    /// The users who wait, in their order.
    pub order: Vec<Uid>,
    pub head: Option<Head>,
    /// These boards are for waiters of these users, who start as soon as the rest have changed hands.
    pub claims: BTreeMap<Index, Uid>,
    /// Waiters that could start are held back until then at the latest.
    pub held_back_until: Option<Tick>,
    /// A waiter would start, were it not for the reservation.
    pub is_anyone_kept_off: bool,
    /// What is booked on each board and has yet to be given it, the earliest first.
    pub booked: BTreeMap<Index, Vec<BookedSpan>>,
    /// The plan is known to change at this time.
    pub due: Option<Tick>,
    pub made_at: Tick,
    /// So many plans have been made because something had changed.
    pub changes: u64,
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

/// The first waiter that can be served although nobody unlocks a board.
#[derive(Debug, Clone)]
pub(crate) struct Head {
    pub id: RequestId,
    /// It counts on these boards. Where ends are unknown they are more than it needs, since any of them
    /// may be the first to come free.
    pub boards: BTreeSet<Index>,
    /// Those of them that it could not have in a moment.
    pub awaited: BTreeSet<Index>,
    /// This is false during a pause.
    pub reserves: bool,
    /// It has gathered a board or keeps someone off one, and so no change of order displaces it.
    pub has_gathered: bool,
    /// It still waits for something that was in its way when it reserved.
    pub is_held_up: bool,
    /// It cannot be expected to start before this. It is `None` while that depends on an open end.
    pub expected_start: Option<Tick>,
    pub latest_start: Option<Tick>,
    /// This is the earliest that `latest_start` has been.
    pub promised: Option<Tick>,
    /// It needs this many boards beyond those that its user has.
    pub needs: Fraction,
    /// It needs this much of the host. While it lacks that for longer than boards, it reserves no board.
    pub host: common::jobs::HostSize,
    pub lacks_host: bool,
}

impl Head {
    /// Returns the longest time limit with which a job may start on a reserved board.
    pub fn backfill(&self, policy: &Policy, now: Tick) -> Duration {
        let until = |start: Tick| (start + HAND_OVER).since(now + policy.schedule.grace);
        let open = if self.is_held_up { policy.schedule.backfill } else { Duration::ZERO };
        let longest = self.expected_start.map_or(open, until);
        self.promised.or(self.latest_start).map_or(longest, |latest| longest.min(until(latest)))
    }
}

/// The backfill window of one board.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Window {
    /// A request that does not say how long it needs the board may have it.
    pub open_ended: bool,
    /// One that does say may have it for this long.
    pub longest: Duration,
}

impl Window {
    pub const ANY: Window = Window { open_ended: true, longest: Duration::MAX };
    pub const NONE: Window = Window { open_ended: false, longest: Duration::ZERO };

    pub fn admits(self, span: Option<Duration>) -> bool {
        span.map_or(self.open_ended, |span| !self.longest.is_zero() && span <= self.longest)
    }

    pub fn admits_any(self) -> bool {
        self != Window::NONE
    }

    pub fn and(self, other: Window) -> Window {
        let open_ended = self.open_ended && other.open_ended;
        Window { open_ended, longest: self.longest.min(other.longest) }
    }
}
