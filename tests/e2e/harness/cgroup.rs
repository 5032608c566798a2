//! A cgroup of a test's own, and device nodes with which to try the filter.

use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fs, io, thread};

use super::{Host, Shell, source};

static MADE: AtomicUsize = AtomicUsize::new(0);

/// A cgroup that is removed, with all beneath it, when it is dropped.
pub struct Cgroup(pub PathBuf);

impl Cgroup {
    pub fn new() -> Cgroup {
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
        let mount = mounts.lines().find(|line| line.contains(" cgroup2 ")).expect("no cgroup v2");
        let ours = fs::read_to_string("/proc/self/cgroup").unwrap();
        let ours = ours.lines().find_map(|line| line.strip_prefix("0::/")).unwrap();
        let name =
            format!("gpulock-test-{}-{}", process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        let path = Path::new(mount.split(' ').nth(1).unwrap()).join(ours).join(name);
        fs::create_dir(&path).unwrap();
        Cgroup(path)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        fn remove(dir: &Path) -> io::Result<()> {
            let mut children = fs::read_dir(dir)?.flatten().filter(|entry| entry.path().is_dir());
            children.try_for_each(|child| remove(&child.path()))?;
            fs::remove_dir(dir)
        }
        // Removal fails while the cgroup's processes are still dying.
        for _ in (0..1000).take_while(|_| remove(&self.0).is_err()) {
            thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Host {
    /// Makes `/dev/nvidia0` to 3 and the control nodes, and installs `opens` and `programs`.
    pub fn make_nodes(&self) {
        self.root(
            "rm -rf /dev/nvidia*; for n in 0 1 2 3; do mknod -m 666 /dev/nvidia$n c 195 $n; done &&
             mknod -m 666 /dev/nvidiactl c 195 255 && mknod -m 666 /dev/nvidia-modeset c 195 254",
        );
        self.install("fixtures/opens.py", "/usr/bin/opens");
        let mut cc = Command::new("cc");
        cc.args(["-Wall", "-Werror", "-o"]).arg(self.path("/usr/bin/programs"));
        assert!(cc.arg(source("fixtures/programs.c")).status().unwrap().success());
        self.root("chmod 755 /usr/bin/programs");
    }

    /// Returns how many of gpulock's programs the kernel has on the root of the world's cgroups.
    pub fn filters(&self) -> usize {
        self.root("programs /sys/fs/cgroup").lines().filter(|name| *name == "gpulock").count()
    }
}

impl Shell {
    /// Returns the minors of the boards that this shell may open.
    #[track_caller]
    pub fn opens(&mut self) -> String {
        self.ok("opens")
    }
}
