//! Taking an idle board from its owner, for someone who needs one when none is free.

use common::status::{HoldKind, State};

use super::allocate::{Entry, Scene};
use super::{Ask, Board, Ending, Ledger, Policy, Sight, Uuid, Want, What};
use crate::clock::Tick;
use crate::refusal::Refusal;

impl Board {
    fn is_reclaimable(&self, policy: &Policy, now: Tick) -> bool {
        let long_ago = |since: Tick| now >= since + policy.reclaim_after;
        self.tenure.as_ref().is_some_and(|tenure| tenure.idle_since.is_some_and(long_ago))
// A hold that was made a moment ago has had no time to start its work.
&& self.holds().last().is_some_and(|youngest| long_ago(youngest.since))
&& self.kinds().all(|kind| policy.reclaim.contains(&kind))
&& self.state() == State::Held
&& self.usage().is_some_and(|usage| !usage.occupied && usage.users.is_empty())
&& self.script_lock.is_none()
    }
    /// Whether its sample was started after it was picked. The one before may be a second old.
    pub(super) fn is_confirmed_idle(&self) -> bool {
        matches!(self.sight, Sight::Seen { started, .. } if self.coveted_at.is_some_and(|at| at < started))
    }
}

impl Scene<'_> {
    /// Whether the board would yield to the asker.
    pub fn may_reclaim(&self, (uuid, board): Entry<'_>) -> bool {
        board.is_reclaimable(self.policy, self.now)
            && !self.owns(board)
            && !self.kept.is_some_and(|kept| kept.awaited.contains(uuid))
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
        let any_idle = self.boards.values().any(|board| board.is_reclaimable(&self.policy, now));
        let victims = self
            .find_in_turn(
                now,
                |_| any_idle,
                |scene| Some(self.victims(scene)).filter(|victims| !victims.is_empty()),
            )
            .unwrap_or_default();
        self.take_back(&victims, now)
    }

    fn victims(&self, scene: &Scene<'_>) -> Vec<Uuid> {
        let idle = || scene.boards.iter().copied().filter(|entry| scene.may_reclaim(*entry));
        if idle().next().is_none() {
            return Vec::new();
        }
        let decision = self.decide_in(scene);
        match (decision.answer, &scene.ask.want) {
            (
                Ok(_)
                | Err(Refusal::OverLimit { .. } | Refusal::LookupStalled | Refusal::TooMany(_)),
                _,
            ) => Vec::new(),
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
