//! Taking a board back for someone who needs one when none is free: from a preemptible job, or from an
//! owner who is not using it.

use std::time::Duration;

use common::Uid;
use common::status::{HoldKind, State};

use super::Clearing;
use crate::effect::{BoardLog, News};
use crate::ledger::Ledger;
use crate::model::*;
use crate::schedule::{AllocationContext, Decision, HAND_OVER_TIMEOUT, Plan, Standing};

/// A waiter who was seen to be starting other work keeps their board for this long before the next look.
const STARTING_WORK_FOR: Duration = Duration::from_secs(10);
/// A user can make a look at their own processes stall. After this long, the sample alone decides.
const PRESENCE_TIMEOUT: Duration = Duration::from_secs(10);

/// How boards are taken back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Taking {
    Outright,
    /// The asker also counts on a board that is changing hands. No hold is ended until that has come.
    Tentative,
    /// The asker is preemptible, and only borrows them.
    Loan,
}

impl Ownership {
    pub(super) fn has_only_holds_that_yield(&self, policy: &Policy) -> bool {
        !self.is_lingering() && self.holds.kinds().all(|kind| policy.reclaim.contains(&kind))
    }
}

impl Board {
    /// Returns whether the board has been sampled, and its owners looked at, since it was picked. The
    /// sample before that may have been a second old, and the look minutes.
    pub(crate) fn is_confirmed_idle(&self, now: Tick) -> bool {
        let Some(picked) = self.reclaim_pending_since else { return false };
        let is_checked = |it: &Ownership| !it.has_shell() || it.presence.checked_at > Some(picked);
        matches!(self.sample, SampleState::Seen { started, .. } if picked < started)
            && (self.principals().all(is_checked) || now >= picked + PRESENCE_TIMEOUT)
    }

    /// Returns the logins that are about to lose the board.
    fn logins_to_remember(&self, own: &Ownership) -> Vec<(RequestId, BoardlessLogin)> {
        let remember = |hold: &Hold| {
            let request = HoldRequest::new(hold.user, hold.term, hold.since);
            let lost = Some(LostBoard { board: self.uuid.clone(), idle_since: own.idle_since });
            Some((
                hold.login_id()?,
                BoardlessLogin {
                    hold: HoldRequest { program: hold.program.clone(), size: hold.size, ..request },
                    lost,
                },
            ))
        };
        own.holds.iter().filter_map(remember).collect()
    }
}

impl BoardRequest {
    /// Returns whether the board would yield to this request. Someone who names a board does not get
    /// to pick on its owner while others are free.
    pub(crate) fn may_reclaim(&self, context: &AllocationContext<'_>, board: &Board) -> bool {
        let is_other_free = |other: &Board| other.state() == State::Free && !self.would_do(other);
        context.may_reclaim(board)
            && (!self.named || context.may_preempt(board) || !context.boards().any(is_other_free))
    }
}

impl<'a> AllocationContext<'a> {
    fn may_reclaim(&self, board: &Board) -> bool {
        let yields = match self.hold.borrowed {
            true => self.may_be_lent(board),
            false => self.would_be_cleared(board, true),
        };
        yields && self.keep_clear(board).is_ok()
    }

    /// Returns whether nothing but preemptible jobs keeps the asker off the board.
    pub(crate) fn may_preempt(&self, board: &Board) -> bool {
        !self.hold.borrowed && self.would_be_cleared(board, false)
    }

    /// Returns the boards whose taking back would turn this refusal into a grant, or none.
    pub(crate) fn boards_to_take(&self, want: &Want, decision: &Decision<'_>) -> Vec<&'a Board> {
        let candidates = self.boards().filter(|board| self.may_reclaim(board));
        match want {
            Want::Any(wanted) => self.boards_to_take_for(wanted, decision),
            _ if !decision.lacks_boards() => Vec::new(),
            Want::Login if self.policy.max_login_boards > 0 => {
                let stops_none =
                    |it: &&Board| !self.goes_by_shares(it) || self.clearing(it).jobs.is_empty();
                self.pick_idle(candidates.filter(stops_none).collect(), 1)
            }
            Want::Login => Vec::new(),
            Want::Board(uuid) => {
                let within_limit = |board| self.already_has(board) || !self.lacks_room(1);
                candidates
                    .filter(|it| it.uuid == *uuid && self.may_preempt(it) && within_limit(it))
                    .collect()
            }
        }
    }

    pub(crate) fn boards_to_take_for(
        &self,
        wanted: &BoardRequest,
        decision: &Decision<'_>,
    ) -> Vec<&'a Board> {
        if !decision.lacks_boards() {
            return Vec::new();
        }
        let expected = [wanted.ready(self), wanted.coming(self)].concat();
        let is_extra = |board: &&Board| expected.iter().all(|it| it.index != board.index);
        let idle = wanted.eligible(self).filter(|board| wanted.may_reclaim(self, board));
        let lacking = (wanted.count as usize).saturating_sub(expected.len());
        let picked = self.pick_idle(idle.filter(is_extra).collect(), lacking);
        // Shares that the asker's limit allows one by one may pass it together.
        let all = [&expected[..], &picked].concat();
        let in_part =
            wanted.share.is_some() || all.iter().any(|it| it.is_shared() && self.owns(it));
        if in_part && !self.affords(&all) { Vec::new() } else { picked }
    }

    /// Returns how to take boards back for an asker who counts on these boards that are changing hands.
    pub(crate) fn taking(&self, coming: &[&Board]) -> Taking {
        match (self.hold.borrowed, coming) {
            (true, _) => Taking::Loan,
            (false, []) => Taking::Outright,
            (false, _) => Taking::Tentative,
        }
    }

    /// Returns exactly `count` of the candidates, or none.
    pub(crate) fn pick_idle(&self, candidates: Vec<&'a Board>, count: usize) -> Vec<&'a Board> {
        let chosen = self.pick_in_order(candidates.clone(), count);
        let job_on = |board: &Board| self.job_to_stop(board).map(|job| job.process);
        let Some(last) = chosen.last().and_then(|board| job_on(board)) else { return chosen };
        // The last job to be picked may free enough boards to spare some of the others.
        let its =
            candidates.into_iter().filter(|it| job_on(it) == Some(last) && self.may_preempt(it));
        let its: Vec<&Board> = its.collect();
        let others =
            chosen.into_iter().filter(|board| its.iter().all(|it| it.index != board.index));
        its.iter().copied().chain(others).take(count).collect()
    }

    fn job_to_stop(&self, board: &Board) -> Option<&'a Job> {
        board.preemptible_users().find_map(|user| self.ledger.preemptible_job(user, board))
    }

    /// Preemptible jobs go first: those that are already stopping, and then the youngest, which lose least.
    /// Owners who have only a prompt go before those with a program. Then users' second login boards go
    /// first, and their only ones last. Among equals, the board that has been idle longest goes.
    fn pick_in_order(&self, mut candidates: Vec<&'a Board>, count: usize) -> Vec<&'a Board> {
        let mut chosen: Vec<&Board> = Vec::new();
        while chosen.len() < count && chosen.len() + candidates.len() >= count {
            let rank = |board: &Board| {
                let login = board.oldest_hold(HoldKind::Login)?;
                let is_left =
                    |it: &&Board| [board].iter().chain(&chosen).all(|gone| gone.index != it.index);
                let other_logins = (self.boards().filter(is_left))
                    .filter_map(|it| it.ownership(login.user)?.holds.oldest(HoldKind::Login));
                Some(u8::from(login.id < other_logins.map(|hold| hold.id).min()?))
            };
            let order = |at: &usize| {
                let board = candidates[*at];
                let job = self.job_to_stop(board);
                let job = job.map(|job| (job.stopping.is_none(), self.now.since(job.since)));
                let has_program = board.ownerships.iter().any(|it| it.presence.has_program);
                (
                    !self.may_preempt(board),
                    job,
                    has_program,
                    rank(board).unwrap_or(2),
                    board.idle_since(),
                )
            };
            let next = (0..candidates.len()).min_by_key(order);
            chosen.extend(next.map(|at| candidates.remove(at)));
        }
        chosen
    }
}

impl Decision<'_> {
    fn lacks_boards(&self) -> bool {
        !self.provisional && self.boards.as_ref().is_err_and(|refusal| !refusal.is_about_user())
    }
}

impl Ledger {
    /// Returns the reason for which an owner who has nothing on the board loses it to such an asker.
    pub(super) fn gives_way(
        &self,
        board: &Board,
        own: &Ownership,
        standing: Standing,
    ) -> Option<EndReason> {
        let (policy, now) = (&self.policy, self.now());
        if own.has_only_holds_that_yield(policy) && own.has_been_idle_for(policy.reclaim_after, now)
        {
            Some(EndReason::Reclaimed)
        } else if self.is_no_show(own) {
            Some(EndReason::NoShow)
        } else {
            let yields = standing == Standing::First && self.is_only_waiting(board, own);
            yields.then_some(EndReason::Yielded)
        }
    }

    /// Returns whether the owner does nothing with a login's or a lingering board but wait for their turn.
    /// Two such users would otherwise keep each other waiting.
    pub(super) fn is_only_waiting(&self, board: &Board, own: &Ownership) -> bool {
        let counts = |waiter: &&Waiter| own.is_lingering() || !waiter.hold.borrowed;
        let mut waiters = self.queue.fronts(own.user).filter(counts).peekable();
        let is_starting_work =
            own.presence.starting_work_at.is_some_and(|at| self.now() < at + STARTING_WORK_FOR);
        if waiters.peek().is_none() || is_starting_work {
            return false;
        }
        // A waiter that could make do with its user's own boards is about to use this one.
        let is_settled = |it: &&Board| {
            it.ownership(own.user).is_some_and(|own| own.is_settled() && own.is_whole())
        };
        let settled =
            if is_settled(&board) { self.boards.values().filter(is_settled).count() } else { 0 };
        (own.is_lingering() || own.has_only_logins())
            && waiters.all(|it| it.boards.count as usize > settled || !it.boards.would_do(board))
    }

    pub(crate) fn is_reclaiming(&self) -> bool {
        self.boards.values().any(|board| board.is_just_reclaimed(self.now()))
    }

    /// Has each of these boards that has an owner looked at again. Once that has found them all idle, it
    /// stops their preemptible jobs and ends their owners' holds, unless they are only to be lent.
    pub(crate) fn take_back(&mut self, clearings: &[Clearing], asker: Uid, taking: Taking) {
        let looked_at =
            || clearings.iter().filter(|it| taking == Taking::Loan || !it.leavers.is_empty());
        let is_due = |it: &Clearing| {
            taking == Taking::Outright && self.boards[&it.board].is_confirmed_idle(self.now())
        };
        if taking == Taking::Loan || !looked_at().all(is_due) {
            looked_at().for_each(|it| self.edit(&it.board, Board::look_again));
            return;
        }
        clearings.iter().for_each(|it| self.preempt_jobs(&it.jobs));
        let has_waiters_login = |Clearing { board, leavers, .. }: &Clearing| {
            leavers.iter().any(|(user, why)| {
                *why == EndReason::Yielded
                    && self.boards[board].ownership(*user).is_some_and(Ownership::is_settled)
            })
        };
        let favours = match clearings.iter().any(has_waiters_login) {
            true => self.return_favour(asker),
            false => Vec::new(),
        };
        for Clearing { board, leavers, .. } in looked_at().chain(&favours) {
            leavers.iter().for_each(|(user, why)| self.evict(board, *user, *why));
        }
    }

    /// A waiter takes another waiter's idle login board. Its own idle logins then give up theirs too, or
    /// they would keep the other waiting in turn.
    fn return_favour(&mut self, user: Uid) -> Vec<Clearing> {
        let is_idle = |board: &&Board| {
            board
                .ownership(user)
                .is_some_and(|own| own.has_only_logins() && self.is_only_waiting(board, own))
                && (board.is_unused() || board.is_idle_share_of(user))
        };
        let idle = Vec::from_iter(self.boards.values().filter(is_idle).map(|it| it.uuid.clone()));
        for board in self.boards.values_mut().filter(|board| idle.contains(&board.uuid)) {
            board
                .ownership_mut(user)
                .into_iter()
                .for_each(|it| it.presence.knows_of_reclaim = true);
        }
        let leavers = vec![(user, EndReason::Yielded)];
        let clearing = |board| Clearing { board, jobs: Vec::new(), leavers: leavers.clone() };
        idle.into_iter().map(clearing).collect()
    }

    /// Ends a user's firm holds on a board. Their logins go on without one.
    pub(super) fn evict(&mut self, uuid: &str, user: Uid, why: EndReason) {
        let (board, Plan { head, booked, .. }) = (&self.boards[uuid], &self.plan);
        let reserved_by = head.as_ref().filter(|it| it.boards.contains(&board.index));
        let reserved_by = reserved_by.map(|head| head.id);
        // A head may count on a booked board without reserving it.
        let until = (!booked.contains_key(&board.index)).then_some(self.now() + HAND_OVER_TIMEOUT);
        let logins = board.ownership(user).map(|own| board.logins_to_remember(own));
        for (id, login) in logins.into_iter().flatten() {
            self.boardless.add(id, login, &mut self.outbox);
        }
        self.edit(uuid, |board, log| {
            board.reclaimed = until.map(|until| (until, reserved_by));
            board.evict(user, why, log);
        });
    }
}

impl Board {
    fn look_again(&mut self, log: &mut BoardLog<'_>) {
        if self.reclaim_pending_since.is_none() {
            self.reclaim_pending_since = Some(log.now);
            log.order_sample();
            self.ownerships.iter_mut().for_each(|ownership| ownership.ask_for_presence(log));
        }
    }

    fn evict(&mut self, user: Uid, why: EndReason, log: &mut BoardLog<'_>) {
        self.reclaim_pending_since = None;
        if self.ownership(user).is_some_and(|own| !own.presence.knows_of_reclaim) {
            let news = match why {
                EndReason::NoShow => News::NoShow,
                EndReason::Yielded => News::Yielded,
                _ => News::Reclaimed,
            };
            log.notify(user, news);
        }
        self.end_holds(|hold| hold.user == user && hold.claim() != Claim::Preemptible, why, log);
        self.vacate(|own| own.user == user && own.is_lingering(), log);
        // An owner whose preemptible job is still stopping there is only a borrower from now on.
        if let Some(own) = self.ownership_mut(user) {
            own.forget_ended(|_| true);
            own.claim = Claim::Preemptible;
        }
    }
}
