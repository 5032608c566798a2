//! The records of Slurm's jobs. The prolog writes one and the epilog removes it, whether or not the
//! daemon is running, so the daemon misses neither.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Uid, protocol};

/// A record is one line in the form of the socket protocol, and so has its version.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlurmJob {
    pub id: u64,
    pub user: Uid,
    /// Slurm numbers only the boards of its `gres.conf`, from 0, in the order of their device files.
    pub numbers: Vec<usize>,
    /// With `AutoDetect=nvml` it goes by the order of the PCI bus instead.
    #[serde(default)]
    pub by_bus: bool,
}

/// Returns the directory of the records, in which each is named by its job's id.
pub fn directory(runtime_dir: &Path) -> PathBuf {
    runtime_dir.join("slurm")
}

/// Returns the jobs in the order of their ids. A record that is still being written is left out.
pub fn read_all(directory: &Path) -> Vec<SlurmJob> {
    let files = fs::read_dir(directory).into_iter().flatten().flatten();
    let read = |file: fs::DirEntry| protocol::decode(&fs::read(file.path()).ok()?).ok();
    let mut jobs: Vec<SlurmJob> = files.filter_map(read).collect();
    jobs.sort_by_key(|job| job.id);
    jobs
}
