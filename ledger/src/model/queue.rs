//! The queue: who waits, and for what. `schedule::turns` says whose turn it is.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use common::Uid;
use serde::{Deserialize, Serialize};

use super::{Board, BoardRequest, HoldRequest, ProcessId, RequestId, Term, Tick};
use crate::effect::{Effect, Event, Outbox};
use crate::stored::Change;

/// A waiter that has not come back after a restart keeps its place for this long.
pub(crate) const ABSENCE_TIMEOUT: Duration = Duration::from_secs(30);

/// A request in the queue.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiter {
    pub id: RequestId,
    /// The process that waits.
    pub client: ProcessId,
    pub boards: BoardRequest,
    pub hold: HoldRequest,
    pub command: String,
    /// The jobs that the client runs inside of, which cannot be expected to end before it does.
    pub enclosing: Vec<ProcessId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Departure {
    Served,
    Exited,
    Absent,
}

/// One user's waiters that ask for the same, in order of arrival. A line is never empty. A sweep of
/// any length is one line, and costs a decision no more than one job does.
pub(crate) type Line = VecDeque<Waiter>;

#[derive(Debug, Default)]
pub(crate) struct Queue {
    /// The users who wait. Boards are reserved for the first one who has a satisfiable request, and
    /// that user goes to the back only when that very request is served.
    pub turn_order: Vec<Uid>,
    /// Those of them who have been served at all, the latest last. They take turns in this order at
    /// the boards that the first waiter cannot use.
    pub served: Vec<Uid>,
    /// Those of them who have been told of a turn since they began to wait.
    pub told_of_turn: BTreeSet<Uid>,
    /// The waiters that found only a board that was changing hands, so that their turn is no news.
    pub brief: BTreeSet<RequestId>,
    /// The waiters that have not come back since a restart. They keep their places, but are given
    /// nothing, since they could not be told.
    pub absent: BTreeSet<RequestId>,
    absent_until: Option<Tick>,
    /// Each user's lines, in the order in which their first waiters arrived.
    lines: BTreeMap<Uid, Vec<Line>>,
    /// The jobs that some waiter runs inside of.
    enclosing: BTreeSet<ProcessId>,
}

impl Waiter {
    /// Returns the processes whose exit ends the wait.
    pub fn processes(&self) -> impl Iterator<Item = ProcessId> + use<> {
        [self.client].into_iter().chain(self.hold.term.process().filter(|it| *it != self.client))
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
        let wish = |HoldRequest { size, borrowed, term, .. }: &HoldRequest| {
            (*size, *borrowed, term.kind())
        };
        self.boards == other.boards && wish(&self.hold) == wish(&other.hold)
    }
}

impl Queue {
    pub fn restore(mut turn_order: Vec<Uid>, mut waiters: Vec<Waiter>, now: Tick) -> Queue {
        turn_order.retain(|user| waiters.iter().any(|waiter| waiter.id.user == *user));
        waiters.sort_by_key(|waiter| waiter.hold.arrived);
        let absent = waiters.iter().map(|waiter| waiter.id).collect();
        let absent_until = Some(now + ABSENCE_TIMEOUT);
        let mut queue = Queue { turn_order, absent, absent_until, ..Queue::default() };
        waiters.into_iter().for_each(|waiter| queue.insert(waiter));
        queue
    }

    /// Returns the waiters, in no order that matters.
    pub fn waiters(&self) -> impl Iterator<Item = &Waiter> {
        self.lines.values().flatten().flatten()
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

    /// Returns whether the board would do for a waiter of another user.
    pub fn others_want(&self, user: Uid, board: &Board) -> bool {
        let others = self.lines.iter().filter(|(other, _)| **other != user);
        others.flat_map(|(_, lines)| lines).any(|line| line[0].boards.would_do(board))
    }

    pub fn wants(&self, board: &Board) -> bool {
        self.lines.values().flatten().any(|line| line[0].boards.would_do(board))
    }

    /// Returns whether a job on the board is itself waiting, through a command inside it.
    pub fn has_waiter_inside(&self, board: &Board) -> bool {
        let mut jobs = board.holds().filter_map(|hold| hold.job());
        !self.enclosing.is_empty() && jobs.any(|job| self.enclosing.contains(&job))
    }

    pub fn join(&mut self, waiter: Waiter, outbox: &mut Outbox) {
        let event = Event::WaitBegan { pid: waiter.client.pid, count: waiter.boards.count };
        outbox.announce(Some(waiter.id.user), event);
        outbox.changes.push(Change::Waiter(waiter.id, Some(waiter.clone())));
        self.insert(waiter);
    }

    fn insert(&mut self, waiter: Waiter) {
        if !self.turn_order.contains(&waiter.id.user) {
            self.turn_order.push(waiter.id.user);
        }
        self.enclosing.extend(&waiter.enclosing);
        let lines = self.lines.entry(waiter.id.user).or_default();
        match lines.iter_mut().find(|line| line[0].is_like(&waiter)) {
            // Requests are read in order, but may overtake each other on their way here.
            Some(line) => {
                let place = line.partition_point(|it| it.hold.arrived <= waiter.hold.arrived);
                line.insert(place, waiter);
            }
            None => lines.push([waiter].into()),
        }
        lines.sort_by_key(|line| line[0].hold.arrived);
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
            own.sort_by_key(|line| line[0].hold.arrived);
        }
        self.lines.retain(|_, own| !own.is_empty());
        let still_waits = |user: &Uid| self.lines.contains_key(user);
        self.turn_order.retain(still_waits);
        self.served.retain(still_waits);
        self.told_of_turn.retain(still_waits);
        if gone.iter().any(|waiter| !waiter.enclosing.is_empty()) {
            self.enclosing = self.waiters().flat_map(|it| &it.enclosing).copied().collect();
        }
        for waiter in gone {
            let id = waiter.id;
            self.brief.remove(&id);
            self.absent.remove(&id);
            outbox.changes.push(Change::Waiter(id, None));
            outbox.let_go.extend(waiter.processes());
            outbox.effects.push(Effect::Dequeued { id, arrived: waiter.hold.arrived, why });
            outbox.announce(Some(id.user), Event::WaitEnded { pid: waiter.client.pid, why });
        }
    }

    pub fn drop_absent(&mut self, now: Tick, outbox: &mut Outbox) {
        if self.absent_until.take_if(|until| *until <= now).is_some() {
            let absent = std::mem::take(&mut self.absent);
            self.leave(|waiter| absent.contains(&waiter.id), Departure::Absent, outbox);
        }
    }
}
