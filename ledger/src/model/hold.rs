//! A hold: one reason for which a user has a board.

use std::ops::{Deref, DerefMut};

use common::status::HoldKind;
use serde::{Deserialize, Serialize};

use super::{HoldId, HoldRequest, KindRules, Part, Purpose, ShareId, Tick, Uuid};

/// One user can have this many holds, and as many requests in the queue.
pub(crate) const MAX_HOLDS: usize = 2048;

/// A request that has been granted a board. It reads as that request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub id: HoldId,
    pub board: Uuid,
    pub since: Tick,
    /// When its user was told that it is about to end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warned_at: Option<Tick>,
    /// Its `size` and `within` are what it has got on this board.
    pub request: HoldRequest,
}

impl Deref for Hold {
    type Target = HoldRequest;

    fn deref(&self) -> &HoldRequest {
        &self.request
    }
}

impl DerefMut for Hold {
    fn deref_mut(&mut self) -> &mut HoldRequest {
        &mut self.request
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EndReason {
    Logout,
    Exited,
    Expired,
    /// A timed hold was given a new end.
    Replaced,
    /// The caller had gone, and never learned of its boards.
    Withdrawn,
    Released,
    Forced,
    /// The board was idle, and someone needed it.
    Reclaimed,
    /// The board was needed, and its user was only waiting for more.
    Yielded,
    /// The booking had not been used, and someone needed its board.
    NoShow,
    /// Its job's time is up. This is only ever foretold: the hold itself ends when the job exits.
    TimeLimit,
    /// The hold had lasted for `limits.max_hold`.
    Limit,
}

impl Hold {
    /// Returns when its job is stopped.
    pub fn deadline(&self) -> Option<Tick> {
        self.time.map(|time| self.since + time)
    }

    /// Returns when its job is stopped, or its term runs out.
    pub(crate) fn end(&self) -> Option<Tick> {
        self.deadline().or(self.term.until())
    }

    pub(crate) fn part(&self) -> Part {
        let is_login = self.kind() == HoldKind::Login;
        let own = if is_login { ShareId::Logins } else { ShareId::Hold(self.id) };
        let preemptible = self.token.filter(|_| self.preemptible);
        Part { share: self.within.unwrap_or(own), size: self.size, preemptible }
    }

    /// Returns whether `limits.max_hold` ends it.
    pub(crate) fn is_limited(&self) -> bool {
        !self.preemptible && self.kind() != HoldKind::Slurm
    }

    /// Returns whether the hold keeps its board for whatever its user does next, after a logout too.
    pub(crate) fn is_standing(&self) -> bool {
        KindRules::of(self.kind()).outlasts_logout && self.purpose != Purpose::Script
    }
}
