//! The calls that gpufs makes of a driver, one to one with NVML's, and what their errors mean.

use std::fmt;
use std::path::Path;

use common::status::{ClockRange, Clocks, Link, Recovery};
use ledger::Xid;

/// An `nvmlReturn_t` other than success.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Code(pub u32);

pub type Result<T> = std::result::Result<T, Code>;

impl Code {
    pub const INVALID_ARGUMENT: Code = Code(2);
    pub const NOT_SUPPORTED: Code = Code(3);
    pub const NO_PERMISSION: Code = Code(4);
    pub const NOT_FOUND: Code = Code(6);
    pub const INSUFFICIENT_SIZE: Code = Code(7);
    pub const TIMEOUT: Code = Code(10);
    pub const FUNCTION_NOT_FOUND: Code = Code(13);
    pub const OPERATING_SYSTEM: Code = Code(17);
    pub const FREQUENCY_NOT_SUPPORTED: Code = Code(24);

    /// Returns whether the board lacks the feature (3), the library lacks the function (13), or the
    /// function is retired (26).
    pub fn is_unsupported(self) -> bool {
        matches!(self.0, 3 | 13 | 26)
    }

    /// Returns whether nothing more can be asked of this board.
    pub fn loses_board(self) -> bool {
        matches!(self.0, 8 | 11 | 15 | 16 | 17 | 28)
    }

    /// Returns whether nothing more can be asked of this library, until it is loaded again.
    pub fn loses_driver(self) -> bool {
        matches!(self.0, 1 | 9 | 18)
    }
}

impl From<Code> for ledger::DriverError {
    fn from(code: Code) -> Self {
        ledger::DriverError(code.to_string())
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meaning = match self.0 {
            1 => "the library is not initialized",
            2 => "the driver calls the value invalid",
            3 => "the board does not support it",
            4 => "the driver denies gpufs the permission",
            6 => "the driver has found none",
            8 => "a power cable is not attached",
            9 => "the NVIDIA kernel driver is not loaded",
            10 => "the driver timed out",
            11 => "the board has an interrupt fault",
            13 => "the library lacks the function",
            15 => "the board has fallen off the bus",
            16 => "the board needs a reset",
            17 => "the operating system blocks access to the board",
            18 => {
                "the library's version is not the kernel driver's, as after an upgrade without a reboot"
            }
            24 => "the frequency is not supported",
            26 => "the driver has retired it",
            28 => "the board was not found",
            _ => "the driver failed",
        };
        write!(f, "{meaning} (NVML error {})", self.0)
    }
}

#[derive(Debug, Clone, Copy)]
pub enum ClockKind {
    Current,
    Max,
    App,
    DefaultApp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProcessList {
    Compute,
    Graphics,
    Mps,
}

/// A board's memory in bytes. `used` leaves out what the driver reserves.
#[derive(Debug, Clone, Copy)]
pub struct Memory {
    pub used: u64,
    pub reserved: u64,
    pub total: u64,
}

/// A cgroup's hard limit on one board, and what the driver counts against it, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct MemoryLimit {
    pub hard: u64,
    pub used: u64,
}

/// This is `NVML_DEVICE_MEMORY_LIMIT_MAX`.
pub const NO_LIMIT: u64 = u64::MAX;

/// A board's or a process's utilization, in percent.
#[derive(Debug, Clone, Copy, Default)]
pub struct Load {
    pub core: u32,
    pub memory: u32,
}

#[derive(Debug)]
pub struct ProcessLoad {
    pub pid: u32,
    /// The time of the sample, in microseconds on the driver's clock.
    pub time: u64,
    pub load: Load,
}

/// A call that changes something. `None` resets the setting.
#[derive(Debug, Clone, Copy)]
pub enum Command {
    AppClocks(Option<Clocks>),
    GraphicsLock(Option<ClockRange>),
    MemoryLock(Option<u32>),
    PowerLimit(u32),
    Persistence(bool),
    Autoboost(bool),
}

pub trait Library: Sync {
    fn version(&self) -> Result<String>;
    fn count(&self) -> Result<u32>;
    /// Returns the board with this index. A lookup by UUID can fail when any board at all is lost.
    fn gpu(&self, index: u32) -> Result<Box<dyn Gpu + '_>>;
    fn link(&self, a: u32, b: u32) -> Result<Link>;
    fn xids(&self) -> Result<Box<dyn Xids + '_>>;
}

/// One event set for the Xid errors of all boards.
pub trait Xids: Sync {
    fn watch(&self, index: u32) -> Result<()>;
    /// Returns the next error, with the index of the board that the event names, or `TIMEOUT` at once.
    fn next(&self) -> Result<(u32, Xid)>;
}

/// Returns what an `nvmlDeviceGpuRecoveryAction_t` asks for.
pub fn recovery(action: u32) -> Option<Recovery> {
    match action {
        0 => None,
        1 | 4 | 6 => Some(Recovery::Reset),
        2 | 7 => Some(Recovery::Reboot),
        3 => Some(Recovery::Drain),
        _ => Some(Recovery::Other),
    }
}

/// The calls on one board or MIG instance. Power is in mW.
pub trait Gpu {
    fn uuid(&self) -> Result<String>;
    fn name(&self) -> Result<String>;
    fn pci_bus_id(&self) -> Result<String>;
    fn minor(&self) -> Result<u32>;
    fn memory(&self) -> Result<Memory>;
    /// Returns the NUMA node that the board's memory forms. Few boards have one.
    fn memory_node(&self) -> Result<u32>;
    fn recovery_action(&self) -> Result<u32>;
    fn load(&self) -> Result<Load>;
    fn fan(&self) -> Result<u32>;
    fn temperature(&self) -> Result<i32>;
    fn power(&self) -> Result<u32>;
    fn power_limit(&self) -> Result<u32>;
    fn default_power_limit(&self) -> Result<u32>;
    fn power_range(&self) -> Result<(u32, u32)>;
    fn clocks(&self, kind: ClockKind) -> Result<Clocks>;
    fn memory_clocks(&self) -> Result<Vec<u32>>;
    fn graphics_clocks(&self, memory: u32) -> Result<Vec<u32>>;
    fn persistence(&self) -> Result<bool>;
    /// Returns the default auto-boost setting, which outlasts the process that makes it.
    fn autoboost(&self) -> Result<bool>;
    fn mig(&self) -> Result<bool>;
    fn most_instances(&self) -> Result<u32>;
    /// Returns a MIG device, which has a name, a UUID, memory, processes and ids, and no more.
    fn instance(&self, number: u32) -> Result<Box<dyn Gpu + '_>>;
    /// Returns the ids of a MIG device's GPU instance and compute instance.
    fn instance_ids(&self) -> Result<(u32, u32)>;
    /// Returns the pids on the board, each with its bytes of memory where known.
    fn processes(&self, list: ProcessList) -> Result<Vec<(u32, Option<u64>)>>;
    /// Returns the path of the process's program, perhaps with its arguments.
    fn process_name(&self, pid: u32) -> Result<String>;
    fn process_loads(&self, since: u64) -> Result<Vec<ProcessLoad>>;
    fn memory_limit(&self, cgroup: &Path) -> Result<MemoryLimit>;
    /// The soft limit is left at 0. It would guarantee memory, and must be undone before the cgroup goes.
    fn set_memory_limit(&self, cgroup: &Path, hard: u64) -> Result<()>;
    fn run(&mut self, command: Command) -> Result<()>;
}
