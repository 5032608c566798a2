//! Reading the clocks.

use std::time::Duration;

use jiff::Timestamp;
use ledger::{Clock, Tick};
use nix::time::{ClockId, clock_gettime};

/// Returns the time since boot, suspension included.
pub fn now() -> Tick {
    let since_boot = clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has CLOCK_BOOTTIME");
    Tick::default() + since_boot.into()
}

/// Returns the time that this thread has spent on a CPU.
pub fn thread_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}

pub fn read() -> Clock {
    Clock { now: now(), wall: Timestamp::now() }
}
