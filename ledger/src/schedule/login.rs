//! Which board a login gets.

use std::cmp::Reverse;

use common::status::{HoldKind, State};

use super::preference::Spot;
use super::{Access, Ask, Decision, Offer, Offers};
use crate::model::*;

impl<'a> Ask<'a> {
    /// A login that asks again gets the board that it has. One that finds nothing ready becomes the owner of a
    /// board that a preemptible job has whole, or else has one reclaimed. It stops no job.
    pub(super) fn for_login(&self) -> Decision<'a> {
        if let Some(board) = self.boards().find(|board| self.is_repeat(board)) {
            return Decision::of(Ok(vec![board]));
        }
        let offers = self.offers();
        let with = |is_it: fn(&Access) -> bool| self.open_to_login(&offers, is_it);
        let (ready, mut coming) = (with(|it| *it == Access::Now), with(|it| *it == Access::Soon));
        let best = match self.hold.size {
            Size::Whole => self.best_for_login(&ready),
            Size::Mebibytes(_) => self.best_for_share_login(&ready),
        };
        coming.retain(|offer| match (best, self.hold.size) {
            (None, _) => true,
            (Some(best), Size::Whole) => {
                best.state() != State::Free
                    && !self.is_kept_for_login(best)
                    && self.may_spread(&ready)
            }
            (Some(best), Size::Mebibytes(_)) => !best.is_owned() && offer.board.is_shared(),
        });
        let awaited = coming.iter().map(|offer| offer.board).collect();
        if best.is_some() || !coming.is_empty() {
            let boards = best.map(|board| vec![board]).ok_or(Refusal::NONE_FREE);
            return Decision { awaited, ..Decision::of(boards) };
        }
        let mut taken = with(|it| matches!(it, Access::Evict(_)));
        taken.retain(|it| !it.stops_jobs() || (it.part.size.is_whole() && !it.board.is_shared()));
        let own = taken.iter().filter(|it| self.owns(it.board) && !it.takes_from_owner());
        let own = own.copied().min_by_key(|offer| self.logins_on(offer.board) == 0);
        let chosen = self.with_evictions(Vec::from_iter(own), taken, 1);
        match chosen.is_empty() {
            true if self.room() == 0 => self.at_limit(),
            true => Decision::of(Err(Refusal::NONE_FREE)),
            false => {
                let mut decision = self.take(&chosen, Refusal::NONE_FREE);
                decision.victims.retain(|(_, victim)| victim.job().is_none());
                decision
            }
        }
    }

    /// With `login.max_boards = 0`, a login only joins what its user has.
    pub(super) fn open_to_login<'o>(
        &self,
        offers: &'o Offers<'a>,
        is_it: fn(&Access) -> bool,
    ) -> Vec<&'o Offer<'a>> {
        let is_allowed = |offer: &&Offer<'_>| {
            is_it(&offer.access)
                && self.is_open(offer)
                && self.within_limits(&[offer])
                && (self.policy().max_login_boards > 0 || offer.board.counts_against(self.user()))
        };
        offers.all.iter().filter(is_allowed).collect()
    }

    /// A login gets the first of these that there is:
    ///
    /// 1. A board [that is kept for it](Self::is_kept_for_login).
    /// 2. A free board, as far as [`may_take_free_board`](Self::may_take_free_board) allows.
    /// 3. A board that its user has: of those with logins, the one with the fewest.
    fn best_for_login(&self, ready: &[&Offer<'a>]) -> Option<&'a Board> {
        let boards = || ready.iter().map(|offer| offer.board);
        let kept =
            boards().filter(|it| self.is_kept_for_login(it)).min_by_key(|it| !it.has_holds());
        let free = boards()
            .find(|it| it.state() == State::Free)
            .filter(|_| self.may_take_free_board(ready));
        kept.or(free).or_else(|| {
            boards().filter(|board| board.state() != State::Free).min_by_key(|board| {
                let oldest = board.oldest_hold(HoldKind::Login).map(|hold| hold.id);
                (
                    oldest.is_none(),
                    self.logins_on(board),
                    oldest,
                    board.has_holds(),
                    !board.is_owned(),
                )
            })
        })
    }

    /// Returns whether the board has a standing hold of the user's or lingers for them, and has no work and
    /// no login of theirs.
    fn is_kept_for_login(&self, board: &Board) -> bool {
        board.ownership(self.user()).is_some_and(|own| {
            (!board.has_holds()
                || (own.holds.first_standing().is_some() && own.holds.logins() == 0))
                && !board.usage().is_some_and(|usage| usage.includes_work_of(self.user()))
                && own.holds.oldest(HoldKind::Process).is_none()
                && !own.has_work_off_board(self.now)
        })
    }

    /// The last free board is left for someone who has none.
    pub(super) fn may_take_free_board(&self, ready: &[&Offer<'a>]) -> bool {
        let free = ready.iter().filter(|offer| offer.board.state() == State::Free).count();
        self.may_spread(ready) && free > usize::from(free < ready.len())
    }

    /// A user's logins spread over `login.max_boards`. Boards with a standing hold, or that earlier
    /// logins have left work on, count too. Those that only have a job or a terminal's lock do not.
    pub(super) fn may_spread(&self, ready: &[&Offer<'a>]) -> bool {
        let counts = |board: &&Board| {
            let is_standing =
                board.ownership(self.user()).is_some_and(|it| it.holds.first_standing().is_some());
            board.state() != State::Free
                && (!board.has_holds() || self.logins_on(board) > 0 || is_standing)
        };
        let own = ready.iter().map(|offer| offer.board).filter(counts);
        own.count() < self.policy().max_login_boards as usize && self.room() > 0
    }

    fn logins_on(&self, board: &Board) -> usize {
        board.ownership(self.user()).map_or(0, |own| own.holds.logins())
    }

    /// A login that is to have a share gets the first of these that there is:
    ///
    /// 1. What its user's other logins have, or what they have locked.
    /// 2. A share of the shared board that has the most room.
    /// 3. A share of a free board, or else the whole of one that cannot hold the share.
    pub(super) fn best_for_share_login(&self, ready: &[&Offer<'a>]) -> Option<&'a Board> {
        let rank = |offer @ &&Offer { board, .. }: &&Offer<'a>| {
            let is_for_logins = |own: &Ownership| {
                own.holds.logins() > 0
                    || own.holds.first_standing().is_some()
                    || own.holds.oldest(HoldKind::Process).is_none()
            };
            let spot = match board.ownership(self.user()) {
                Some(own) if own.is_whole() && !is_for_logins(own) => Spot::Expecting,
                _ if board.state() == State::Busy => Spot::Expecting,
                _ => self.spot(offer),
            };
            (spot, Reverse(if spot == Spot::Shared { board.room() } else { 0 }))
        };
        ready.iter().copied().min_by_key(rank).map(|offer| offer.board)
    }
}
