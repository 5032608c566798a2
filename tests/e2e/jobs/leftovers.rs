//! A job runs for as long as its work does, and not only its command.

use super::{host, reason};
use crate::harness::{assert_has, running, until};

#[test]
fn a_job_runs_until_what_it_has_left_is_done_and_its_command_decides_how_it_went() {
    let host = host(2, "");
    let mut alice = host.terminal("alice");
    alice.submit("-- sh -c '(gate 9; touch made) &'");
    alice.submit("--after 1 -- ls made");
    until(|| reason(&host.job("1")).to_owned(), |why| why.starts_with("Its command has exited."));
    assert_has(alice.ok("gpulock status"), "until what job 1 has left running exits");
    assert_has(alice.fails("gpulock unlock 0"), "'gpulock cancel 1' ends it");
    host.signal_daemon("KILL");
    host.start_daemon();
    host.await_samples();
    assert_eq!([&host.job("1")["state"], &host.job("2")["state"]], ["running", "waiting"]);
    alice.ok("touch /tmp/go; gpulock wait 1 2");
    host.until("free", "0,1");
    until(
        || host.root("pgrep -x gpulock; find /sys/fs/cgroup -name 'gpulock-*'"),
        String::is_empty,
    );
}

#[test]
fn cancel_and_the_time_limit_stop_all_of_it_for_both_kinds_of_job() {
    let host = host(4, "");
    let mut alice = host.terminal("alice");
    let command = "sh -c '(setsid env -i sleep 701 >&- 2>&- &)'";
    for options in ["", "--time 3s"] {
        alice.submit(&format!("{options} -- {command}"));
        alice.ok(&format!("gpulock run {options} -- {command}"));
    }
    assert_eq!(host.job("2")["state"], "running");
    alice.ok("gpulock cancel 1 2");
    host.await_job("1", "cancelled");
    host.await_job("3", "timed_out");
    host.until("free", "0,1,2,3");
    assert_eq!(host.sleepers(), "");
}

#[test]
fn a_sweep_whose_script_only_starts_its_work_puts_one_task_on_a_board() {
    let host = host(1, "");
    let mut alice = host.terminal("alice");
    alice.submit("--array 1-3 -- sh -c '(mkdir alone || touch met; sleep 0.5; rmdir alone) &'");
    alice.ok("gpulock wait 1; [ ! -e met ]");
}

#[test]
fn helpers_and_idle_leftovers_end_a_job_and_are_not_killed() {
    let host = host(2, "login.linger = '2s'");
    let mut alice = host.terminal("alice");
    alice.submit("--time 1h -- sh -c 'sleep 701 &'");
    alice.ok("gpulock wait 1");
    host.reconfigure("");
    alice.submit("-- ssh-agent");
    alice.ok("gpulock wait 2; pgrep -x ssh-agent");
    host.until("free", "0,1");
    assert_eq!(host.sleepers(), "701");
}

#[test]
fn what_is_left_idle_on_a_board_keeps_that_until_it_is_cancelled() {
    let host = host(1, "");
    let mut alice = host.terminal("alice");
    alice.submit("-- sh -c 'sleep 701 &'");
    let server = until(|| host.root("pgrep -x sleep; true"), |pid| !pid.is_empty());
    host.set_boards(&[&running(&server)]);
    host.reconfigure("login.linger = '1s'");
    host.await_job("1", "done");
    assert_eq!(host.holds(0), ["process"]);
    alice.ok("gpulock cancel 1");
    host.until("free", "0");
    assert_eq!((host.sleepers().as_str(), &host.job("1")["state"]), ("", &"done".into()));
}
