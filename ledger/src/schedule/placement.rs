//! Choosing boards for a request that any of several would meet.

use common::status::HoldKind;

use super::{AllocationContext, Decision, topology};
use crate::model::*;
use crate::refusal::Refusal;

impl BoardRequest {
    pub(super) fn place<'a>(&self, context: &AllocationContext<'a>) -> Decision<'a> {
        let count = self.count as usize;
        let answered = |board: &&Board| {
            let holds = board.holds_of(context.user());
            context.hold.token.is_some_and(|token| holds.iter().any(|hold| hold.answers(token)))
        };
        let earlier: Vec<_> = context.boards().filter(answered).collect();
        if !earlier.is_empty() {
            return Decision::give(earlier);
        }

        let (ready, coming) = (self.ready(context), self.coming(context));
        if context.lacks_room(self.more_needed(context, &ready)) {
            return context.over_limit();
        }
        if ready.len() < count {
            let mut named = self.eligible(context).filter(|_| self.named);
            let too_few = Refusal::TooFew { wanted: self.count, available: ready.len() as u32 };
            let refusal = named.find_map(|board| context.for_named(board).boards.err());
            let provisional = ready.len() + coming.len() >= count;
            return Decision { boards: Err(refusal.unwrap_or(too_few)), provisional };
        }

        let decision = match self.share {
            Some(_) => context.pack(ready, &coming, count),
            None => self.choose(context, ready, &coming),
        };
        // Counting boards is not enough where some are had in part.
        let has_shares =
            |all: &[&Board]| self.share.is_some() || all.iter().any(|it| it.is_shared());
        match &decision.boards {
            Ok(chosen) if has_shares(chosen) && !context.affords(chosen) => context.over_limit(),
            _ => decision,
        }
    }

    /// The request gets its user's own unused boards first, then free ones that are close to those,
    /// then its user's boards on which other work is starting, and then, if it allows that, the least
    /// used of its user's other boards.
    fn choose<'a>(
        &self,
        context: &AllocationContext<'a>,
        ready: Vec<&'a Board>,
        coming: &[&Board],
    ) -> Decision<'a> {
        let count = self.count as usize;
        let (unused, mut used): (Vec<_>, Vec<_>) =
            ready.into_iter().partition(|board| self.is_unused(context, board));
        let (own, free): (Vec<_>, Vec<_>) = unused.into_iter().partition(|it| context.owns(it));
        let (own, expecting): (Vec<_>, Vec<_>) =
            own.into_iter().partition(|it| !expects_work(context, it));
        let needs_others = own.len() < count;
        let mut chosen = topology::closest(Vec::new(), own, count);
        let most = chosen.len() + context.room;
        chosen = topology::closest(chosen, free, count.min(most));
        let room = most - chosen.len();
        chosen = topology::closest(chosen, expecting, count);
        used.sort_by_key(|board| (board.usage().map(|it| it.memory_used), board.hold_count()));
        chosen.extend(within_limit(context, used, room).take(count - chosen.len()));
        // One of the user's own boards that is about to be ready is worth waiting for.
        let own_is_coming = coming.iter().any(|board| context.owns(board) && board.has_holds());
        Decision { boards: Ok(chosen), provisional: needs_others && own_is_coming }
    }

    pub(crate) fn eligible<'a>(
        &self,
        context: &AllocationContext<'a>,
    ) -> impl Iterator<Item = &'a Board> {
        context.boards().filter(|board| self.would_do(board))
    }

    /// Returns the boards that the request could have now, were there no limit.
    pub(crate) fn ready<'a>(&self, context: &AllocationContext<'a>) -> Vec<&'a Board> {
        self.eligible(context).filter(|board| self.is_ready(context, board)).collect()
    }

    /// Returns the boards that are not ready, and may be in a moment.
    pub(crate) fn coming<'a>(&self, context: &AllocationContext<'a>) -> Vec<&'a Board> {
        self.eligible(context).filter(|board| self.is_coming(context, board)).collect()
    }

    pub(super) fn is_coming<'a>(&self, context: &AllocationContext<'a>, board: &'a Board) -> bool {
        board.is_changing_hands(context.now)
            && (!board.has_holds()
                || match context.would_share(board) {
                    true => context.takes_shares(board) && context.has_room_soon(board),
                    false => {
                        context.owns(board)
                            && !self.clashes(context, board)
                            && !board.has_others_holds(context.user())
                    }
                })
            && context.keep_clear(board).is_ok()
            && !self.is_ready(context, board)
    }

    /// Returns how many boards the request needs beyond those of `boards` that its user already has.
    fn more_needed(&self, context: &AllocationContext<'_>, boards: &[&Board]) -> usize {
        let had = boards.iter().filter(|board| context.already_has(board)).count();
        (self.count as usize).saturating_sub(had)
    }

    /// Returns whether a hold that the board already has keeps this request off it.
    fn clashes(&self, context: &AllocationContext<'_>, board: &Board) -> bool {
        let has = |kind| board.oldest_hold(kind).is_some();
        !context.may_be_lent(board)
            && (has(HoldKind::Process)
                || has(context.kind())
                || (self.script && has(HoldKind::Hog)))
    }

    /// Returns whether nothing at all runs, or is about to run, on a board that the asker could have.
    fn is_unused(&self, context: &AllocationContext<'_>, board: &Board) -> bool {
        let is_idle = |it: &Usage| !it.occupied && (!board.is_owned() || it.users.is_empty());
        board.usage().is_some_and(is_idle)
            && board.script_lock.is_none()
            && !self.clashes(context, board)
    }

    pub(crate) fn is_ready<'a>(&self, context: &AllocationContext<'a>, board: &'a Board) -> bool {
        if self.least_used {
            context.open(board).is_ok()
        } else if self.named {
            context.for_named(board).boards.is_ok() && context.keep_clear(board).is_ok()
        } else if context.would_share(board) {
            context.takes_shares(board) && context.open(board).is_ok()
        } else {
            self.is_unused(context, board) && context.open(board).is_ok()
        }
    }
}

/// Returns whether the asker has other work that is not on this board of theirs yet, and may be soon. A
/// login always may, to a request that comes from outside it.
pub(super) fn expects_work(context: &AllocationContext<'_>, board: &Board) -> bool {
    let is_outside = context.hold.steered || context.hold.term == Term::Submitted;
    let own = board.ownership(context.user()).filter(|_| context.kind() == HoldKind::Process);
    own.is_some_and(|own| {
        own.presence.is_starting_work(context.now)
            || (is_outside && own.holds.logins() > 0 && own.holds.first_standing().is_none())
    })
}

/// Returns those of the boards that the asker already has, and the first `room` of the rest.
pub(crate) fn within_limit<'a>(
    context: &AllocationContext<'a>,
    boards: Vec<&'a Board>,
    room: usize,
) -> impl Iterator<Item = &'a Board> {
    let mut places = 0..room;
    boards.into_iter().filter(move |board| context.already_has(board) || places.next().is_some())
}
