//! Reading the clocks.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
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

/// Returns the server's time zone as it is now. `TimeZone::system` would remember it for minutes.
pub fn zone() -> TimeZone {
    let file = std::fs::read("/etc/localtime").ok().filter(|_| std::env::var_os("TZ").is_none());
    file.and_then(|bytes| TimeZone::tzif("Local", &bytes).ok()).unwrap_or_else(TimeZone::system)
}
