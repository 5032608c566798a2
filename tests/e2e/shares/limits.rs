//! Limits that the driver keeps, read back through `nvidia-ml-py`.

use super::*;
use crate::harness::{STAND_IN, Shell, assert_has, until};

const SLICE: &str = "/sys/fs/cgroup/user.slice/user-1000.slice";
const DRIVER: &str = "version = '615.10'";

/// Returns a server on which alice has a slice, as systemd would give her, and bob has none.
fn host_with(driver: &str, board: &str) -> Host {
    let host = Host::with_nodes(&[], LOGIN_SHARES);
    host.write_scenario(driver, &[board]);
    host.install_pynvml();
    host.install("fixtures/limits_with_pynvml.py", "/tmp/limits.py");
    host.root(&format!("mkdir -p {SLICE}/session.scope"));
    host.start_daemon();
    host
}

impl Host {
    fn limit(&self) -> String {
        self.root(&format!("{STAND_IN} python3 /tmp/limits.py {SLICE}"))
    }

    fn await_limit(&self, expected: &str) {
        until(|| self.limit(), |limit| limit == expected);
    }

    fn await_status(&self, part: &str) {
        until(
            || self.read("status").replace('\n', " ").replace("  ", ""),
            |text| text.contains(part),
        );
    }

    fn start_in_slice(&self, shell: &mut Shell) -> String {
        let pid = shell.nohup("sleep 600");
        self.root(&format!("echo {pid} > {SLICE}/session.scope/cgroup.procs"));
        pid
    }
}

#[test]
fn the_stand_in_has_the_structures_and_the_errors_of_the_header() {
    let host = host_with(DRIVER, A100);
    let pid = host.start_in_slice(&mut host.terminal("alice"));
    host.write_scenario(DRIVER, &[&computing(&[(&pid, 7), ("1", 100)])]);
    assert_eq!(host.root(&format!("{STAND_IN} python3 /tmp/limits.py {SLICE} try")), "3 5 7");
}

#[test]
fn a_users_limit_follows_their_shares_and_is_claimed_only_while_it_covers_their_processes() {
    let host = host_with(DRIVER, A100);
    let mut alice = host.login("alice");
    host.await_limit("0 8832 0");
    host.await_status("The driver limits each user to their shares.");
    alice.ok("gpulock lock -q 0 --gpu-memory 1G");
    host.await_limit("0 10496 0");
    alice.ok("gpulock lock -q 0 --hog");
    host.await_limit("none");
    alice.ok("gpulock unlock 0");

    let _bob = host.login("bob");
    let [inside, outside] = [host.start_in_slice(&mut alice), alice.nohup("sleep 600")];
    host.write_scenario(DRIVER, &[&computing(&[(&inside, 100)])]);
    host.await_limit("0 8832 100");
    host.await_status("The driver limits 1 of these 2 shares.");
    host.write_scenario(DRIVER, &[&computing(&[(&inside, 100), (&outside, 100)])]);
    host.await_status("Shares are watched");
}

#[test]
fn the_next_daemon_lifts_the_limit_of_a_share_that_has_ended_meanwhile() {
    let host = host_with(DRIVER, A100);
    let alice = host.login("alice");
    host.await_limit("0 8832 0");
    host.signal_daemon("KILL");
    alice.exit();
    host.start_daemon();
    host.await_limit("none");
    until(|| host.root("ls /run/gpulock/limits"), String::is_empty);
}

#[test]
fn a_limit_that_fails_is_reported_and_neither_loses_the_board_nor_ends_the_watch() {
    for (fault, why) in [
        ("errors = { SetMemoryLimits = 17 }", "the driver cannot open the cgroup"),
        ("ignores = ['SetMemoryLimits']", "the driver took the limit, but reads back another"),
    ] {
        let host = host_with(DRIVER, &format!("{A100}\n{fault}"));
        let pid = host.login("alice").nohup("sleep 600");
        let warnings = until(|| host.json("status.json")["warnings"].to_string(), |it| it != "[]");
        assert_has(
            warnings,
            &format!("{SLICE} cannot be limited, so its shares are only watched: {why}"),
        );
        host.write_scenario(DRIVER, &[&format!("{}\n{fault}", computing(&[(&pid, 9000)]))]);
        until(|| host.events("over_share").len(), |count| *count == 1);
        host.await_status("Shares are watched");
        assert_eq!(host.events("lost").len(), 0);
    }
}

#[test]
fn an_older_driver_is_no_fault() {
    let host = host_with("", A100);
    let alice = host.login("alice");
    until(|| host.root("ls /run/gpulock/limits 2>&-; true"), |records| !records.is_empty());
    host.await_samples();
    host.await_status("Shares are watched");
    alice.exit();
    until(|| host.root("ls /run/gpulock/limits"), String::is_empty);
    assert_eq!(
        (host.json("status.json")["warnings"].to_string(), host.take_calls()),
        ("[]".into(), vec![])
    );
}
