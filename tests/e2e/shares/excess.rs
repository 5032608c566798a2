//! A user who goes over their shares.

use super::*;
use crate::harness::{KEEP_NOTICES, assert_has, until};

#[test]
fn the_user_is_marked_and_all_on_the_board_are_told() {
    let host = Host::start(&[A100], &format!("{LOGIN_SHARES}\njobs.grace = '1s'\n{KEEP_NOTICES}"));
    let [mut alice, _bob] = ["alice", "bob"].map(|user| host.login(user));
    let pid = alice.nohup("sleep 600");
    host.set_boards(&[&computing(&[(&pid, 20_480)])]);
    host.await_told("alice", "over_share", "using 20G of GPU 0, and your share of it is 8G");
    host.await_told("bob", "neighbour_over_share", "alice is using more than their share");
    let status = host.read("status");
    assert_has(&status, "! alice is using 20G of GPU 0, and holds 8G.");
    assert_has(&status, "a job that takes what is promised to another is stopped.");

    // That is longer than the grace.
    (0..3).for_each(|_| host.await_samples());
    alice.ok("gpulock lock -q 0 --gpu-memory 12G");
    until(|| host.events("within_share").len(), |count| *count == 1);
    assert!(host.is_alive(&pid));
}

#[test]
fn the_excess_is_stopped_after_a_warning_and_no_neighbour_is() {
    let config =
        format!("{LOGIN_SHARES}\nshares.on_excess = 'stop'\njobs.grace = '1s'\n{KEEP_NOTICES}");
    let host = Host::start(&[A100], &config);
    host.install_gate();
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.login(user));
    let [notebook, neighbour] = [&mut alice, &mut bob].map(|shell| shell.nohup("sleep 600"));
    let container = host.terminal("root").nohup("sleep 600");
    let innocent = [(&*notebook, 8000), (&neighbour, 8000), (&container, 20_000)];
    host.set_boards(&[&computing(&innocent)]);

    let runaway = alice.nohup("sh -c 'trap \"\" TERM; exec sleep 600'");
    host.set_boards(&[&computing(&[&innocent[..], &[(&runaway, 3000)]].concat())]);
    host.await_told("alice", "over_share", "Unless you use less within 1s");
    host.await_exit(&runaway);
    host.await_told("alice", "stopped_for_excess", &format!("(pid {runaway}) on GPU 0 is stopped"));

    let job = alice.submit("--gpu-memory 1G -- gate");
    let task = host.await_gate(&job);
    host.set_boards(&[&computing(&[&innocent[..], &[(&task, 9000)]].concat())]);
    assert_has(host.await_job(&job, "failed")["reason"].to_string(), "over their share");
    assert!(innocent.iter().all(|(pid, _)| host.is_alive(pid)));
}
