//! Taking an idle board from its owner, for someone who needs one when none is free.

use common::status::{HoldKind, State};

use crate::effect::News;
use crate::ledger::Ledger;
use crate::model::*;
use crate::schedule::{AllocationContext, Decision};

impl Board {
    fn is_reclaimable(&self, policy: &Policy, now: Tick) -> bool {
        let long_ago = |since: Tick| now >= since + policy.reclaim_after;
        let yields = |ownership: &Ownership| {
            // A hold that was made a moment ago has had no time to start its work.
            ownership.idle_since.is_some_and(long_ago)
                && ownership.holds.last().is_some_and(|youngest| long_ago(youngest.since))
                && ownership.holds.kinds().all(|kind| policy.reclaim.contains(&kind))
        };
        self.ownerships.iter().all(yields)
            && self.state() == State::Held
            && self.usage().is_some_and(|usage| !usage.occupied && usage.users.is_empty())
            && self.script_lock.is_none()
    }

    /// Returns whether the board has been sampled since it was picked. The sample before that may
    /// have been a second old.
    pub(super) fn is_confirmed_idle(&self) -> bool {
        let is_after_pick = |started| self.reclaim_pending_since.is_some_and(|at| at < started);
        matches!(self.sample, SampleState::Seen { started, .. } if is_after_pick(started))
    }
}

impl BoardRequest {
    /// Returns whether the board would yield to this request. Someone who names a board does not get
    /// to pick on its owner while others are free.
    pub(crate) fn may_reclaim(&self, context: &AllocationContext<'_>, board: &Board) -> bool {
        let is_other_free = |other: &Board| other.state() == State::Free && !self.would_do(other);
        context.may_reclaim(board) && !(self.named && context.boards().any(is_other_free))
    }
}

impl AllocationContext<'_> {
    fn may_reclaim(&self, board: &Board) -> bool {
        board.is_reclaimable(self.policy, self.now)
            && !self.owns(board)
            && !self.reservation.is_some_and(|it| it.awaited.contains(&board.uuid))
    }

    /// Returns the idle boards that would turn this refusal into a grant, or none.
    pub(crate) fn boards_to_reclaim(&self, want: &Want, decision: &Decision<'_>) -> Vec<Uuid> {
        let lacks_boards = decision.boards.as_ref().is_err_and(|refusal| !refusal.is_about_user());
        match want {
            _ if !lacks_boards || decision.provisional => Vec::new(),
            Want::Login if self.policy.max_login_boards > 0 => {
                self.pick_idle(self.boards().filter(|board| self.may_reclaim(board)).collect(), 1)
            }
            Want::Any(wanted) => {
                let expected = wanted.ready(self).len() + wanted.coming(self).len();
                let idle = wanted.eligible(self).filter(|board| wanted.may_reclaim(self, board));
                self.pick_idle(idle.collect(), (wanted.count as usize).saturating_sub(expected))
            }
            Want::Login | Want::Board(_) => Vec::new(),
        }
    }

    /// Returns exactly `count` of the candidates, or none. Users' second login boards go first, and
    /// their only ones last. Among equals, the board that has been idle longest goes.
    fn pick_idle(&self, mut candidates: Vec<&Board>, count: usize) -> Vec<Uuid> {
        let mut chosen: Vec<Uuid> = Vec::new();
        while chosen.len() < count && chosen.len() + candidates.len() >= count {
            let rank = |board: &Board| {
                let login = board.oldest_hold(HoldKind::Login)?;
                let others =
                    self.boards().filter(|it| it.uuid != board.uuid && !chosen.contains(&it.uuid));
                let other_logins =
                    others.filter_map(|it| it.ownership(login.user)?.holds.oldest(HoldKind::Login));
                Some(u8::from(login.id < other_logins.map(|hold| hold.id).min()?))
            };
            let order =
                |at: &usize| (rank(candidates[*at]).unwrap_or(2), candidates[*at].idle_since());
            let next = (0..candidates.len()).min_by_key(order);
            chosen.extend(next.map(|at| candidates.remove(at).uuid.clone()));
        }
        chosen
    }
}

impl Ledger {
    /// Reclaims boards for the first waiter whom that would let start, and returns whether there is one.
    pub fn reclaim_for_queue(&mut self) -> bool {
        let any_idle = self.boards.values().any(|it| it.is_reclaimable(&self.policy, self.now()));
        let idle = self.find_in_turn(
            |_| any_idle,
            |waiter, context| {
                context.boards().find(|board| context.may_reclaim(board))?;
                let want = Want::Any(waiter.boards.clone());
                let idle = context.boards_to_reclaim(&want, &context.decide(&want));
                (!idle.is_empty()).then_some(idle)
            },
        );
        idle.map(|idle| self.reclaim(&idle)).is_some()
    }

    /// Has each of these boards sampled again, and takes them all once that has found them idle too.
    pub(crate) fn reclaim(&mut self, uuids: &[Uuid]) {
        let confirmed = uuids.iter().all(|uuid| self.boards[uuid].is_confirmed_idle());
        for uuid in uuids {
            self.edit(uuid, |board, log| {
                if confirmed {
                    board.reclaim_pending_since = None;
                    board.end_holds(|_| true, EndReason::Reclaimed, log);
                    board.owners().for_each(|owner| log.notify(owner, News::Reclaimed));
                    board.vacate(|_| true, log);
                } else if board.reclaim_pending_since.is_none() {
                    board.reclaim_pending_since = Some(log.now);
                    log.order_sample();
                }
            });
        }
    }
}
