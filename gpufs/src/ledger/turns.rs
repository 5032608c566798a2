//! Whose turn it is in the queue, and which boards are kept for whom.

use common::Uid;

use super::allocate::{Entry, Scene};
use super::queue::Line;
use super::{Departure, Grant, Ledger, Uuid, Waiter};
use crate::clock::Tick;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outlook {
    /// It has a prospect: it can be satisfied without anyone's giving up a login, a terminal or a hog.
    Hopeful,
    Stalled,
    /// By its user's limit on boards.
    Limited,
}

/// The boards that nobody may take, because the first waiter with a prospect needs them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Kept {
    pub uid: Uid,
    pub boards: Vec<Uuid>,
    /// Those, and the ones that it expects to come free.
    pub(super) awaited: Vec<Uuid>,
}

impl Ledger {
    /// Each line costs every decision a look, so a user's later ones wait for the earlier to go.
    /// There is room for a sweep that has a line for each board.
    fn considered(&self, uid: Uid) -> impl Iterator<Item = &Line> {
        self.queue.lines(uid).iter().take(16 + self.boards.len())
    }

    fn outlook(&self, boards: &[Entry<'_>], waiter: &Waiter, now: Tick) -> Outlook {
        waiter.job.outlook(&self.scene(boards, &waiter.ask(now), None, now))
    }

    fn first_hopeful(&self, boards: &[Entry<'_>], users: &[Uid], now: Tick) -> Option<&Waiter> {
        let mut heads = users.iter().flat_map(|uid| self.considered(*uid)).map(|line| &line[0]);
        heads.find(|head| self.outlook(boards, head, now) == Outlook::Hopeful)
    }

    /// If the request with this token was waiting, it is no more, and its user has had a turn.
    pub(super) fn served(&mut self, uid: Uid, token: Option<u64>, now: Tick) {
        if self.queue.find(uid, token).is_none() {
            return;
        }
        if self
            .first_hopeful(&self.by_index(), &[uid], now)
            .is_none_or(|first| first.is(uid, token))
        {
            self.queue.rotation.sort_by_key(|user| *user == uid);
        }
        self.queue.served.retain(|user| *user != uid);
        self.queue.served.push(uid);
        self.leave(Departure::Served, |waiter| waiter.is(uid, token));
    }

    /// One user's waiters: those with a prospect as they arrived, and then the rest.
    fn own_prospects(&self, boards: &[Entry<'_>], uid: Uid, now: Tick) -> Vec<(&Waiter, Outlook)> {
        let outlooks = self.considered(uid).map(|line| self.outlook(boards, &line[0], now));
        let lines =
            self.queue.lines(uid).iter().zip(outlooks.chain(std::iter::repeat(Outlook::Stalled)));
        let mut own: Vec<_> =
            lines.flat_map(|(line, outlook)| line.iter().map(move |it| (it, outlook))).collect();
        own.sort_by_key(|(waiter, outlook)| (*outlook != Outlook::Hopeful, waiter.hold.since));
        own
    }

    /// Each user's first waiter in rotation, then each user's second, and so on.
    pub fn prospects(&self, now: Tick) -> Vec<(&Waiter, Outlook)> {
        let boards = self.by_index();
        let rounds = |uid: &Uid| self.own_prospects(&boards, *uid, now).into_iter().enumerate();
        let mut all: Vec<_> = self.queue.rotation.iter().flat_map(rounds).collect();
        all.sort_by_key(|(round, _)| *round);
        all.into_iter().map(|(_, prospect)| prospect).collect()
    }

    /// Where a waiter is in [`prospects`](Self::prospects), from 1.
    pub fn place_of(&self, uid: Uid, token: u64, now: Tick) -> Option<(usize, Outlook)> {
        let own = self.own_prospects(&self.by_index(), uid, now);
        let round = own.iter().position(|(waiter, _)| waiter.is(uid, Some(token)))?;
        let turn = self.queue.rotation.iter().position(|user| *user == uid)?;
        let up_to_it = |(at, user): (usize, &Uid)| {
            self.queue.count(*user).min(round + usize::from(at <= turn))
        };
        Some((self.queue.rotation.iter().enumerate().map(up_to_it).sum(), own[round].1))
    }

    pub fn kept(&self, now: Tick) -> Option<Kept> {
        self.queue.rotation.first()?;
        let boards = self.by_index();
        Some(self.kept_for(&boards, self.first_hopeful(&boards, &self.queue.rotation, now)?, now))
    }

    fn kept_for(&self, boards: &[Entry<'_>], waiter: &Waiter, now: Tick) -> Kept {
        let (job, ask) = (&waiter.job, waiter.ask(now));
        let scene = self.scene(boards, &ask, None, now);
        let uuids =
            |entries: Vec<Entry<'_>>| entries.into_iter().map(|(uuid, _)| uuid.clone()).collect();
        let needed = job.choose(&scene).0.unwrap_or_else(|_| job.ready_within_limit(&scene));
        Kept { uid: waiter.uid, boards: uuids(needed), awaited: uuids(job.within_reach(&scene)) }
    }

    /// The first waiter that can be served now. Commit the grant, and ask again.
    pub fn next_turn(&self, now: Tick) -> Option<Grant> {
        let has_chance = |it: &Waiter| self.boards().any(|entry| it.job.might_have(it.uid, entry));
        self.find_in_turn(now, has_chance, |scene| {
            let decision = self.decide_in(scene);
            decision.answer.ok().filter(|_| !decision.provisional)
        })
    }

    /// Tries the waiters that are connected and have a prospect, each with what is kept from it.
    /// This runs after every change, and `has_chance` usually spares it all the work.
    pub(super) fn find_in_turn<T>(
        &self,
        now: Tick,
        has_chance: impl Fn(&Waiter) -> bool,
        attempt: impl Fn(&Scene<'_>) -> Option<T>,
    ) -> Option<T> {
        // A user whose first request must go on waiting still gets a turn with a later one.
        let mut users = self.queue.rotation.clone();
        users.sort_by_key(|user| self.queue.served.iter().position(|uid| uid == user));
        let lines =
            users.iter().flat_map(|uid| self.considered(*uid)).filter(|line| has_chance(&line[0]));
        let contenders: Vec<_> =
            lines.filter_map(|line| line.iter().find(|it| !it.absent)).collect();
        contenders.first()?;

        let boards = self.by_index();
        let first = self.first_hopeful(&boards, &self.queue.rotation, now)?;
        let (ahead, behind): (Vec<_>, Vec<_>) =
            contenders.into_iter().partition(|it| std::ptr::eq(*it, first));
        let try_with =
            |waiter: &Waiter, kept| attempt(&self.scene(&boards, &waiter.ask(now), kept, now));
        let kept = self.kept_for(&boards, first, now);
        ahead.into_iter().find_map(|waiter| try_with(waiter, None)).or_else(|| {
            let mut hopeful =
                behind.into_iter().filter(|it| self.outlook(&boards, it, now) == Outlook::Hopeful);
            hopeful.find_map(|waiter| try_with(waiter, Some(&kept)))
        })
    }
}
