//! `update`, `--begin`, `--booking`, `--signal` and `run --job`.

use serde_json::json;

use super::{host, reason};
use crate::harness::{Host, KEEP_NOTICES, assert_has, until};

#[test]
fn an_urgent_job_passes_its_users_sweep_and_a_held_one_waits_through_a_reboot() {
    let host = host(1, "");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    bob.ok("gpulock lock --hog");
    alice.submit("--array 1-5 -o order -- printenv GPULOCK_ARRAY_INDEX");
    ["held", "urgent"]
        .iter()
        .for_each(|word| drop(alice.submit(&format!("-o order -- echo {word}"))));
    assert_has(bob.fails("gpulock update 3 --first"), "Job 3 is not yours.");
    assert_has(
        alice.ok("gpulock update 3 --first; gpulock update 2 --hold"),
        "'gpulock update 2 --release'",
    );
    assert_has(alice.fails("gpulock update 1.2 --first"), "for all of job 1");
    host.reboot_daemon();
    assert_eq!(alice.ok("gpulock wait 1 3; echo $(cat order)"), "urgent 1 2 3 4 5");
    assert_eq!(alice.ok("gpulock update 2 --release 2>&-; gpulock wait 2; tail -1 order"), "held");
    assert_has(alice.fails("gpulock update 2 --hold"), "Nothing of job 2 waits.");
}

#[test]
fn a_waiting_job_can_ask_for_other_boards_and_so_can_a_retry() {
    let host = host(3, "");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    bob.ok("gpulock lock 0");
    alice.submit("--gpu 0 -- sh -c 'echo $CUDA_VISIBLE_DEVICES $GPULOCK_RESTART_COUNT; exit 1'");
    assert_has(alice.fails("gpulock update 1 --gpu any -n 4"), "4");
    alice.fails("gpulock update 1 --gpu any; gpulock wait 1");
    host.until("free", "1,2");
    alice.fails("gpulock retry 1 -n 2 --time 1h; gpulock wait 1");
    assert_eq!(
        (alice.ok("gpulock logs 1").as_str(), &host.job("1")["time_seconds"]),
        ("1 0\n1,2 1", &json!(3600))
    );

    alice.submit("--array 1-4%1 -- gate");
    host.await_gate("2.1");
    alice.ok("gpulock update 2 --parallel 2");
    host.await_gate("2.2");
}

#[test]
fn a_running_job_of_either_kind_outlives_its_first_limit_with_its_steps() {
    let host = host(2, "");
    let mut alice = host.terminal("alice");
    alice.submit("--time 8s -- gpulock run -- gate");
    let pid = host.await_gate("1");
    assert_eq!(
        alice.ok("gpulock update 1 --time +1h"),
        "gpulock: job 1 is changed. Its time limit is 1h."
    );
    alice.nohup("gpulock run --time 1h -- sleep 700");
    until(|| host.sleepers(), |all| all == "700");
    let listed = alice.ok("gpulock jobs | grep 'sleep 700'");
    let run = listed.split(' ').next().unwrap();
    assert_has(alice.fails(&format!("gpulock update {run} --time 1ms")), "counts from its start");
    alice.ok(&format!("gpulock update {run} --time 9s"));
    until(|| host.sleepers(), String::is_empty);
    assert_eq!(host.await_job(run, "timed_out")["time_seconds"], 9);
    assert_eq!(host.job("1")["pid"].to_string(), pid);
    host.root("touch /tmp/go");
    alice.ok("gpulock wait 1");
}

#[test]
fn a_job_begins_at_its_time_or_with_its_booking_ahead_of_its_users_sweep() {
    let host = host(1, "");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    assert_has(
        alice.ok("cd; gpulock submit --begin now+1hour -- true"),
        "It does not begin before",
    );
    assert!(host.job("1")["expected_start"].is_string());
    alice.ok("gpulock update 1 --begin +2s; gpulock wait 1");

    alice.ok("gpulock book --at 'tomorrow 23:00' --for 1h");
    bob.ok("gpulock lock --hog");
    assert_has(bob.fails("cd; gpulock submit --booking 1 -- true"), "Booking 1 is not yours.");
    alice.submit("--array 1-2 -o order -- echo sweep");
    alice.submit("--booking 1 -o order -- echo booked");
    assert_has(reason(&host.job("3")), "It waits for booking 1, from ");
    alice.ok("gpulock rebook 1 --at now --for +1h");
    bob.ok("gpulock unlock");
    assert_eq!(alice.ok("gpulock wait 2 3; echo $(cat order)"), "booked sweep sweep");
    assert_has(alice.ok("gpulock events"), "alice moves their booking 1");
}

#[test]
fn the_signal_reaches_the_command_or_sruns_tasks_and_leaves_time_before_a_preemption() {
    let host = host(1, "");
    let saver = "#!/bin/sh\ntrap 'sleep 1; echo saved $GPULOCK_RESTART_COUNT; exit 0' USR1\necho started\n\
        while :; do sleep 0.05; done\n";
    host.write("/usr/bin/saver", saver);
    host.write(
        "/tmp/job.sh",
        "#!/bin/sh\n#SBATCH --signal=USR1@60 -o log\nsrun saver; echo after\n",
    );
    host.root("chmod 755 /usr/bin/saver");
    let mut alice = host.terminal("alice");
    alice.submit("--time 1h /tmp/job.sh");
    host.await_gate("1");
    alice.ok("gpulock update 1 --time 61s; gpulock wait 1");
    assert_eq!(alice.ok("cat log"), "started\nsaved 0\nafter");

    alice.submit("--preemptible --signal USR1@60 -- saver");
    for tries in 1..=2 {
        until(|| host.job("2"), |job| job["tries"] == tries);
        host.await_gate("2");
        host.terminal("bob").ok("gpulock run -q -- true");
    }
    assert_has(alice.ok("gpulock logs 2"), "started\nsaved 0\nstarted\nsaved 1");
}

#[test]
fn a_command_beside_a_job_has_its_boards_at_once_and_ends_with_it() {
    let host = host(2, "");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    bob.ok("gpulock lock 0");
    alice.submit("--array 1-2 -- gate");
    host.await_gate("1.1");
    assert_eq!(alice.ok("gpulock run --job 1 -- printenv CUDA_VISIBLE_DEVICES"), "1");
    assert_has(bob.fails("gpulock run --job 1 -- true"), "Job 1 is not yours.");
    assert_has(alice.fails("gpulock run --job 1.2 -- true"), "Job 1.2 is not running.");
    alice.nohup("gpulock run --job 1.1 -- sleep 700");
    until(|| host.sleepers(), |all| all == "700");
    alice.ok("gpulock cancel 1");
    until(|| host.sleepers(), String::is_empty);
}

#[test]
fn in_deny_mode_that_command_is_confined_as_the_job_is() {
    let host = Host::with_nodes(&[""; 2], &format!("{KEEP_NOTICES}\nenforce.mode = 'deny'"));
    host.start_daemon();
    host.install_gate();
    let mut alice = host.login("alice");
    alice.submit("--gpu 1 -- gate");
    host.await_gate("1");
    assert_eq!(
        alice.ok(
            "gpulock run --job 1 -- sh -c 'echo $CUDA_VISIBLE_DEVICES $(opens /dev/nvidia[01])'"
        ),
        "0 1"
    );
}
