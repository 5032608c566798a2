//! Reading `/proc`.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use common::Uid;
use common::jobs::HostSize;
use ledger::{ProcessId, Tick};

/// What `/proc/PID/status` says. Reading that file never waits for the process.
pub struct Status {
    /// The name is escaped for showing. The kernel cuts it to 15 bytes.
    pub name: String,
    /// The id of the process, even where one of its threads was asked about.
    pub tgid: u32,
    pub parent: u32,
    pub uid: Uid,
    pub effective_uid: Uid,
    /// The process's pid as it knows it, if it is in a pid namespace beneath ours.
    pub inner_pid: Option<u32>,
    /// A signal has stopped it, as Ctrl-Z does.
    pub stopped: bool,
}

/// What `/proc/PID/stat` says. Reading that file waits while the process is in `execve`, which its
/// user can draw out at will, so it is read only on a thread that serves that user alone.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Stat {
    pub id: ProcessId,
    pub parent: u32,
    pub session: u32,
    /// The process has exited, and waits to be reaped.
    pub dead: bool,
    /// The process's CPU time in hundredths of a second, with that of the children it has reaped.
    pub cpu: u64,
    /// The same, without the children's.
    pub own_cpu: u64,
    /// The process is on a CPU, or waits for one or for the disk.
    pub running: bool,
    /// The process has been forked, and has not called `execve`.
    pub forked: bool,
    /// This is its process group. An interactive shell makes one for each command.
    pub group: u32,
    /// This is the number of its controlling terminal, or 0.
    pub terminal: u32,
}

impl Stat {
    /// The kernel rounds this down to a hundredth of a second.
    fn started(&self) -> Tick {
        Tick::default() + Duration::from_millis(self.id.start * 10)
    }

    /// Returns whether the process is known to have started before then, whatever the rounding.
    pub fn started_before(&self, moment: Tick) -> bool {
        self.started() + Duration::from_millis(10) <= moment
    }

    pub fn age(&self) -> Duration {
        super::clock::now().since(self.started())
    }
}

/// Reads a file under `/proc/PID`. These files have no size, by which `fs::read` would go, and one
/// read that has room gets them whole.
fn read(pid: u32, name: &str) -> io::Result<Vec<u8>> {
    let (mut file, mut chunk) = (File::open(format!("/proc/{pid}/{name}"))?, [0; 2048]);
    let count = file.read(&mut chunk)?;
    let mut bytes = chunk[..count].to_vec();
    if count == chunk.len() {
        file.read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

pub fn exists(pid: u32) -> bool {
    fs::exists(format!("/proc/{pid}")).unwrap_or(true)
}

pub fn status(pid: u32) -> io::Result<Status> {
    parse_status(&read(pid, "status")?).ok_or(ErrorKind::InvalidData.into())
}

pub fn stat(pid: u32) -> io::Result<Stat> {
    named_stat(pid).map(|(stat, _)| stat)
}

/// Returns the process's `Stat`, and its name as in [`Status`].
pub fn named_stat(pid: u32) -> io::Result<(Stat, String)> {
    let bytes = read(pid, "stat")?;
    let name = || {
        let start = bytes.iter().position(|byte| *byte == b'(')? + 1;
        Some(common::text::escape(bytes.get(start..bytes.iter().rposition(|byte| *byte == b')')?)?))
    };
    parse_stat(pid, &bytes).zip(name()).ok_or(ErrorKind::InvalidData.into())
}

/// Returns whether the process was started with this `NAME=VALUE`. It can stall as a [`Stat`] can.
pub fn has_in_environment(pid: u32, entry: &str) -> bool {
    read(pid, "environ").is_ok_and(|all| all.split(|it| *it == 0).any(|it| it == entry.as_bytes()))
}

/// Returns the pids of the children of all the process's threads.
pub fn children(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    lists
        .flat_map(|list| Vec::from_iter(list.split_whitespace().flat_map(str::parse::<u32>)))
        .collect()
}

/// Returns the process's path in the cgroup v2 hierarchy.
pub fn cgroup(pid: u32) -> Option<String> {
    let text = String::from_utf8(read(pid, "cgroup").ok()?).ok()?;
    text.lines().find_map(|line| line.strip_prefix("0::")).map(String::from)
}

/// Returns the audit session, which `pam_loginuid` starts and no ordinary process can leave.
pub fn audit_session(pid: u32) -> Option<u32> {
    audit_number(pid, "sessionid")
}

/// Returns the user who logged in, which su and sudo leave as it is.
pub fn login_uid(pid: u32) -> Option<Uid> {
    audit_number(pid, "loginuid")
}

fn audit_number(pid: u32, file: &str) -> Option<u32> {
    let bytes = read(pid, file).ok()?;
    str::from_utf8(&bytes).ok()?.trim().parse().ok().filter(|id| *id != u32::MAX)
}

pub fn pids() -> io::Result<impl Iterator<Item = u32>> {
    Ok(fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}

/// Returns whether `/proc` has `hidepid`. Where the administrator hides other users' processes, their
/// arguments are not ours to show.
pub fn hides_others() -> bool {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let proc = mounts.lines().rfind(|line| line.contains(" /proc proc "));
    proc.is_some_and(|line| line.contains("hidepid="))
}

/// Adds up the KiB after these keys.
fn kibibytes(text: &str, keys: &[&str]) -> u64 {
    let values = text.lines().filter_map(|line| keys.iter().find_map(|key| line.strip_prefix(key)));
    values.flat_map(|value| value.trim_end_matches("kB").trim().parse::<u64>()).sum()
}

/// Returns the KiB that the process has in memory, other than of files. Pages that it shares, as with a forked worker,
/// count by their share. This can stall as a [`Stat`] can.
pub fn resident(pid: u32) -> u64 {
    let sums = read(pid, "smaps_rollup").unwrap_or_default();
    kibibytes(&String::from_utf8_lossy(&sums), &["Pss_Anon:", "Pss_Shmem:"])
}

/// Returns the machine's memory and its cores that are online, whichever of them this process may use.
pub fn host_size() -> HostSize {
    let [memory, cpus] =
        ["/proc/meminfo", "/proc/stat"].map(fs::read_to_string).map(Result::unwrap_or_default);
    let cpus = cpus.lines().filter(|line| line.starts_with("cpu") && !line.starts_with("cpu "));
    HostSize { memory: kibibytes(&memory, &["MemTotal:"]) / 1024, cpus: cpus.count() as u32 }
}

pub fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}

fn parse_status(bytes: &[u8]) -> Option<Status> {
    let field = |key: &str| {
        bytes.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(key.as_bytes()))
    };
    let numbers = |key| -> Option<Vec<u32>> {
        str::from_utf8(field(key)?).ok()?.split_whitespace().map(|n| n.parse().ok()).collect()
    };
    let uids = numbers("Uid:")?;
    Some(Status {
        name: common::text::escape(field("Name:\t")?),
        tgid: *numbers("Tgid:")?.first()?,
        parent: *numbers("PPid:")?.first()?,
        uid: *uids.first()?,
        effective_uid: *uids.get(1)?,
        stopped: field("State:\t")?.starts_with(b"T"),
        inner_pid: numbers("NStgid:").and_then(|levels| levels.into_iter().skip(1).next_back()),
    })
}

fn parse_stat(pid: u32, bytes: &[u8]) -> Option<Stat> {
    // The name, which comes before the other fields, may hold anything, spaces and parentheses too.
    let after_name = bytes.rsplit(|byte| *byte == b')').next()?;
    let fields: Vec<&str> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
    // The fields are numbered as in proc(5).
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    Some(Stat {
        id: ProcessId { pid, start: field(22)? },
        parent: field(4)? as u32,
        // The session is -1 for a process that is being reaped.
        session: field(6).unwrap_or(0) as u32,
        // A main thread that has ended before the others also shows as Z.
        dead: matches!(*fields.first()?, "Z" | "X") && field(20)? <= 1,
        running: matches!(*fields.first()?, "R" | "D"),
        forked: field(9)? & libc::PF_FORKNOEXEC as u64 != 0,
        group: field(5)? as u32,
        terminal: field(7).unwrap_or(0) as u32,
        cpu: (14..=17).map(field).sum::<Option<u64>>()?,
        own_cpu: field(14)? + field(15)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_fields() {
        let line = b"7 (a) Z 1 \xff) S 3 7 5 0 -1 0 0 0 0 0 10 20 30 40 20 0 1 0 999 0 0";
        let id = ProcessId { pid: 7, start: 999 };
        let expected =
            Stat { id, parent: 3, session: 5, group: 7, cpu: 100, own_cpu: 30, ..Stat::default() };
        assert_eq!(parse_stat(7, line), Some(expected));
    }

    #[test]
    fn a_thread_is_traced_to_its_process() {
        let tgid =
            std::thread::spawn(|| status(nix::unistd::gettid().as_raw() as u32).unwrap().tgid);
        assert_eq!(tgid.join().unwrap(), std::process::id());
    }
}
