//! Arrays, dependencies and retries.

use serde_json::json;

use super::{host, reason};
use crate::harness::{assert_has, until};

#[test]
fn a_sweep_starts_in_order_and_can_be_cancelled_in_part() {
    let host = host(1, "");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    bob.ok("gpulock lock");
    alice.submit("--array 1-60 -o all -- printenv GPULOCK_ARRAY_INDEX");
    alice.ok(
        "for n in 61 62 63; do gpulock submit -o all -- echo $n; done; gpulock cancel 1.30-59 1.2",
    );
    assert_has(alice.ok("gpulock jobs"), "[29 waiting, 31 cancelled] printenv GPULOCK_ARRAY_INDEX");
    assert_has(
        alice.ok("gpulock jobs 1 --all-tasks | tr -s ' '"),
        "\n1.30-59 0 cancelled 0s - alice has cancelled it.\n1.60 0 waiting",
    );
    bob.ok("gpulock unlock");
    alice.ok("gpulock wait 1.3-29 4");
    assert_eq!(alice.ok("echo $(cat all)"), alice.ok("echo 1 {3..29} {60..63}"));
    assert_eq!(alice.run("gpulock wait 1").0, 1);
    assert_has(alice.fails("gpulock jobs 1.61"), "There is no job 1.61");
}

#[test]
fn no_more_tasks_run_than_the_array_allows_and_it_ends_with_one_notice() {
    let host = host(4, "");
    let mut alice = host.terminal("alice");
    alice.submit("--array 0-40:10%2 -- gate");
    ["1.0", "1.10"].iter().for_each(|task| drop(host.await_gate(task)));
    // A later job passes it, so the queue has had its chance to start more.
    alice.ok("gpulock wait $(gpulock submit -n 2 -- true)");
    assert_eq!(host.job("1")["tasks"], json!({"waiting": 3, "running": 2}));
    assert_has(reason(&host.job("1.20")), "Only 2 of its tasks may run at a time.");
    alice.ok("touch /tmp/go; gpulock wait 1");
    assert_eq!(alice.ok("gpulock logs 1.30-40"), "==> 1.30 <==\nstarted\n==> 1.40 <==\nstarted");
    let notices = until(|| host.notices("job_done"), |all| all.len() == 2);
    assert_has(notices[1]["message"].as_str().unwrap(), "your job 1 (gate) has ended: 5 done.");
}

#[test]
fn a_failure_cancels_what_needs_success_and_a_retry_brings_the_chain_back() {
    let host = host(2, "");
    let mut alice = host.terminal("alice");
    alice.submit("--array 1-3 -- sh -c 'gate; [ $GPULOCK_ARRAY_INDEX != 2 -o -e mended ]'");
    for job in ["--after 1", "--after 2", "--after-any 1", "--after 1.1,1.3"] {
        alice.submit(&format!("{job} -- true"));
    }
    assert_eq!(reason(&host.job("2")), "It waits for job 1.");
    alice.ok("touch /tmp/go; gpulock wait 4 5");
    assert_eq!(
        reason(&host.await_job("3", "cancelled")),
        "It needed job 2 to succeed, and that job did not."
    );
    assert_has(alice.ok("gpulock retry 2"), "is cancelled again. It needed job 1 to succeed");

    assert_has(
        alice.ok("touch mended; gpulock retry 3 2 1"),
        "job 1 has 1 of its tasks in the queue again.",
    );
    alice.ok("gpulock wait 1 2 3");
    assert_eq!(["1.1", "1.2"].map(|task| host.job(task)["tries"].clone()), [1, 2]);
    assert_has(alice.fails("gpulock retry 1"), "Nothing of job 1 has failed");
}

#[test]
fn a_dependent_job_keeps_the_place_of_its_submission() {
    let host = host(2, "");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    bob.ok("gpulock lock 1");
    alice.submit("--gpu 0 -- gate");
    alice.submit("--gpu 1 --after 1 -o order -- echo dependent");
    alice.submit("--gpu 1 -o order -- echo later");
    alice.ok("touch /tmp/go; gpulock wait 1");
    bob.ok("gpulock unlock");
    assert_eq!(alice.ok("gpulock wait 2 3; cat order"), "dependent\nlater");
}

#[test]
fn a_job_is_run_again_as_often_as_its_retries_allow() {
    let host = host(1, "");
    let mut alice = host.terminal("alice");
    alice.submit("--retries 2 -- sh -c 'echo try; exit 5'");
    alice.submit("--retries 9 -- sh -c 'echo >> tries; [ $(wc -l < tries) = 2 ]'");
    assert_eq!(alice.run("gpulock wait 2 1").0, 5);
    assert_eq!(
        (alice.ok("gpulock logs 1").as_str(), &host.job("2")["tries"]),
        ("try\ntry\ntry", &json!(2))
    );
}

#[test]
fn a_huge_array_is_rows_with_few_places_and_lets_a_colleague_in() {
    let host = host(2, "");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    alice.submit("--array 1-100000 -o /dev/null -- sleep 0.2");
    assert!(host.queue().len() <= 4);
    assert_has(
        alice.fails("gpulock submit --array 1-1000 -- true"),
        "limit of 100000 unfinished tasks",
    );
    bob.ok("gpulock run -n 2 -- true");
    alice.ok("gpulock cancel 1");
    host.until("free", "0,1");
    assert_eq!(
        alice.ok("gpulock jobs 1.99001-100000 --json | grep -c '\"id\": \"1\\.[0-9]*\"'"),
        "1000"
    );
}

#[test]
fn a_job_keeps_the_time_limit_of_its_submission_and_says_why_the_rest_of_it_waits() {
    let host = host(1, "");
    let mut alice = host.terminal("alice");
    alice.submit("--array 1-6 -- gate");
    alice.submit("--array 1-6 --time 2d -- true");
    host.await_gate("1.1");
    assert_has(reason(&host.job("1")), "Its task 1.2 is number 1 in the queue.");
    assert_has(alice.ok("gpulock status"), "no place in the queue yet: 7.");
    host.reconfigure("limits.max_time = '1d'");
    alice.submit("-- true");
    alice.ok("touch /tmp/go; gpulock wait 1 2 3");
    let times = ["1", "2", "3"].map(|id| host.job(id)["time_seconds"].clone());
    assert_eq!(times, [json!(null), json!(172_800), json!(86_400)]);
    assert_has(alice.fails("gpulock retry 2.1"), "your limit on a job's time");
    alice.ok("gpulock retry 3");
}
