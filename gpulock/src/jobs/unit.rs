//! Being the main process of a unit that the daemon has had systemd start.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{fs, io};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

pub struct Unit {
    signals: SignalFd,
    pub told_to_end: Option<Instant>,
}

/// This is `gpulock trial`, the job of `gpulock doctor`, which ends it sooner.
pub fn trial() -> io::Result<()> {
    Unit::start().map(|mut unit| unit.sleep(Duration::from_secs(10)))
}

/// This is `gpulock keep-limits`, whose unit has a job of `gpulock run` in it. It outlasts that job by a moment, in which
/// the daemon reads whether it was killed for its memory.
pub fn keep_limits() -> io::Result<()> {
    let (mut unit, mut seen) = (Unit::start()?, Instant::now());
    let cgroups = fs::read_to_string("/proc/self/cgroup")?;
    let own = cgroups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or_default();
    while unit.told_to_end.is_none() && seen.elapsed() < Duration::from_secs(10) {
        unit.sleep(Duration::from_secs(2));
        let mut jobs = fs::read_dir(format!("/sys/fs/cgroup{own}"))?.flatten();
        let events = |job: fs::DirEntry| fs::read_to_string(job.path().join("cgroup.events"));
        if jobs.any(|job| events(job).is_ok_and(|it| it.contains("populated 1"))) {
            seen = Instant::now();
        }
    }
    Ok(())
}

impl Unit {
    /// Takes charge of the signals, and tells systemd, if there is one, that the unit has started.
    pub fn start() -> io::Result<Unit> {
        let signals =
            SigSet::from_iter([Signal::SIGCHLD, Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]);
        signals.thread_block()?;
        let signals =
            SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        sd_notify::notify(&[sd_notify::NotifyState::Ready])?;
        Ok(Unit { signals, told_to_end: None })
    }

    /// Sleeps until a signal comes or a child exits.
    pub fn sleep(&mut self, timeout: Duration) {
        let timeout = PollTimeout::try_from(timeout).unwrap_or(PollTimeout::NONE);
        let _ = poll(&mut [PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)], timeout);
        while let Ok(Some(signal)) = self.signals.read_signal() {
            // Only root's signal is a shutdown or `systemctl stop`. A user's may be `pkill gpulock`.
            if signal.ssi_signo != Signal::SIGCHLD as u32 && signal.ssi_uid == 0 {
                self.told_to_end = Some(Instant::now());
            }
        }
    }
}
