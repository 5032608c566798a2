//! What names a board, a process, a request, a hold and a booking.

use common::Uid;
use serde::{Deserialize, Serialize};

/// The driver's name for a board or a MIG instance, which outlasts any change of its index.
pub type Uuid = String;

/// Bookings and drains are numbered together, from 1, and no number is used twice.
pub type BookingId = u64;

/// This names one process for the whole of a boot, although pids are used again.
#[derive(
    Debug, Default, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct ProcessId {
    pub pid: u32,
    /// When it started, in clock ticks since boot, as `/proc/PID/stat` has it.
    pub start: u64,
}

/// This names a request whatever becomes of its connection. The client chooses the token, and asks
/// with the same one again after a restart of the daemon.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RequestId {
    pub user: Uid,
    pub token: u64,
}

/// No two holds have the same id at once, and of two holds the older has the lower one.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HoldId(u64);

impl HoldId {
    pub(crate) const LAST: HoldId = HoldId(u64::MAX);

    pub fn next(self) -> HoldId {
        HoldId(self.0 + 1)
    }
}
