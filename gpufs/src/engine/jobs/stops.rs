//! Why tasks are being stopped, until their ends are on the disk.
//!
//! The ledger forgets a job once it has gone. A daemon that died before the record was stored would leave the
//! next to take the SIGTERM for a failure, and so retry a cancelled task, or not run a preempted one again.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use ledger::{RequestId, StopReason};

/// Each entry is a symbolic link, which needs no room on a full tmpfs.
pub struct Stops(PathBuf);

impl Stops {
    pub fn new(runtime_dir: &Path) -> Stops {
        Stops(runtime_dir.join("stops"))
    }

    fn path(&self, RequestId { user, token }: RequestId) -> PathBuf {
        self.0.join(format!("{user}-{token}"))
    }

    /// The first reason stands. A job is stopped even if this fails.
    pub fn note(&self, id: RequestId, why: StopReason) {
        let _ = fs::create_dir_all(&self.0);
        let _ = serde_json::to_string(&why).map(|why| symlink(why, self.path(id)));
    }

    pub fn why(&self, id: RequestId) -> Option<StopReason> {
        serde_json::from_str(fs::read_link(self.path(id)).ok()?.to_str()?).ok()
    }

    pub fn forget(&self, id: RequestId) {
        let _ = fs::remove_file(self.path(id));
    }
}
