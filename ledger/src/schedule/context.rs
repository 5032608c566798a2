//! The boards as one asker finds them: with that user's limits, and behind those who wait.

use common::Uid;
use common::status::{HoldKind, State};

use super::Reservation;
use crate::ledger::Ledger;
use crate::model::*;
use crate::refusal::Refusal;

pub(crate) struct AllocationContext<'a> {
    /// The boards are in the order of their indexes.
    pub boards: &'a [&'a Board],
    pub hold: &'a HoldRequest,
    /// This is what a waiter who is ahead of the asker has reserved.
    pub reservation: Option<&'a Reservation>,
    pub queue: &'a Queue,
    pub policy: &'a Policy,
    pub limits: UserLimits,
    /// The asker may have this many more boards.
    pub room: usize,
    /// The asker is within the limit, even with the boards that they use without a hold.
    within_limit: bool,
    pub now: Tick,
}

/// What the allocator would do now. Deciding changes nothing.
pub(crate) struct Decision<'a> {
    pub boards: Result<Vec<&'a Board>, Refusal>,
    /// A board is changing hands, and asking again in a moment may get a better answer.
    pub provisional: bool,
}

impl<'a> Decision<'a> {
    pub fn give(boards: Vec<&'a Board>) -> Self {
        Decision { boards: Ok(boards), provisional: false }
    }
}

impl Ledger {
    pub(crate) fn context<'a>(
        &'a self,
        boards: &'a [&'a Board],
        hold: &'a HoldRequest,
        reservation: Option<&'a Reservation>,
        now: Tick,
    ) -> AllocationContext<'a> {
        let limits = if hold.borrowed { UserLimits::default() } else { self.limits.of(hold.user) };
        let had = || boards.iter().filter(|board| board.counts_against(hold.user)).count();
        let left =
            limits.boards.map_or(Some(boards.len()), |most| (most as usize).checked_sub(had()));
        AllocationContext {
            boards,
            hold,
            reservation,
            queue: &self.queue,
            policy: &self.policy,
            limits,
            room: left.unwrap_or(0),
            within_limit: left.is_some(),
            now,
        }
    }
}

impl<'a> AllocationContext<'a> {
    pub fn user(&self) -> Uid {
        self.hold.user
    }

    pub fn kind(&self) -> HoldKind {
        self.hold.term.kind()
    }

    pub fn boards(&self) -> impl Iterator<Item = &'a Board> + use<'a> {
        self.boards.iter().copied()
    }

    pub fn owns(&self, board: &Board) -> bool {
        board.is_owned_by(self.user())
    }

    /// Returns whether a hold on the board would add nothing to the asker's count of boards.
    pub fn already_has(&self, board: &Board) -> bool {
        self.owns(board) || (self.within_limit && board.counts_against(self.user()))
    }

    /// Returns whether the asker's limit forbids this many more boards.
    pub fn lacks_room(&self, more: usize) -> bool {
        self.limits.boards.is_some() && more > self.room
    }

    /// Returns whether the asker has a hold on the board that this request only repeats.
    pub fn is_repeat(&self, board: &Board) -> bool {
        board.holds_of(self.user()).iter().any(|held| held.term.repeats(self.hold.term))
    }

    /// This is [`Board::open_to`], and what the queue adds to it.
    pub fn open(&self, board: &Board) -> Result<(), Refusal> {
        board.open_to(self.user(), self.hold.size)?;
        match (board.state(), self.reservation) {
            (State::Free, Some(reservation)) if reservation.boards.contains(&board.uuid) => {
                Err(Refusal::Reserved { board: board.index, waiter: reservation.user })
            }
            // Every board lingers for a moment after its job. If its owner could take it again in
            // that moment, a sweep would never let go of it.
            (State::Lingering, _)
                if board.is_changing_hands(self.now)
                    && self.queue.others_want(self.user(), board) =>
            {
                Err(Refusal::Unanswered { board: board.index })
            }
            _ => Ok(()),
        }
    }

    /// Returns whether the board, which is closed to the asker now, may be open in a moment.
    pub fn may_open_soon(&self, board: &Board) -> bool {
        board.is_changing_hands(self.now)
            && self.open(board).is_err()
            && (!board.has_holds() || self.owns(board))
    }

    /// Refuses for the limit on boards. That is provisional while one of the asker's is changing hands.
    pub fn over_limit(&self) -> Decision<'a> {
        let own = || self.boards().filter(|board| board.counts_against(self.user()));
        let refusal = match self.limits {
            UserLimits { boards: Some(limit), guessed: false, .. } => {
                Refusal::OverLimit { limit, owned: own().map(|board| board.index).collect() }
            }
            _ => Refusal::LookupStalled,
        };
        Decision {
            boards: Err(refusal),
            provisional: own().any(|it| it.is_changing_hands(self.now)),
        }
    }

    pub fn decide(&self, want: &Want) -> Decision<'a> {
        match want {
            Want::Login => self.within_hold_cap(self.for_login()),
            Want::Board(uuid) => match self.boards().find(|board| board.uuid == *uuid) {
                Some(board) => self.decide_named(board),
                None => Decision { boards: Err(Refusal::NONE_FREE), provisional: false },
            },
            Want::Any(wanted) => self.decide_any(wanted),
        }
    }

    pub fn decide_named(&self, board: &'a Board) -> Decision<'a> {
        self.within_hold_cap(self.for_named(board))
    }

    pub fn decide_any(&self, wanted: &BoardRequest) -> Decision<'a> {
        self.within_hold_cap(wanted.place(self))
    }

    /// Decides on a board that is asked for by name, as by a write to its `lock`.
    pub fn for_named(&self, board: &'a Board) -> Decision<'a> {
        let kind = self.kind();
        // An owner may name their own board again, but two old scripts must not both get it.
        let has = |kind| board.oldest_hold(kind).is_some();
        if self.hold.script && self.owns(board) && (has(HoldKind::Hog) || has(HoldKind::Process)) {
            return Decision {
                boards: Err(Refusal::AlreadyLocked { board: board.index }),
                provisional: false,
            };
        }
        // A repeat that only confirms is harmless anywhere. A new end needs a board in service.
        if self.hold.term.until().is_none() && self.is_repeat(board) {
            return Decision::give(vec![board]);
        }
        if self.lacks_room(usize::from(!self.already_has(board))) && self.open(board).is_ok() {
            return self.over_limit();
        }
        let same_kind = board.ownership(self.user()).and_then(|own| own.holds.oldest(kind));
        let rival = same_kind.filter(|_| KindRules::of(kind).refuses_second);
        let boards = self.open(board).and(match rival.and_then(|hold| hold.term.process()) {
            Some(rival) => Err(Refusal::Doubled { board: board.index, kind, pid: rival.pid }),
            None => Ok(vec![board]),
        });
        Decision { boards, provisional: self.may_open_soon(board) }
    }

    fn within_hold_cap(&self, decision: Decision<'a>) -> Decision<'a> {
        let boards = decision.boards.and_then(|chosen| {
            let held: usize = self.boards().map(|board| board.holds_of(self.user()).len()).sum();
            let new = chosen.iter().filter(|board| !self.is_repeat(board)).count();
            if held + new > MAX_HOLDS { Err(Refusal::too_many("holds")) } else { Ok(chosen) }
        });
        Decision { boards, ..decision }
    }
}
