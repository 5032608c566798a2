//! Counting what each user has open, and holding them to a cap.

use std::collections::HashMap;
use std::sync::Arc;

use common::Uid;
use parking_lot::Mutex;

use crate::host::subuids;

/// One user can have this many connections, and as many open files and notices under way.
pub const MAX_PER_USER: usize = 2048;
/// The snapshots of one user's open files can take this many bytes, and so can their unfinished requests.
pub const MAX_TEXT: usize = 32 << 20;

/// Counts one kind of thing by user, up to `MOST`.
#[derive(Default, Clone)]
pub struct Quota<const MOST: usize = MAX_PER_USER>(Counts);

type Counts = Arc<Mutex<HashMap<Uid, usize>>>;

/// A permit stands for what has been counted. Dropping it gives the room back.
pub struct Permit {
    counts: Counts,
    uid: Uid,
    amount: usize,
}

impl<const MOST: usize> Quota<MOST> {
    pub fn take(&self, uid: Uid) -> Option<Permit> {
        self.take_many(uid, 1)
    }

    /// Counts `amount` against the user, or returns `None` if it does not fit. Root has no limit:
    /// every login's connection is root's.
    pub fn take_many(&self, uid: Uid, amount: usize) -> Option<Permit> {
        let (uid, mut counts) = (subuids::counted_as(uid), self.0.lock());
        let count = counts.get(&uid).unwrap_or(&0) + amount;
        if uid != 0 && count > MOST {
            return None;
        }
        counts.insert(uid, count);
        Some(Permit { counts: Arc::clone(&self.0), uid, amount })
    }

    /// Returns the number of permits that all users together have.
    pub fn permits(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

impl Drop for Permit {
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
        let mut permits: Vec<_> = (0..MAX_PER_USER).map(|_| quota.take(1000).unwrap()).collect();
        assert!(quota.take(1000).is_none());
        assert!(quota.take(1001).is_some());
        permits.pop();
        assert!(quota.take(1000).is_some());
    }
}
