//! Each user's share of the daemon's time. Whoever has used up theirs waits, outside every lock, so
//! that no flood keeps the lock from others' logins.

use std::collections::HashMap;
use std::thread;
use std::time::Duration;

use common::Uid;
use ledger::Refusal;
use ledger::Tick;
use parking_lot::Mutex;

use crate::host::clock::{self, thread_time};
use crate::host::subuids;

/// A user's share is one part in this many of a core.
const SHARE: u32 = 5;
/// A user may be this far ahead of their share, which at a fifth is 400 ms of work.
const CREDIT: Duration = Duration::from_secs(2);
/// A request that would have waited this long for its user's share is refused.
const ADMIT_TIMEOUT: Duration = Duration::from_secs(1);

/// A user has a share for each of these, so that one kind of work does not hold up another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Work {
    Requests,
    /// Making the text of the files that the user opens.
    Reads,
    Reports,
    /// Looking for what the user has left running.
    Survey,
}

type Account = (Uid, Work);

/// When each account will have made up for what it has used.
#[derive(Default)]
pub struct Budgets(Mutex<HashMap<Account, Tick>>);

/// Charges the processor time that this thread uses until it is dropped.
pub struct Charge<'a> {
    budgets: &'a Budgets,
    account: Account,
    from: Duration,
}

impl Budgets {
    /// Returns how long the user must wait before more work of this kind.
    pub fn debt(&self, uid: Uid, work: Work) -> Duration {
        let even_at =
            self.0.lock().get(&(subuids::counted_as(uid), work)).copied().unwrap_or_default();
        even_at.since(clock::now() + CREDIT)
    }

    pub fn charge(&self, uid: Uid, work: Work) -> Charge<'_> {
        Charge { budgets: self, account: (subuids::counted_as(uid), work), from: thread_time() }
    }

    /// Sleeps until the user may do more of this work, then starts charging for it. Root's requests
    /// are not held up.
    pub fn wait(&self, uid: Uid, work: Work) -> Charge<'_> {
        if uid != 0 {
            thread::sleep(self.debt(uid, work));
        }
        self.charge(uid, work)
    }

    /// Waits like `wait`, but refuses a request that would wait too long.
    pub fn admit(&self, uid: Uid, arrived: Tick) -> Result<Charge<'_>, Refusal> {
        let debt = self.debt(uid, Work::Requests);
        let too_long =
            uid != 0 && !debt.is_zero() && clock::now().since(arrived) + debt > ADMIT_TIMEOUT;
        if too_long { Err(Refusal::Flood) } else { Ok(self.wait(uid, Work::Requests)) }
    }
}

impl Charge<'_> {
    pub fn used(&self) -> Duration {
        thread_time().saturating_sub(self.from)
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        let (used, now) = (self.used(), clock::now());
        let mut accounts = self.budgets.0.lock();
        if !accounts.contains_key(&self.account) {
            accounts.retain(|_, even_at| now < *even_at);
        }
        let even_at = accounts.entry(self.account).or_default();
        // However much was charged without a wait, a user who stops is soon served again.
        *even_at = (now.max(*even_at) + used * SHARE).min(now + CREDIT + 2 * ADMIT_TIMEOUT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_who_has_had_their_share_is_refused_and_nobody_else_is() {
        let (budgets, long_ago) = (Budgets::default(), Tick::default());
        assert!(budgets.admit(1000, long_ago).is_ok());
        for uid in [0, 1000] {
            while budgets.debt(uid, Work::Requests) < ADMIT_TIMEOUT {
                let mut charge = budgets.charge(uid, Work::Requests);
                charge.from = Duration::ZERO;
            }
        }
        let admitted = [1000, 1001, 0].map(|uid| budgets.admit(uid, long_ago).is_ok());
        assert_eq!(admitted, [false, true, true]);
    }
}
