//! Who is behind a write, and in which terminal.

use common::Uid;

use super::procfs::{self, Status};
use crate::ledger::{ProcessId, Term};
use crate::refusal::Refusal;

/// No real chain of parents is longer; a pid used again in mid-walk could make a loop.
const DEEPEST: usize = 64;

#[derive(Debug, Clone, Copy)]
pub struct Caller {
    /// Whose rights it has.
    pub uid: Uid,
    /// Whose holds it takes: the invoking user's, when it is root through sudo.
    pub user: Uid,
    /// `None`, like the terminal, for a process that our pid namespace does not hold.
    pub process: Option<ProcessId>,
    /// Its pid as it knows it, if that is in a namespace beneath ours.
    pub inner_pid: Option<u32>,
    /// The leader of its POSIX session or, without one, the process itself.
    pub terminal: Option<ProcessId>,
}

impl Caller {
    /// `thread` is waiting for our answer, so the number cannot pass to another meanwhile.
    pub fn identify(uid: Uid, thread: u32) -> Caller {
        let mut caller = Caller { uid, user: uid, process: None, inner_pid: None, terminal: None };
        let Ok(status) = procfs::status(thread) else { return caller };
        let Ok(stat) = procfs::stat(status.tgid) else { return caller };
        let mut session = stat.session;
        // sudo may run its command in a session of its own, which lasts no longer than that.
        for _ in 0..DEEPEST {
            let Some(outer) = sudo_behind_monitor(session) else { break };
            session = outer.session;
        }
        let leader = procfs::stat(session).ok().filter(|leader| !leader.dead);
        caller.process = Some(stat.id);
        caller.inner_pid = status.inner_pid;
        caller.terminal = Some(leader.unwrap_or(stat).id);
        if uid == 0 {
            caller.user = invoker(status.tgid, [stat.session, session]).unwrap_or(0);
        }
        caller
    }

    pub fn terminal_term(&self) -> Result<Term, Refusal> {
        let leader = self.terminal.ok_or(Refusal::OtherNamespace)?;
        Ok(Term::Terminal { leader, audit: procfs::audit_session(leader.pid) })
    }

    /// The process that it names, or else itself, and whose the hold is to be. Root may name anyone's.
    pub fn named_process(&self, pid: Option<u32>) -> Result<(Uid, ProcessId), Refusal> {
        let own = self.process.ok_or(Refusal::OtherNamespace)?;
        let pid = match pid {
            Some(pid) if self.inner_pid.is_none() => pid,
            Some(pid) if self.inner_pid != Some(pid) => return Err(Refusal::OtherNamespace),
            _ => return Ok((self.user, own)),
        };
        let missing = |_| Refusal::NoSuchProcess { pid };
        let status = procfs::status(pid).map_err(missing)?;
        let uid = match (self.uid, status.uid) {
            (0, 0) => self.user,
            (caller, owner) if caller == 0 || caller == owner => owner,
            _ => return Err(Refusal::NotYourProcess { pid }),
        };
        Ok((uid, procfs::stat(status.tgid).map_err(missing)?.id))
    }

    /// The name of the process with which a hold on these terms ends, or else the caller's own.
    pub fn program_of(&self, term: Term) -> String {
        let status = term.process().or(self.process).and_then(|it| procfs::status(it.pid).ok());
        status.map(|status| status.name).unwrap_or_default()
    }

    /// The pids above it, the nearest first.
    pub fn ancestors(&self) -> Vec<u32> {
        let parent = |pid: &u32| Some(procfs::status(*pid).ok()?.parent);
        std::iter::successors(self.process.map(|own| own.pid), parent)
            .skip(1)
            .take(DEEPEST)
            .collect()
    }
}

/// Anyone can call a process `sudo`, but not one that runs as root.
fn is_sudo(status: &Status) -> bool {
    status.effective_uid == 0 && matches!(status.name.as_str(), "sudo" | "sudo-rs")
}

/// If `leader` is sudo's monitor, the sudo that started it.
fn sudo_behind_monitor(leader: u32) -> Option<procfs::Stat> {
    let parent = procfs::status(leader).ok().filter(is_sudo)?.parent;
    procfs::status(parent).ok().filter(is_sudo)?;
    procfs::stat(parent).ok()
}

/// The user whose sudo started `pid`. The search stays within `sessions`: a service that was once
/// started through sudo does not speak for that user ever after.
fn invoker(mut pid: u32, sessions: [u32; 2]) -> Option<Uid> {
    for _ in 0..DEEPEST {
        let status = procfs::status(pid).ok().filter(|status| status.effective_uid == 0)?;
        if is_sudo(&status) {
            // Some versions keep the caller's real uid; others become root whole.
            let parents = || procfs::status(status.parent).map_or(0, |parent| parent.uid);
            if let uid @ 1.. = if status.uid == 0 { parents() } else { status.uid } {
                return Some(uid);
            }
        } else if !sessions.contains(&procfs::stat(pid).ok()?.session) {
            return None;
        }
        pid = status.parent;
    }
    None
}
