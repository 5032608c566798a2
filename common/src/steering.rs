//! Steering: when CUDA starts, it calls our library, which asks the daemon for the program's boards.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{CONFINED_CGROUP, Index, Uid};

/// CUDA loads the library that this variable names, before it reads `CUDA_VISIBLE_DEVICES`.
pub const INJECTION: &str = "CUDA_INJECTION64_PATH";
pub const LIBRARY: &str = "libgpulock_cuda.so";
/// A program that can have no board queues for as long as this variable says.
pub const WAIT: &str = "GPULOCK_WAIT";
/// A session that takes a board only when CUDA starts has this value, since frameworks count boards before.
pub const PLACEHOLDER: &str = "0";

/// No server has more boards and instances than this.
pub const MAX_NAMES: usize = 256;
/// A MIG instance's UUID in its oldest form is the longest name that CUDA takes.
const MAX_NAME: usize = 64;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Steer {
    /// It is the same each time that a program asks again.
    pub token: u64,
    /// These are the [`names`] in the variable, if that is set.
    pub names: Option<Vec<String>>,
    /// The variable is unset, or has what gpulock has put there.
    pub is_ours: bool,
    /// The environment comes from a login or a lock, and not from cron, su or the like.
    pub from_login: bool,
    /// The program may queue for this much longer.
    pub wait_ms: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Steered {
    Untouched,
    Boards(Boards),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Boards {
    pub devices: String,
    pub uuids: Vec<String>,
    /// The program has this many MiB of each.
    pub share: Option<u64>,
    pub message: Option<String>,
    /// The program is in the queue, or a preempted job has yet to leave. It should ask again.
    pub waits: bool,
}

/// Reads `CUDA_VISIBLE_DEVICES` as CUDA does: an index is a word's leading digits, and the list ends at the
/// first word that names nothing, such as `-1`.
pub fn names(value: &[u8]) -> Vec<String> {
    let name = |word: &[u8]| {
        let word = str::from_utf8(word).ok()?.trim();
        let digits = word.trim_start_matches('+').split(|c: char| !c.is_ascii_digit()).next()?;
        let is_uuid = word.len() <= MAX_NAME
            && ["GPU-", "MIG-"].iter().any(|start| word.starts_with(start))
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "-/".contains(c));
        if is_uuid { Some(word.into()) } else { Some(digits.parse::<u32>().ok()?.to_string()) }
    };
    value.split(|byte| *byte == b',').take(MAX_NAMES).map_while(name).collect()
}

/// Returns whether that is a name of this board. The start of a UUID will do.
pub fn is_name_of(name: &str, index: Index, uuid: &str) -> bool {
    let is_start = uuid.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
    (name.len() > "GPU-".len() && is_start)
        || name.parse::<u32>().is_ok_and(|it| index == it.into())
}

/// Returns whether a process with this `/proc/PID/cgroup` counts boards otherwise than the server does.
pub fn is_renumbered(cgroups: &str) -> bool {
    let is_container = |name: &str| name.starts_with("libpod-") && !name.contains("-conmon-");
    cgroups.split(['/', '\n']).any(|name| {
        name.starts_with(CONFINED_CGROUP)
            || (name.starts_with("docker-") && name.ends_with(".scope"))
            || is_container(name)
            || name.ends_with("slurmstepd.scope")
            || name == "slurm"
    })
}

/// Returns whether a value of [`INJECTION`] is ours to replace, and not someone else's library.
pub fn is_ours(value: Option<&str>) -> bool {
    value.is_none_or(|path| path.is_empty() || Path::new(path).ends_with(LIBRARY))
}

/// What the daemon keeps in a file beside its socket, for those who cannot wait for it or reach it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Published {
    /// This is `None` while nothing is steered.
    pub library: Option<String>,
    pub min_uid: Uid,
    /// If there are any, only their members are steered.
    pub groups: Vec<String>,
    /// These users have set `login=off`, and those `login=cpu`.
    pub off: Vec<Uid>,
    pub cpu: Vec<Uid>,
    pub boards: Vec<PublishedBoard>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublishedBoard {
    pub index: Index,
    pub uuid: String,
    /// This is its name in `CUDA_VISIBLE_DEVICES`.
    pub device: String,
    pub owners: Vec<Uid>,
    pub free: bool,
}

impl Published {
    pub fn path(socket: &Path) -> PathBuf {
        socket.with_file_name("steering.json")
    }

    pub fn read(socket: &Path) -> Option<Published> {
        serde_json::from_slice(&fs::read(Published::path(socket)).ok()?).ok()
    }

    /// Returns whether the user is steered, if they are in one of `groups`.
    pub fn steers(&self, user: Uid) -> bool {
        self.library.is_some() && user >= self.min_uid.max(1) && !self.off.contains(&user)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variable_is_read_as_cuda_reads_it() {
        for (value, expected) in [
            (&b"2,0"[..], &["2", "0"][..]),
            (b" 1 , +02,3gpu", &["1", "2", "3"]),
            (b"0,2,-1,1", &["0", "2"]),
            (b"GPU-8932f937,MIG-1", &["GPU-8932f937", "MIG-1"]),
            (b"0,\xff,1", &["0"]),
            (b"", &[]),
            (b"NoDevFiles", &[]),
            (b"99999999999", &[]),
            (b"GPU-\x1b[2J", &[]),
        ] {
            assert_eq!(names(value), expected);
        }
        assert_eq!(names("0,".repeat(100_000).as_bytes()).len(), MAX_NAMES);
    }

    #[test]
    fn only_a_cgroup_with_a_numbering_of_its_own_counts() {
        for (path, expected) in [
            ("0::/system.slice/gpuhost_slurmstepd.scope/job_7/step_batch", true),
            ("5:devices:/slurm/uid_1000/job_7\n0::/system.slice/slurmd.service", true),
            ("0::/user.slice/user@1000.service/user.slice/libpod-ab.scope/container", true),
            ("0::/user.slice/session-1.scope/gpulock-job-7.9/gpulock-confined-3\n", true),
            ("0::/user.slice/session-1.scope/gpulock-job-7.9\n", false),
            ("0::/user.slice/user@1000.service/app.slice/docker-notes.service", false),
        ] {
            assert_eq!(is_renumbered(path), expected, "{path}");
        }
    }
}
