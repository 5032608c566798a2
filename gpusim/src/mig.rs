//! MIG devices. Their handles answer only a few of a board's calls.

use crate::call::{Call, Result, code};
use crate::device::{Device, MIB, Memory, bytes_of};
use crate::scenario::{Instance, Process, SimulatedBoard};

/// An A100 has at most this many instances.
const MAX_INSTANCES: u32 = 7;

pub(crate) struct Found<'a> {
    board: &'a SimulatedBoard,
    instance: &'a Instance,
    gpu_instance: u32,
}

impl<'a> Found<'a> {
    pub fn running(&self) -> impl Iterator<Item = &'a Process> {
        self.instance.processes.iter().filter(|process| process.is_listed())
    }
}

impl<'a> Device<'a> {
    pub fn most_instances(&self) -> Result<u32> {
        self.get(Call::GetMaxMigDeviceCount, |board, _| {
            Ok(if board.mig { MAX_INSTANCES } else { 0 })
        })
    }

    pub fn instance(&self, index: u32) -> Result<Device<'a>> {
        self.get(Call::GetMigDeviceHandleByIndex, |board, model| {
            match board.instances().find(|(own, _)| *own == index) {
                _ if !model.mig => Err(code::NOT_SUPPORTED),
                _ if index >= MAX_INSTANCES => Err(code::INVALID_ARGUMENT),
                Some(_) => Ok(self.instance_handle(Some(index))),
                None => Err(code::NOT_FOUND),
            }
        })
    }

    /// Returns the MIG device behind a handle that was given out earlier, or with `None` the whole
    /// board.
    pub fn instance_handle(self, instance: Option<u32>) -> Self {
        Device { instance, ..self }
    }

    pub fn gpu_instance(&self) -> Result<u32> {
        self.get_instance(Call::GetGpuInstanceId, |it| it.gpu_instance)
    }

    pub fn compute_instance(&self) -> Result<u32> {
        self.get_instance(Call::GetComputeInstanceId, |it| it.instance.compute_instance)
    }

    pub(crate) fn get_instance<T>(
        &self,
        call: Call,
        answer: impl FnOnce(Found<'_>) -> T,
    ) -> Result<T> {
        let scenario = self.driver.enter(Some((self.index, call)))?;
        let board = &scenario.boards[self.index as usize];
        let found = board.instances().find(|(index, _)| Some(*index) == self.instance);
        let (index, instance) = found.ok_or(code::INVALID_ARGUMENT)?;
        Ok(answer(Found {
            board,
            instance,
            gpu_instance: instance.gpu_instance.unwrap_or(index + 1),
        }))
    }

    pub(crate) fn instance_name(&self) -> Result<String> {
        self.get_instance(Call::GetName, |Found { board, instance, .. }| {
            let whole = board.name.as_deref().unwrap_or(&board.model.name);
            format!("{whole} MIG {}", instance.profile.name)
        })
    }

    /// Returns the instance's UUID. The same profile in the same place has the same UUID again.
    pub(crate) fn instance_uuid(&self) -> Result<String> {
        self.get_instance(Call::GetUUID, |Found { instance, gpu_instance, .. }| {
            let (size, compute) = (instance.profile.gigabytes, instance.compute_instance);
            format!(
                "MIG-51300000-{size:04}-4000-8000-{:04x}{gpu_instance:04x}{compute:04x}",
                self.index
            )
        })
    }

    pub(crate) fn instance_memory(&self) -> Result<Memory> {
        self.get_instance(Call::GetMemoryInfo, |it| {
            let nominal = (u64::from(it.instance.profile.gigabytes) * 1024).saturating_sub(512);
            let (total, used) = match it.instance.recorded_memory {
                Some((total, used)) => (total.saturating_mul(MIB), used.saturating_mul(MIB)),
                None => (nominal * MIB, bytes_of(it.running())),
            };
            Memory { total, reserved: 0, used: used.min(total) }
        })
    }
}
