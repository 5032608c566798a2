//! Logins, preemptible jobs, bookings and shares, as programs meet them.

use crate::harness::{Host, KEEP_NOTICES, assert_has, until};

const SAVES: &str = "bash -c 'trap \"until [ -e /tmp/saved ]; do sleep 0.1; done; exit\" TERM; train 70000 80 & wait'";

#[test]
fn a_login_stops_no_job_and_its_program_starts_when_that_has_gone() {
    let host = Host::start(&["model = 'a100'"], "");
    host.install_train();
    host.terminal("alice").nohup(&format!("gpulock run --preemptible -- {SAVES}"));
    host.until("0/utilization", "80");
    host.root("ssh bob@gpuhost true; scp -q /etc/hosts bob@gpuhost:");
    let mut bob = host.login("bob");
    host.await_samples();
    assert_eq!((bob.devices(), host.events("job_stopping").len()), ("0".into(), 0));

    bob.begin("train");
    bob.line_with("train waits for a preemptible job to leave GPU 0");
    host.await_samples();
    assert_eq!(
        (host.events("job_stopping").len(), host.root("pgrep -c -u bob train")),
        (1, "1".into())
    );
    host.root("touch /tmp/saved");
    assert_eq!(bob.finish(), (0, "on 0".into()));
}

#[test]
fn a_booked_board_is_not_borrowed_and_the_advice_works() {
    let host = Host::with_boards(1);
    host.install_train();
    host.terminal("alice").ok("gpulock book --at +3h --for 1h");
    let mut bob = host.login("bob");
    let said = bob.ok("train");
    assert_has(&said, "train has no GPU, since its login has none (0 booked).");
    assert_has(&said, "With --time 2h59m");
    assert_eq!(bob.lands("train; CUDA_VISIBLE_DEVICES=0 train"), ["none", "none"]);
    assert_eq!(bob.lands("gpulock run --time 2h -- train"), ["0"]);
    assert_has(bob.fails("gpulock submit -- CUDA_VISIBLE_DEVICES=3 train"), "write '--gpu LIST'");
}

#[test]
fn a_program_queues_for_as_long_as_it_is_told_and_ctrl_c_ends_that() {
    let (host, mut alice) = Host::with_alice_training(1, "");
    let mut bob = host.login("bob");
    bob.ok("export CUDA_VISIBLE_DEVICES=0");
    assert_has(bob.ok("train"), "So does a program with GPULOCK_WAIT=1h");
    assert_eq!(bob.lands("GPULOCK_WAIT=1s train"), ["none"]);
    assert_has(bob.ok("GPULOCK_WAIT=5 train"), "GPULOCK_WAIT: \"5\" lacks a unit");
    assert_eq!(host.queue(), [""; 0]);
    bob.begin("GPULOCK_WAIT=1h train");
    let waiter = until(|| host.queue(), |queue| queue.len() == 1).remove(0);
    host.root(&format!("sleep 0.3; while kill -INT {waiter} 2>&-; do sleep 0.5; done"));
    assert_has(bob.finish().1, "KeyboardInterrupt");

    bob.begin("GPULOCK_WAIT=1h train");
    until(|| host.queue().len(), |waiters| *waiters == 1);
    host.signal_daemon("KILL");
    host.start_daemon();
    alice.ok("kill %1");
    alice.exit();
    assert_has(bob.finish().1, "on 0");
}

#[test]
fn a_job_that_takes_its_neighbours_share_is_stopped_and_vllm_is_told_its_fraction() {
    let host = Host::start(&["model = 'a100'"], KEEP_NOTICES);
    host.install_train();
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    alice.nohup("gpulock run --gpu-memory 16G -- train 1000");
    bob.ok("cd; cp /usr/bin/train vllm");
    let modest = bob.nohup("gpulock run --gpu-memory 8G -- ./vllm 12000");
    host.await_told("bob", "over_share", "Give vLLM '--gpu-memory-utilization 0.");
    host.await_samples();
    host.kill(&modest);
    host.await_samples();
    assert_eq!(host.events("job_stopping").len(), 0);
    bob.submit("--gpu-memory 8G -- train 73000");
    assert_has(host.await_job("3", "failed")["reason"].to_string(), "over their share");
}

#[test]
fn an_idle_notebook_is_shown_and_told_and_with_stop_after_makes_way() {
    let config = format!("{KEEP_NOTICES}\nidle.reclaim_after = '2s'");
    let host = Host::start(&[""], &config);
    host.install_train();
    let mut alice = host.login("alice");
    let notebook = alice.nohup("train 500");
    until(|| host.holds(0).len(), |holds| *holds == 2);
    host.enqueue(&mut host.terminal("bob"), "gpulock run -- sleep 600");
    host.await_told("alice", "idle", "your program on GPU 0 has been idle");
    assert_has(host.root("gpulock status"), "under alice's program, while others wait");
    host.reconfigure(&format!("{config}\nidle.stop_after = '2s'"));
    host.told("alice", "idle_ending");
    host.await_exit(&notebook);
    host.until("0/owner", "bob");
}

#[test]
fn what_goes_round_the_library_is_an_intruder_in_its_jobs_record_too() {
    let (host, _alice) = Host::with_alice_training(2, "");
    host.terminal("bob").submit("-- env -i /usr/bin/train 500");
    until(|| host.root("gpulock jobs 1"), |shown| shown.contains("has intruded on GPU 0"));
    assert_eq!(host.events("intrusion").len(), 1);
}

#[test]
fn a_server_from_a_login_without_a_board_is_told_a_way_that_works() {
    let host = Host::with_boards(1);
    host.install_train();
    let mut alice = host.terminal("alice");
    alice.ok("gpulock lock 0 --for 1h");
    let mut bob = host.login("bob");
    alice.ok("gpulock unlock 0");
    host.until("0/owner", "bob");
    let stale = "CUDA_VISIBLE_DEVICES= GPULOCK_DEVICES=";
    assert_has(bob.ok(&format!("{stale} train")), "It gets one with CUDA_VISIBLE_DEVICES=0");
    assert_eq!(bob.lands(&format!("{stale} sh -c 'CUDA_VISIBLE_DEVICES=0 train'")), ["0"]);
    assert_has(
        bob.run("env -u CUDA_INJECTION64_PATH gpulock doctor").1,
        "its programs are not steered",
    );
}
