//! Taking in a board's samples, and losing a board that gives none.

use common::status::{DriverState, Mode};
use common::{Index, Uid};

use crate::ledger::Ledger;
use crate::model::*;

impl Ledger {
    /// Takes in a board's sample and, if it is in MIG mode, all of its instances.
    pub fn sampled(&mut self, uuid: &str, sample: Sample, instances: Vec<Instance>) {
        if self.hear_from_driver() {
            self.take_sample(uuid, sample);
            if let Some(index) = self.boards.get(uuid).map(|board| board.index) {
                self.take_instances(index.board, instances);
            }
        }
    }

    /// The driver says that it cannot reach a board.
    pub fn board_lost(&mut self, board: u32, why: DriverError) {
        if self.hear_from_driver() {
            self.with_instances(board).into_iter().for_each(|it| self.lose(it, Some(why.clone())));
        }
    }

    /// A sample has failed in a way that may pass. The board goes to no new owner until it answers,
    /// and is lost if it stays silent.
    pub fn board_unanswered(&mut self, board: u32, why: DriverError) {
        if self.hear_from_driver() {
            self.with_instances(board)
                .into_iter()
                .for_each(|it| self.mark_unanswered(it, why.clone()));
        }
    }

    /// Returns false during a pause, when what comes are the last words of a driver that is let go.
    fn hear_from_driver(&mut self) -> bool {
        self.driver_is(DriverState::Ready, None);
        !self.is_paused()
    }

    fn with_instances(&self, board: u32) -> Vec<Index> {
        let instances = self.inventory.instances(board).map(|(index, _)| index);
        [board.into()].into_iter().chain(instances).collect()
    }

    fn take_sample(&mut self, uuid: &str, mut sample: Sample) {
        let Some(slot) = self.boards.get(uuid).and_then(|it| self.inventory.get_mut(it.index))
        else {
            return;
        };
        let numa = slot.facts.as_ref().is_some_and(|facts| facts.memory_is_numa_node);
        let (usage, started) =
            (slot.tracker.assess(&mut sample, &self.policy, numa), sample.started);
        slot.record(sample);
        self.observe(uuid, started, usage);
        self.outbox.metered.insert(uuid.into());
    }

    fn take_instances(&mut self, board: u32, instances: Vec<Instance>) {
        let is_listed =
            |slot: &Slot| instances.iter().any(|it| Some(&it.facts.uuid) == slot.uuid());
        let gone = self.inventory.instances(board).filter(|(_, slot)| !is_listed(slot));
        for index in gone.map(|(index, _)| index).collect::<Vec<_>>() {
            self.inventory.destroy(index);
            self.lose(index, None);
            // No work can be left on it, and no sample will come to say so.
            self.edit_at(index, |instance, log| instance.vacate(Ownership::is_lingering, log));
        }
        if !instances.is_empty() {
            self.apply_blocks();
        }
        for Instance { number, facts, sample } in instances {
            let (index, uuid) = (Index { board, instance: Some(number) }, facts.uuid.clone());
            if self.inventory.facts(index) != Some(&facts) || !self.inventory.is_listed(index) {
                self.identify(index, facts);
            }
            match sample {
                Ok(sample) => self.take_sample(&uuid, sample),
                Err(why) => self.mark_unanswered(index, why),
            }
        }
    }

    /// Applies the use that a sample has shown.
    pub(crate) fn observe(&mut self, uuid: &str, started: Tick, usage: Usage) {
        // A call that hung and then returned says nothing about the present.
        if self.now() >= started + LOST_AFTER {
            return;
        }
        let (linger, watches_intruders) =
            (self.policy.linger, self.policy.enforcement != Mode::Off);
        let was_split = self.boards.get(uuid).and_then(Board::usage).map(|last| last.mig);
        self.plan.boards_changed |= was_split != Some(usage.mig);
        self.note_load_of_jobs(uuid, &usage);
        self.edit(uuid, |board, log| {
            // Whoever wanted to reclaim it has had one sample's time in which to do so.
            if board.is_confirmed_idle(log.now) {
                board.reclaim_pending_since = None;
            }
            let was_lost = board.sample == SampleState::Lost;
            if was_lost {
                log.announce_to_owners(board, Event::Found);
            }
            if usage.recovery != board.usage().and_then(|last| last.recovery) {
                log.announce_to_owners(board, Event::Recovery(usage.recovery));
            }
            let is_same =
                |last: &Usage| (last.occupied, &last.users) == (usage.occupied, &usage.users);
            log.outbox.replan |= !board.usage().is_some_and(is_same)
                || board.is_changing_hands(log.now)
                || board.reclaim_pending_since.is_some();
            // Beside a borrower, only their own processes are the owner's use. So it is while what the
            // borrower had on the board dies away.
            board.lent_at = if board.is_lent() { Some(log.now) } else { board.lent_at };
            let was_lent = board.lent_at.is_some_and(|at| log.now < at + LOST_AFTER);
            let is_shared = board.is_shared();
            for own in &mut board.ownerships {
                let is_own_work = usage.working && !own.lingers_under_borrowing();
                let Ownership { user, class, idle_since, activity, presence, .. } = own;
                let is_lender = was_lent && *class != Class::Preemptible;
                let is_in_use = usage.occupied
                    && (!is_lender || usage.users.contains(&Some(*user)))
                    && (!is_shared || usage.includes_work_of(*user));
                let is_theirs = |uid: Uid| match is_shared {
                    true => uid == *user,
                    false => counts_as_owners(Some(uid), *user),
                };
                let own = usage.processes.iter().filter(|(_, uid)| is_theirs(*uid));
                activity.on_board = own.map(|(pid, _)| *pid).collect();
                let seen =
                    |pid: &u32| (*pid, activity.first_seen.get(pid).copied().unwrap_or(log.now));
                activity.first_seen = activity.on_board.iter().map(seen).collect();
                let is_on_board = match is_shared {
                    true => !activity.on_board.is_empty(),
                    false => usage.includes_work_of(*user),
                };
                *idle_since = idle_since.or(Some(log.now)).filter(|_| !is_in_use);
                presence.knows_of_reclaim &= !is_in_use;
                let has_load = usage.working && is_in_use;
                activity.unloaded_since =
                    activity.unloaded_since.or(Some(log.now)).filter(|_| !has_load && !was_lost);
                presence.knows_of_waiters &= !has_load;
                // While the board was lost, nobody could tell that its owner was idle.
                if was_lost || (is_own_work && is_on_board) {
                    activity.active_at = log.now;
                }
            }
            if watches_intruders && !usage.mig {
                board.note_intruders(&usage, log);
            }
            (board.sample, board.unanswered) = (SampleState::Seen { started, usage }, false);
            board.shed_ended_parts(log);
            board.review_lingering(linger, log);
        });
        self.review_excess(uuid);
        if let Some(board) = self.boards.get_mut(uuid) {
            let log = &mut self.outbox.about(uuid, board.index, self.clock.now);
            board
                .ownerships
                .iter_mut()
                .for_each(|it| it.ask_for_presence_if_due(&self.policy, log));
        }
    }

    /// Declares the use in the last sample to be nobody's, unless a process has it. Returns whether it did.
    pub(super) fn waive_use(&mut self, uuid: &str) -> bool {
        let slot = self.boards.get(uuid).and_then(|board| self.inventory.get_mut(board.index));
        let sample = slot.and_then(|slot| slot.tracker.waive().then(|| slot.sample.clone())?);
        sample.map(|sample| self.take_sample(uuid, sample)).is_some()
    }

    fn mark_unanswered(&mut self, index: Index, why: DriverError) {
        self.inventory.get_mut(index).into_iter().for_each(|slot| slot.error = Some(why.clone()));
        self.edit_at(index, |board, log| {
            log.outbox.replan |= !std::mem::replace(&mut board.unanswered, true)
        });
    }

    pub(super) fn lose(&mut self, index: Index, why: Option<DriverError>) {
        if let Some(slot) = self.inventory.get_mut(index) {
            (slot.sample, slot.error) = (None, why);
        }
        self.edit_at(index, Board::lose);
    }

    pub(crate) fn lose_silent_boards(&mut self) {
        self.edit_all(|board, log| {
            if board.lost_at().is_some_and(|moment| moment <= log.now) {
                board.lose(log);
            }
        });
    }

    /// Returns whether a board's owners should hear that it is lost. They need not if that is an
    /// administrator's doing.
    pub(crate) fn is_loss_news(&self, board: &Board) -> bool {
        board.sample == SampleState::Lost && !self.is_paused()
    }

    pub(super) fn edit_at(
        &mut self,
        index: Index,
        change: impl FnOnce(&mut Board, &mut BoardLog<'_>),
    ) {
        if let Some(uuid) = self.inventory.get(index).and_then(Slot::uuid).cloned() {
            self.edit(&uuid, change);
        }
    }
}

impl Board {
    /// Returns when the board will be lost if it stays silent.
    pub(crate) fn lost_at(&self) -> Option<Tick> {
        match self.sample {
            SampleState::Awaited { since } | SampleState::Seen { started: since, .. } => {
                Some(since + LOST_AFTER)
            }
            SampleState::Lost => None,
        }
    }

    pub(crate) fn lose(&mut self, log: &mut BoardLog<'_>) {
        self.reclaim_pending_since = None;
        if std::mem::replace(&mut self.sample, SampleState::Lost) != SampleState::Lost {
            log.announce_to_owners(self, Event::Lost);
        }
    }
}
