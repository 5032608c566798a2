//! The boundary with the program: the entry point, and its environment.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{panic, ptr};

unsafe extern "C" {
    static mut environ: *mut *mut c_char;
}

// SAFETY: CUDA looks this name up in this library alone.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    // The library has its own copy of the standard library, so this silences no other code.
    panic::set_hook(Box::new(|_| {}));
    let _ = panic::catch_unwind(crate::steer);
    1
}

/// Gives the program a new environment in one step. `setenv` may free the old one under another thread
/// that is reading it, so that is left as it is.
pub fn set_variables(variables: &[(&str, String)]) {
    // SAFETY: `environ` is an aligned pointer that lives as long as the process.
    let current = unsafe { AtomicPtr::from_ptr(&raw mut environ) };
    let (mut next, mut entries) = (current.load(Ordering::Acquire), Vec::new());
    // SAFETY: it is null, or an array of C strings that ends with a null.
    while let Some(entry) = unsafe { next.as_ref() }.copied().filter(|entry| !entry.is_null()) {
        // SAFETY: as above, and this is not the array's last element.
        let (text, after) = unsafe { (CStr::from_ptr(entry).to_bytes(), next.add(1)) };
        let name = text.split(|byte| *byte == b'=').next();
        entries.extend(variables.iter().all(|it| Some(it.0.as_bytes()) != name).then_some(entry));
        next = after;
    }
    let new = variables.iter().flat_map(|(name, value)| CString::new(format!("{name}={value}")));
    entries.extend(new.map(CString::into_raw).chain([ptr::null_mut()]));
    current.store(entries.leak().as_mut_ptr(), Ordering::Release);
}
