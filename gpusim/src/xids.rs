//! Xid errors, as NVML's events.

use crate::call::{Call, Result, code};
use crate::device::Device;
use crate::driver::Driver;
use crate::scenario::Xid;

/// One board's registration in an event set.
pub struct XidWatch {
    pub index: u32,
    delivered: usize,
}

impl Device<'_> {
    /// What happened before this is not recorded.
    pub fn watch_xids(&self) -> Result<XidWatch> {
        let watch = |delivered| XidWatch { index: self.index, delivered };
        self.get(Call::RegisterEvents, |board, _| Ok(watch(board.xids.len())))
    }
}

impl XidWatch {
    /// Does not wait. The Xid with which a board is lost can still be had.
    pub fn next(&mut self, driver: &Driver) -> Result<Xid> {
        let scenario = driver.enter(None)?;
        let xids = &scenario.boards.get(self.index as usize).ok_or(code::GPU_IS_LOST)?.xids;
        let next = xids.get(self.delivered).copied();
        self.delivered = xids.len().min(self.delivered + 1);
        next.ok_or(code::TIMEOUT)
    }
}
