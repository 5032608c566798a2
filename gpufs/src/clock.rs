//! Time since boot. Unlike the wall clock it never jumps, and it means the same to the next daemon.

use std::ops::Add;
use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Nanoseconds on `CLOCK_BOOTTIME`.
#[derive(
    Debug, Default, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Tick(u64);

impl Tick {
    pub fn now() -> Self {
        Tick(0) + clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has CLOCK_BOOTTIME").into()
    }

    /// Zero if `earlier` is not.
    pub fn since(self, earlier: Tick) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Tick {
    type Output = Tick;

    fn add(self, span: Duration) -> Tick {
        Tick(self.0.saturating_add(span.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

/// One moment on both clocks, for showing ticks to people.
#[derive(Clone, Copy)]
pub struct Calendar {
    pub now: Tick,
    wall: SystemTime,
}

impl Calendar {
    pub fn now() -> Self {
        Calendar { now: Tick::now(), wall: SystemTime::now() }
    }

    /// As in `2026-03-01T12:00:00Z`.
    pub fn show(self, tick: Tick) -> String {
        // The formatter panics outside the years 1970 to 9999.
        let last = SystemTime::UNIX_EPOCH + Duration::from_secs(253_402_300_799);
        let wall = self.wall + tick.since(self.now) - self.now.since(tick);
        humantime::format_rfc3339_seconds(wall.clamp(SystemTime::UNIX_EPOCH, last)).to_string()
    }
}
