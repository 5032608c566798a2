//! A hold: one reason for which a user has a board.

use common::Uid;
use common::jobs::TaskId;
use common::status::HoldKind;
use serde::{Deserialize, Serialize};

use super::{BookingId, Claim, JobLabel, Part, RequestId, ShareId, Size, Tick, Uuid};

/// One user can have this many holds, and as many requests in the queue.
pub(crate) const MAX_HOLDS: usize = 2048;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub id: HoldId,
    pub user: Uid,
    pub board: Uuid,
    #[serde(default, skip_serializing_if = "Size::is_whole")]
    pub size: Size,
    /// It lies in this share of its user's, and has none of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<ShareId>,
    /// A borrowed hold, unlike a firm one, gives way. It is a preemptible job's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub borrowed: bool,
    pub term: Term,
    pub since: Tick,
    /// The leader of the terminal from which the hold was made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terminal: Option<ProcessId>,
    /// The token of the request that it answers, should that request be made again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<u64>,
    /// When its user was told that it is about to end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warned_at: Option<Tick>,
    /// The name of the program that it is for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    /// It is that of a job of `run` or `submit`, and lasts as long as the work in that job's cgroup.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cgroup: bool,
    /// One of the old scripts' calls has made it, for a program that is told the board's number.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub script: bool,
    /// Its process is a container's first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub container: bool,
    /// It is for all its user's programs that have started CUDA on the board, and passes from one to the next.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub steered: bool,
    /// Its job is stopped then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Tick>,
    /// This booking has made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub booking: Option<BookingId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<Box<JobLabel>>,
}

/// No two holds have the same id at once, and of two holds the older has the lower one.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HoldId(u64);

/// What ends a hold, besides a release. Only a timed hold's end is known ahead.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Term {
    /// The logout or the exit of `process`. `audit` is the login's audit session, if it has its own.
    Login { process: ProcessId, token: u64, audit: Option<u32> },
    /// The exit of the terminal's leader. `audit` is the audit session that the leader is in.
    Terminal { leader: ProcessId, audit: Option<u32> },
    /// The exit of this process or, if it is a job's first, the end of that job.
    Process(ProcessId),
    /// The exit of a submitted job's process, which has yet to be started. It then becomes `Process`.
    Submitted,
    /// The exit of the proxy through which a container is being started. It then becomes `Process`.
    Starting { proxy: ProcessId },
    /// The epilog of this job of Slurm's.
    Slurm { job: u64 },
    /// This time.
    Timed { until: Tick },
    /// Nothing.
    Hog,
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

/// This names one process for the whole of a boot, although pids are used again.
#[derive(
    Debug, Default, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct ProcessId {
    pub pid: u32,
    /// When it started, in clock ticks since boot, as `/proc/PID/stat` has it.
    pub start: u64,
}

/// A login or a terminal, with what is needed to find its processes even after it has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Session {
    Login { process: ProcessId, audit: Option<u32> },
    Terminal { leader: ProcessId, audit: Option<u32> },
}

impl Session {
    /// Returns the process with which it began.
    pub fn origin(self) -> ProcessId {
        let (Session::Login { process, .. } | Session::Terminal { leader: process, .. }) = self;
        process
    }
}

/// How the kinds of hold differ. The rules ask here rather than list kinds, so a new kind does not
/// compile until each of these questions has its answer.
pub(crate) struct KindRules {
    /// A user can have only one such hold on a board, and a second process that asks is refused.
    pub refuses_second: bool,
    /// It ends in the ordinary course of work, so a waiter can count on its board.
    pub ends_by_itself: bool,
    /// Its board can belong in a shell's `CUDA_VISIBLE_DEVICES`.
    pub shows_in_shell: bool,
    /// A bare `gpulock unlock` ends it, wherever it was made.
    pub is_lock: bool,
    /// It is that of a login or a terminal, in which its user may be at work without the board.
    pub is_shell: bool,
    /// It depends on no process, and so keeps the board for its user's later logins.
    pub outlasts_logout: bool,
}

impl KindRules {
    pub fn of(kind: HoldKind) -> KindRules {
        let none = KindRules {
            refuses_second: false,
            ends_by_itself: false,
            shows_in_shell: false,
            is_lock: false,
            is_shell: false,
            outlasts_logout: false,
        };
        let lock = KindRules { shows_in_shell: true, is_lock: true, ..none };
        match kind {
            HoldKind::Login => {
                KindRules { shows_in_shell: true, is_shell: true, ends_by_itself: true, ..none }
            }
            HoldKind::Terminal => KindRules { refuses_second: true, is_shell: true, ..lock },
            HoldKind::Process => KindRules { refuses_second: true, ends_by_itself: true, ..none },
            HoldKind::Timed => KindRules { ends_by_itself: true, outlasts_logout: true, ..lock },
            HoldKind::Hog => KindRules { outlasts_logout: true, ..lock },
            HoldKind::Slurm => none,
        }
    }
}

impl Hold {
    pub fn kind(&self) -> HoldKind {
        self.term.kind()
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        self.term.holder().map(|process| process.pid)
    }

    /// Returns whether this is a job's hold, even one whose process has yet to be started.
    pub(crate) fn is_job(&self) -> bool {
        self.kind() == HoldKind::Process
    }

    /// Returns the process, if this is the hold of a job that has started.
    pub(crate) fn job(&self) -> Option<ProcessId> {
        self.term.holder().filter(|_| self.is_job())
    }

    /// Returns when its job is stopped, or its term runs out.
    pub(crate) fn end(&self) -> Option<Tick> {
        self.deadline.or(self.term.until())
    }

    /// Returns how strong a claim on its board the hold gives.
    pub(crate) fn claim(&self) -> Claim {
        if self.borrowed { Claim::Preemptible } else { Claim::Firm }
    }

    pub(crate) fn part(&self) -> Part {
        let is_login = self.kind() == HoldKind::Login;
        let own = if is_login { ShareId::Logins } else { ShareId::Hold(self.id) };
        let preemptible = self.token.filter(|_| self.claim() == Claim::Preemptible);
        Part { share: self.within.unwrap_or(own), size: self.size, preemptible }
    }

    /// Returns the session whose processes may outlive the hold.
    pub(crate) fn session(&self) -> Option<Session> {
        match self.term {
            Term::Login { process, audit, .. } => Some(Session::Login { process, audit }),
            Term::Terminal { leader, audit } => Some(Session::Terminal { leader, audit }),
            Term::Process(_) | Term::Submitted | Term::Starting { .. } => None,
            Term::Slurm { .. } | Term::Timed { .. } | Term::Hog => None,
        }
    }

    /// Returns the submitted task that it is for.
    pub fn task(&self) -> Option<TaskId> {
        self.label.as_ref()?.submitted()
    }

    pub(crate) fn request_id(&self) -> Option<RequestId> {
        Some(RequestId { user: self.user, token: self.token? })
    }

    /// Returns whether `limits.max_hold` ends it.
    pub(crate) fn is_limited(&self) -> bool {
        self.claim() != Claim::Preemptible && self.kind() != HoldKind::Slurm
    }

    /// Returns whether the hold keeps its board for whatever its user does next, after a logout too.
    pub(crate) fn is_standing(&self) -> bool {
        KindRules::of(self.kind()).outlasts_logout && !self.script
    }

    pub(crate) fn login_id(&self) -> Option<RequestId> {
        Some(RequestId { user: self.user, token: self.term.login_token()? })
    }

    /// Returns whether the login or the command with this token has asked for it.
    pub(crate) fn answers(&self, token: u64) -> bool {
        self.term.login_token().or(self.token) == Some(token)
    }
}

impl HoldId {
    pub(crate) const LAST: HoldId = HoldId(u64::MAX);

    pub fn next(self) -> HoldId {
        HoldId(self.0 + 1)
    }
}

impl Term {
    pub fn kind(self) -> HoldKind {
        match self {
            Term::Login { .. } => HoldKind::Login,
            Term::Terminal { .. } => HoldKind::Terminal,
            Term::Process(_) | Term::Submitted | Term::Starting { .. } => HoldKind::Process,
            Term::Slurm { .. } => HoldKind::Slurm,
            Term::Timed { .. } => HoldKind::Timed,
            Term::Hog => HoldKind::Hog,
        }
    }

    /// Returns the process whose exit ends the hold.
    pub fn process(self) -> Option<ProcessId> {
        match self {
            Term::Login { process, .. } | Term::Process(process) => Some(process),
            Term::Terminal { leader, .. } => Some(leader),
            Term::Starting { proxy } => Some(proxy),
            Term::Submitted | Term::Slurm { .. } | Term::Timed { .. } | Term::Hog => None,
        }
    }

    /// Returns that process, unless it only stands in for one that has yet to start.
    pub(crate) fn holder(self) -> Option<ProcessId> {
        self.process().filter(|_| !matches!(self, Term::Starting { .. }))
    }

    pub fn until(self) -> Option<Tick> {
        match self {
            Term::Timed { until } => Some(until),
            Term::Login { .. } | Term::Terminal { .. } | Term::Process(_) | Term::Hog => None,
            Term::Submitted | Term::Starting { .. } | Term::Slurm { .. } => None,
        }
    }

    pub(crate) fn login_token(self) -> Option<u64> {
        match self {
            Term::Login { token, .. } => Some(token),
            Term::Terminal { .. } | Term::Process(_) | Term::Timed { .. } | Term::Hog => None,
            Term::Submitted | Term::Starting { .. } | Term::Slurm { .. } => None,
        }
    }

    /// Returns whether a request on this term, for the same board, repeats one on `other`.
    pub(crate) fn repeats(self, other: Term) -> bool {
        match self {
            // Each is another task or container.
            Term::Submitted | Term::Starting { .. } => false,
            Term::Slurm { .. } => self == other,
            _ => {
                (self.kind(), self.process(), self.login_token())
                    == (other.kind(), other.process(), other.login_token())
            }
        }
    }
}
