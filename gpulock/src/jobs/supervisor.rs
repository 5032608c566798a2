//! `gpulock supervise`: the parent of a task's first process, and of its orphans. It keeps the exit status
//! until the daemon has stored it, and so makes a job independent of the daemon's life.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};

use common::client;
use common::jobs::Exit;
use common::protocol::Request;
use rustix::process::{WaitOptions, WaitStatus, wait};

use super::unit::Unit;
use crate::ask::LONG_TIMEOUT;
use crate::failure::Failure;

/// A job that ends within this time of our being told to has been told too. systemd waits 90 s at shutdown.
const STOP_TIME: Duration = Duration::from_secs(120);
/// Once we have been told to end, a daemon that is away is waited for only this long.
const LAST_PATIENCE: Duration = Duration::from_secs(3);
/// The daemon is asked again soon at first, and then at this period.
const PAUSES: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(1));
/// Idle leftovers are looked for this often, besides whenever a child exits.
const LEFTOVERS_PERIOD: Duration = Duration::from_secs(60);

struct Supervisor {
    unit: Unit,
    first: u32,
    status: Option<WaitStatus>,
    /// When a child last exited, or the daemon last said that the job runs on.
    alive_at: Instant,
}

/// `records` is the daemon's data directory.
pub fn run(socket: &Path, token: u64, records: Option<&Path>) -> Result<(), Failure> {
    let _ = nix::unistd::setsid();
    nix::sys::prctl::set_child_subreaper(true).map_err(io::Error::from)?;
    let unit = Unit::start()?;

    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("gpulock")
        .args(["task", &token.to_string()])
        .stdin(Stdio::null())
        .stderr(Stdio::piped());
    let (first, said) = command.spawn().map(|child| (child.id(), child.stderr))?;
    let mut supervisor = Supervisor { unit, first, status: None, alive_at: Instant::now() };
    let status = loop {
        match supervisor.status {
            Some(status) => break status,
            None => supervisor.sleep(Duration::MAX),
        }
    };
    let mut fault = String::new();
    let _ = said.map(|mut pipe| pipe.read_to_string(&mut fault));
    let fault = fault.lines().next().map(|line| {
        format!("It was not run: {}.", line.trim_start_matches("gpulock: ").trim_end_matches('.'))
    });
    let signal = status.terminating_signal();
    let code = status.exit_status().or(signal.map(|signal| 128 + signal)).unwrap_or(1) as u8;
    supervisor.report(socket, token, Exit { code, signal, fault, ..Exit::default() }, records);

    // With us our unit would end, and with that whatever the job has left idle.
    while has_child_in_unit() {
        supervisor.sleep(LEFTOVERS_PERIOD);
    }
    Ok(())
}

/// One child is systemd's own, which closes the PAM session when we have gone.
fn has_child_in_unit() -> bool {
    let read = |path: String| std::fs::read_to_string(path).unwrap_or_default();
    let children = read(format!("/proc/self/task/{}/children", process::id()));
    let cgroup = |pid| {
        let all = read(format!("/proc/{pid}/cgroup"));
        PathBuf::from(all.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or_default())
    };
    let is_in_unit = |pid| {
        cgroup(pid).starts_with(cgroup("self")) && read(format!("/proc/{pid}/comm")) != "(sd-pam)\n"
    };
    children.split_whitespace().any(is_in_unit)
}

impl Supervisor {
    /// Sleeps until a signal comes, and reaps whichever children have exited.
    fn sleep(&mut self, timeout: Duration) {
        self.unit.sleep(timeout);
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            self.alive_at = Instant::now();
            if pid.as_raw_pid().cast_unsigned() == self.first {
                self.status = self.status.or(Some(status));
            }
        }
    }

    /// Returns once the task's end is stored, or there is nobody left to tell.
    fn report(&mut self, socket: &Path, token: u64, mut exit: Exit, records: Option<&Path>) {
        let mut pause = PAUSES.0;
        loop {
            let told = self.unit.told_to_end.filter(|at| at.elapsed() < STOP_TIME);
            // A job that had finished by then, and only waits for the daemon, has not been cut off.
            exit.interrupted |= told.is_some_and(|at| at <= self.alive_at);
            exit.ago_ms = self.alive_at.elapsed().as_millis() as u64;
            let request = Request::EndTask { token, exit: exit.clone() };
            match client::call::<Option<bool>>(socket, &request, LONG_TIMEOUT) {
                Ok(None) => return,
                Ok(Some(_)) => self.alive_at = Instant::now(),
                // The package has been purged.
                Err(_) if records.is_some_and(|it| matches!(it.try_exists(), Ok(false))) => return,
                Err(_)
                    if told.is_some_and(|at| at.max(self.alive_at).elapsed() > LAST_PATIENCE) =>
                {
                    return;
                }
                Err(_) => {}
            }
            self.sleep(pause);
            pause = (pause * 2).min(PAUSES.1);
        }
    }
}
