//! A login that has lost its board, or got none, gets one when one is free and no waiter has a use for it.

use std::collections::BTreeSet;

use common::status::{HoldKind, State};

use super::{Access, Ask, Offer, Proposal, Rank};
use crate::ledger::Ledger;
use crate::model::*;

impl Ledger {
    /// Proposes to remember a login that has just been refused a board.
    pub fn propose_boardless(&self, hold: &HoldRequest) -> Option<Proposal> {
        let id = hold.login_id().filter(|id| self.boardless.of(id.user).count() < MAX_HOLDS)?;
        Some(Proposal::boardless(id, BoardlessLogin { hold: hold.clone(), lost: None }))
    }

    /// Proposes to give the next such login a board. Those whose old board is to be had come first, and
    /// otherwise those that began earliest.
    pub(super) fn next_boardless_login(&self) -> Option<Proposal> {
        self.boardless.0.first_key_value()?;
        let (boards, now) = (self.boards_by_index(), self.now());
        let is_free =
            |board: &&Board| board.state() == State::Free && !board.had_hold_within(FREE_FOR, now);
        let free: Vec<&Board> = boards.iter().copied().filter(is_free).collect();
        let spare: Vec<&Board> = free.iter().copied().filter(|it| !self.queue.wants(it)).collect();
        // One that has never had a board may have what a new login could.
        let open_to = |login: &BoardlessLogin| if login.lost.is_none() { &free } else { &spare };
        let mut logins: Vec<_> = self.boardless.0.values().collect();
        let shared: Vec<&Board> = boards.iter().copied().filter(|it| it.is_shared()).collect();
        logins.retain(|it| {
            !open_to(it).is_empty()
                || boards.iter().any(|board| it.may_join(board))
                || it
                    .hold
                    .size
                    .share()
                    .is_some_and(|size| shared.iter().any(|it| size <= it.room()))
        });
        let old_is_spare = |login: &BoardlessLogin| spare.iter().any(|board| login.had(board));
        logins.sort_by_key(|login| (!old_is_spare(login), login.hold.arrived));
        // Of one user's logins that have lost the same board, the first stands for all.
        let mut seen = BTreeSet::new();
        logins.retain(|it| seen.insert((it.hold.user, it.lost.as_ref().map(|lost| &lost.board))));
        logins.into_iter().find_map(|login| {
            let ask = self.ask(&boards, &login.hold, Rank::Behind);
            let offers = ask.offers();
            let ready = ask.open_to_login(&offers, |access| *access == Access::Now);
            let board = login.choose(&ask, &ready, open_to(login))?;
            Some(self.propose_return(login, board))
        })
    }
}

impl BoardlessLogin {
    fn had(&self, board: &Board) -> bool {
        self.lost.as_ref().is_some_and(|lost| lost.board == board.uuid)
    }

    /// Returns whether another login of the user has this board, and this one would share it. One that
    /// has lost a board shares only that, and otherwise waits for a board of its own.
    fn may_join(&self, board: &Board) -> bool {
        let own = board.ownership(self.hold.user);
        own.is_some_and(|own| own.holds.oldest(HoldKind::Login).is_some())
            && (self.lost.is_none() || self.had(board))
    }

    /// It gets one of the `spare` free boards, or joins what is shared. Its programs still name the board that it
    /// had, so that comes first.
    fn choose<'a>(
        &self,
        ask: &Ask<'a>,
        ready: &[&Offer<'a>],
        spare: &[&Board],
    ) -> Option<&'a Board> {
        let is_spare = |board: &Board| spare.iter().any(|it| it.index == board.index);
        let may_take = |board: &Board| match self.hold.size {
            // Its old board comes back even as the last free one, since it yields again if it is needed.
            Size::Whole if self.had(board) => is_spare(board) && ask.may_spread(ready),
            Size::Whole => is_spare(board) && ask.may_take_free_board(ready),
            // One that has lost a share gets another only where no waiter has a use for the room.
            Size::Mebibytes(_) => {
                is_spare(board)
                    || (board.is_shared()
                        && (self.lost.is_none() || !ask.ledger.queue.wants(board)))
            }
        };
        let open = ready.iter().copied().filter(|it| self.may_join(it.board) || may_take(it.board));
        let open = Vec::from_iter(open);
        let boards = || open.iter().map(|offer| offer.board);
        boards().find(|board| self.had(board)).or_else(|| match self.hold.size {
            Size::Whole => boards().min_by_key(|board| !self.may_join(board)),
            Size::Mebibytes(_) => ask.best_for_share_login(&open),
        })
    }
}
