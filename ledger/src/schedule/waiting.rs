//! Waiters that are stopped, give up, or can no longer be met.

use common::Uid;

use crate::ledger::Ledger;
use crate::model::*;

fn with_process(waiter: &Waiter) -> Option<(RequestId, ProcessId)> {
    Some((waiter.id, waiter.client?))
}

impl Ledger {
    /// Gives a waiter that asks again its place back. Returns whether it has one.
    pub fn rejoin(&mut self, id: RequestId) -> bool {
        self.outbox.replan |= self.queue.absent.remove(&id) | self.queue.stopped.remove(&id);
        self.queue.brief.remove(&id);
        self.queue.find(id).is_some()
    }

    /// Returns a waiter and those behind it that ask for the same, each with its process. Those that
    /// are known to be stopped are left out.
    pub fn line_from(&self, id: RequestId) -> impl Iterator<Item = (RequestId, ProcessId)> {
        let lines = self.queue.lines(id.user).iter();
        let rest = lines.flat_map(move |line| line.iter().skip_while(move |it| it.id != id));
        rest.filter(|it| !self.queue.stopped.contains(&it.id)).map_while(with_process)
    }

    /// Returns the waiters whose processes are next to be looked at: the head, and `count` of all the
    /// waiters and as many of the stopped ones, from the `turn`th such batch on.
    pub fn waiters_to_check(&self, turn: usize, count: usize) -> Vec<(RequestId, ProcessId)> {
        let all: Vec<&Waiter> = self.queue.waiters().collect();
        let stopped: Vec<&Waiter> =
            all.iter().copied().filter(|it| self.queue.stopped.contains(&it.id)).collect();
        let batch = |waiters: &[&Waiter]| {
            let chosen = waiters.chunks(count).nth(turn % waiters.len().div_ceil(count).max(1));
            Vec::from_iter(chosen.into_iter().flatten().copied().filter_map(with_process))
        };
        let head = self.plan.head.as_ref().and_then(|head| self.queue.find(head.id));
        head.and_then(with_process).into_iter().chain(batch(&all)).chain(batch(&stopped)).collect()
    }

    pub fn is_stopped(&self, id: RequestId) -> bool {
        self.queue.stopped.contains(&id)
    }

    /// A waiter whose process is stopped keeps its place, and is passed over.
    pub fn set_stopped(&mut self, id: RequestId, is_stopped: bool) {
        self.outbox.replan |= match is_stopped {
            true => self.queue.find(id).is_some() && self.queue.stopped.insert(id),
            false => self.queue.resume(id, self.clock.now),
        };
    }

    pub(crate) fn drop_overdue_waiters(&mut self) {
        let now = self.now();
        self.queue.drop_absent(now, &mut self.outbox);
        if self.queue.next_timeout.is_some_and(|time| time <= now) {
            let is_over = |waiter: &Waiter| waiter.gives_up_at.is_some_and(|time| time <= now);
            let over = self.queue.waiters().filter(|it| is_over(it));
            self.outbox.effects.extend(over.map(|it| Effect::Refuse(it.id, Refusal::TimedOut)));
            self.queue.leave(is_over, Departure::TimedOut, &mut self.outbox);
            self.queue.next_timeout = self.queue.waiters().filter_map(|it| it.gives_up_at).min();
        }
    }

    /// Matches the waiters' selectors against the boards as they are now, and sends away those that no
    /// wait could meet any more.
    pub(super) fn review_waiters(&mut self) {
        let rematch = self.knows_its_boards() && std::mem::take(&mut self.plan.boards_changed);
        if rematch {
            let inventory = &self.inventory;
            self.queue.rematch(|kind| kind.boards_in(inventory), &mut self.outbox);
            for wanted in self.calendar.bookings.values_mut().map(|booking| &mut booking.wanted) {
                let matched = wanted.kind.as_ref().map(|kind| kind.boards_in(inventory));
                wanted.among = matched.or(wanted.among.take());
            }
        }
        let has_limits = self.policy.limits != LimitRules::default();
        let is_limited = |user: &Uid| has_limits && !self.limits.of(*user).guessed;
        let lines = self.queue.users().filter(|user| rematch || is_limited(user));
        let mut refused = Vec::new();
        for line in lines.flat_map(|user| self.queue.lines(user)) {
            let Waiter { boards, hold, .. } = &line[0];
            let possible = if rematch { self.check_possible(boards, None) } else { Ok(()) };
            if let Err(refusal) = possible.and_then(|()| self.check_limits(boards, hold)) {
                refused.extend(line.iter().map(|waiter| (waiter.id, refusal.clone())));
            }
        }
        if !refused.is_empty() {
            let ids = std::collections::BTreeSet::from_iter(refused.iter().map(|(id, _)| *id));
            self.outbox
                .effects
                .extend(refused.into_iter().map(|(id, why)| Effect::Refuse(id, why)));
            self.queue.leave(|it| ids.contains(&it.id), Departure::Impossible, &mut self.outbox);
        }
    }
}
