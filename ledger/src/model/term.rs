//! What ends a hold, and how the kinds of hold differ by that.

use common::status::HoldKind;
use serde::{Deserialize, Serialize};

use super::{ProcessId, Tick};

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

    /// Returns the session whose processes may outlive the hold.
    pub(crate) fn session(self) -> Option<Session> {
        match self {
            Term::Login { process, audit, .. } => Some(Session::Login { process, audit }),
            Term::Terminal { leader, audit } => Some(Session::Terminal { leader, audit }),
            Term::Process(_) | Term::Submitted | Term::Starting { .. } => None,
            Term::Slurm { .. } | Term::Timed { .. } | Term::Hog => None,
        }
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
