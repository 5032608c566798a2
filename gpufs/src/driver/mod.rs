//! The driver edge. NVML can hang for good and is not fork-safe, so it runs in a child process.
//!
//! `supervisor` and `link` are the daemon's side, and `wire` what the two say. The rest runs in the child.

mod child;
mod commands;
mod gpu;
mod link;
mod mig;
pub mod nodes;
mod nvml;
#[allow(unsafe_code)]
mod nvml_raw;
mod sample;
mod settings;
mod simulated;
mod supervisor;
pub mod wire;
mod worker;

use std::path::PathBuf;

pub use child::run as run_child;
pub use link::Link;
pub use supervisor::{Listener, supervise};

/// Where the boards come from.
#[derive(Debug, Clone)]
pub enum Backend {
    /// The named library, or the system's.
    Nvml(Option<PathBuf>),
    Simulated(gpusim::Source),
}
