//! Each job's cgroup. It lies beneath the one that the job was started in, so that the job stays part of
//! its login or its unit, and it is named after the job's first process.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use common::jobs::TASK_UNIT;
use common::{CONFINED_CGROUP, JOB_CGROUP};
use ledger::ProcessId;
use parking_lot::Mutex;

use super::watch::Pinned;
use super::{cgroup, procfs};

pub struct JobCgroups {
    /// This directory has a link to each job's cgroup, by which this daemon or the next finds it.
    links: PathBuf,
    /// The links of the cgroups that are empty only because their job has yet to move in.
    starting: Mutex<HashSet<PathBuf>>,
}

fn name(ProcessId { pid, start }: ProcessId) -> String {
    format!("{JOB_CGROUP}{pid}.{start}")
}

fn job_named(name: &str) -> Option<ProcessId> {
    let (pid, start) = name.strip_prefix(JOB_CGROUP)?.split_once('.')?;
    Some(ProcessId { pid: pid.parse().ok()?, start: start.parse().ok()? })
}

fn is_named(cgroup: &Path, prefix: &str) -> bool {
    cgroup.file_name().and_then(OsStr::to_str).is_some_and(|name| name.starts_with(prefix))
}

/// Returns the first processes of the jobs whose cgroups this process is in, the innermost first.
pub fn jobs_around(pid: u32) -> Vec<ProcessId> {
    procfs::cgroup(pid).unwrap_or_default().rsplit('/').filter_map(job_named).collect()
}

/// Returns the nearest cgroup, from this one up, that is not of our making.
pub fn outside_jobs(cgroup: &Path) -> &Path {
    let is_ours = |it: &Path| is_named(it, JOB_CGROUP) || is_named(it, CONFINED_CGROUP);
    cgroup.ancestors().find(|it| !is_ours(it)).unwrap_or(cgroup)
}

/// Returns the cgroup, beneath a job's own, in which `deny` mode confines it.
pub fn confined(own: &Path, token: u64) -> PathBuf {
    own.join(format!("{CONFINED_CGROUP}{token:x}"))
}

/// Reads the number after a key in one of a cgroup's files.
fn count(file: PathBuf, key: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}

/// The cgroup stays root's. Rootless Podman would not move out of one that is its user's, and could then enter
/// no container.
pub fn make(cgroup: &Path) -> io::Result<()> {
    or_exists(fs::create_dir(cgroup))
}

/// Checks that cgroups can be made, with one beneath the daemon's own.
pub fn check() -> io::Result<()> {
    let path = cgroup::of_process(std::process::id())?.join(format!("{JOB_CGROUP}trial"));
    make(&path).and_then(|()| fs::remove_dir(&path))
}

fn or_exists(made: io::Result<()>) -> io::Result<()> {
    made.or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}

impl JobCgroups {
    pub fn new(runtime_dir: &Path) -> Self {
        JobCgroups { links: runtime_dir.join("jobs"), starting: Mutex::default() }
    }

    pub fn path(&self, job: ProcessId) -> Option<PathBuf> {
        fs::read_link(self.links.join(name(job))).ok()
    }

    /// This never waits.
    pub fn cpu_seconds(&self, job: ProcessId) -> Option<u64> {
        count(self.path(job)?.join("cpu.stat"), "usage_usec").map(|it| (it + 500_000) / 1_000_000)
    }

    /// Returns whether the kernel has killed a process at the limit of the job's own unit. This never waits.
    pub fn is_over_memory(&self, job: ProcessId) -> bool {
        let unit = self.path(job).and_then(|own| Some(own.parent()?.to_owned()));
        unit.filter(|unit| is_named(unit, TASK_UNIT)).is_some_and(|unit| {
            ["oom", "oom_kill"].iter().all(|key| count(unit.join("memory.events"), key) > Some(0))
        })
    }

    /// Returns the scopes to which the Podmans of the job's user have moved themselves, each with that Podman's pid.
    pub fn podman_scopes(&self, job: ProcessId) -> Vec<(u32, PathBuf)> {
        let list = || {
            let own = self.path(job)?;
            let slice = own.ancestors().find(|it| is_named(it, "user-"))?;
            let uid = slice.file_stem()?.to_str()?.strip_prefix("user-")?;
            fs::read_dir(slice.join(format!("user@{uid}.service/user.slice"))).ok()
        };
        let scope = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let pid = name.to_str()?.strip_prefix("podman-")?.strip_suffix(".scope")?;
            Some((pid.parse().ok()?, entry.path()))
        };
        list().into_iter().flatten().flatten().filter_map(scope).collect()
    }

    /// Makes a process the first of a job, and returns that job's cgroup. Call this on its user's lane.
    /// It lies in `unit`, if that is given.
    pub fn enclose(&self, process: &Pinned, unit: Option<PathBuf>) -> io::Result<PathBuf> {
        let link = self.links.join(name(process.id()));
        let path = fs::read_link(&link).or_else(|_| {
            // Beneath a confined job, this one would have only the boards that the two have in common.
            let own = unit.map_or_else(|| cgroup::of_process(process.pid()), Ok)?;
            let parent = own.ancestors().find(|it| !is_named(it, CONFINED_CGROUP)).unwrap_or(&own);
            Ok::<_, io::Error>(parent.join(name(process.id())))
        })?;
        fs::create_dir_all(&self.links)?;
        self.starting.lock().insert(link.clone());
        let moved = or_exists(symlink(&path, &link)).and_then(|()| {
            make(&path)?;
            cgroup::enter(process, &path)
        });
        if moved.is_err() && !cgroup::is_populated(&path) {
            remove(&link);
        }
        self.starting.lock().remove(&link);
        moved.map(|()| path)
    }

    /// Removes the cgroups that have no process left, and with them their device programs. Those of jobs
    /// that go on elsewhere stay.
    pub fn sweep(&self, goes_on: impl Fn(ProcessId) -> bool) {
        for link in fs::read_dir(&self.links).into_iter().flatten().flatten() {
            let is_needed = link.file_name().to_str().and_then(job_named).is_some_and(&goes_on)
                || self.starting.lock().contains(&link.path())
                || cgroup::is_populated(&link.path());
            if !is_needed {
                remove(&link.path());
            }
        }
    }
}

fn remove(link: &Path) {
    let Ok(path) = fs::read_link(link) else { return };
    cgroup::tree(&path).iter().rev().for_each(|dir| drop(fs::remove_dir(dir)));
    if !path.exists() {
        let _ = fs::remove_file(link);
    }
}
