//! Reading the clocks.

use jiff::Timestamp;
use ledger::{Clock, Tick};
use nix::time::{ClockId, clock_gettime};

/// Returns the time since boot, suspension included.
pub fn now() -> Tick {
    let since_boot = clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has CLOCK_BOOTTIME");
    Tick::default() + since_boot.into()
}

pub fn read() -> Clock {
    Clock { now: now(), wall: Timestamp::now() }
}
