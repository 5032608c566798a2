//! What the driver says about a board.

use std::fmt;

use common::status::{ClockRange, Clocks, Process, Readings};
use serde::{Deserialize, Serialize};

use super::{Tick, Uuid};

/// What does not change while the driver is loaded.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub uuid: Uuid,
    pub name: Option<String>,
    pub pci_bus_id: Option<String>,
    pub minor: Option<u32>,
    /// The memory is in MiB.
    pub memory_total: Option<u64>,
    /// The driver keeps this much of that for itself.
    pub memory_reserved: u64,
    /// The kernel manages the memory, and leaves pages counted after their process has gone.
    pub memory_is_numa_node: bool,
    pub max_clocks: Option<Clocks>,
    pub default_app_clocks: Option<Clocks>,
    pub supported_clocks: Vec<Clocks>,
    /// The device nodes through which the board is used. There are none if they cannot be told.
    pub nodes: Vec<Node>,
    /// A MIG instance has the ids of its GPU instance and its compute instance.
    pub instance_ids: Option<(u32, u32)>,
}

/// A character device.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Node {
    pub major: u32,
    pub minor: u32,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sample {
    /// When the first call to the driver was made.
    pub started: Tick,
    pub readings: Readings,
    /// Each process comes with its user. This is `None` where the driver cannot list them.
    pub processes: Option<Vec<Process>>,
}

/// A MIG instance of a board.
#[derive(Debug, Serialize, Deserialize)]
pub struct Instance {
    pub number: u32,
    pub facts: Facts,
    pub sample: Result<Sample, DriverError>,
}

/// Why the driver has not given what was asked of it, in words for the user.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DriverError(pub String);

impl fmt::Display for DriverError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for DriverError {}

/// An error that the kernel driver has logged.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Xid {
    pub code: u64,
    /// This is `None` if the error concerns the whole board.
    pub gpu_instance: Option<u32>,
}

/// What was set through gpulock since boot. `None` stands for the board's default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub persistence: Option<bool>,
    pub milliwatts: Option<u32>,
    pub autoboost: Option<bool>,
    pub app_clocks: Option<Clocks>,
    /// Locked clocks stand in for `app_clocks`.
    pub app_clocks_by_locks: bool,
    pub locked_clocks: Option<ClockRange>,
    pub locked_memory: Option<u32>,
}
