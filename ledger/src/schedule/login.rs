//! Which board a login gets.

use common::status::{HoldKind, State};

use super::{AllocationContext, Decision};
use crate::model::{Board, Hold};
use crate::refusal::Refusal;

impl<'a> AllocationContext<'a> {
    /// A login gets the first of these that there is:
    ///
    /// 1. The board that it already has, if it is asking again.
    /// 2. A board with a standing hold of its user's, or that lingers for them, with no work and no login on it.
    /// 3. A free board, as far as [`may_take_free_board`](Self::may_take_free_board) allows.
    /// 4. A board that its user has: of those with logins, the one with the fewest.
    /// 5. A board [beside a preemptible job](Self::fallback).
    pub(super) fn for_login(&self) -> Decision<'a> {
        let repeated = self.boards().filter(|board| self.is_repeat(board));
        let locked = (self.open_in(State::Held).chain(self.open_in(State::Shared)))
            .filter(|it| self.has_standing_hold(it) && self.logins_on(it) == 0);
        let unused = locked.chain(self.open_in(State::Lingering)).filter(|it| !self.is_at_work(it));
        if let Some(board) = repeated.chain(unused).next() {
            return Decision::give(vec![board]);
        }
        let own = self.own_boards().min_by_key(|board| {
            let oldest = board.oldest_hold(HoldKind::Login).map(|hold| hold.id);
            (oldest.is_none(), self.logins_on(board), oldest)
        });
        if own.is_none() && self.lacks_room(1) && self.fallback().is_none() {
            return self.over_limit();
        }
        if self.may_take_free_board() {
            return Decision::give(self.open_in(State::Free).take(1).collect());
        }
        let chosen = own.or_else(|| self.fallback());
        let is_worth_waiting_for =
            |board: &Board| self.may_open_soon(board) && self.keep_clear(board).is_ok();
        Decision {
            boards: chosen.map(|board| vec![board]).ok_or(Refusal::NONE_FREE),
            provisional: (self.may_spread() || own.is_none())
                && self.boards().any(is_worth_waiting_for),
        }
    }

    /// A login that would get nothing becomes the owner of a board that a preemptible job has whole. The
    /// job stays there as the borrower.
    fn fallback(&self) -> Option<&'a Board> {
        let may_have = |board: &&Board| {
            !board.is_shared()
                && self.may_preempt(board)
                && self.keep_clear(board).is_ok()
                && (self.already_has(board)
                    || (self.policy.max_login_boards > 0 && !self.lacks_room(1)))
        };
        let rank = |board: &&Board| (!self.already_has(board), self.logins_on(board) == 0);
        self.boards().filter(may_have).min_by_key(rank)
    }

    /// The last free board is left for someone who has none.
    pub(super) fn may_take_free_board(&self) -> bool {
        let left_for_others = usize::from(self.own_boards().next().is_some());
        self.may_spread() && self.open_in(State::Free).count() > left_for_others
    }

    /// A user's logins spread over `login.max_boards`. Boards with a standing hold, or that earlier
    /// logins have left work on, count too. Those that only have a job or a terminal's lock do not.
    pub(super) fn may_spread(&self) -> bool {
        let counts = |board: &&Board| {
            !board.has_holds() || self.logins_on(board) > 0 || self.has_standing_hold(board)
        };
        self.own_boards().filter(counts).count() < self.policy.max_login_boards as usize
            && !self.lacks_room(1)
    }

    /// Returns the boards that the login could share. A lost one is no use to it, and is not among them.
    fn own_boards(&self) -> impl Iterator<Item = &'a Board> {
        [State::Lingering, State::Busy, State::Held, State::Shared]
            .into_iter()
            .flat_map(|state| self.open_in(state))
    }

    fn open_in(&self, state: State) -> impl Iterator<Item = &'a Board> {
        self.boards().filter(move |board| {
            board.state() == state
                && self.open(board).is_ok()
                && (self.already_has(board) || !self.lacks_room(1))
        })
    }

    fn logins_on(&self, board: &Board) -> usize {
        board.ownership(self.user()).map_or(0, |own| own.holds.logins())
    }

    fn has_standing_hold(&self, board: &Board) -> bool {
        board.ownership(self.user()).is_some_and(|own| own.holds.first_standing().is_some())
    }

    fn is_at_work(&self, board: &Board) -> bool {
        board.usage().is_some_and(|usage| usage.includes_work_of(self.user()))
            || board.holds_of(self.user()).iter().any(Hold::is_job)
            || board.ownership(self.user()).is_some_and(|own| own.has_work_off_board(self.now))
    }
}
