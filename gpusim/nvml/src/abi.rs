//! The layouts of `nvml.h`, and its ways of returning values through pointers.

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gpusim::{Limits, Result, code};

unsafe extern "C" {
    pub safe fn geteuid() -> c_uint;
}

/// A pointer that the C caller passed for a result. Rust code cannot make one, so each comes with
/// the promise of `nvml.h`: it is null, or points to as many `T` as the call's other arguments say.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    pub fn put(&self, value: T) -> Result<()> {
        self.put_all(1, [value])
    }

    fn put_all(&self, room: usize, values: impl IntoIterator<Item = T>) -> Result<()> {
        if self.0.is_null() {
            return Err(code::INVALID_ARGUMENT);
        }
        for (offset, value) in values.into_iter().take(room).enumerate() {
            // SAFETY: the pointer is not null, and the caller said that it has room for `room` values.
            unsafe { self.0.add(offset).write(value) };
        }
        Ok(())
    }

    /// Returns the first field, which the caller has filled in: a count, or a structure's version.
    pub fn leading(&self) -> Result<c_uint>
    where
        T: Leading,
    {
        // SAFETY: the pointer is null or valid, and `Leading` says that a `T` begins with a `c_uint`.
        unsafe { self.0.cast::<c_uint>().as_ref() }.copied().ok_or(code::INVALID_ARGUMENT)
    }

    /// Writes a list and its length. If `count` gives too little room, it is told how much is needed.
    pub fn put_list(&self, count: &Out<c_uint>, values: Vec<T>) -> Result<()> {
        let room = count.leading()? as usize;
        count.put(values.len() as c_uint)?;
        match values.len() {
            0 => Ok(()),
            needed if needed > room => Err(code::INSUFFICIENT_SIZE),
            _ => self.put_all(room, values),
        }
    }
}

impl Out<FieldValue> {
    /// Has `answer` fill in each entry. The C caller has filled in which field each entry asks for.
    pub fn answer_each(&self, count: usize, answer: impl FnMut(&mut FieldValue)) -> Result<()> {
        if self.0.is_null() {
            return Err(code::INVALID_ARGUMENT);
        }
        // SAFETY: the pointer is not null, and the caller said that it has `count` entries, all
        // plain numbers.
        unsafe { std::slice::from_raw_parts_mut(self.0, count) }.iter_mut().for_each(answer);
        Ok(())
    }
}

#[repr(C)]
pub struct SetLimits {
    name_space: *const c_char,
    soft: u64,
    hard: u64,
}

#[repr(C)]
pub struct GetLimits {
    limits: SetLimits,
    used: u64,
}

impl SetLimits {
    fn cgroup(&self) -> Result<PathBuf> {
        let path =
            Some(self.name_space).filter(|it| !it.is_null()).ok_or(code::INVALID_ARGUMENT)?;
        // SAFETY: only a C caller makes this structure, and has put a C string here.
        Ok(OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()).into())
    }
}

impl Out<SetLimits> {
    pub fn request(&self) -> Result<(PathBuf, Limits)> {
        // SAFETY: the pointer is null, or points to a structure that the caller has filled in.
        let asked = unsafe { self.0.as_ref() }.ok_or(code::INVALID_ARGUMENT)?;
        Ok((asked.cgroup()?, Limits { soft: asked.soft, hard: asked.hard }))
    }
}

impl Out<GetLimits> {
    /// Has `read` give the limits and the use of the cgroup that the C caller has named.
    pub fn answer(&self, read: impl FnOnce(&Path) -> Result<(Limits, u64)>) -> Result<()> {
        // SAFETY: the pointer is null, or points to a structure whose path is filled in. The rest is plain numbers.
        let asked = unsafe { self.0.as_mut() }.ok_or(code::INVALID_ARGUMENT)?;
        let (Limits { soft, hard }, used) = read(&asked.limits.cgroup()?)?;
        (asked.limits.soft, asked.limits.hard, asked.used) = (soft, hard, used);
        Ok(())
    }
}

impl Out<c_char> {
    pub fn put_text(&self, room: c_uint, text: &str) -> Result<()> {
        if text.len() >= room as usize {
            return Err(code::INSUFFICIENT_SIZE);
        }
        self.put_all(room as usize, text.bytes().chain([0]).map(|byte| byte as c_char))
    }
}

/// A `repr(C)` type whose first field is a `c_uint`.
pub trait Leading {}
impl Leading for c_uint {}
impl Leading for MemoryV2 {}
impl Leading for TemperatureV1 {}

/// Returns a structure's version, as `NVML_STRUCT_VERSION` makes it.
pub const fn version<T>(number: c_uint) -> c_uint {
    size_of::<T>() as c_uint | (number << 24)
}

/// Returns the text as a C string, cut if need be to leave room for its NUL.
pub fn text<const N: usize>(text: &str) -> [c_char; N] {
    std::array::from_fn(|i| *text.as_bytes().get(i).filter(|_| i + 1 < N).unwrap_or(&0) as c_char)
}

#[repr(C)]
pub struct PciInfo {
    pub bus_id_legacy: [c_char; 16],
    pub domain: c_uint,
    pub bus: c_uint,
    pub device: c_uint,
    pub pci_device_id: c_uint,
    pub pci_subsystem_id: c_uint,
    pub bus_id: [c_char; 32],
}

#[repr(C)]
pub struct MemoryV1 {
    pub total: u64,
    pub free: u64,
    pub used: u64,
}

#[repr(C)]
pub struct MemoryV2 {
    pub version: c_uint,
    pub total: u64,
    pub reserved: u64,
    pub free: u64,
    pub used: u64,
}

#[repr(C)]
pub struct Utilization {
    pub gpu: c_uint,
    pub memory: c_uint,
}

#[repr(C)]
pub struct TemperatureV1 {
    pub version: c_uint,
    pub sensor: c_uint,
    pub temperature: c_int,
}

#[repr(C)]
pub struct ProcessInfoV2 {
    pub pid: c_uint,
    pub used_gpu_memory: u64,
    pub gpu_instance_id: c_uint,
    pub compute_instance_id: c_uint,
}

#[repr(C)]
pub struct ProcessUtilizationSample {
    pub pid: c_uint,
    pub time_stamp: u64,
    pub sm_util: c_uint,
    pub mem_util: c_uint,
    pub enc_util: c_uint,
    pub dec_util: c_uint,
}

#[repr(C)]
pub struct EventData {
    pub device: usize,
    pub event_type: u64,
    pub event_data: u64,
    pub gpu_instance_id: c_uint,
    pub compute_instance_id: c_uint,
}

/// An `nvmlValueType_t`.
pub const UNSIGNED_INT: c_uint = 1;

#[repr(C)]
pub struct FieldValue {
    pub field_id: c_uint,
    pub scope_id: c_uint,
    pub timestamp: i64,
    pub latency: i64,
    pub value_type: c_uint,
    pub status: c_uint,
    /// A union of eight bytes, whose `unsigned int` comes first.
    pub value: [c_uint; 2],
}
