//! `deny` mode: the kernel's filter on who may open which board.
//!
//! Changing the map is quick, and is done under the engine's lock. Whatever else is done to a
//! cgroup waits for a lock of the kernel's that users can keep busy, and is done outside it.

mod access;
#[allow(unsafe_code)]
mod bpf;
mod confine;
mod program;

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

pub use access::{Access, AccessMap};
use bpf::Program;
use common::Uid;
pub use confine::confine;

use crate::driver::nodes::Caps;
use crate::host::cgroup;
use crate::host::job_cgroups::JobCgroups;

/// The name of the program and the map, as `bpftool` shows them. A later daemon knows the program by it.
const NAME: &str = "gpulock";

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
    /// The kernel is too old to tell a device program which cgroups a process is under.
    pub goes_by_uid_alone: bool,
}

impl Filter {
    pub fn new(runtime_dir: &Path) -> Self {
        Filter { record: runtime_dir.join("filter"), attached: None, goes_by_uid_alone: false }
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

        let load =
            |by_cgroup| Program::load(NAME, &program::by_owner(caps, &map.0, min_uid, by_cgroup));
        let by_cgroup = load(true);
        self.goes_by_uid_alone = by_cgroup.is_err();
        let program = by_cgroup.or_else(|_| load(false))?;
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
    JobCgroups::new(runtime_dir).sweep(|_| false);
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
