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
    /// 5. A board to [fall back on](Self::fallback).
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
        // A board that the login could only borrow is no better than one that it can have now.
        let is_content = chosen.is_some_and(|board| self.unhindered().open(board).is_ok());
        let is_worth_waiting_for = |board: &Board| {
            self.may_open_soon(board) && !(is_content && self.keep_clear(board).is_err())
        };
        Decision {
            boards: chosen.map(|board| vec![board]).ok_or(Refusal::NONE_FREE),
            provisional: (self.may_spread() || own.is_none())
                && self.boards().any(is_worth_waiting_for),
        }
    }

    /// A login that would get nothing borrows a board that is reserved or booked: one of its user's own,
    /// or else a free one. Failing that, it takes one from a preemptible job.
    pub(super) fn fallback(&self) -> Option<&'a Board> {
        let unhindered = self.unhindered();
        let rank = |board: &'a Board| {
            let is_had = self.already_has(board);
            let is_open = unhindered.open(board).is_ok();
            let may_have = (is_open || self.may_preempt(board))
                && (self.keep_clear(board).is_ok() || self.may_borrow(board))
                && (is_had || (self.policy.max_login_boards > 0 && !self.lacks_room(1)));
            may_have.then_some(((!is_had, !is_open, self.logins_on(board) == 0), board))
        };
        self.boards().filter_map(rank).min_by_key(|(rank, _)| *rank).map(|(_, board)| board)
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
