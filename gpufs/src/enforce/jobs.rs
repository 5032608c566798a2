//! Confining a job to its own boards, so that CUDA counts them from 0.
//!
//! This is no barrier, since a job can start processes elsewhere. The filter by owner is.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use common::JOB_CGROUP;
use ledger::Node;
use parking_lot::Mutex;

use super::bpf::Program;
use super::{Scope, cgroup, program};
use crate::host::watch::Pinned;

pub struct Jobs {
    /// This directory has a link to each job's cgroup, by which this daemon or the next removes it.
    records: PathBuf,
    /// The records of the cgroups that are empty only because their job has yet to move in.
    starting: Mutex<HashSet<PathBuf>>,
}

impl Jobs {
    pub fn new(runtime_dir: &Path) -> Self {
        Jobs { records: runtime_dir.join("jobs"), starting: Mutex::default() }
    }

    /// Moves the process to a new cgroup beneath its own. Call this on the lane of the process's user.
    pub fn confine(
        &self,
        job: &Pinned,
        token: u64,
        nodes: &[Node],
        scope: &Scope,
    ) -> io::Result<()> {
        // Beneath another job's cgroup, the job would have only the boards that the two have in common.
        let own = cgroup::of_process(job.pid())?;
        let parent = parent_of_job(&own).unwrap_or(&own);
        if !parent.starts_with(&scope.cgroup) || parent.iter().any(is_jobs) {
            return Err(io::Error::other(
                "it is outside enforce.cgroup, or deep inside another job",
            ));
        }
        let name = format!("{JOB_CGROUP}{}-{token:x}", job.pid());
        let (path, record) = (parent.join(&name), self.records.join(&name));
        let program = Program::load("gpulock_job", &program::by_list(scope.caps, nodes))?;

        fs::create_dir_all(&self.records)?;
        self.starting.lock().insert(record.clone());
        let moved = symlink(&path, &record).and_then(|()| {
            fs::create_dir(&path)?;
            program.attach(cgroup::open(&path)?.as_fd())?;
            enter(job, &path)
        });
        self.starting.lock().remove(&record);
        moved
    }

    /// Moves a process out of the job's cgroup that it is in. This is for a job that is started
    /// inside a confined one when there is no filter any more.
    pub fn unconfine(&self, job: &Pinned) -> io::Result<()> {
        parent_of_job(&cgroup::of_process(job.pid())?).map_or(Ok(()), |parent| enter(job, parent))
    }

    /// Removes the cgroups that have no process left, and with them their programs.
    pub fn sweep(&self) {
        let records = fs::read_dir(&self.records).into_iter().flatten().flatten();
        for record in
            records.map(|entry| entry.path()).filter(|it| !self.starting.lock().contains(it))
        {
            let removed = fs::read_link(&record).and_then(fs::remove_dir);
            if removed.err().is_none_or(|error| error.kind() == ErrorKind::NotFound) {
                let _ = fs::remove_file(record);
            }
        }
    }
}

fn is_jobs(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(JOB_CGROUP.as_bytes())
}

/// Returns the cgroup that a job came from, if `cgroup` is a job's.
fn parent_of_job(cgroup: &Path) -> Option<&Path> {
    cgroup.parent().filter(|_| cgroup.file_name().is_some_and(is_jobs))
}

fn enter(job: &Pinned, cgroup: &Path) -> io::Result<()> {
    let mut members = File::options().write(true).open(cgroup.join("cgroup.procs"))?;
    // This check comes last before the pid is used, which might otherwise be another process's by now.
    job.check_alive()?;
    members.write_all(job.pid().to_string().as_bytes())
}
