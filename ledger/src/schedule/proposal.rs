//! Giving boards or a place in the queue, in two steps, so that it can be stored in between.

use common::{Index, Uid};

use super::HAND_OVER_TIMEOUT;
use crate::effect::{BoardLog, Effect, News, Notice};
use crate::ledger::Ledger;
use crate::model::*;
use crate::stored::Change;

/// A decision that has yet to take effect. It is good until the ledger's next command.
#[derive(Debug)]
#[must_use]
pub struct Proposal {
    user: Uid,
    id: Option<RequestId>,
    boards: Vec<Uuid>,
    unowned: Vec<(Uuid, Index)>,
    changes: Vec<Change>,
    step: Step,
}

#[derive(Debug)]
enum Step {
    /// A board on which the request only repeats a hold gets no new one.
    Grant(Vec<Hold>),
    Join {
        waiter: Box<Waiter>,
        is_brief: bool,
    },
}

impl Proposal {
    pub(super) fn join(waiter: Waiter, is_brief: bool) -> Proposal {
        Proposal {
            user: waiter.id.user,
            id: Some(waiter.id),
            boards: Vec::new(),
            unowned: Vec::new(),
            changes: vec![Change::Waiter(waiter.id, Some(waiter.clone()))],
            step: Step::Join { waiter: waiter.into(), is_brief },
        }
    }

    pub fn user(&self) -> Uid {
        self.user
    }

    pub fn request_id(&self) -> Option<RequestId> {
        self.id
    }

    /// Returns the boards in the order of their indexes, or none if the proposal is of a place.
    pub fn boards(&self) -> &[Uuid] {
        &self.boards
    }

    /// Returns those of the boards that nobody owns yet, and that an old script could still take.
    pub fn unowned_boards(&self) -> &[(Uuid, Index)] {
        &self.unowned
    }

    /// Returns what must be stored before the proposal is committed.
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }
}

impl Ledger {
    pub(super) fn propose_grant(&self, request: &HoldRequest, mut boards: Vec<&Board>) -> Proposal {
        boards.sort_by_key(|board| board.index);
        let (mut holds, mut changes, mut next_id) = (Vec::new(), Vec::new(), self.next_hold);
        for board in &boards {
            if !board.is_owned_by(request.user) {
                let mut record = self.record_of(board);
                record.ownerships.push(OwnershipRecord::begin(request.user, self.now()));
                changes.push(Change::Board(board.uuid.clone(), Some(record)));
            }
            holds.extend(self.new_hold(request, board, next_id));
            next_id = next_id.next();
        }
        changes.extend(holds.iter().map(|hold| Change::Hold(hold.id, Some(hold.clone()))));
        let waiter = request.id().and_then(|id| self.queue.find(id));
        changes.extend(waiter.map(|waiter| Change::Waiter(waiter.id, None)));
        let unowned = boards.iter().filter(|board| !board.is_owned());
        Proposal {
            user: request.user,
            id: request.id(),
            boards: boards.iter().map(|board| board.uuid.clone()).collect(),
            unowned: unowned.map(|board| (board.uuid.clone(), board.index)).collect(),
            changes,
            step: Step::Grant(holds),
        }
    }

    /// Returns the hold that a request adds to a board, unless it only repeats one.
    fn new_hold(&self, request: &HoldRequest, board: &Board, id: HoldId) -> Option<Hold> {
        let HoldRequest { user, size, borrowed, term, terminal, token, .. } = *request;
        let (id, since, warned_at) =
            match board.holds_of(user).iter().find(|it| it.term.repeats(term)) {
                None => (id, self.now(), None),
                Some(held) if held.term.until() == term.until() => return None,
                // This is the same request again, whose first answer was lost.
                Some(held) if token.is_some_and(|token| held.answers(token)) => return None,
                // A timed hold with a new end is still the same hold, to `limits.max_hold` above all.
                Some(held) => (held.id, held.since, held.warned_at),
            };
        let (board, program) = (board.uuid.clone(), request.program.clone());
        Some(Hold {
            id,
            user,
            board,
            size,
            borrowed,
            term,
            since,
            terminal,
            token,
            warned_at,
            program,
        })
    }

    /// Makes a proposal take effect. Its changes have been stored.
    pub fn commit(&mut self, Proposal { id, boards, changes, step, .. }: Proposal) {
        changes.iter().for_each(|change| _ = self.stored.apply(change));
        match step {
            Step::Join { waiter, is_brief } => {
                self.queue.brief.extend(is_brief.then_some(waiter.id));
                self.queue.join(*waiter, &mut self.outbox);
            }
            Step::Grant(holds) => {
                if let Some(id) = id.filter(|id| self.queue.find(*id).is_some()) {
                    self.tell_turn(id, &boards);
                    self.end_turn(id);
                }
                for hold in holds {
                    self.next_hold = self.next_hold.max(hold.id.next());
                    self.edit(&hold.board.clone(), |board, log| board.add_hold(hold, log));
                }
            }
        }
    }

    /// A user who has really had to wait is told of their turn. A sweep is told of its first only.
    fn tell_turn(&mut self, id: RequestId, boards: &[Uuid]) {
        let Some(waiter) = self.queue.find(id) else { return };
        let (command, waited) = (waiter.command.clone(), self.now().since(waiter.hold.arrived));
        let has_waited = !self.queue.brief.contains(&id) || waited >= HAND_OVER_TIMEOUT;
        if has_waited && self.queue.told_of_turn.insert(id.user) {
            let (boards, news) = (self.indexes(boards), News::Turn { command, waited });
            self.outbox.effects.push(Effect::Notify(Notice { user: id.user, boards, news }));
        }
    }
}

impl Board {
    fn add_hold(&mut self, hold: Hold, log: &mut BoardLog<'_>) {
        let user = hold.user;
        let is_shared = |other: &Ownership| !other.size().is_whole() && !hold.size.is_whole();
        let fits = self.ownerships.iter().all(|other| other.user == user || is_shared(other));
        assert!(fits, "a proposal has outlived the ledger that made it");
        if !self.is_owned_by(user) {
            let record = OwnershipRecord::begin(user, log.now);
            self.ownerships.push(Ownership::restore(Vec::new(), record, log.now));
        }
        let Some(ownership) = self.ownership_mut(user) else { return };
        ownership.activity.lingering_announced = false;
        ownership.replaced.extend(ownership.holds.put(hold, EndReason::Replaced, log));
        // A user has no more requests than this under way, so one of these ends has been confirmed.
        if ownership.replaced.len() > MAX_HOLDS + 1 {
            ownership.replaced.pop_front();
        }
    }
}
