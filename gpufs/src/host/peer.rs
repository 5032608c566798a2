//! The process at the other end of a connection.
//!
//! The kernel names it by the pid that it had when it connected. It may since have passed the
//! connection on and exited, and that pid may now be anyone's. So it is pinned as the connection is
//! accepted, and what `/proc` says of the pid is believed only if the process has outlived the look.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use common::Uid;
use ledger::Refusal;
use nix::errno::Errno;
use nix::sys::socket::{getsockopt, sockopt};

use super::caller::{Caller, LoginProcess};
use super::watch::Pinned;
use super::{procfs, sys};

pub struct Peer {
    pub uid: Uid,
    pub gid: u32,
    pub pid: u32,
    /// This is `None` if the process had gone by the time of the accept.
    pidfd: Option<OwnedFd>,
}

impl Peer {
    pub fn of(stream: &UnixStream) -> io::Result<Peer> {
        let credentials = getsockopt(stream, sockopt::PeerCredentials)?;
        let (uid, pid) = (credentials.uid(), credentials.pid().cast_unsigned());
        let pidfd = match getsockopt(stream, sockopt::PeerPidfd) {
            Err(Errno::ENOPROTOOPT) => pin_by_pid(uid, pid),
            pidfd => pidfd.ok(),
        };
        Ok(Peer { uid, gid: credentials.gid(), pid, pidfd })
    }

    /// Returns who is calling. Of a process that has gone, only the uid is known.
    pub fn identify(&mut self) -> Caller {
        let caller = Caller::identify(self.uid, self.pid);
        if self.take_if_alive().is_some() { caller } else { Caller::unknown(self.uid) }
    }

    pub fn as_login(&mut self) -> Result<(LoginProcess, Pinned), Refusal> {
        let process = LoginProcess::read(self.pid)?;
        let pidfd = self.take_if_alive().ok_or(Refusal::NoSuchProcess { pid: self.pid })?;
        let pinned = Pinned::new(process.id, pidfd);
        Ok((process, pinned))
    }

    /// Returns the process's descriptor, if it is still alive. A connection that waits in the queue
    /// should not keep that.
    fn take_if_alive(&mut self) -> Option<OwnedFd> {
        self.pidfd.take().filter(|fd| matches!(sys::exits_within(fd, Duration::ZERO), Ok(false)))
    }
}

/// Opens a pidfd by the peer's pid. Before Linux 6.5 the kernel hands out no descriptor of a peer,
/// and the pid can have been used again between the connect and the accept. It is then at least a
/// process of the same user.
fn pin_by_pid(uid: Uid, pid: u32) -> Option<OwnedFd> {
    let pidfd = sys::pidfd_open(pid).ok()?;
    (procfs::status(pid).ok()?.effective_uid == uid).then_some(pidfd)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_an_old_kernel_a_pid_is_pinned_only_for_its_own_user() {
        let (uid, pid) = (nix::unistd::geteuid().as_raw(), std::process::id());
        assert!(pin_by_pid(uid, pid).is_some());
        assert!(pin_by_pid(uid + 1, pid).is_none());
    }
}
