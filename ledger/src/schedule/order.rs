//! The order of the queue: users with fewer boards first, and then those with less recent use.

use std::collections::BTreeMap;

use common::Uid;

use super::{Feasibility, OffersCache, Rank};
use crate::ledger::Ledger;
use crate::model::*;

impl Ledger {
    pub(super) fn review_use(&mut self) {
        self.recent_use.move_to(self.clock.now, self.policy.schedule.half_life);
        self.recent_use.boards = self.boards_of_users();
    }

    pub(super) fn review_order(&mut self) {
        self.review_use();
        let mut changes = Vec::with_capacity(2 * self.plan.order.len());
        let mut rank = |user: Uid| {
            let first = self.first_waiter_of(user);
            let (arrived, overdue_at) = (first.hold.arrived, self.overdue_at(first));
            let old_at = self.queue.lines(user)[0][0].hold.arrived + self.policy.schedule.half_life;
            changes.extend([overdue_at, old_at]);
            let overdue = Some(overdue_at).filter(|at| *at <= self.now());
            let boards = self.recent_use.boards.get(&user).copied().unwrap_or_default();
            // The bits of a float that is not negative are in the order of its value.
            let used = self.recent_use.seconds.get(&user).map_or(0, |seconds| seconds.to_bits());
            (overdue.is_none(), overdue, boards, used, arrived)
        };
        let mut order = Vec::from_iter(self.queue.users().map(|user| (rank(user), user)));
        order.sort_unstable();
        let next = changes.into_iter().filter(|at| self.now() < *at).min();
        next.into_iter().for_each(|at| self.replan_at(at));
        self.plan.order = order.into_iter().map(|(_, user)| user).collect();
    }

    fn first_waiter_of(&self, user: Uid) -> &Waiter {
        self.queue.firm_fronts(user).next().unwrap_or(&self.queue.lines(user)[0][0])
    }

    /// Returns from when a user's first waiter is overdue. Someone who always has a board would otherwise
    /// never be served on a busy server.
    fn overdue_at(&self, Waiter { id, hold, .. }: &Waiter) -> Tick {
        let since =
            self.queue.advanced_at.get(&id.user).map_or(hold.arrived, |at| hold.arrived.max(*at));
        since + self.policy.schedule.half_life
    }

    /// Counts each user's boards, less one idle login board and those that they are letting go of.
    fn boards_of_users(&self) -> BTreeMap<Uid, Fraction> {
        let (mut counts, mut idle_logins) = (BTreeMap::<Uid, Fraction>::new(), BTreeMap::new());
        for board in self.boards.values() {
            for own in board.ownerships.iter().filter(|own| !own.is_borrower()) {
                let fraction = board.fraction(own.firm_size(None));
                if !(own.is_lingering() && board.is_changing_hands(self.now())) {
                    let count = counts.entry(own.user).or_default();
                    *count = *count + fraction;
                }
                if own.idle_since.is_some() && own.has_only_logins() {
                    let idle_login = idle_logins.entry(own.user).or_default();
                    *idle_login = fraction.max(*idle_login);
                }
            }
        }
        for (user, idle) in idle_logins {
            counts.entry(user).and_modify(|count| *count = count.saturating_sub(idle));
        }
        counts
    }

    /// Returns each user's recent use, in board-seconds. It outlasts a reboot if it is stored.
    pub fn recent_use(&self) -> BTreeMap<Uid, f64> {
        let mut used = self.recent_use.clone();
        used.move_to(self.now(), self.policy.schedule.half_life);
        used.seconds
    }

    /// Takes up the recent use as it stood at that date and time.
    pub fn set_recent_use(&mut self, seconds: BTreeMap<Uid, f64>, at: jiff::Timestamp) {
        let age = self.clock.wall.duration_since(at).try_into().unwrap_or_default();
        let mut used = RecentUse { seconds, ..RecentUse::default() };
        used.seconds.retain(|_, seconds| *seconds > 0.0);
        used.move_to(Tick::default() + age, self.policy.schedule.half_life);
        (self.recent_use.seconds, self.outbox.replan) = (used.seconds, true);
    }

    /// Takes a waiter that is being served out of the queue.
    pub(super) fn end_turn(&mut self, id: RequestId) {
        self.note_turn(id);
        self.schedule.promises.retain(|promise| promise.waiter != id);
        self.queue.remove(id, Departure::Served, &mut self.outbox);
    }

    pub(super) fn note_turn(&mut self, id: RequestId) {
        if self.rank(id) == Rank::First || self.queue.lines(id.user)[0][0].id == id {
            self.queue.advanced_at.insert(id.user, self.now());
        }
    }

    /// Returns the queue as it is shown: each user's first waiter, then each user's second, and so on,
    /// and after those the preemptible ones in the same way.
    pub(crate) fn waiters_in_order(&self) -> Vec<(&Waiter, Feasibility)> {
        let (boards, users) = (self.boards_by_index(), self.shown_order());
        let rounds = |user: &Uid| {
            let mut own = self.waiters_of(&boards, *user);
            own.sort_by_key(|waiter| self.rank_among_own(*waiter));
            let (preemptible, firm): (Vec<_>, Vec<_>) =
                own.into_iter().partition(|(it, _)| it.hold.preemptible);
            firm.into_iter().enumerate().chain(preemptible.into_iter().enumerate())
        };
        let mut all: Vec<_> = users.iter().flat_map(rounds).collect();
        all.sort_by_key(|(round, (waiter, _))| (waiter.hold.preemptible, *round));
        all.into_iter().map(|(_, waiter)| waiter).collect()
    }

    /// Returns a waiter's place in [`waiters_in_order`](Self::waiters_in_order), counting from 1.
    pub(crate) fn place_of(&self, id: RequestId) -> Option<(usize, Feasibility)> {
        let (preemptible, users) = (self.queue.find(id)?.hold.preemptible, self.shown_order());
        let mut own = self.waiters_of(&self.boards_by_index(), id.user);
        own.retain(|(waiter, _)| waiter.hold.preemptible == preemptible);
        // Every new waiter is told its place, so those ahead are counted rather than sorted.
        let at = own.iter().position(|(waiter, _)| waiter.id == id)?;
        let rank = |at: usize| (self.rank_among_own(own[at]), at);
        let own_rank = rank(at);
        let round = (0..own.len()).filter(|other| rank(*other) < own_rank).count();
        let turn = users.iter().position(|user| *user == id.user)?;
        let count = |user: Uid, preemptible: bool| -> usize {
            let lines = self.queue.lines(user).iter();
            lines.filter(|line| line[0].hold.preemptible == preemptible).map(Line::len).sum()
        };
        let up_to_it = |(at, user): (usize, &Uid)| {
            let firm = if preemptible { count(*user, false) } else { 0 };
            firm + count(*user, preemptible).min(round + usize::from(at <= turn))
        };
        Some((users.iter().enumerate().map(up_to_it).sum(), own[at].1))
    }

    /// The head's user comes first. Any who have arrived since the plan was made come last.
    fn shown_order(&self) -> Vec<Uid> {
        let head = self.plan.head.as_ref().map(|head| head.id.user);
        let planned = |user: &Uid| self.plan.order.iter().position(|it| it == user);
        let mut users: Vec<Uid> = self.queue.users().collect();
        users.sort_by_cached_key(|user| (Some(*user) != head, planned(user).unwrap_or(usize::MAX)));
        users
    }

    /// Of one user's waiters the head is first, then the satisfiable ones in order of arrival, then the rest.
    fn rank_among_own(&self, (waiter, feasibility): (&Waiter, Feasibility)) -> impl Ord + use<> {
        let is_next = self.rank(waiter.id) == Rank::First || self.promise_to(waiter.id).is_some();
        let order = (waiter.hold.terms().precedence(), waiter.hold.arrived);
        (!is_next, feasibility != Feasibility::Satisfiable, order)
    }

    /// Returns one user's waiters, line by line.
    fn waiters_of(&self, boards: &[&Board], user: Uid) -> Vec<(&Waiter, Feasibility)> {
        let mut cache = OffersCache::default();
        let mut own = Vec::new();
        for line in self.queue.lines(user) {
            let ask = self.ask_for(boards, &line[0], Rank::First);
            let feasibility = ask.feasibility(cache.of(&ask), &line[0].boards);
            own.extend(line.iter().map(|waiter| (waiter, feasibility)));
        }
        own
    }
}
