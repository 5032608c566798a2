//! When a terminal last had input.

use std::fs;
use std::time::Duration;

use nix::sys::stat::{major, minor};

const CONSOLES: u64 = 4;
const PSEUDO_TERMINALS: u64 = 136;

/// The kernel notes the time of input as the device's access time, to within 8 s. `w` reads it there too.
/// `device` is a controlling terminal's number, as in `/proc/PID/stat`.
pub fn time_since_input(device: u32) -> Option<Duration> {
    let path = match (major(device.into()), minor(device.into())) {
        (PSEUDO_TERMINALS, number) => format!("/dev/pts/{number}"),
        (CONSOLES, number @ ..64) => format!("/dev/tty{number}"),
        _ => return None,
    };
    // Its owner can set that time. One that lies ahead would keep a board for good, so it is none.
    fs::metadata(path).and_then(|it| it.accessed()).ok()?.elapsed().ok()
}
