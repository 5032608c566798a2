//! Xid errors, as NVML's events.

use std::collections::BTreeMap;

use crate::call::{Call, Result, code};
use crate::device::Device;
use crate::driver::Driver;
use crate::scenario::Xid;

/// By the index of each board that is registered: how many of its Xids are past.
#[derive(Default)]
pub struct EventSet(BTreeMap<u32, usize>);

impl Device<'_> {
    /// What happened before a board was first registered is not recorded.
    pub fn register_xids(&self, set: &parking_lot::Mutex<EventSet>) -> Result<()> {
        let past = self.get(Call::RegisterEvents, |board, _| Ok(board.xids.len()))?;
        set.lock().0.entry(self.index).or_insert(past);
        Ok(())
    }
}

impl EventSet {
    /// With its board's index. Does not wait. The Xid with which a board is lost can still be had.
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
