//! What the page says of the future.

use serde_json::Value;

use crate::harness::{Host, assert_has, until};
use crate::serve::serve;

fn host(config: &str) -> Host {
    let host = Host::in_lab(&["model = 'a100'"; 4], config);
    host.start_daemon();
    serve(&host);
    host
}

/// Waits until a part of the page's data has this text, and returns that data.
#[track_caller]
fn shows(host: &Host, part: &str, text: &str) -> Value {
    let page =
        || serde_json::from_str::<Value>(&host.root("curl -s 127.0.0.1:9566/page.json")).unwrap();
    until(
        || page().pointer(part).map(Value::to_string),
        |it| it.as_ref().is_some_and(|it| it.contains(text)),
    );
    page()
}

#[test]
fn the_next_board_and_each_waiters_start_are_the_forecasts() {
    let host = host("");
    let [mut alice, mut bob, mut carol] = ["alice", "bob", "carol"].map(|user| host.terminal(user));
    alice.ok("n=0; for time in 20m50s 1h 2h 3h50s; do gpulock lock -q $((n++)) --for $time; done");
    shows(&host, "/offers/0", "A new job would get GPU 0 in 20m.");
    bob.ok("for n in 1 2 3; do gpulock submit -q -o /dev/null --time 30m -- sleep 600; done");
    shows(&host, "/queue/0/until", "start in 20m, 50m, 59m");
    shows(&host, "/timeline/rows/0", "bob's job 2, starting in 50m, ends in 1h20m");
    bob.ok("gpulock cancel 1 2 3");

    carol.ok("gpulock book 0 --at +22m --for 8h --note demo; gpulock book 3 --at +20d --for 1h");
    host.root("gpulock drain 1; gpulock set 2 blocked=1");
    let page = shows(&host, "/offers/0", "A new job would get GPU 3 in 3h00m.");
    assert_eq!(page["timeline"]["seconds"], 12 * 3600);
    assert_has(page["timeline"]["rows"][0].to_string(), "UTC (demo)");
}

#[test]
fn what_would_start_now_is_offered_and_nothing_else() {
    let host = host("boards.slurm = [3]");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    alice.submit("--preemptible --gpu 0,1 -- sleep 600");
    alice.ok("gpulock lock -q 2 --gpu-memory 4G --for 1h50s");
    bob.ok("gpulock lock -q 2 --gpu-memory 4G");
    shows(&host, "/offers/0", "GPU 0,1, once a preemptible job has been stopped.");
    shows(&host, "/offers/1", "A share of up to");
    shows(&host, "/offers/2", "GPU 3, until it is wanted.");
    shows(&host, "/states/3", "Slurm's");
    shows(&host, "/tenures/2/alice", "ends in 1h00m");
    shows(&host, "/tenures/2/bob", "no known end");
    shows(&host, "/jobs/0", "; RAM ");
    for (close, open) in [("drain 2", "undrain"), ("set 2 blocked=1", "set 2 blocked=0")] {
        host.root(&format!("gpulock {close}"));
        assert_eq!(shows(&host, "/offers/1", "GPU 3")["status"]["boards"][2]["room"], 0);
        host.root(&format!("gpulock {open}"));
        shows(&host, "/offers/1", "A share of up to");
    }
}

#[test]
fn a_reserved_board_is_offered_until_its_waiters_start() {
    let host = host("");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    alice.ok("gpulock lock -q -n 3 --for 1h50s");
    bob.submit("-n 4 --time 8h -- true");
    shows(&host, "/offers/0", "GPU 0 in 9h00m at the earliest. 1 request waits.");
    shows(&host, "/offers/1", "GPU 3, for a job of up to");
    shows(&host, "/offers/2", "GPU 3, until it is wanted.");
}

#[test]
fn all_of_an_arrays_tasks_are_counted_and_its_result_stays() {
    let host = host("");
    let mut alice = host.terminal("alice");
    alice.fails("cd; gpulock submit -W --array 0-2 -- sh -c 'exit $GPULOCK_ARRAY_INDEX'");
    shows(&host, "/jobs/0/state", "3 of 3 ended: 1 done, 2 failed; the last");
    host.terminal("bob").ok("gpulock lock --hog -n 4");
    alice.submit("--array 1-1200 -- true");
    shows(&host, "/waiting", "1200");
}
