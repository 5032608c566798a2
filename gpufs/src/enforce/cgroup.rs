//! Finding things in the cgroup v2 hierarchy.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirEntryExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use common::Uid;
use common::container::{self, SLICES};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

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

/// Returns each such slice's id, which is its inode's number, with its maker.
pub fn slices() -> Vec<(u64, Uid)> {
    let entries = makers_slices().and_then(fs::read_dir).into_iter().flatten().flatten();
    entries
        .filter_map(|it| Some((it.ino(), container::maker_of(it.file_name().to_str()?)?)))
        .collect()
}
