//! The few NVML calls that `nvml-wrapper` 0.13 lacks or gets wrong.

use std::collections::HashMap;
use std::ffi::{CString, c_char, c_uint};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use ledger::Xid;
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::{
    nvmlDevice_t, nvmlEventData_t, nvmlEventSet_st, nvmlEventTypeXidCriticalError, nvmlMemory_t,
    nvmlProcessInfo_t, nvmlTemperature_t,
};
use parking_lot::Mutex;

use super::gpu::{Code, Memory, MemoryLimit, ProcessList, Result, Xids};

fn symbol<F: Copy, E>(loaded: &std::result::Result<F, E>) -> Result<F> {
    loaded.as_ref().copied().map_err(|_| Code::FUNCTION_NOT_FOUND)
}

fn check(status: c_uint) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(Code(status)) }
}

/// Fetches a list that may grow between one call and the next. `call` is given a count and a
/// buffer of at least that many entries.
fn list<T: Copy>(blank: T, call: impl Fn(&mut c_uint, *mut T) -> c_uint) -> Result<Vec<T>> {
    const LONGEST: c_uint = 1 << 16;
    let mut room = 64;
    while room <= LONGEST {
        // The buffer has twice the room, because some drivers have written larger entries than
        // their header declares.
        let mut entries = vec![blank; 2 * room as usize];
        let mut count = room;
        match check(call(&mut count, entries.as_mut_ptr())) {
            Ok(()) => {
                entries.truncate(count.min(room) as usize);
                return Ok(entries);
            }
            Err(Code::INSUFFICIENT_SIZE) => room = count.max(room).saturating_mul(2),
            Err(code) => return Err(code),
        }
    }
    Err(Code::INSUFFICIENT_SIZE)
}

/// Returns the graphics clocks that go with a memory clock. The wrapper returns zeros for a board
/// with more than 128 steps.
pub fn graphics_clocks(device: &Device<'_>, memory: u32) -> Result<Vec<u32>> {
    let call = symbol(&device.nvml().lib().nvmlDeviceGetSupportedGraphicsClocks)?;
    // SAFETY: the handle lives as long as `device`, and `list` passes room for `count` entries.
    list(0, |count, entries| unsafe { call(device.handle(), memory, count, entries) })
}

/// Returns one of a board's lists of processes. The wrapper uses `_v3` and never retries. Drivers
/// 535.43 to 535.98 changed the layout of `_v3` or dropped it, while `_v2` has kept its own, so
/// `_v3` is only for a library without `_v2`.
pub fn processes(device: &Device<'_>, which: ProcessList) -> Result<Vec<(u32, Option<u64>)>> {
    let lib = device.nvml().lib();
    let (v2, v3) = match which {
        ProcessList::Compute => (
            &lib.nvmlDeviceGetComputeRunningProcesses_v2,
            &lib.nvmlDeviceGetComputeRunningProcesses_v3,
        ),
        ProcessList::Graphics => (
            &lib.nvmlDeviceGetGraphicsRunningProcesses_v2,
            &lib.nvmlDeviceGetGraphicsRunningProcesses_v3,
        ),
        ProcessList::Mps => (
            &lib.nvmlDeviceGetMPSComputeRunningProcesses_v2,
            &lib.nvmlDeviceGetMPSComputeRunningProcesses_v3,
        ),
    };
    let blank =
        nvmlProcessInfo_t { pid: 0, usedGpuMemory: 0, gpuInstanceId: 0, computeInstanceId: 0 };
    let fetch = |loaded| {
        let call: unsafe extern "C" fn(_, *mut c_uint, *mut nvmlProcessInfo_t) -> _ =
            symbol(loaded)?;
        // SAFETY: the handle lives as long as `device`, and `list` passes room for `count` entries.
        list(blank, |count, entries| unsafe { call(device.handle(), count, entries) })
    };
    let entries = match fetch(v2) {
        Err(code) if code.is_unsupported() => fetch(v3),
        answer => answer,
    }?;
    let known = |bytes: u64| (bytes != u64::MAX).then_some(bytes);
    Ok(entries.iter().map(|entry| (entry.pid, known(entry.usedGpuMemory))).collect())
}

pub fn memory_v1(device: &Device<'_>) -> Result<Memory> {
    let call = symbol(&device.nvml().lib().nvmlDeviceGetMemoryInfo)?;
    let mut info = nvmlMemory_t { total: 0, free: 0, used: 0 };
    // SAFETY: the handle lives as long as `device`, and `info` is the structure that the call fills.
    check(unsafe { call(device.handle(), &mut info) })?;
    Ok(Memory { used: info.used, reserved: 0, total: info.total })
}

pub fn temperature(device: &Device<'_>) -> Result<i32> {
    let call = symbol(&device.nvml().lib().nvmlDeviceGetTemperatureV)?;
    let version = size_of::<nvmlTemperature_t>() as c_uint | (1 << 24);
    let mut reading = nvmlTemperature_t { version, sensorType: 0, temperature: 0 };
    // SAFETY: the handle lives as long as `device`, and `reading` states its own size and version.
    check(unsafe { call(device.handle(), &mut reading) })?;
    Ok(reading.temperature)
}

pub fn instance_ids(device: &Device<'_>) -> Result<(u32, u32)> {
    let lib = device.nvml().lib();
    let id = |loaded| {
        let call: unsafe extern "C" fn(_, *mut c_uint) -> _ = symbol(loaded)?;
        let mut id = 0;
        // SAFETY: the handle lives as long as `device`, and the call fills one integer.
        check(unsafe { call(device.handle(), &mut id) }).map(|()| id)
    };
    Ok((id(&lib.nvmlDeviceGetGpuInstanceId)?, id(&lib.nvmlDeviceGetComputeInstanceId)?))
}

/// This is `nvmlSetMemoryLimits_v1_t`.
#[repr(C)]
struct SetLimits {
    name_space: *const c_char,
    soft: u64,
    hard: u64,
}

/// This is `nvmlGetMemoryLimits_v1_t`.
#[repr(C)]
struct GetLimits {
    limits: SetLimits,
    used: u64,
}

/// This is a second handle on the library that the wrapper has loaded, and is never closed.
static LIBRARY: OnceLock<libloading::Library> = OnceLock::new();

/// Call this once the wrapper has loaded that library, or the system's.
pub fn load_newer_calls(path: Option<&Path>) {
    // SAFETY: the library is loaded already, so no initializer runs.
    let library = unsafe { libloading::Library::new(path.unwrap_or("libnvidia-ml.so.1".as_ref())) };
    library.into_iter().for_each(|library| drop(LIBRARY.set(library)));
}

/// Makes one of the two calls on memory limits. Each is given room for the larger structure, which begins
/// as the smaller does.
fn call_with_limits(
    name: &[u8],
    device: &Device<'_>,
    cgroup: &Path,
    hard: u64,
) -> Result<MemoryLimit> {
    let library = LIBRARY.get().ok_or(Code::FUNCTION_NOT_FOUND)?;
    // SAFETY: this is the type that `nvml.h` gives both functions, but for the name of the structure.
    let call = unsafe {
        library.get::<unsafe extern "C" fn(nvmlDevice_t, *mut GetLimits) -> c_uint>(name)
    };
    let call = call.map_err(|_| Code::FUNCTION_NOT_FOUND)?;
    let path = CString::new(cgroup.as_os_str().as_bytes()).map_err(|_| Code::INVALID_ARGUMENT)?;
    let mut both =
        GetLimits { limits: SetLimits { name_space: path.as_ptr(), soft: 0, hard }, used: 0 };
    // SAFETY: the handle lives as long as `device`, and both the structure and its path outlive the call.
    check(unsafe { call(device.handle(), &mut both) })?;
    Ok(MemoryLimit { hard: both.limits.hard, used: both.used })
}

pub fn memory_limit(device: &Device<'_>, cgroup: &Path) -> Result<MemoryLimit> {
    call_with_limits(b"nvmlDeviceGetMemoryLimits_v1", device, cgroup, 0)
}

pub fn set_memory_limit(device: &Device<'_>, cgroup: &Path, hard: u64) -> Result<()> {
    call_with_limits(b"nvmlDeviceSetMemoryLimits_v1", device, cgroup, hard).map(drop)
}

/// The wrapper's event set cannot be shared by threads, is freed when one board refuses to join it,
/// and drops the MIG instance that an event concerns. This one is never freed.
pub struct XidSet<'a> {
    nvml: &'a Nvml,
    /// The pointer never changes, and NVML's calls may be made from any thread.
    set: AtomicPtr<nvmlEventSet_st>,
    /// Maps each board's handle to its index. A board that has fallen off the bus cannot be asked
    /// for its index.
    indexes: Mutex<HashMap<usize, u32>>,
}

impl<'a> XidSet<'a> {
    pub fn create(nvml: &'a Nvml) -> Result<Self> {
        let (call, mut set) = (symbol(&nvml.lib().nvmlEventSetCreate)?, std::ptr::null_mut());
        // SAFETY: the call fills one pointer.
        check(unsafe { call(&mut set) })?;
        Ok(XidSet { nvml, set: AtomicPtr::new(set), indexes: Mutex::default() })
    }
}

impl Xids for XidSet<'_> {
    fn watch(&self, index: u32) -> Result<()> {
        let call = symbol(&self.nvml.lib().nvmlDeviceRegisterEvents)?;
        let (device, set) = (self.nvml.device_by_index(index)?, self.set.load(Ordering::Relaxed));
        // SAFETY: the handle is used only while the library is loaded.
        let handle = unsafe { device.handle() };
        self.indexes.lock().insert(handle.addr(), index);
        // SAFETY: both the handle and the set live as long as the library.
        check(unsafe { call(handle, nvmlEventTypeXidCriticalError.into(), set) })
    }

    fn next(&self) -> Result<(u32, Xid)> {
        let call = symbol(&self.nvml.lib().nvmlEventSetWait_v2)?;
        let mut event = nvmlEventData_t {
            device: std::ptr::null_mut(),
            eventType: 0,
            eventData: 0,
            gpuInstanceId: c_uint::MAX,
            computeInstanceId: c_uint::MAX,
        };
        // SAFETY: the set lives as long as the library, and `event` is the structure that the call fills.
        check(unsafe { call(self.set.load(Ordering::Relaxed), &mut event, 0) })?;
        let index = self.indexes.lock().get(&event.device.addr()).copied();
        let gpu_instance = Some(event.gpuInstanceId).filter(|id| *id != c_uint::MAX);
        Ok((index.ok_or(Code::NOT_FOUND)?, Xid { code: event.eventData, gpu_instance }))
    }
}
