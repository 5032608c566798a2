//! Taking a board from an owner who is not using it: one more look, and then the end of their holds.

use std::time::Duration;

use common::Uid;

use crate::ledger::Ledger;
use crate::model::*;

/// A user can make a look at their own processes stall. After this long, the sample alone decides.
const PRESENCE_TIMEOUT: Duration = Duration::from_secs(10);

impl Ownership {
    pub(crate) fn has_only_holds_that_yield(&self, policy: &Policy) -> bool {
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

    pub(crate) fn awaits_look(&self, now: Tick) -> bool {
        self.reclaim_pending_since.is_some()
            && self.usage().is_some()
            && !self.is_confirmed_idle(now)
    }

    /// Returns the user's logins as they go on once they have lost the board.
    pub(crate) fn logins_to_remember(&self, user: Uid) -> Vec<(RequestId, BoardlessLogin)> {
        let idle_since = self.ownership(user).and_then(|own| own.idle_since);
        let remember = |hold: &Hold| {
            let asked = HoldRequest { arrived: hold.since, within: None, ..hold.request.clone() };
            let lost = Some(LostBoard { board: self.uuid.clone(), idle_since });
            Some((hold.login_id()?, BoardlessLogin { hold: asked, lost }))
        };
        self.holds_of(user).iter().filter_map(remember).collect()
    }

    fn evict(&mut self, user: Uid, why: EndReason, news: Option<News>, log: &mut BoardLog<'_>) {
        self.reclaim_pending_since = None;
        if self.ownership(user).is_some_and(|own| !own.presence.knows_of_reclaim) {
            news.into_iter().for_each(|news| log.notify(user, news));
        }
        self.end_holds(|hold| hold.user == user && !hold.preemptible, why, log);
        self.vacate(|own| own.user == user && own.is_lingering(), log);
        // An owner whose preemptible job is still stopping there is only a borrower from now on.
        if let Some(own) = self.ownership_mut(user) {
            own.forget_ended(|_| true);
            own.class = Class::Preemptible;
        }
    }
}

impl Ledger {
    /// Has these boards sampled and their owners looked at, unless that is under way.
    pub(crate) fn look_again(&mut self, boards: &[Uuid]) {
        for uuid in boards {
            self.edit(uuid, |board, log| {
                if board.reclaim_pending_since.is_none() {
                    board.reclaim_pending_since = Some(log.now);
                    log.order_sample();
                    board.ownerships.iter_mut().for_each(|own| own.ask_for_presence(log));
                }
            });
        }
    }

    /// Ends a user's firm holds on a board. Their logins go on without one. Whoever gives a board up for a
    /// request of their own is not told.
    pub(crate) fn evict(&mut self, uuid: &str, user: Uid, why: EndReason, asker: Option<Uid>) {
        for (id, login) in self.boards[uuid].logins_to_remember(user) {
            self.boardless.add(id, login, &mut self.outbox);
        }
        let news = (asker != Some(user)).then_some(match why {
            EndReason::NoShow => News::NoShow,
            EndReason::Yielded => News::Yielded,
            _ => News::Reclaimed,
        });
        self.edit(uuid, |board, log| board.evict(user, why, news, log));
    }
}
