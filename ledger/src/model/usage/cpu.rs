//! Whether a changing set of processes does any work on the CPU.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::model::{ProcessId, Tick};

/// Less than this share of one core is next to no work, such as an editor's server or tmux's clock.
const IDLE_SHARE: f64 = 0.02;
/// Work is averaged over this long, or over the caller's span if that is less, or over the time between
/// two readings if that is more.
const WINDOW: Duration = Duration::from_secs(60);

/// All times on the CPU are in hundredths of a second.
#[derive(Debug, Clone, Default)]
pub(crate) struct CpuMeter {
    last: Option<(Tick, BTreeMap<ProcessId, u64>)>,
    /// What was used, with the time of the reading that found it.
    used: VecDeque<(Tick, u64)>,
}

impl CpuMeter {
    /// The default meter takes its first reading as a baseline. This one counts all that it finds.
    pub fn counting_from(start: Tick) -> Self {
        CpuMeter { last: Some((start, BTreeMap::new())), used: VecDeque::new() }
    }

    pub fn has_baseline(&self) -> bool {
        self.last.is_some()
    }

    /// Takes in each process's time so far. Returns whether they have worked since the last reading,
    /// and more than a little of late.
    pub fn read(&mut self, times: BTreeMap<ProcessId, u64>, span: Duration, now: Tick) -> bool {
        let Some((then, last)) = self.last.replace((now, times.clone())) else { return false };
        let used: u64 =
            times.iter().map(|(id, time)| time.saturating_sub(*last.get(id).unwrap_or(&0))).sum();
        let window = WINDOW.min(span).max(now.since(then));
        self.used.retain(|(when, _)| now.since(*when) < window);
        self.used.push_back((now, used));
        let seconds = self.used.iter().map(|(_, used)| *used as f64 / 100.0).sum::<f64>();
        used > 0 && seconds > IDLE_SHARE * window.as_secs_f64()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_meter_tells_work_from_a_trickle_however_seldom_it_is_read() {
        let working = |hundredths_a_second: u64, pause: u64| {
            let mut meter = CpuMeter::default();
            let readings = (0..100).map(|reading| reading * pause).map(|second| {
                let times = [(ProcessId { pid: 1, start: 1 }, 5000 + second * hundredths_a_second)];
                let now = Tick::default() + Duration::from_secs(second);
                meter.read(times.into(), Duration::from_secs(900), now)
            });
            readings.filter(|working| *working).count()
        };
        assert_eq!([working(1, 1), working(1, 30), working(1, 300)], [0, 0, 0]);
        assert_eq!([working(100, 1), working(100, 30)], [98, 99]);
    }
}
