//! Giving each of a program's names a board that its user has, and saying what is left to ask for.

use std::collections::BTreeSet;
use std::time::Duration;

use common::status::State;

use super::Starter;
use super::scene::{Scene, Wish};
use crate::model::*;
use crate::schedule::Rank;

/// What can be settled with the boards that the user has.
pub(super) struct Draft {
    pub session: SessionId,
    /// Each name has its board, unless it lacks one.
    pub boards: Vec<(String, Option<Uuid>)>,
    /// The name at this place is the next to ask for one.
    pub request: Option<(usize, Request)>,
    /// If that is refused, those that lack one fall back on these.
    pub fallbacks: Vec<Uuid>,
}

impl<'a> Scene<'a> {
    /// A job has only its own boards, and a user whose logins get a share has only that.
    fn may_take(&self, got: usize) -> bool {
        let has_share = || got > 0 || !self.pool.is_empty() || self.has_mates_with_boards();
        !self.is_in_job() && (self.starter.size.is_whole() || !has_share())
    }

    /// Gives each name, in this order: the board that it already means, the one that it names, or an unused
    /// one of the session's.
    pub fn draft(&self) -> Draft {
        let (wishes, all) = (self.wishes(), self.ledger.boards_by_index());
        let hold = self.starter.hold(self.ledger);
        let ask = self.ledger.ask(&all, &hold, Rank::Behind);
        let has_free =
            || self.may_take(0) && all.iter().any(|it| !it.is_owned() && ask.could_lock(it));
        let keeps = |wish: &Wish<'a>| {
            let is_open = |it: &&Board| self.may_join(it) && self.names_on(it) == 0;
            wish.board
                .filter(is_open)
                .filter(|it| wish.is_chosen || !self.is_crowded(it) || !has_free())
        };
        let mut got: Vec<Option<&Board>> = vec![None; wishes.len()];
        let is_new = |got: &[Option<&Board>], board: &Board| {
            got.iter().flatten().all(|it| it.index != board.index)
        };
        for (at, wish) in wishes.iter().enumerate() {
            got[at] = self.agreed(&wish.name).filter(|board| is_new(&got, board));
        }
        for (at, wish) in wishes.iter().enumerate() {
            got[at] = got[at].or_else(|| keeps(wish).filter(|board| is_new(&got, board)));
        }

        let may_take = self.may_take(got.iter().flatten().count());
        let is_to_be_had = |got: &[Option<&Board>], wish: &Wish<'a>| {
            wish.board.filter(|it| {
                let is_others = it.owners().any(|owner| owner != self.user());
                let is_open = !is_others && !it.has_holds() && ask.could_lock(it);
                may_take
                    && wish.is_chosen
                    && self.starter.size.is_whole()
                    && is_open
                    && is_new(got, it)
            })
        };
        // A named board that is free is taken before any other name could get it.
        let free = (0..got.len()).find_map(|at| {
            Some((at, is_to_be_had(&got, &wishes[at]).filter(|_| got[at].is_none())?))
        });
        let is_sessions = |board: &&Board| {
            let is_mates = |hold: &Hold| hold.is_for_programs() && self.is_in_session(hold.job());
            self.pool.iter().any(|it| it.index == board.index)
                || board.holds_of(self.user()).iter().any(is_mates)
        };
        for (at, wish) in wishes.iter().enumerate().filter(|_| free.is_none()) {
            let unused = all.iter().copied().filter(is_sessions).filter(|board| {
                self.may_join(board)
                    && is_new(&got, board)
                    && self.names_on(board) == 0
                    && !self.is_crowded(board)
            });
            got[at] = got[at].or(unused.min_by_key(|board| !self.is_alike(wish, board)));
        }

        let lacking = free.map(|(at, _)| at).or(got.iter().position(Option::is_none));
        let stands_in = |board: &&Board| {
            let named = lacking.and_then(|at| wishes[at].board);
            is_new(&got, board)
                && (!board.index.is_instance() || named.is_none_or(|it| it.index.is_instance()))
        };
        let want = match (free, lacking.filter(|_| may_take)) {
            (Some((_, board)), _) => Some(Want::Board(board.uuid.clone())),
            (None, Some(at)) => {
                let others =
                    || all.iter().copied().filter(stands_in).filter(|it| self.names_on(it) == 0);
                let alike = self.one_of(others().filter(|board| self.is_alike(&wishes[at], board)));
                let is_ready = all.iter().any(|it| {
                    alike.would_do(it) && it.state() == State::Free && ask.could_lock(it)
                });
                Some(Want::Any(if is_ready { alike } else { self.one_of(others()) }))
            }
            (None, None) => None,
        };
        let is_in_pool = |board: &Board| self.pool.iter().any(|it| it.index == board.index);
        let mut fallbacks = all.clone();
        fallbacks.retain(|it| {
            self.may_join(it) && (stands_in(it) || (is_in_pool(it) && is_new(&got, it)))
        });
        let others_on = |board: &Board| self.names_on(board) + usize::from(self.is_crowded(board));
        fallbacks.sort_by_key(|board| (others_on(board), !is_in_pool(board)));

        let names = wishes.into_iter().map(|wish| wish.name);
        Draft {
            session: self.session,
            boards: names.zip(got.iter().map(|it| it.map(|board| board.uuid.clone()))).collect(),
            request: lacking.zip(want.map(|want| Request { want, hold: hold.clone() })),
            fallbacks: fallbacks.into_iter().map(|board| board.uuid.clone()).collect(),
        }
    }

    fn is_alike(&self, wish: &Wish<'_>, board: &Board) -> bool {
        let model = |it: &Board| self.ledger.inventory.facts(it.index).map(|facts| &facts.name);
        wish.board.is_none_or(|named| model(named) == model(board))
    }

    fn one_of(&self, boards: impl Iterator<Item = &'a Board>) -> BoardRequest {
        let among = BTreeSet::from_iter(boards.map(|board| board.uuid.clone()));
        BoardRequest {
            among: Some(among),
            share: self.starter.size.share(),
            ..BoardRequest::any(1)
        }
    }

    /// Returns the program's place in the queue for this many more boards, if a wait could bring them.
    pub fn waiter(&self, count: usize, had: &[Uuid]) -> Option<Waiter> {
        let (starter @ Starter { process, .. }, ledger) = (self.starter, self.ledger);
        let is_other = |it: &&Board| !had.contains(&it.uuid) && !it.index.is_instance();
        let others = self.one_of(ledger.boards.values().filter(is_other));
        let boards = BoardRequest { count: count as u32, ..others };
        let may_come =
            count > 0 && self.may_take(had.len()) && ledger.check_possible(&boards, None).is_ok();
        may_come.then(|| Waiter {
            id: starter.id(),
            client: Some(*process),
            boards,
            hold: HoldRequest { token: Some(starter.asked.token), ..starter.hold(ledger) },
            command: starter.name.clone(),
            enclosing: vec![*process],
            gives_up_at: Some(ledger.now() + Duration::from_millis(starter.asked.wait_ms)),
        })
    }
}
