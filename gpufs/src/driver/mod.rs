//! The driver edge. NVML can hang for good and is not fork-safe, so it runs in a child process.
//!
//! `supervisor` and `link` are the daemon's side, and `wire` what the two say. The rest runs in the child.

mod child;
#[allow(unsafe_code)]
pub mod cuda;
mod details;
mod gpu;
mod limits;
mod link;
mod mig;
pub mod nodes;
mod nvml;
#[allow(unsafe_code)]
mod nvml_raw;
mod outbox;
mod probe;
mod processes;
mod readings;
mod retry;
mod sample;
mod settings;
mod simulated;
mod supervisor;
pub mod wire;
mod worker;

use std::ffi::OsString;
use std::path::PathBuf;

pub use child::run as run_child;
use ledger::DriverError;
pub use link::Link;
pub use probe::run as probe;
pub use supervisor::{Listener, supervise};

/// Where the boards come from.
#[derive(Debug, Clone)]
pub enum Backend {
    /// The boards are those of the named NVML library, or of the system's.
    Nvml(Option<PathBuf>),
    Simulated(gpusim::Source),
}

impl Backend {
    fn open(&self) -> Result<Box<dyn gpu::Library>, DriverError> {
        match self {
            Backend::Nvml(path) => nvml::open(path.as_deref()).map(|nvml| Box::new(nvml) as _),
            Backend::Simulated(source) => {
                simulated::open(source.clone()).map(|it| Box::new(it) as _)
            }
        }
    }

    /// Returns the options that give another gpufs the same boards.
    pub fn options(&self) -> Vec<OsString> {
        match self {
            Backend::Nvml(None) => Vec::new(),
            Backend::Nvml(Some(path)) => vec!["--nvml-lib".into(), path.into()],
            Backend::Simulated(gpusim::Source::Count(n)) => vec![format!("--simulate={n}").into()],
            Backend::Simulated(gpusim::Source::File(path)) => {
                vec!["--simulate".into(), path.into()]
            }
        }
    }
}
