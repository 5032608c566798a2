//! gpusim's boards behind a few calls of CUDA's driver interface, to be loaded as `libcuda.so.1`.
//! `docs/dev/simulator.md` lists its variables. It shares no code with the steering that it is there to test.

#![allow(non_snake_case)]

mod devices;
#[allow(unsafe_code)]
mod exports;
