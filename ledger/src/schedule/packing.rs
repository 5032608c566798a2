//! Choosing boards for a share. Shares are packed, so that whole boards stay free.

use common::status::{HoldKind, State};

use super::{AllocationContext, Decision, Proposal, placement, topology};
use crate::model::*;
use crate::refusal::Refusal;

/// Where a share would go, from the best.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Spot {
    /// It lies in a board or a share that its user has already.
    Own,
    Shared,
    Free,
    /// The board cannot be divided, and goes whole.
    Whole,
    /// Other work of its user's is about to start there.
    Expecting,
}

impl<'a> AllocationContext<'a> {
    /// Returns whether the asker would get only a share of this board.
    pub fn would_share(&self, board: &Board) -> bool {
        !board.part_for(self.hold).size.is_whole()
    }

    /// Returns whether the request would take nothing of the board that its user has not got already.
    pub fn is_within_own(&self, board: &Board) -> bool {
        board.ownership(self.user()).is_some_and(|own| {
            own.is_whole() || {
                let part = board.part_for(self.hold);
                !part.size.is_whole() && board.growth(own.user, part, &|_, _| true) == 0
            }
        })
    }

    /// Returns whether a share that does not name its board may go on this one, if there is room: on a
    /// free or a shared one, or on its user's own while they run nothing there but shares.
    pub(super) fn takes_shares(&self, board: &Board) -> bool {
        let Some(usage) = board.usage().filter(|_| board.script_lock.is_none()) else {
            return false;
        };
        let Some(own) = board.ownership(self.user()) else {
            return board.is_shared() || !usage.occupied;
        };
        let clashes = |held: &Hold| match held.size.is_whole() {
            true => held.is_job() || held.kind() == self.kind(),
            false => held.term.repeats(self.hold.term),
        };
        let is_idle = !usage.occupied
            || (own.holds.has_share() && usage.memory_of(own.user) <= own.shares().footprint());
        !own.holds.iter().any(clashes) && (!own.is_whole() || is_idle)
    }

    /// Returns whether the share would fit once the holds that have just ended are known to have left nothing.
    pub(super) fn has_room_soon(&self, board: &Board) -> bool {
        let stays = |own: &Ownership, part: &Part| {
            let has_just_ended = |ended: &EndedPart| {
                let is_it = |session| own.activity.just_ended.iter().any(|(it, _)| *it == session);
                ended.part == *part && ended.session.is_none_or(is_it)
            };
            let is_held = own.holds.iter().any(|hold| hold.part() == *part);
            is_held
                || !(board.is_leaving(own, self.now) || own.ended_parts.iter().any(has_just_ended))
        };
        board.has_room_for(self.user(), board.part_for(self.hold), &stays)
    }

    fn spot(&self, board: &Board) -> Spot {
        match () {
            _ if !board.is_shared() && placement::expects_work(self, board) => Spot::Expecting,
            _ if self.is_within_own(board) => Spot::Own,
            _ if !self.would_share(board) => Spot::Whole,
            _ if board.is_shared() => Spot::Shared,
            _ => Spot::Free,
        }
    }

    /// Chooses `count` of the boards that are ready. Of shared ones, the fullest come first.
    pub(super) fn pack(
        &self,
        mut ready: Vec<&'a Board>,
        coming: &[&Board],
        count: usize,
    ) -> Decision<'a> {
        ready.sort_by_cached_key(|board| (self.spot(board), board.memory.is_none(), board.room()));
        let mut chosen = Vec::new();
        for alike in ready.chunk_by(|one, other| self.spot(one) == self.spot(other)) {
            match self.spot(alike[0]) {
                Spot::Free => chosen = topology::closest(chosen, alike.to_vec(), count),
                _ => chosen.extend(alike.iter().take(count - chosen.len())),
            }
        }
        // A shared board that is about to have room is worth waiting for, rather than break up a free one.
        let provisional = chosen.iter().any(|board| !board.is_owned())
            && coming.iter().any(|board| board.is_shared());
        Decision { boards: Ok(chosen), provisional }
    }

    /// Proposes to grant the boards that were chosen. A job lies in its user's login's or lock's share only
    /// if it can have none of its own now, since they may be about to use that.
    pub(super) fn propose(&self, want: &Want, hold: &HoldRequest, chosen: Vec<&Board>) -> Proposal {
        let lodges = |board: &&Board| {
            self.kind() == HoldKind::Process
                && board.repeated_by(hold).is_none()
                && Board::share_around(board.part_for(hold), self.kind()).is_some()
        };
        if chosen.iter().any(lodges) {
            let apart = HoldRequest { apart: true, ..hold.clone() };
            if let Ok(boards) = (AllocationContext { hold: &apart, ..*self }).decide(want).boards {
                return self.ledger.propose_grant(&apart, boards);
            }
        }
        self.ledger.propose_grant(hold, chosen)
    }

    pub(super) fn propose_for(&self, waiter: &Waiter, chosen: Vec<&Board>) -> Proposal {
        self.propose(&Want::Any(waiter.boards.clone()), &waiter.hold_at(self.now), chosen)
    }

    /// A login that is to have a share gets the first of these that there is:
    ///
    /// 1. What its user's other logins have, or what they have locked.
    /// 2. A share of the shared board that has the most room.
    /// 3. A share of a free board, or else the whole of one that cannot hold the share.
    pub(super) fn for_share_login(&self) -> Decision<'a> {
        let repeated = self.boards().find(|board| self.is_repeat(board));
        let best = || self.best_for_share_login(self.boards());
        let chosen = repeated.or_else(best);
        if chosen.is_none() && self.lacks_room(1) {
            return self.over_limit();
        }
        let is_worth_waiting_for = |board: &Board| {
            self.may_open_soon(board)
                && chosen.is_none_or(|it| {
                    !it.is_owned() && board.is_shared() && self.keep_clear(board).is_ok()
                })
        };
        Decision {
            boards: chosen.map(|board| vec![board]).ok_or(Refusal::NONE_FREE),
            provisional: self.boards().any(is_worth_waiting_for),
        }
    }

    pub(super) fn best_for_share_login(
        &self,
        boards: impl Iterator<Item = &'a Board>,
    ) -> Option<&'a Board> {
        let rank = |board: &'a Board| {
            let is_for_logins = |own: &Ownership| {
                own.holds.logins() > 0
                    || own.holds.first_standing().is_some()
                    || own.holds.oldest(HoldKind::Process).is_none()
            };
            let spot = match board.ownership(self.user()) {
                Some(own)
                    if self.is_within_own(board) && (board.is_shared() || is_for_logins(own)) =>
                {
                    Spot::Own
                }
                // A job has it whole, which the login would get in the way of.
                Some(own) if own.is_whole() => Spot::Expecting,
                _ if board.state() == State::Busy => Spot::Expecting,
                _ => self.spot(board),
            };
            let is_allowed = self.already_has(board)
                || (self.policy.max_login_boards > 0 && !self.lacks_room(1));
            let room = if spot == Spot::Shared { board.room() } else { 0 };
            (is_allowed && self.open(board).is_ok())
                .then_some(((spot, std::cmp::Reverse(room)), board))
        };
        boards.filter_map(rank).min_by_key(|(rank, _)| *rank).map(|(_, board)| board)
    }
}
