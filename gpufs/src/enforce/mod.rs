//! `deny` mode: the kernel's filter on who may open which board.
//!
//! Changing the map is quick, and is done under the engine's lock. Whatever else is done to a
//! cgroup waits for a lock of the kernel's that users can keep busy, and is done outside it.

#[allow(unsafe_code)]
mod bpf;
pub mod cgroup;
mod jobs;
mod program;

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bpf::{Key, Map, Program};
use common::Uid;
pub use jobs::Jobs;
use ledger::Node;

use crate::driver::nodes::Caps;

/// The name of the program and the map, as `bpftool` shows them. A later daemon knows the program by it.
const NAME: &str = "gpulock";
/// The size of the map. 248 boards of 7 instances, each with 3 nodes, take 5,208 entries.
const MAX_ENTRIES: u32 = 8192;

/// Who may open which node.
pub struct Access {
    map: Arc<Map>,
    entries: BTreeSet<Key>,
}

/// An [`Access`] as the program refers to it.
pub struct AccessMap(Arc<Map>);

impl Access {
    pub fn new() -> io::Result<Self> {
        Ok(Access { map: Arc::new(Map::new(NAME, MAX_ENTRIES)?), entries: BTreeSet::new() })
    }

    pub fn map(&self) -> AccessMap {
        AccessMap(Arc::clone(&self.map))
    }

    /// Makes the map match `allowed`. It takes away before it gives, so that no node is open to two
    /// owners in between.
    pub fn set(&mut self, allowed: impl Iterator<Item = (Node, Uid)>) -> io::Result<()> {
        let wanted: BTreeSet<Key> =
            allowed.map(|(node, uid)| [node.major, node.minor, uid]).collect();
        for key in &self.entries - &wanted {
            self.map.remove(&key)?;
            self.entries.remove(&key);
        }
        for key in &wanted - &self.entries {
            self.map.insert(&key)?;
            self.entries.insert(key);
        }
        Ok(())
    }
}

/// What a program was built for, and where it is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Scope {
    cgroup: PathBuf,
    caps: Option<Caps>,
    min_uid: Uid,
}

pub struct Filter {
    /// A link to the cgroup, made before anything is attached there. A daemon that is not in `deny`
    /// mode touches no other, and so leaves alone the filter of another daemon on the same machine.
    record: PathBuf,
    /// The scope of the program that is attached, and the program's id.
    attached: Option<(Scope, u32)>,
}

impl Filter {
    pub fn new(runtime_dir: &Path) -> Self {
        Filter { record: runtime_dir.join("filter"), attached: None }
    }

    pub fn scope(&self) -> Option<Scope> {
        self.attached.as_ref().map(|(scope, _)| scope.clone())
    }

    /// Leaves exactly one program of ours attached. The new one goes on before the old come off.
    pub fn install(&mut self, at: Option<&Path>, map: &AccessMap, min_uid: Uid) -> io::Result<()> {
        let path =
            at.map_or_else(cgroup::root, |named| named.canonicalize().map_err(about(named)))?;
        let caps = Caps::find(self.attached.as_ref().and_then(|(scope, _)| scope.caps));
        let scope = Scope { cgroup: path.clone(), caps, min_uid };
        let dir = cgroup::open(&path).map_err(about(&path))?;
        let present = Program::attached_to(dir.as_fd()).map_err(about(&path))?;
        if self.attached.as_ref().is_some_and(|(old, id)| *old == scope && present.contains(id)) {
            return Ok(());
        }

        let program = Program::load(NAME, &program::by_owner(caps, &map.0, min_uid))?;
        if fs::read_link(&self.record).ok().as_ref() != Some(&path) {
            self.remove()?;
            symlink(&path, &self.record).map_err(about(&self.record))?;
        }
        program.attach(dir.as_fd()).map_err(about(&path))?;
        let (id, _) = program.id_and_name()?;
        detach_ours(&path, Some(id))?;
        self.attached = Some((scope, id));
        Ok(())
    }

    /// Detaches the filter, even one that an earlier daemon attached.
    pub fn remove(&mut self) -> io::Result<()> {
        self.attached = None;
        let Ok(path) = fs::read_link(&self.record) else { return Ok(()) };
        detach_ours(&path, None)?;
        fs::remove_file(&self.record)
    }
}

/// Carries out `gpufs --remove-filter`. It also looks where the configuration would put a filter,
/// in case the runtime directory has been cleared.
pub fn purge(runtime_dir: &Path, configured: Option<&Path>) -> io::Result<()> {
    Jobs::new(runtime_dir).sweep();
    Filter::new(runtime_dir).remove()?;
    let usual = configured.map(PathBuf::from).into_iter().chain(cgroup::root());
    usual.filter(|path| cgroup::open(path).is_ok()).try_for_each(|path| detach_ours(&path, None))
}

fn detach_ours(path: &Path, but: Option<u32>) -> io::Result<()> {
    let detach = || {
        let dir = cgroup::open(path)?;
        for id in Program::attached_to(dir.as_fd())?.into_iter().filter(|id| Some(*id) != but) {
            let program = match Program::with_id(id) {
                Err(gone) if gone.kind() == ErrorKind::NotFound => continue,
                program => program?,
            };
            if program.id_and_name()?.1 == NAME.as_bytes() {
                program.detach(dir.as_fd())?;
            }
        }
        Ok::<(), io::Error>(())
    };
    // A cgroup that has gone took its programs with it.
    detach().or_else(|error| if path.exists() { Err(about(path)(error)) } else { Ok(()) })
}

fn about(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
