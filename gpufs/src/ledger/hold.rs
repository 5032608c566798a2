//! Holds, and what is remembered of them once they end. These types are stored: see `store`.

use arrayvec::ArrayString;
use common::status::HoldKind;
use serde::{Deserialize, Serialize};

use crate::clock::Tick;

/// Names one process for the whole of a boot, although pids are used again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: u32,
    /// In clock ticks since boot, as `/proc/PID/stat` has it.
    pub start: u64,
}

/// What ends a hold, besides a release.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Term {
    /// `audit` is the login's audit session, if it has one of its own.
    Login {
        process: ProcessId,
        token: u64,
        audit: Option<u32>,
    },
    /// `audit` is the audit session that the leader is in.
    Terminal {
        leader: ProcessId,
        audit: Option<u32>,
    },
    Process(ProcessId),
    Timed {
        until: Tick,
    },
    Hog,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub term: Term,
    pub since: Tick,
    /// The leader of the terminal from which it was made.
    pub terminal: Option<ProcessId>,
    /// Names the command that asked for it, should that ask again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<u64>,
    /// When its owner was told that it is about to end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warned_at: Option<Tick>,
    /// The name of the program that it is for. It is empty where that is unknown.
    #[serde(default, skip_serializing_if = "ArrayString::is_empty")]
    pub program: ArrayString<48>,
}

impl Hold {
    pub fn new(term: Term, since: Tick, terminal: Option<ProcessId>) -> Self {
        Hold { term, since, terminal, token: None, warned_at: None, program: ArrayString::new() }
    }

    /// `name` has been escaped. As much of it as fits is kept.
    pub fn for_program(mut self, name: &str) -> Self {
        let _ = name.chars().try_for_each(|c| self.program.try_push(c));
        self
    }

    pub fn program(&self) -> Option<String> {
        (!self.program.is_empty()).then(|| self.program.to_string())
    }

    pub(super) fn answers(&self, token: u64) -> bool {
        self.term.token().or(self.token) == Some(token)
    }
}

/// How to find the processes that an ended login or terminal left running.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trail {
    Login { process: ProcessId, audit: Option<u32> },
    Terminal { leader: ProcessId, audit: Option<u32> },
}

impl Term {
    pub fn kind(self) -> HoldKind {
        match self {
            Term::Login { .. } => HoldKind::Login,
            Term::Terminal { .. } => HoldKind::Terminal,
            Term::Process(_) => HoldKind::Process,
            Term::Timed { .. } => HoldKind::Timed,
            Term::Hog => HoldKind::Hog,
        }
    }

    /// The process whose exit ends the hold.
    pub fn process(self) -> Option<ProcessId> {
        match self {
            Term::Login { process, .. } | Term::Process(process) => Some(process),
            Term::Terminal { leader, .. } => Some(leader),
            Term::Timed { .. } | Term::Hog => None,
        }
    }

    pub fn until(self) -> Option<Tick> {
        if let Term::Timed { until } = self { Some(until) } else { None }
    }

    pub(super) fn token(self) -> Option<u64> {
        if let Term::Login { token, .. } = self { Some(token) } else { None }
    }

    /// Whether a request on these terms repeats one on `other`, if it is for the same board.
    pub(super) fn repeats(self, other: Term) -> bool {
        (self.kind(), self.process(), self.token())
            == (other.kind(), other.process(), other.token())
    }

    pub(super) fn trail(self) -> Option<Trail> {
        match self {
            Term::Login { process, audit, .. } => Some(Trail::Login { process, audit }),
            Term::Terminal { leader, audit } => Some(Trail::Terminal { leader, audit }),
            _ => None,
        }
    }
}
