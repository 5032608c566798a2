//! `gpulock supervise`: the parent of a task's first process. It keeps the exit status until the daemon
//! has stored it, and so makes a job independent of the daemon's life.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};

use common::client;
use common::jobs::Exit;
use common::protocol::Request;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::process::{WaitOptions, WaitStatus, wait};

use crate::ask::LONG_TIMEOUT;
use crate::failure::Failure;

/// A job that ends within this time of our being told to has been told too. systemd waits 90 s at shutdown.
const STOP_TIME: Duration = Duration::from_secs(120);
/// The daemon may be away for this long. Once we have been told to end, it is the second time.
const PATIENCE: [Duration; 2] = [Duration::from_secs(30 * 86_400), Duration::from_secs(3)];
const RECONNECT_MS: u16 = 250;

struct Supervisor {
    signals: SignalFd,
    first: u32,
    status: Option<WaitStatus>,
    told_to_end: Option<Instant>,
}

pub fn run(socket: &Path, token: u64) -> Result<(), Failure> {
    let _ = nix::unistd::setsid();
    let signals =
        SigSet::from_iter([Signal::SIGCHLD, Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]);
    signals.thread_block().map_err(io::Error::from)?;
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK);
    let signals = signals.map_err(io::Error::from)?;
    nix::sys::prctl::set_child_subreaper(true).map_err(io::Error::from)?;
    // systemd leaves a child of its own, which closes the PAM session when we have gone.
    let inherited = children();

    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("gpulock")
        .args(["task", &token.to_string()])
        .stdin(Stdio::null())
        .stderr(Stdio::piped());
    let (first, said) = command.spawn().map(|child| (child.id(), child.stderr))?;
    let mut supervisor = Supervisor { signals, first, status: None, told_to_end: None };
    let status = loop {
        match supervisor.status {
            Some(status) => break status,
            None => supervisor.sleep(PollTimeout::NONE),
        }
    };
    let mut fault = String::new();
    let _ = said.map(|mut pipe| pipe.read_to_string(&mut fault));
    let fault = fault.lines().next().map(|line| {
        format!("It was not run: {}.", line.trim_start_matches("gpulock: ").trim_end_matches('.'))
    });
    let signal = status.terminating_signal();
    let code = status.exit_status().or(signal.map(|signal| 128 + signal)).unwrap_or(1) as u8;
    let interrupted = supervisor.told_to_end.is_some_and(|at| at.elapsed() < STOP_TIME);
    supervisor.report(
        socket,
        &Request::EndTask { token, exit: Exit { code, signal, fault, interrupted } },
    );

    // With us our unit would end, and with that whatever the job has left running.
    while !children().is_subset(&inherited) {
        supervisor.sleep(PollTimeout::NONE);
    }
    Ok(())
}

fn children() -> BTreeSet<String> {
    let list = std::fs::read_to_string(format!("/proc/self/task/{}/children", process::id()));
    list.unwrap_or_default().split_whitespace().map(String::from).collect()
}

impl Supervisor {
    /// Sleeps until a signal comes, and reaps whichever children have exited.
    fn sleep(&mut self, timeout: PollTimeout) {
        let _ = poll(&mut [PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)], timeout);
        while let Ok(Some(signal)) = self.signals.read_signal() {
            // Only root's signal is a shutdown or `systemctl stop`. A user's may be `pkill gpulock`.
            if signal.ssi_signo != Signal::SIGCHLD as u32 && signal.ssi_uid == 0 {
                self.told_to_end = Some(Instant::now());
            }
        }
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid.as_raw_pid().cast_unsigned() == self.first {
                self.status = self.status.or(Some(status));
            }
        }
    }

    fn report(&mut self, socket: &Path, request: &Request) {
        let begun = Instant::now();
        while client::call::<()>(socket, request, LONG_TIMEOUT).is_err() {
            let told = self.told_to_end.filter(|at| at.elapsed() < STOP_TIME);
            if told
                .map_or(begun.elapsed() > PATIENCE[0], |at| at.max(begun).elapsed() > PATIENCE[1])
            {
                return;
            }
            self.sleep(RECONNECT_MS.into());
        }
    }
}
