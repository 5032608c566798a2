//! The programs that have started CUDA, and which board each of their names means.

use common::Uid;
use serde::{Deserialize, Serialize};

use super::{ProcessId, Uuid};

/// Within one of these, one name means one board.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionId {
    /// The job with this first process.
    Job(ProcessId),
    /// A user's other processes in this audit session, or in none.
    Audit(Option<u32>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SteeredProgram {
    pub user: Uid,
    pub session: SessionId,
    pub name: String,
    /// Each board comes after the name by which the program has asked for it.
    pub boards: Vec<(String, Uuid)>,
}

impl SteeredProgram {
    pub(crate) fn has(&self, uuid: &str) -> bool {
        self.boards.iter().any(|(_, board)| board == uuid)
    }

    pub(crate) fn board_for(&self, name: &str) -> Option<&Uuid> {
        self.boards.iter().find(|(it, _)| it == name).map(|(_, board)| board)
    }

    pub(crate) fn is_in_job(&self) -> bool {
        matches!(self.session, SessionId::Job(_))
    }
}
