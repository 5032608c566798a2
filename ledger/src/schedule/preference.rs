//! Which boards are best, when more would do than are wanted.

use common::status::HoldKind;

use super::place::boards_of;
use super::tenants::Loss;
use super::{Ask, Decision, Manner, Offer, topology};
use crate::model::*;

/// Where a hold would go, from the best.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Spot {
    /// It lies in a board or a share that its user has already, and does not use.
    Own,
    /// Shares are packed, so that whole boards stay free.
    Shared,
    Free,
    /// The board is shared and at full load, and free ones can be spared.
    Loaded,
    /// The board cannot be divided, and goes whole.
    Whole,
    /// Other work of its user's is about to start there.
    Expecting,
    /// Their work is there, and the request allows that.
    Used,
}

impl<'a> Ask<'a> {
    pub(super) fn spot(&self, &Offer { board, part, .. }: &Offer<'_>) -> Spot {
        let is_whole = self.hold.size.is_whole();
        match () {
            _ if (is_whole || !board.is_shared()) && self.expects_work(board) => Spot::Expecting,
            _ if (is_whole && self.owns(board)) || self.is_within_own(board) => Spot::Own,
            _ if !is_whole && part.size.is_whole() => Spot::Whole,
            _ if board.is_shared() => Spot::Shared,
            _ => Spot::Free,
        }
    }

    /// Returns whether the asker has other work that is not on this board of theirs yet, and may be soon. A
    /// login always may, to a request that comes from outside it.
    fn expects_work(&self, board: &Board) -> bool {
        let is_outside = self.hold.is_for_programs() || self.hold.term == Term::Submitted;
        let own = board.ownership(self.user()).filter(|_| self.kind() == HoldKind::Process);
        own.is_some_and(|own| {
            own.presence.is_starting_work(self.now)
                || (is_outside && own.holds.logins() > 0 && own.holds.first_standing().is_none())
        })
    }

    /// Returns whether this is a job's share, nobody else waits, and it would not take the last free board.
    fn may_spread_share(&self, count: usize, ready: &[&Offer<'a>]) -> bool {
        (self.hold.is_for_cgroup() || self.hold.term == Term::Submitted)
            && !self.hold.size.is_whole()
            && ready.iter().filter(|offer| self.spot(offer) == Spot::Free).count() > count
            && self.ledger.queue.waiters().all(|waiter| Some(waiter.id) == self.hold.request_id())
    }

    /// Chooses among boards that are ready, of which the limits allow enough. Of shared ones the fullest come
    /// first, of used ones the least used, and of whole ones those that are closest to each other.
    pub(super) fn choose(
        &self,
        wanted: &BoardRequest,
        ready: Vec<&Offer<'a>>,
        coming: &[&Offer<'a>],
    ) -> Decision<'a> {
        let (count, apart) = (wanted.count as usize, Ask { manner: Manner::Apart, ..self.clone() });
        let is_loaded = |offer: &Offer<'_>| {
            self.spot(offer) == Spot::Shared
                && offer.board.usage().is_some_and(|it| it.is_at_full_load)
        };
        let spreads = self.may_spread_share(count, &ready);
        let rank = |offer: &Offer<'_>| match offer.board {
            board if wanted.least_used && apart.fits_now(board).is_err() => {
                (Spot::Used, board.usage().map(|it| it.memory_used), board.hold_count() as u64)
            }
            _ if self.hold.size.is_whole() => (self.spot(offer), None, 0),
            board if spreads && is_loaded(offer) => (Spot::Loaded, None, board.room()),
            board => (self.spot(offer), board.memory.is_none().then_some(0), board.room()),
        };
        let mut ranked = Vec::from_iter(ready.iter().map(|offer| (rank(offer), *offer)));
        ranked.sort_by_key(|(rank, _)| *rank);
        let mut chosen: Vec<&Offer<'a>> = Vec::new();
        for alike in ranked.chunk_by(|one, other| one.0.0 == other.0.0) {
            let (spot, offers) = (alike[0].0.0, Vec::from_iter(alike.iter().map(|it| it.1)));
            let mut more = self.affordable(chosen.clone(), offers.clone());
            more.truncate(count);
            if spot == Spot::Free || (self.hold.size.is_whole() && spot != Spot::Used) {
                let close = topology::closest(boards_of(&chosen), boards_of(&offers), more.len());
                more = ready.clone();
                more.retain(|offer| close.iter().any(|board| board.index == offer.board.index));
            }
            chosen = more;
        }
        if chosen.len() < count || !self.within_limits(&chosen) {
            chosen = self.cheapest(ready);
            chosen.truncate(count);
        }
        // Rather than break up a free board, it waits a moment for one of its user's own or a shared one.
        let is_better = |offer: &&&Offer<'_>| match self.hold.size {
            Size::Whole => self.owns(offer.board) && offer.board.has_holds(),
            Size::Mebibytes(_) => offer.board.is_shared() && !(spreads && is_loaded(offer)),
        };
        let spills = chosen.iter().any(|offer| match self.hold.size {
            Size::Whole => rank(offer).0 != Spot::Own,
            Size::Mebibytes(_) => !offer.board.is_owned(),
        });
        let better = Vec::from_iter(coming.iter().filter(is_better).filter(|_| spills).copied());
        let awaited = better.iter().chain(&chosen).take(if better.is_empty() { 0 } else { count });
        Decision {
            awaited: awaited.map(|it| it.board).collect(),
            ..Decision::of(Ok(boards_of(&chosen)))
        }
    }

    /// Adds boards on which someone gives way, until there are `count` or the limits allow no more.
    pub(super) fn with_evictions<'o>(
        &self,
        sure: Vec<&'o Offer<'a>>,
        candidates: Vec<&'o Offer<'a>>,
        count: usize,
    ) -> Vec<&'o Offer<'a>> {
        let chosen = self.cheapest_victims(sure.clone(), candidates.clone(), count);
        if chosen.len() < count {
            // A share counts for less on a larger board, whose victims may have more to lose.
            let mut cheapest = self.cheapest([sure, candidates].concat());
            cheapest.truncate(count);
            return cheapest;
        }
        // The last job to be picked may free enough boards to spare some of the others.
        let last = chosen[sure.len()..].last().map(|offer| offer.victims());
        let is_its =
            |offer: &&Offer<'_>| !offer.takes_from_owner() && Some(offer.victims()) == last;
        let others = chosen[sure.len()..].iter().copied().filter(|offer| !is_its(offer));
        let mut better = self.affordable(sure, candidates.into_iter().filter(is_its).chain(others));
        better.truncate(count);
        if better.len() < chosen.len() { chosen } else { better }
    }

    /// Preemptible jobs go first: those whose [`Loss`] is least.
    /// Owners who have only a prompt go before those with a program. Then users' second login boards go
    /// first, and their only ones last. Among equals, the board that has been idle longest goes.
    fn cheapest_victims<'o>(
        &self,
        mut chosen: Vec<&'o Offer<'a>>,
        mut candidates: Vec<&'o Offer<'a>>,
        count: usize,
    ) -> Vec<&'o Offer<'a>> {
        while chosen.len() < count && chosen.len() + candidates.len() >= count {
            let login_rank = |board: &Board| {
                let login = board.oldest_hold(HoldKind::Login)?;
                let is_left = |it: &&Board| {
                    it.index != board.index
                        && chosen.iter().all(|gone| gone.board.index != it.index)
                };
                let other_logins = (self.boards().filter(is_left))
                    .filter_map(|it| it.ownership(login.user)?.holds.oldest(HoldKind::Login));
                Some(u8::from(login.id < other_logins.map(|hold| hold.id).min()?))
            };
            let loss = |at: &usize| {
                let offer @ &Offer { board, .. } = candidates[*at];
                let jobs = offer.victims().iter().filter_map(|it| self.ledger.job(it.job()?));
                (
                    offer.takes_from_owner(),
                    jobs.map(|job| Loss::of(job, self.now)).max(),
                    board.ownerships.iter().any(|own| own.presence.has_program),
                    login_rank(board).unwrap_or(2),
                    board.idle_since(),
                )
            };
            let next = (0..candidates.len()).min_by_key(loss).map(|at| candidates.remove(at));
            chosen = self.affordable(chosen, next);
        }
        chosen
    }
}
