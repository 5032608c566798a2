//! The queue: who waits, and for what. Whose turn it is, is in `turns`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use common::Uid;
use serde::{Deserialize, Serialize};

use super::allocate::Entry;
use super::{Ask, Board, Hold, Job, Ledger, ProcessId, Term, Want};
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
    pub absent: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Departure {
    Served,
    Exited,
    Absent,
}

/// One user's waiters that ask for the same, as they arrived. It is never empty. A sweep of any
/// length is one line, and costs a decision no more than one job does.
pub(super) type Line = VecDeque<Waiter>;

#[derive(Debug, Default)]
pub struct Queue {
    /// The users who wait. Boards are kept for the first that has a prospect, who goes to the back
    /// only when that very request is served.
    pub(super) rotation: Vec<Uid>,
    /// Those of them who have been served at all, the latest last. They take turns by this at the
    /// boards that the first waiter cannot use.
    pub(super) served: Vec<Uid>,
    /// Each user's, in the order in which their first waiters arrived.
    lines: BTreeMap<Uid, Vec<Line>>,
    /// The jobs that some waiter runs inside of.
    enclosing: BTreeSet<ProcessId>,
    /// When those who have not come back since a restart lose their places.
    absent_until: Option<Tick>,
}

/// Stored: see `store`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredQueue {
    pub rotation: Vec<Uid>,
    pub waiters: Vec<Waiter>,
}

impl Waiter {
    /// The exit of either ends the wait.
    pub fn processes(&self) -> impl Iterator<Item = ProcessId> + use<> {
        [self.client].into_iter().chain(self.hold.term.process().filter(|it| *it != self.client))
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
    /// In no order that matters.
    pub fn waiters(&self) -> impl Iterator<Item = &Waiter> {
        self.lines.values().flatten().flatten()
    }

    pub fn users(&self) -> &[Uid] {
        &self.rotation
    }

    pub fn find(&self, uid: Uid, token: Option<u64>) -> Option<&Waiter> {
        self.lines(uid).iter().flatten().find(|waiter| waiter.is(uid, token))
    }

    pub fn stored(&self) -> StoredQueue {
        StoredQueue { rotation: self.rotation.clone(), waiters: self.waiters().cloned().collect() }
    }

    pub(super) fn lines(&self, uid: Uid) -> &[Line] {
        self.lines.get(&uid).map_or(&[], Vec::as_slice)
    }

    pub(super) fn count(&self, uid: Uid) -> usize {
        self.lines(uid).iter().map(Line::len).sum()
    }

    pub(super) fn others_want(&self, uid: Uid, board: Entry<'_>) -> bool {
        let others = self.lines.iter().filter(|(other, _)| **other != uid);
        others.flat_map(|(_, lines)| lines).any(|line| line[0].job.would_do(board))
    }

    /// Whether a job on the board is itself waiting, through a command inside it.
    pub(super) fn holds_up(&self, board: &Board) -> bool {
        let waits =
            |hold: &Hold| matches!(hold.term, Term::Process(job) if self.enclosing.contains(&job));
        !self.enclosing.is_empty() && board.holds().iter().any(waits)
    }
}

impl Ledger {
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    pub fn restore_queue(&mut self, StoredQueue { mut rotation, waiters }: StoredQueue, now: Tick) {
        rotation.retain(|uid| waiters.iter().any(|waiter| waiter.uid == *uid));
        self.queue = Queue { rotation, absent_until: Some(now + ABSENCE), ..Queue::default() };
        waiters.into_iter().for_each(|waiter| self.join(Waiter { absent: true, ..waiter }));
    }

    pub fn take_departures(&mut self) -> Vec<(Waiter, Departure)> {
        std::mem::take(&mut self.departures)
    }

    /// Whether this request has a place, which is then its own again.
    pub fn rejoin(&mut self, uid: Uid, token: u64) -> bool {
        let mut own = self.queue.lines.get_mut(&uid).into_iter().flatten().flatten();
        own.find(|waiter| waiter.is(uid, Some(token))).map(|waiter| waiter.absent = false).is_some()
    }

    pub fn may_join(&self, uid: Uid) -> Result<(), Refusal> {
        if self.queue.count(uid) < PER_USER { Ok(()) } else { Err(Refusal::TooMany("waits")) }
    }

    pub fn join(&mut self, waiter: Waiter) {
        let Queue { rotation, lines, enclosing, .. } = &mut self.queue;
        if !rotation.contains(&waiter.uid) {
            rotation.push(waiter.uid);
        }
        enclosing.extend(&waiter.enclosing);
        let lines = lines.entry(waiter.uid).or_default();
        match lines.iter_mut().find(|line| line[0].is_like(&waiter)) {
            // Requests are read in order, but may overtake each other on their way here.
            Some(line) => {
                line.insert(line.partition_point(|it| it.hold.since <= waiter.hold.since), waiter)
            }
            None => lines.push([waiter].into()),
        }
        lines.sort_by_key(|line| line[0].hold.since);
    }

    pub(super) fn leave(&mut self, why: Departure, leaves: impl Fn(&Waiter) -> bool) {
        let Queue { rotation, served, lines, .. } = &mut self.queue;
        let before = self.departures.len();
        for own in lines.values_mut().filter(|own| own.iter().flatten().any(&leaves)) {
            for line in own.iter_mut().filter(|line| line.iter().any(&leaves)) {
                let (gone, staying): (Line, Line) = line.drain(..).partition(&leaves);
                self.departures.extend(gone.into_iter().map(|waiter| (waiter, why)));
                *line = staying;
            }
            own.retain(|line| !line.is_empty());
            own.sort_by_key(|line| line[0].hold.since);
        }
        lines.retain(|_, own| !own.is_empty());
        rotation.retain(|uid| lines.contains_key(uid));
        served.retain(|uid| lines.contains_key(uid));
        if self.departures[before..].iter().any(|(waiter, _)| !waiter.enclosing.is_empty()) {
            self.queue.enclosing =
                self.queue.waiters().flat_map(|it| &it.enclosing).copied().collect();
        }
    }

    pub(super) fn drop_absentees(&mut self, now: Tick) {
        if self.queue.absent_until.take_if(|until| *until <= now).is_some() {
            self.leave(Departure::Absent, |waiter| waiter.absent);
        }
    }
}
