//! Finding all the processes of a job that is to be stopped, and no others.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use common::Uid;
use ledger::{Job, ProcessId};

use super::procfs::{self, Stat};
use super::{containers, subuids, watch};

fn user_of(pid: u32) -> Option<Uid> {
    fs::metadata(format!("/proc/{pid}")).ok().map(|it| it.uid())
}

/// Returns the job's living processes: its first, those of its user that have its mark, those that were
/// `known` to be its own before, and those of its user's and root's that descend from any of these.
///
/// A shell that has become a job of `gpulock run`, by `exec`, keeps its earlier children. They are left out.
///
/// A mark counts only in the job's own user's processes. A service that the job has restarted through
/// sudo has inherited it too, and a request can name any mark. This reads `/proc/PID/stat`: see [`Stat`].
pub fn find(user: Uid, job: &Job, known: &BTreeSet<ProcessId>) -> io::Result<BTreeSet<ProcessId>> {
    let mut children = HashMap::<u32, Vec<Stat>>::new();
    let mut unvisited = Vec::new();
    // In a container of the user's, a process can have any uid.
    let is_container = known
        .iter()
        .chain([&job.process])
        .any(|it| containers::maker_of_process(it.pid) == Some(user));
    for pid in procfs::pids()?.filter(|pid| *pid != std::process::id()) {
        let whose = match user_of(pid) {
            _ if is_container => containers::maker_of_process(pid).filter(|maker| *maker == user),
            Some(uid) if subuids::is_users(pid, uid, user) => Some(user),
            uid => uid.filter(|uid| *uid == 0),
        };
        let Some(stat) = whose.and_then(|_| procfs::stat(pid).ok()).filter(|it| !it.dead) else {
            continue;
        };
        // The mark is that of the same process only if the pid has not been used again meanwhile.
        let is_marked = || {
            whose == Some(user)
                && job.mark.is_some_and(|mark| procfs::job_mark(pid) == Some(mark))
                && !watch::has_exited(stat.id)
        };
        match stat.id == job.process || known.contains(&stat.id) || is_marked() {
            true => unvisited.push(stat.id),
            false
                if job.mark.is_some()
                    && stat.started_before(job.since)
                    && stat.parent == job.process.pid => {}
            false => children.entry(stat.parent).or_default().push(stat),
        }
    }
    let mut found = BTreeSet::new();
    while let Some(parent) = unvisited.pop() {
        // A pid names the parent only if that is still there now, after its children were read.
        let children = children.remove(&parent.pid).filter(|_| !watch::has_exited(parent));
        unvisited.extend(
            children.into_iter().flatten().map(|it| it.id).filter(|it| it.start >= parent.start),
        );
        found.insert(parent);
    }
    Ok(found)
}
