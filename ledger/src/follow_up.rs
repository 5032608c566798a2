//! What follows from each event, and handing the effects out.

use common::status::OnExcess;

use crate::ledger::Ledger;
use crate::model::*;

impl Ledger {
    /// Returns whether anything has happened that [`take_effects`](Self::take_effects) has yet to hand out.
    pub fn has_effects(&self) -> bool {
        let Outbox { effects, changes, metered, let_go, .. } = &self.outbox;
        !(effects.is_empty() && changes.is_empty() && metered.is_empty() && let_go.is_empty())
            || self.schedule != self.stored.schedule
    }

    /// Returns what must be done about the commands since the last call, in order.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        let mut effects = Vec::new();
        for effect in std::mem::take(&mut self.outbox.effects) {
            if let Effect::Announce(announcement) = &effect {
                self.follow_up(announcement, &mut effects);
            }
            effects.push(effect);
        }
        let stops = self.policy.shares.on_excess == OnExcess::Stop;
        effects.retain(|effect| match effect {
            Effect::Notify(notice) => self.quiet_periods.is_news(notice, self.clock.now, stops),
            _ => true,
        });
        for uuid in std::mem::take(&mut self.outbox.metered) {
            effects.extend(self.board_use(&uuid).map(|used| Effect::Meter(uuid, used)));
        }
        let mut let_go = std::mem::take(&mut self.outbox.let_go);
        if !let_go.is_empty() {
            self.watched_processes().for_each(|(_, needed)| _ = let_go.remove(&needed));
            effects.extend(let_go.into_iter().map(Effect::Unwatch));
        }
        self.forget_unlisted_boards();
        // This comes first, so that nothing is announced which a crash could still undo.
        let changes = self.take_changes();
        effects.splice(..0, (!changes.is_empty()).then_some(Effect::Store(changes)));
        effects
    }

    fn follow_up(&mut self, announcement: &Announcement, effects: &mut Vec<Effect>) {
        let Announcement { event, board: Some((index, uuid)), user } = announcement else { return };
        if matches!(event, Event::HoldBegan(_) | Event::Vacated | Event::Lost) {
            self.outbox.metered.insert(uuid.clone());
        }
        if let (Event::HoldEnded(..) | Event::Vacated, Some(user)) = (event, user) {
            self.forget_jobs_without_boards(*user);
        }
        let (Some(user), Some(board)) = (*user, self.boards.get(uuid)) else { return };
        let notify = |news| Effect::Notify(Notice { user, boards: vec![*index], news });
        match event {
            Event::HoldEnded(..) => {
                effects.push(Effect::Sample(index.board));
                // What a job leaves on the board is followed only once the board is seen to linger,
                // or cannot be seen at all.
                let left = board.ownership(user).is_some_and(|it| !it.ended_sessions.is_empty());
                effects.extend((left || board.usage().is_none()).then_some(Effect::Survey(user)));
            }
            Event::Lingering => effects.push(Effect::Survey(user)),
            Event::Lost => {
                effects.push(Effect::Survey(user));
                effects.extend(self.is_loss_news(board).then(|| notify(News::Lost)));
            }
            // A job's user is warned once for all its boards.
            Event::HoldEnding(expiry, _) if expiry.why != EndReason::TimeLimit => {
                effects.push(notify(News::Ending(*expiry)))
            }
            Event::Recovery(Some(action)) => effects.push(notify(News::Recovery(*action))),
            Event::Xid { code } => effects.push(notify(News::Xid { code: *code })),
            Event::Forced { by } if *by != user => effects.push(notify(News::Forced { by: *by })),
            _ => {}
        }
    }
}
