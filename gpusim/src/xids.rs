//! Xid errors, as NVML's events.

use std::collections::BTreeMap;

use crate::call::{Call, Result, code};
use crate::device::Device;
use crate::driver::Driver;
use crate::scenario::Xid;

/// Maps the index of each board that is registered to how many of its Xids are past.
#[derive(Default)]
pub struct EventSet(BTreeMap<u32, usize>);

impl Device<'_> {
    /// Registers the board with the set. What happened before it was first registered is not recorded.
    pub fn register_xids(&self, set: &parking_lot::Mutex<EventSet>) -> Result<()> {
        let past = self.get(Call::RegisterEvents, |board, _| Ok(board.xids.len()))?;
        set.lock().0.entry(self.index).or_insert(past);
        Ok(())
    }
}

impl EventSet {
    /// Returns the next Xid with its board's index, and does not wait. The Xid with which a board
    /// is lost can still be had.
    pub fn next(&mut self, driver: &Driver) -> Result<(u32, Xid)> {
        let scenario = driver.enter(None)?;
        let next = self.0.iter_mut().find_map(|(index, past)| {
            let xids = &scenario.boards.get(*index as usize)?.xids;
            let next = xids.get(*past).copied();
            *past = xids.len().min(*past + 1);
            Some((*index, next?))
        });
        next.ok_or(code::TIMEOUT)
    }
}
