//! The real driver, through `nvml-wrapper`.

use std::path::Path;

use common::status::{ClockRange, Clocks, Link};
use ledger::DriverError;
use nvml_wrapper::enum_wrappers::device::{
    Clock, P2pCapabilitiesIndex, P2pStatus, TemperatureSensor, TopologyLevel,
};
use nvml_wrapper::enums::device::{GpuLockedClocksSetting, SampleValue};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION;
use nvml_wrapper::{Device, Nvml};

use super::gpu::{
    ClockKind, Code, Command, Gpu, Library, Load, Memory, MemoryLimit, ProcessList, ProcessLoad,
    Result, Xids,
};
use super::nvml_raw as raw;

impl From<NvmlError> for Code {
    fn from(error: NvmlError) -> Code {
        match error {
            NvmlError::FailedToLoadSymbol(_) => Code::FUNCTION_NOT_FOUND,
            other => Code(other.into()),
        }
    }
}

pub fn open(path: Option<&Path>) -> std::result::Result<Nvml, DriverError> {
    let mut builder = Nvml::builder();
    if let Some(path) = path {
        builder.lib_path(path.as_os_str());
    }
    builder.init().inspect(|_| raw::load_newer_calls(path)).map_err(|error| match error {
        NvmlError::LibloadingError(why) => DriverError(format!("NVML cannot be loaded ({why})")),
        other => Code::from(other).into(),
    })
}

impl Library for Nvml {
    fn version(&self) -> Result<String> {
        Ok(self.sys_driver_version()?)
    }

    fn count(&self) -> Result<u32> {
        Ok(self.device_count()?)
    }

    fn gpu(&self, index: u32) -> Result<Box<dyn Gpu + '_>> {
        Ok(Box::new(NvmlGpu(self.device_by_index(index)?)))
    }

    fn link(&self, a: u32, b: u32) -> Result<Link> {
        use TopologyLevel::{HostBridge, Internal, Multiple, Node, Single, System};
        let (a, b) = (self.device_by_index(a)?, self.device_by_index(b)?);
        // This also holds for boards that are joined through an NVSwitch.
        if matches!(a.p2p_status(&b, P2pCapabilitiesIndex::NvLink), Ok(P2pStatus::Ok)) {
            return Ok(Link::Nvlink);
        }
        Ok(match a.topology_common_ancestor(b)? {
            Internal | Single => Link::Switch,
            Multiple | HostBridge | Node => Link::Node,
            System => Link::System,
        })
    }

    fn xids(&self) -> Result<Box<dyn Xids + '_>> {
        Ok(Box::new(raw::XidSet::create(self)?))
    }
}

struct NvmlGpu<'a>(Device<'a>);

impl Gpu for NvmlGpu<'_> {
    fn uuid(&self) -> Result<String> {
        Ok(self.0.uuid()?)
    }

    fn name(&self) -> Result<String> {
        Ok(self.0.name()?)
    }

    fn pci_bus_id(&self) -> Result<String> {
        Ok(self.0.pci_info()?.bus_id)
    }

    fn minor(&self) -> Result<u32> {
        Ok(self.0.minor_number()?)
    }

    fn memory(&self) -> Result<Memory> {
        // The wrapper asks for version 2. Version 1 counts reserved memory as used, which alone
        // can pass 5%, so it serves only drivers that have nothing else.
        match self.0.memory_info().map_err(Code::from) {
            Err(Code::FUNCTION_NOT_FOUND) => raw::memory_v1(&self.0),
            answer => answer.map(|info| Memory {
                used: info.used,
                reserved: info.reserved,
                total: info.total,
            }),
        }
    }

    fn memory_node(&self) -> Result<u32> {
        Ok(self.0.numa_node_id()?)
    }

    fn recovery_action(&self) -> Result<u32> {
        let mut fields =
            self.0.field_values_for(&[FieldId(NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)])?;
        match fields.pop().ok_or(Code::NOT_SUPPORTED)??.value? {
            SampleValue::U32(action) => Ok(action),
            SampleValue::U64(action) => Ok(action as u32),
            _ => Err(Code::NOT_SUPPORTED),
        }
    }

    fn load(&self) -> Result<Load> {
        let rates = self.0.utilization_rates()?;
        Ok(Load { core: rates.gpu, memory: rates.memory })
    }

    fn fan(&self) -> Result<u32> {
        Ok(self.0.fan_speed(0)?)
    }

    fn temperature(&self) -> Result<i32> {
        // This call is due to go in NVML 14, and drivers 535 and 550 lack its successor.
        match self.0.temperature(TemperatureSensor::Gpu).map_err(Code::from) {
            Err(code) if code.is_unsupported() => raw::temperature(&self.0),
            answer => answer.map(u32::cast_signed),
        }
    }

    fn power(&self) -> Result<u32> {
        Ok(self.0.power_usage()?)
    }

    fn power_limit(&self) -> Result<u32> {
        Ok(self.0.power_management_limit()?)
    }

    fn default_power_limit(&self) -> Result<u32> {
        Ok(self.0.power_management_limit_default()?)
    }

    fn power_range(&self) -> Result<(u32, u32)> {
        let range = self.0.power_management_limit_constraints()?;
        Ok((range.min_limit, range.max_limit))
    }

    fn clocks(&self, kind: ClockKind) -> Result<Clocks> {
        let read = |clock| match kind {
            ClockKind::Current => self.0.clock_info(clock),
            ClockKind::Max => self.0.max_clock_info(clock),
            ClockKind::App => self.0.applications_clock(clock),
            ClockKind::DefaultApp => self.0.default_applications_clock(clock),
        };
        Ok(Clocks { memory: read(Clock::Memory)?, graphics: read(Clock::Graphics)? })
    }

    fn memory_clocks(&self) -> Result<Vec<u32>> {
        Ok(self.0.supported_memory_clocks()?)
    }

    fn graphics_clocks(&self, memory: u32) -> Result<Vec<u32>> {
        raw::graphics_clocks(&self.0, memory)
    }

    fn persistence(&self) -> Result<bool> {
        Ok(self.0.is_in_persistent_mode()?)
    }

    fn autoboost(&self) -> Result<bool> {
        Ok(self.0.auto_boosted_clocks_enabled()?.is_enabled_default)
    }

    fn mig(&self) -> Result<bool> {
        Ok(self.0.mig_mode()?.current != 0)
    }

    fn most_instances(&self) -> Result<u32> {
        Ok(self.0.mig_device_count()?)
    }

    fn instance(&self, number: u32) -> Result<Box<dyn Gpu + '_>> {
        Ok(Box::new(NvmlGpu(self.0.mig_device_by_index(number)?)))
    }

    fn instance_ids(&self) -> Result<(u32, u32)> {
        raw::instance_ids(&self.0)
    }

    fn processes(&self, list: ProcessList) -> Result<Vec<(u32, Option<u64>)>> {
        raw::processes(&self.0, list)
    }

    fn process_name(&self, pid: u32) -> Result<String> {
        Ok(self.0.nvml().sys_process_name(pid, 256)?)
    }

    fn process_loads(&self, since: u64) -> Result<Vec<ProcessLoad>> {
        let samples = self.0.process_utilization_stats(since)?.into_iter().map(|sample| {
            let load = Load { core: sample.sm_util, memory: sample.mem_util };
            ProcessLoad { pid: sample.pid, time: sample.timestamp, load }
        });
        Ok(samples.collect())
    }

    fn memory_limit(&self, cgroup: &Path) -> Result<MemoryLimit> {
        raw::memory_limit(&self.0, cgroup)
    }

    fn set_memory_limit(&self, cgroup: &Path, hard: u64) -> Result<()> {
        raw::set_memory_limit(&self.0, cgroup, hard)
    }

    fn run(&mut self, command: Command) -> Result<()> {
        let device = &mut self.0;
        Ok(match command {
            Command::AppClocks(Some(to)) => device.set_applications_clocks(to.memory, to.graphics),
            Command::AppClocks(None) => device.reset_applications_clocks(),
            Command::GraphicsLock(Some(ClockRange { min, max })) => {
                device.set_gpu_locked_clocks(GpuLockedClocksSetting::Numeric {
                    min_clock_mhz: min,
                    max_clock_mhz: max,
                })
            }
            Command::GraphicsLock(None) => device.reset_gpu_locked_clocks(),
            Command::MemoryLock(Some(clock)) => device.set_mem_locked_clocks(clock, clock),
            Command::MemoryLock(None) => device.reset_mem_locked_clocks(),
            Command::PowerLimit(milliwatts) => device.set_power_management_limit(milliwatts),
            Command::Persistence(on) => device.set_persistent(on),
            Command::Autoboost(on) => device.set_auto_boosted_clocks_default(on),
        }?)
    }
}
