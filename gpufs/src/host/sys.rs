//! What `nix` and the standard library lack.

use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::SigSet;

/// Returns a descriptor that becomes readable when the process exits. This needs Linux 5.3.
pub fn pidfd_open(pid: u32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes two integers and touches no memory of ours.
    let fd = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

pub fn exits_within(pidfd: &OwnedFd, time: Duration) -> io::Result<bool> {
    let timeout = PollTimeout::try_from(time).unwrap_or(PollTimeout::MAX);
    Ok(poll(&mut [PollFd::new(pidfd.as_fd(), PollFlags::POLLIN)], timeout)? > 0)
}

/// Has the command start with no signal blocked. A child would otherwise inherit the daemon's mask,
/// and be deaf to SIGTERM.
pub fn unblock_signals(command: &mut Command) -> &mut Command {
    // SAFETY: between fork and exec this only sets the signal mask, which is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) }
}

/// Has all threads share one heap. glibc would give each of our many threads a heap of its own, and
/// keep all of them for good.
pub fn share_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes two integers, and is made before there is a second thread.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}
