//! Checking the daemon, its configuration, its driver and its mount.

use std::io::ErrorKind;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;
use std::{fs, thread};

use common::client;
use common::protocol::{Request, Setup};
use common::status::{DriverState, Mode, State, Status, or_na};

use super::{Report, programs};
use crate::ask::TIMEOUT;

const RESTART: &str = "sudo systemctl restart gpufs";
const RELOAD: &str = "sudo systemctl reload gpufs";

/// Returns what the daemon has said, if it answers.
pub fn check(report: &mut Report, socket: &Path) -> Option<(Setup, Status)> {
    let answers = client::call::<Setup>(socket, &Request::Setup {}, TIMEOUT).and_then(|setup| {
        Ok((setup, client::call::<Status>(socket, &Request::Status {}, TIMEOUT)?))
    });
    if socket == Path::new(common::DEFAULT_SOCKET) {
        unit(report);
    }
    match answers {
        Ok((setup, status)) => {
            config(report, Some(&setup));
            // Enforcement is checked first, so that a fault that is also among the warnings is
            // reported once.
            enforcement(report, &status);
            daemon(report, &setup.release, &status.warnings);
            driver(report, &status);
            match setup.no_mount {
                true => report.warn("mount", "there is none", "start gpufs without --no-mount"),
                false => mount(report, &setup.mount),
            }
            Some((setup, status))
        }
        Err(error) => {
            let fix = format!("{RESTART}; 'journalctl -u gpufs' says why it stopped");
            report.fault("daemon", format!("{}: {error}", socket.display()), fix);
            config(report, None);
            report.warn(
                "driver",
                "neither it nor the mount can be checked",
                "start the daemon first",
            );
            None
        }
    }
}

/// Reports a unit that is disabled or masked. This says nothing where there is no systemd or no
/// such unit: the daemon may be run some other way.
fn unit(report: &mut Report) {
    let output = Command::new("systemctl").args(["is-enabled", "gpufs.service"]).output();
    let (what, fix) = match output.as_ref().map(|output| output.stdout.trim_ascii()) {
        Ok(b"disabled") => ("is disabled, and will not start at boot", "enable gpufs"),
        Ok(b"masked" | b"masked-runtime") => ("is masked", "unmask gpufs"),
        _ => return,
    };
    report.fault("daemon", format!("gpufs.service {what}"), format!("sudo systemctl {fix}"));
}

fn daemon(report: &mut Report, release: &str, warnings: &[String]) {
    match env!("CARGO_PKG_VERSION") {
        ours if ours == release => report.fine("daemon", format!("gpufs {ours} answers")),
        ours => {
            let what = format!("gpufs {release} is running, and this is gpulock {ours}");
            report.warn("daemon", what, RESTART);
        }
    }
    for warning in warnings {
        report.fault("daemon", warning, format!("mend that, then {RELOAD}"));
    }
}

fn enforcement(report: &mut Report, status: &Status) {
    let fix = "mount cgroup v2, check enforce.cgroup, and run gpufs as root with the capabilities of gpufs.service; it keeps trying";
    match (&status.enforcement_error, status.enforcement) {
        (Some(error), _) => report.fault("enforce", error, fix),
        (_, Mode::Deny) => report.fine("enforce", "deny: the device filter is attached"),
        (_, Mode::Warn | Mode::Steer) => {
            let mode = if status.steering { "steer" } else { "warn" };
            report.fine("enforce", format!("{mode}: intruders are reported, not stopped"))
        }
        (_, Mode::Off) => report.fine("enforce", "off"),
    }
}

/// Checks the configuration with the daemon's own reader, which also works while no daemon runs.
fn config(report: &mut Report, setup: Option<&Setup>) {
    let mut gpufs = programs::gpufs();
    gpufs.arg("--check-config").args(setup.and_then(|setup| setup.config.as_ref()));
    let output = match gpufs.output() {
        Ok(output) => output,
        Err(error) => {
            let what = format!("'gpufs --check-config' cannot be run: {error}");
            return report.warn("config", what, "put gpufs on the PATH");
        }
    };
    let complaints = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        let what = complaints.trim().trim_start_matches("gpufs: error: ");
        if what.ends_with("(os error 13)") {
            return report.warn("config", what, "run 'sudo gpulock doctor'");
        }
        return report.fault("config", what, format!("correct the file, then {RESTART}"));
    }
    let doubts: Vec<_> =
        complaints.lines().filter_map(|l| l.strip_prefix("gpufs: warning: ")).collect();
    for doubt in &doubts {
        report.fault("config", *doubt, "correct its name, or make it with groupadd or useradd");
    }
    if setup.is_some_and(|setup| !setup.config_is_loaded) {
        report.warn("config", "the file has changed since the daemon read it", RELOAD);
    } else if doubts.is_empty() {
        report.fine("config", "it is valid");
    }
}

fn driver(report: &mut Report, status: &Status) {
    let driver = &status.driver;
    let why = driver.error.as_deref().unwrap_or("it is still starting");
    match driver.state {
        DriverState::Ready if status.simulated => {
            report.warn("driver", "the boards are simulated", "start gpufs without --simulate");
        }
        DriverState::Ready => {
            let (version, count) = (or_na(driver.version.as_ref()), status.boards.len());
            report.fine("driver", format!("version {version}; boards: {count}"));
        }
        DriverState::Starting => return report.warn("driver", why, "run this again in a minute"),
        DriverState::Paused => return report.fault("driver", why, "gpulock resume"),
        DriverState::Hung => {
            return report.fault(
                "driver",
                why,
                "look for Xid errors in dmesg; it may take a reboot",
            );
        }
        DriverState::Unavailable => {
            let fix = "make nvidia-smi work, by installing the driver or by a reboot after its \
                       upgrade; gpufs then finds it by itself, or at once after sudo systemctl reload gpufs";
            return report.fault("driver", why, fix);
        }
    }
    for board in status.boards.iter().filter(|board| !board.index.is_instance()) {
        if let Some(action) = board.readings.recovery {
            let what = format!("GPU {} is kept back: {}", board.index, action.reason());
            report.fault("driver", what, action.cure(board.index));
        }
    }
    for board in status.boards.iter().filter(|board| board.state == State::Lost) {
        let what = format!("GPU {} is lost: {}", board.index, or_na(board.reason.as_ref()));
        let fix = format!(
            "gpulock pause; nvidia-smi --gpu-reset -i {}; gpulock resume; or reboot",
            board.index
        );
        match board.index.is_instance() {
            true => report.warn(
                "driver",
                what,
                format!("if it is not to come back, gpulock unlock --force {}", board.index),
            ),
            false => report.fault("driver", what, fix),
        }
    }
}

fn mount(report: &mut Report, dir: &Path) {
    // The file is read on a thread, which we can leave behind if the mount never answers.
    let (sender, outcome) = mpsc::channel();
    let file = dir.join("status.json");
    thread::spawn(move || sender.send(fs::read(file)));
    let dir = dir.display();
    match outcome.recv_timeout(TIMEOUT) {
        Ok(Ok(_)) => report.fine("mount", format!("{dir} can be read")),
        Ok(Err(error)) if error.kind() == ErrorKind::NotFound => report.fault(
            "mount",
            format!("the daemon has mounted {dir}, but it cannot be seen from here"),
            "take PrivateTmp=, ProtectSystem=, ProtectHome= and the like out of \
             'systemctl cat gpufs': they hide its mounts",
        ),
        Ok(Err(error)) => report.fault("mount", format!("{dir} cannot be read: {error}"), RESTART),
        Err(_) => report.fault("mount", format!("{dir} does not answer"), RESTART),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daemon_of_another_release_is_a_warning() {
        let mut report = Report::default();
        daemon(&mut report, "0.0.1", &[]);
        let lines = report.findings[0].lines();
        assert!(
            lines.starts_with("warn  daemon: gpufs 0.0.1 is running") && lines.contains(RESTART),
            "{lines}"
        );
    }
}
