//! The queue: who waits, in which order, and which boards are kept for whom.

use std::collections::HashMap;
use std::time::Duration;

use common::Uid;
use serde::{Deserialize, Serialize};

use super::allocate::Entry;
use super::{Ask, Grant, Hold, Job, Ledger, ProcessId, Term, Uuid, Want};
use crate::clock::Tick;
use crate::limits::PER_USER;
use crate::refusal::Refusal;

/// How long a place is kept for a waiter that has not come back after a restart.
pub const ABSENCE: Duration = Duration::from_secs(30);

/// Stored: see `store`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiter {
    pub uid: Uid,
    /// The process that waits.
    pub client: ProcessId,
    pub job: Job,
    /// As it would have been, had it been granted on arrival. Its token names the waiter.
    pub hold: Hold,
    pub command: String,
    /// The holders that it runs inside of, which are not to be expected to exit before it.
    pub enclosing: Vec<ProcessId>,
    /// While it is not connected it has its place, but is given nothing: it could not be told.
    #[serde(skip)]
    pub absent_since: Option<Tick>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Departure {
    Served,
    Exited,
    Absent,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Queue {
    /// The users who wait. Boards are kept for the first that has a prospect, who goes to the back
    /// only when that very request is served.
    rotation: Vec<Uid>,
    /// Those of them who have been served at all, the latest last. They take turns by this at the
    /// boards that the first waiter cannot use.
    #[serde(skip)]
    served: Vec<Uid>,
    /// As they arrived.
    waiters: Vec<Waiter>,
}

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

impl Waiter {
    /// The exit of either ends the wait.
    pub fn processes(&self) -> impl Iterator<Item = ProcessId> + use<> {
        [self.client].into_iter().chain(self.hold.term.process())
    }

    pub fn is(&self, uid: Uid, token: Option<u64>) -> bool {
        (self.uid, self.hold.token) == (uid, token)
    }

    /// A timed hold runs from its grant.
    pub fn ask(&self, now: Tick) -> Ask {
        let term = match self.hold.term {
            Term::Timed { until } => Term::Timed { until: now + until.since(self.hold.since) },
            term => term,
        };
        let hold = Hold { term, since: now, ..self.hold };
        Ask { uid: self.uid, want: Want::Any(self.job.clone()), hold }
    }

    /// Whether the two have the same prospects, as a sweep's jobs do.
    fn is_like(&self, other: &Waiter) -> bool {
        (self.uid, &self.job, self.hold.term.kind())
            == (other.uid, &other.job, other.hold.term.kind())
    }
}

impl Queue {
    pub fn waiters(&self) -> &[Waiter] {
        &self.waiters
    }

    pub fn users(&self) -> &[Uid] {
        &self.rotation
    }

    pub(super) fn has_others_than(&self, uid: Uid) -> bool {
        self.rotation.iter().any(|other| *other != uid)
    }

    pub(super) fn is_held_up(&self, hold: &Hold) -> bool {
        let Term::Process(job) = hold.term else { return false };
        self.waiters.iter().any(|waiter| waiter.enclosing.contains(&job))
    }
}

impl Ledger {
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    pub fn restore_queue(&mut self, mut queue: Queue, now: Tick) {
        queue.waiters.iter_mut().for_each(|waiter| waiter.absent_since = Some(now));
        self.queue = queue;
    }

    pub fn take_departures(&mut self) -> Vec<(Waiter, Departure)> {
        std::mem::take(&mut self.departures)
    }

    /// Whether this request has a place, which is then its own again.
    pub fn rejoin(&mut self, uid: Uid, token: u64) -> bool {
        let known = self.queue.waiters.iter_mut().find(|waiter| waiter.is(uid, Some(token)));
        known.map(|waiter| waiter.absent_since = None).is_some()
    }

    pub fn may_join(&self, uid: Uid) -> Result<(), Refusal> {
        let waits = self.queue.waiters.iter().filter(|waiter| waiter.uid == uid).count();
        if waits < PER_USER { Ok(()) } else { Err(Refusal::TooMany("waits")) }
    }

    pub fn join(&mut self, waiter: Waiter) {
        let Queue { rotation, waiters, .. } = &mut self.queue;
        if !rotation.contains(&waiter.uid) {
            rotation.push(waiter.uid);
        }
        // Requests are read in order, but may overtake each other on their way here.
        waiters
            .insert(waiters.partition_point(|other| other.hold.since <= waiter.hold.since), waiter);
    }

    pub(super) fn leave(&mut self, why: Departure, leaves: impl Fn(&Waiter) -> bool) {
        let Queue { rotation, waiters, .. } = &mut self.queue;
        let before = waiters.len();
        self.departures.extend(waiters.extract_if(.., |waiter| leaves(waiter)).map(|w| (w, why)));
        if waiters.len() < before {
            rotation.retain(|uid| waiters.iter().any(|waiter| waiter.uid == *uid));
            self.queue.served.retain(|uid| self.queue.rotation.contains(uid));
        }
    }

    pub(super) fn drop_absentees(&mut self, now: Tick) {
        let overdue =
            |waiter: &Waiter| waiter.absent_since.is_some_and(|since| now >= since + ABSENCE);
        self.leave(Departure::Absent, overdue);
    }

    /// If the request with this token was waiting, it is no more, and its user has had a turn.
    pub(super) fn served(&mut self, uid: Uid, token: Option<u64>, now: Tick) {
        if !self.queue.waiters.iter().any(|waiter| waiter.is(uid, token)) {
            return;
        }
        let users_first = self.hopeful(now).into_iter().find(|waiter| waiter.uid == uid);
        if users_first.is_none_or(|first| first.is(uid, token)) {
            self.queue.rotation.sort_by_key(|user| *user == uid);
        }
        self.queue.served.retain(|user| *user != uid);
        self.queue.served.push(uid);
        self.leave(Departure::Served, |waiter| waiter.is(uid, token));
    }

    /// Each user's first waiter with a prospect comes in rotation, then each user's second, and so on.
    pub fn prospects(&self, now: Tick) -> Vec<(&Waiter, Outlook)> {
        if self.queue.waiters.is_empty() {
            return Vec::new();
        }
        let boards = self.by_index();
        let turns: HashMap<Uid, usize> = self.queue.rotation.iter().copied().zip(0..).collect();
        let mut known: Vec<(&Waiter, Outlook)> = Vec::new();
        let mut rounds = HashMap::<Uid, (usize, usize)>::new();
        let mut placed = Vec::new();
        for waiter in &self.queue.waiters {
            let like = known.iter().find(|(other, _)| other.is_like(waiter)).map(|known| known.1);
            let outlook = like.unwrap_or_else(|| {
                let outlook = waiter.job.outlook(&self.scene(&boards, &waiter.ask(now), None, now));
                known.push((waiter, outlook));
                outlook
            });
            let hopeful = outlook == Outlook::Hopeful;
            // One without a prospect pushes back only others like it.
            let (with_prospect, all) = rounds.entry(waiter.uid).or_default();
            let round = if hopeful { *with_prospect } else { *all };
            placed.push(((round, turns.get(&waiter.uid).copied()), (waiter, outlook)));
            *with_prospect += usize::from(hopeful);
            *all += 1;
        }
        placed.sort_by_key(|(place, _)| *place);
        placed.into_iter().map(|(_, prospect)| prospect).collect()
    }

    fn hopeful(&self, now: Tick) -> Vec<&Waiter> {
        self.prospects(now)
            .into_iter()
            .filter_map(|(waiter, outlook)| (outlook == Outlook::Hopeful).then_some(waiter))
            .collect()
    }

    pub fn kept(&self, now: Tick) -> Option<Kept> {
        self.hopeful(now).first().map(|first| self.kept_for(first, now))
    }

    fn kept_for(&self, waiter: &Waiter, now: Tick) -> Kept {
        let (boards, ask) = (self.by_index(), waiter.ask(now));
        let scene = self.scene(&boards, &ask, None, now);
        let uuids =
            |entries: Vec<Entry<'_>>| entries.into_iter().map(|(uuid, _)| uuid.clone()).collect();
        let needed =
            waiter.job.choose(&scene).0.unwrap_or_else(|_| waiter.job.ready_within_limit(&scene));
        Kept {
            uid: waiter.uid,
            boards: uuids(needed),
            awaited: uuids(waiter.job.within_reach(&scene)),
        }
    }

    /// The first waiter that can be served now, by its token. Commit the grant, and ask again.
    pub fn next_turn(&self, now: Tick) -> Option<(u64, Grant)> {
        let boards = self.by_index();
        self.find_in_turn(now, |waiter, ask, kept| {
            let decision = self.decide_in(&self.scene(&boards, ask, kept, now));
            Some((waiter.hold.token?, decision.answer.ok().filter(|_| !decision.provisional)?))
        })
    }

    /// Tries the waiters that are connected and have a prospect, each with what is kept from it.
    pub(super) fn find_in_turn<T>(
        &self,
        now: Tick,
        mut attempt: impl FnMut(&Waiter, &Ask, Option<&Kept>) -> Option<T>,
    ) -> Option<T> {
        let mut hopeful = self.hopeful(now);
        let kept = self.kept_for(hopeful.first()?, now);
        // A user whose first request must go on waiting still gets a turn with a later one.
        hopeful[1..]
            .sort_by_key(|waiter| self.queue.served.iter().position(|uid| *uid == waiter.uid));
        let mut refused: Vec<&Waiter> = Vec::new();
        for (position, waiter) in hopeful.into_iter().enumerate() {
            if waiter.absent_since.is_some() || refused.iter().any(|other| other.is_like(waiter)) {
                continue;
            }
            match attempt(waiter, &waiter.ask(now), (position > 0).then_some(&kept)) {
                None => refused.push(waiter),
                found => return found,
            }
        }
        None
    }
}
