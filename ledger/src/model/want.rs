//! Which boards a login, a write or a command asks for.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Board, HoldRequest, Uuid};

#[derive(Debug, Clone)]
pub struct Request {
    pub want: Want,
    pub hold: HoldRequest,
}

/// Which boards are wanted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Want {
    /// One board is wanted, by the rules for logins.
    Login,
    Board(Uuid),
    Any(BoardRequest),
}

/// A request for boards that any of several choices would meet.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BoardRequest {
    /// The request gets this many, or none.
    pub count: u32,
    /// The boards that would do. This is `None` if any would.
    pub among: Option<BTreeSet<Uuid>>,
    /// The request lists exactly its boards, and each is taken as if its `lock` were written.
    pub named: bool,
    /// The request may share its user's boards with what already runs there.
    pub least_used: bool,
    /// The request keeps off the boards that its user has hogged or has a job on, even if it names them.
    #[serde(rename = "script")]
    pub exclusive: bool,
    /// `among` is the boards of this kind, and is worked out again when boards come or go.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<BoardKind>,
    /// The request is a preemptible job's, for which Slurm's boards would do too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub borrows: bool,
    /// The request is for a share of this many MiB, for which smaller boards would not do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<u64>,
}

/// The selectors that boards which appear later could meet too.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BoardKind {
    pub model: Option<String>,
    pub min_memory: Option<u64>,
    /// No MIG instance will do.
    pub whole: bool,
}

impl BoardRequest {
    pub fn any(count: u32) -> Self {
        BoardRequest {
            count,
            among: None,
            named: false,
            least_used: false,
            exclusive: false,
            kind: None,
            borrows: false,
            share: None,
        }
    }

    pub(crate) fn would_do(&self, board: &Board) -> bool {
        match &self.among {
            _ if board.is_slurms && !self.borrows => false,
            _ if self.share.is_some_and(|share| !board.could_hold(share)) => false,
            Some(among) => among.contains(&board.uuid),
            // Before driver 570, CUDA gives a process one MIG instance only.
            None => self.count == 1 || !board.index.is_instance(),
        }
    }
}
