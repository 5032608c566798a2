//! Confining a job to its own boards, so that CUDA counts them from 0.
//!
//! This is no barrier, since a job can start processes elsewhere. The filter by owner is.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use ledger::{Node, RequestId};

use super::bpf::Program;
use super::{Scope, program};
use crate::host::watch::Pinned;
use crate::host::{cgroup, job_cgroups};

/// Moves a job's first process to a cgroup beneath the job's own. Call this on its user's lane.
pub fn confine(
    job: &Pinned,
    own: &Path,
    id: RequestId,
    nodes: &[Node],
    scope: &Scope,
) -> io::Result<()> {
    if !own.starts_with(&scope.cgroup) {
        return Err(io::Error::other("it is outside enforce.cgroup"));
    }
    let path = job_cgroups::confined(own, id.token);
    let program = Program::load("gpulock_job", &program::by_list(scope.caps, nodes))?;
    job_cgroups::make(&path)?;
    program.attach(cgroup::open(&path)?.as_fd())?;
    cgroup::enter(job, &path)
}
