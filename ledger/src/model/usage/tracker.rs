//! Telling from a board's samples whether it is in use.

use std::collections::BTreeMap;
use std::time::Duration;

use common::status::{Process, Readings};
use serde::{Deserialize, Serialize};

use super::Usage;
use super::programs::{self, Role};
use crate::model::{Policy, Sample, Tick};

/// Where no process is listed, these loads count as use. They are in percent.
const CORE_LOAD: u32 = 3;
/// A board is at full load from this many percent on.
const FULL_LOAD: u32 = 95;
const MEMORY_LOAD: u32 = 5;
/// From this load on, in percent, processes that only draw are at work.
const DRAWING_LOAD: u32 = 10;
/// They stay so for this long, since a renderer's load comes and goes.
const DRAWING_GRACE: Duration = Duration::from_secs(60);
/// For this long, a load is believed that has neither a process nor memory to go with it. Drivers
/// can show one for a moment as they wake a board, and for good after a crash.
const BARE_LOAD_TIMEOUT: Duration = Duration::from_secs(15);
/// Any process that computes takes more than this many MiB.
const LEAST_CONTEXT: u64 = 64;

/// Why a board is in use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// It has processes that are not marked as ignored.
    Processes,
    /// It has this many MiB in use that no process explains.
    Memory(u64),
    Load,
}

/// The use that an administrator's `force` has declared to be nobody's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiver {
    /// The memory is in MiB.
    memory: u64,
    loaded: bool,
}

/// What must be remembered from one sample of a board to the next.
#[derive(Debug, Default)]
pub(crate) struct UsageTracker {
    /// When each passive process was last at work, by pid.
    worked_at: BTreeMap<u32, Tick>,
    bare_load_since: Option<Tick>,
    /// The use in the last sample, if it had no process that counts.
    unexplained: Option<Waiver>,
    pub waiver: Option<Waiver>,
    pub cause: Option<Cause>,
}

impl UsageTracker {
    /// Returns the use in a sample, and marks its processes that do not count as `ignored`.
    pub fn assess(
        &mut self,
        sample: &mut Sample,
        rules: &Policy,
        memory_is_numa_node: bool,
    ) -> Usage {
        let Sample { started: now, readings, processes } = sample;
        let can_list = processes.is_some();
        let listed = processes.as_deref_mut().unwrap_or_default();
        self.mark_ignored(listed, readings, &rules.ignore_processes, *now);
        let (ignored, counted): (Vec<&Process>, Vec<_>) = listed.iter().partition(|it| it.ignored);

        let explained: u64 = ignored.iter().filter_map(|process| process.memory_used).sum();
        let used = readings.memory_used.filter(|_| !(memory_is_numa_node && can_list));
        let memory = used.unwrap_or(0).saturating_sub(explained);
        // A display alone can show a third of the memory's bandwidth in use, so load counts only
        // where there is no process to explain it.
        let loaded = listed.is_empty()
            && (readings.utilization >= Some(CORE_LOAD)
                || readings.memory_utilization >= Some(MEMORY_LOAD));
        let bare = loaded && can_list && memory < LEAST_CONTEXT;
        self.bare_load_since = self.bare_load_since.or(Some(*now)).filter(|_| bare);
        let stuck = self.bare_load_since.is_some_and(|since| *now >= since + BARE_LOAD_TIMEOUT);

        self.unexplained = counted.is_empty().then_some(Waiver { memory, loaded });
        self.waiver = self.waiver.zip(self.unexplained).and_then(|(waived, present)| {
            let same = waived.memory.abs_diff(present.memory) < LEAST_CONTEXT;
            (same && (waived.loaded || !loaded)).then_some(Waiver { loaded, ..waived })
        });
        self.cause = match readings.memory_total {
            _ if !counted.is_empty() => Some(Cause::Processes),
            _ if self.waiver.is_some() => None,
            Some(total) if rules.busy_memory.is_reached(memory, total) => {
                Some(Cause::Memory(memory))
            }
            _ => (loaded && !stuck).then_some(Cause::Load),
        };
        Usage {
            users: counted.iter().map(|process| process.uid).collect(),
            processes: counted.iter().filter_map(|it| Some((it.pid, it.uid?))).collect(),
            occupied: self.cause.is_some(),
            working: readings.utilization != Some(0)
                || counted.iter().any(|process| process.utilization > Some(0)),
            is_at_full_load: readings.utilization >= Some(FULL_LOAD),
            mig: readings.mig == Some(true),
            recovery: readings.recovery,
            memory_used: readings.memory_used.unwrap_or(0),
            memory_in_use: used.unwrap_or(0).max(listed.iter().flat_map(|it| it.memory_used).sum()),
            memory_by_pid: counted
                .iter()
                .filter_map(|it| Some((it.pid, it.memory_used?)))
                .collect(),
            is_unlisted: !can_list,
        }
    }

    /// Waives the use in the last sample, unless a process has it. Returns whether it did.
    pub fn waive(&mut self) -> bool {
        let waiver = self.unexplained.filter(|_| self.cause.is_some());
        self.waiver = waiver.or(self.waiver);
        waiver.is_some()
    }

    fn mark_ignored(
        &mut self,
        listed: &mut [Process],
        board: &Readings,
        names: &[String],
        now: Tick,
    ) {
        let roles: Vec<Role> = listed.iter().map(|it| programs::role(it, names)).collect();
        let load_of = |wanted: Role| -> u32 {
            let such = listed.iter().zip(&roles).filter(|(_, role)| **role == wanted);
            such.filter_map(|(process, _)| process.utilization).sum()
        };
        // Where the driver does not say whose the load is, it may be any passive process's.
        let unattributed = listed.iter().all(|process| process.utilization <= Some(0))
            && !roles.contains(&Role::Work)
            && board.utilization >= Some(DRAWING_LOAD);
        let drawing = load_of(Role::Passive) >= DRAWING_LOAD;
        let recent = |at: &Tick| now < *at + DRAWING_GRACE;
        let earlier = std::mem::take(&mut self.worked_at);
        for (process, role) in listed.iter_mut().zip(&roles) {
            let works = unattributed || (drawing && process.utilization > Some(0));
            let worked_at =
                works.then_some(now).or(earlier.get(&process.pid).copied()).filter(recent);
            self.worked_at.extend(worked_at.map(|at| (process.pid, at)));
            process.ignored =
                *role == Role::Ignored || (*role == Role::Passive && worked_at.is_none());
        }
    }
}
