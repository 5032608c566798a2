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
use super::{procfs, sys};

pub struct Peer {
    pub uid: Uid,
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
        Ok(Peer { uid, pid, pidfd })
    }

    /// Returns who is calling. Of a process that has gone, only the uid is known.
    pub fn identify(&mut self) -> Caller {
        let caller = Caller::identify(self.uid, self.pid);
        if self.is_still_alive() { caller } else { Caller::unknown(self.uid) }
    }

    pub fn as_login(&mut self) -> Result<LoginProcess, Refusal> {
        let process = LoginProcess::read(self.pid)?;
        self.is_still_alive().then_some(process).ok_or(Refusal::NoSuchProcess { pid: self.pid })
    }

    /// Returns whether the process is still alive. This closes its descriptor, which a connection
    /// that waits in the queue should not keep.
    fn is_still_alive(&mut self) -> bool {
        self.pidfd
            .take()
            .is_some_and(|fd| matches!(sys::exits_within(&fd, Duration::ZERO), Ok(false)))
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
