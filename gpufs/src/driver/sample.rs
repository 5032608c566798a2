//! Reading one board: its facts once, and a sample every second.

use std::collections::BTreeMap;

use common::status::{Clocks, Process, Readings};
use common::text::escape;

use super::commands::Commands;
use super::gpu::{ClockKind, Code, Gpu, Load, ProcessList, Result};
use super::nodes;
use super::wire::{Facts, Sample, watts};
use crate::clock::Tick;
use crate::process::procfs;

/// For a reading that only informs: any error short of losing the board makes it unknown.
pub fn optional<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(code) if code.loses_board() || code.loses_driver() => Err(code),
        answer => Ok(answer.ok()),
    }
}

/// For a reading that decides whether a board is free: only a board that never has it may go
/// without. A list of processes that failed must not pass for an empty one.
fn decisive<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(code) if code.is_unsupported() => Ok(None),
        answer => answer.map(Some),
    }
}

/// As a directory entry and in `CUDA_VISIBLE_DEVICES`, a UUID must be one plain word.
pub fn uuid(gpu: &dyn Gpu) -> Result<String> {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '-' };
    Ok(gpu.uuid()?.chars().map(plain).collect())
}

pub fn facts(gpu: &dyn Gpu) -> Result<Facts> {
    let mut supported_clocks = Vec::new();
    for memory in optional(gpu.memory_clocks())?.unwrap_or_default() {
        let steps = optional(gpu.graphics_clocks(memory))?.unwrap_or_default();
        supported_clocks.extend(steps.into_iter().map(|graphics| Clocks { memory, graphics }));
    }
    let minor = optional(gpu.minor())?;
    Ok(Facts {
        uuid: uuid(gpu)?,
        name: optional(gpu.name())?.map(escape),
        pci_bus_id: optional(gpu.pci_bus_id())?.map(escape),
        minor,
        memory_total: optional(gpu.memory())?.map(|memory| memory.total >> 20),
        max_clocks: optional(gpu.clocks(ClockKind::Max))?,
        default_app_clocks: optional(gpu.clocks(ClockKind::DefaultApp))?,
        supported_clocks,
        nodes: minor.map(nodes::of_board).unwrap_or_default(),
        instance_ids: None,
    })
}

/// Reads one board, sample after sample.
#[derive(Default)]
pub struct Sampler {
    /// The time of the newest load that the driver has given for a process.
    loads_since: u64,
    commands: Commands,
}

/// MIG mode is one excuse: such a board goes to nobody, and only root may read all of it.
fn decisive_unless<T>(excused: bool, answer: Result<T>) -> Result<Option<T>> {
    if excused { optional(answer) } else { decisive(answer) }
}

fn readings(gpu: &dyn Gpu, facts: &Facts, mig: Option<bool>, listed: bool) -> Result<Readings> {
    let memory = decisive_unless(mig == Some(true), gpu.memory())?;
    // Without a list of processes, load is what shows a job that has little memory.
    let load = decisive_unless(mig == Some(true) || listed, gpu.load())?;
    Ok(Readings {
        utilization: load.map(|load| load.core),
        memory_utilization: load.map(|load| load.memory),
        fan: optional(gpu.fan())?,
        memory_used: memory.as_ref().map(|memory| memory.used >> 20),
        memory_total: memory.as_ref().map(|memory| memory.total >> 20),
        temperature: optional(gpu.temperature())?,
        power: optional(gpu.power())?.map(watts),
        power_limit: optional(gpu.power_limit())?.map(watts),
        clocks: optional(gpu.clocks(ClockKind::Current))?,
        max_clocks: facts.max_clocks,
        app_clocks: optional(gpu.clocks(ClockKind::App))?,
        default_app_clocks: facts.default_app_clocks,
        persistence_mode: optional(gpu.persistence())?,
        autoboost: optional(gpu.autoboost())?,
        mig,
    })
}

impl Sampler {
    pub fn take(&mut self, gpu: &dyn Gpu, facts: &Facts) -> Result<Sample> {
        let started = Tick::now();
        let mig = decisive(gpu.mig())?;
        let processes = self.processes(gpu, mig == Some(true))?;
        Ok(Sample { started, readings: readings(gpu, facts, mig, processes.is_some())?, processes })
    }

    pub fn processes(&mut self, gpu: &dyn Gpu, mig: bool) -> Result<Option<Vec<Process>>> {
        // A process that both draws and computes is in two lists, with the same memory.
        let mut processes = BTreeMap::<u32, Process>::new();
        for list in [ProcessList::Compute, ProcessList::Graphics, ProcessList::Mps] {
            let entries = match decisive_unless(mig, gpu.processes(list))? {
                None if list == ProcessList::Compute => return Ok(None),
                entries => entries.unwrap_or_default(),
            };
            for (pid, bytes) in entries {
                let process = processes.entry(pid).or_insert(Process { pid, ..Process::default() });
                process.compute |= list != ProcessList::Graphics;
                process.graphics |= list == ProcessList::Graphics;
                process.memory_used = process.memory_used.max(bytes.map(|bytes| bytes >> 20));
            }
        }
        self.commands.retain(|pid| processes.contains_key(&pid));
        let loads = if processes.is_empty() { None } else { self.loads(gpu)? };
        for (pid, process) in &mut processes {
            let load = loads.as_ref().map(|loads| loads.get(pid).copied().unwrap_or_default());
            process.utilization = load.map(|load| load.core);
            process.memory_utilization = load.map(|load| load.memory);
            if let Ok(status) = procfs::status(*pid) {
                process.uid = Some(status.uid);
                process.command = Some(self.commands.get(*pid, &status.name));
                process.name = Some(status.name);
            }
        }
        Ok(Some(processes.into_values().collect()))
    }

    /// Each process's newest load. One that is absent has been idle.
    fn loads(&mut self, gpu: &dyn Gpu) -> Result<Option<BTreeMap<u32, Load>>> {
        let samples = match gpu.process_loads(self.loads_since) {
            Err(Code::NOT_FOUND) => Some(Vec::new()),
            answer => optional(answer)?,
        };
        Ok(samples.map(|mut samples| {
            samples.sort_by_key(|sample| sample.time);
            self.loads_since = samples.last().map_or(self.loads_since, |newest| newest.time);
            samples.into_iter().map(|sample| (sample.pid, sample.load)).collect()
        }))
    }
}
