//! What the driver has said about each board, by index. The ledger knows boards by UUID, and a
//! board that is lost from the start has only an index.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use common::status::Clocks;

use crate::clock::Tick;
use crate::driver::wire::{Facts, Sample};
use crate::ledger::Uuid;

pub const HISTORY: Duration = Duration::from_secs(600);
/// Samples taken out of turn would crowd the history.
const HISTORY_STEP: Duration = Duration::from_millis(900);

pub struct Point {
    pub time: Tick,
    pub clocks: Option<Clocks>,
    pub temperature: Option<i32>,
    pub power: Option<f64>,
    pub utilization: Option<u32>,
}

#[derive(Default)]
pub struct Slot {
    pub facts: Option<Facts>,
    pub sample: Option<Sample>,
    pub history: VecDeque<Point>,
    /// Why the driver cannot reach it.
    pub trouble: Option<String>,
}

#[derive(Default)]
pub struct Inventory {
    slots: BTreeMap<u32, Slot>,
    /// How many boards the driver lists. Any at a later index it has ceased to list.
    listed: Option<u32>,
}

impl Slot {
    pub fn uuid(&self) -> Option<&Uuid> {
        self.facts.as_ref().map(|facts| &facts.uuid)
    }

    pub fn record(&mut self, sample: Sample) {
        let time = sample.started;
        self.history.retain(|point| time.since(point.time) <= HISTORY);
        if self.history.back().is_none_or(|last| time.since(last.time) >= HISTORY_STEP) {
            let common::status::Readings { clocks, temperature, power, utilization, .. } =
                sample.readings;
            self.history.push_back(Point { time, clocks, temperature, power, utilization });
        }
        self.sample = Some(sample);
        self.trouble = None;
    }
}

impl Inventory {
    pub fn slots(&self) -> impl Iterator<Item = (u32, &Slot)> {
        self.slots.iter().map(|(index, slot)| (*index, slot))
    }

    pub fn get(&self, index: u32) -> Option<&Slot> {
        self.slots.get(&index)
    }

    pub fn get_mut(&mut self, index: u32) -> Option<&mut Slot> {
        self.slots.get_mut(&index)
    }

    pub fn remove(&mut self, index: u32) {
        self.slots.remove(&index);
    }

    pub fn is_listed(&self, index: u32) -> bool {
        self.listed.is_none_or(|count| index < count)
    }

    /// The boards that the driver has ceased to list.
    pub fn unlisted(&self) -> Vec<(u32, Option<Uuid>)> {
        let unlisted = self.slots().filter(|(index, _)| !self.is_listed(*index));
        unlisted.map(|(index, slot)| (index, slot.uuid().cloned())).collect()
    }

    pub fn set_count(&mut self, count: u32) {
        self.listed = Some(count);
        for index in 0..count {
            self.slots.entry(index).or_default();
        }
    }

    /// Puts a board at its index. If another was there, that one moves to after the last, and is
    /// returned with its new index.
    pub fn identify(&mut self, index: u32, facts: Facts) -> Option<(u32, Uuid)> {
        let was_at =
            self.slots().find(|(_, slot)| slot.uuid() == Some(&facts.uuid)).map(|(at, _)| at);
        let mut slot = was_at.and_then(|at| self.slots.remove(&at)).unwrap_or_default();
        slot.facts = Some(facts);
        let displaced = self.slots.insert(index, slot);
        if let Some(count) = self.listed {
            self.set_count(count);
        }
        let displaced = displaced?;
        let uuid = displaced.uuid()?.clone();
        let spare = self.slots.last_key_value().map_or(0, |(last, _)| last + 1);
        self.slots.insert(spare, displaced);
        Some((spare, uuid))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boards_that_swap_places_end_up_with_one_index_each() {
        let facts = |uuid: &str| Facts { uuid: uuid.into(), ..Facts::default() };
        let mut inventory = Inventory::default();
        inventory.set_count(2);
        assert_eq!(inventory.identify(0, facts("a")), None);
        assert_eq!(inventory.identify(1, facts("b")), None);
        assert_eq!(inventory.identify(0, facts("b")), Some((2, "a".into())));
        assert_eq!(inventory.unlisted(), [(2, Some("a".into()))]);
        assert_eq!(inventory.identify(1, facts("a")), None);
        let uuids: Vec<_> =
            inventory.slots().map(|(i, s)| (i, s.uuid().unwrap().as_str())).collect();
        assert_eq!(uuids, [(0, "b"), (1, "a")]);
    }

    #[test]
    fn history_keeps_ten_minutes_at_a_point_a_second() {
        let mut slot = Slot::default();
        for half_second in 0..2000 {
            let started = Tick::default() + Duration::from_millis(half_second * 500);
            slot.record(Sample { started, ..Sample::default() });
        }
        assert_eq!(slot.history.len(), 600);
    }
}
