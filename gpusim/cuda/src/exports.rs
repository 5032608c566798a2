//! The C interface. A device's handle is its ordinal, and its context's is one more.

use std::env;
use std::ffi::{c_int, c_uint};
use std::sync::{LazyLock, Mutex};

use crate::devices::{self, Visible};

const INVALID_VALUE: c_int = 1;
const OUT_OF_MEMORY: c_int = 2;
const NO_DEVICE: c_int = 100;
/// A context takes this many MiB.
const CONTEXT: u64 = 300;

/// The devices, and which of them is current.
static STATE: LazyLock<Mutex<(Vec<Visible>, usize)>> = LazyLock::new(|| {
    let variable =
        || env::var_os("CUDA_VISIBLE_DEVICES").map(|it| it.to_string_lossy().into_owned());
    let before = variable();
    inject();
    let variable = if devices::ignores("injection") { before } else { variable() };
    Mutex::new((devices::visible(variable.as_deref()).unwrap_or_default(), 0))
});

/// A library that is missing is passed over in silence.
fn inject() -> Option<c_int> {
    // SAFETY: CUDA too runs whatever the variable names, and takes this function to have this type.
    unsafe {
        let library = libloading::Library::new(env::var_os("CUDA_INJECTION64_PATH")?).ok()?;
        let library = Box::leak(Box::new(library));
        Some(library.get::<extern "C" fn() -> c_int>(b"InitializeInjection").ok()?())
    }
}

fn with<T>(act: impl FnOnce(&mut Vec<Visible>, &mut usize) -> T) -> T {
    let (devices, current) = &mut *STATE.lock().unwrap_or_else(|it| it.into_inner());
    act(devices, current)
}

/// Changes what the process has on a device, by default the current one.
fn change(device: Option<c_int>, edit: impl FnOnce(&mut gpusim::Context)) -> c_int {
    with(|devices, current| {
        let Some(device) = devices.get_mut(device.map_or(*current, |it| it as usize)) else {
            return INVALID_VALUE;
        };
        let mut changed = device.clone();
        edit(&mut changed.context);
        if !changed.is_within_limits() {
            return OUT_OF_MEMORY;
        }
        *device = changed;
        if device.record() { 0 } else { INVALID_VALUE }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: c_uint) -> c_int {
    if with(|devices, _| devices.is_empty()) { NO_DEVICE } else { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: &mut c_int) -> c_int {
    *count = with(|devices, _| devices.len() as c_int);
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: &mut c_int, ordinal: c_int) -> c_int {
    *device = ordinal;
    with(|devices, _| devices.get(ordinal as usize).map_or(INVALID_VALUE, |_| 0))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid(uuid: &mut [u8; 16], device: c_int) -> c_int {
    let text = with(|devices, _| Some(devices.get(device as usize)?.uuid[4..].replace('-', "")));
    let number = text.and_then(|digits| u128::from_str_radix(&digits, 16).ok());
    number.map(|number| *uuid = number.to_be_bytes()).map_or(INVALID_VALUE, |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: &mut usize, device: c_int) -> c_int {
    *context = device as usize + 1;
    change(Some(device), |it| it.memory = it.memory.max(CONTEXT))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: usize) -> c_int {
    with(|_, current| *current = context.wrapping_sub(1));
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(_address: &mut u64, bytes: usize) -> c_int {
    change(None, |it| it.memory += (bytes as u64).div_ceil(1 << 20))
}

/// From the first kernel on, the board has a load. No argument is read.
#[unsafe(no_mangle)]
extern "C" fn cuLaunchKernel() -> c_int {
    change(None, |it| it.utilization = 80)
}
