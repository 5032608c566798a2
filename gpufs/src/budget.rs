//! Each user's share of the daemon's time. Whoever has used up theirs waits, outside every lock, so
//! that no flood keeps the lock from others' logins.

use std::collections::HashMap;
use std::thread;
use std::time::Duration;

use common::Uid;
use nix::time::{ClockId, clock_gettime};
use parking_lot::Mutex;

use crate::clock::Tick;
use crate::refusal::Refusal;
use crate::subuids;

/// One part in this many of a core.
const SHARE: u32 = 5;
/// How far ahead of that a user may be: at a fifth, 400 ms of work.
const CREDIT: Duration = Duration::from_secs(2);
/// A request that would have waited this long for its user's share is refused.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Account {
    Requests(Uid),
    /// Making the text of the files that the user opens.
    Reads(Uid),
    /// Looking for what the user has left running.
    Survey(Uid),
}

impl Account {
    fn counted(self) -> Account {
        match self {
            Account::Requests(uid) => Account::Requests(subuids::counted_as(uid)),
            Account::Reads(uid) => Account::Reads(subuids::counted_as(uid)),
            Account::Survey(uid) => Account::Survey(subuids::counted_as(uid)),
        }
    }
}

/// When each account will have made up for what it has used.
#[derive(Default)]
pub struct Budgets(Mutex<HashMap<Account, Tick>>);

/// Charges the processor time that this thread uses until it is dropped.
pub struct Charge<'a> {
    budgets: &'a Budgets,
    account: Account,
    from: Duration,
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}

impl Budgets {
    /// How long it must wait.
    pub fn debt(&self, account: Account) -> Duration {
        let even_at = self.0.lock().get(&account.counted()).copied().unwrap_or_default();
        even_at.since(Tick::now() + CREDIT)
    }

    pub fn charge(&self, account: Account) -> Charge<'_> {
        Charge { budgets: self, account: account.counted(), from: thread_time() }
    }

    pub fn wait(&self, account: Account) -> Charge<'_> {
        thread::sleep(self.debt(account));
        self.charge(account)
    }

    /// Root's requests are neither held up nor refused.
    pub fn admit(&self, uid: Uid, arrived: Tick) -> Result<Charge<'_>, Refusal> {
        let account = Account::Requests(uid);
        match self.debt(account) {
            debt if debt.is_zero() || uid == 0 => Ok(self.charge(account)),
            debt if Tick::now().since(arrived) + debt > PATIENCE => Err(Refusal::Flood),
            _ => Ok(self.wait(account)),
        }
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        let (used, now) = (thread_time().saturating_sub(self.from), Tick::now());
        let mut accounts = self.budgets.0.lock();
        if !accounts.contains_key(&self.account) {
            accounts.retain(|_, even_at| now < *even_at);
        }
        let even_at = accounts.entry(self.account).or_default();
        // However much was charged without a wait, a user who stops is soon served again.
        *even_at = (now.max(*even_at) + used * SHARE).min(now + CREDIT + 2 * PATIENCE);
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
            while budgets.debt(Account::Requests(uid)) < PATIENCE {
                let mut charge = budgets.charge(Account::Requests(uid));
                charge.from = Duration::ZERO;
            }
        }
        let admitted = [1000, 1001, 0].map(|uid| budgets.admit(uid, long_ago).is_ok());
        assert_eq!(admitted, [false, true, true]);
    }
}
