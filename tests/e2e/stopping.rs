//! Stopping a job reaches all its processes, and no others.

use crate::harness::{Host, KEEP_NOTICES, Shell, assert_has, until};

/// Leaves a process behind in each way that there is, and each of them ignores SIGTERM.
const FAMILY: &str = r#"#!/bin/bash
trap '' TERM
nohup sleep 701 >/dev/null 2>&1 &
(setsid env -i sleep 702 &)
(sleep 703 &)
sleep 704 & until grep -qx sleep /proc/$!/comm; do :; done; kill -STOP $!
tmux new-session -d 'trap "" TERM HUP; sleep 705'
gpulock run -q --gpu 2 -- sleep 706 &
sleep 707
"#;

fn host(config: &str) -> Host {
    let host = Host::start(&[""; 3], &format!("{KEEP_NOTICES}\n{config}"));
    host.write("/usr/bin/family", FAMILY);
    host.root("chmod 755 /usr/bin/family");
    host
}

/// Starts a preemptible job on board 0.
fn start(host: &Host, user: &mut Shell, command: &str) -> String {
    let pid = user.nohup(&format!("gpulock run --preemptible --gpu 0 -- {command}"));
    host.until("0/owner", "alice");
    pid
}

#[test]
fn at_its_limit_a_job_is_warned_and_gets_sigterm_once_with_time_to_save_its_work() {
    let host = host("");
    let mut alice = host.terminal("alice");
    let job = "trap 'sleep 1 && echo saved; exit 3' TERM; sleep 600 & wait";
    assert_eq!(
        alice.run(&format!("gpulock run --time 2s -- bash -c \"{job}\"")),
        (3, "saved".into())
    );
    host.await_told("alice", "job_ending", "reaches its time limit in");
    host.await_told("alice", "timed_out", "SIGTERM now, and SIGKILL in 30s");
    host.until("free", "0,1,2");
    assert_eq!(host.json("status.json")["counters"]["time_limits"], 1);
}

#[test]
fn sigkill_reaches_every_descendant_and_spares_the_users_other_work() {
    let host = host("jobs.grace = '1s'");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    alice.nohup("sleep 801");
    start(&host, &mut alice, "family");
    alice.nohup("gpulock run --preemptible --gpu 1 -- sleep 802");
    until(|| host.sleepers(), |all| all == "701 702 703 704 705 706 707 801 802");

    bob.ok("gpulock run -q --gpu 0 -- true");
    until(|| host.sleepers(), |left| left == "801 802");
}

#[test]
fn the_limit_holds_for_what_a_job_has_left_running_and_across_restarts_of_the_daemon() {
    let host = host("jobs.grace = '2s'");
    let mut alice = host.terminal("alice");
    alice
        .ok("gpulock run --time 3s -- bash -c \"trap '' TERM; nohup sleep 701 >/dev/null 2>&1 &\"");
    host.signal_daemon("KILL");
    host.start_daemon();
    host.told("alice", "timed_out");
    host.signal_daemon("KILL");
    assert_eq!(host.sleepers(), "701");
    host.start_daemon();
    until(|| host.sleepers(), String::is_empty);
    host.until("free", "0,1,2");
}

#[test]
fn a_process_that_has_come_to_have_a_jobs_pid_is_not_stopped() {
    let host = host("jobs.grace = '0'");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    let job = start(&host, &mut alice, "sh -c 'setsid sleep 701 & exec sleep 702'");
    until(|| host.sleepers(), |all| all == "701 702");
    host.signal_daemon("KILL");
    host.kill(&job);
    alice.run("wait");
    // Its own user's new process gets the pid, and has a child.
    let again = "setpriv --reuid alice sh -c 'sleep 801 & exec sleep 802' >/dev/null 2>&1 &";
    let last = job.parse::<u32>().unwrap() - 1;
    assert_eq!(
        host.root(&format!(
            "sleep 0.02; echo {last} > /proc/sys/kernel/ns_last_pid; {again} echo $!"
        )),
        job
    );
    host.start_daemon();
    bob.ok("gpulock run -q --gpu 0 -- true");
    assert_eq!(host.sleepers(), "801 802");
}

#[test]
fn a_job_that_keeps_forking_is_stopped_all_the_same() {
    let host = host("jobs.grace = '0'");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    let forks = "bash -c 'trap \"\" TERM; while :; do (sleep 701 &); sleep 0.01; done'";
    start(&host, &mut alice, forks);
    until(|| host.sleepers().len(), |length| *length > 40);
    bob.ok("gpulock run -q --gpu 0 -- true");
    assert_eq!(host.sleepers(), "");
}

#[test]
fn max_time_limits_a_job_that_gives_no_time_and_refuses_one_that_gives_more() {
    let host = host("limits.max_time = '1s'\nlimits.user.bob.max_time = 'none'");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    let (code, message) = alice.run("gpulock run --time 2s -- true");
    assert_has(message, "your limit on a job's time, which is 1s");
    assert_eq!(code, 75);
    let (code, message) = alice.run("gpulock run -- sleep 600");
    assert_has(message, "this job is stopped after 1s");
    assert_eq!((code, bob.ok("gpulock run -- sleep 1.5")), (143, String::new()));
    assert_has(bob.fails("gpulock run --time 0 -- true"), "cannot be no time");
    assert_has(bob.fails("gpulock run --time 90 -- true"), "lacks a unit");
}

#[test]
fn python_is_stopped_inside_its_block_and_not_after_it() {
    let host = host("");
    host.install_modules();
    let program = "import gpu_lock, time
with gpu_lock.boards(time=1):
    pass
time.sleep(1.5)
print('outlived', flush=True)
with gpu_lock.boards(time='1s', preemptible=True):
    time.sleep(600)";
    let (code, output) = host.terminal("alice").run(&format!("python3 -c \"{program}\""));
    assert_has(output, "outlived");
    assert_eq!((code, host.events("job_stopping").len()), (143, 1));
}

#[test]
fn what_a_shell_had_started_before_it_became_the_job_is_spared() {
    let host = host("");
    let earlier = "sleep 801 >&- 2>&- & gpulock run -q -- sleep 802 >&- 2>&- &";
    host.terminal("alice")
        .run(&format!("bash -c '{earlier} exec gpulock run --time 1s -- sleep 701'"));
    host.told("alice", "timed_out");
    until(|| host.json("status.json")["free"].as_array().map(Vec::len), |free| *free == Some(2));
    assert_eq!(host.sleepers(), "801 802");
}

#[test]
fn a_child_from_just_after_the_grant_is_stopped_and_one_from_just_before_is_spared() {
    let host = host("");
    let mut alice = host.terminal("alice");
    let job = "sh -c 'sleep 701 & wait'";
    for _ in 0..20 {
        alice.run(&format!(
            "(sleep 801 & exec gpulock run -q --time 0.2s -- {job}) >/dev/null 2>&1"
        ));
    }
    host.until("free", "0,1,2");
    assert_eq!(host.events("job_stopping").len(), 20);
    until(|| host.sleepers(), |left| *left == ["801"; 20].join(" "));
}

#[test]
fn without_cgroups_a_job_is_stopped_with_its_descendants() {
    let host = host("");
    let mut alice = host.terminal("alice");
    alice.ok("true");
    host.root("mount -o remount,bind,ro /sys/fs/cgroup");
    alice.submit("--time 1s -- sh -c '(sleep 701 &)'");
    alice.run("gpulock run --time 1s -- sh -c 'sleep 702 & wait'");
    host.await_job("1", "timed_out");
    until(|| host.sleepers(), String::is_empty);
    assert_has(host.log("gpufs.log"), "has no cgroup of its own");
}
