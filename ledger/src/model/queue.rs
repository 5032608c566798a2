//! The queue: who waits, and for what. `schedule::order` says whose turn it is.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use common::Uid;
use common::jobs::TaskId;
use serde::{Deserialize, Serialize};

use super::{
    Board, BoardKind, BoardRequest, Change, Effect, Event, HoldRequest, Outbox, ProcessId,
    RequestId, Term, Tick, Uuid,
};

/// A waiter that has not come back after a restart keeps its place for this long.
pub(crate) const ABSENCE_TIMEOUT: Duration = Duration::from_secs(30);

/// Each line costs every plan a look, so only this many of one user's are considered. Their later ones
/// wait for the earlier to go.
const LINES_CONSIDERED: usize = 256;

/// A request in the queue.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiter {
    pub id: RequestId,
    /// The process that waits. A submitted job has none.
    pub client: Option<ProcessId>,
    pub boards: BoardRequest,
    pub hold: HoldRequest,
    pub command: String,
    /// The jobs that the client runs inside of, which cannot be expected to end before it does.
    pub enclosing: Vec<ProcessId>,
    /// It leaves the queue then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gives_up_at: Option<Tick>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Departure {
    Served,
    Exited,
    Absent,
    TimedOut,
    /// No wait could meet it any more.
    Impossible,
    /// It was cancelled or, if it was submitted, others of its user's are to go first.
    Withdrawn,
}

/// One user's waiters that ask for the same, in order of arrival. A line is never empty. A sweep of
/// any length is one line, and costs a decision no more than one job does.
pub(crate) type Line = VecDeque<Waiter>;

#[derive(Debug, Clone, Default)]
pub(crate) struct Queue {
    /// When each waiting user's oldest request was last served. It is not stored.
    pub advanced_at: BTreeMap<Uid, Tick>,
    /// The users who have been told of a turn since they began to wait.
    pub told_of_turn: BTreeSet<Uid>,
    /// The waiters that found only a board that was changing hands, so that their turn is no news.
    pub brief: BTreeSet<RequestId>,
    /// The waiters that have not come back since a restart. They keep their places, but are given
    /// nothing, since they could not be told.
    pub absent: BTreeSet<RequestId>,
    absent_until: Option<Tick>,
    /// The waiters whose processes are stopped, or whose bookings have yet to begin. They keep their places, and
    /// are passed over.
    pub stopped: BTreeSet<RequestId>,
    /// No waiter gives up before this.
    pub next_timeout: Option<Tick>,
    /// Each user's lines, in the order in which their first waiters arrived.
    lines: BTreeMap<Uid, Vec<Line>>,
    /// The jobs that some waiter runs inside of.
    enclosing: BTreeSet<ProcessId>,
}

impl Waiter {
    /// Returns the processes whose exit ends the wait.
    pub fn processes(&self) -> impl Iterator<Item = ProcessId> + use<> {
        let holder = self.hold.term.process().filter(|it| Some(*it) != self.client);
        self.client.into_iter().chain(holder)
    }

    /// Returns the pid that is shown, which is 0 for a submitted job.
    pub(crate) fn pid(&self) -> u32 {
        self.client.map_or(0, |client| client.pid)
    }

    pub(crate) fn job(&self) -> Option<TaskId> {
        self.hold.label.as_ref().map(|label| label.id)
    }

    /// An array's tasks have all arrived at once, and go by their indexes.
    pub(crate) fn seniority(&self) -> impl Ord + use<> {
        (self.hold.terms().precedence(), self.hold.arrived, self.job())
    }

    /// Returns the hold that the waiter would get now. A timed hold runs from its grant.
    pub(crate) fn hold_at(&self, now: Tick) -> HoldRequest {
        let timed = |until: Tick| Term::Timed { until: now + until.since(self.hold.arrived) };
        HoldRequest {
            term: self.hold.term.until().map_or(self.hold.term, timed),
            ..self.hold.clone()
        }
    }

    /// Returns whether the two can be served by the same boards, as a sweep's jobs can.
    fn is_like(&self, other: &Waiter) -> bool {
        let wish = |Waiter { hold, client, .. }: &Waiter| {
            (hold.size, hold.preemptible, hold.term.kind(), hold.span(), client.is_some())
        };
        self.boards == other.boards
            && wish(self) == wish(other)
            && self.hold.terms() == other.hold.terms()
    }
}

impl Queue {
    pub fn restore(mut waiters: Vec<Waiter>, now: Tick) -> Queue {
        waiters.sort_by_key(|waiter| waiter.hold.arrived);
        let absent = waiters.iter().filter(|it| it.client.is_some()).map(|it| it.id).collect();
        let absent_until = Some(now + ABSENCE_TIMEOUT);
        let mut queue = Queue { absent, absent_until, ..Queue::default() };
        waiters.into_iter().for_each(|waiter| queue.insert(waiter));
        queue
    }

    /// Returns the waiters, in no order that matters.
    pub fn waiters(&self) -> impl Iterator<Item = &Waiter> {
        self.lines.values().flatten().flatten()
    }

    pub fn users(&self) -> impl Iterator<Item = Uid> {
        self.lines.keys().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn considered(&self, user: Uid) -> impl Iterator<Item = &Line> {
        self.lines(user).iter().take(LINES_CONSIDERED)
    }

    /// Returns the first waiter that is not stopped of each of a user's lines.
    pub fn fronts(&self, user: Uid) -> impl Iterator<Item = &Waiter> {
        let lines = self.considered(user);
        lines.filter_map(|line| line.iter().find(|it| !self.stopped.contains(&it.id)))
    }

    /// Returns those of a user's [`fronts`](Self::fronts) that are not preemptible.
    pub fn firm_fronts(&self, user: Uid) -> impl Iterator<Item = &Waiter> {
        self.fronts(user).filter(|waiter| !waiter.hold.preemptible)
    }

    pub fn find(&self, id: RequestId) -> Option<&Waiter> {
        self.lines(id.user).iter().flatten().find(|waiter| waiter.id == id)
    }

    pub fn lines(&self, user: Uid) -> &[Line] {
        self.lines.get(&user).map_or(&[], Vec::as_slice)
    }

    pub fn count(&self, user: Uid) -> usize {
        self.lines(user).iter().map(Line::len).sum()
    }

    /// Returns whether the board would do for a firm waiter of another user.
    pub fn others_want(&self, user: Uid, board: &Board) -> bool {
        let others = self.users().filter(|other| *other != user);
        others.flat_map(|other| self.firm_fronts(other)).any(|it| it.boards.would_do(board))
    }

    pub fn wants(&self, board: &Board) -> bool {
        self.users().flat_map(|user| self.firm_fronts(user)).any(|it| it.boards.would_do(board))
    }

    /// Gives each request the `among` that `matches` returns for it.
    pub fn rematch(&mut self, matches: impl Fn(&BoardKind) -> BTreeSet<Uuid>, outbox: &mut Outbox) {
        for line in self.lines.values_mut().flatten() {
            let among = line[0].boards.kind.as_ref().map(&matches);
            if among.is_some() && among != line[0].boards.among {
                for waiter in line {
                    waiter.boards.among = among.clone();
                    outbox.changes.push(Change::Waiter(waiter.id, Some(waiter.clone())));
                }
            }
        }
    }

    pub fn encloses_waiter(&self, process: &ProcessId) -> bool {
        self.enclosing.contains(process)
    }

    /// Returns whether a job on the board is itself waiting, through a command inside it.
    pub fn has_waiter_inside(&self, board: &Board) -> bool {
        let mut jobs = board.holds().filter_map(|hold| hold.job());
        !self.enclosing.is_empty() && jobs.any(|job| self.enclosing.contains(&job))
    }

    pub fn join(&mut self, waiter: Waiter, outbox: &mut Outbox) {
        let event =
            Event::WaitBegan { pid: waiter.pid(), job: waiter.job(), count: waiter.boards.count };
        outbox.announce(Some(waiter.id.user), event);
        outbox.changes.push(Change::Waiter(waiter.id, Some(waiter.clone())));
        self.insert(waiter);
    }

    /// Changes a waiter that stays in the queue.
    pub fn replace(&mut self, waiter: Waiter, outbox: &mut Outbox) {
        if let Some(own) = self.lines.get_mut(&waiter.id.user) {
            own.iter_mut().for_each(|line| line.retain(|it| it.id != waiter.id));
            own.retain(|line| !line.is_empty());
        }
        outbox.changes.push(Change::Waiter(waiter.id, Some(waiter.clone())));
        outbox.replan = true;
        self.insert(waiter);
    }

    fn insert(&mut self, waiter: Waiter) {
        self.next_timeout = self.next_timeout.into_iter().chain(waiter.gives_up_at).min();
        self.enclosing.extend(&waiter.enclosing);
        let lines = self.lines.entry(waiter.id.user).or_default();
        match lines.iter_mut().find(|line| line[0].is_like(&waiter)) {
            // Requests are read in order, but may overtake each other on their way here.
            Some(line) => {
                let place = line.partition_point(|it| it.seniority() <= waiter.seniority());
                line.insert(place, waiter);
            }
            None => lines.push([waiter].into()),
        }
        lines.sort_by_key(|line| line[0].seniority());
    }

    /// Takes out the waiters that `leaves` picks.
    pub fn leave(&mut self, leaves: impl Fn(&Waiter) -> bool, why: Departure, outbox: &mut Outbox) {
        let mut gone = Vec::new();
        for own in self.lines.values_mut().filter(|own| own.iter().flatten().any(&leaves)) {
            for line in own.iter_mut().filter(|line| line.iter().any(&leaves)) {
                let (leaving, staying): (Line, Line) = line.drain(..).partition(&leaves);
                gone.extend(leaving);
                *line = staying;
            }
            own.retain(|line| !line.is_empty());
            own.sort_by_key(|line| line[0].seniority());
        }
        self.see_off(gone, why, outbox);
    }

    /// This is the same for one waiter, and costs little if that is near the front of its line.
    pub fn remove(&mut self, id: RequestId, why: Departure, outbox: &mut Outbox) {
        let Some(own) = self.lines.get_mut(&id.user) else { return };
        let gone =
            own.iter_mut().find_map(|line| line.remove(line.iter().position(|it| it.id == id)?));
        own.retain(|line| !line.is_empty());
        own.sort_by_key(|line| line[0].seniority());
        self.see_off(Vec::from_iter(gone), why, outbox);
    }

    fn see_off(&mut self, gone: Vec<Waiter>, why: Departure, outbox: &mut Outbox) {
        for user in gone.iter().map(|waiter| waiter.id.user) {
            if self.lines(user).is_empty() {
                self.lines.remove(&user);
                self.advanced_at.remove(&user);
                self.told_of_turn.remove(&user);
            }
        }
        if gone.iter().any(|waiter| !waiter.enclosing.is_empty()) {
            self.enclosing = self.waiters().flat_map(|it| &it.enclosing).copied().collect();
        }
        for waiter in gone {
            let id = waiter.id;
            self.brief.remove(&id);
            self.absent.remove(&id);
            self.stopped.remove(&id);
            outbox.changes.push(Change::Waiter(id, None));
            outbox.let_go.extend(waiter.processes());
            outbox.effects.push(Effect::Dequeued { id, arrived: waiter.hold.arrived, why });
            outbox.announce(
                Some(id.user),
                Event::WaitEnded { pid: waiter.pid(), job: waiter.job(), why },
            );
        }
    }

    /// Gives a waiter that goes on after a stop the time to come back from a restart. Returns whether it
    /// was stopped.
    pub fn resume(&mut self, id: RequestId, now: Tick) -> bool {
        let was_stopped = self.stopped.remove(&id);
        if was_stopped && self.absent.contains(&id) {
            self.absent_until = Some(now + ABSENCE_TIMEOUT);
        }
        was_stopped
    }

    pub fn drop_absent(&mut self, now: Tick, outbox: &mut Outbox) {
        if self.absent_until.take_if(|until| *until <= now).is_some() {
            // One that is stopped cannot come back yet.
            let absent = &self.absent - &self.stopped;
            self.leave(|waiter| absent.contains(&waiter.id), Departure::Absent, outbox);
        }
    }
}
