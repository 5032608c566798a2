//! The processes on a board.
//!
//! The driver's three lists cost far more than its other calls, and are made under its global lock.
//! A process takes memory as it comes and returns it as it goes, so the last lists stand for as long
//! as the board's memory and load do.

use std::collections::BTreeMap;

use common::container::UNKNOWN_MAKER;
use common::status::Process;
use common::text::{escape, shorten};
use ledger::Facts;

use super::details::{Details, MAX_COMMAND};
use super::gpu::{Code, Gpu, Load, Memory, ProcessList, Result};
use super::readings::{decisive_unless, optional};
use crate::host::{containers, procfs};

/// The readings by which a change among a board's processes shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Activity {
    bytes_used: u64,
    loaded: bool,
}

impl Activity {
    /// Returns `None` for a board whose memory does not follow its processes.
    pub fn of(facts: &Facts, memory: Option<Memory>, load: Option<Load>) -> Option<Self> {
        let memory = memory.filter(|_| !facts.memory_is_numa_node)?;
        Some(Activity { bytes_used: memory.used, loaded: load.is_some_and(|load| load.core > 0) })
    }
}

#[derive(Default)]
pub struct Processes {
    /// The processes as last listed, or `None` where the driver cannot list them.
    listed: Option<Vec<Process>>,
    /// The activity at the last two readings. The lists are read once more after a change, in case
    /// they lag.
    activity: [Option<Activity>; 2],
    /// The time of the newest load that the driver has given for a process.
    loads_since: u64,
    details: Details,
}

impl Processes {
    pub fn read(
        &mut self,
        gpu: &dyn Gpu,
        mig: bool,
        activity: Option<Activity>,
        full: bool,
    ) -> Result<Option<Vec<Process>>> {
        let steady = activity.is_some() && self.activity == [activity; 2];
        // One job can follow another between two samples, and take just as much memory.
        let exited = |it: &Process| it.uid.is_some() && !procfs::exists(it.pid);
        if full || !steady || self.listed.iter().flatten().any(exited) {
            self.listed = list(gpu, mig)?;
        }
        self.activity = [self.activity[1], activity];

        let Some(listed) = &mut self.listed else { return Ok(None) };
        self.details.retain(|pid| listed.iter().any(|process| process.pid == pid));
        let loads = if listed.is_empty() { None } else { loads(gpu, &mut self.loads_since)? };
        for process in listed.iter_mut() {
            let load = loads.as_ref().map(|all| all.get(&process.pid).copied().unwrap_or_default());
            process.utilization = load.map(|load| load.core);
            process.memory_utilization = load.map(|load| load.memory);
            if let Ok(status) = procfs::status(process.pid) {
                let container = containers::of_process(process.pid);
                process.uid = Some(
                    container.as_ref().map_or(status.uid, |it| it.maker.unwrap_or(UNKNOWN_MAKER)),
                );
                process.container = container.map(|it| self.details.container(process.pid, &it.id));
                process.command = Some(self.details.command(process.pid, &status.name));
                process.name = Some(status.name);
            }
        }
        Ok(Some(listed.clone()))
    }
}

fn list(gpu: &dyn Gpu, mig: bool) -> Result<Option<Vec<Process>>> {
    // A process that both draws and computes is in two lists, with the same memory.
    let mut processes = BTreeMap::<u32, Process>::new();
    for list in [ProcessList::Compute, ProcessList::Graphics, ProcessList::Mps] {
        let entries = match decisive_unless(mig, gpu.processes(list))? {
            None if list == ProcessList::Compute => return Ok(None),
            entries => entries.unwrap_or_default(),
        };
        for (pid, bytes) in entries {
            let process = processes.entry(pid).or_insert_with(|| named_by_driver(gpu, pid));
            process.compute |= list != ProcessList::Graphics;
            process.graphics |= list == ProcessList::Graphics;
            process.memory_used = process.memory_used.max(bytes.map(|bytes| bytes >> 20));
        }
    }
    Ok(Some(processes.into_values().collect()))
}

/// Returns a process with the name that the driver has for it. The driver is asked only about a pid
/// that `/proc` lacks, such as one from a recording. For a living process it would read the command
/// line, which can stall.
fn named_by_driver(gpu: &dyn Gpu, pid: u32) -> Process {
    let command = (!procfs::exists(pid)).then(|| gpu.process_name(pid).ok()).flatten();
    let command = command.filter(|command| !command.is_empty());
    Process {
        pid,
        name: command.as_deref().map(|command| escape(common::text::program_of(command))),
        command: command.map(|command| shorten(&escape(command), MAX_COMMAND)),
        ..Process::default()
    }
}

/// Returns each process's newest load. A process that is absent has been idle.
fn loads(gpu: &dyn Gpu, since: &mut u64) -> Result<Option<BTreeMap<u32, Load>>> {
    let samples = match gpu.process_loads(*since) {
        Err(Code::NOT_FOUND) => Some(Vec::new()),
        answer => optional(answer)?,
    };
    Ok(samples.map(|mut samples| {
        samples.sort_by_key(|sample| sample.time);
        *since = samples.last().map_or(*since, |newest| newest.time);
        samples.into_iter().map(|sample| (sample.pid, sample.load)).collect()
    }))
}
