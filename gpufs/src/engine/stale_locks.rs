//! Removing the old scripts' locks that nobody is left to free. Such a lock does not say which process has
//! made it, so it is stale once its owner has run no program at all for `idle.reclaim_after`.

use std::collections::BTreeMap;

use common::Uid;
use ledger::Tick;

use super::Engine;
use crate::host::{clock, procfs};
use ledger::processes;

/// This has when each lock's owner was last seen to run a program.
#[derive(Default)]
pub(super) struct StaleLocks(BTreeMap<Uid, Tick>);

impl StaleLocks {
    pub fn review(&mut self, engine: &'static Engine) {
        let core = engine.core.lock();
        let (locks, span) =
            (core.script_locks.theirs(&core.ledger), core.ledger.policy().reclaim_after);
        drop(core);
        self.0.retain(|user, _| locks.values().any(|(owner, _)| owner == user));
        for (board, (owner, age)) in locks {
            if has_program(owner) {
                self.0.insert(owner, clock::now());
            } else if age >= span
                && self.0.get(&owner).is_none_or(|seen| clock::now().since(*seen) >= span)
            {
                engine.update(|ledger| ledger.drop_stale_lock(board));
            }
        }
    }
}

/// Reading `/proc/PID/status` never waits for the process.
fn has_program(user: Uid) -> bool {
    let is_program = |pid| {
        procfs::status(pid).is_ok_and(|it| {
            it.uid == user
                && processes::is_program(&it.name)
                && !processes::is_helper(&it.name, || procfs::cgroup(pid))
        })
    };
    procfs::pids().map_or(true, |mut pids| pids.any(is_program))
}
