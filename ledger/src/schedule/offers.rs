//! What each board holds out to a request.
//!
//! Waiters that differ only in how many boards they want, which ones, and for how long, share one look at
//! the boards. So a long queue costs a plan little more than a short one.

use std::cell::OnceCell;
use std::time::Duration;

use common::jobs::{HostSize, JobId};
use common::status::HoldKind;

use super::{Access, Ask, Manner, Rank};
use crate::ledger::Ledger;
use crate::model::*;

pub(crate) struct Offer<'a> {
    pub board: &'a Board,
    /// The request would get this much of it, and add this much to its user's count of boards.
    pub part: Part,
    pub cost: Fraction,
    pub access: Access,
}

impl Offer<'_> {
    /// Returns whether the request could have the board in a moment, were it kept for nobody else.
    pub fn is_at_hand(&self) -> bool {
        matches!(self.access, Access::Now | Access::Soon | Access::Evict(_))
    }

    /// Returns whether that needs no further look at the board or at an owner.
    pub fn is_sure(&self) -> bool {
        self.is_at_hand() && self.access != Access::Soon && !self.takes_from_owner()
    }

    pub fn victims(&self) -> &[Victim] {
        if let Access::Evict(victims) = &self.access { victims } else { &[] }
    }

    pub fn stops_jobs(&self) -> bool {
        self.victims().iter().any(|victim| victim.job().is_some())
    }

    /// Returns whether someone's hold would end or be lent, which takes a new look at them.
    pub fn takes_from_owner(&self) -> bool {
        self.victims().iter().any(|victim| victim.job().is_none())
    }
}

/// What a waiter can expect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Feasibility {
    /// It can be served although nobody gives up a terminal's lock or a hog.
    Satisfiable,
    /// It needs a board that is locked with no end, or is out of service.
    Stalled,
    /// A limit on boards holds it back.
    Limited,
}

/// There is one offer for each board, in the order of their indexes.
pub(crate) struct Offers<'a> {
    pub all: Vec<Offer<'a>>,
    /// So many of them are at hand.
    at_hand: usize,
    /// The windows of those, as [`Ask::may_start`] first found them.
    windows: OnceCell<Vec<Window>>,
}

impl<'a> Offers<'a> {
    pub fn eligible<'o>(&'o self, wanted: &BoardRequest) -> impl Iterator<Item = &'o Offer<'a>> {
        self.all.iter().filter(|offer| wanted.would_do(offer.board))
    }

    /// Returns them as they are if only those turn out to be at hand that `is_sure` picks.
    pub fn counting_on(mut self, is_sure: fn(&Offer<'_>) -> bool) -> Self {
        let doubtful = self.all.iter_mut().filter(|offer| offer.is_at_hand() && !is_sure(offer));
        doubtful.for_each(|offer| offer.access = Access::Later(None));
        self
    }
}

impl<'a> Ask<'a> {
    pub fn offer(&self, board: &'a Board) -> Offer<'a> {
        let part = board.part_for(self.hold);
        let cost = (!self.hold.preemptible).then(|| board.cost_of_part(self.user(), part));
        let cost = cost.unwrap_or(Fraction::NONE);
        Offer { board, part, cost, access: self.access(board, part) }
    }

    pub fn offers(&self) -> Offers<'a> {
        let all = Vec::from_iter(self.boards().map(|board| self.offer(board)));
        Offers {
            at_hand: all.iter().filter(|offer| offer.is_at_hand()).count(),
            all,
            windows: OnceCell::new(),
        }
    }

    /// Ask this as the first, since what the head needs of a limit holds nobody back for long.
    pub fn feasibility(&self, offers: &Offers<'_>, wanted: &BoardRequest) -> Feasibility {
        let (count, room) = (wanted.count as usize, self.room());
        let coming = || offers.eligible(wanted).filter(|offer| offer.access != Access::Never);
        if room < count {
            // Until a user at their limit gives a board up, nothing could be reserved for them.
            let counted =
                self.cheapest(coming().filter(|it| room > 0 || it.is_at_hand()).collect());
            let costly = counted.iter().filter(|it| !it.board.is_owned()).count();
            if counted.len() + room.saturating_sub(costly) < count {
                return Feasibility::Limited;
            }
        }
        match coming().nth(count - 1) {
            None => Feasibility::Stalled,
            Some(_)
                if !self.budgets.is_empty() && self.cheapest(coming().collect()).len() < count =>
            {
                Feasibility::Limited
            }
            Some(_) => Feasibility::Satisfiable,
        }
    }

    /// Counts the boards that the request could have in a moment, if it wanted them for that long.
    pub fn available(
        &self,
        offers: &Offers<'_>,
        wanted: &BoardRequest,
        span: Option<Duration>,
    ) -> usize {
        self.cheapest(self.open(offers, wanted, span)).len()
    }

    /// This is the quick answer for most of a long queue. Ask it of the same offers only with the same plan.
    pub(super) fn may_start(&self, offers: &Offers<'_>, wanted: &BoardRequest) -> bool {
        let (count, span) = (wanted.count as usize, self.hold.span());
        let windows = offers.windows.get_or_init(|| {
            let at_hand = offers.all.iter().filter(|offer| offer.is_at_hand());
            at_hand.map(|offer| self.window(offer)).filter(|window| window.admits_any()).collect()
        });
        count <= windows.len()
            && count <= windows.iter().filter(|window| window.admits(span)).count()
            && self.has_enough(offers, wanted)
    }

    pub(super) fn has_enough(&self, offers: &Offers<'_>, wanted: &BoardRequest) -> bool {
        let count = wanted.count as usize;
        count <= offers.at_hand && count <= self.available(offers, wanted, self.hold.span())
    }

    /// Returns the longest time for which the request could have its boards in a moment.
    pub fn longest(&self, offers: &Offers<'_>, wanted: &BoardRequest) -> Option<Duration> {
        let at_hand = offers.eligible(wanted).filter(|offer| offer.is_at_hand());
        let mut spans = Vec::from_iter(at_hand.map(|offer| self.window(offer).longest));
        spans.sort_by(|one, other| other.cmp(one));
        let mut spans = spans.into_iter().skip(wanted.count as usize - 1);
        spans.find(|span| self.available(offers, wanted, Some(*span)) >= wanted.count as usize)
    }
}

/// What decides an offer, besides the asker's user and rank.
type Likeness = (Size, HostSize, HoldKind, Manner, Option<JobId>, [bool; 5]);

/// Use one of these for each user.
#[derive(Default)]
pub(crate) struct OffersCache<'a>(Vec<(Likeness, Offers<'a>)>);

impl<'a> OffersCache<'a> {
    pub fn of(&mut self, ask: &Ask<'a>) -> &Offers<'a> {
        let (HoldRequest { size, preemptible, .. }, steered) =
            (ask.hold, ask.hold.is_for_programs());
        let flags =
            [*preemptible, ask.is_exclusive, steered, ask.reclaims, ask.rank == Rank::First];
        let likeness = (*size, ask.hold.terms().host, ask.kind(), ask.manner, ask.outranks, flags);
        let at = self.0.iter().position(|(known, _)| *known == likeness).unwrap_or_else(|| {
            self.0.push((likeness, ask.offers()));
            self.0.len() - 1
        });
        &self.0[at].1
    }
}

impl Ledger {
    pub(crate) fn ask_for<'a>(
        &'a self,
        boards: &'a [&'a Board],
        waiter: &'a Waiter,
        rank: Rank,
    ) -> Ask<'a> {
        let outranks = self.seniority_of(waiter);
        Ask { outranks, ..self.ask(boards, &waiter.hold, rank).wanting(&waiter.boards) }
    }
}
