//! What the driver has said about each board, by index. The ledger knows boards by UUID, and a
//! board that is lost from the start has only an index.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use common::Index;
use common::report::Trace;
use common::status::Clocks;

use super::{DriverError, Facts, Node, Sample, Tick, UsageTracker, Uuid};

/// A board's history goes back this far.
pub(crate) const HISTORY: Duration = Duration::from_secs(600);
/// The history has at most one point in this time, or samples taken out of turn would crowd it.
const HISTORY_STEP: Duration = Duration::from_millis(900);

pub struct HistoryPoint {
    pub time: Tick,
    pub clocks: Option<Clocks>,
    pub temperature: Option<i32>,
    pub power: Option<f64>,
    pub utilization: Option<u32>,
    /// The memory in use is in percent.
    memory: Option<u32>,
}

/// What is known of the board at one index.
#[derive(Default)]
pub(crate) struct Slot {
    pub facts: Option<Facts>,
    pub sample: Option<Sample>,
    pub tracker: UsageTracker,
    pub history: VecDeque<HistoryPoint>,
    /// Why its last sample has failed.
    pub error: Option<DriverError>,
    /// This is a MIG instance that its board has ceased to list.
    destroyed: bool,
}

#[derive(Default)]
pub(crate) struct Inventory {
    slots: BTreeMap<Index, Slot>,
    /// How many boards the driver lists. Any at a later index it has ceased to list.
    listed: Option<u32>,
}

impl Slot {
    pub fn uuid(&self) -> Option<&Uuid> {
        self.facts.as_ref().map(|facts| &facts.uuid)
    }

    /// Returns the history as the mean of each step.
    pub fn trace(&self, index: Index, now: Tick) -> Trace {
        let means = |reading: fn(&HistoryPoint) -> Option<u32>| {
            let mut sums = [(0, 0); Trace::STEPS];
            for (point, value) in
                self.history.iter().filter_map(|point| Some((point, reading(point)?)))
            {
                if let Some((sum, count)) =
                    sums.get_mut((now.since(point.time).as_secs() / Trace::STEP_SECONDS) as usize)
                {
                    (*sum, *count) = (*sum + value.min(100), *count + 1);
                }
            }
            sums.into_iter()
                .rev()
                .map(|(sum, count): (u32, u32)| Some(sum.checked_div(count)? as u8))
                .collect()
        };
        Trace {
            index,
            utilization: means(|point| point.utilization),
            memory: means(|point| point.memory),
        }
    }

    pub fn record(&mut self, sample: Sample) {
        let time = sample.started;
        while self.history.front().is_some_and(|oldest| time.since(oldest.time) > HISTORY) {
            self.history.pop_front();
        }
        if self.history.back().is_none_or(|last| time.since(last.time) >= HISTORY_STEP) {
            let common::status::Readings { clocks, temperature, power, utilization, .. } =
                sample.readings;
            let memory = sample.readings.memory_used.zip(sample.readings.memory_total);
            let memory =
                memory.and_then(|(used, total)| Some((used * 100).checked_div(total)? as u32));
            self.history.push_back(HistoryPoint {
                time,
                clocks,
                temperature,
                power,
                utilization,
                memory,
            });
        }
        self.sample = Some(sample);
        self.error = None;
    }
}

impl Inventory {
    pub fn without_history(&self) -> Inventory {
        let copy = |(index, slot): (Index, &Slot)| {
            (
                index,
                Slot { facts: slot.facts.clone(), destroyed: slot.destroyed, ..Slot::default() },
            )
        };
        Inventory { slots: self.slots().map(copy).collect(), listed: self.listed }
    }

    pub fn slots(&self) -> impl Iterator<Item = (Index, &Slot)> {
        self.slots.iter().map(|(index, slot)| (*index, slot))
    }

    pub fn get(&self, index: Index) -> Option<&Slot> {
        self.slots.get(&index)
    }

    pub fn get_mut(&mut self, index: Index) -> Option<&mut Slot> {
        self.slots.get_mut(&index)
    }

    pub fn facts(&self, index: Index) -> Option<&Facts> {
        self.get(index)?.facts.as_ref()
    }

    /// A board that the driver has ceased to list has no nodes, since they may be another's by now.
    pub fn nodes(&self, index: Index) -> &[Node] {
        self.facts(index).filter(|_| self.is_listed(index)).map_or(&[], |facts| &facts.nodes)
    }

    pub fn remove(&mut self, index: Index) {
        self.slots.remove(&index);
    }

    pub fn is_listed(&self, index: Index) -> bool {
        self.listed.is_none_or(|count| index.board < count)
            && !self.get(index).is_some_and(|slot| slot.destroyed)
    }

    /// Returns a board's MIG instances.
    pub fn instances(&self, board: u32) -> impl Iterator<Item = (Index, &Slot)> {
        let at = |instance| Index { board, instance: Some(instance) };
        self.slots.range(at(0)..=at(u32::MAX)).map(|(index, slot)| (*index, slot))
    }

    pub fn destroy(&mut self, index: Index) {
        self.get_mut(index).into_iter().for_each(|slot| slot.destroyed = true);
    }

    /// Returns the boards that the driver has ceased to list.
    pub fn unlisted(&self) -> Vec<(Index, Option<Uuid>)> {
        let unlisted = self.slots().filter(|(index, _)| !self.is_listed(*index));
        unlisted.map(|(index, slot)| (index, slot.uuid().cloned())).collect()
    }

    pub fn set_count(&mut self, count: u32) {
        self.listed = Some(count);
        for index in 0..count {
            self.slots.entry(index.into()).or_default();
        }
    }

    /// Puts a board at its index. If another was there, that one moves to after the last, and is
    /// returned with its new index.
    pub fn identify(&mut self, index: Index, facts: Facts) -> Option<(Index, Uuid)> {
        let was_at =
            self.slots().find(|(_, slot)| slot.uuid() == Some(&facts.uuid)).map(|(at, _)| at);
        let mut slot = was_at.and_then(|at| self.slots.remove(&at)).unwrap_or_default();
        // A lost board's old node may be another's by now.
        let others =
            self.slots.iter_mut().filter(|(at, _)| !index.is_instance() && at.board != index.board);
        let others = others.filter_map(|(_, slot)| slot.facts.as_mut());
        others
            .filter(|known| known.nodes.first() == facts.nodes.first())
            .for_each(|known| known.nodes.clear());
        (slot.facts, slot.destroyed) = (Some(facts), false);
        let displaced = self.slots.insert(index, slot);
        if let Some(count) = self.listed {
            self.set_count(count);
        }
        let mut displaced = displaced?;
        let uuid = displaced.uuid()?.clone();
        displaced.destroyed = index.is_instance();
        let spare = match self.instances(index.board).last().filter(|_| index.is_instance()) {
            Some((last, _)) => Index { instance: last.instance.map(|last| last + 1), ..last },
            None => self.slots.last_key_value().map_or(0, |(last, _)| last.board + 1).into(),
        };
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
        assert_eq!(inventory.identify(0.into(), facts("a")), None);
        assert_eq!(inventory.identify(1.into(), facts("b")), None);
        assert_eq!(inventory.identify(0.into(), facts("b")), Some((2.into(), "a".into())));
        assert_eq!(inventory.unlisted(), [(2.into(), Some("a".into()))]);
        assert_eq!(inventory.identify(1.into(), facts("a")), None);
        let uuids: Vec<_> =
            inventory.slots().map(|(i, s)| (i.board, s.uuid().unwrap().as_str())).collect();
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
