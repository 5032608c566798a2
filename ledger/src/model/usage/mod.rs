//! Whether a board is in use, and by whom.

mod cpu;
mod programs;
#[cfg(test)]
mod tests;
mod tracker;

use std::collections::{BTreeMap, BTreeSet};

use common::Uid;
use common::container::UNKNOWN_MAKER;
use common::status::Recovery;
pub(crate) use cpu::CpuMeter;
pub use programs::is_desktop_program;
pub use tracker::Waiver;
pub(crate) use tracker::{Cause, UsageTracker};

/// What a sample says about who is using a board. Display and ignored processes are left out.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub(crate) struct Usage {
    /// The users whose processes are on the board. `None` stands for a pid that `/proc` lacks.
    pub users: BTreeSet<Option<Uid>>,
    /// The pids whose user is known.
    pub processes: Vec<(u32, Uid)>,
    /// The board is too much in use to be free.
    pub occupied: bool,
    /// Its processes are computing, or the driver cannot say.
    pub working: bool,
    /// More work would only slow down what is there.
    pub is_at_full_load: bool,
    pub mig: bool,
    pub recovery: Option<Recovery>,
    /// The memory is in MiB.
    pub memory_used: u64,
    /// This leaves out what stays counted after its process has gone, as on a NUMA node.
    pub memory_in_use: u64,
    /// The MiB of those of `processes` for which the driver tells, by pid.
    pub memory_by_pid: BTreeMap<u32, u64>,
    /// The driver cannot list the processes.
    pub is_unlisted: bool,
}

/// Returns whether a process of this user, on a board of this owner's, is the owner's work. Root's
/// processes are, as under sudo. So is a process whose user cannot be told, as in a container.
pub(crate) fn counts_as_owners(user: Option<Uid>, owner: Uid) -> bool {
    user.is_none_or(|user| [owner, 0, UNKNOWN_MAKER].contains(&user))
}

impl Usage {
    /// Returns whether the driver's own word keeps the board from being given out.
    pub fn is_out_of_service(&self) -> bool {
        self.mig || self.recovery.is_some()
    }

    /// Returns each process of the user's own with its MiB.
    pub fn processes_of(&self, user: Uid) -> impl Iterator<Item = (u32, u64)> {
        let own = self.processes.iter().filter(move |(_, uid)| *uid == user);
        own.map(|(pid, _)| (*pid, self.memory_by_pid.get(pid).copied().unwrap_or(0)))
    }

    pub fn memory_of(&self, user: Uid) -> u64 {
        self.processes_of(user).map(|(_, size)| size).sum()
    }

    /// Makes it what it would be if the owner's work had gone.
    pub fn remove_work_of(&mut self, owner: Uid) {
        self.memory_in_use = self.memory_in_use.saturating_sub(self.memory_of(owner));
        self.processes.retain(|(_, user)| *user != owner);
        self.users.remove(&Some(owner));
        if self.users.iter().all(|user| counts_as_owners(*user, owner)) {
            let Usage { mig, recovery, is_unlisted, .. } = *self;
            *self = Usage { mig, recovery, is_unlisted, ..Usage::default() };
        }
    }

    pub fn includes_work_of(&self, owner: Uid) -> bool {
        self.users.iter().any(|user| counts_as_owners(*user, owner))
    }
}
