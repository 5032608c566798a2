//! Which processes belong to a login or a terminal, even after it has ended.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, io};

use common::Uid;
use ledger::{ProcessId, Program, Session, processes};
use nix::unistd::{Pid, getsid};

use super::caller::LoginProcess;
use super::procfs::{self, Stat};
use super::subuids;

/// mosh uses an SSH login only to start this, and closes that login while its user goes on.
const MOSH_SERVER: &str = "mosh-server";

/// No machine forks this many processes in the hundredth of a second to which start times are rounded.
const FORKS_IN_A_STEP: u32 = 8192;

/// Returns whether one process started before another. Among those with the same start time, pids
/// tell, since the kernel counts them up. Where that count has wrapped, the answer is no.
fn is_older(one: ProcessId, other: ProcessId) -> bool {
    let has_lower_pid = (1..FORKS_IN_A_STEP).contains(&other.pid.wrapping_sub(one.pid));
    one.start < other.start || (one.start == other.start && has_lower_pid)
}

pub struct Candidate {
    pub stat: Stat,
    name: String,
    owners: bool,
    audit: Option<u32>,
}

impl Candidate {
    /// Reads a living process that is known to be the owner's work.
    pub(super) fn read(pid: u32) -> Option<Candidate> {
        let (stat, name) = procfs::named_stat(pid).ok().filter(|(stat, _)| !stat.dead)?;
        Some(Candidate { stat, name, owners: true, audit: None })
    }

    pub(super) fn is_older_than(&self, other: &Candidate) -> bool {
        is_older(self.stat.id, other.stat.id)
    }

    pub fn is_helper(&self) -> bool {
        processes::is_helper(&self.name, || procfs::cgroup(self.stat.id.pid))
    }

    pub fn is_program(&self) -> bool {
        processes::is_program(&self.name)
    }

    /// Returns whether it is a program on a terminal that runs, or has used 2% of a core since its start.
    pub fn computes_in_pane(&self) -> bool {
        let is_busy = Duration::from_millis(self.stat.cpu * 10) * 50 > self.stat.age();
        self.owners
            && self.stat.terminal != 0
            && self.is_program()
            && (is_busy || self.stat.running)
    }

    pub fn is_gpulock(&self) -> bool {
        ["gpulock", "gpulock-views"].contains(&self.name.as_str())
    }

    /// Returns whether it may be about to become a program.
    pub fn may_be_launching(&self) -> bool {
        !self.is_program() && (self.stat.forked || processes::is_launcher(&self.name))
    }

    pub fn as_program(&self) -> Program {
        Program { name: self.name.clone(), pid: self.stat.id.pid }
    }
}

/// Some of one user's living processes.
#[derive(Default)]
pub struct Census(HashMap<u32, Candidate>);

impl FromIterator<Candidate> for Census {
    fn from_iter<T: IntoIterator<Item = Candidate>>(all: T) -> Self {
        Census(all.into_iter().map(|it| (it.stat.id.pid, it)).collect())
    }
}

impl Census {
    /// Lists the user's processes, and others' that are in these sessions. It reads no other `stat`.
    pub fn take(owner: Uid, sessions: &[Session]) -> io::Result<Self> {
        let candidate = |pid| {
            let uid = fs::metadata(format!("/proc/{pid}")).ok()?.uid();
            let owners = subuids::is_users(pid, uid, owner);
            // A third user's process is in a login only through sudo or the like, which is root's.
            let is_read = owners || (uid == 0 && !sessions.is_empty());
            let audit = is_read.then(|| procfs::audit_session(pid)).flatten();
            let is_in = |session: &Session| match *session {
                Session::Login { audit: login, .. } => login.is_some() && login == audit,
                Session::Terminal { leader, .. } => {
                    getsid(Some(Pid::from_raw(pid as i32))) == Ok(Pid::from_raw(leader.pid as i32))
                }
            };
            let process =
                (owners || sessions.iter().any(is_in)).then(|| Candidate::read(pid))??;
            Some(Candidate { owners, audit, ..process })
        };
        Ok(procfs::pids()?.filter_map(candidate).collect())
    }

    pub fn all(&self) -> impl Iterator<Item = &Candidate> {
        self.0.values()
    }

    /// Returns the user's work that an ended session has left.
    pub fn survivors(&self, ended: Session) -> impl Iterator<Item = &Candidate> {
        self.left_by(ended).filter(|candidate| !candidate.is_helper())
    }

    /// Returns the processes of a session that may still be open. Some can come twice.
    pub fn members(&self, session: Session) -> impl Iterator<Item = &Candidate> {
        let origin = session.origin();
        let is_below = move |it: &Candidate| {
            it.stat.id == origin || (it.stat.parent == origin.pid && !is_older(it.stat.id, origin))
        };
        self.left_by(session).chain(self.all().filter(move |it| self.lineage(it).any(is_below)))
    }

    /// Returns the process's time on the CPU. Watching a monitor, or what it runs, is no work.
    pub fn cpu_time(&self, candidate: &Candidate) -> (ProcessId, u64) {
        let is_monitor = self.lineage(candidate).any(|it| processes::is_monitor(&it.name));
        (candidate.stat.id, if is_monitor { 0 } else { candidate.stat.cpu })
    }

    /// Returns the pids of the processes that `pick` picks, and of all the owner's above those.
    pub fn above(&self, pick: impl Fn(&Candidate) -> bool) -> BTreeSet<u32> {
        self.all()
            .filter(|it| pick(it))
            .flat_map(|it| self.lineage(it))
            .map(|it| it.stat.id.pid)
            .collect()
    }

    /// Returns the process and those above it, as far as they are the owner's.
    fn lineage<'a>(&'a self, candidate: &'a Candidate) -> impl Iterator<Item = &'a Candidate> {
        let parent = |child: &&Candidate| self.0.get(&child.stat.parent).filter(|up| up.owners);
        std::iter::successors(Some(candidate), parent).take(self.0.len())
    }

    /// Returns the processes that carry on a login which has ended.
    pub fn successors(&self, ended: Session) -> impl Iterator<Item = LoginProcess> {
        self.left_by(ended).filter(|it| it.owners && it.name == MOSH_SERVER).filter_map(move |it| {
            let Session::Login { audit, .. } = ended else { return None };
            Some(LoginProcess { id: it.stat.id, audit, name: it.name.clone() })
        })
    }

    fn left_by(&self, ended: Session) -> impl Iterator<Item = &Candidate> {
        let belongs = move |candidate: &&Candidate| match ended {
            // At logout sshd itself is still there, and is no work of the user's.
            Session::Login { process, audit } => {
                audit.is_some() && candidate.audit == audit && candidate.stat.id != process
            }
            // The leader's pid is used again only once its whole session is gone.
            Session::Terminal { leader, .. } => {
                candidate.stat.session == leader.pid
                    && self.0.get(&leader.pid).is_none_or(|now| now.stat.id == leader)
            }
        };
        self.0.values().filter(belongs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stat(pid: u32, start: u64, parent: u32, session: u32) -> Stat {
        Stat { id: ProcessId { pid, start }, parent, session, ..Stat::default() }
    }

    /// Returns the survivors among the processes of two logins. The first (sshd 10, shell 12) started
    /// tmux 20, with panes 21 and 22 and a job 23 in 22. The second is sshd 30 and its child 31.
    fn survivors(ended: Session, without: &[u32]) -> Vec<u32> {
        let all = [
            (stat(10, 100, 5, 10), false, 7),
            (stat(20, 200, 1, 20), true, 7),
            (stat(21, 210, 20, 21), true, 7),
            (stat(22, 220, 20, 22), true, 7),
            (stat(23, 230, 22, 22), true, 7),
            (stat(31, 310, 30, 30), true, 8),
        ];
        let living = all.into_iter().filter(|(stat, ..)| !without.contains(&stat.id.pid));
        let entry = |(stat, owners, audit): (Stat, _, _)| {
            (stat.id.pid, Candidate { stat, name: "tmux".into(), owners, audit: Some(audit) })
        };
        let census = Census(living.map(entry).collect());
        let mut pids: Vec<_> = census.left_by(ended).map(|it| it.stat.id.pid).collect();
        pids.sort();
        pids
    }

    #[test]
    fn pids_order_the_processes_of_one_start_time_unless_they_have_wrapped() {
        let id = |(pid, start)| ProcessId { pid, start };
        for (one, other, expected) in [
            ((30, 99), (20, 100), true),
            ((20, 100), (21, 100), true),
            ((21, 100), (20, 100), false),
            ((20, 100), (20, 100), false),
            ((301, 100), (32_767, 100), false),
            ((20, 101), (21, 100), false),
        ] {
            assert_eq!(is_older(id(one), id(other)), expected, "{one:?} {other:?}");
        }
    }

    #[test]
    fn a_login_leaves_its_audit_session_and_a_terminal_its_posix_session() {
        let process = ProcessId { pid: 10, start: 100 };
        assert_eq!(survivors(Session::Login { process, audit: Some(7) }, &[]), [20, 21, 22, 23]);
        assert_eq!(survivors(Session::Login { process, audit: None }, &[]), [0; 0]);
        let terminal =
            |pid, start| Session::Terminal { leader: ProcessId { pid, start }, audit: Some(7) };
        assert_eq!(survivors(terminal(21, 210), &[21]), [0; 0]);
        assert_eq!(survivors(terminal(22, 220), &[22]), [23]);
        assert_eq!(survivors(terminal(22, 205), &[]), [0; 0], "pid 22 is another process now");
    }
}
