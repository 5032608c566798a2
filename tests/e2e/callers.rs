//! Callers and holders that go away, or get stuck, at the worst moment.

use crate::harness::{Host, assert_has, until};

fn with_client() -> Host {
    let host = Host::with_boards(1);
    host.install("fixtures/hang_up.py", "/usr/bin/hang_up");
    host
}

#[test]
fn an_extension_whose_answer_is_never_read_leaves_the_hold_as_it_was() {
    let host = with_client();
    let mut alice = host.terminal("alice");
    alice.ok("gpulock lock 0 --for 2h");
    let before = host.read("0/holds");
    alice.ok("hang_up unread 36000");
    until(|| host.events("hold_ended"), |ended| ended.iter().any(|it| it["why"] == "withdrawn"));

    // Times are shown in whole seconds, from a wall clock that may be slewed meanwhile.
    let hours = |holds: &str| {
        let end = holds.split("until=").nth(1).expect(holds);
        let seconds = format!("$(date -d {end} +%s) - $(date +%s)");
        host.root(&format!("echo $(( ({seconds} + 1800) / 3600 ))"))
    };
    assert_eq!([hours(&before), hours(&host.read("0/holds"))], ["2", "2"]);
    host.signal_daemon("KILL");
    host.start_daemon();
    assert_eq!([host.read("0/owner"), hours(&host.read("0/holds"))], ["alice", "2"]);
}

#[test]
fn a_process_that_gets_the_pid_of_a_caller_is_not_taken_for_it() {
    let host = with_client();
    // The daemon accepts nothing meanwhile, so its limit on a request's time cannot run out.
    host.signal_daemon("STOP");
    let mut bob = host.terminal("bob");
    bob.begin("hang_up orphan");
    let pid: u32 = bob.line_with("").parse().unwrap();
    let reuse =
        format!("echo {} > /proc/sys/kernel/ns_last_pid; sleep 600 >&- 2>&- & echo $!", pid - 1);
    until(|| host.root(&reuse), |given| *given == pid.to_string());
    host.root("touch /tmp/go");
    host.signal_daemon("CONT");
    assert_has(bob.finish().1, r#""refused""#);
    assert_eq!(host.read("0/state"), "free");
}

#[test]
fn a_holder_that_is_stuck_in_execve_does_not_keep_the_daemon_from_starting() {
    let host = Host::with_boards(2);
    let job = host.terminal("bob").nohup("gpulock run -- sleep 600");
    host.until("0/owner", "bob");
    host.signal_daemon("KILL");
    host.root(&format!("ln -s /proc/{job}/stat /run/sim/stuck"));
    host.start_daemon_with_faults();
    assert_eq!(host.login("alice").devices(), "1");
    assert_eq!(host.read("0/owner"), "bob");
    host.kill(&job);
    host.until("0/holds", "");
    // The look for what the job has left can still come upon its zombie, and no real one is stuck.
    host.root("rm /run/sim/stuck");
    host.until("0/state", "free");
}
