//! gpusim's boards behind NVML's C interface, to be loaded as `libnvidia-ml.so.1`.
//!
//! `GPUSIM_SCENARIO` is a count of boards, a scenario file or a recording. `GPUSIM_STATE` may name a
//! directory in which several clients share their settings, and `GPUSIM_TRACE` a file for each call.

#![allow(non_snake_case)]

#[allow(unsafe_code)]
mod abi;
mod event_sets;
#[allow(unsafe_code)]
mod exports;
mod library;
