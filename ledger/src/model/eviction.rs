//! Who gives way, and for whom.

use common::Uid;
use serde::{Deserialize, Serialize};

use super::{EndReason, ProcessId, RequestId, Tick, Uuid};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Victim {
    /// This preemptible job is stopped.
    Job(RequestId),
    /// This idle program is stopped, as the job with that id.
    Program(RequestId, ProcessId),
    /// This owner loses their holds on the board.
    Owner(Uid, EndReason),
    /// This owner keeps the board, and lends it.
    Lender(Uid),
}

impl Victim {
    pub fn job(self) -> Option<RequestId> {
        if let Victim::Job(id) | Victim::Program(id, _) = self { Some(id) } else { None }
    }
}

/// These boards are a waiter's as soon as these jobs, which are being stopped for it, have left them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Promise {
    pub waiter: RequestId,
    pub boards: Vec<Uuid>,
    pub victims: Vec<RequestId>,
    pub made_at: Tick,
}
