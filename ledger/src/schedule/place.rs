//! Which boards a request gets, of those that are offered, and who must leave them.

use common::status::HoldKind;

use super::{Access, Ask, Offer, Offers};
use crate::model::*;

/// What would be done now. Deciding changes nothing.
pub(crate) struct Decision<'a> {
    pub boards: Result<Vec<&'a Board>, Refusal>,
    /// These leave those boards, or would once the awaited ones have come.
    pub victims: Vec<(&'a Board, Victim)>,
    /// The request counts on these boards, and asking again in a moment may get a better answer.
    pub awaited: Vec<&'a Board>,
}

impl<'a> Decision<'a> {
    pub fn of(boards: Result<Vec<&'a Board>, Refusal>) -> Self {
        Decision { boards, victims: Vec::new(), awaited: Vec::new() }
    }

    pub fn is_provisional(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn stops_jobs(&self) -> bool {
        self.victims.iter().any(|(_, victim)| victim.job().is_some())
    }

    /// Returns the boards whose owners must be looked at again before the request can have them.
    pub fn doubtful(&self) -> Vec<Uuid> {
        let owned = self.victims.iter().filter(|(_, victim)| victim.job().is_none());
        owned.filter(|_| self.boards.is_err()).map(|(board, _)| board.uuid.clone()).collect()
    }
}

pub(super) fn boards_of<'a>(offers: &[&Offer<'a>]) -> Vec<&'a Board> {
    offers.iter().map(|offer| offer.board).collect()
}

impl<'a> Ask<'a> {
    pub fn decide(&self, want: &Want) -> Decision<'a> {
        match want {
            Want::Login => self.within_hold_cap(self.for_login()),
            Want::Board(uuid) => match self.boards().find(|board| board.uuid == *uuid) {
                Some(board) => self.clone().naming_one().decide_named(board),
                None => Decision::of(Err(Refusal::NONE_FREE)),
            },
            Want::Any(wanted) => {
                let ask = self.clone().wanting(wanted);
                ask.place(&ask.offers(), wanted)
            }
        }
    }

    /// Returns whether a write to the board's `lock` would get it, with nobody giving way.
    pub fn could_lock(&self, board: &'a Board) -> bool {
        let decision = self.clone().naming_one().decide_named(board);
        decision.boards.is_ok() && decision.victims.is_empty()
    }

    fn decide_named(&self, board: &'a Board) -> Decision<'a> {
        let offer = self.offer(board);
        let decision = match self.refusal_of_named(&offer) {
            None => Decision::of(Ok(vec![board])),
            Some(refusal) if refusal.is_about_user() => self.at_limit(),
            Some(refusal)
                if offer.is_at_hand()
                    && self.is_open(&offer)
                    && self.refuse_size(board).is_none() =>
            {
                if self.within_limits(&[&offer]) {
                    self.take(&[&offer], refusal)
                } else {
                    self.at_limit()
                }
            }
            Some(refusal) => Decision::of(Err(refusal)),
        };
        self.within_hold_cap(decision)
    }

    /// Says why a board that is asked for by name cannot be had at once.
    fn refusal_of_named(&self, offer: &Offer<'_>) -> Option<Refusal> {
        let board = offer.board;
        let is_same =
            |held: &Hold| held.size == offer.part.size && self.hold.term.until().is_none();
        match self.fits_now(board).and_then(|()| self.keep_clear(board)) {
            Err(refusal @ Refusal::AlreadyLocked { .. }) => Some(refusal),
            _ if self.refuse_size(board).is_some() => self.refuse_size(board),
            // A repeat that only confirms is harmless anywhere. A new end or size needs a board in service.
            _ if board.repeated_by(self.hold).is_some_and(is_same) => None,
            Ok(()) => (!self.within_limits(&[offer])).then(|| self.over_limit()),
            Err(refusal) => Some(refusal),
        }
    }

    /// Refuses a share that the board could never hold, and more of it for a process that has a share.
    fn refuse_size(&self, board: &Board) -> Option<Refusal> {
        let wanted = self.hold.size.share().filter(|_| self.kind() != HoldKind::Login);
        if let Some((wanted, memory)) = wanted.filter(|it| !board.could_hold(*it)).zip(board.memory)
        {
            return Some(Refusal::ShareTooLarge { wanted, most: memory.largest_share() });
        }
        let held =
            board.repeated_by(self.hold).filter(|it| it.is_job() && it.size < self.hold.size);
        held.map(|_| Refusal::FixedShare { board: board.index })
    }

    pub fn place(&self, offers: &Offers<'a>, wanted: &BoardRequest) -> Decision<'a> {
        self.with_host_victims(self.place_on_boards(offers, wanted))
    }

    /// The request gets boards that are ready. Failing that it waits for those that are changing hands, and
    /// only failing that does anyone give way.
    fn place_on_boards(&self, offers: &Offers<'a>, wanted: &BoardRequest) -> Decision<'a> {
        let count = wanted.count as usize;
        let is_answered = |board: &&Board| {
            let holds = board.holds_of(self.user());
            self.hold.token.is_some_and(|token| holds.iter().any(|hold| hold.answers(token)))
        };
        let earlier = Vec::from_iter(self.boards().filter(is_answered));
        if !earlier.is_empty() {
            return Decision::of(Ok(earlier));
        }
        let unfit = |offer: &Offer<'a>| wanted.named.then(|| self.refuse_size(offer.board))?;
        if let Some(refusal) = offers.eligible(wanted).find_map(unfit) {
            return Decision::of(Err(refusal));
        }
        let open = self.open(offers, wanted, self.hold.span());
        let with = |is_it: fn(&Access) -> bool| {
            Vec::from_iter(open.iter().copied().filter(|it| is_it(&it.access)))
        };
        let (ready, coming) = (with(|it| *it == Access::Now), with(|it| *it == Access::Soon));
        if self.cheapest(ready.clone()).len() >= count {
            return self.within_hold_cap(self.choose(wanted, ready, &coming));
        }
        let too_few = Refusal::TooFew { wanted: wanted.count, available: ready.len() as u32 };
        let mut named = offers.eligible(wanted).filter(|_| wanted.named);
        let refusal = named.find_map(|offer| self.refusal_of_named(offer)).unwrap_or(too_few);
        let mut sure = self.cheapest([ready.clone(), coming].concat());
        sure.truncate(count);
        let chosen = self.with_evictions(sure, with(|it| matches!(it, Access::Evict(_))), count);
        let had = ready.iter().filter(|offer| offer.cost == Fraction::NONE).count();
        match chosen.len() == count {
            true => self.within_hold_cap(self.take(&chosen, refusal)),
            false if ready.len() >= count || count - had > self.room() => self.at_limit(),
            false => Decision::of(Err(refusal)),
        }
    }

    /// Takes boards that are at hand. It waits, with that refusal, while one is changing hands or its owner has
    /// yet to be looked at again, so that nobody gives way for a request that does not start.
    pub fn take(&self, chosen: &[&Offer<'a>], refusal: Refusal) -> Decision<'a> {
        let is_sure = |offer: &&Offer<'_>| match offer.access {
            Access::Evict(_) => {
                !offer.board.is_changing_hands(self.now)
                    && (!offer.takes_from_owner() || offer.board.is_confirmed_idle(self.now))
            }
            _ => offer.access == Access::Now,
        };
        let victims =
            chosen.iter().flat_map(|it| it.victims().iter().map(|victim| (it.board, *victim)));
        let (victims, boards) = (victims.collect(), boards_of(chosen));
        match chosen.iter().all(is_sure) {
            true => Decision { victims, ..Decision::of(Ok(boards)) },
            false => Decision { boards: Err(refusal), victims, awaited: boards },
        }
    }

    /// Refuses for the limit on boards. That may pass while one of the asker's is changing hands.
    pub(super) fn at_limit(&self) -> Decision<'a> {
        let own = self.boards().filter(|board| board.counts_against(self.user()));
        let awaited = own.filter(|board| board.is_changing_hands(self.now)).collect();
        Decision { awaited, ..Decision::of(Err(self.over_limit())) }
    }

    fn within_hold_cap(&self, decision: Decision<'a>) -> Decision<'a> {
        let Ok(chosen) = &decision.boards else { return decision };
        let held: usize = self.boards().map(|board| board.holds_of(self.user()).len()).sum();
        let new = chosen.iter().filter(|board| !self.is_repeat(board)).count();
        if held + new > MAX_HOLDS {
            Decision::of(Err(Refusal::too_many("holds")))
        } else {
            decision
        }
    }
}
