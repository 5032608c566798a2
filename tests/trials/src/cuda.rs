//! Starting CUDA, as far as the steering library can tell.

use std::ffi::c_int;
use std::io::{self, Read};
use std::os::fd::AsFd;

pub const LIBRARY: &str = "/usr/lib/gpulock/libgpulock_cuda.so";

/// Calls the library as CUDA does, and returns what it has written to standard error.
pub fn start() -> String {
    let (mut reader, writer) = io::pipe().unwrap();
    let stderr = io::stderr().as_fd().try_clone_to_owned().unwrap();
    nix::unistd::dup2_stderr(writer).unwrap();
    // SAFETY: the library is ours, and the function has this type.
    unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(LIBRARY).unwrap()));
        library.get::<extern "C" fn() -> c_int>(b"InitializeInjection").unwrap()();
    }
    nix::unistd::dup2_stderr(stderr).unwrap();
    let mut said = String::new();
    reader.read_to_string(&mut said).unwrap();
    said
}
