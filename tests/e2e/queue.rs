//! Waiting for boards.

use crate::harness::{Host, Screen, assert_has, until};

/// Logs its name and boards, and complains there if any of them has another job.
const JOB: &str = r#"#!/bin/bash
boards=(${CUDA_VISIBLE_DEVICES//,/ })
mkdir "${boards[@]/#//tmp/on}" || echo "clash $1" >> /tmp/log
echo "$1" >> /tmp/log
sleep "${2-0}"
rmdir "${boards[@]/#//tmp/on}"
"#;

fn lab(boards: usize) -> Host {
    let host = Host::with_boards(boards);
    host.write("/usr/bin/job", JOB);
    host.root("chmod 755 /usr/bin/job; install -m 666 /dev/null /tmp/log");
    host
}

fn log(host: &Host) -> Vec<String> {
    host.root("cat /tmp/log").lines().map(String::from).collect()
}

#[test]
fn a_sweep_of_200_runs_each_job_once_and_alone_and_does_not_bury_a_colleague() {
    let host = lab(4);
    let [mut alice, mut bob, mut carol] = ["alice", "bob", "carol"].map(|user| host.terminal(user));
    carol.ok("gpulock lock -n 4 --for 1h");
    alice.begin("for n in {1..200}; do gpulock run -q -- job a$n 0.02 & done; wait");
    until(|| host.queue().len(), |waiting| *waiting == 200);
    bob.begin("for n in {1..5}; do gpulock run -q -- job b$n 0.02 & done; wait");
    until(|| host.queue().len(), |waiting| *waiting == 205);
    carol.ok("gpulock unlock");
    assert_eq!([alice.finish(), bob.finish()], [(0, String::new()), (0, String::new())]);

    let mut ran = log(&host);
    ran.sort();
    let mut expected: Vec<_> =
        (1..=200).map(|n| format!("a{n}")).chain((1..=5).map(|n| format!("b{n}"))).collect();
    expected.sort();
    assert_eq!(ran, expected);
    let users = host.root(r#"grep -o '"kind":"process".*"until.*' /var/log/gpufs.log | grep -o 'alice\|bob' | head -20"#);
    assert_eq!(users.matches("bob").count(), 5, "{users}");
    host.until("free", "0,1,2,3");
}

#[test]
fn a_request_for_four_starts_amid_a_stream_of_small_jobs() {
    let host = lab(4);
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    // More loops than boards, each for as long as the big job has not run.
    alice.begin("for n in {1..6}; do until grep -q big /tmp/log; do gpulock run -q -- job small 0.0$n; done & done; wait");
    until(|| log(&host).len(), |jobs| *jobs > 10);
    bob.ok("gpulock run -q -n 4 -- job big");
    assert_eq!(alice.finish(), (0, String::new()));
    assert!(log(&host).iter().all(|job| job == "small" || job == "big"));
}

#[test]
fn a_kept_board_goes_to_no_lock() {
    let host = lab(2);
    let [mut alice, mut bob, mut carol] = ["alice", "bob", "carol"].map(|user| host.terminal(user));
    let small = alice.nohup("gpulock run -- sleep 600");
    host.until("0/owner", "alice");
    let big = host.enqueue(&mut bob, "gpulock run -n 2 -- job big");
    assert_eq!([host.read("1/state"), host.read("free")], ["free", ""]);
    assert_eq!([carol.put("1", "request"), carol.put("1", "1/lock")], ["EBUSY", "EBUSY"]);
    assert_has(carol.last_error(), "GPU 1 is kept for bob");
    assert_has(carol.ok("gpulock"), "GPU 1 is reserved for bob, who waits for 2.");
    assert_has(carol.ok("gpulock"), "Waiting: bob 1.");
    assert_has(host.read("queue"), &format!(" pid={big} count=2 job"));
    assert_has(carol.ok("gpulock queue | tr -s ' '"), &format!("1 bob {big} "));
    host.kill(&small);
    until(|| log(&host), |log| *log == ["big"]);
}

#[test]
fn a_job_starts_at_once_on_its_users_login_board_or_reservation() {
    let host = lab(4);
    let mut logins = ["alice", "bob"].map(|user| host.login(user));
    let mut carol = host.terminal("carol");
    assert_eq!(carol.ok("gpulock lock -q -n 2 --for 1h"), "2,3");
    host.enqueue(&mut host.terminal("ada"), "gpulock run -- job first-in-line");
    let show = "printenv CUDA_VISIBLE_DEVICES";
    for (login, board) in logins.iter_mut().zip(["0", "1"]) {
        assert_eq!(
            login.ok(&format!("gpulock run -- {show}; gpulock run --no-wait -- {show}")),
            format!("{board}\n{board}")
        );
    }
    assert_eq!(carol.ok(&format!("gpulock run -n 2 -- {show}")), "2,3");
    assert_eq!(host.events("wait_began").len(), 1);
}

#[test]
fn a_waiter_sees_its_place_and_ctrl_c_leaves_nothing() {
    let host = lab(1);
    let _alice = host.login("alice");
    let ahead = host.enqueue(&mut host.terminal("bob"), "gpulock run -- job ahead");
    let mut screen = Screen::open(&host, "carol", "bash --norc");
    screen.press("gpulock run -- job never\r");
    assert_has(screen.shell.line_with("waiting"), "number 2 in the queue (0 alice)");
    host.kill(&ahead);
    screen.shell.line_with("now number 1");
    screen.press("\x03");
    until(|| host.queue(), Vec::is_empty);
    assert_eq!((screen.echo("$?"), log(&host).len()), ("130".into(), 0));
}

#[test]
fn sigkill_at_any_moment_leaves_nothing_held_and_nobody_waiting() {
    let host = lab(2);
    let mut users = ["alice", "bob"].map(|user| host.terminal(user));
    for user in &mut users {
        user.begin(
            "for n in {0..59}; do for c in 1 2; do timeout -s KILL 0.0$((n / 10))$((n % 10))1 \
                    gpulock run -q -n $c -- sleep 600 & done; wait; done 2>/dev/null",
        );
    }
    assert_eq!(users.each_mut().map(|user| user.finish().1), ["", ""]);
    host.until("free", "0,1");
    assert_eq!(host.read("queue"), "");
    assert!(!host.events("wait_ended").is_empty() && !host.events("hold_ended").is_empty());
}

#[test]
fn a_lock_that_was_given_up_on_is_not_taken_later() {
    let host = lab(1);
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    alice.ok("gpulock lock");
    let (code, message) = bob.run("gpulock lock --hog --timeout 0.5s");
    assert!(message.contains("gave up after") && message.contains("s (0 alice)"), "{message}");
    assert_eq!(code, 75);
    host.kill(&host.enqueue(&mut bob, "gpulock lock --hog --wait"));
    host.enqueue(&mut bob, "gpulock lock --for 1h --wait");
    alice.ok("gpulock unlock");
    until(|| host.holds(0), |holds| *holds == ["timed"]);
    assert_eq!(host.events("hold_began").len(), 2);
}

#[test]
fn a_waiter_that_is_killed_without_reading_of_its_turn_leaves_no_hog() {
    let host = lab(1);
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    alice.ok("gpulock lock");
    let lock =
        r#"{"selectors":{},"until":"hog","script":false,"wait":true,"token":1,"command":""}"#;
    host.write("/tmp/request", &format!("{{\"version\":1,\"body\":{{\"lock\":{lock}}}}}\n"));
    let deaf = "import socket, time; s = socket.socket(socket.AF_UNIX); s.connect('/run/gpulock/socket'); \
                s.send(open('/tmp/request', 'rb').read()); time.sleep(600)";
    let waiter = host.enqueue(&mut bob, &format!("python3 -c \"{deaf}\""));
    alice.ok("gpulock unlock");
    host.until("0/owner", "bob");
    host.kill(&waiter);
    host.until("0/state", "free");
}

#[test]
fn a_job_inside_a_job_cannot_wait_for_its_parents_board_and_is_not_held_up_by_one_who_does() {
    let host = lab(2);
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    let (code, message) = alice.run("gpulock run -- sh -c 'gpulock run -n 2 -- true; exit $?'");
    assert_has(message, "runs inside of holds 1");
    assert_eq!(code, 75);

    alice.nohup("gpulock run -- sh -c 'until [ -s /run/gpus/queue ]; do sleep 0.05; done; gpulock run -- job inner; true'");
    until(|| host.events("hold_began").len(), |count| *count == 2);
    bob.ok("gpulock run -q -n 2 -- job big");
    assert_eq!(log(&host), ["inner", "big"]);
}

#[test]
fn a_restart_keeps_each_waiters_place() {
    let host = lab(1);
    let [mut alice, mut bob, mut carol] = ["alice", "bob", "carol"].map(|user| host.terminal(user));
    carol.ok("gpulock lock");
    let [a1, a2, gone] = ["a1", "a2", "gone"]
        .map(|name| host.enqueue(&mut alice, &format!("gpulock run -- job {name}")));
    let b1 = host.enqueue(&mut bob, "gpulock run -- job b1");
    for signal in ["KILL", "TERM"] {
        host.signal_daemon(signal);
        host.root(&format!("kill -KILL {gone} 2>&-; true"));
        host.await_exit(&gone);
        host.start_daemon();
        assert_eq!(host.queue(), [&*a1, &b1, &a2]);
    }
    carol.ok("gpulock unlock");
    until(|| log(&host), |log| *log == ["a1", "b1", "a2"]);
}

#[test]
fn a_job_waits_out_a_pause() {
    let host = lab(1);
    host.root("gpulock pause");
    host.enqueue(&mut host.terminal("bob"), "gpulock run -- job after");
    host.root("gpulock resume");
    until(|| log(&host), |log| *log == ["after"]);
}
