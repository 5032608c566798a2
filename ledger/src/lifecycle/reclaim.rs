//! Taking an idle board from its owner, for someone who needs one when none is free.

use std::time::Duration;

use common::status::{HoldKind, State};

use crate::effect::News;
use crate::ledger::Ledger;
use crate::model::*;
use crate::schedule::{AllocationContext, Decision};

/// A user can make a look at their own processes stall. After this long, the sample alone decides.
const PRESENCE_TIMEOUT: Duration = Duration::from_secs(10);

impl Ownership {
    pub(super) fn has_only_holds_that_yield(&self, policy: &Policy) -> bool {
        !self.is_lingering() && self.holds.kinds().all(|kind| policy.reclaim.contains(&kind))
    }
}

impl Board {
    fn is_reclaimable(&self, policy: &Policy, now: Tick) -> bool {
        let long_ago = |since: Tick| now >= since + policy.reclaim_after;
        let yields = |ownership: &Ownership| {
            // A hold that was made a moment ago has had no time to start its work.
            ownership.idle_since.is_some_and(long_ago)
                && ownership.holds.last().is_some_and(|youngest| long_ago(youngest.since))
                && ownership.presence.seen_at.is_none_or(long_ago)
                && ownership.has_only_holds_that_yield(policy)
        };
        self.ownerships.iter().all(yields)
            && self.state() == State::Held
            && self.usage().is_some_and(|usage| !usage.occupied && usage.users.is_empty())
            && self.script_lock.is_none()
    }

    /// Returns whether the board has been sampled, and its owners looked at, since it was picked. The
    /// sample before that may have been a second old, and the look minutes.
    pub(super) fn is_confirmed_idle(&self, now: Tick) -> bool {
        let Some(picked) = self.reclaim_pending_since else { return false };
        let is_checked = |it: &Ownership| !it.has_shell() || it.presence.checked_at > Some(picked);
        matches!(self.sample, SampleState::Seen { started, .. } if picked < started)
            && (self.ownerships.iter().all(is_checked) || now >= picked + PRESENCE_TIMEOUT)
    }

    /// Returns the logins that are about to lose the board.
    fn logins_to_remember(&self) -> Vec<(RequestId, BoardlessLogin)> {
        let remember = |hold: &Hold| {
            let request = HoldRequest::new(hold.user, hold.term, hold.since);
            let lost = Some(LostBoard { board: self.uuid.clone(), idle_since: self.idle_since() });
            Some((
                hold.login_id()?,
                BoardlessLogin {
                    hold: HoldRequest { program: hold.program.clone(), ..request },
                    lost,
                },
            ))
        };
        self.holds().filter_map(remember).collect()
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

    /// Returns exactly `count` of the candidates, or none. Boards whose owners have only a prompt go
    /// before those with a program. Then users' second login boards go first, and their only ones last.
    /// Among equals, the board that has been idle longest goes.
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
            let order = |at: &usize| {
                let board = candidates[*at];
                let has_program = board.ownerships.iter().any(|it| it.presence.has_program);
                (has_program, rank(board).unwrap_or(2), board.idle_since())
            };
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

    /// Has each of these boards looked at again, and takes them all once that has found them idle too.
    pub(crate) fn reclaim(&mut self, uuids: &[Uuid]) {
        let confirmed = uuids.iter().all(|uuid| self.boards[uuid].is_confirmed_idle(self.now()));
        for uuid in uuids {
            if confirmed {
                for (id, login) in self.boards[uuid].logins_to_remember() {
                    self.boardless.add(id, login, &mut self.outbox);
                }
            }
            self.edit(uuid, |board, log| {
                if confirmed {
                    board.reclaim_pending_since = None;
                    board.end_holds(|_| true, EndReason::Reclaimed, log);
                    let unaware =
                        board.ownerships.iter().filter(|it| !it.presence.knows_of_reclaim);
                    unaware.for_each(|ownership| log.notify(ownership.user, News::Reclaimed));
                    board.vacate(|_| true, log);
                } else if board.reclaim_pending_since.is_none() {
                    board.reclaim_pending_since = Some(log.now);
                    log.order_sample();
                    board
                        .ownerships
                        .iter_mut()
                        .for_each(|ownership| ownership.ask_for_presence(log));
                }
            });
        }
    }
}
