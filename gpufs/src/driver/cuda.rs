//! Asking CUDA itself which boards a process sees, for `gpulock doctor`. This makes no context.

use std::ffi::{c_int, c_uint};

use libloading::Library;

const NO_DEVICE: c_int = 100;

/// Returns the digits of each board's UUID.
pub fn visible_boards() -> Result<Vec<String>, String> {
    let check = |status| if status == 0 { Ok(()) } else { Err(format!("CUDA error {status}")) };
    let missing = |error: libloading::Error| error.to_string();
    // SAFETY: this is the driver's own library, and each function has the type that `cuda.h` gives it.
    unsafe {
        // CUDA's threads outlive the call.
        let cuda = Box::leak(Box::new(Library::new("libcuda.so.1").map_err(missing)?));
        let init = cuda.get::<extern "C" fn(c_uint) -> c_int>(b"cuInit").map_err(missing)?;
        let get = cuda.get::<extern "C" fn(&mut c_int, c_int) -> c_int>(b"cuDeviceGet");
        let uuid = cuda.get::<extern "C" fn(&mut [u8; 16], c_int) -> c_int>(b"cuDeviceGetUuid");
        let (get, uuid) = (get.map_err(missing)?, uuid.map_err(missing)?);
        match init(0) {
            NO_DEVICE => return Ok(Vec::new()),
            status => check(status)?,
        }
        let (mut device, mut bytes, mut all) = (0, [0; 16], Vec::new());
        while get(&mut device, all.len() as c_int) == 0 {
            check(uuid(&mut bytes, device))?;
            all.push(format!("{:032x}", u128::from_be_bytes(bytes)));
        }
        Ok(all)
    }
}
