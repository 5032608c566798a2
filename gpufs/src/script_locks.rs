//! The old scripts' locks: `/dev/shm/gpu_lock_N`, a symlink whose owner is the holder.
//! Anyone can make one and point it anywhere, so none is ever followed.

use std::fs;
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use common::{Index, Uid};

use crate::clock::Tick;
use crate::ledger::{Board, Grant, Uuid};
use crate::machine::Machine;

/// Between decisions, a look this often keeps `state` current.
const PERIOD: Duration = Duration::from_millis(500);

pub struct ScriptLocks {
    /// Our own locks point at their board's directory, and are known by that.
    mount: PathBuf,
    synced: Tick,
}

#[derive(PartialEq)]
enum Lock {
    Ours(Uid),
    Theirs(Uid),
}

fn path(index: u32) -> PathBuf {
    format!("/dev/shm/gpu_lock_{index}").into()
}

impl ScriptLocks {
    pub fn new(mount: &Path) -> Self {
        ScriptLocks { mount: mount.into(), synced: Tick::default() }
    }

    fn target(&self, index: u32) -> PathBuf {
        self.mount.join(index.to_string())
    }

    fn look(&self, index: u32) -> Option<Lock> {
        let holder = fs::symlink_metadata(path(index)).ok()?.uid();
        let ours = fs::read_link(path(index)).is_ok_and(|target| target == self.target(index));
        Some(if ours { Lock::Ours(holder) } else { Lock::Theirs(holder) })
    }

    /// Does nothing where there is a lock already.
    fn publish(&self, index: u32, holder: Uid) {
        if symlink(self.target(index), path(index)).is_ok() {
            // Only root can; an ordinary user's daemon leaves the lock in its own name.
            let _ = lchown(path(index), Some(holder), None);
        }
    }

    /// Tells the ledger of their locks, and makes ours match it.
    pub fn sync(&mut self, machine: &mut Machine, at_once: bool) {
        let now = Tick::now();
        if !at_once && now < self.synced + PERIOD {
            return;
        }
        self.synced = now;
        let publishing = machine.config.legacy.publish_locks;
        let boards: Vec<(Uuid, Index, Option<Uid>)> =
            machine.ledger.boards().map(|(uuid, b)| (uuid.clone(), b.index, b.owner())).collect();
        for (uuid, Index { board: index, instance }, owner) in boards {
            let (found, wanted) = (self.look(index), owner.filter(|_| publishing));
            let theirs = theirs(&found);
            // Under the filter such a lock gives nobody a board, and could only keep others off it.
            machine.ledger.set_script_lock(&uuid, theirs.filter(|_| !machine.denying));
            // An old script that takes a board in MIG mode lands on an instance of it.
            if theirs.is_none() && instance.is_none() && found != wanted.map(Lock::Ours) {
                if found.is_some() {
                    let _ = fs::remove_file(path(index));
                }
                wanted.inspect(|holder| self.publish(index, *holder));
            }
        }
    }

    /// The last look before a grant. With `publish_locks`, making the link settles a race with an
    /// old script as it would between two of them. False if the ledger was behind, which it now is not.
    pub fn claim(&mut self, machine: &mut Machine, grant: &Grant) -> bool {
        let as_known = |board: &Board| {
            if machine.config.legacy.publish_locks && !board.index.is_instance() {
                self.publish(board.index.board, grant.uid());
            }
            machine.denying || theirs(&self.look(board.index.board)) == board.script_lock
        };
        let mut boards = grant.boards().iter().filter_map(|uuid| machine.ledger.board(uuid));
        let right = boards.all(|board| board.owner().is_some() || as_known(board));
        if !right {
            self.sync(machine, true);
        }
        right
    }
}

fn theirs(lock: &Option<Lock>) -> Option<Uid> {
    if let Some(Lock::Theirs(holder)) = lock { Some(*holder) } else { None }
}
