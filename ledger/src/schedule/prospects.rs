//! What the boards hold out to one user's waiters.
//!
//! Waiters that differ only in how many boards they want, which ones, and for how long, share one look at
//! the boards. So a long queue costs a plan little more than a short one.

use std::time::Duration;

use common::status::HoldKind;

use super::allowance::Allowance;
use super::{AllocationContext, Standing};
use crate::ledger::Ledger;
use crate::model::*;

/// What a waiter can expect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outlook {
    /// It can be served although nobody gives up a terminal's lock or a hog.
    Satisfiable,
    /// It needs a board that is locked with no end, or is out of service.
    Stalled,
    /// A limit on boards holds it back.
    Limited,
}

/// A board that will come free by itself, if it is not free now.
struct Prospect<'a> {
    board: &'a Board,
    /// It would add nothing to the user's count of boards.
    is_had: bool,
    frees_room: bool,
    /// This is what the bookings leave of it, and what the waiters ahead leave of that.
    allowances: [Allowance; 2],
}

pub(crate) struct Prospects<'a> {
    /// The first `soon` of these could be had in a moment.
    all: Vec<Prospect<'a>>,
    soon: usize,
    /// None of those allows more than this. Behind a reservation, that settles most waiters at once.
    widest: [Allowance; 2],
    /// The user may have this many more boards, if they have a limit.
    room: Option<usize>,
}

impl<'a> Prospects<'a> {
    pub fn new(
        ledger: &'a Ledger,
        boards: &[&'a Board],
        wanted: &BoardRequest,
        hold: &HoldRequest,
    ) -> Self {
        let behind = ledger.context(boards, hold, Standing::Behind);
        let context = AllocationContext { claims: None, ..behind };
        let first = ledger.context(boards, hold, Standing::First);
        let (mut all, mut later) = (Vec::new(), Vec::new());
        for &board in boards {
            let is_soon = wanted.can_have_soon(&context, board);
            if is_soon || context.vacancy(board).is_some() {
                let booked = context.booked_allowance(board);
                let reserved = context.reserved_for(board).map_or(booked, |(_, it)| booked.and(it));
                let prospect = Prospect {
                    board,
                    frees_room: first.frees_room(board),
                    is_had: context.already_has(board),
                    allowances: [booked, reserved],
                };
                if is_soon { all.push(prospect) } else { later.push(prospect) }
            }
        }
        let (soon, room) = (all.len(), first.is_limited.then_some(first.room));
        let widest = [0, 1]
            .map(|at| all.iter().map(|it| it.allowances[at]).fold(Allowance::NONE, Allowance::or));
        all.extend(later);
        Prospects { all, soon, widest, room }
    }

    pub fn outlook(&self, Waiter { boards: wanted, .. }: &Waiter) -> Outlook {
        let count = wanted.count as usize;
        let would_do = |it: &&Prospect<'_>| wanted.would_do(it.board);
        let had = |all: &[Prospect<'_>]| all.iter().filter(|it| it.is_had).filter(would_do).count();
        let counted = self.all.iter().filter(|it| it.is_had || it.frees_room).filter(would_do);
        match self.room {
            // Until a user at their limit gives a board up, nothing could be reserved for them.
            Some(0) if had(&self.all[..self.soon]) < count => Outlook::Limited,
            Some(room) if counted.count() + room < count => Outlook::Limited,
            _ if self.all.iter().filter(would_do).nth(count - 1).is_none() => Outlook::Stalled,
            _ => Outlook::Satisfiable,
        }
    }

    /// Counts the boards that the request could have in a moment, if it wanted them for that long.
    pub fn available(
        &self,
        wanted: &BoardRequest,
        span: Option<Duration>,
        standing: Standing,
    ) -> usize {
        let at = usize::from(standing == Standing::Behind);
        if !self.widest[at].admits(span) {
            return 0;
        }
        let open = self.all[..self.soon].iter().filter(|it| it.allowances[at].admits(span));
        let open = open.filter(|it| wanted.would_do(it.board));
        let (had, others) = open.fold((0, 0), |(had, others), it| {
            (had + usize::from(it.is_had), others + usize::from(!it.is_had))
        });
        had + others.min(self.room.unwrap_or(usize::MAX))
    }

    pub fn fits(&self, Waiter { boards: wanted, hold, .. }: &Waiter, standing: Standing) -> bool {
        let count = wanted.count as usize;
        count <= self.soon && count <= self.available(wanted, hold.span(), standing)
    }

    /// Returns the longest time for which the request could have its boards in a moment.
    pub fn longest(&self, wanted: &BoardRequest, standing: Standing) -> Option<Duration> {
        let at = usize::from(standing == Standing::Behind);
        let eligible = self.all[..self.soon].iter().filter(|it| wanted.would_do(it.board));
        let mut spans: Vec<Duration> = eligible.map(|it| it.allowances[at].longest).collect();
        spans.sort_by(|one, other| other.cmp(one));
        let longest = *spans.get(wanted.count as usize - 1)?;
        (self.available(wanted, Some(longest), standing) >= wanted.count as usize)
            .then_some(longest)
    }
}

/// What decides whether a board suits a waiter, besides its user and its selectors.
type Manner = (Size, HoldKind, [bool; 4]);

/// Use one of these for each user.
#[derive(Default)]
pub(crate) struct ProspectsCache<'a>(Vec<(Manner, Prospects<'a>)>);

impl<'a> ProspectsCache<'a> {
    pub fn of(
        &mut self,
        ledger: &'a Ledger,
        boards: &[&'a Board],
        waiter: &Waiter,
    ) -> &Prospects<'a> {
        let Waiter { boards: wanted, hold, .. } = waiter;
        let flags = [hold.borrowed, wanted.named, wanted.least_used, wanted.script];
        let manner = (hold.size, hold.term.kind(), flags);
        let at = self.0.iter().position(|(known, _)| *known == manner).unwrap_or_else(|| {
            // Which boards would do is left to each waiter.
            let any = BoardRequest { among: None, count: 1, kind: None, ..*wanted };
            self.0.push((manner, Prospects::new(ledger, boards, &any, hold)));
            self.0.len() - 1
        });
        &self.0[at].1
    }
}
