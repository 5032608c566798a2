//! What an ended login or terminal left running, and whether that does any work.

use std::collections::{HashMap, VecDeque};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, io};

use common::Uid;
use nix::unistd::{Pid, getsid};

use super::helpers::is_session_helper;
use super::procfs::{self, Stat};
use crate::clock::Tick;
use crate::ledger::{ProcessId, Trail};

/// Less than this share of one core is next to no work: an editor's server, a tmux status line.
const IDLE_SHARE: f64 = 0.02;
/// Work is averaged over this long, or over the time to linger if that is less.
const WINDOW: Duration = Duration::from_secs(60);

/// mosh uses an SSH login only to start this, and closes that login while its user goes on.
const MOSH_SERVER: &str = "mosh-server";

struct Candidate {
    stat: Stat,
    name: String,
    owners: bool,
    audit: Option<u32>,
}

/// The living processes that could belong to one user's trails.
pub struct Census(HashMap<u32, Candidate>);

impl Census {
    /// Reads no other user's `stat`, unless their process is in one of these sessions.
    pub fn take(owner: Uid, trails: &[Trail]) -> io::Result<Self> {
        let mut candidates = HashMap::new();
        for pid in procfs::pids()? {
            let Ok(user) = fs::metadata(format!("/proc/{pid}")).map(|dir| dir.uid()) else {
                continue;
            };
            // A third user's process is in a login only through sudo or the like, which is root's.
            let owners = user == owner;
            let audit = (owners || user == 0).then(|| procfs::audit_session(pid)).flatten();
            let in_session = |trail: &Trail| match *trail {
                Trail::Login { audit: login, .. } => login.is_some() && login == audit,
                Trail::Terminal { leader, .. } => {
                    getsid(Some(Pid::from_raw(pid as i32))) == Ok(Pid::from_raw(leader.pid as i32))
                }
            };
            if (owners || trails.iter().any(in_session))
                && let Some((stat, name)) =
                    procfs::named_stat(pid).ok().filter(|(stat, _)| !stat.dead)
            {
                candidates.insert(pid, Candidate { stat, name, owners, audit });
            }
        }
        Ok(Census(candidates))
    }

    pub fn survivors(&self, trail: Trail) -> impl Iterator<Item = Stat> {
        let works = |it: &&Candidate| !is_session_helper(it.stat.id.pid, &it.name);
        self.left_by(trail).filter(works).map(|candidate| candidate.stat)
    }

    /// The processes that carry on the login which left this trail, with their names.
    pub fn successors(&self, trail: Trail) -> impl Iterator<Item = (ProcessId, &str)> {
        let carries_on = move |it: &&Candidate| {
            matches!(trail, Trail::Login { .. }) && it.owners && it.name == MOSH_SERVER
        };
        self.left_by(trail).filter(carries_on).map(|it| (it.stat.id, it.name.as_str()))
    }

    fn left_by(&self, trail: Trail) -> impl Iterator<Item = &Candidate> {
        let belongs = move |candidate: &&Candidate| match trail {
            Trail::Login { process, audit } => {
                let its_own = match audit {
                    // At logout sshd itself is still there, and is no work of the user's.
                    Some(_) => candidate.audit == audit && candidate.stat.id != process,
                    None => self.detached_since(candidate, process),
                };
                its_own || self.in_new_pane(candidate, process)
            }
            Trail::Terminal { leader, audit } => {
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

    /// When the owner's process that it hangs from began, if that one was left to init, as nohup's
    /// and tmux's are. Going by this may take in too much, which only costs a longer linger.
    fn detached_start(&self, candidate: &Candidate) -> Option<u64> {
        let parent = |child: &&Candidate| self.0.get(&child.stat.parent).filter(|up| up.owners);
        let top = std::iter::successors(Some(candidate), parent).take(self.0.len()).last()?;
        (top.owners && top.stat.parent == 1).then_some(top.stat.id.start)
    }

    fn detached_since(&self, candidate: &Candidate, origin: ProcessId) -> bool {
        self.detached_start(candidate) >= Some(origin.start)
    }

    /// Whether it is in a session that a tmux or screen from before `origin` has opened since.
    fn in_new_pane(&self, candidate: &Candidate, origin: ProcessId) -> bool {
        let leader = self.0.get(&candidate.stat.session);
        leader.is_some_and(|leader| leader.stat.id.start >= origin.start)
            && self.detached_start(candidate).is_some_and(|server| server < origin.start)
    }
}

/// Follows the CPU time of a changing set of processes.
#[derive(Default)]
pub struct Meter {
    last: Option<HashMap<ProcessId, u64>>,
    /// Hundredths of a second used, by the time of the reading that found them.
    used: VecDeque<(Tick, u64)>,
}

impl Meter {
    /// Whether they have worked since the last reading, and more than a little of late.
    pub fn working(&mut self, processes: &[Stat], linger: Duration, now: Tick) -> bool {
        let current: HashMap<_, _> = processes.iter().map(|stat| (stat.id, stat.cpu)).collect();
        let gain = |last: &HashMap<ProcessId, u64>| -> u64 {
            current.iter().map(|(id, cpu)| cpu.saturating_sub(*last.get(id).unwrap_or(&0))).sum()
        };
        let used = self.last.as_ref().map_or(0, gain);
        self.last = Some(current);
        let window = WINDOW.min(linger);
        self.used.retain(|(when, _)| now.since(*when) < window);
        self.used.push_back((now, used));
        let seconds = self.used.iter().map(|(_, used)| *used as f64 / 100.0).sum::<f64>();
        used > 0 && seconds > IDLE_SHARE * window.as_secs_f64()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stat(pid: u32, start: u64, parent: u32, session: u32) -> Stat {
        Stat { id: ProcessId { pid, start }, parent, session, dead: false, cpu: 0 }
    }

    /// A login (sshd 10, shell 12) that started tmux 20, with panes 21 and 22 and a job 23 in 22;
    /// and another login (sshd 30, its child 31).
    fn survivors(trail: Trail, without: &[u32]) -> Vec<u32> {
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
        let mut pids: Vec<_> = census.left_by(trail).map(|it| it.stat.id.pid).collect();
        pids.sort();
        pids
    }

    #[test]
    fn a_login_leaves_its_tmux_with_or_without_an_audit_session() {
        let process = ProcessId { pid: 10, start: 100 };
        for audit in [Some(7), None] {
            assert_eq!(survivors(Trail::Login { process, audit }, &[]), [20, 21, 22, 23]);
        }
    }

    #[test]
    fn a_shell_leaves_the_tmux_it_started_and_a_pane_only_its_own_jobs() {
        let terminal =
            |pid, start| Trail::Terminal { leader: ProcessId { pid, start }, audit: Some(7) };
        assert_eq!(survivors(terminal(12, 120), &[]), [20, 21, 22, 23]);
        assert_eq!(survivors(terminal(21, 210), &[21]), [0; 0]);
        assert_eq!(survivors(terminal(22, 220), &[22]), [23]);
        assert_eq!(survivors(terminal(22, 205), &[]), [0; 0], "pid 22 is another process now");
    }

    #[test]
    fn a_later_login_leaves_the_panes_that_it_opened_in_the_old_tmux() {
        let process = ProcessId { pid: 40, start: 215 };
        assert_eq!(survivors(Trail::Login { process, audit: Some(9) }, &[]), [22, 23]);
        assert_eq!(survivors(Trail::Terminal { leader: process, audit: Some(9) }, &[]), [22, 23]);
        let process = ProcessId { pid: 40, start: 225 };
        assert_eq!(survivors(Trail::Login { process, audit: Some(9) }, &[]), [0; 0]);
    }

    #[test]
    fn the_meter_tells_work_from_a_trickle() {
        let working = |hundredths_a_second: u64| {
            let mut meter = Meter::default();
            let readings = (0..100).map(|second| {
                let process = Stat { cpu: 5000 + second * hundredths_a_second, ..stat(1, 1, 1, 1) };
                let now = Tick::default() + Duration::from_secs(second);
                meter.working(&[process], Duration::from_secs(900), now)
            });
            readings.filter(|working| *working).count()
        };
        assert_eq!(working(1), 0);
        assert_eq!(working(100), 98);
    }
}
