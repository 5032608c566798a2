//! The stated limits, and the counter that holds each user to them.

use std::collections::HashMap;
use std::sync::Arc;

use common::Uid;
use parking_lot::Mutex;

/// Bytes in one write to a file.
pub const MAX_WRITE: usize = 4 << 10;
/// Bytes in the configuration file.
pub const MAX_CONFIG: usize = 1 << 20;
/// Holds, connections and open files, of each kind, for one user.
pub const PER_USER: usize = 2048;

/// Counts one kind of thing by user.
#[derive(Default, Clone)]
pub struct Quota(Arc<Mutex<HashMap<Uid, usize>>>);

/// One counted thing; dropping it gives the room back.
pub struct Ticket {
    quota: Quota,
    uid: Uid,
}

impl Quota {
    /// Root has no limit: every login's connection is root's.
    pub fn take(&self, uid: Uid) -> Option<Ticket> {
        let mut counts = self.0.lock();
        let count = counts.entry(uid).or_default();
        if uid != 0 && *count >= PER_USER {
            return None;
        }
        *count += 1;
        Some(Ticket { quota: self.clone(), uid })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut counts = self.quota.0.lock();
        match counts.get_mut(&self.uid) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(counts.remove(&self.uid)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_at_the_limit_costs_others_nothing() {
        let quota = Quota::default();
        let mut tickets: Vec<_> = (0..PER_USER).map(|_| quota.take(1000).unwrap()).collect();
        assert!(quota.take(1000).is_none());
        assert!(quota.take(1001).is_some());
        tickets.pop();
        assert!(quota.take(1000).is_some());
    }
}
