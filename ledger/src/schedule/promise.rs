//! Turning a decision into a proposal. A waiter for which jobs must stop is promised their boards in the same
//! stored step, and starts there once they have gone.

use super::{Access, Ask, Decision, Manner, Offer, Proposal, Rank};
use crate::ledger::Ledger;
use crate::model::*;

impl Ask<'_> {
    /// Proposes to grant the boards at once. Call this only for a decision that has boards.
    ///
    /// A job lies in its user's login's or lock's share only if it can have none of its own now, since they
    /// may be about to use that.
    pub fn propose(&self, want: &Want, hold: &HoldRequest, decision: Decision<'_>) -> Proposal {
        let evictions = self.evictions(&decision);
        let chosen = decision.boards.unwrap_or_default();
        let lodges = |board: &&Board| self.lodges(board, board.part_for(hold));
        if chosen.iter().any(lodges) && evictions.is_empty() {
            let apart = HoldRequest { within: hold.within.or(Some(ShareId::NEW)), ..hold.clone() };
            let other = Ask { hold: &apart, ..self.clone() }.decide(want);
            if let (Ok(boards), true) = (other.boards, other.victims.is_empty()) {
                return self.ledger.propose_grant(&apart, boards);
            }
        }
        self.ledger.with_evictions(self.ledger.propose_grant(hold, chosen), evictions)
    }

    /// Proposes to serve a waiter, or to promise it the boards that jobs have yet to leave.
    pub(super) fn propose_turn(&self, waiter: &Waiter, decision: Decision<'_>) -> Proposal {
        if !decision.stops_jobs() {
            return self.propose(
                &Want::Any(waiter.boards.clone()),
                &waiter.hold_at(self.now),
                decision,
            );
        }
        let boards = decision.boards.iter().flatten().map(|board| board.uuid.clone()).collect();
        let mut victims = Vec::from_iter(decision.victims.iter().filter_map(|(_, it)| it.job()));
        victims.dedup();
        let promise = self.ledger.propose_promise(Promise {
            waiter: waiter.id,
            boards,
            victims,
            made_at: self.now,
        });
        self.ledger.with_evictions(promise, self.evictions(&decision))
    }

    /// A waiter that takes another waiter's idle login board gives up its own idle logins' boards too, or they
    /// would keep the other waiting in turn.
    fn evictions(&self, decision: &Decision<'_>) -> Vec<(Uuid, Victim)> {
        let is_waiters_login = |(board, victim): &(&Board, Victim)| match *victim {
            Victim::Owner(user, EndReason::Yielded) => {
                board.ownership(user).is_some_and(Ownership::is_settled)
            }
            _ => false,
        };
        let is_own_idle_login = |board: &&&Board| {
            (board.is_unused() || board.is_idle_share_of(self.user()))
                && board.ownership(self.user()).is_some_and(|own| {
                    own.has_only_logins()
                        && own.ended_sessions.is_empty()
                        && self.ledger.is_only_waiting(board, own)
                })
        };
        let own = decision
            .boards
            .iter()
            .flatten()
            .filter(|_| decision.victims.iter().any(is_waiters_login));
        let own = own
            .filter(is_own_idle_login)
            .map(|it| (*it, Victim::Owner(self.user(), EndReason::Yielded)));
        let all = decision.victims.iter().copied().chain(own);
        let evicted = all.filter(|(_, victim)| !matches!(victim, Victim::Lender(_)));
        evicted.map(|(board, victim)| (board.uuid.clone(), victim)).collect()
    }
}

impl Ledger {
    pub(crate) fn promise_to(&self, waiter: RequestId) -> Option<&Promise> {
        self.schedule.promises.iter().find(|promise| promise.waiter == waiter)
    }

    /// Proposes to serve a waiter whose victims have gone. A promise that cannot be kept any more, as when a
    /// board is lost or a victim does not die, is forgotten, and its waiter contends again.
    pub(super) fn review_promises(&mut self) -> Option<Proposal> {
        self.schedule.promises.first()?;
        let (boards, mut kept, mut due) = (self.boards_by_index(), Vec::new(), None);
        for promise in &self.schedule.promises {
            let Some(waiter) = self.queue.find(promise.waiter).filter(|it| !self.is_stopped(it.id))
            else {
                continue;
            };
            // What its own user has started there since does not keep it off.
            let ask = self.ask_for(&boards, waiter, Rank::First).unhindered();
            let ask = Ask { manner: Manner::Beside, ..ask };
            let offers = Vec::from_iter(
                promise.boards.iter().filter_map(|it| Some(ask.offer(self.boards.get(it)?))),
            );
            let is_leaving = |id: &RequestId| {
                self.job(*id).is_some_and(|job| {
                    !job.is_stuck(self.now()) && (!job.has_exited() || self.has_boards(*id))
                })
            };
            // A victim that is still in the way would only be picked again.
            let mut in_the_way =
                offers.iter().flat_map(|it| it.victims()).filter_map(|it| it.job());
            let waits = promise.victims.iter().any(is_leaving)
                || in_the_way.any(|id| promise.victims.contains(&id));
            let is_coming = |it: &Offer<'_>| {
                // What a stopped program had on its board takes a sample to be seen gone.
                let is_clearing = !it.board.is_owned()
                    && self.now() < promise.made_at + self.policy.schedule.grace + RELEASE_GRACE;
                matches!(it.access, Access::Now | Access::Soon)
                    || (it.board.is_in_service()
                        && (waits || is_clearing || it.board.is_changing_hands(self.now())))
            };
            let stands = offers.len() == promise.boards.len()
                && offers.iter().all(is_coming)
                && (waits || ask.within_limits(&Vec::from_iter(&offers)));
            let is_ready = !waits && offers.iter().all(|it| it.access == Access::Now);
            if stands && is_ready && !self.queue.absent.contains(&waiter.id) {
                let boards = offers.iter().map(|offer| offer.board).collect();
                due = due.or_else(|| Some(self.propose_grant(&waiter.hold_at(self.now()), boards)));
            }
            kept.extend((stands || !self.knows_its_boards()).then(|| promise.clone()));
        }
        self.schedule.promises = kept;
        due
    }
}
