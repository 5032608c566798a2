//! The old scripts' locks: `/dev/shm/gpu_lock_N`, a symlink whose owner is the holder.
//! Anyone can make one and point it anywhere, so none is ever followed.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use common::Uid;
use ledger::{Ledger, Proposal, Tick};

use super::clock;

pub const DIRECTORY: &str = "/dev/shm";
/// Between decisions, a look this often keeps `state` current.
const PERIOD: Duration = Duration::from_millis(500);

pub struct ScriptLocks {
    dir: PathBuf,
    /// Our own locks point at their board's directory under the mount, and are known by that.
    mount: PathBuf,
    /// This is `legacy.publish_locks`.
    pub publishing: bool,
    /// The last look found a lock that is not ours.
    pub any_theirs: bool,
    synced: Tick,
}

#[derive(Clone, Copy, PartialEq)]
enum Lock {
    Ours(Uid),
    Theirs(Uid),
}

impl ScriptLocks {
    pub fn new(dir: &Path, mount: &Path, publishing: bool) -> Self {
        let (dir, mount) = (dir.into(), mount.into());
        ScriptLocks { dir, mount, publishing, any_theirs: false, synced: Tick::default() }
    }

    pub fn is_due(&self) -> bool {
        clock::now() >= self.synced + PERIOD
    }

    /// Tells the ledger of the old scripts' locks, and makes our own locks match the ledger.
    pub fn sync(&mut self, ledger: &mut Ledger) {
        (self.synced, self.any_theirs) = (clock::now(), false);
        for (uuid, index, owner) in ledger.lock_holders() {
            let (found, wanted) = (self.look(index.board), owner.filter(|_| self.publishing));
            ledger.set_script_lock(&uuid, theirs(found));
            self.any_theirs |= theirs(found).is_some();
            // An old script that takes a board in MIG mode lands on an instance of it.
            if theirs(found).is_none() && !index.is_instance() && found != wanted.map(Lock::Ours) {
                if found.is_some() {
                    let _ = fs::remove_file(self.path(index.board));
                }
                wanted.inspect(|holder| self.publish(index.board, *holder));
            }
        }
    }

    /// This is the last look before a grant. When we publish, making the link settles a race with an
    /// old script as it would between two of them. Returns false if the ledger was behind, which it
    /// now is not.
    pub fn claim(&mut self, ledger: &mut Ledger, proposal: &Proposal) -> bool {
        let mut was_behind = false;
        for (uuid, index) in proposal.unowned_boards() {
            if self.publishing && !index.is_instance() {
                self.publish(index.board, proposal.user());
            }
            was_behind |= ledger.set_script_lock(uuid, theirs(self.look(index.board)));
        }
        if was_behind {
            self.sync(ledger);
        }
        !was_behind
    }

    /// Returns each old script's lock, with its owner and its age.
    pub fn theirs(&self, ledger: &Ledger) -> BTreeMap<u32, (Uid, Duration)> {
        let lock = |board: u32| {
            let made = fs::symlink_metadata(self.path(board)).and_then(|it| it.modified()).ok()?;
            Some((board, (theirs(self.look(board))?, made.elapsed().unwrap_or_default())))
        };
        let boards = ledger.lock_holders().into_iter().filter(|_| self.any_theirs);
        boards.filter_map(|(_, index, _)| lock(index.board)).collect()
    }

    /// Removes an old script's lock. Anyone can put a directory with files in its place, which is moved aside.
    pub fn remove(&mut self, board: u32, ledger: &mut Ledger) {
        let path = self.path(board);
        let aside = path.with_extension(format!("{:x}", common::client::new_token()));
        if theirs(self.look(board)).is_some() {
            let _ = fs::remove_file(&path).or_else(|_| fs::rename(&path, aside));
        }
        self.sync(ledger);
    }

    fn path(&self, board: u32) -> PathBuf {
        self.dir.join(format!("gpu_lock_{board}"))
    }

    fn target(&self, board: u32) -> PathBuf {
        self.mount.join(board.to_string())
    }

    fn look(&self, board: u32) -> Option<Lock> {
        let holder = fs::symlink_metadata(self.path(board)).ok()?.uid();
        let ours = fs::read_link(self.path(board)).is_ok_and(|it| it == self.target(board));
        Some(if ours { Lock::Ours(holder) } else { Lock::Theirs(holder) })
    }

    /// Makes our lock on the board, unless there is a lock already.
    fn publish(&self, board: u32, holder: Uid) {
        if symlink(self.target(board), self.path(board)).is_ok() {
            // Only root can do this. An ordinary user's daemon leaves the lock in its own name.
            let _ = lchown(self.path(board), Some(holder), None);
        }
    }
}

fn theirs(lock: Option<Lock>) -> Option<Uid> {
    if let Some(Lock::Theirs(holder)) = lock { Some(holder) } else { None }
}
