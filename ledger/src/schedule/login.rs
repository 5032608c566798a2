//! Which board a login gets.

use common::status::{HoldKind, State};

use super::{AllocationContext, Decision};
use crate::model::Board;
use crate::refusal::Refusal;

impl<'a> AllocationContext<'a> {
    /// A login gets the first of these that there is:
    ///
    /// 1. The board that it already has, if it is asking again.
    /// 2. A board that lingers for its user, or that only their processes use.
    /// 3. A free board, unless its user's logins have `login.max_boards`, or it is the last free board
    ///    and its user has one to share.
    /// 4. A board that its user holds: that of their oldest login, if they have one.
    pub(super) fn for_login(&self) -> Decision<'a> {
        let open = |state: State| {
            self.boards().filter(move |board| {
                board.state() == state
                    && self.open(board).is_ok()
                    && (self.already_has(board) || !self.lacks_room(1))
            })
        };
        let repeated = self.boards().filter(|board| self.is_repeat(board));
        if let Some(board) = repeated.chain(open(State::Lingering)).chain(open(State::Busy)).next()
        {
            return Decision::give(vec![board]);
        }

        // Only boards that the login could share count as the user's: a lost one is no use to it.
        let oldest_login = |board: &Board| board.oldest_hold(HoldKind::Login).map(|hold| hold.id);
        let with_logins = open(State::Held).filter_map(oldest_login).count();
        let own = open(State::Held).min_by_key(|board| {
            let login = oldest_login(board);
            (login.is_none(), login)
        });
        if own.is_none() && self.lacks_room(1) {
            return self.over_limit();
        }
        let may_spread = with_logins < self.policy.max_login_boards as usize && !self.lacks_room(1);
        let left_for_others = usize::from(own.is_some());
        if may_spread && open(State::Free).count() > left_for_others {
            return Decision::give(open(State::Free).take(1).collect());
        }
        Decision {
            boards: own.map(|board| vec![board]).ok_or(Refusal::NONE_FREE),
            provisional: (may_spread || own.is_none())
                && self.boards().any(|board| self.may_open_soon(board)),
        }
    }
}
