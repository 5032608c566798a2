//! Keeping one user's load from delaying anyone else: threads, time and memory, each by user.

mod budget;
mod lanes;
mod quota;

pub use budget::{Budgets, Work};
use common::{Index, Uid};
pub use lanes::Lanes;
pub use quota::{MAX_PER_USER, MAX_TEXT, Permit, Quota};

use crate::host::subuids;

#[derive(Default)]
pub struct Throttle {
    pub budgets: Budgets,
    lanes: Lanes<Lane>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lane {
    /// This lane serves what a user asks for.
    Requests(Uid),
    /// This lane serves what a user sets on one board, which waits for the driver.
    Settings(Uid, Index),
    /// This lane looks at a user's processes for the ledger.
    Presence(Uid),
    /// This lane reads what they use of the host.
    Meter(Uid),
}

impl Throttle {
    /// Runs a job among the jobs of the same user, whichever subordinate uid has asked.
    pub fn run(&'static self, mut lane: Lane, job: impl FnOnce() + Send + 'static) {
        let (Lane::Requests(uid) | Lane::Settings(uid, _) | Lane::Presence(uid) | Lane::Meter(uid)) =
            &mut lane;
        *uid = subuids::counted_as(*uid);
        self.lanes.run(lane, job);
    }
}
