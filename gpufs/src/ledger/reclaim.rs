//! Taking an idle board from its owner, for someone who needs one when none is free.

use common::status::{HoldKind, State};

use super::allocate::{Entry, Scene};
use super::{Ask, Board, Ending, Ledger, Sight, Uuid, Want, What};
use crate::clock::Tick;
use crate::refusal::Refusal;

impl Board {
    /// Whether its sample was started after it was picked. The one before may be a second old.
    pub(super) fn is_confirmed_idle(&self) -> bool {
        matches!(self.sight, Sight::Seen { started, .. } if self.coveted_at.is_some_and(|at| at < started))
    }
}

impl Scene<'_> {
    /// Whether the board would yield to the asker.
    pub fn may_reclaim(&self, (uuid, board): Entry<'_>) -> bool {
        let Some(tenure) = board.tenure.as_ref().filter(|it| it.uid != self.ask.uid) else {
            return false;
        };
        let long_ago = |since: Tick| self.now >= since + self.policy.reclaim_after;
        // A hold that was made a moment ago has had no time to start its work.
        let yields = |hold: &super::Hold| {
            self.policy.reclaim.contains(&hold.term.kind()) && long_ago(hold.since)
        };
        tenure.idle_since.is_some_and(long_ago)
            && board.state() == State::Held
            && board.usage().is_some_and(|usage| !usage.occupied && usage.users.is_empty())
            && board.script_lock.is_none()
            && !self.kept.is_some_and(|kept| kept.awaited.contains(uuid))
            && tenure.holds.iter().all(yields)
    }

    /// Exactly `count` of the candidates, or none. Users' second login boards go first, and their
    /// only ones last; among equals, the one that has been idle longest.
    pub fn victims(&self, mut candidates: Vec<Entry<'_>>, count: usize) -> Vec<Uuid> {
        let login = |board: &Board| board.hold_of_kind(HoldKind::Login).map(|hold| hold.since);
        let mut chosen: Vec<Uuid> = Vec::new();
        if candidates.len() < count {
            return chosen;
        }
        while chosen.len() < count {
            let order = |&(uuid, board): &Entry<'_>| {
                let siblings = self.boards.iter().filter(|(other, it)| {
                    it.owner() == board.owner() && *other != uuid && !chosen.contains(other)
                });
                let rank = match (login(board), siblings.filter_map(|(_, it)| login(it)).min()) {
                    (Some(own), Some(other)) => u8::from(own < other),
                    _ => 2,
                };
                (rank, board.tenure.as_ref().and_then(|tenure| tenure.idle_since))
            };
            let next = (0..candidates.len()).min_by_key(|at| order(&candidates[*at]));
            chosen.extend(next.map(|at| candidates.remove(at).0.clone()));
        }
        chosen
    }
}

impl Ledger {
    /// For a caller that does not wait. True if boards are on their way, and it should ask again.
    pub fn reclaim_for(&mut self, ask: &Ask, now: Tick) -> bool {
        let victims =
            self.victims(&self.scene(&self.by_index(), ask, self.kept(now).as_ref(), now));
        self.take_back(&victims, now)
    }

    /// For the first waiter whom that would let start.
    pub fn reclaim_for_queue(&mut self, now: Tick) -> bool {
        let (boards, mut victims) = (self.by_index(), Vec::new());
        self.find_in_turn(now, |_, ask, kept| {
            victims = self.victims(&self.scene(&boards, ask, kept, now));
            victims.first().map(drop)
        });
        self.take_back(&victims, now)
    }

    fn victims(&self, scene: &Scene<'_>) -> Vec<Uuid> {
        let idle = || scene.boards.iter().copied().filter(|entry| scene.may_reclaim(*entry));
        if idle().next().is_none() {
            return Vec::new();
        }
        let decision = self.decide_in(scene);
        match (decision.answer, &scene.ask.want) {
            (Ok(_) | Err(Refusal::OverLimit { .. } | Refusal::TooMany(_)), _) => Vec::new(),
            _ if decision.provisional => Vec::new(),
            (_, Want::Login) if self.policy.max_boards > 0 => scene.victims(idle().collect(), 1),
            (_, Want::Any(job)) => job.victims(scene),
            _ => Vec::new(),
        }
    }

    /// All or none, once each has been sampled again.
    fn take_back(&mut self, victims: &[Uuid], now: Tick) -> bool {
        let confirmed = victims.iter().all(|uuid| self.boards[uuid].is_confirmed_idle());
        for uuid in victims {
            self.update(uuid, |board, log| {
                if confirmed {
                    board.coveted_at = None;
                    board.end_holds(|_| true, Ending::Reclaimed, now, log);
                    log.push((board.owner(), What::Taken(Ending::Reclaimed)));
                    board.vacate(log);
                } else if board.coveted_at.is_none() {
                    board.coveted_at = Some(now);
                    log.push((board.owner(), What::Coveted));
                }
            });
        }
        !victims.is_empty()
    }
}
