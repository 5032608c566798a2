//! What a job that must wait is told.

use serde_json::Value;

use super::host;
use crate::harness::assert_has;

/// Returns the minutes from one time of the JSON to another.
fn minutes(from: &Value, to: &Value) -> i64 {
    let time = |text: &Value| text.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    (time(to).duration_since(time(from)).as_secs() + 30) / 60
}

#[test]
fn each_job_has_its_start_and_submit_says_so_at_once() {
    let host = host(4, "");
    let (mut alice, mut bob) = (host.terminal("alice"), host.terminal("bob"));
    for (board, span) in ["20m", "1h", "2h", "3h"].iter().enumerate() {
        alice.ok(&format!("gpulock lock {board} --for {span}"));
    }
    let said = bob.ok("cd; gpulock submit --time 30m -- true");
    assert_has(&said, "1\ngpulock: job 1 waits. It is number 1 in the queue. It starts by ");
    assert_has(&said, "Nothing would start now.");
    assert_eq!([2, 3].map(|_| bob.submit("--time 30m -- true")), ["2", "3"]);

    let status: Value = serde_json::from_str(&bob.ok("gpulock status --json")).unwrap();
    let held_since = &status["boards"][0]["holds"][0]["since"];
    let start = |it: &Value| minutes(held_since, &it["expected_start"]);
    assert_eq!(Vec::from_iter(status["queue"].as_array().unwrap().iter().map(start)), [20, 50, 60]);
    let listed: Value = serde_json::from_str(&bob.ok("gpulock jobs --json")).unwrap();
    assert_has(listed["jobs"][1]["reason"].as_str().unwrap(), "It is expected to start at ");
    assert_eq!(Vec::from_iter(listed["jobs"].as_array().unwrap().iter().map(start)), [20, 50, 60]);
}

#[test]
fn a_job_behind_its_users_sweep_has_a_reason_and_one_that_starts_is_told_nothing() {
    let host = host(1, "");
    let mut alice = host.terminal("alice");
    assert_eq!(alice.ok("cd; gpulock submit --array 1-50 -- sleep 600"), "1");
    assert_has(
        alice.ok("gpulock submit -- true"),
        "job 2 waits. It waits for work with no time limit (GPU 0 alice). Its user's earlier requests are ahead.",
    );
    assert_eq!(host.job("2")["expected_start"], Value::Null);
}

#[test]
fn a_job_that_will_time_out_is_told_so_and_is_not_in_the_way_of_the_next() {
    let host = host(1, "");
    host.terminal("alice").ok("gpulock lock 0 --for 20m");
    let mut bob = host.terminal("bob");
    assert_has(bob.ok("cd; gpulock submit --timeout 5m -- true"), "Its --timeout passes at ");
    assert_has(bob.ok("gpulock submit -- true"), "It is expected to start at ");
}

#[test]
fn users_who_submit_shares_and_log_out_leave_one_board_shared() {
    let host = host(4, "");
    for user in ["alice", "bob", "carol"] {
        let id =
            host.root(&format!("ssh {user}@gpuhost gpulock submit --gpu-memory 2G -- sleep 600"));
        host.await_job(&id, "running");
    }
    let boards = ["1", "2", "3"].map(|id| host.job(id)["boards"].clone());
    assert!(boards.iter().all(|it| *it == boards[0]), "{boards:?}");
}
