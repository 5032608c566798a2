//! The scenario: which boards there are and what is happening to them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::Deserialize;

use crate::call::{Call, Code};
use crate::model::{Model, Pair};
use crate::settings::Settings;

/// No process of Linux has a pid this high.
const BEYOND_PIDS: u32 = 10_000_000;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    pub driver: DriverScript,
    #[serde(rename = "board")]
    pub boards: Vec<SimulatedBoard>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DriverScript {
    pub version: Option<String>,
    pub error: Option<Code>,
    pub hang: bool,
    /// Calls take turns, so that one which hangs stops all others in its process.
    pub one_lock: bool,
    /// Symbols that this release of the library lacks.
    pub missing: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SimulatedBoard {
    pub model: Model,
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub minor: Option<u32>,
    pub bus: Option<u8>,
    /// Boards with the same number share an NVLink, a PCIe switch, a NUMA node.
    pub nvlink: Option<u32>,
    pub switch: Option<u32>,
    pub node: u32,
    pub utilization: Option<u32>,
    pub memory_utilization: Option<u32>,
    /// MiB in use besides what the processes have.
    pub memory_used: u64,
    pub temperature: Option<u32>,
    pub mig: bool,
    /// The NUMA node that the board's memory forms, as on a GH200.
    pub memory_node: Option<u32>,
    /// The `nvmlDeviceGpuRecoveryAction_t` that the driver asks for.
    pub recovery: u32,
    pub lost: bool,
    pub hang: bool,
    pub errors: BTreeMap<Call, Code>,
    /// Settings that are accepted and have no effect.
    pub ignores: Vec<Call>,
    #[serde(rename = "process")]
    pub processes: Vec<Process>,
    /// The instances exist only while `mig` is true.
    #[serde(rename = "instance")]
    pub instances: Vec<Instance>,
    /// An Xid happens when it is added to the end of this list.
    pub xids: Vec<Xid>,
    #[serde(skip)]
    pub recorded: Recorded,
}

/// What a recording says, where a scenario file would have it worked out from the load.
#[derive(Debug, Default)]
pub struct Recorded {
    pub pci_bus_id: Option<String>,
    /// The memory in use in MiB, that of the board's processes included.
    pub memory_used: Option<u64>,
    pub fan: Option<u32>,
    /// The power drawn, in mW.
    pub power: Option<u32>,
    pub clocks: Option<Pair>,
    /// These settings count until something is set.
    pub settings: Settings,
}

/// A MIG device.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Instance {
    pub profile: Profile,
    /// The default is the instance's position in the list.
    pub index: Option<u32>,
    /// The default is the instance's index plus one.
    pub gpu_instance: Option<u32>,
    #[serde(default)]
    pub compute_instance: u32,
    #[serde(default, rename = "process")]
    pub processes: Vec<Process>,
    /// Total and used MiB, from a recording.
    #[serde(skip)]
    pub recorded_memory: Option<(u64, u64)>,
}

/// A MIG profile, such as `1g.10gb`.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Profile {
    pub name: String,
    pub gigabytes: u16,
}

impl TryFrom<String> for Profile {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let size =
            name.rsplit_once("g.").and_then(|(_, size)| size.strip_suffix("gb")?.parse().ok());
        Ok(Profile { gigabytes: size.ok_or("expected a profile such as 1g.10gb")?, name })
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Xid {
    pub code: u64,
    pub gpu_instance: Option<u32>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Process {
    pub pid: u32,
    #[serde(default)]
    pub kind: ProcessKind,
    /// The process's memory in MiB, which is unknown if it is absent.
    pub memory: Option<u64>,
    #[serde(default)]
    pub utilization: u32,
    #[serde(default)]
    pub memory_utilization: u32,
    /// The process stays listed after it has exited.
    #[serde(default)]
    pub stale: bool,
    /// The process has this name on the machine that was recorded, and does not run on this one.
    #[serde(skip)]
    pub recorded_name: Option<String>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessKind {
    #[default]
    Compute,
    Graphics,
    Both,
    Mps,
}

impl Process {
    /// Returns whether the driver would list the process now.
    pub fn is_listed(&self) -> bool {
        // A process that has exited has no `exe`, even while it waits to be reaped.
        let link = || fs::read_link(format!("/proc/{}/exe", self.pid));
        self.stale || !link().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
    }

    /// Returns the pid that the driver lists. A recorded process keeps its own, unless it would be
    /// taken for a process of this machine.
    pub fn listed_pid(&self) -> u32 {
        let taken = || Path::new(&format!("/proc/{}", self.pid)).exists();
        if self.recorded_name.is_some() && taken() { self.moved_pid() } else { self.pid }
    }

    pub fn moved_pid(&self) -> u32 {
        self.pid.saturating_add(BEYOND_PIDS)
    }
}

impl SimulatedBoard {
    /// Returns the board's instances with their indexes, if it is in MIG mode.
    pub fn instances(&self) -> impl Iterator<Item = (u32, &Instance)> {
        let all = (0..).zip(&self.instances).filter(|_| self.mig);
        all.map(|(position, instance)| (instance.index.unwrap_or(position), instance))
    }

    /// Returns the processes that the driver would list now, those on the board's instances too.
    pub fn running(&self) -> impl Iterator<Item = &Process> {
        let within = self.instances().flat_map(|(_, instance)| &instance.processes);
        self.processes.iter().chain(within).filter(|process| process.is_listed())
    }

    pub fn load(&self) -> u32 {
        let sum = || self.running().map(|process| process.utilization).fold(0, u32::saturating_add);
        self.utilization.unwrap_or_else(sum).min(100)
    }
}
