//! What an ended login or terminal left running.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use common::Uid;
use ledger::{EndedSession, ProcessId};
use nix::unistd::{Pid, getsid};

use super::caller::LoginProcess;
use super::helpers::is_session_helper;
use super::procfs::{self, Stat};

/// mosh uses an SSH login only to start this, and closes that login while its user goes on.
const MOSH_SERVER: &str = "mosh-server";

struct Candidate {
    stat: Stat,
    name: String,
    owners: bool,
    audit: Option<u32>,
}

/// The living processes that could belong to one user's ended sessions.
#[derive(Default)]
pub struct Census(HashMap<u32, Candidate>);

impl Census {
    /// Reads no other user's `stat`, unless their process is in one of these sessions.
    pub fn take(owner: Uid, sessions: &[EndedSession]) -> io::Result<Self> {
        let mut candidates = HashMap::new();
        for pid in procfs::pids()? {
            let Ok(user) = fs::metadata(format!("/proc/{pid}")).map(|dir| dir.uid()) else {
                continue;
            };
            // A third user's process is in a login only through sudo or the like, which is root's.
            let owners = user == owner;
            let audit = (owners || user == 0).then(|| procfs::audit_session(pid)).flatten();
            let in_session = |ended: &EndedSession| match *ended {
                EndedSession::Login { audit: login, .. } => login.is_some() && login == audit,
                EndedSession::Terminal { leader, .. } => {
                    getsid(Some(Pid::from_raw(pid as i32))) == Ok(Pid::from_raw(leader.pid as i32))
                }
            };
            if (owners || sessions.iter().any(in_session))
                && let Some((stat, name)) =
                    procfs::named_stat(pid).ok().filter(|(stat, _)| !stat.dead)
            {
                candidates.insert(pid, Candidate { stat, name, owners, audit });
            }
        }
        Ok(Census(candidates))
    }

    pub fn survivors(&self, ended: EndedSession) -> impl Iterator<Item = Stat> {
        let works = |it: &&Candidate| !is_session_helper(it.stat.id.pid, &it.name);
        self.left_by(ended).filter(works).map(|candidate| candidate.stat)
    }

    /// Returns the processes that carry on a login which has ended.
    pub fn successors(&self, ended: EndedSession) -> impl Iterator<Item = LoginProcess> {
        self.left_by(ended).filter(|it| it.owners && it.name == MOSH_SERVER).filter_map(move |it| {
            let EndedSession::Login { audit, .. } = ended else { return None };
            Some(LoginProcess { id: it.stat.id, audit, name: it.name.clone() })
        })
    }

    fn left_by(&self, ended: EndedSession) -> impl Iterator<Item = &Candidate> {
        let belongs = move |candidate: &&Candidate| match ended {
            EndedSession::Login { process, audit } => {
                let its_own = match audit {
                    // At logout sshd itself is still there, and is no work of the user's.
                    Some(_) => candidate.audit == audit && candidate.stat.id != process,
                    None => self.detached_since(candidate, process),
                };
                its_own || self.in_new_pane(candidate, process)
            }
            EndedSession::Terminal { leader, audit } => {
                // The leader's pid is used again only once its whole session is gone.
                let reused = self.0.get(&leader.pid).is_some_and(|now| now.stat.id != leader);
                // Among one login's panes, a later one is no work of an earlier one's.
                let started_here = match candidate.audit == audit {
                    true => self.detached_since(candidate, leader),
                    false => self.in_new_pane(candidate, leader),
                };
                (candidate.stat.session == leader.pid && !reused) || started_here
            }
        };
        self.0.values().filter(belongs)
    }

    /// Returns when the candidate's topmost ancestor among the owner's processes began, if that one
    /// was left to init, as nohup's and tmux's are. Going by this may take in too much, which only
    /// costs a longer linger.
    fn detached_start(&self, candidate: &Candidate) -> Option<u64> {
        let parent = |child: &&Candidate| self.0.get(&child.stat.parent).filter(|up| up.owners);
        let top = std::iter::successors(Some(candidate), parent).take(self.0.len()).last()?;
        (top.owners && top.stat.parent == 1).then_some(top.stat.id.start)
    }

    fn detached_since(&self, candidate: &Candidate, origin: ProcessId) -> bool {
        self.detached_start(candidate) >= Some(origin.start)
    }

    /// Returns whether the candidate is in a session that a tmux or screen from before `origin` has
    /// opened since.
    fn in_new_pane(&self, candidate: &Candidate, origin: ProcessId) -> bool {
        let leader = self.0.get(&candidate.stat.session);
        leader.is_some_and(|leader| leader.stat.id.start >= origin.start)
            && self.detached_start(candidate).is_some_and(|server| server < origin.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stat(pid: u32, start: u64, parent: u32, session: u32) -> Stat {
        Stat { id: ProcessId { pid, start }, parent, session, dead: false, cpu: 0 }
    }

    /// Returns the survivors among the processes of two logins. The first (sshd 10, shell 12) started
    /// tmux 20, with panes 21 and 22 and a job 23 in 22. The second is sshd 30 and its child 31.
    fn survivors(ended: EndedSession, without: &[u32]) -> Vec<u32> {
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
    fn a_login_leaves_its_tmux_with_or_without_an_audit_session() {
        let process = ProcessId { pid: 10, start: 100 };
        for audit in [Some(7), None] {
            assert_eq!(survivors(EndedSession::Login { process, audit }, &[]), [20, 21, 22, 23]);
        }
    }

    #[test]
    fn a_shell_leaves_the_tmux_it_started_and_a_pane_only_its_own_jobs() {
        let terminal = |pid, start| EndedSession::Terminal {
            leader: ProcessId { pid, start },
            audit: Some(7),
        };
        assert_eq!(survivors(terminal(12, 120), &[]), [20, 21, 22, 23]);
        assert_eq!(survivors(terminal(21, 210), &[21]), [0; 0]);
        assert_eq!(survivors(terminal(22, 220), &[22]), [23]);
        assert_eq!(survivors(terminal(22, 205), &[]), [0; 0], "pid 22 is another process now");
    }

    #[test]
    fn a_later_login_leaves_the_panes_that_it_opened_in_the_old_tmux() {
        let process = ProcessId { pid: 40, start: 215 };
        assert_eq!(survivors(EndedSession::Login { process, audit: Some(9) }, &[]), [22, 23]);
        assert_eq!(
            survivors(EndedSession::Terminal { leader: process, audit: Some(9) }, &[]),
            [22, 23]
        );
        let process = ProcessId { pid: 40, start: 225 };
        assert_eq!(survivors(EndedSession::Login { process, audit: Some(9) }, &[]), [0; 0]);
    }
}
