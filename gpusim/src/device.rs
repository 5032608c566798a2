//! One simulated board: a method for each of NVML's calls.

use crate::call::{Call, Result, code};
use crate::driver::Driver;
use crate::model::{Architecture, Model, Pair, Watts};
use crate::scenario::{Board, Process, ProcessKind};
use crate::settings::Settings;

pub(crate) const MIB: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub struct Device<'a> {
    pub(crate) driver: &'a Driver,
    pub(crate) index: u32,
    /// For the handle of a MIG device.
    pub(crate) instance: Option<u32>,
}

/// In bytes. `used` leaves out `reserved`.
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

/// With its `nvmlGpuTopologyLevel_t`.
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

fn watts(model: &Model) -> Result<Watts> {
    model.watts.ok_or(code::NOT_SUPPORTED)
}

/// Reading.
impl Device<'_> {
    /// For a call that takes only a whole board.
    pub(crate) fn get<T>(
        &self,
        call: Call,
        answer: impl FnOnce(&Board, &Model) -> Result<T>,
    ) -> Result<T> {
        let scenario = self.driver.enter(Some((self.index, call)))?;
        valid(self.instance.is_none())?;
        let board = &scenario.boards[self.index as usize];
        answer(board, board.model.model())
    }

    fn uuid_of(&self, board: &Board) -> String {
        let made_up = || format!("GPU-51300000-0000-4000-8000-{:012x}", self.index);
        board.uuid.clone().unwrap_or_else(made_up)
    }

    fn settings(&self, board: &Board) -> Settings {
        self.driver.store.lock().get(&self.uuid_of(board))
    }

    pub fn name(&self) -> Result<String> {
        if self.instance.is_some() {
            return self.instance_name();
        }
        self.get(Call::GetName, |b, model| Ok(b.name.as_deref().unwrap_or(model.name).into()))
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
                Architecture::Turing => (7, 5),
                Architecture::Ampere => (8, if model.mig { 0 } else { 6 }),
                Architecture::Ada => (8, 9),
                Architecture::Blackwell => (12, 1),
            })
        })
    }

    /// The PCI bus, and the whole address.
    pub fn pci(&self) -> Result<(u32, String)> {
        let bus = self.get(Call::GetPciInfo, |b, _| Ok(b.bus.map_or(self.index + 1, u32::from)))?;
        Ok((bus, format!("00000000:{bus:02X}:00.0")))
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
            let listed = board.running().filter_map(|process| process.memory);
            let used = listed.fold(board.memory_used, u64::saturating_add).min(total - reserved);
            Ok(Memory { total: total * MIB, reserved: reserved * MIB, used: used * MIB })
        })
    }

    /// Core and memory, in percent.
    pub fn utilization(&self) -> Result<(u32, u32)> {
        self.get(Call::GetUtilizationRates, |board, _| {
            supported(!board.mig)?;
            Ok((board.load(), board.memory_utilization.unwrap_or(board.load() / 2)))
        })
    }

    pub fn fan(&self) -> Result<u32> {
        self.get(Call::GetFanSpeed, |b, model| supported(model.fan).map(|()| 22 + b.load() / 2))
    }

    pub fn temperature(&self) -> Result<u32> {
        self.get(Call::GetTemperature, |b, _| Ok(b.temperature.unwrap_or(34 + b.load() * 2 / 5)))
    }

    /// In mW, like the limits.
    pub fn power(&self) -> Result<u32> {
        self.get(Call::GetPowerUsage, |board, model| {
            let limit = self.settings(board).milliwatts.unwrap_or(watts(model)?.default * 1000);
            let idle = 15_250;
            Ok(idle + (limit - idle) / 100 * board.load())
        })
    }

    pub fn clocks(&self) -> Result<Pair> {
        self.get(Call::GetClockInfo, |board, model| {
            let settings = self.settings(board);
            let (lowest, highest, _) = model.graphics_clocks;
            let fastest = *model.memory_clocks.first().ok_or(code::NOT_SUPPORTED)?;
            let unlocked = if board.load() == 0 {
                Pair { memory: *model.memory_clocks.last().unwrap_or(&fastest), graphics: lowest }
            } else {
                let boost = Pair { memory: fastest, graphics: highest };
                settings.app_clocks.or(model.default_app_clocks.ok()).unwrap_or(boost)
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
        self.get(Call::GetMaxClockInfo, |_, model| {
            let memory = *model.memory_clocks.first().ok_or(code::NOT_SUPPORTED)?;
            Ok(Pair { memory, graphics: model.graphics_clocks.1 })
        })
    }

    pub fn app_clocks(&self) -> Result<Pair> {
        self.get(Call::GetApplicationsClock, |board, model| {
            Ok(self.settings(board).app_clocks.unwrap_or(model.default_app_clocks?))
        })
    }

    pub fn default_app_clocks(&self) -> Result<Pair> {
        self.get(Call::GetDefaultApplicationsClock, |_, model| model.default_app_clocks)
    }

    pub fn memory_clocks(&self) -> Result<Vec<u32>> {
        self.get(Call::GetSupportedMemoryClocks, |_, model| {
            supported(!model.memory_clocks.is_empty()).map(|()| model.memory_clocks.to_vec())
        })
    }

    pub fn graphics_clocks(&self, memory: u32) -> Result<Vec<u32>> {
        self.get(Call::GetSupportedGraphicsClocks, |_, model| {
            supported(!model.memory_clocks.is_empty())?;
            let listed = model.memory_clocks.contains(&memory);
            listed.then(|| model.graphics_steps()).ok_or(code::NOT_FOUND)
        })
    }

    pub fn power_limit(&self) -> Result<u32> {
        self.get(Call::GetPowerManagementLimit, |board, model| {
            Ok(self.settings(board).milliwatts.unwrap_or(watts(model)?.default * 1000))
        })
    }

    pub fn default_power_limit(&self) -> Result<u32> {
        self.get(Call::GetPowerManagementDefaultLimit, |_, m| Ok(watts(m)?.default * 1000))
    }

    pub fn power_range(&self) -> Result<(u32, u32)> {
        self.get(Call::GetPowerManagementLimitConstraints, |_, model| {
            watts(model).map(|watts| (watts.min * 1000, watts.max * 1000))
        })
    }

    pub fn persistence(&self) -> Result<bool> {
        self.get(Call::GetPersistenceMode, |board, _| Ok(self.settings(board).persistent))
    }

    pub fn autoboost(&self) -> Result<bool> {
        self.get(Call::GetAutoBoostedClocksEnabled, |board, model| {
            supported(model.architecture <= Architecture::Maxwell)?;
            Ok(!self.settings(board).autoboost_off)
        })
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
            listed.map(|p| RunningProcess { pid: p.pid, bytes: p.memory.map(bytes) }).collect()
        };
        match self.instance {
            Some(_) => self.get_instance(call, |it| show(it.running().collect())),
            None => self.get(call, |board, _| Ok(show(board.running().collect()))),
        }
    }

    /// Only processes that did some work have a sample.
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

/// Setting.
impl Device<'_> {
    fn set(
        &self,
        call: Call,
        arguments: &[u32],
        check: impl FnOnce(&Model) -> Result<()>,
        edit: impl FnOnce(&mut Settings),
    ) -> Result<()> {
        const UNKNOWN: u32 = 999;
        self.get(call, |board, model| {
            check(model)?;
            let arguments: String = arguments.iter().map(|value| format!(" {value}")).collect();
            let mut store = self.driver.store.lock();
            store.record(&format!("{} {call:?}{arguments}", self.index)).map_err(|_| UNKNOWN)?;
            if board.ignores.contains(&call) {
                return Ok(());
            }
            store.change(&self.uuid_of(board), edit).map_err(|_| UNKNOWN)
        })
    }

    /// `None` resets, here and below.
    pub fn set_app_clocks(&self, clocks: Option<Pair>) -> Result<()> {
        let check = |model: &Model| {
            model.default_app_clocks?;
            valid(clocks.is_none_or(|Pair { memory, graphics }| {
                model.memory_clocks.contains(&memory) && model.graphics_steps().contains(&graphics)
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
        self.lock(calls, Architecture::Turing, range, |settings| settings.graphics_lock = range)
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
            let Watts { min, max, .. } = watts(model)?;
            valid((min * 1000..=max * 1000).contains(&milliwatts))
        };
        let edit = |settings: &mut Settings| settings.milliwatts = Some(milliwatts);
        self.set(Call::SetPowerManagementLimit, &[milliwatts], check, edit)
    }

    pub fn set_persistence(&self, on: bool) -> Result<()> {
        self.set(Call::SetPersistenceMode, &[on.into()], |_| Ok(()), |s| s.persistent = on)
    }

    pub fn set_autoboost(&self, on: bool) -> Result<()> {
        let check = |model: &Model| supported(model.architecture <= Architecture::Maxwell);
        let edit = |settings: &mut Settings| settings.autoboost_off = !on;
        self.set(Call::SetDefaultAutoBoostedClocksEnabled, &[on.into()], check, edit)
    }
}
