//! When an asker can expect a board.

use common::Uid;
use common::status::{HoldKind, State};

use super::AllocationContext;
use crate::model::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Expected {
    /// Work with no known end counts as a job that starts now, with a limit of `queue.backfill`.
    pub at: Tick,
    /// The board is sure to be let go by then.
    pub is_known: bool,
}

impl Expected {
    fn at(at: Tick) -> Expected {
        Expected { at, is_known: true }
    }

    fn and(self, other: Expected) -> Expected {
        Expected { at: self.at.max(other.at), is_known: self.is_known && other.is_known }
    }
}

impl AllocationContext<'_> {
    pub(super) fn open_end(&self) -> Expected {
        let SchedulePolicy { backfill, grace, .. } = self.policy.schedule;
        Expected { at: self.now + backfill + grace, is_known: false }
    }

    /// Returns when a board's present users will have left it, or `None` if that takes someone's choosing
    /// to unlock it, or a repair.
    pub(super) fn vacancy(&self, board: &Board) -> Option<Expected> {
        // A job that is itself waiting, through a command inside it, cannot be waited for.
        if matches!(board.state(), State::Lost | State::Blocked)
            || self.queue.has_waiter_inside(board)
        {
            return None;
        }
        // A preemptible job that has the whole board beside its user's share can be stopped at any time.
        let firm = || board.ownerships.iter().filter(|own| !own.is_borrower());
        let is_shared_but_for_that =
            || firm().next().is_some() && firm().all(|own| !own.firm_size(None).is_whole());
        if board.is_shared() || is_shared_but_for_that() {
            return self.vacancy_among_shares(board);
        }
        let mut last: Option<Expected> = None;
        for own in board.ownerships.iter().filter(|own| !own.is_borrower()) {
            let in_the_way = |kind: &&HoldKind| {
                own.user != self.user() || [HoldKind::Process, self.kind()].contains(kind)
            };
            for kind in own.holds.firm_kinds().iter().filter(in_the_way) {
                let end = self.end_of_holds(own, *kind)?;
                last = Some(last.map_or(end, |last| last.and(end)));
            }
        }
        let last = last.filter(|last| self.now < last.at + STUCK_AFTER);
        Some(last.map_or(self.open_end(), |last| last.and(Expected::at(self.now))))
    }

    /// Returns when enough of a shared board's holds will have ended to make room for the asker.
    fn vacancy_among_shares(&self, board: &Board) -> Option<Expected> {
        let part = board.part_for(self.hold);
        // Nobody waits for their own login or lock to end, since a job can lie in that.
        let is_in_the_way = |own: &Ownership, part: &Part| {
            let is_settled = |hold: &Hold| hold.part() == *part && !hold.is_job();
            part.preemptible.is_none()
                && !(own.user == self.user() && own.holds.iter().any(is_settled))
        };
        let end_of = |own: &Ownership, part: &Part| {
            let holds = own.holds.iter().filter(|hold| hold.part() == *part);
            let ends = holds.map(|hold| self.end_of_hold(hold)).collect::<Option<Vec<_>>>()?;
            let has_ended = own.ended_parts.iter().any(|ended| ended.part == *part);
            let left = (has_ended || ends.is_empty()).then(|| self.open_end());
            ends.into_iter().chain(left).reduce(Expected::and)
        };
        let mut ends: Vec<(Uid, Part, Option<Expected>)> = Vec::new();
        for own in &board.ownerships {
            for part in own.parts() {
                if ends.iter().all(|(user, it, _)| (*user, *it) != (own.user, part))
                    && is_in_the_way(own, &part)
                {
                    ends.push((own.user, part, end_of(own, &part)));
                }
            }
        }
        ends.sort_by_key(|(.., end)| (end.is_none(), end.map(|it| (it.at, !it.is_known))));
        let mut last: Option<Expected> = None;
        for gone in 0..=ends.len() {
            let stays = |own: &Ownership, part: &Part| {
                ends[gone..].iter().any(|(user, it, _)| (*user, it) == (own.user, part))
            };
            if board.has_room_for(self.user(), part, &stays) {
                let last = last.filter(|last| self.now < last.at + STUCK_AFTER);
                return Some(last.map_or(self.open_end(), |last| last.and(Expected::at(self.now))));
            }
            let Some((.., end)) = ends.get(gone) else { break };
            last = last.into_iter().chain([(*end)?]).reduce(Expected::and);
        }
        // What is in the way is nobody's share.
        Some(self.open_end())
    }

    fn end_of_hold(&self, hold: &Hold) -> Option<Expected> {
        let stop = hold.deadline.map(|deadline| deadline + self.policy.schedule.grace);
        let end = stop.or(hold.term.until()).map_or(self.open_end(), Expected::at);
        KindRules::of(hold.kind()).ends_by_itself.then_some(end)
    }

    fn end_of_holds(&self, own: &Ownership, kind: HoldKind) -> Option<Expected> {
        KindRules::of(kind).ends_by_itself.then_some(())?;
        let (end, is_known) = match kind {
            HoldKind::Process => {
                let (deadline, is_known) = own.holds.last_deadline();
                (deadline.map(|deadline| deadline + self.policy.schedule.grace), is_known)
            }
            HoldKind::Timed => (own.holds.timed().filter_map(|hold| hold.term.until()).max(), true),
            _ => (None, true),
        };
        Some(match end.map(Expected::at) {
            Some(end) if is_known => end,
            Some(end) => end.and(self.open_end()),
            None => self.open_end(),
        })
    }

    /// Moves a time past the bookings that the request would run into if it started then.
    fn after_bookings(&self, board: &Board, mut expected: Expected) -> Option<Expected> {
        let needed = self.hold.span().map_or(self.policy.schedule.lead, |span| span + self.grace());
        for booked in self.bookings_on(board) {
            if booked.start < expected.at + needed {
                expected = expected.and(Expected::at(booked.end?));
            }
        }
        Some(expected)
    }
}

impl BoardRequest {
    /// Returns whether the request could have the board in a moment, were it kept for nobody else.
    pub(crate) fn can_have_soon<'a>(
        &self,
        context: &AllocationContext<'a>,
        board: &'a Board,
    ) -> bool {
        let context = &context.unhindered();
        self.is_ready(context, board)
            || self.is_coming(context, board)
            || self.may_reclaim(context, board)
    }

    pub(crate) fn expected<'a>(
        &self,
        context: &AllocationContext<'a>,
        board: &'a Board,
    ) -> Option<Expected> {
        match self.can_have_soon(context, board) {
            true if context.booked_allowance(board).admits(context.hold.span()) => {
                Some(Expected::at(context.now))
            }
            true => context.after_bookings(board, Expected::at(context.now)),
            false => context.after_bookings(board, context.vacancy(board)?),
        }
    }
}
