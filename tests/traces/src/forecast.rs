//! How long a forecast takes.

use crate::ours::{Gives, Ours};
use crate::play::Policy;
use crate::trace::{BOARDS, Job, WHOLE};

const WAITERS: usize = 1000;

/// Each user has a sweep, whose jobs have one time limit.
pub fn print() {
    for users in [1, 6] {
        let mut ours = Ours::new(Gives::Time);
        for id in 0..WAITERS + BOARDS as usize {
            let user = id as u32 % users;
            let limit = 1800 + 700 * u64::from(user);
            let job = Job {
                user: 1000 + user,
                arrival: 0,
                count: 1,
                thousandths: WHOLE,
                length: limit,
                limit,
                preemptible: false,
            };
            ours.submit(id, job);
        }
        let mut runs = Vec::from_iter((0..11).map(|_| ours.time_forecast()));
        runs.sort_by_key(|(.., all)| *all);
        let (starts, copy, all) = runs[runs.len() / 2];
        println!(
            "A forecast of {starts} starts for {users} users: {all:.1?}, of which {copy:.1?} under the lock"
        );
    }
}
