//! The exported functions. Their names are `nvml.h`'s, which nothing else in a process defines.

use std::ffi::{c_char, c_uint};
use std::time::SystemTime;

use gpusim::{Device, Driver, Memory, Pair, ProcessList, Result, code};

use crate::abi::{self, Out};
use crate::{event_sets, library};

/// An `nvmlDevice_t`, opaque to the caller: the index plus one and, above that, a MIG device's
/// index plus one.
type Handle = usize;
const INSTANCE_SHIFT: u32 = 16;
const XID_EVENTS: u64 = 8;
const RECOVERY_ACTION_FIELD: c_uint = 230;

fn board_of(driver: &Driver, handle: Handle) -> Result<Device<'_>> {
    let index = u32::from(handle as u16).checked_sub(1).ok_or(code::INVALID_ARGUMENT)?;
    Ok(driver.handle(index).instance_handle(((handle >> INSTANCE_SHIFT) as u32).checked_sub(1)))
}

fn status(call: impl FnOnce() -> Result<()>) -> c_uint {
    call().err().unwrap_or(0)
}

/// Defines functions that take no board. The body sees the driver under the name before the colon.
macro_rules! system {
    ($driver:ident: $($name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> c_uint {
            status(|| {
                let $driver = library::driver(stringify!($name))?;
                $body
            })
        }
    )*};
}

/// Defines functions whose first argument is a board.
macro_rules! device {
    ($device:ident: $($name:ident($($argument:ident: $type:ty),*) $body:block)*) => {
        system! { driver: $($name(handle: Handle $(, $argument: $type)*) {
            let $device = board_of(&driver, handle)?;
            $body
        })*}
    };
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> c_uint {
    status(library::init)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInitWithFlags(_flags: c_uint) -> c_uint {
    status(library::init)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> c_uint {
    status(library::shutdown)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(result: c_uint) -> *const c_char {
    let text = match result {
        0 => c"Success",
        code::UNINITIALIZED => c"Uninitialized",
        code::INVALID_ARGUMENT => c"Invalid Argument",
        code::NOT_SUPPORTED => c"Not Supported",
        code::NO_PERMISSION => c"Insufficient Permissions",
        code::NOT_FOUND => c"Not Found",
        code::INSUFFICIENT_SIZE => c"Insufficient Size",
        code::DRIVER_NOT_LOADED => c"Driver Not Loaded",
        code::FUNCTION_NOT_FOUND => c"Function Not Found",
        code::GPU_IS_LOST => c"GPU is lost",
        code::RESET_REQUIRED => c"GPU requires reset",
        code::LIB_RM_VERSION_MISMATCH => c"Driver/library version mismatch",
        code::DEPRECATED => c"Requested functionality has been deprecated",
        _ => c"Unknown Error",
    };
    text.as_ptr()
}

system! { driver:
    nvmlSystemGetDriverVersion(out: Out<c_char>, room: c_uint) {
        out.put_text(room, &driver.version()?)
    }
    nvmlSystemGetProcessName(pid: c_uint, out: Out<c_char>, room: c_uint) {
        let name = driver.process_name(pid)?;
        let fits = |end: &usize| name.is_char_boundary(*end);
        let end = (0..=name.len().min((room as usize).saturating_sub(1))).rfind(fits);
        out.put_text(room, &name[..end.unwrap_or(0)])
    }
    nvmlDeviceGetCount_v2(out: Out<c_uint>) { out.put(driver.count()?) }
    nvmlDeviceGetHandleByIndex_v2(index: c_uint, out: Out<Handle>) {
        driver.device(index)?;
        out.put(index as Handle + 1)
    }
    nvmlDeviceGetTopologyCommonAncestor(a: Handle, b: Handle, out: Out<c_uint>) {
        let (a, b) = (board_of(&driver, a)?, board_of(&driver, b)?);
        out.put(a.common_ancestor(b)? as c_uint)
    }
    nvmlDeviceGetP2PStatus(a: Handle, b: Handle, capability: c_uint, out: Out<c_uint>) {
        let (nvlink, ok, not_supported) = (2, 0, 5);
        let joined = board_of(&driver, a)?.nvlink_to(board_of(&driver, b)?)?;
        out.put(if joined || capability != nvlink { ok } else { not_supported })
    }
    nvmlDeviceGetMigDeviceHandleByIndex(board: Handle, index: c_uint, out: Out<Handle>) {
        board_of(&driver, board)?.instance(index)?;
        out.put(board | (index as Handle + 1) << INSTANCE_SHIFT)
    }

    nvmlEventSetCreate(out: Out<usize>) { driver.init().and_then(|()| out.put(event_sets::create())) }
    nvmlEventSetFree(set: usize) { drop(driver); event_sets::free(set) }
    nvmlEventSetWait_v2(set: usize, out: Out<abi::EventData>, milliseconds: c_uint) {
        let (index, xid) = event_sets::wait(&driver, set, milliseconds)?;
        out.put(abi::EventData {
            device: index as Handle + 1,
            event_type: XID_EVENTS,
            event_data: xid.code,
            gpu_instance_id: xid.gpu_instance.unwrap_or(c_uint::MAX),
            compute_instance_id: c_uint::MAX,
        })
    }
}

device! { board:
    nvmlDeviceGetName(out: Out<c_char>, room: c_uint) { out.put_text(room, &board.name()?) }
    nvmlDeviceGetUUID(out: Out<c_char>, room: c_uint) { out.put_text(room, &board.uuid()?) }
    nvmlDeviceGetIndex(out: Out<c_uint>) { out.put(board.index()?) }
    nvmlDeviceGetCudaComputeCapability(major: Out<c_uint>, minor: Out<c_uint>) {
        let capability = board.compute_capability()?;
        major.put(capability.0).and(minor.put(capability.1))
    }
    nvmlDeviceGetMinorNumber(out: Out<c_uint>) { out.put(board.minor()?) }
    nvmlDeviceGetPciInfo_v3(out: Out<abi::PciInfo>) { out.put(pci_info(board)?) }

    nvmlDeviceGetMemoryInfo(out: Out<abi::MemoryV1>) {
        let Memory { total, reserved, used } = board.memory()?;
        out.put(abi::MemoryV1 { total, free: total - reserved - used, used: used + reserved })
    }
    nvmlDeviceGetMemoryInfo_v2(out: Out<abi::MemoryV2>) {
        let version = versioned(&out, 2)?;
        let Memory { total, reserved, used } = board.memory()?;
        out.put(abi::MemoryV2 { version, total, reserved, free: total - reserved - used, used })
    }
    nvmlDeviceGetUtilizationRates(out: Out<abi::Utilization>) {
        let (gpu, memory) = board.utilization()?;
        out.put(abi::Utilization { gpu, memory })
    }
    nvmlDeviceGetFanSpeed(out: Out<c_uint>) { out.put(board.fan()?) }
    nvmlDeviceGetFanSpeed_v2(fan: c_uint, out: Out<c_uint>) { out.put(board.fan_at(fan)?) }
    nvmlDeviceGetTemperature(sensor: c_uint, out: Out<c_uint>) {
        first(sensor).and_then(|()| out.put(board.temperature()?))
    }
    nvmlDeviceGetTemperatureV(out: Out<abi::TemperatureV1>) {
        let version = versioned(&out, 1)?;
        out.put(abi::TemperatureV1 { version, sensor: 0, temperature: board.temperature()? as i32 })
    }

    nvmlDeviceGetPowerUsage(out: Out<c_uint>) { out.put(board.power()?) }
    nvmlDeviceGetPowerManagementLimit(out: Out<c_uint>) { out.put(board.power_limit()?) }
    nvmlDeviceGetPowerManagementDefaultLimit(out: Out<c_uint>) {
        out.put(board.default_power_limit()?)
    }
    nvmlDeviceGetPowerManagementLimitConstraints(min: Out<c_uint>, max: Out<c_uint>) {
        let range = board.power_range()?;
        min.put(range.0).and(max.put(range.1))
    }

    nvmlDeviceGetClockInfo(kind: c_uint, out: Out<c_uint>) { out.put(clock(board.clocks()?, kind)?) }
    nvmlDeviceGetMaxClockInfo(kind: c_uint, out: Out<c_uint>) {
        out.put(clock(board.max_clocks()?, kind)?)
    }
    nvmlDeviceGetApplicationsClock(kind: c_uint, out: Out<c_uint>) {
        out.put(clock(board.app_clocks()?, kind)?)
    }
    nvmlDeviceGetDefaultApplicationsClock(kind: c_uint, out: Out<c_uint>) {
        out.put(clock(board.default_app_clocks()?, kind)?)
    }
    nvmlDeviceGetSupportedMemoryClocks(count: Out<c_uint>, out: Out<c_uint>) {
        out.put_list(&count, board.memory_clocks()?)
    }
    nvmlDeviceGetSupportedGraphicsClocks(memory: c_uint, count: Out<c_uint>, out: Out<c_uint>) {
        out.put_list(&count, board.graphics_clocks(memory)?)
    }

    nvmlDeviceGetPersistenceMode(out: Out<c_uint>) { out.put(board.persistence()?.into()) }
    nvmlDeviceGetAutoBoostedClocksEnabled(now: Out<c_uint>, default: Out<c_uint>) {
        let on = board.autoboost()?.into();
        now.put(on).and(default.put(on))
    }
    nvmlDeviceGetNumaNodeId(out: Out<c_uint>) { out.put(board.memory_node()?) }
    nvmlDeviceGetFieldValues(count: c_uint, fields: Out<abi::FieldValue>) {
        let action = board.recovery_action()?;
        fields.answer_each(count as usize, |field| {
            let known = field.field_id == RECOVERY_ACTION_FIELD;
            field.status = if known { 0 } else { code::NOT_SUPPORTED };
            (field.value_type, field.value) = (abi::UNSIGNED_INT, [action, 0]);
        })
    }
    nvmlDeviceGetMigMode(current: Out<c_uint>, pending: Out<c_uint>) {
        let on = board.mig()?.into();
        current.put(on).and(pending.put(on))
    }

    nvmlDeviceGetMaxMigDeviceCount(out: Out<c_uint>) { out.put(board.most_instances()?) }
    nvmlDeviceGetGpuInstanceId(out: Out<c_uint>) { out.put(board.gpu_instance()?) }
    nvmlDeviceGetComputeInstanceId(out: Out<c_uint>) { out.put(board.compute_instance()?) }
    nvmlDeviceRegisterEvents(types: u64, set: usize) {
        if types != XID_EVENTS {
            return Err(code::NOT_SUPPORTED);
        }
        board.register_xids(&*event_sets::find(set)?)
    }

    nvmlDeviceGetComputeRunningProcesses_v2(count: Out<c_uint>, out: Out<abi::ProcessInfoV2>) {
        out.put_list(&count, processes(board, ProcessList::Compute)?)
    }
    nvmlDeviceGetComputeRunningProcesses_v3(count: Out<c_uint>, out: Out<abi::ProcessInfoV2>) {
        out.put_list(&count, processes(board, ProcessList::Compute)?)
    }
    nvmlDeviceGetGraphicsRunningProcesses_v2(count: Out<c_uint>, out: Out<abi::ProcessInfoV2>) {
        out.put_list(&count, processes(board, ProcessList::Graphics)?)
    }
    nvmlDeviceGetGraphicsRunningProcesses_v3(count: Out<c_uint>, out: Out<abi::ProcessInfoV2>) {
        out.put_list(&count, processes(board, ProcessList::Graphics)?)
    }
    nvmlDeviceGetMPSComputeRunningProcesses_v2(count: Out<c_uint>, out: Out<abi::ProcessInfoV2>) {
        out.put_list(&count, processes(board, ProcessList::Mps)?)
    }
    nvmlDeviceGetMPSComputeRunningProcesses_v3(count: Out<c_uint>, out: Out<abi::ProcessInfoV2>) {
        out.put_list(&count, processes(board, ProcessList::Mps)?)
    }
    nvmlDeviceGetProcessUtilization(
        out: Out<abi::ProcessUtilizationSample>, count: Out<c_uint>, since: u64
    ) {
        out.put_list(&count, process_samples(board, since)?)
    }

    nvmlDeviceSetApplicationsClocks(memory: c_uint, graphics: c_uint) {
        as_root(board)?.set_app_clocks(Some(Pair { memory, graphics }))
    }
    nvmlDeviceResetApplicationsClocks() { as_root(board)?.set_app_clocks(None) }
    nvmlDeviceSetGpuLockedClocks(min: c_uint, max: c_uint) {
        as_root(board)?.lock_graphics(Some((min, max)))
    }
    nvmlDeviceResetGpuLockedClocks() { as_root(board)?.lock_graphics(None) }
    nvmlDeviceSetMemoryLockedClocks(min: c_uint, max: c_uint) {
        as_root(board)?.lock_memory(Some((min, max)))
    }
    nvmlDeviceResetMemoryLockedClocks() { as_root(board)?.lock_memory(None) }
    nvmlDeviceSetPowerManagementLimit(milliwatts: c_uint) {
        as_root(board)?.set_power_limit(milliwatts)
    }
    nvmlDeviceSetMemoryLimits_v1(limits: Out<abi::SetLimits>) {
        let (cgroup, limits) = limits.request()?;
        as_root(board)?.set_memory_limits(&cgroup, limits)
    }
    nvmlDeviceGetMemoryLimits_v1(limits: Out<abi::GetLimits>) {
        limits.answer(|cgroup| board.memory_limits(cgroup))
    }
    nvmlDeviceSetPersistenceMode(mode: c_uint) { as_root(board)?.set_persistence(enabled(mode)?) }
    nvmlDeviceSetDefaultAutoBoostedClocksEnabled(mode: c_uint, _flags: c_uint) {
        as_root(board)?.set_autoboost(enabled(mode)?)
    }
}

fn as_root(board: Device<'_>) -> Result<Device<'_>> {
    if abi::geteuid() == 0 { Ok(board) } else { Err(code::NO_PERMISSION) }
}

/// Accepts only index 0, since each board has one sensor.
fn first(index: c_uint) -> Result<()> {
    if index == 0 { Ok(()) } else { Err(code::INVALID_ARGUMENT) }
}

fn enabled(state: c_uint) -> Result<bool> {
    if state <= 1 { Ok(state == 1) } else { Err(code::INVALID_ARGUMENT) }
}

fn versioned<T: abi::Leading>(out: &Out<T>, number: c_uint) -> Result<c_uint> {
    let version = abi::version::<T>(number);
    if out.leading()? == version { Ok(version) } else { Err(code::ARGUMENT_VERSION_MISMATCH) }
}

/// Returns the clock of this kind. `nvmlClockType_t` runs graphics, SM, memory, video.
fn clock(pair: Pair, kind: c_uint) -> Result<c_uint> {
    match kind {
        0 | 1 => Ok(pair.graphics),
        2 => Ok(pair.memory),
        3 => Err(code::NOT_SUPPORTED),
        _ => Err(code::INVALID_ARGUMENT),
    }
}

fn pci_info(board: Device<'_>) -> Result<abi::PciInfo> {
    const NVIDIA: c_uint = 0x10de;
    let (bus, address) = board.pci()?;
    Ok(abi::PciInfo {
        bus_id_legacy: abi::text(address.get(4..).unwrap_or_default()),
        domain: 0,
        bus,
        device: 0,
        pci_device_id: NVIDIA,
        pci_subsystem_id: NVIDIA,
        bus_id: abi::text(&address),
    })
}

fn processes(board: Device<'_>, list: ProcessList) -> Result<Vec<abi::ProcessInfoV2>> {
    let listed = board.processes(list)?.into_iter().map(|process| abi::ProcessInfoV2 {
        pid: process.pid,
        used_gpu_memory: process.bytes.unwrap_or(u64::MAX),
        gpu_instance_id: c_uint::MAX,
        compute_instance_id: c_uint::MAX,
    });
    Ok(listed.collect())
}

fn process_samples(board: Device<'_>, since: u64) -> Result<Vec<abi::ProcessUtilizationSample>> {
    let loads = board.process_loads()?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
    if now <= since {
        return Err(code::NOT_FOUND);
    }
    let samples = loads.into_iter().map(|load| abi::ProcessUtilizationSample {
        pid: load.pid,
        time_stamp: now,
        sm_util: load.core,
        mem_util: load.memory,
        enc_util: 0,
        dec_util: 0,
    });
    Ok(samples.collect())
}
