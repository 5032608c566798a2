//! One request, with all that decides what it can have: its user's limits, and who is ahead of it.

use std::collections::{BTreeMap, BTreeSet};

use common::jobs::{HostSize, JobId};
use common::status::{HoldKind, State};
use common::{Index, Uid};

use crate::ledger::Ledger;
use crate::model::*;

/// Where an asker stands among those who wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rank {
    /// It is the head or a booking, for which other waiters' idle logins give way.
    First,
    Behind,
}

/// How a request gets on with what its own user has on a board.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Manner {
    /// It keeps off their jobs, their work, and their holds of its own kind.
    Apart,
    /// It has named the board, and keeps off only where a second such hold is refused.
    Named,
    /// It joins whatever they have there, as a login does.
    Beside,
}

/// What one limit leaves.
#[derive(Clone)]
pub(super) struct Budget<'a> {
    /// This is `None` for those who are over the limit, as after it has been lowered.
    pub left: Option<Fraction>,
    /// A group's total has the group's name, that total, and the members.
    pub group: Option<(&'a String, u32, &'a BTreeSet<Uid>)>,
}

#[derive(Clone)]
pub(crate) struct Ask<'a> {
    pub ledger: &'a Ledger,
    /// The boards are in the order of their indexes.
    pub boards: &'a [&'a Board],
    pub hold: &'a HoldRequest,
    pub rank: Rank,
    pub manner: Manner,
    /// It keeps off its user's jobs and hogs, whatever its manner.
    pub is_exclusive: bool,
    /// Idle owners give way to it. Preemptible jobs and waiters' logins do in any case.
    pub reclaims: bool,
    /// Even if it is preemptible, those jobs give way to it that have come after this one.
    pub outranks: Option<JobId>,
    /// These five are the parts of the plan that it must keep clear of.
    pub head: Option<&'a Head>,
    pub promises: &'a [Promise],
    pub claims: Option<&'a BTreeMap<Index, Uid>>,
    pub closed: &'a [Index],
    pub booked: Option<&'a BTreeMap<Index, Vec<BookedSpan>>>,
    pub(super) budgets: Vec<Budget<'a>>,
    /// The jobs that would not give way to it leave this much of the host.
    pub host_left: HostSize,
    pub now: Tick,
}

impl Ledger {
    pub(crate) fn ask<'a>(
        &'a self,
        boards: &'a [&'a Board],
        hold: &'a HoldRequest,
        rank: Rank,
    ) -> Ask<'a> {
        let head = self.plan.reserving().filter(|_| rank == Rank::Behind);
        let ask = self.ask_behind(head, boards, hold);
        Ask { rank, claims: ask.claims.filter(|_| rank == Rank::Behind), ..ask }
    }

    pub(crate) fn ask_behind<'a>(
        &'a self,
        head: Option<&'a Head>,
        boards: &'a [&'a Board],
        hold: &'a HoldRequest,
    ) -> Ask<'a> {
        Ask {
            ledger: self,
            boards,
            hold,
            rank: Rank::Behind,
            manner: Manner::Beside,
            is_exclusive: false,
            reclaims: true,
            outranks: None,
            head,
            promises: &self.schedule.promises,
            claims: Some(&self.plan.claims),
            closed: &[],
            booked: Some(&self.plan.booked),
            budgets: self.budgets(boards, hold, head),
            host_left: self.host_left_for(hold),
            now: self.now(),
        }
    }
}

impl<'a> Ask<'a> {
    /// Someone who names boards does not get to pick on their owners while others are free.
    pub fn wanting(self, wanted: &BoardRequest) -> Ask<'a> {
        let is_other_free = |it: &Board| it.state() == State::Free && !wanted.would_do(it);
        let manner = match wanted {
            BoardRequest { least_used: true, .. } => Manner::Beside,
            BoardRequest { named: true, .. } => Manner::Named,
            _ => Manner::Apart,
        };
        Ask {
            manner,
            is_exclusive: wanted.exclusive && !wanted.least_used,
            reclaims: !(wanted.named && self.boards().any(is_other_free)),
            ..self
        }
    }

    /// This is for a write to a board's `lock`.
    pub fn naming_one(self) -> Ask<'a> {
        Ask { manner: Manner::Named, reclaims: false, ..self }
    }

    /// Returns the request as it would be were nothing reserved or booked.
    pub fn unhindered(self) -> Ask<'a> {
        Ask { booked: None, ..self.unreserved() }
    }

    pub fn unreserved(&self) -> Ask<'a> {
        Ask { head: None, promises: &[], claims: None, ..self.clone() }
    }

    pub fn user(&self) -> Uid {
        self.hold.user
    }

    pub fn kind(&self) -> HoldKind {
        self.hold.term.kind()
    }

    pub fn policy(&self) -> &'a Policy {
        &self.ledger.policy
    }

    pub fn boards(&self) -> impl Iterator<Item = &'a Board> + use<'a> {
        self.boards.iter().copied()
    }

    pub fn owns(&self, board: &Board) -> bool {
        board.is_owned_by(self.user())
    }

    /// Returns whether the asker has a hold on the board that this request only repeats.
    pub fn is_repeat(&self, board: &Board) -> bool {
        board.repeated_by(self.hold).is_some()
    }

    /// Returns whether it is a job that would lie in a share of its user's login or lock.
    pub fn lodges(&self, board: &Board, part: Part) -> bool {
        self.hold.is_job()
            && Board::share_around(part, self.kind()).is_some()
            && !self.is_repeat(board)
    }

    /// Returns whether its user has a login or a lock on the board, and their holds have all that the request
    /// would take. What an ended hold has left does not count.
    pub fn is_within_held(&self, board: &Board) -> bool {
        board.ownership(self.user()).filter(|own| own.is_settled()).is_some_and(|own| {
            let is_held =
                |_: &Ownership, part: &Part| own.holds.distinct().any(|it| it.part() == *part);
            let part = board.part_for(self.hold);
            own.holds.has_firm_whole()
                || (!part.size.is_whole() && board.growth(own.user, part, &is_held) == 0)
        })
    }

    /// Returns whether the request would take nothing of the board that its user has not got already.
    pub fn is_within_own(&self, board: &Board) -> bool {
        board.ownership(self.user()).is_some_and(|own| {
            own.is_whole() || {
                let part = board.part_for(self.hold);
                !part.size.is_whole() && board.growth(own.user, part, &|_, _| true) == 0
            }
        })
    }
}
