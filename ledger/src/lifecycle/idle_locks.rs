//! Boards that stand idle under a program or a lock with no end, while others wait for them.

use std::time::Duration;

use crate::ledger::Ledger;
use crate::model::*;

impl Ledger {
    /// Returns for how long the board has stood idle in that way, if someone else waits for it.
    pub(crate) fn idle_while_wanted(&self, board: &Board) -> Option<Duration> {
        board.ownerships.iter().find_map(|own| self.idle_in_hands_of(board, own))
    }

    fn idle_in_hands_of(&self, board: &Board, own: &Ownership) -> Option<Duration> {
        let has_no_end = own.holds.firm_kinds().iter().any(|it| !KindRules::of(*it).ends_by_itself);
        let under_lock = own.idle_since.filter(|_| has_no_end && !own.has_firm_job());
        let since = own.program_idle_since().or(under_lock).filter(|_| !own.is_borrower())?;
        (board.is_in_service() && self.queue.others_want(own.user, board))
            .then(|| self.now().since(since))
    }

    /// The owner is told once the board would have been lent or reclaimed, had a login held it.
    pub(crate) fn tell_of_idle_locks(&mut self) {
        let (lend_after, reclaim_after) =
            (self.policy.schedule.lend_after, self.policy.reclaim_after);
        let long = lend_after.map_or(reclaim_after, |span| span.min(reclaim_after));
        let mut due = Vec::new();
        for board in self.boards.values().filter(|_| !self.queue.is_empty()) {
            for own in board.ownerships.iter().filter(|own| !own.presence.knows_of_waiters) {
                let idle = self.idle_in_hands_of(board, own).filter(|idle| *idle >= long);
                due.extend(idle.map(|idle| (board.uuid.clone(), own.user, idle)));
            }
        }
        for (uuid, user, idle) in due {
            self.edit(&uuid, |board, log| {
                let own = board.ownership_mut(user);
                own.into_iter().for_each(|own| own.presence.knows_of_waiters = true);
                log.announce(Some(user), Event::IdleWhileWanted);
                log.notify(user, News::IdleWhileWanted { idle });
            });
        }
    }
}
