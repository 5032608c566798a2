//! What a login, a write or a command asks for.

use std::collections::BTreeSet;
use std::time::Duration;

use common::Uid;
use serde::{Deserialize, Serialize};

use super::{Board, BookingId, Hold, JobLabel, Part, ProcessId, ShareId, Size, Term, Tick, Uuid};

/// This many bytes of a program's name are kept.
const MAX_PROGRAM: usize = 48;

#[derive(Debug, Clone)]
pub struct Request {
    pub want: Want,
    pub hold: HoldRequest,
}

/// This names a request whatever becomes of its connection. The client chooses the token, and asks
/// with the same one again after a restart of the daemon.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RequestId {
    pub user: Uid,
    pub token: u64,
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

/// The hold that a request wants on each of its boards. The fields mean what they do in a `Hold`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HoldRequest {
    pub user: Uid,
    #[serde(default, skip_serializing_if = "Size::is_whole")]
    pub size: Size,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<ShareId>,
    /// A job is to have a share of its own, even if it could lie in one that its user is not using.
    #[serde(skip)]
    pub apart: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub borrowed: bool,
    pub term: Term,
    pub arrived: Tick,
    pub terminal: Option<ProcessId>,
    pub token: Option<u64>,
    pub program: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cgroup: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub script: bool,
    #[serde(skip)]
    pub container: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub steered: bool,
    /// The job is stopped this long after its grant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Duration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub booking: Option<BookingId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<Box<JobLabel>>,
}

impl HoldRequest {
    /// Asks for a firm hold on the whole of each board.
    pub fn new(user: Uid, term: Term, arrived: Tick) -> Self {
        let (size, within, apart, borrowed, terminal, token, program) = Default::default();
        let (cgroup, script, container, steered, time, booking, label) = Default::default();
        HoldRequest {
            user,
            size,
            within,
            apart,
            borrowed,
            term,
            arrived,
            terminal,
            token,
            program,
            cgroup,
            script,
            container,
            steered,
            time,
            booking,
            label,
        }
    }

    /// Asks for just what that hold has, and to lie in its share.
    pub(crate) fn beside(&self, held: &Hold) -> Self {
        self.within(held.part())
    }

    pub(crate) fn within(&self, Part { share, size, .. }: Part) -> Self {
        HoldRequest { size, within: size.share().map(|_| share), ..self.clone() }
    }

    /// Returns for how long the boards are wanted, if the request says.
    pub(crate) fn span(&self) -> Option<Duration> {
        self.time.or(self.term.until().map(|until| until.since(self.arrived)))
    }

    /// Names the program that the hold is for. The name has been escaped, and is empty if unknown.
    pub fn for_program(self, name: &str) -> Self {
        let fits = |(at, c): &(usize, char)| at + c.len_utf8() <= MAX_PROGRAM;
        let kept: String = name.char_indices().take_while(fits).map(|(_, c)| c).collect();
        HoldRequest { program: Some(kept).filter(|kept| !kept.is_empty()), ..self }
    }

    pub(crate) fn login_id(&self) -> Option<RequestId> {
        Some(RequestId { user: self.user, token: self.term.login_token()? })
    }

    pub fn id(&self) -> Option<RequestId> {
        Some(RequestId { user: self.user, token: self.token? })
    }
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
