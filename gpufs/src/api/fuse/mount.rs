//! Mounting, and clearing away the mount of a daemon that was killed.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};

use fuser::{Config, MountOption, Session, SessionACL};
use nix::errno::Errno;
use nix::mount::{MntFlags, umount2};
use nix::sys::statfs::{FUSE_SUPER_MAGIC, statfs};

use super::adapter::Adapter;
use crate::engine::Engine;

/// Makes `dir` an empty directory with nothing of ours on it.
pub fn prepare(dir: &Path) -> io::Result<()> {
    // A dead mount answers ENOTCONN until it is detached. Unlike stat, statfs is never cached.
    while let Err(Errno::ENOTCONN | Errno::ECONNABORTED) = statfs(dir) {
        detach(dir)?;
    }
    DirBuilder::new().recursive(true).mode(0o755).create(dir)?;
    if fs::read_dir(dir)?.next().is_none() {
        return Ok(());
    }
    Err(io::Error::other(match statfs(dir)?.filesystem_type() {
        FUSE_SUPER_MAGIC => "it is not empty; another gpufs may be mounted there",
        _ => "it is not empty, and a mount would hide its files",
    }))
}

fn detach(dir: &Path) -> io::Result<()> {
    match umount2(dir, MntFlags::MNT_DETACH) {
        Err(Errno::EPERM) => {
            let helper = |name| Command::new(name).args(["-u", "-z", "--"]).arg(dir).output();
            let output = helper("fusermount3").or_else(|_| helper("fusermount"))?;
            let complaint = String::from_utf8_lossy(&output.stderr).trim().to_owned();
            if output.status.success() { Ok(()) } else { Err(io::Error::other(complaint)) }
        }
        outcome => Ok(outcome?),
    }
}

pub struct Mount(PathBuf);

impl Mount {
    /// Mounts the files, and serves them on a thread. `ended` is called if the mount goes, as when
    /// someone unmounts it.
    pub fn new(engine: &'static Engine, dir: &Path, ended: fn()) -> io::Result<Mount> {
        let kernel = Arc::new(OnceLock::new());
        let session = |acl| {
            let mut config = Config::default();
            config.acl = acl;
            config.mount_options = vec![MountOption::FSName("gpufs".into()), MountOption::NoExec];
            Session::new(Adapter::new(engine, Arc::clone(&kernel)), dir, &config)
        };
        let session = match session(SessionACL::All) {
            // An ordinary user may share a mount only where /etc/fuse.conf has user_allow_other.
            Err(_) if !nix::unistd::geteuid().is_root() => session(SessionACL::Owner)?,
            outcome => outcome?,
        };
        kernel.get_or_init(|| session.notifier());
        crate::host::spawn("fuse", move || {
            if let Err(error) = session.run() {
                log::error!("the mount failed: {error}");
            }
            ended();
        });
        Ok(Mount(dir.into()))
    }

    /// Unmounts without waiting for those who still have a file open.
    pub fn detach(self) -> io::Result<()> {
        detach(&self.0)
    }
}
