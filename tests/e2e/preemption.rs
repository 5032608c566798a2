//! Preemptible jobs, and the lending of idle logins' boards.

use crate::deny::DENY;
use crate::harness::{Host, KEEP_NOTICES, assert_has, running, until, uuid};

const LENDS: &str = "idle.lend_after = '2s'";

/// Starts bob's preemptible job, and returns its pid once it has borrowed board 0.
fn borrow(host: &Host) -> String {
    let pid = host.terminal("bob").nohup("gpulock run --preemptible -- sleep 600");
    until(|| host.json("0/status.json")["borrower"].take(), |user| user == "bob");
    pid
}

#[test]
fn a_job_a_lock_that_does_not_wait_and_a_logins_program_each_preempt() {
    let host = Host::start(&[""], &format!("{KEEP_NOTICES}\nlimits.user.bob.boards_per_user = 0"));
    let mut alice = host.terminal("alice");
    for command in ["gpulock run -q -- true", "gpulock run -q --no-wait -- true", "put pid 0/lock"]
    {
        let job = borrow(&host);
        assert_has(host.read("status"), "preemptible process hold");
        alice.ok(command);
        host.await_exit(&job);
    }
    let job = borrow(&host);
    host.install_train();
    assert_eq!(host.login("carol").lands("train"), ["0"]);
    host.await_exit(&job);
    host.await_told("bob", "preempted", "is preempted, because its board is wanted");
    assert_eq!(host.json("status.json")["counters"]["preemptions"], 4);
}

#[test]
fn an_idle_login_lends_its_board_stays_its_owner_and_recalls_it_with_a_process_or_by_starting_cuda()
{
    let host = Host::start(&[""], &format!("{KEEP_NOTICES}\n{LENDS}"));
    let mut alice = host.login("alice");
    let hers = alice.nohup("sleep 600");
    let job = borrow(&host);
    host.set_boards(&[&running(&job)]);
    assert_eq!([host.read("0/owner"), host.read("0/state")], ["alice", "held"]);
    assert_has(host.read("status"), "GPU 0 is lent to bob's preemptible job until alice uses it.");
    assert_eq!(host.events("intrusion").len() + host.events("job_stopping").len(), 0);

    host.write_scenario(
        "",
        &[&format!(
            "process = [{{ pid = {job}, memory = 100 }}, {{ pid = {hers}, memory = 100 }}]"
        )],
    );
    host.await_exit(&job);
    host.set_boards(&[""]);
    let job = borrow(&host);
    host.install_train();
    assert_eq!(alice.lands("train"), ["0"]);
    host.await_exit(&job);
}

#[test]
fn in_deny_mode_both_can_open_a_lent_board_until_it_is_recalled() {
    let host = Host::with_nodes(&[""], &format!("{DENY}\n{LENDS}"));
    host.start_daemon();
    let mut alice = host.login("alice");
    let mut bob = host.login("bob");
    assert_eq!((alice.devices(), bob.opens()), (uuid(0), "none".into()));
    bob.begin("gpulock run -q --preemptible -- sh -c 'echo $CUDA_VISIBLE_DEVICES $(opens); touch /tmp/lent; exec sleep 600'");
    until(|| host.path("/tmp/lent").exists(), |lent| *lent);
    assert_eq!([alice.opens(), alice.ok("gpulock run -q -- opens")], ["0", "0"]);
    let (code, output) = bob.finish();
    assert_eq!((code, output.lines().next(), bob.opens()), (143, Some("0 0"), "none".into()));
}

#[test]
fn a_job_that_a_login_has_left_under_nohup_is_preempted_unless_other_work_is_beside_it() {
    let host = Host::start(&[""], KEEP_NOTICES);
    let mut alice = host.login("alice");
    let (job, other) =
        (alice.nohup("gpulock run --preemptible -- sleep 600"), alice.nohup("sleep 601"));
    until(|| host.holds(0).len(), |holds| *holds == 2);
    host.set_boards(&[&running(&other)]);
    alice.exit();
    let mut bob = host.terminal("bob");
    assert_eq!(bob.run("gpulock run --timeout 3s -- true").0, 75);
    host.set_boards(&[&running(&job)]);
    host.kill(&other);
    bob.ok("gpulock run -- true");
    host.told("alice", "preempted");
}
