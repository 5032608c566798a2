//! Learning from the kernel that a holder has exited.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use ledger::ProcessId;
use ledger::Refusal;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::signal::Signal;

use super::{procfs, sys};

/// A descriptor of one process, which no later process with the same pid can be taken for.
#[derive(Clone)]
pub struct Pinned {
    id: ProcessId,
    fd: Arc<OwnedFd>,
}

/// Returns whether the process is known to be gone. This reads `/proc/PID/stat`: see [`procfs::Stat`].
pub fn has_exited(id: ProcessId) -> bool {
    procfs::stat(id.pid).map_or_else(|error| means_gone(&error), |stat| stat.id != id || stat.dead)
}

/// Returns whether the error means that the process is gone. `EINVAL` says that the pid is now a
/// thread's.
fn means_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENOENT | libc::EINVAL))
}

impl Pinned {
    /// `fd` must be a pidfd of a process that was alive after `id` was read under its pid.
    pub(super) fn new(id: ProcessId, fd: OwnedFd) -> Self {
        Pinned { id, fd: fd.into() }
    }

    /// Pins the process, or refuses if it has gone. This reads `/proc/PID/stat`: see [`procfs::Stat`].
    pub fn open(id: ProcessId) -> Result<Self, Refusal> {
        let checked = Pinned::open_unchecked(id).and_then(|it| Ok((it, procfs::stat(id.pid)?)));
        match checked {
            Ok((Some(pinned), stat)) if stat.id == id && !stat.dead => Ok(pinned),
            Err(error) if !means_gone(&error) => Err(Refusal::trouble("watch the process", error)),
            _ => Err(Refusal::NoSuchProcess { pid: id.pid }),
        }
    }

    /// Pins whichever process has the pid now, if any. It is the right one unless [`has_exited`] says
    /// otherwise afterwards. This never waits.
    pub fn open_unchecked(id: ProcessId) -> io::Result<Option<Self>> {
        match sys::pidfd_open(id.pid) {
            Err(error) if means_gone(&error) => Ok(None),
            fd => Ok(Some(Pinned { id, fd: fd?.into() })),
        }
    }

    pub fn id(&self) -> ProcessId {
        self.id
    }

    pub fn pid(&self) -> u32 {
        self.id.pid
    }

    /// A process that has exited needs no signal, so that is no failure.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        sys::pidfd_send_signal(&self.fd, signal)
            .or_else(|error| if means_gone(&error) { Ok(()) } else { Err(error) })
    }

    pub fn check_alive(&self) -> io::Result<()> {
        if sys::exits_within(&self.fd, Duration::ZERO)? {
            Err(io::Error::other("it has exited"))
        } else {
            Ok(())
        }
    }
}

pub struct Watcher {
    epoll: Epoll,
    /// The key is the number that epoll gives back.
    watched: HashMap<u64, Pinned>,
}

/// Packs a process's id into one number. The pid has 22 bits, and the start time the rest.
fn key(id: ProcessId) -> u64 {
    id.start << 22 | u64::from(id.pid)
}

impl Watcher {
    pub fn new() -> io::Result<Self> {
        Ok(Watcher { epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, watched: HashMap::new() })
    }

    /// Returns a descriptor that is readable while [`take_exited`](Self::take_exited) has something to tell.
    pub fn ready_fd(&self) -> io::Result<OwnedFd> {
        self.epoll.0.as_fd().try_clone_to_owned()
    }

    /// Watches a process. A process that has exited is reported again, even if it has been before.
    pub fn add(&mut self, process: &Pinned) -> io::Result<()> {
        let key = key(process.id);
        if !self.watched.contains_key(&key) {
            self.epoll.add(&*process.fd, EpollEvent::new(EpollFlags::EPOLLIN, key))?;
            self.watched.insert(key, process.clone());
        }
        Ok(())
    }

    pub fn remove(&mut self, id: ProcessId) {
        if let Some(process) = self.watched.remove(&key(id)) {
            // Closing is not enough while a child that is being started shares the descriptor.
            let _ = self.epoll.delete(&*process.fd);
        }
    }

    /// Returns the watched processes that have exited, which are then watched no more. This never waits.
    pub fn take_exited(&mut self) -> Vec<ProcessId> {
        let (mut events, mut gone) = ([EpollEvent::empty(); 64], Vec::new());
        while let Ok(count @ 1..) = self.epoll.wait(&mut events, EpollTimeout::ZERO) {
            for event in &events[..count] {
                let id = self.watched[&event.data()].id;
                self.remove(id);
                gone.push(id);
            }
        }
        gone
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn an_exit_is_told_once_and_a_reused_pid_is_not_the_process() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let id = procfs::stat(child.id()).unwrap().id;
        let earlier = ProcessId { start: id.start - 1, ..id };
        assert!(matches!(Pinned::open(earlier), Err(Refusal::NoSuchProcess { .. })));

        let mut watcher = Watcher::new().unwrap();
        watcher.add(&Pinned::open(id).unwrap()).unwrap();
        assert_eq!(watcher.take_exited(), []);
        child.wait().unwrap();
        assert_eq!(watcher.take_exited(), [id]);
        assert_eq!(watcher.take_exited(), []);
    }
}
