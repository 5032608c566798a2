//! Event sets, by the numbers that stand for their pointers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use gpusim::{Driver, EventSet, Result, Xid, code};
use parking_lot::Mutex;

type Set = Arc<Mutex<EventSet>>;

static SETS: Mutex<BTreeMap<usize, Set>> = Mutex::new(BTreeMap::new());

pub fn create() -> usize {
    let mut sets = SETS.lock();
    let number = sets.last_key_value().map_or(1, |(last, _)| last + 1);
    sets.insert(number, Set::default());
    number
}

pub fn free(set: usize) -> Result<()> {
    SETS.lock().remove(&set).map(drop).ok_or(code::INVALID_ARGUMENT)
}

pub fn find(set: usize) -> Result<Set> {
    SETS.lock().get(&set).cloned().ok_or(code::INVALID_ARGUMENT)
}

/// Waits for the set's next Xid, and returns it with its board's index.
pub fn wait(driver: &Driver, set: usize, milliseconds: u32) -> Result<(u32, Xid)> {
    let (set, deadline) = (find(set)?, Instant::now() + Duration::from_millis(milliseconds.into()));
    loop {
        let outcome = set.lock().next(driver);
        if !matches!(outcome, Err(code::TIMEOUT)) || Instant::now() >= deadline {
            return outcome;
        }
        thread::sleep(Duration::from_millis(1));
    }
}
