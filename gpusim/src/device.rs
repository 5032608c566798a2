//! One simulated board: a method for each of NVML's calls.

use crate::call::{Call, Result, code};
use crate::driver::Driver;
use crate::model::{Architecture, Model, Pair, PowerLimits};
use crate::scenario::{Process, ProcessKind, SimulatedBoard};
use crate::settings::Settings;

pub(crate) const MIB: u64 = 1 << 20;
const PAGE: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Device<'a> {
    pub driver: &'a Driver,
    pub(crate) index: u32,
    /// The instance's index, if this is the handle of a MIG device.
    pub(crate) instance: Option<u32>,
}

/// A board's memory in bytes. `used` leaves out `reserved`.
pub struct Memory {
    pub total: u64,
    pub reserved: u64,
    pub used: u64,
}

#[derive(Clone, Copy)]
pub enum ProcessList {
    Compute,
    Graphics,
    Mps,
}

/// The nearest common ancestor of two boards. The values are those of `nvmlGpuTopologyLevel_t`.
pub enum Ancestor {
    Switch = 10,
    Node = 40,
    System = 50,
}

pub struct RunningProcess {
    pub pid: u32,
    pub bytes: Option<u64>,
}

pub struct ProcessLoad {
    pub pid: u32,
    pub core: u32,
    pub memory: u32,
}

fn supported(condition: bool) -> Result<()> {
    if condition { Ok(()) } else { Err(code::NOT_SUPPORTED) }
}

fn valid(condition: bool) -> Result<()> {
    if condition { Ok(()) } else { Err(code::INVALID_ARGUMENT) }
}

fn power_limits(model: &Model) -> Result<PowerLimits> {
    model.power_limits.ok_or(code::NOT_SUPPORTED)
}

/// Returns the bytes that the processes take. Each takes some even where the driver does not say
/// how much.
pub(crate) fn bytes_of<'a>(processes: impl Iterator<Item = &'a Process>) -> u64 {
    let bytes = |process: &Process| process.memory.map_or(PAGE, |mib| mib.saturating_mul(MIB));
    processes.map(bytes).fold(0, u64::saturating_add)
}

/// The calls that read a board.
impl Driver {
    pub fn device(&self, index: u32) -> Result<Device<'_>> {
        self.enter(Some((index, Call::GetHandleByIndex)))?;
        Ok(self.handle(index))
    }

    /// Returns the board behind a handle that was given out earlier.
    pub fn handle(&self, index: u32) -> Device<'_> {
        Device { driver: self, index, instance: None }
    }
}

impl Device<'_> {
    /// Answers a call that takes only a whole board.
    pub(crate) fn get<T>(
        &self,
        call: Call,
        answer: impl FnOnce(&SimulatedBoard, &Model) -> Result<T>,
    ) -> Result<T> {
        let scenario = self.driver.enter(Some((self.index, call)))?;
        valid(self.instance.is_none())?;
        let board = &scenario.boards[self.index as usize];
        answer(board, &board.model)
    }

    pub(crate) fn uuid_of(&self, board: &SimulatedBoard) -> String {
        let made_up = || format!("GPU-51300000-0000-4000-8000-{:012x}", self.index);
        board.uuid.clone().unwrap_or_else(made_up)
    }

    fn settings(&self, board: &SimulatedBoard) -> Settings {
        self.driver.store.lock().get(&self.uuid_of(board)).unwrap_or(board.recorded.settings)
    }

    fn power_limit_of(&self, board: &SimulatedBoard) -> Result<u32> {
        let default = || Ok(power_limits(&board.model)?.default);
        self.settings(board).milliwatts.map_or_else(default, Ok)
    }

    pub fn name(&self) -> Result<String> {
        if self.instance.is_some() {
            return self.instance_name();
        }
        self.get(Call::GetName, |b, model| Ok(b.name.as_deref().unwrap_or(&model.name).into()))
    }

    pub fn uuid(&self) -> Result<String> {
        if self.instance.is_some() {
            return self.instance_uuid();
        }
        self.get(Call::GetUUID, |board, _| Ok(self.uuid_of(board)))
    }

    pub fn index(&self) -> Result<u32> {
        self.get(Call::GetIndex, |_, _| Ok(self.index))
    }

    pub fn compute_capability(&self) -> Result<(u32, u32)> {
        self.get(Call::GetCudaComputeCapability, |_, model| {
            Ok(match model.architecture {
                Architecture::Maxwell => (5, 2),
                Architecture::Pascal => (6, 1),
                Architecture::Volta => (7, 0),
                Architecture::Turing => (7, 5),
                Architecture::Ampere => (8, if model.mig { 0 } else { 6 }),
                Architecture::Ada => (8, 9),
                Architecture::Hopper => (9, 0),
                Architecture::Blackwell => (12, 1),
            })
        })
    }

    /// Returns the PCI bus, and the whole address.
    pub fn pci(&self) -> Result<(u32, String)> {
        self.get(Call::GetPciInfo, |board, _| {
            let bus = board.bus.map_or(self.index + 1, u32::from);
            let address = board.recorded.pci_bus_id.clone();
            let address = address.unwrap_or_else(|| format!("00000000:{bus:02X}:00.0"));
            let named = address.split(':').nth(1).and_then(|it| u32::from_str_radix(it, 16).ok());
            Ok((named.unwrap_or(bus), address))
        })
    }

    pub fn minor(&self) -> Result<u32> {
        self.get(Call::GetMinorNumber, |board, _| Ok(board.minor.unwrap_or(self.index)))
    }

    pub fn memory(&self) -> Result<Memory> {
        if self.instance.is_some() {
            return self.instance_memory();
        }
        self.get(Call::GetMemoryInfo, |board, model| {
            let (total, reserved) = model.memory.ok_or(code::NOT_SUPPORTED)?;
            let bytes = |mib: u64| mib.saturating_mul(MIB);
            let summed = || bytes(board.memory_used).saturating_add(bytes_of(board.running()));
            let used = board.recorded.memory_used.map_or_else(summed, bytes);
            let (total, reserved) = (bytes(total), bytes(reserved.min(total)));
            Ok(Memory { total, reserved, used: used.min(total - reserved) })
        })
    }

    /// Returns the utilization of the core and of the memory, in percent.
    pub fn utilization(&self) -> Result<(u32, u32)> {
        self.get(Call::GetUtilizationRates, |board, _| {
            supported(!board.mig)?;
            Ok((board.load(), board.memory_utilization.unwrap_or(board.load() / 2)))
        })
    }

    /// A board has one fan or none. An H200 under driver 580 calls the number of a fan that it lacks invalid.
    pub fn fan_at(&self, number: u32) -> Result<u32> {
        match self.fan() {
            Ok(_) if number > 0 => Err(code::INVALID_ARGUMENT),
            Err(code::NOT_SUPPORTED) => Err(code::INVALID_ARGUMENT),
            answer => answer,
        }
    }

    pub fn fan(&self) -> Result<u32> {
        self.get(Call::GetFanSpeed, |board, model| {
            supported(model.fan).map(|()| board.recorded.fan.unwrap_or(22 + board.load() / 2))
        })
    }

    pub fn temperature(&self) -> Result<u32> {
        self.get(Call::GetTemperature, |b, _| Ok(b.temperature.unwrap_or(34 + b.load() * 2 / 5)))
    }

    /// Returns the power drawn, in mW like the limits.
    pub fn power(&self) -> Result<u32> {
        self.get(Call::GetPowerUsage, |board, _| {
            let idle = 15_250;
            let by_load = || Ok(idle + (self.power_limit_of(board)? - idle) / 100 * board.load());
            board.recorded.power.map_or_else(by_load, Ok)
        })
    }

    pub fn clocks(&self) -> Result<Pair> {
        self.get(Call::GetClockInfo, |board, model| {
            let settings = self.settings(board);
            let unlocked = match board.recorded.clocks {
                Some(recorded) => recorded,
                None if board.load() == 0 => model.idle_clocks?,
                None => {
                    settings.app_clocks.map_or(model.default_app_clocks.or(model.max_clocks), Ok)?
                }
            };
            let within = |clock: u32, lock: Option<(u32, u32)>| {
                lock.map_or(clock, |(min, max)| clock.clamp(min, max))
            };
            Ok(Pair {
                memory: within(unlocked.memory, settings.memory_lock),
                graphics: within(unlocked.graphics, settings.graphics_lock),
            })
        })
    }

    pub fn max_clocks(&self) -> Result<Pair> {
        self.get(Call::GetMaxClockInfo, |_, model| model.max_clocks)
    }

    pub fn app_clocks(&self) -> Result<Pair> {
        self.get(Call::GetApplicationsClock, |board, model| {
            self.settings(board).app_clocks.map_or(model.default_app_clocks, Ok)
        })
    }

    pub fn default_app_clocks(&self) -> Result<Pair> {
        self.get(Call::GetDefaultApplicationsClock, |_, model| model.default_app_clocks)
    }

    pub fn memory_clocks(&self) -> Result<Vec<u32>> {
        self.get(Call::GetSupportedMemoryClocks, |_, model| {
            supported(!model.clock_table.is_empty())?;
            Ok(model.clock_table.iter().map(|(memory, _)| *memory).collect())
        })
    }

    pub fn graphics_clocks(&self, memory: u32) -> Result<Vec<u32>> {
        self.get(Call::GetSupportedGraphicsClocks, |_, model| {
            supported(!model.clock_table.is_empty())?;
            model.graphics_clocks(memory).map(Vec::from).ok_or(code::NOT_FOUND)
        })
    }

    pub fn power_limit(&self) -> Result<u32> {
        self.get(Call::GetPowerManagementLimit, |board, _| self.power_limit_of(board))
    }

    pub fn default_power_limit(&self) -> Result<u32> {
        self.get(Call::GetPowerManagementDefaultLimit, |_, m| Ok(power_limits(m)?.default))
    }

    pub fn power_range(&self) -> Result<(u32, u32)> {
        self.get(Call::GetPowerManagementLimitConstraints, |_, model| {
            power_limits(model).map(|limits| (limits.min, limits.max))
        })
    }

    pub fn persistence(&self) -> Result<bool> {
        self.get(Call::GetPersistenceMode, |board, _| Ok(self.settings(board).persistent))
    }

    pub fn autoboost(&self) -> Result<bool> {
        self.get(Call::GetAutoBoostedClocksEnabled, |board, model| {
            supported(model.autoboost)?;
            Ok(!self.settings(board).autoboost_off)
        })
    }

    pub fn memory_node(&self) -> Result<u32> {
        self.get(Call::GetNumaNodeId, |board, _| board.memory_node.ok_or(code::NOT_SUPPORTED))
    }

    /// Returns field 230, which is the one field that is simulated.
    pub fn recovery_action(&self) -> Result<u32> {
        self.get(Call::GetFieldValues, |board, _| Ok(board.recovery))
    }

    pub fn mig(&self) -> Result<bool> {
        self.get(Call::GetMigMode, |board, model| supported(model.mig).map(|()| board.mig))
    }

    pub fn nvlink_to(&self, other: Device<'_>) -> Result<bool> {
        let group =
            |device: &Device<'_>| device.get(Call::GetP2PStatus, |board, _| Ok(board.nvlink));
        Ok(group(self)?.is_some() && group(self)? == group(&other)?)
    }

    pub fn common_ancestor(&self, other: Device<'_>) -> Result<Ancestor> {
        let place =
            |d: &Device<'_>| d.get(Call::GetTopologyCommonAncestor, |b, _| Ok((b.switch, b.node)));
        Ok(match (place(self)?, place(&other)?) {
            ((Some(ours), _), (Some(theirs), _)) if ours == theirs => Ancestor::Switch,
            ((_, ours), (_, theirs)) if ours == theirs => Ancestor::Node,
            _ => Ancestor::System,
        })
    }

    pub fn processes(&self, list: ProcessList) -> Result<Vec<RunningProcess>> {
        use ProcessKind::{Both, Compute, Graphics, Mps};
        let (call, kinds) = match list {
            ProcessList::Compute => (Call::GetComputeRunningProcesses, &[Compute, Both][..]),
            ProcessList::Graphics => (Call::GetGraphicsRunningProcesses, &[Graphics, Both][..]),
            ProcessList::Mps => (Call::GetMPSComputeRunningProcesses, &[Mps][..]),
        };
        let show = |running: Vec<&Process>| {
            let listed = running.into_iter().filter(|process| kinds.contains(&process.kind));
            let bytes = |mib: u64| mib.saturating_mul(MIB);
            listed
                .map(|p| RunningProcess { pid: p.listed_pid(), bytes: p.memory.map(bytes) })
                .collect()
        };
        match self.instance {
            Some(_) => self.get_instance(call, |it| show(it.running().collect())),
            None => self.get(call, |board, _| Ok(show(board.running().collect()))),
        }
    }

    /// Returns the processes' loads. Only processes that did some work have a sample.
    pub fn process_loads(&self) -> Result<Vec<ProcessLoad>> {
        self.get(Call::GetProcessUtilization, |board, _| {
            supported(!board.mig)?;
            let loads: Vec<_> = (board.running().filter(|process| process.utilization > 0))
                .map(|p| ProcessLoad {
                    pid: p.pid,
                    core: p.utilization,
                    memory: p.memory_utilization,
                })
                .collect();
            if loads.is_empty() { Err(code::NOT_FOUND) } else { Ok(loads) }
        })
    }
}

/// The calls that change a board's settings.
impl Device<'_> {
    fn set(
        &self,
        call: Call,
        arguments: &[u32],
        check: impl FnOnce(&Model) -> Result<()>,
        edit: impl FnOnce(&mut Settings),
    ) -> Result<()> {
        self.get(call, |board, model| {
            check(model)?;
            let arguments: String = arguments.iter().map(|value| format!(" {value}")).collect();
            let mut store = self.driver.store.lock();
            store
                .record(&format!("{} {call:?}{arguments}", self.index))
                .map_err(|_| code::UNKNOWN)?;
            if board.ignores.contains(&call) {
                return Ok(());
            }
            store
                .change(&self.uuid_of(board), board.recorded.settings, edit)
                .map_err(|_| code::UNKNOWN)
        })
    }

    /// Sets the application clocks. `None` resets the setting, here and below.
    pub fn set_app_clocks(&self, clocks: Option<Pair>) -> Result<()> {
        let check = |model: &Model| {
            model.default_app_clocks?;
            valid(clocks.is_none_or(|Pair { memory, graphics }| {
                model.graphics_clocks(memory).is_some_and(|steps| steps.contains(&graphics))
            }))
        };
        let edit = |settings: &mut Settings| settings.app_clocks = clocks;
        match clocks {
            Some(to) => {
                self.set(Call::SetApplicationsClocks, &[to.memory, to.graphics], check, edit)
            }
            None => self.set(Call::ResetApplicationsClocks, &[], check, edit),
        }
    }

    pub fn lock_graphics(&self, range: Option<(u32, u32)>) -> Result<()> {
        let calls = (Call::SetGpuLockedClocks, Call::ResetGpuLockedClocks);
        self.lock(calls, Architecture::Volta, range, |settings| settings.graphics_lock = range)
    }

    pub fn lock_memory(&self, range: Option<(u32, u32)>) -> Result<()> {
        let calls = (Call::SetMemoryLockedClocks, Call::ResetMemoryLockedClocks);
        self.lock(calls, Architecture::Ampere, range, |settings| settings.memory_lock = range)
    }

    fn lock(
        &self,
        (set, reset): (Call, Call),
        earliest: Architecture,
        range: Option<(u32, u32)>,
        edit: impl FnOnce(&mut Settings),
    ) -> Result<()> {
        let check = |model: &Model| {
            supported(model.architecture >= earliest)?;
            valid(range.is_none_or(|(min, max)| min <= max))
        };
        match range {
            Some((min, max)) => self.set(set, &[min, max], check, edit),
            None => self.set(reset, &[], check, edit),
        }
    }

    pub fn set_power_limit(&self, milliwatts: u32) -> Result<()> {
        let check = |model: &Model| {
            let PowerLimits { min, max, .. } = power_limits(model)?;
            valid((min..=max).contains(&milliwatts))
        };
        let edit = |settings: &mut Settings| settings.milliwatts = Some(milliwatts);
        self.set(Call::SetPowerManagementLimit, &[milliwatts], check, edit)
    }

    pub fn set_persistence(&self, on: bool) -> Result<()> {
        self.set(Call::SetPersistenceMode, &[on.into()], |_| Ok(()), |s| s.persistent = on)
    }

    pub fn set_autoboost(&self, on: bool) -> Result<()> {
        let check = |model: &Model| supported(model.autoboost);
        let edit = |settings: &mut Settings| settings.autoboost_off = !on;
        self.set(Call::SetDefaultAutoBoostedClocksEnabled, &[on.into()], check, edit)
    }
}
