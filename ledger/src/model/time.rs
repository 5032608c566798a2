//! Time. The rules count from boot, since that clock never jumps and means the same to the next daemon.

use std::ops::Add;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A moment, in nanoseconds since boot. The default is the boot itself.
#[derive(
    Debug, Default, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Tick(u64);

impl Tick {
    /// Returns the time since `earlier`, or zero if that is in the future.
    pub fn since(self, earlier: Tick) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// Returns the moment this long before, or the boot if that is later.
    pub fn before(self, span: Duration) -> Tick {
        Tick::default() + self.since(Tick::default() + span)
    }

    /// Rounds it up to a whole second.
    pub(crate) fn ceil(self) -> Tick {
        Tick(self.0.checked_next_multiple_of(1_000_000_000).unwrap_or(u64::MAX))
    }
}

impl Add<Duration> for Tick {
    type Output = Tick;

    fn add(self, span: Duration) -> Tick {
        Tick(self.0.saturating_add(span.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

/// Returns how long before the end of something of this length its user is warned.
pub(crate) fn notice_of(length: Duration) -> Duration {
    (length / 10).min(Duration::from_secs(3600))
}

/// The present, both as a tick and as a date and time of day.
#[derive(Debug, Default, Clone, Copy)]
pub struct Clock {
    pub now: Tick,
    pub wall: Timestamp,
}

impl Clock {
    /// Returns the date and time of day of any tick, within the years 1970 to 9999.
    pub fn timestamp(self, tick: Tick) -> Timestamp {
        let later = self.wall.checked_add(tick.since(self.now)).unwrap_or(Timestamp::MAX);
        later.checked_sub(self.now.since(tick)).unwrap_or_default().max(Timestamp::UNIX_EPOCH)
    }

    /// Returns the tick of a date and time of day, as far as the clock is not set meanwhile.
    pub fn tick(self, time: Timestamp) -> Tick {
        let span = self.wall.duration_until(time);
        match span.is_negative() {
            true => self.now.before(span.unsigned_abs()),
            false => self.now + span.unsigned_abs(),
        }
    }

    /// Writes a tick as in `2026-03-01T12:00:00Z`.
    pub fn show(self, tick: Tick) -> String {
        format!("{:.0}", self.timestamp(tick))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_tick_is_shown_in_whole_seconds() {
        let at = |seconds| Tick::default() + Duration::from_secs(seconds);
        let clock = Clock { now: at(100), wall: "2026-03-01T12:00:00.9Z".parse().unwrap() };
        assert_eq!(clock.show(at(40)), "2026-03-01T11:59:00Z");
        assert_eq!(clock.show(at(3700)), "2026-03-01T13:00:00Z");
        assert_eq!(Clock { now: at(100), ..Clock::default() }.show(at(0)), "1970-01-01T00:00:00Z");
        assert!(Clock { wall: Timestamp::MAX, ..clock }.show(at(u64::MAX)).starts_with("9999-"));
    }
}
