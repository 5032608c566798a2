//! How long to wait before the next driver process.
//!
//! Each attempt on a library that does not match the kernel's driver writes five lines to the
//! kernel's log, and that state can last for weeks. So attempts become rare, and are made early
//! only when the driver's files have changed.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use super::link::Link;

const FIRST: Duration = Duration::from_millis(500);
const MAX_AFTER_CRASH: Duration = Duration::from_secs(4);
const MAX_WITHOUT_DRIVER: Duration = Duration::from_secs(300);
const LOOK_PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Retry {
    last: Duration,
}

impl Retry {
    pub fn wait(&mut self, link: &Link, no_driver: bool) {
        let longest = if no_driver { MAX_WITHOUT_DRIVER } else { MAX_AFTER_CRASH };
        self.last = (self.last * 2).clamp(FIRST, longest);
        let (end, installed) = (Instant::now() + self.last, installation());
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            if link.back_off(left.min(LOOK_PERIOD)) || installation() != installed {
                // What has changed may be only the first step of an installation.
                return *self = Retry::default();
            }
        }
    }
}

/// Returns a value that changes when the kernel's module is loaded, a device node is made or a
/// library is installed.
fn installation() -> impl PartialEq {
    let changed = |path| fs::metadata(path).map(|file| (file.ino(), file.mtime())).ok();
    let files = ["/dev/nvidiactl", "/dev/nvidia0", "/etc/ld.so.cache"].map(changed);
    (fs::read("/sys/module/nvidia/version").ok(), files)
}
