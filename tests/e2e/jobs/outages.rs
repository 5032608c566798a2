//! Jobs across kills of the daemon, reboots, and a disk that fails.

use serde_json::json;

use super::{host, reason};
use crate::harness::{Host, assert_has, until};

#[test]
fn a_job_that_ends_while_the_daemon_is_down_keeps_its_exit_status() {
    let host = host(1, "");
    let mut alice = host.terminal("alice");
    alice.submit("-- gate 7");
    alice.submit("-- gate");
    let pid = host.await_gate("1");
    alice.begin("touch /tmp/asked; gpulock wait 2 1");
    host.root("until [ -e /tmp/asked ]; do sleep 0.01; done; sleep 0.3");
    host.signal_daemon("KILL");
    host.root("touch /tmp/go");
    host.await_exit(&pid);
    host.start_daemon();
    assert_eq!(alice.finish().0, 7);
    assert_eq!(alice.ok("cat gpulock-[12].out"), "started\nstarted");
}

#[test]
fn after_a_reboot_waiting_jobs_go_on_and_a_running_one_is_run_again_only_with_retries() {
    let host = host(2, "");
    let mut alice = host.terminal("alice");
    for job in ["-- gate", "--retries 1 -- gate", "--after-any 1 -- gate", "--array 1-2 -- gate"] {
        alice.submit(job);
    }
    let pids = ["1", "2"].map(|id| host.await_gate(id));
    host.signal_daemon("KILL");
    for pid in pids {
        host.kill(&host.parent_of(&pid));
        host.kill(&pid);
    }
    host.root("rm /run/gpulock/{state,spare}.json; touch /tmp/go");
    host.start_daemon();
    alice.ok("gpulock wait 2 3 4");
    let job = host.await_job("1", "interrupted");
    assert_eq!(
        [&job["tries"], &job["exit_code"], &host.job("2")["tries"]],
        [&json!(1), &json!(null), &json!(2)]
    );
}

#[test]
fn a_job_whose_supervisor_is_killed_keeps_its_board_and_is_not_started_again() {
    let host = host(2, "");
    host.terminal("alice").submit("-- gate");
    host.kill(&host.parent_of(&host.await_gate("1")));
    host.await_samples();
    assert_eq!(
        (host.read("0/owner").as_str(), &host.job("1")["state"]),
        ("alice", &json!("running"))
    );
    host.root("touch /tmp/go");
    assert_eq!(host.await_job("1", "interrupted")["tries"], 1);
}

#[test]
fn a_full_disk_refuses_new_jobs_and_loses_none() {
    let host = Host::without_daemon(&[""], "");
    host.root("mkdir /var/lib/gpulock; mount -t tmpfs -o size=8m disk /var/lib/gpulock");
    host.start_daemon();
    host.install_gate();
    let mut alice = host.terminal("alice");
    alice.submit("-- gate 4");
    alice.submit("-- true");
    let pid = host.await_gate("1");
    host.fill("/var/lib/gpulock");
    assert_has(alice.fails("gpulock submit -- true $(seq 20000)"), "disk is full");
    // SQLite may have room of its own left, which a restart gives up.
    host.signal_daemon("KILL");
    host.root("python3 -c \"import sqlite3; sqlite3.connect('/var/lib/gpulock/jobs.sqlite').execute('vacuum')\" 2>&-; true");
    host.start_daemon();
    host.fill("/var/lib/gpulock");
    host.root("touch /tmp/go");
    host.await_exit(&pid);
    until(|| host.read("status"), |status| status.contains("no submitted job"));
    assert_eq!(host.login("bob").devices(), "0");

    host.signal_daemon("KILL");
    host.root("rm /var/lib/gpulock/filler");
    host.start_daemon();
    assert_eq!(alice.run("gpulock wait 2 1").0, 4);
    assert_eq!(alice.ok("gpulock jobs | wc -l"), "3");
}

#[test]
fn why_a_job_was_stopped_outlasts_a_full_disk_and_a_kill_of_the_daemon() {
    let host = Host::without_daemon(&["", ""], "");
    host.root("mkdir /var/lib/gpulock; mount -t tmpfs -o size=8m disk /var/lib/gpulock");
    host.start_daemon();
    host.install_gate();
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    alice.submit("--retries 1 --gpu 0 -- gate");
    alice.submit("--preemptible --gpu 1 -- gate");
    let pids = ["1", "2"].map(|id| host.await_gate(id));
    host.signal_daemon("KILL");
    host.root("python3 -c \"import sqlite3; sqlite3.connect('/var/lib/gpulock/jobs.sqlite').execute('vacuum')\" 2>&-; true");
    host.start_daemon();
    host.await_job("2", "running");
    host.fill("/var/lib/gpulock");
    assert_has(alice.ok("gpulock cancel 1"), "not on the disk yet");
    bob.ok("gpulock lock --wait 1");
    pids.iter().for_each(|pid| host.await_exit(pid));
    until(|| host.read("free"), |free| free == "0");

    host.signal_daemon("KILL");
    host.root("rm /var/lib/gpulock/filler");
    host.start_daemon();
    assert_eq!(host.await_job("1", "cancelled")["tries"], 1);
    assert_eq!(host.await_job("2", "waiting")["preemptions"], 1);
    until(|| host.root("ls /run/gpulock/stops"), |left| left.is_empty());
}

#[test]
fn records_that_are_newer_are_left_alone_and_damaged_ones_are_set_aside() {
    let host = host(1, "");
    let mut alice = host.terminal("alice");
    alice.ok("cd; gpulock wait $(gpulock submit -- true)");
    host.root("gpufs --backup /tmp/backup");
    let restart_after = |change: &str| {
        host.signal_daemon("TERM");
        host.root(&format!("cd /var/lib/gpulock; {change}"));
        host.start_daemon();
    };
    restart_after(
        "python3 -c \"import sqlite3; sqlite3.connect('jobs.sqlite').execute('pragma user_version=3')\"",
    );
    assert_has(alice.fails("gpulock submit -- true"), "format 3, from a newer gpulock");
    alice.ok("gpulock run -- true");

    restart_after("rm -f jobs.sqlite*; yes | head -9000 > jobs.sqlite");
    until(|| host.read("status"), |status| status.contains("jobs.damaged"));
    alice.ok("gpulock wait $(gpulock submit -- true)");

    restart_after("rm jobs.sqlite*; cp /tmp/backup/jobs.sqlite .");
    assert_eq!(host.job("1")["state"], "done");
}

#[test]
fn a_job_that_cannot_be_launched_waits_with_the_reason_and_keeps_no_board() {
    let host = host(1, "");
    let mut alice = host.terminal("alice");
    host.write(
        "/etc/pam.d/gpulock-job",
        "account required pam_permit.so\nsession required pam_deny.so\n",
    );
    alice.submit("-- true");
    until(|| reason(&host.job("1")).to_owned(), |why| why.contains("is tried again: PAM: "));
    host.terminal("bob").ok("gpulock run -- true");
    host.root("rm /etc/pam.d/gpulock-job");
    assert_eq!(host.await_job("1", "done")["tries"], 1);
}

#[test]
fn a_kill_between_a_jobs_record_and_the_verdict_on_its_dependency_does_not_let_it_run() {
    let host = host(1, "");
    let mut alice = host.terminal("alice");
    alice.submit("--array 1-2 -- false");
    assert_eq!(alice.run("gpulock wait 1").0, 1);
    for parent in ["1", "1.2"] {
        assert_has(
            alice.submit(&format!("--after {parent} -- true")),
            "is cancelled. It needed job 1",
        );
    }
    host.signal_daemon("KILL");
    let undo = "DELETE FROM tasks WHERE job > 1; UPDATE jobs SET ended = NULL WHERE id > 1";
    host.root(&format!(
        r#"python3 -c "import sqlite3; sqlite3.connect('/var/lib/gpulock/jobs.sqlite').executescript('{undo}')""#
    ));
    host.start_daemon();
    assert_eq!(["2", "3"].map(|id| host.await_job(id, "cancelled")["tries"].clone()), [0, 0]);
}

#[test]
fn a_users_signal_to_every_gpulock_does_not_interrupt_a_job() {
    let host = host(1, "");
    let mut alice = host.terminal("alice");
    alice.submit("--retries 1 -- gate");
    let supervisor = host.parent_of(&host.await_gate("1"));
    alice.ok(&format!("kill {supervisor}; touch /tmp/go; gpulock wait 1"));
    assert_eq!(host.job("1")["tries"], 1);
}
