//! gpusim's boards, for `--simulate`.

use std::path::Path;

use common::status::{Clocks, Link};
use gpusim::{Ancestor, Device, Driver, EventSet, Pair};
use ledger::DriverError;
use ledger::Xid;
use parking_lot::Mutex;

use super::gpu::{
    ClockKind, Code, Command, Gpu, Library, Load, Memory, MemoryLimit, ProcessList, ProcessLoad,
    Result, Xids,
};

impl From<gpusim::Code> for Code {
    fn from(code: gpusim::Code) -> Code {
        Code(code)
    }
}

pub fn open(source: gpusim::Source) -> std::result::Result<Driver, DriverError> {
    let driver = Driver::open(source, None).map_err(|why| DriverError(why.to_string()))?;
    driver.init().map_err(Code)?;
    Ok(driver)
}

impl Library for Driver {
    fn version(&self) -> Result<String> {
        Ok(Driver::version(self)?)
    }

    fn count(&self) -> Result<u32> {
        Ok(Driver::count(self)?)
    }

    fn gpu(&self, index: u32) -> Result<Box<dyn Gpu + '_>> {
        Ok(Box::new(SimulatedGpu(self.device(index)?)))
    }

    fn link(&self, a: u32, b: u32) -> Result<Link> {
        let (a, b) = (self.device(a)?, self.device(b)?);
        Ok(match a.common_ancestor(b)? {
            _ if a.nvlink_to(b)? => Link::Nvlink,
            Ancestor::Switch => Link::Switch,
            Ancestor::Node => Link::Node,
            Ancestor::System => Link::System,
        })
    }

    fn xids(&self) -> Result<Box<dyn Xids + '_>> {
        Ok(Box::new(XidSet(self, Mutex::default())))
    }
}

struct XidSet<'a>(&'a Driver, Mutex<EventSet>);

impl Xids for XidSet<'_> {
    fn watch(&self, index: u32) -> Result<()> {
        Ok(self.0.device(index)?.register_xids(&self.1)?)
    }

    fn next(&self) -> Result<(u32, Xid)> {
        let (index, gpusim::Xid { code, gpu_instance }) = self.1.lock().next(self.0)?;
        Ok((index, Xid { code, gpu_instance }))
    }
}

struct SimulatedGpu<'a>(Device<'a>);

impl Gpu for SimulatedGpu<'_> {
    fn uuid(&self) -> Result<String> {
        Ok(self.0.uuid()?)
    }

    fn name(&self) -> Result<String> {
        Ok(self.0.name()? + " (simulated)")
    }

    fn pci_bus_id(&self) -> Result<String> {
        Ok(self.0.pci()?.1)
    }

    fn minor(&self) -> Result<u32> {
        Ok(self.0.minor()?)
    }

    fn memory(&self) -> Result<Memory> {
        let gpusim::Memory { used, reserved, total } = self.0.memory()?;
        Ok(Memory { used, reserved, total })
    }

    fn memory_node(&self) -> Result<u32> {
        Ok(self.0.memory_node()?)
    }

    fn recovery_action(&self) -> Result<u32> {
        Ok(self.0.recovery_action()?)
    }

    fn load(&self) -> Result<Load> {
        let (core, memory) = self.0.utilization()?;
        Ok(Load { core, memory })
    }

    fn fan(&self) -> Result<u32> {
        Ok(self.0.fan_at(0)?)
    }

    fn temperature(&self) -> Result<i32> {
        Ok(self.0.temperature()?.cast_signed())
    }

    fn power(&self) -> Result<u32> {
        Ok(self.0.power()?)
    }

    fn power_limit(&self) -> Result<u32> {
        Ok(self.0.power_limit()?)
    }

    fn default_power_limit(&self) -> Result<u32> {
        Ok(self.0.default_power_limit()?)
    }

    fn power_range(&self) -> Result<(u32, u32)> {
        Ok(self.0.power_range()?)
    }

    fn clocks(&self, kind: ClockKind) -> Result<Clocks> {
        let Pair { memory, graphics } = match kind {
            ClockKind::Current => self.0.clocks(),
            ClockKind::Max => self.0.max_clocks(),
            ClockKind::App => self.0.app_clocks(),
            ClockKind::DefaultApp => self.0.default_app_clocks(),
        }?;
        Ok(Clocks { memory, graphics })
    }

    fn memory_clocks(&self) -> Result<Vec<u32>> {
        Ok(self.0.memory_clocks()?)
    }

    fn graphics_clocks(&self, memory: u32) -> Result<Vec<u32>> {
        Ok(self.0.graphics_clocks(memory)?)
    }

    fn persistence(&self) -> Result<bool> {
        Ok(self.0.persistence()?)
    }

    fn autoboost(&self) -> Result<bool> {
        Ok(self.0.autoboost()?)
    }

    fn mig(&self) -> Result<bool> {
        Ok(self.0.mig()?)
    }

    fn most_instances(&self) -> Result<u32> {
        Ok(self.0.most_instances()?)
    }

    fn instance(&self, number: u32) -> Result<Box<dyn Gpu + '_>> {
        Ok(Box::new(SimulatedGpu(self.0.instance(number)?)))
    }

    fn instance_ids(&self) -> Result<(u32, u32)> {
        Ok((self.0.gpu_instance()?, self.0.compute_instance()?))
    }

    fn processes(&self, list: ProcessList) -> Result<Vec<(u32, Option<u64>)>> {
        let listed = self.0.processes(match list {
            ProcessList::Compute => gpusim::ProcessList::Compute,
            ProcessList::Graphics => gpusim::ProcessList::Graphics,
            ProcessList::Mps => gpusim::ProcessList::Mps,
        })?;
        Ok(listed.into_iter().map(|process| (process.pid, process.bytes)).collect())
    }

    fn process_name(&self, pid: u32) -> Result<String> {
        Ok(self.0.driver.process_name(pid)?)
    }

    fn process_loads(&self, since: u64) -> Result<Vec<ProcessLoad>> {
        let samples = self.0.process_loads()?.into_iter().map(|sample| {
            let load = Load { core: sample.core, memory: sample.memory };
            ProcessLoad { pid: sample.pid, time: since + 1, load }
        });
        Ok(samples.collect())
    }

    fn memory_limit(&self, cgroup: &Path) -> Result<MemoryLimit> {
        let (gpusim::Limits { hard, .. }, used) = self.0.memory_limits(cgroup)?;
        Ok(MemoryLimit { hard, used })
    }

    fn set_memory_limit(&self, cgroup: &Path, hard: u64) -> Result<()> {
        Ok(self.0.set_memory_limits(cgroup, gpusim::Limits { soft: 0, hard })?)
    }

    fn run(&mut self, command: Command) -> Result<()> {
        let pair = |Clocks { memory, graphics }| Pair { memory, graphics };
        Ok(match command {
            Command::AppClocks(clocks) => self.0.set_app_clocks(clocks.map(pair)),
            Command::GraphicsLock(range) => self.0.lock_graphics(range.map(|r| (r.min, r.max))),
            Command::MemoryLock(clock) => self.0.lock_memory(clock.map(|clock| (clock, clock))),
            Command::PowerLimit(milliwatts) => self.0.set_power_limit(milliwatts),
            Command::Persistence(on) => self.0.set_persistence(on),
            Command::Autoboost(on) => self.0.set_autoboost(on),
        }?)
    }
}
