#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| gpulock_docker::fuzzing::request(bytes));
