//! A daemon on the stand-in library, with directories of its own.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use common::client;
use common::protocol::Request;
use common::status::Status;
use nix::sys::signal::{Signal, kill};
use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::Pid;

pub const STAND_IN: &str = "/usr/lib/gpulock/stand-in";

pub struct Daemon {
    pub dir: PathBuf,
    command: Command,
    child: Child,
}

/// Waits for a condition that only a fault of the trial itself could keep from coming.
pub fn until(what: &str, mut ready: impl FnMut() -> bool) {
    let begun = Instant::now();
    while !ready() {
        assert!(begun.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

pub fn signal(pid: u32, signal: Signal) {
    let _ = kill(Pid::from_raw(pid.cast_signed()), signal);
}

/// Returns the process's resident memory, in KiB.
pub fn resident(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    line.and_then(|size| size.trim_end_matches("kB").trim().parse().ok()).unwrap_or(0)
}

fn percent_of_core(pids: &[u32], watched: Duration) -> f64 {
    let of = |pid: &u32| {
        let clock = clock_getcpuclockid(Pid::from_raw(pid.cast_signed())).unwrap();
        Duration::from(clock_gettime(clock).unwrap())
    };
    let used = || pids.iter().map(of).sum::<Duration>();
    let before = used();
    thread::sleep(watched);
    100.0 * (used() - before).div_duration_f64(watched)
}

impl Daemon {
    /// Starts a daemon, and makes a PAM service of the same name. `scenario` is a count of boards
    /// or a file.
    pub fn start(name: &str, scenario: &str, adjust: impl FnOnce(&mut Command)) -> Daemon {
        let dir = PathBuf::from("/run").join(name);
        fs::create_dir_all(&dir).unwrap();
        let module = format!(
            "/usr/lib/gpulock/pam_gpulock.so services={name} socket=/run/{name}/state/socket"
        );
        fs::write(
            format!("/etc/pam.d/{name}"),
            format!("session required pam_permit.so\nsession required {module}\n"),
        )
        .unwrap();

        let mut command = Command::new("gpufs");
        command.arg("--mount").arg(dir.join("gpus")).arg("--data-dir").arg(dir.join("data"));
        command.arg("--runtime-dir").arg(dir.join("state"));
        command.env("LD_LIBRARY_PATH", STAND_IN).env("GPUSIM_SCENARIO", scenario);
        adjust(
            command
                .stderr(File::options().append(true).create(true).open(dir.join("log")).unwrap()),
        );
        let daemon = Daemon { child: command.spawn().unwrap(), dir, command };
        daemon.await_mount();
        daemon
    }

    pub fn await_mount(&self) {
        until("the daemon has mounted", || fs::read(self.dir.join("gpus/free")).is_ok());
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.join("state/socket")
    }

    pub fn status(&self) -> Status {
        client::call(&self.socket(), &Request::Status {}, Duration::from_secs(60)).unwrap()
    }

    pub fn gpulock(&self, arguments: &str) -> Command {
        let mut command = Command::new("/usr/bin/gpulock");
        command.args(arguments.split(' ')).env("GPULOCK_SOCKET", self.socket());
        command
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Returns the pids of the daemon's driver processes. Its other children are submitted jobs.
    pub fn driver_processes(&self) -> Vec<u32> {
        let threads =
            fs::read_dir(format!("/proc/{}/task", self.pid())).into_iter().flatten().flatten();
        let lists: String =
            threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok()).collect();
        let is_driver = |pid: &u32| {
            let words = fs::read(format!("/proc/{pid}/cmdline"));
            words.is_ok_and(|words| words.starts_with(b"gpufs\0--driver-process\0"))
        };
        lists.split_whitespace().filter_map(|pid| pid.parse().ok()).filter(is_driver).collect()
    }

    /// Returns the resident memory of the daemon and its driver process together, in KiB.
    pub fn resident(&self) -> u64 {
        self.driver_processes().into_iter().chain([self.pid()]).map(resident).sum()
    }

    /// Watches the daemon and its driver process for this long, and returns the percent of a core
    /// they used.
    pub fn percent_of_core(&self, watched: Duration) -> f64 {
        percent_of_core(&[self.driver_processes(), vec![self.pid()]].concat(), watched)
    }

    /// This leaves out the driver process.
    pub fn own_percent_of_core(&self, watched: Duration) -> f64 {
        percent_of_core(&[self.pid()], watched)
    }

    /// Kills the daemon, and panics if it has ended by itself.
    pub fn kill(&mut self) {
        if let Some(status) = self.child.try_wait().unwrap() {
            panic!("the daemon has ended by itself: {status}; see {}/log", self.dir.display());
        }
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn start_again(&mut self) {
        self.child = self.command.spawn().unwrap();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
