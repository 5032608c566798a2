//! A shell, as the kernel knows it.

use common::Uid;

use super::{ProcessId, Term};

#[derive(Debug, Clone, Default)]
pub struct Shell {
    pub user: Uid,
    pub terminal: Option<ProcessId>,
    pub audit: Option<u32>,
    /// These are the pids above the process that asks.
    pub ancestors: Vec<u32>,
}

impl Shell {
    pub(crate) fn is_in_login(&self, term: Term) -> bool {
        let Term::Login { process, audit, .. } = term else { return false };
        self.ancestors.contains(&process.pid) || self.is_in(audit)
    }

    pub(crate) fn is_in(&self, audit: Option<u32>) -> bool {
        audit.is_some() && audit == self.audit
    }
}
