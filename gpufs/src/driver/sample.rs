//! Reading one board: its facts once, its sensors every second, and the rest in a full sample.

use common::status::{Clocks, Readings};
use common::text::escape;
use ledger::{Facts, Sample};

use super::gpu::{self, ClockKind, Gpu, Result};
use super::nodes;
use super::processes::{Activity, Processes};
use super::readings::{decisive_unless, lasting, optional, required};
use super::wire::watts;
use crate::host::clock;

/// Returns the board's UUID as one plain word, which it must be as a directory entry and in
/// `CUDA_VISIBLE_DEVICES`.
pub fn uuid(gpu: &dyn Gpu) -> Result<String> {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '-' };
    Ok(gpu.uuid()?.chars().map(plain).collect())
}

pub fn facts(gpu: &dyn Gpu) -> Result<Facts> {
    let mut supported_clocks = Vec::new();
    for memory in lasting(gpu.memory_clocks())?.unwrap_or_default() {
        let steps = lasting(gpu.graphics_clocks(memory))?.unwrap_or_default();
        supported_clocks.extend(steps.into_iter().map(|graphics| Clocks { memory, graphics }));
    }
    let (minor, memory) = (lasting(gpu.minor())?, lasting(gpu.memory())?);
    Ok(Facts {
        uuid: uuid(gpu)?,
        name: lasting(gpu.name())?.map(escape),
        pci_bus_id: lasting(gpu.pci_bus_id())?.map(escape),
        minor,
        memory_total: memory.map(|memory| memory.total >> 20),
        memory_reserved: memory.map_or(0, |memory| memory.reserved.div_ceil(1 << 20)),
        memory_is_numa_node: lasting(gpu.memory_node())?.is_some(),
        max_clocks: lasting(gpu.clocks(ClockKind::Max))?,
        default_app_clocks: lasting(gpu.clocks(ClockKind::DefaultApp))?,
        supported_clocks,
        nodes: minor.map(nodes::of_board).unwrap_or_default(),
        instance_ids: None,
    })
}

/// Reads one board, sample after sample.
#[derive(Default)]
pub struct Sampler {
    last: Readings,
    processes: Processes,
}

impl Sampler {
    /// Takes a sample. The first sample must be `full`, and so must the one after a failure.
    pub fn take(&mut self, gpu: &dyn Gpu, facts: &Facts, full: bool) -> Result<Sample> {
        let started = clock::now();
        // Memory and load are read before the lists of processes, so that a process which the lists
        // miss shows as a change.
        let (memory, load) = (gpu.memory(), gpu.load());
        // A board that enters or leaves MIG mode loses or gains its load.
        let full = full || load.is_ok() != self.last.utilization.is_some();
        let rest = if full { self.rarely_changing(gpu, facts)? } else { self.last.clone() };

        let mig = rest.mig == Some(true);
        let memory = decisive_unless(mig, memory)?;
        let activity = Activity::of(facts, memory, load.ok());
        let processes = self.processes.read(gpu, mig, activity, full)?;
        // Without a list of processes, load is what shows a job that has little memory.
        let load = decisive_unless(mig || processes.is_some(), load)?;
        self.last = Readings {
            utilization: load.map(|load| load.core),
            memory_utilization: load.map(|load| load.memory),
            fan: optional(gpu.fan())?,
            memory_used: memory.map(|memory| memory.used >> 20),
            memory_total: memory.map(|memory| memory.total >> 20),
            temperature: optional(gpu.temperature())?,
            power: optional(gpu.power())?.map(watts),
            clocks: optional(gpu.clocks(ClockKind::Current))?,
            ..rest
        };
        Ok(Sample { started, readings: self.last.clone(), processes })
    }

    fn rarely_changing(&self, gpu: &dyn Gpu, facts: &Facts) -> Result<Readings> {
        Ok(Readings {
            mig: required(gpu.mig())?,
            // Drivers before 570 lack the field, and do not all say so in the same way.
            recovery: optional(gpu.recovery_action())?.map_or(self.last.recovery, gpu::recovery),
            power_limit: optional(gpu.power_limit())?.map(watts),
            max_clocks: facts.max_clocks,
            app_clocks: optional(gpu.clocks(ClockKind::App))?,
            default_app_clocks: facts.default_app_clocks,
            persistence_mode: optional(gpu.persistence())?,
            autoboost: optional(gpu.autoboost())?,
            ..Readings::default()
        })
    }
}
