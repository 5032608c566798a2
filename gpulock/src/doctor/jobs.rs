//! Checking that a submitted job would start, and would last.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use common::client;
use common::jobs::{PAM_SERVICE, SESSION_SERVICE, Trial, has_pam_service};
use common::protocol::Request;

use super::{Report, programs};
use crate::ask::{LONG_TIMEOUT, TIMEOUT};

const NEEDRESTART: [&str; 2] = ["/usr/sbin/needrestart", "/etc/needrestart/conf.d/gpulock.conf"];
/// A job's unit needs these values, or else what follows happens.
const NEEDS: [(&str, &str, &str); 4] = [
    ("ActiveState", "active", "systemd does not take a job as started"),
    ("RuntimeMaxUSec", "infinity", "systemd kills every job after that long"),
    ("WatchdogUSec", "0", "systemd kills every job after that long"),
    ("Restart", "no", "systemd starts jobs again behind gpulock's back"),
];

pub fn check(report: &mut Report, socket: &Path, has_daemon: bool) {
    for (service, harm) in [
        (PAM_SERVICE, "submitted jobs get no limits, and run for expired accounts too"),
        (SESSION_SERVICE, "a logout removes the shared memory of its user's submitted jobs"),
    ] {
        if !has_pam_service(service) {
            let fix =
                format!("copy lib/pam.d/{service} from where gpulock is installed to /etc/pam.d");
            report.warn("jobs", format!("there is no PAM service {service}, so {harm}"), fix);
        }
    }
    if let Some(cure) = formats::sssd::cure() {
        report.fault("jobs", "SSSD's Active Directory provider refuses domain users' jobs", cure);
    }
    if NEEDRESTART.map(|file| Path::new(file).exists()) == [true, false] {
        let fix = format!("put back {}, from gpulock's package", NEEDRESTART[1]);
        report.warn("jobs", "needrestart would end running jobs after an upgrade", fix);
    }
    if has_daemon && nix::unistd::geteuid().is_root() {
        try_job(report, socket);
    }
}

/// Under sudo, the job is tried with that user's account.
fn try_job(report: &mut Report, socket: &Path) {
    let uid = std::env::var("SUDO_UID").ok().and_then(|uid| uid.parse().ok()).unwrap_or(0);
    let Trial { unit, no_cgroup, unenforced } =
        match client::call(socket, &Request::TryJob { uid }, LONG_TIMEOUT) {
            Ok(trial) => trial,
            Err(error) => {
                let fix = "for more, run: journalctl -u 'gpulock-task-*'";
                return report.fault("jobs", format!("a trial job has failed. {error}"), fix);
            }
        };
    if let Some(why) = no_cgroup {
        let what = format!("jobs get no cgroup ({why}), so what they detach is not followed");
        report.warn("jobs", what, "mount cgroup v2, writable, under /sys/fs/cgroup");
    }
    if !unenforced.is_empty() {
        let what = format!("{} are counted, and not enforced", unenforced.join(" and "));
        report.warn(
            "jobs",
            what,
            "that needs systemd, and the memory and cpu controllers on cgroup v2",
        );
    }
    let Some(unit) = unit else { return report.fine("jobs", "a trial job has started") };
    let systemctl =
        |verb: &str| programs::output(Command::new("systemctl").args([verb, &unit]), TIMEOUT);
    let shown = systemctl("show").unwrap_or_default();
    let _ = systemctl("stop");
    let values: HashMap<_, _> = shown.lines().filter_map(|line| line.split_once('=')).collect();
    let mut is_fine = true;
    for (key, needed, harm) in NEEDS {
        let value = values.get(key).copied().unwrap_or("unknown");
        if value != needed {
            is_fine = false;
            let fix = match values.get("DropInPaths").filter(|paths| !paths.is_empty()) {
                Some(paths) => format!("take that setting out of {paths}"),
                None => "for more, run: journalctl -u 'gpulock-task-*'".into(),
            };
            report.fault("jobs", format!("a trial job's unit has {key}={value}: {harm}"), fix);
        }
    }
    if is_fine {
        report.fine("jobs", "a trial job has started, and systemd sets its unit no time limit");
    }
}
