//! Which processes belong to a login or a terminal, even after it has ended.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use common::Uid;
use ledger::{ProcessId, Program, Session};
use nix::unistd::{Pid, getsid};

use super::caller::LoginProcess;
use super::procfs::{self, Stat};
use super::{helpers, subuids};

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
        helpers::is_session_helper(self.stat.id.pid, &self.name)
    }

    pub fn is_program(&self) -> bool {
        helpers::is_program(&self.name)
    }

    pub fn is_gpulock(&self) -> bool {
        ["gpulock", "gpulock-views"].contains(&self.name.as_str())
    }

    /// Returns whether it may be about to become a program.
    pub fn may_be_launching(&self) -> bool {
        !self.is_program() && (self.stat.forked || helpers::is_launcher(&self.name))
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
        let is_monitor = self.lineage(candidate).any(|it| helpers::is_monitor(&it.name));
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
            Session::Login { process, audit } => {
                let its_own = match audit {
                    // At logout sshd itself is still there, and is no work of the user's.
                    Some(_) => candidate.audit == audit && candidate.stat.id != process,
                    None => self.detached_since(candidate, process),
                };
                its_own || self.is_new_in_old_tmux(candidate, process)
            }
            Session::Terminal { leader, audit } => {
                // The leader's pid is used again only once its whole session is gone.
                let reused = self.0.get(&leader.pid).is_some_and(|now| now.stat.id != leader);
                // Among one login's panes, a later one is no work of an earlier one's.
                let started_here = match candidate.audit == audit {
                    true => self.detached_since(candidate, leader),
                    false => self.is_new_in_old_tmux(candidate, leader),
                };
                (candidate.stat.session == leader.pid && !reused) || started_here
            }
        };
        self.0.values().filter(belongs)
    }

    /// Returns the candidate's topmost ancestor among the owner's processes, if that one was left to
    /// init, as nohup's and tmux's are. Going by this may take in too much, which only costs a longer
    /// linger.
    fn detached_top(&self, candidate: &Candidate) -> Option<ProcessId> {
        let top = self.lineage(candidate).last()?;
        (top.owners && top.stat.parent == 1).then_some(top.stat.id)
    }

    fn detached_since(&self, candidate: &Candidate, origin: ProcessId) -> bool {
        self.detached_top(candidate).is_some_and(|top| !is_older(top, origin))
    }

    /// Returns whether the candidate is under a tmux or screen from before `origin`, in a pane that has
    /// been opened since or in a command that has been typed since.
    fn is_new_in_old_tmux(&self, candidate: &Candidate, origin: ProcessId) -> bool {
        let Stat { session, group, terminal, .. } = candidate.stat;
        let command = (terminal != 0).then(|| self.0.get(&group).unwrap_or(candidate));
        self.0.get(&session).into_iter().chain(command).any(|it| !is_older(it.stat.id, origin))
            && self.detached_top(candidate).is_some_and(|server| is_older(server, origin))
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
    fn a_login_leaves_its_tmux_with_or_without_an_audit_session() {
        let process = ProcessId { pid: 10, start: 100 };
        for audit in [Some(7), None] {
            assert_eq!(survivors(Session::Login { process, audit }, &[]), [20, 21, 22, 23]);
        }
    }

    #[test]
    fn a_shell_leaves_the_tmux_it_started_and_a_pane_only_its_own_jobs() {
        let terminal =
            |pid, start| Session::Terminal { leader: ProcessId { pid, start }, audit: Some(7) };
        assert_eq!(survivors(terminal(12, 120), &[]), [20, 21, 22, 23]);
        assert_eq!(survivors(terminal(21, 210), &[21]), [0; 0]);
        assert_eq!(survivors(terminal(22, 220), &[22]), [23]);
        assert_eq!(survivors(terminal(22, 205), &[]), [0; 0], "pid 22 is another process now");
    }

    #[test]
    fn a_later_login_leaves_the_panes_that_it_opened_in_the_old_tmux() {
        let process = ProcessId { pid: 40, start: 215 };
        assert_eq!(survivors(Session::Login { process, audit: Some(9) }, &[]), [22, 23]);
        assert_eq!(survivors(Session::Terminal { leader: process, audit: Some(9) }, &[]), [22, 23]);
        let process = ProcessId { pid: 40, start: 225 };
        assert_eq!(survivors(Session::Login { process, audit: Some(9) }, &[]), [0; 0]);
    }
}
