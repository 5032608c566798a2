//! Simulated NVIDIA boards. One model serves `gpufs --simulate` and the stand-in
//! `libnvidia-ml.so.1`. Its calls, units and error codes are those of `nvml.h`.
//! `docs/dev/simulator.md` describes the scenario file and recordings.

#![forbid(unsafe_code)]

mod call;
mod device;
mod driver;
mod error;
mod limits;
mod mig;
mod model;
mod programs;
mod recording;
mod scenario;
mod script;
mod settings;
mod xids;

pub use call::{Code, Result, code};
pub use device::{Ancestor, Device, Memory, ProcessList, ProcessLoad, RunningProcess};
pub use driver::Driver;
pub use error::{FileError, OpenError};
pub use model::Pair;
pub use programs::Context;
pub use scenario::Xid;
pub use script::Source;
pub use settings::Limits;
pub use xids::EventSet;
