//! Learning from the kernel that a holder has exited.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

use super::procfs;
use crate::ledger::ProcessId;
use crate::refusal::Refusal;
use crate::sys;

/// A descriptor that is known to be of this very process, not of a later one with its pid.
pub struct Pinned {
    id: ProcessId,
    fd: OwnedFd,
}

impl Pinned {
    /// Reads `/proc/PID/stat`: see [`procfs::Stat`].
    pub fn open(id: ProcessId) -> Result<Self, Refusal> {
        let explain = |error: io::Error| match error.raw_os_error() {
            // EINVAL: the pid is now a thread's.
            Some(libc::ESRCH | libc::ENOENT | libc::EINVAL) => {
                Refusal::NoSuchProcess { pid: id.pid }
            }
            _ => Refusal::trouble("watch the process", error),
        };
        let fd = sys::pidfd_open(id.pid).map_err(explain)?;
        match procfs::stat(id.pid).map_err(explain)? {
            stat if stat.id == id && !stat.dead => Ok(Pinned { id, fd }),
            _ => Err(Refusal::NoSuchProcess { pid: id.pid }),
        }
    }

    pub fn pid(&self) -> u32 {
        self.id.pid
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
    /// By the number that epoll gives back.
    watched: HashMap<u64, Pinned>,
}

/// A pid has 22 bits, and the start time the rest.
fn key(id: ProcessId) -> u64 {
    id.start << 22 | u64::from(id.pid)
}

impl Watcher {
    pub fn new() -> io::Result<Self> {
        Ok(Watcher { epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, watched: HashMap::new() })
    }

    /// Readable while [`exited`](Self::exited) has something to tell.
    pub fn bell(&self) -> io::Result<OwnedFd> {
        self.epoll.0.as_fd().try_clone_to_owned()
    }

    pub fn add(&mut self, process: Pinned) -> io::Result<()> {
        let key = key(process.id);
        if !self.watched.contains_key(&key) {
            self.epoll.add(&process.fd, EpollEvent::new(EpollFlags::EPOLLIN, key))?;
            self.watched.insert(key, process);
        }
        Ok(())
    }

    pub fn watches(&self, id: ProcessId) -> bool {
        self.watched.contains_key(&key(id))
    }

    pub fn remove(&mut self, id: ProcessId) {
        if let Some(process) = self.watched.remove(&key(id)) {
            // Closing is not enough while a child that is being started shares the descriptor.
            let _ = self.epoll.delete(&process.fd);
        }
    }

    /// Some of the watched processes that have exited; none if there are none. Does not wait.
    pub fn exited(&mut self) -> Vec<ProcessId> {
        let mut events = [EpollEvent::empty(); 64];
        let count = self.epoll.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
        let gone =
            events[..count].iter().filter_map(|event| Some(self.watched.get(&event.data())?.id));
        let gone: Vec<_> = gone.collect();
        gone.iter().for_each(|id| self.remove(*id));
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
        watcher.add(Pinned::open(id).unwrap()).unwrap();
        assert_eq!(watcher.exited(), []);
        child.wait().unwrap();
        assert_eq!(watcher.exited(), [id]);
        assert_eq!(watcher.exited(), []);
    }
}
