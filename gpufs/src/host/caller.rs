//! Who is behind a write or a request, and in which terminal.

use common::Uid;
use ledger::{HoldRequest, ProcessId, Refusal, Releaser, RequestId, Shell, Term, Tick};

use super::procfs::{self, Status};
use super::{clock, job_cgroups};

/// No real chain of parents is longer; a pid used again in mid-walk could make a loop.
const MAX_DEPTH: usize = 64;

#[derive(Debug, Clone, Copy)]
pub struct Caller {
    /// The caller has this user's rights.
    pub uid: Uid,
    /// The caller takes holds for this user, who is the invoking one when it is root through sudo, and
    /// the maker or the owner when it is in a container.
    pub user: Uid,
    /// This is `None`, like the terminal, for a process that our pid namespace does not hold.
    pub process: Option<ProcessId>,
    /// The caller's pid as it knows it, if that is in a namespace beneath ours.
    pub inner_pid: Option<u32>,
    /// The leader of the caller's POSIX session or, without one, the process itself.
    pub terminal: Option<ProcessId>,
}

/// The process with which a login ends.
pub struct LoginProcess {
    pub id: ProcessId,
    /// The login's audit session, if it has one of its own.
    pub audit: Option<u32>,
    pub name: String,
}

impl LoginProcess {
    pub fn read(pid: u32) -> Result<Self, Refusal> {
        let (stat, name) = procfs::named_stat(pid).map_err(|_| Refusal::OtherNamespace)?;
        // Without pam_loginuid before us, the audit session is whichever sshd itself was started in.
        let audit =
            procfs::audit_session(pid).filter(|it| Some(*it) != procfs::audit_session(stat.parent));
        Ok(LoginProcess { id: stat.id, audit, name })
    }

    pub fn hold(&self, RequestId { user, token }: RequestId) -> HoldRequest {
        let term = Term::Login { process: self.id, token, audit: self.audit };
        HoldRequest::new(user, term, clock::now()).for_program(&self.name)
    }
}

impl Caller {
    pub fn unknown(uid: Uid) -> Caller {
        Caller { uid, user: uid, process: None, inner_pid: None, terminal: None }
    }

    /// Returns who is behind a thread, whose id must not pass to another process meanwhile. A writer's
    /// cannot, since it waits for our answer. For a socket's peer, see [`Peer`](super::peer::Peer).
    pub fn identify(uid: Uid, thread: u32) -> Caller {
        let mut caller = Caller::unknown(uid);
        let Ok(status) = procfs::status(thread) else { return caller };
        let Ok(stat) = procfs::stat(status.tgid) else { return caller };
        let mut session = stat.session;
        // sudo may run its command in a session of its own, which lasts no longer than the command.
        for _ in 0..MAX_DEPTH {
            let Some(outer) = sudo_behind_monitor(session) else { break };
            session = outer.session;
        }
        let leader = procfs::stat(session).ok().filter(|leader| !leader.dead);
        caller.process = Some(stat.id);
        caller.inner_pid = status.inner_pid;
        caller.terminal = Some(leader.unwrap_or(stat).id);
        caller.user = super::user_of(status.tgid, uid);
        if caller.user == 0 {
            caller.user = invoker(status.tgid, [stat.session, session]).unwrap_or(0);
        }
        caller
    }

    /// Returns whether what is this user's is the caller's too.
    pub fn speaks_for(&self, user: Uid) -> bool {
        [self.uid, self.user].contains(&user)
    }

    pub fn terminal_term(&self) -> Result<Term, Refusal> {
        let leader = self.terminal.ok_or(Refusal::OtherNamespace)?;
        Ok(Term::Terminal { leader, audit: procfs::audit_session(leader.pid) })
    }

    /// Asks for a hold on this term, made from the caller's terminal. It is named after the process
    /// with which it ends, or else after the caller.
    pub fn hold(&self, term: Term, arrived: Tick) -> HoldRequest {
        let status = term.process().or(self.process).and_then(|it| procfs::status(it.pid).ok());
        let hold =
            HoldRequest { terminal: self.terminal, ..HoldRequest::new(self.user, term, arrived) };
        hold.for_program(&status.map(|status| status.name).unwrap_or_default())
    }

    /// Asks for a hold that ends with the named process, or else with the caller.
    pub fn hold_for_process(
        &self,
        pid: Option<u32>,
        arrived: Tick,
    ) -> Result<HoldRequest, Refusal> {
        let (user, process) = self.named_process(pid)?;
        Ok(HoldRequest { user, ..self.hold(Term::Process(process), arrived) })
    }

    pub fn releaser(&self) -> Releaser {
        let Caller { uid, user, process, terminal, .. } = *self;
        Releaser { user, is_root: uid == 0, process, terminal }
    }

    pub fn shell(&self) -> Shell {
        let audit = self.process.and_then(|process| procfs::audit_session(process.pid));
        Shell { user: self.user, terminal: self.terminal, audit, ancestors: self.ancestors() }
    }

    /// Returns whose the hold is to be, and the process. Root may name anyone's.
    fn named_process(&self, pid: Option<u32>) -> Result<(Uid, ProcessId), Refusal> {
        let own = self.process.ok_or(Refusal::OtherNamespace)?;
        let pid = match pid {
            Some(pid) if self.inner_pid.is_none() => pid,
            Some(pid) if self.inner_pid != Some(pid) => return Err(Refusal::OtherNamespace),
            _ => return Ok((self.user, own)),
        };
        let missing = |_| Refusal::NoSuchProcess { pid };
        let status = procfs::status(pid).map_err(missing)?;
        let uid = match (self.uid, super::user_of(status.tgid, status.uid)) {
            (0, 0) => self.user,
            (caller, owner) if caller == 0 || self.speaks_for(owner) => owner,
            _ => return Err(Refusal::NotYourProcess { pid }),
        };
        Ok((uid, procfs::stat(status.tgid).map_err(missing)?.id))
    }

    /// Returns the pids above the caller, and then those of the first processes of the jobs that it has
    /// detached from.
    pub fn lineage(&self) -> Vec<u32> {
        let jobs = self.process.map(|own| job_cgroups::jobs_around(own.pid)).unwrap_or_default();
        let others = jobs.into_iter().filter(|job| Some(*job) != self.process);
        self.ancestors().into_iter().chain(others.map(|job| job.pid)).collect()
    }

    /// Returns the pids above the caller, the nearest first.
    pub fn ancestors(&self) -> Vec<u32> {
        let parent = |pid: &u32| Some(procfs::status(*pid).ok()?.parent);
        std::iter::successors(self.process.map(|own| own.pid), parent)
            .skip(1)
            .take(MAX_DEPTH)
            .collect()
    }
}

/// Returns whether the process is sudo. Anyone can call a process `sudo`, but not one that runs as root.
fn is_sudo(status: &Status) -> bool {
    status.effective_uid == 0 && matches!(status.name.as_str(), "sudo" | "sudo-rs")
}

/// If `leader` is sudo's monitor, this returns the sudo that started it.
fn sudo_behind_monitor(leader: u32) -> Option<procfs::Stat> {
    let parent = procfs::status(leader).ok().filter(is_sudo)?.parent;
    procfs::status(parent).ok().filter(is_sudo)?;
    procfs::stat(parent).ok()
}

/// Returns the user whose sudo started `pid`. The search stays within `sessions`: a service that was once
/// started through sudo does not speak for that user ever after.
fn invoker(mut pid: u32, sessions: [u32; 2]) -> Option<Uid> {
    for _ in 0..MAX_DEPTH {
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
