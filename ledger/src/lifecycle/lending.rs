//! Loans: of an idle login's board to a preemptible job, and of a reserved or booked board to a login.

use common::Uid;

use crate::ledger::Ledger;
use crate::model::*;
use crate::schedule::AllocationContext;

impl AllocationContext<'_> {
    /// Returns whether the asker is a preemptible job that may borrow this board from its owner, once a
    /// new look has found the owner still away.
    pub(crate) fn may_be_lent(&self, board: &Board) -> bool {
        self.hold.borrowed
            && board.is_owned()
            && !self.owns(board)
            && !board.has_borrower()
            && !board.ownerships.iter().any(Ownership::has_shares)
            && board.ownerships.iter().all(|own| !own.is_lingering() && self.ledger.is_away(own))
            && board.is_in_service()
            && board.is_unused()
    }
}

impl Ledger {
    /// Notes a sign of the user: a login, a command at a prompt or a request. It recalls their boards.
    pub fn user_stirred(&mut self, user: Uid) {
        let now = self.now();
        for board in self.boards.values_mut() {
            self.outbox.replan |= board.is_lent();
            board
                .ownership_mut(user)
                .into_iter()
                .for_each(|own| own.presence.stirred_at = Some(now));
        }
    }

    /// Returns whether the user has lent a board.
    pub fn has_lent(&self, user: Uid) -> bool {
        self.boards
            .values()
            .any(|board| board.is_lent() && board.principals().any(|it| it.user == user))
    }

    fn is_away(&self, own: &Ownership) -> bool {
        let (Some(span), now) = (self.policy.schedule.lend_after, self.now()) else { return false };
        let is_idle = match own.is_lingering() {
            true => own.idle_since.is_some() && !own.has_work_off_board(now),
            false => {
                (own.has_only_logins() || self.is_no_show(own)) && own.has_been_idle_for(span, now)
            }
        };
        is_idle
            && own.presence.stirred_at.is_none_or(|at| now >= at + span)
            && self.queue.firm_fronts(own.user).next().is_none()
    }

    /// Stops the preemptible jobs on boards whose owners are back, and on those whose booking is due.
    pub(crate) fn review_loans(&mut self) {
        let borrowed =
            self.boards.values().filter(|board| board.preemptible_users().next().is_some());
        let borrowed: Vec<_> = borrowed.map(|board| (board.uuid.clone(), board.index)).collect();
        for (uuid, index) in borrowed {
            let board = &self.boards[&uuid];
            if board.is_lent() && !board.principals().all(|own| self.is_away(own)) {
                let borrowers = Vec::from_iter(
                    board.ownerships.iter().filter(|it| it.is_borrower()).map(|it| it.user),
                );
                self.preempt_if(&uuid, |user| borrowers.contains(&user));
            }
            if let Some(next) =
                self.plan.booked.get(&index).and_then(|spans| spans.first()).copied()
            {
                let due = next.start.before(self.policy.schedule.grace);
                self.replan_at(due);
                if due <= self.now() {
                    self.preempt_if(&uuid, |user| Some(user) != next.user);
                }
            }
        }
    }

    /// A waiter has taken another waiter's idle login board. Its own idle logins then only borrow theirs, or
    /// they would keep the other waiting in turn.
    pub(super) fn return_favour(&mut self, user: Uid) {
        let is_idle = |board: &&Board| {
            board
                .ownership(user)
                .is_some_and(|own| own.has_only_logins() && self.is_only_waiting(board, own))
                && (board.is_unused() || board.is_idle_share_of(user))
        };
        for uuid in
            Vec::from_iter(self.boards.values().filter(is_idle).map(|board| board.uuid.clone()))
        {
            self.edit(&uuid, |board, log| {
                let Some(own) = board.ownership_mut(user) else { return };
                own.holds.set_logins_borrowed(true, log);
                own.review_claim();
            });
        }
    }

    /// A login that has borrowed a board has it for good once nobody counts on that board any more.
    pub(crate) fn confirm_logins(&mut self) {
        let is_spoken_for = |board: &Board| {
            self.plan.head.as_ref().is_some_and(|head| head.boards.contains(&board.index))
                || self.plan.claims.contains_key(&board.index)
                || self.plan.booked.contains_key(&board.index)
        };
        let has_borrowed =
            |own: &Ownership| own.claim == Claim::Borrowed || own.holds.has_borrowed_login();
        let boards = self.boards.values().filter(|it| it.ownerships.iter().any(has_borrowed));
        let is_plan_whole = self.knows_its_boards() && !self.is_reclaiming();
        let boards = boards.filter(|board| is_plan_whole && !is_spoken_for(board));
        for uuid in Vec::from_iter(boards.map(|board| board.uuid.clone())) {
            self.edit(&uuid, |board, log| {
                for own in board.ownerships.iter_mut().filter(|own| has_borrowed(own)) {
                    own.holds.set_logins_borrowed(false, log);
                    own.claim = Claim::Firm;
                }
                log.outbox.replan = true;
            });
        }
    }
}
