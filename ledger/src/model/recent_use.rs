//! How much each user has had of the boards lately, which orders users who have as many boards now.

use std::collections::BTreeMap;
use std::f64::consts::LN_2;
use std::time::Duration;

use common::Uid;

use super::{Fraction, Tick};

/// Less use than this, in seconds, is forgotten.
const NEGLIGIBLE: f64 = 1e-6;
/// Past this many users, the one with the least use is forgotten. One person can have 65,536 uids.
const MAX_USERS: usize = 4096;

#[derive(Debug, Default, Clone)]
pub(crate) struct RecentUse {
    /// Each user's board-seconds as they stood at `at`. A second counts half after each half-life.
    pub seconds: BTreeMap<Uid, f64>,
    /// Each user has had this many boards since `at`.
    pub boards: BTreeMap<Uid, Fraction>,
    pub at: Tick,
}

impl RecentUse {
    pub fn move_to(&mut self, now: Tick, half_life: Duration) {
        let life = half_life.as_secs_f64() / LN_2;
        let span = now.since(std::mem::replace(&mut self.at, now)).as_secs_f64();
        if span == 0.0 {
            return;
        }
        // The standard `exp_m1` loads the system's libm, which is 5% of the daemon's memory.
        let decay = libm::expm1(-span / life);
        self.seconds.values_mut().for_each(|seconds| *seconds *= 1.0 + decay);
        for (user, boards) in &self.boards {
            *self.seconds.entry(*user).or_default() -= boards.as_f64() * life * decay;
        }
        self.seconds.retain(|_, seconds| *seconds >= NEGLIGIBLE);
        if self.seconds.len() > MAX_USERS {
            let least = self.seconds.iter().min_by(|one, other| one.1.total_cmp(other.1));
            least.map(|(user, _)| *user).and_then(|user| self.seconds.remove(&user));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn use_halves_in_a_half_life_however_often_it_is_brought_up_to_date() {
        let (day, at) = (86_400, |seconds| Tick::default() + Duration::from_secs(seconds));
        for step in [1, 60, 3600] {
            let mut used = RecentUse {
                boards: [(1000, Fraction::ONE.times(2))].into(),
                ..RecentUse::default()
            };
            (0..=3600).step_by(step).for_each(|it| used.move_to(at(it), Duration::from_secs(day)));
            assert_eq!(used.seconds[&1000].round(), 7097.0);
            used.boards.clear();
            used.move_to(at(3600 + day), Duration::from_secs(day));
            assert_eq!(used.seconds[&1000].round(), 3549.0);
        }
    }
}
