//! Finding all the processes of a job, and no others.
//!
//! They are those in its cgroup, and their descendants that have been moved out of it, as the panes of
//! tmux and the containers of Podman are. A job that has no cgroup is its first process with its descendants.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use ledger::{Job, ProcessId};

use super::job_cgroups::{JobCgroups, outside_jobs};
use super::survivors::{Candidate, Census};
use super::{cgroup, procfs, watch};

struct Search<'a> {
    job: &'a Job,
    cgroup: Option<PathBuf>,
    found: BTreeMap<u32, Candidate>,
    unvisited: VecDeque<ProcessId>,
    /// The cgroups to which a descendant has been followed.
    followed: BTreeSet<PathBuf>,
}

/// Returns the job's living processes, with those that were `known` to be its own before. This reads
/// `/proc/PID/stat`: see [`Stat`](super::procfs::Stat).
pub fn find(cgroups: &JobCgroups, job: &Job, known: &BTreeSet<ProcessId>) -> Census {
    // A process that forks and exits during one search can slip through it.
    let first = search(cgroups, job, known);
    if first.all().all(Candidate::is_helper) { search(cgroups, job, known) } else { first }
}

fn search(cgroups: &JobCgroups, job: &Job, known: &BTreeSet<ProcessId>) -> Census {
    let cgroup = cgroups.path(job.process).filter(|_| job.cgroup);
    let (found, unvisited, followed) = Default::default();
    let mut search = Search { job, cgroup: cgroup.clone(), found, unvisited, followed };
    for id in known.iter().chain([&job.process]) {
        search.add(Candidate::read(id.pid).filter(|it| it.stat.id == *id));
    }
    if let Some(cgroup) = &cgroup {
        search.add(members(cgroup));
        for (podman, scope) in cgroups.podman_scopes(job.process) {
            search.add(
                Some(members(&scope)).filter(|it| is_jobs(job, podman, it)).unwrap_or_default(),
            );
        }
    }
    search.unvisited.extend(job.supervisor);
    while let Some(parent) = search.unvisited.pop_front() {
        search.visit(parent);
    }
    search.found.into_values().collect()
}

/// Returns whether the job has started the Podman whose scope has these members, of which a container's monitor
/// is an orphan. That of Podman 4.3 inherits no variable.
fn is_jobs(Job { process, .. }: &Job, podman: u32, members: &[Candidate]) -> bool {
    let mark = format!("{}={}", common::INVOCATION, common::invocation_of(process.pid));
    // An earlier job may have had that pid.
    members.iter().all(|it| it.stat.id.start >= process.start)
        && (podman == process.pid
            || members.iter().any(|it| procfs::has_in_environment(it.stat.id.pid, &mark)))
}

/// A pid is looked for in the cgroup again after it has been read, since it could have passed to another.
fn members(cgroup: &Path) -> Vec<Candidate> {
    let is_in = |it: &Candidate| {
        cgroup::of_process(it.stat.id.pid).is_ok_and(|its| its.starts_with(cgroup))
    };
    cgroup::pids(cgroup).into_iter().filter_map(Candidate::read).filter(is_in).collect()
}

impl Search<'_> {
    fn add(&mut self, processes: impl IntoIterator<Item = Candidate>) {
        for process in processes {
            let id = process.stat.id;
            if self.found.insert(id.pid, process).is_none() {
                self.unvisited.push_back(id);
            }
        }
    }

    fn visit(&mut self, parent: ProcessId) {
        let new = procfs::children(parent.pid).into_iter();
        let new = new.filter(|pid| !self.found.contains_key(pid)).filter_map(Candidate::read);
        let children = Vec::from_iter(new.filter(|child| child.stat.parent == parent.pid));
        // A pid names the parent only if that is still there now, after its children were read.
        if !children.is_empty() && !watch::has_exited(parent) {
            children.into_iter().for_each(|child| self.follow(child));
        }
    }

    fn follow(&mut self, child: Candidate) {
        let Job { process, cgroup: is_cgroup, since, .. } = self.job;
        // A shell that has become a job by `exec` keeps its earlier children, and so does a supervisor.
        let is_from_before = *is_cgroup && child.stat.parent == process.pid;
        if is_from_before && child.stat.started_before(*since) {
            return;
        }
        let its = cgroup::of_process(child.stat.id.pid).ok();
        let Some((own, its)) =
            self.cgroup.as_ref().zip(its).filter(|(own, its)| !its.starts_with(own))
        else {
            return self.add([child]);
        };
        let scope = outside_jobs(&its);
        // A helper that has moved out serves all its user's work, as Podman's pause process does.
        if own.starts_with(scope) || child.is_helper() {
            return;
        }
        // A scope that was made for the child has its orphans too. One that it has joined is not the job's.
        let others = if self.followed.insert(scope.into()) { members(scope) } else { Vec::new() };
        if !others.iter().any(|other| other.is_older_than(&child)) {
            self.add(others);
        }
        self.add([child]);
    }
}
