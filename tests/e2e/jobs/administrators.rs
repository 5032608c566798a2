//! What an administrator can do to others' jobs, and what the events say of that.

use super::host;
use crate::harness::{assert_has, until};

#[test]
fn each_event_is_a_sentence_with_its_job_and_who_acted_and_outlasts_a_restart() {
    let host = host(1, "");
    let [mut alice, mut bob, mut ada] = ["alice", "bob", "ada"].map(|user| host.terminal(user));
    alice.submit("-- gate");
    alice.submit("-- gate");
    host.await_gate("1");
    bob.submit("-- true");
    alice.ok("gpulock book --at +3d --for 1h");
    assert_eq!(bob.run("gpulock cancel --user alice").0, 77);
    assert_eq!(bob.run("gpulock retry 1").0, 77);
    ada.ok("gpulock cancel --user alice; gpulock wait 3; touch /tmp/go; gpulock retry 2; gpulock wait 2");
    ada.ok("gpulock unbook 1; gpulock prefs --user alice login=cpu email=secret@example.org");
    until(|| host.root("tail -1 /var/lib/gpulock/events.jsonl"), |last| last.contains("prefs"));
    host.signal_daemon("KILL");
    host.start_daemon();

    assert_has(alice.ok("gpulock jobs 1"), "ada has cancelled it.");
    assert_eq!(bob.ok("gpulock jobs --user alice | cut -c1-9"), "ID  USER \n1   alice\n2   alice");
    let events = bob.ok("gpulock events");
    for sentence in [
        "alice submits job 1",
        "alice waits for 1 board for job 2",
        "ada cancels alice's job 1",
        "alice's job 1 (gate, pid ",
        "alice's job 1 has ended as cancelled",
        "ada retries alice's job 2",
        "bob's job 3 has ended as done, with exit code 0",
        "ada removes alice's booking 1",
        "ada changes alice's preferences: login=cpu and the mail address",
    ] {
        assert_has(&events, sentence);
    }
    assert!(["{", "pid 0", "secret"].iter().all(|part| !events.contains(part)), "{events}");
    for user in ["bob", "ada"] {
        let own = bob.ok(&format!("gpulock events --user {user}"));
        assert!(own.lines().count() > 3 && own.lines().all(|line| line.contains(user)), "{own}");
    }
    assert_has(bob.fails("gpulock events --user nobody-here"), "there is no user");
}
