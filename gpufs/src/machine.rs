//! Everything that the daemon knows, kept under one lock. Nothing here waits.

use std::collections::BTreeMap;

use common::protocol::Prefs;
use common::status::{Driver, DriverState, Mode, State as BoardState};
use common::{Index, Uid};

use crate::clock::Tick;
use crate::config::Config;
use crate::driver::wire::{Facts, Instance, Node, Sample, Settings};
use crate::events::Events;
use crate::inventory::{Inventory, Slot};
use crate::ledger::{Board, LOST_AFTER, Ledger, Sight, Uuid};
use crate::store::{Blocks, State, Stored, StoredBoard};

/// Uids whose last error is kept; a user with subordinate uids has 65,536 of them.
const MOST_ERRORS: usize = 4096;

pub const PAUSED: &str = "an administrator has paused gpulock";

/// The subject of the warning that `deny` mode is not in force, or has not gone.
pub const ENFORCE: &str = "enforce";

/// What a sample has changed of the things that are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Changed {
    Nothing,
    Tenure,
    Waiver,
}

pub struct Machine {
    pub config: Config,
    pub ledger: Ledger,
    pub inventory: Inventory,
    pub driver: Driver,
    /// By administrators. The ledger's `blocked` also takes in `boards.exclude`.
    pub blocked: Blocks,
    pub settings: BTreeMap<Uuid, Settings>,
    pub prefs: BTreeMap<Uid, Prefs>,
    pub events: Events,
    /// The device filter is attached, and its map is right.
    pub denying: bool,
    /// Standing faults, by subject.
    pub warnings: BTreeMap<&'static str, String>,
    last_errors: BTreeMap<Uid, String>,
    /// When the driver process last started.
    counted_at: Tick,
}

impl Machine {
    pub fn restore(config: Config, stored: Stored, now: Tick) -> Self {
        let mut machine = Machine {
            ledger: Ledger::new(config.policy()),
            config,
            inventory: Inventory::default(),
            driver: Driver::default(),
            blocked: stored.blocked,
            settings: stored.state.settings,
            prefs: stored.prefs,
            events: Events::default(),
            denying: false,
            warnings: BTreeMap::new(),
            last_errors: BTreeMap::new(),
            counted_at: now,
        };
        for StoredBoard { uuid, index, name, nodes, tenure, waiver } in stored.state.boards {
            machine.ledger.restore(&uuid, index, tenure, now);
            machine.identify(index, Facts { uuid, name, nodes, ..Facts::default() }, now);
            if let Some(slot) = machine.inventory.get_mut(index) {
                slot.judge.waiver = waiver;
            }
        }
        machine.ledger.restore_queue(stored.state.queue, now);
        if stored.state.paused {
            machine.lose_all();
            machine.driver.state = DriverState::Paused;
            machine.driver.error = Some(PAUSED.into());
        }
        machine.warn("damage", (!stored.warnings.is_empty()).then(|| stored.warnings.join("; ")));
        machine
    }

    pub fn state(&self) -> State {
        let boards = self.ledger.boards().map(|(uuid, board)| StoredBoard {
            uuid: uuid.clone(),
            index: board.index,
            name: self.facts(board.index).and_then(|facts| facts.name.clone()),
            nodes: self.nodes(board.index).to_vec(),
            tenure: board.tenure.clone(),
            waiver: self.inventory.get(board.index).and_then(|slot| slot.judge.waiver),
        });
        State {
            boards: boards.collect(),
            settings: self.settings.clone(),
            paused: self.is_paused(),
            queue: self.ledger.queue().stored(),
        }
    }

    pub fn facts(&self, index: Index) -> Option<&Facts> {
        self.inventory.get(index)?.facts.as_ref()
    }

    /// None for a board that the driver has ceased to list: they may be another's by now.
    pub fn nodes(&self, index: Index) -> &[Node] {
        self.facts(index)
            .filter(|_| self.inventory.is_listed(index))
            .map_or(&[], |facts| &facts.nodes)
    }

    pub fn reconfigure(&mut self, config: Config) {
        self.ledger.set_limits(BTreeMap::new());
        self.ledger.policy = config.policy();
        self.config = config;
        self.apply_blocks();
    }

    pub fn is_excluded(&self, index: Index, uuid: &str) -> bool {
        self.config.boards.exclude.iter().any(|name| name.names(index, uuid))
    }

    /// The whole board that an instance is a part of.
    pub fn parent(&self, index: Index) -> Option<&Board> {
        let slot = self.inventory.get(index.whole()).filter(|_| index.is_instance())?;
        self.ledger.board(slot.uuid()?)
    }

    pub fn apply_blocks(&mut self) {
        for (index, slot) in self.inventory.slots() {
            if let Some(uuid) = slot.uuid() {
                // Whoever held a board from before MIG mode would land on its first instance.
                let inherited = self
                    .parent(index)
                    .is_some_and(|whole| whole.blocked || whole.owner().is_some());
                let blocked =
                    inherited || self.blocked.contains_key(uuid) || self.is_excluded(index, uuid);
                self.ledger.set_blocked(uuid, blocked);
            }
        }
    }

    pub fn count_boards(&mut self, count: u32, now: Tick) {
        self.counted_at = now;
        self.inventory.set_count(count);
        for uuid in self.inventory.unlisted().into_iter().filter_map(|(_, uuid)| uuid) {
            self.ledger.lose(&uuid);
        }
    }

    pub fn identify(&mut self, index: Index, facts: Facts, now: Tick) {
        self.ledger.place(&facts.uuid, index, now);
        if let Some((spare, displaced)) = self.inventory.identify(index, facts) {
            self.ledger.place(&displaced, spare, now);
            self.ledger.lose(&displaced);
        }
        self.apply_blocks();
    }

    /// A board that the driver no longer lists stays on show only while someone owns it. Says whether
    /// any has gone.
    pub fn forget_unlisted(&mut self) -> bool {
        let mut any = false;
        for (index, uuid) in self.inventory.unlisted() {
            if uuid.is_none_or(|uuid| self.ledger.forget(&uuid)) {
                self.inventory.remove(index);
                any = true;
            }
        }
        any
    }

    pub fn sampled(&mut self, uuid: &str, mut sample: Sample, now: Tick) -> Changed {
        let idle_since = |ledger: &Ledger| ledger.board(uuid)?.tenure.as_ref()?.idle_since;
        let Some(slot) = self.ledger.board(uuid).and_then(|b| self.inventory.get_mut(b.index))
        else {
            return Changed::Nothing;
        };
        let before = (idle_since(&self.ledger), slot.judge.waiver);
        let numa = slot.facts.as_ref().is_some_and(|facts| facts.memory_is_numa_node);
        let usage = slot.judge.judge(&mut sample, &self.config.boards, numa);
        self.ledger.observe(uuid, sample.started, usage, now);
        slot.record(sample);
        match before {
            (_, waiver) if waiver != slot.judge.waiver => Changed::Waiver,
            (idle, _) if idle != idle_since(&self.ledger) => Changed::Tenure,
            _ => Changed::Nothing,
        }
    }

    /// Frees a board that is busy with no process, until its use changes. Says whether it did.
    pub fn waive(&mut self, uuid: &str, now: Tick) -> bool {
        let busy = |board: &&Board| board.state() == BoardState::Busy && !board.unanswered;
        let slot =
            self.ledger.board(uuid).filter(busy).and_then(|b| self.inventory.get_mut(b.index));
        let sample = slot.and_then(|slot| slot.judge.waive().then(|| slot.sample.clone())?);
        sample.map(|sample| self.sampled(uuid, sample, now)).is_some()
    }

    /// Takes in all the instances that a board has. Says whether that has changed what is stored.
    pub fn partitioned(&mut self, board: u32, instances: Vec<Instance>, now: Tick) -> bool {
        let listed = |slot: &Slot| instances.iter().any(|it| Some(&it.facts.uuid) == slot.uuid());
        let gone = self.inventory.instances(board).filter(|(_, slot)| !listed(slot));
        let mut changed = false;
        for index in gone.map(|(index, _)| index).collect::<Vec<_>>() {
            changed |= self.inventory.destroy(index);
            self.lose_one(index, None);
            // No work can be left on it, and no sample will come to say so.
            if let Some(uuid) = self.inventory.get(index).and_then(Slot::uuid)
                && self.ledger.board(uuid).is_some_and(|board| board.holds().is_empty())
            {
                self.ledger.force(uuid, now);
            }
        }
        if !instances.is_empty() {
            self.apply_blocks();
        }
        for Instance { number, facts, sample } in instances {
            let (index, uuid) = (Index { board, instance: Some(number) }, facts.uuid.clone());
            if self.facts(index) != Some(&facts) || !self.inventory.is_listed(index) {
                self.identify(index, facts, now);
                changed = true;
            }
            match sample {
                Ok(sample) => changed |= self.sampled(&uuid, sample, now) != Changed::Nothing,
                Err(why) => self.mark_one_unanswered(index, &why),
            }
        }
        changed
    }

    fn with_instances(&self, board: u32) -> Vec<Index> {
        let parts = self.inventory.instances(board).map(|(index, _)| index);
        [board.into()].into_iter().chain(parts).collect()
    }

    pub fn lose(&mut self, board: u32, why: Option<String>) {
        self.with_instances(board).into_iter().for_each(|index| self.lose_one(index, why.clone()));
    }

    pub fn mark_unanswered(&mut self, board: u32, why: &str) {
        self.with_instances(board).into_iter().for_each(|it| self.mark_one_unanswered(it, why));
    }

    fn mark_one_unanswered(&mut self, index: Index, why: &str) {
        if let Some(slot) = self.inventory.get_mut(index) {
            slot.trouble = Some(why.into());
            if let Some(uuid) = slot.uuid() {
                self.ledger.mark_unanswered(uuid);
            }
        }
    }

    fn lose_one(&mut self, index: Index, why: Option<String>) {
        if let Some(slot) = self.inventory.get_mut(index) {
            (slot.sample, slot.trouble) = (None, why);
            if let Some(uuid) = slot.uuid() {
                self.ledger.lose(uuid);
            }
        }
    }

    pub fn lose_all(&mut self) {
        let indexes: Vec<Index> = self.inventory.slots().map(|(index, _)| index).collect();
        indexes.into_iter().for_each(|index| self.lose_one(index, None));
    }

    pub fn enforcement(&self) -> Mode {
        match self.config.enforce.mode {
            _ if self.denying => Mode::Deny,
            Mode::Off => Mode::Off,
            Mode::Warn | Mode::Deny => Mode::Warn,
        }
    }

    pub fn is_paused(&self) -> bool {
        self.driver.state == DriverState::Paused
    }

    /// Why there is no driver to ask, if there is none. Samples outlast the child that took them.
    pub fn driver_fault(&self) -> Option<String> {
        let sampled =
            self.ledger.boards().any(|(_, board)| matches!(board.sight, Sight::Seen { .. }));
        let starting = || "it is still starting".to_owned();
        (self.driver.state != DriverState::Ready && !sampled)
            .then(|| self.driver.error.clone().unwrap_or_else(starting))
    }

    /// Whether some board has yet to be heard from for the first time, and is not overdue.
    pub fn is_starting(&self, now: Tick) -> bool {
        let unheard = |index, slot: &Slot| {
            self.inventory.is_listed(index) && slot.sample.is_none() && slot.trouble.is_none()
        };
        match self.driver.state {
            DriverState::Starting => true,
            DriverState::Ready => {
                now < self.counted_at + LOST_AFTER
                    && self.inventory.slots().any(|(index, slot)| unheard(index, slot))
            }
            DriverState::Hung | DriverState::Unavailable | DriverState::Paused => false,
        }
    }

    /// Raises or clears a standing fault. It is logged once.
    pub fn warn(&mut self, subject: &'static str, warning: Option<String>) {
        match warning {
            Some(warning) if self.warnings.get(subject) != Some(&warning) => {
                log::warn!("{warning}");
                self.warnings.insert(subject, warning);
            }
            Some(_) => {}
            None => drop(self.warnings.remove(subject)),
        }
    }

    pub fn last_error(&self, uid: Uid) -> &str {
        self.last_errors.get(&uid).map_or("", String::as_str)
    }

    pub fn set_last_error(&mut self, uid: Uid, sentence: Option<String>) {
        self.last_errors.remove(&uid);
        if let Some(sentence) = sentence {
            if self.last_errors.len() >= MOST_ERRORS {
                self.last_errors.pop_last();
            }
            self.last_errors.insert(uid, sentence);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_board_that_is_hung_from_the_start_is_waited_for_only_until_it_is_overdue() {
        let start = Tick::default();
        let mut machine = Machine::restore(Config::default(), Stored::default(), start);
        machine.count_boards(2, start);
        machine.identify(0.into(), Facts { uuid: "GPU-a".into(), ..Facts::default() }, start);
        machine.sampled("GPU-a", Sample::default(), start);
        machine.driver.state = DriverState::Ready;
        assert!(machine.is_starting(start));
        assert!(!machine.is_starting(start + LOST_AFTER));
    }
}
