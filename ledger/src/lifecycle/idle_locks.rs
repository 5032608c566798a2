//! Boards that are locked with no end, and stand idle while others wait for them.

use std::time::Duration;

use crate::effect::{Event, News};
use crate::ledger::Ledger;
use crate::model::*;

impl Ledger {
    /// Returns for how long the board has stood idle under such a lock, if someone else waits for it.
    pub(crate) fn idle_while_wanted(&self, board: &Board) -> Option<Duration> {
        let has_no_end = |kind: &_| !KindRules::of(*kind).ends_by_itself;
        let own =
            board.ownerships.iter().find(|own| own.holds.firm_kinds().iter().any(has_no_end))?;
        let since = own.idle_since.filter(|_| !own.has_firm_job() && board.is_in_service())?;
        self.queue.others_want(own.user, board).then(|| self.now().since(since))
    }

    /// The owner is told once the board would have been lent or reclaimed, had a login held it.
    pub(crate) fn tell_of_idle_locks(&mut self) {
        let (lend_after, reclaim_after) =
            (self.policy.schedule.lend_after, self.policy.reclaim_after);
        let long = lend_after.map_or(reclaim_after, |span| span.min(reclaim_after));
        let untold = self.boards.values().filter(|board| {
            !self.queue.is_empty()
                && board.ownerships.iter().any(|own| !own.presence.knows_of_waiters)
        });
        let due = untold.filter_map(|board| {
            Some((board.uuid.clone(), self.idle_while_wanted(board).filter(|idle| *idle >= long)?))
        });
        for (uuid, idle) in due.collect::<Vec<_>>() {
            self.edit(&uuid, |board, log| {
                for own in &mut board.ownerships {
                    own.presence.knows_of_waiters = true;
                    log.announce(Some(own.user), Event::IdleWhileWanted);
                    log.notify(own.user, News::IdleWhileWanted { idle });
                }
            });
        }
    }
}
