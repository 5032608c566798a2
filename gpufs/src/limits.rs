//! The stated limits, and the counter that holds each user to them.

use std::collections::HashMap;
use std::sync::Arc;

use common::Uid;
use parking_lot::Mutex;

use crate::subuids;

/// Bytes in one write to a file.
pub const MAX_WRITE: usize = 4 << 10;
/// Bytes in the configuration file.
pub const MAX_CONFIG: usize = 1 << 20;
/// Holds, connections and open files, of each kind, for one user.
pub const PER_USER: usize = 2048;

/// Bytes in the snapshots of one user's open files, and again in their unfinished requests.
pub const MAX_TEXT: usize = 32 << 20;

/// Counts one kind of thing by user, up to `MOST`.
#[derive(Default, Clone)]
pub struct Quota<const MOST: usize = PER_USER>(Counts);

type Counts = Arc<Mutex<HashMap<Uid, usize>>>;

/// What has been counted; dropping it gives the room back.
pub struct Ticket {
    counts: Counts,
    uid: Uid,
    amount: usize,
}

impl<const MOST: usize> Quota<MOST> {
    pub fn take(&self, uid: Uid) -> Option<Ticket> {
        self.take_many(uid, 1)
    }

    /// Root has no limit: every login's connection is root's.
    pub fn take_many(&self, uid: Uid, amount: usize) -> Option<Ticket> {
        let (uid, mut counts) = (subuids::counted_as(uid), self.0.lock());
        let count = counts.get(&uid).unwrap_or(&0) + amount;
        if uid != 0 && count > MOST {
            return None;
        }
        counts.insert(uid, count);
        Some(Ticket { counts: Arc::clone(&self.0), uid, amount })
    }

    /// Of all users.
    pub fn tickets(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut counts = self.counts.lock();
        match counts.get_mut(&self.uid) {
            Some(count) if *count > self.amount => *count -= self.amount,
            _ => drop(counts.remove(&self.uid)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_at_the_limit_costs_others_nothing() {
        let quota: Quota = Quota::default();
        let mut tickets: Vec<_> = (0..PER_USER).map(|_| quota.take(1000).unwrap()).collect();
        assert!(quota.take(1000).is_none());
        assert!(quota.take(1001).is_some());
        tickets.pop();
        assert!(quota.take(1000).is_some());
    }
}
