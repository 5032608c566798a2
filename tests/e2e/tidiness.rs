//! The daemon keeps nothing for a user that it no longer needs.

use crate::harness::{Host, assert_has, until};

fn stamps(host: &Host) -> String {
    host.root("echo $(ls /run/gpulock/stamps)")
}

fn users_with_prefs(host: &Host) -> String {
    host.root("echo $(grep -o '\"[0-9]*\":' /var/lib/gpulock/prefs.json | tr -d '\":')")
}

#[test]
fn preferences_that_are_back_at_their_defaults_leave_no_trace() {
    let host = Host::with_boards(1);
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    alice.ok("gpulock prefs login=off");
    bob.ok("gpulock prefs email=bob@example.org");
    assert_eq!([users_with_prefs(&host), stamps(&host)], ["1000 1001", "1000 default"]);
    alice.ok("gpulock prefs login=on");
    assert_eq!([users_with_prefs(&host), stamps(&host)], ["1001", "default"]);
}

#[test]
fn a_stamp_goes_with_its_users_last_board_and_an_earlier_daemons_with_it() {
    let host = Host::without_daemon(&[""], "");
    host.root("mkdir -p /run/gpulock/stamps; echo old > /run/gpulock/stamps/100007");
    host.start_daemon();
    let alice = host.login("alice");
    assert_eq!(stamps(&host), "1000 default");
    alice.exit();
    until(|| stamps(&host), |stamps| stamps == "default");
}

#[test]
fn a_subordinate_uid_stores_no_preferences_of_its_own_unless_it_is_an_account_too() {
    let host = Host::without_daemon(&[""], "");
    host.root("rm -f /etc/subuid; printf '%s\\n' bob:100000:65536 gone:200000:65536 > /etc/subuid");
    host.root("echo dora:x:100500:100500::/:/bin/sh >> /etc/passwd");
    host.start_daemon();
    let (status, said) = host.terminal("200001").run("gpulock prefs login=off");
    assert_eq!(status, 77);
    assert_has(said, "Uid 200001 is a subordinate uid");
    host.terminal("100001").ok("gpulock prefs login=off");
    host.terminal("dora").ok("gpulock prefs login=off");
    assert_eq!([users_with_prefs(&host), stamps(&host)], ["1001 100500", "1001 100500 default"]);
}
