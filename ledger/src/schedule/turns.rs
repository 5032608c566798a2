//! Whose turn it is in the queue, and which boards are reserved for whom.

use common::Uid;

use super::{AllocationContext, Proposal};
use crate::ledger::Ledger;
use crate::model::*;

/// Each line costs every decision a look, so only this many of one user's are considered, and one
/// more for each board. Their later ones wait for the earlier to go.
const LINES_CONSIDERED: usize = 16;

/// What a waiter can expect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outlook {
    /// It can be served although nobody gives up a login, a terminal or a hog.
    Satisfiable,
    /// It needs a board that is held with no end in sight.
    Stalled,
    /// Its user's limit on boards holds it back.
    Limited,
}

/// The boards that nobody else may take, because the first satisfiable waiter needs them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Reservation {
    pub user: Uid,
    pub boards: Vec<Uuid>,
    /// These are the reserved boards, and those that the waiter expects to come free.
    pub awaited: Vec<Uuid>,
}

impl Ledger {
    /// Proposes to serve the first waiter that can have its boards now. Commit that, and ask again.
    pub fn next_turn(&self) -> Option<Proposal> {
        let has_chance = |it: &Waiter| {
            self.boards.values().any(|board| it.boards.might_have(it.id.user, it.hold.size, board))
        };
        self.find_in_turn(has_chance, |waiter, context| {
            let decision = context.decide_any(&waiter.boards);
            let boards = decision.boards.ok().filter(|_| !decision.provisional)?;
            Some(self.propose_grant(&waiter.hold_at(self.now()), boards))
        })
    }

    pub(crate) fn reservation(&self, now: Tick) -> Option<Reservation> {
        self.queue.turn_order.first()?;
        let boards = self.boards_by_index();
        let first = self.first_satisfiable(&boards, &self.queue.turn_order, now)?;
        Some(self.reservation_of(&boards, first, now))
    }

    /// Tries the waiters that are present and satisfiable, each behind what is reserved from it.
    /// This runs after every change, and `has_chance` usually spares it all the work.
    pub(crate) fn find_in_turn<T>(
        &self,
        has_chance: impl Fn(&Waiter) -> bool,
        attempt: impl Fn(&Waiter, &AllocationContext<'_>) -> Option<T>,
    ) -> Option<T> {
        // A user whose first request must go on waiting still gets a turn with a later one.
        let mut users = self.queue.turn_order.clone();
        users.sort_by_key(|user| self.queue.served.iter().position(|served| served == user));
        let lines = users.iter().flat_map(|user| self.considered_lines(*user));
        let is_present = |waiter: &&Waiter| !self.queue.absent.contains(&waiter.id);
        let contenders: Vec<_> = (lines.filter(|line| has_chance(&line[0])))
            .filter_map(|line| line.iter().find(is_present))
            .collect();
        contenders.first()?;

        let (boards, now) = (self.boards_by_index(), self.now());
        let first = self.first_satisfiable(&boards, &self.queue.turn_order, now)?;
        let (ahead, behind): (Vec<_>, Vec<_>) =
            contenders.into_iter().partition(|it| it.id == first.id);
        let try_behind = |reservation, waiter: &Waiter| {
            attempt(waiter, &self.context(&boards, &waiter.hold, reservation, now))
        };
        let reservation = self.reservation_of(&boards, first, now);
        ahead.into_iter().find_map(|waiter| try_behind(None, waiter)).or_else(|| {
            let satisfiable = |it: &&Waiter| self.outlook(&boards, it, now) == Outlook::Satisfiable;
            behind.into_iter().filter(satisfiable).find_map(|it| try_behind(Some(&reservation), it))
        })
    }

    /// Takes a waiter that is being served out of the queue. Its user has then had a turn.
    pub(super) fn end_turn(&mut self, id: RequestId) {
        let first = self.first_satisfiable(&self.boards_by_index(), &[id.user], self.now());
        if first.is_none_or(|first| first.id == id) {
            self.queue.turn_order.sort_by_key(|user| *user == id.user);
        }
        self.queue.served.retain(|user| *user != id.user);
        self.queue.served.push(id.user);
        self.queue.leave(|waiter| waiter.id == id, Departure::Served, &mut self.outbox);
    }

    pub(crate) fn drop_absent_waiters(&mut self) {
        self.queue.drop_absent(self.clock.now, &mut self.outbox);
    }

    /// Returns the queue as it is shown: each user's first waiter, then each user's second, and so on.
    pub(crate) fn waiters_in_order(&self, now: Tick) -> Vec<(&Waiter, Outlook)> {
        let boards = self.boards_by_index();
        let rounds = |user: &Uid| self.waiters_of(&boards, *user, now).into_iter().enumerate();
        let mut all: Vec<_> = self.queue.turn_order.iter().flat_map(rounds).collect();
        all.sort_by_key(|(round, _)| *round);
        all.into_iter().map(|(_, waiter)| waiter).collect()
    }

    /// Returns a waiter's place in [`waiters_in_order`](Self::waiters_in_order), counting from 1.
    pub(crate) fn place_of(&self, id: RequestId, now: Tick) -> Option<(usize, Outlook)> {
        let own = self.waiters_of(&self.boards_by_index(), id.user, now);
        let round = own.iter().position(|(waiter, _)| waiter.id == id)?;
        let turn = self.queue.turn_order.iter().position(|user| *user == id.user)?;
        let up_to_it = |(at, user): (usize, &Uid)| {
            self.queue.count(*user).min(round + usize::from(at <= turn))
        };
        Some((self.queue.turn_order.iter().enumerate().map(up_to_it).sum(), own[round].1))
    }

    /// Returns one user's waiters: the satisfiable ones in order of arrival, and then the rest.
    fn waiters_of(&self, boards: &[&Board], user: Uid, now: Tick) -> Vec<(&Waiter, Outlook)> {
        let outlooks = self.considered_lines(user).map(|line| self.outlook(boards, &line[0], now));
        let outlooks = outlooks.chain(std::iter::repeat(Outlook::Stalled));
        let lines = self.queue.lines(user).iter().zip(outlooks);
        let mut own: Vec<_> =
            lines.flat_map(|(line, outlook)| line.iter().map(move |it| (it, outlook))).collect();
        own.sort_by_key(|(waiter, outlook)| {
            (*outlook != Outlook::Satisfiable, waiter.hold.arrived)
        });
        own
    }

    fn considered_lines(&self, user: Uid) -> impl Iterator<Item = &Line> {
        self.queue.lines(user).iter().take(LINES_CONSIDERED + self.boards.len())
    }

    fn outlook(&self, boards: &[&Board], waiter: &Waiter, now: Tick) -> Outlook {
        waiter.boards.outlook(&self.context(boards, &waiter.hold, None, now))
    }

    fn first_satisfiable(&self, boards: &[&Board], users: &[Uid], now: Tick) -> Option<&Waiter> {
        let lines = users.iter().flat_map(|user| self.considered_lines(*user));
        lines.map(|line| &line[0]).find(|it| self.outlook(boards, it, now) == Outlook::Satisfiable)
    }

    fn reservation_of(&self, boards: &[&Board], waiter: &Waiter, now: Tick) -> Reservation {
        let (wanted, context) = (&waiter.boards, self.context(boards, &waiter.hold, None, now));
        let uuids = |boards: Vec<&Board>| boards.iter().map(|board| board.uuid.clone()).collect();
        let needed = wanted.place(&context).boards;
        Reservation {
            user: waiter.id.user,
            boards: uuids(needed.unwrap_or_else(|_| wanted.ready_within_limit(&context))),
            awaited: uuids(wanted.within_reach(&context)),
        }
    }
}
