//! The one record of who wants or has a board, and on what terms. It is the same while it waits (in a `Waiter`
//! or a `BoardlessLogin`) and once it is granted (in a `Hold` on each board).

use std::time::Duration;

use common::Uid;
use common::jobs::{TaskId, Terms};
use common::status::HoldKind;
use serde::{Deserialize, Serialize};

use super::{BookingId, Part, ProcessId, RequestId, ShareId, Size, Term, Tick};

/// This many bytes of a program's name are kept.
const MAX_PROGRAM: usize = 48;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HoldRequest {
    pub user: Uid,
    #[serde(default, skip_serializing_if = "Size::is_whole")]
    pub size: Size,
    /// It lies in this share of its user's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<ShareId>,
    /// It is a preemptible job's, and gives way. Every other is firm.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub preemptible: bool,
    pub term: Term,
    #[serde(default, skip_serializing_if = "Purpose::is_plain")]
    pub purpose: Purpose,
    pub arrived: Tick,
    /// The leader of the terminal from which it was made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terminal: Option<ProcessId>,
    /// By this it is known, should it be made again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<u64>,
    /// The name of the program that it is for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    /// Its job is stopped this long after its grant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Duration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<Box<JobLabel>>,
}

/// What a hold is for, beyond what its term says.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    #[default]
    Plain,
    /// A job of `run` or `submit`. The hold lasts as long as the work in that job's cgroup.
    Job,
    /// The container whose first process the term names.
    Container,
    /// All its user's programs that have started CUDA on the board. The hold passes from one to the next.
    Programs,
    /// A program that one of the old scripts' calls tells the board's number.
    Script,
    Booking(BookingId),
}

impl Purpose {
    fn is_plain(&self) -> bool {
        *self == Purpose::Plain
    }
}

/// How strongly a board is someone's, from the weakest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// They have only preemptible jobs there, which are stopped when the board is wanted. The board
    /// may have an owner beside them.
    Preemptible,
    #[default]
    Firm,
}

impl Class {
    pub(crate) fn is_firm(&self) -> bool {
        *self == Class::Firm
    }
}

/// What makes a request, and then its holds, one of `gpulock jobs`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobLabel {
    pub id: TaskId,
    /// A job of `gpulock run` has its command line here. A submitted one has it in its record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// A container has the tokens of the jobs that it was made inside of, and is stopped with any of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inside: Vec<u64>,
    #[serde(default, skip_serializing_if = "Terms::is_plain")]
    pub terms: Terms,
}

impl JobLabel {
    pub fn new(id: TaskId, command: Option<String>, terms: Terms) -> Box<JobLabel> {
        JobLabel { id, command, inside: Vec::new(), terms }.into()
    }

    pub(crate) fn submitted(&self) -> Option<TaskId> {
        self.command.is_none().then_some(self.id)
    }
}

impl HoldRequest {
    /// Asks for a firm hold on the whole of each board.
    pub fn new(user: Uid, term: Term, arrived: Tick) -> Self {
        let (size, within, preemptible, purpose, terminal, token, program, time, label) =
            Default::default();
        HoldRequest {
            user,
            size,
            within,
            preemptible,
            term,
            purpose,
            arrived,
            terminal,
            token,
            program,
            time,
            label,
        }
    }

    /// Asks for just what that part has, and to lie in its share.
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

    pub fn kind(&self) -> HoldKind {
        self.term.kind()
    }

    pub(crate) fn class(&self) -> Class {
        if self.preemptible { Class::Preemptible } else { Class::Firm }
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        self.term.holder().map(|process| process.pid)
    }

    /// Returns whether it is for a process, even one that has yet to be started.
    pub(crate) fn is_job(&self) -> bool {
        self.kind() == HoldKind::Process
    }

    /// Returns that process, once it has started.
    pub(crate) fn job(&self) -> Option<ProcessId> {
        self.term.holder().filter(|_| self.is_job())
    }

    pub fn is_for_cgroup(&self) -> bool {
        self.purpose == Purpose::Job
    }

    pub(crate) fn is_for_container(&self) -> bool {
        self.purpose == Purpose::Container
    }

    pub(crate) fn is_for_programs(&self) -> bool {
        self.purpose == Purpose::Programs
    }

    pub(crate) fn booking(&self) -> Option<BookingId> {
        if let Purpose::Booking(id) = self.purpose { Some(id) } else { None }
    }

    pub fn terms(&self) -> Terms {
        self.label.as_ref().map(|label| label.terms).unwrap_or_default()
    }

    /// Returns the submitted task that it is for.
    pub fn task(&self) -> Option<TaskId> {
        self.label.as_ref()?.submitted()
    }

    pub fn request_id(&self) -> Option<RequestId> {
        Some(RequestId { user: self.user, token: self.token? })
    }

    pub(crate) fn login_id(&self) -> Option<RequestId> {
        Some(RequestId { user: self.user, token: self.term.login_token()? })
    }

    /// Returns whether the login or the command with this token has asked for it.
    pub(crate) fn answers(&self, token: u64) -> bool {
        self.term.login_token().or(self.token) == Some(token)
    }
}
