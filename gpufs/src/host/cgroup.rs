//! Finding things in the cgroup v2 hierarchy.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirEntryExt, MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use common::Uid;
use common::container::{self, SLICES};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

use super::watch::Pinned;

fn is_cgroup(path: &Path) -> bool {
    statfs(path).is_ok_and(|system| system.filesystem_type() == CGROUP2_SUPER_MAGIC)
}

/// Returns the root of the hierarchy. The second path is where a machine that also has version 1
/// mounts it.
pub fn root() -> io::Result<PathBuf> {
    let usual = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(PathBuf::from);
    let found = usual.into_iter().find(|path| is_cgroup(path));
    found.ok_or_else(|| io::Error::other("cgroup v2 is not mounted under /sys/fs/cgroup"))
}

pub fn open(path: &Path) -> io::Result<File> {
    let dir = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path)?;
    if is_cgroup(path) { Ok(dir) } else { Err(io::Error::other("it is not a version 2 cgroup")) }
}

pub fn of_process(pid: u32) -> io::Result<PathBuf> {
    let all = fs::read_to_string(format!("/proc/{pid}/cgroup"))?;
    let own = all.lines().find_map(|line| line.strip_prefix("0::/")).map(Path::new);
    // The path of a cgroup outside our cgroup namespace begins with `..`.
    let plain = |path: &&Path| path.components().all(|part| matches!(part, Component::Normal(_)));
    Ok(root()?
        .join(own.filter(plain).ok_or_else(|| io::Error::other("its cgroup is out of sight"))?))
}

/// Returns a cgroup and all those beneath it, each after its parent.
pub fn tree(top: &Path) -> Vec<PathBuf> {
    let (mut all, mut visited) = (vec![top.to_owned()], 0);
    while let Some(dir) = all.get(visited) {
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        all.extend(below.map(|entry| entry.path()));
        visited += 1;
    }
    all
}

/// Returns the pids in a cgroup and beneath it.
pub fn pids(top: &Path) -> Vec<u32> {
    let list = |dir: PathBuf| fs::read_to_string(dir.join("cgroup.procs")).unwrap_or_default();
    let lists: String = tree(top).into_iter().map(list).collect();
    lists.lines().flat_map(str::parse).collect()
}

/// This never waits.
pub fn is_populated(path: &Path) -> bool {
    fs::read_to_string(path.join("cgroup.events")).is_ok_and(|it| it.contains("populated 1"))
}

/// Moves a process. This waits for a lock of the kernel's that users can keep busy.
pub fn enter(process: &Pinned, cgroup: &Path) -> io::Result<()> {
    let mut members = File::options().write(true).open(cgroup.join("cgroup.procs"))?;
    // This check comes last before the pid is used, which might otherwise be another process's by now.
    process.check_alive()?;
    members.write_all(process.pid().to_string().as_bytes())
}

/// Gives a cgroup a controller, by way of all those above it, if the kernel has that one.
pub fn hand_down(controller: &str, cgroup: &Path) {
    let above = Vec::from_iter(cgroup.ancestors().skip(1).take_while(|it| is_cgroup(it)));
    let enable =
        |it: &&Path| fs::write(it.join("cgroup.subtree_control"), format!("+{controller}"));
    let _ = above.iter().rev().try_for_each(enable);
}

/// Returns the slice in which systemd keeps all of this user's logins and jobs: the one that these
/// processes are in, or else the one in the usual place. Any other cgroup may have other users in it.
pub fn slice_of(user: Uid, pids: impl IntoIterator<Item = u32>) -> Option<PathBuf> {
    let name = format!("user-{user}.slice");
    let above = |pid| {
        let own = of_process(pid).ok()?;
        own.ancestors().filter(|it| it.ends_with(&name)).last().map(PathBuf::from)
    };
    let usual = || Some(root().ok()?.join("user.slice").join(&name)).filter(|it| is_cgroup(it));
    pids.into_iter().find_map(above).or_else(usual)
}

fn makers_slices() -> io::Result<PathBuf> {
    Ok(root()?.join(SLICES.trim_start_matches('/')))
}

/// Makes the slice for a user's containers before systemd does, so that it has an id.
pub fn make_slice(maker: Uid) -> io::Result<()> {
    fs::create_dir_all(makers_slices()?.join(container::slice(maker)))
}

/// Returns the ids of the cgroups in which Docker runs NVIDIA's hook. No container is in those, so all there is root's.
pub fn engines() -> impl Iterator<Item = (u64, Uid)> {
    let id = |unit| Some(fs::metadata(root().ok()?.join("system.slice").join(unit)).ok()?.ino());
    ["containerd.service", "docker.service"].into_iter().filter_map(id).map(|id| (id, 0))
}

/// Returns the id of each maker's slice, which is its inode's number, with its maker.
pub fn slices() -> Vec<(u64, Uid)> {
    let entries = makers_slices().and_then(fs::read_dir).into_iter().flatten().flatten();
    entries
        .filter_map(|it| Some((it.ino(), container::maker_of(it.file_name().to_str()?)?)))
        .collect()
}
