//! One job, from `submit` to its end.

use serde_json::json;

use super::{host, reason};
use crate::harness::{Screen, assert_has, until};

#[test]
fn a_job_has_its_submitters_surroundings_and_a_logins_limits() {
    let host = host(2, "");
    host.root("echo 'alice soft nofile 777' >> /etc/security/limits.conf");
    let mut alice = host.login("alice");
    alice.ok(
        "mkdir '50%j dir'; cd '50%j dir'; umask 027; export ODD=$'a\\nb' GPULOCK_ARRAY_INDEX=9",
    );
    let show = r#"id -un; id -Gn; pwd; umask; ulimit -Sn; echo "$ODD $1|$2"; cat; echo $GPULOCK_JOB_ID
                  echo ${GPULOCK_ARRAY_INDEX-none} $CUDA_VISIBLE_DEVICES >&2"#;
    assert_eq!(alice.ok(&format!("gpulock submit -n 2 -- sh -c '{show}' sh '' 'x y'")), "1");
    assert_eq!(alice.ok("gpulock wait 1"), "");
    let log = "alice\nalice lab\n/home/alice/50%j dir\n0027\n777\na\nb |x y\n1\nnone 0,1";
    assert_eq!(alice.ok("gpulock logs 1"), log);
    assert_eq!(alice.ok("stat -c '%U %a' gpulock-1.out"), "alice 640");
    let job = host.job("1");
    assert_eq!(
        ["id", "user", "name", "state", "exit_code", "boards", "log"].map(|key| job[key].clone()),
        [
            json!("1"),
            json!("alice"),
            json!("sh"),
            json!("done"),
            json!(0),
            json!([0, 1]),
            json!("/home/alice/50%j dir/gpulock-1.out")
        ]
    );
    host.await_told("alice", "job_done", "your job 1 (sh) is done.");
}

#[test]
fn jobs_outlive_a_dropped_connection_and_then_free_their_board() {
    let host = host(1, "");
    let mut alice = host.login("alice");
    let ids = ["--name first -- gate", "-- gate 3"].map(|job| alice.submit(job));
    host.await_gate(&ids[0]);
    assert_has(alice.ok("gpulock jobs 2"), "It is number 1 in the queue.");
    alice.kill();
    until(|| host.holds(0), |holds| *holds == ["process"]);
    let lines = host.read("jobs");
    assert_has(&lines, "boards=0 name=first gate\n2 alice waiting since=");
    assert_eq!(host.json("status.json")["submitted"], json!({"waiting": 1, "running": 1}));

    host.root("touch /tmp/go");
    assert_eq!(
        host.terminal("alice").run("gpulock wait 1 2"),
        (3, "gpulock: job 2: failed. It exited with code 3.".into())
    );
    host.until("free", "0");
    assert_eq!(host.read("jobs"), "");
    assert_eq!(host.events("job_ended").len(), 2);
}

#[test]
fn the_details_say_why_a_job_has_failed() {
    let host = host(1, "");
    let mut alice = host.terminal("alice");
    let id = alice
        .submit(r#"-- sh -c 'printf "10%%\r99%%\n\033[2Jout of memory\n"; gate; kill -SEGV $$'"#);
    let pid = host.await_gate(&id);
    let busy = format!("utilization = 80\nmemory_used = 9000\n{}", crate::harness::running(&pid));
    host.set_boards(&[&format!("{busy}\nxids = [{{ code = 31 }}]")]);
    until(|| host.job(&id), |job| job["peak_memory"] == 100 && job["xids"] == json!([31]));
    host.set_boards(&[""]);
    host.root("touch /tmp/go");
    assert_eq!(alice.run("gpulock wait 1").0, 139);
    let details = alice.ok("gpulock jobs 1");
    for part in
        ["signal 11 (SIGSEGV)", "Xid 31", "100 MiB", "  99%\n  \\x1b[2Jout of memory\n  started"]
    {
        assert_has(&details, part);
    }

    let id = alice.submit("--time 1s -- sleep 600");
    assert_eq!(alice.run(&format!("gpulock wait {id}")).0, 143);
    assert_eq!(reason(&host.await_job(&id, "timed_out")), "It has reached its time limit of 1s.");
}

#[test]
fn both_kinds_of_job_share_one_queue_and_can_be_cancelled() {
    let host = host(1, "");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    let running = alice.nohup("gpulock run -- sleep 600");
    host.until("0/owner", "alice");
    alice.submit("-- sh -c 'echo alice >> /tmp/order'");
    let waiting = host.enqueue(&mut alice, "gpulock run -- echo 'a b'");
    host.root("install -m 666 /dev/null /tmp/order");
    bob.submit("-- sh -c 'echo bob >> /tmp/order'");
    assert_eq!(
        alice.ok("gpulock jobs | tr -s ' ' | cut -d' ' -f1-3,5,8-"),
        "ID USER STATE GPUS COMMAND\n1 alice running 0 sleep 600\n\
         2 alice waiting - sh -c 'echo alice >> /tmp/order'\n3 alice waiting - echo 'a b'"
    );
    assert_eq!(alice.run("gpulock wait 1").0, 2);
    assert_eq!(alice.ok("gpulock cancel 3 1 2>&1 | grep -v Terminated; true"), "");
    [running, waiting].iter().for_each(|pid| host.await_exit(pid));
    alice.ok("gpulock wait 2 4");
    assert_eq!(host.root("cat /tmp/order"), "bob\nalice");
}

#[test]
fn a_cancelled_job_that_ignores_sigterm_is_killed_and_can_be_retried() {
    let host = host(1, "jobs.grace = '3s'");
    let mut alice = host.terminal("alice");
    let id = alice.submit("-- sh -c 'trap \"\" TERM; gate'");
    let pid = host.await_gate(&id);
    alice.submit("-- true");
    alice.ok("gpulock cancel --all");
    host.await_exit(&pid);
    assert_eq!(host.await_job("1", "cancelled")["signal"], 9);
    assert_eq!(host.await_job("2", "cancelled")["tries"], 0);
    assert_eq!(alice.ok("gpulock cancel 2"), "gpulock: job 2 has already ended.");

    host.root("touch /tmp/go");
    alice.ok("gpulock retry 1 && gpulock wait 1");
    assert_eq!(alice.ok("gpulock logs 1"), "started\nstarted");
    assert!(host.notices("job_failed").is_empty(), "her own doing is no news");
}

#[test]
fn a_preempted_job_goes_back_into_the_queue_and_uses_up_no_retry() {
    let host = host(1, "");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    let id = alice.submit("--preemptible -- gate");
    host.await_gate(&id);
    bob.ok("gpulock lock --wait");
    assert_has(reason(&host.await_job(&id, "waiting")), "It was preempted");
    bob.ok("touch /tmp/go; gpulock unlock");
    let job = host.await_job(&id, "done");
    assert_eq!([&job["tries"], &job["preemptions"]], [2, 1]);
}

#[test]
fn python_writes_its_log_as_it_prints() {
    let host = host(2, "");
    let mut alice = host.terminal("alice");
    let python = "python3 -c 'import time; print(\"step\"); time.sleep(600)'";
    alice.submit(&format!("-- {python}"));
    alice.ok(&format!("gpulock run -- {python} >run.log 2>&1 &"));
    for log in ["gpulock-1.out", "run.log"] {
        assert_eq!(host.await_lines(&format!("/home/alice/{log}")), "step");
    }
}

#[test]
fn bad_input_is_refused_by_name_and_makes_no_job() {
    let host = host(2, "limits.max_time = '1h'");
    let mut alice = host.terminal("alice");
    alice.ok("cd; mkfifo pipe");
    for (arguments, code, part) in [
        ("-- pyhton3", 127, "pyhton3: command not found"),
        ("--after 7 -- true", 2, "There is no job 7"),
        ("--after-any train -- true", 2, "\"train\" is not a job's id"),
        ("--array 9-1 -- true", 2, "the range 9-1 runs backwards"),
        ("--array 0-4000000000 -- true", 2, "100000 tasks at most"),
        ("-o /etc/log -- true", 2, "the log /etc/log cannot be written: Permission denied"),
        ("-o logs/%j -- true", 2, "its directory does not exist"),
        ("-o . -- true", 2, "it is a directory"),
        ("--array 1-2 -o %i.out -- true", 2, "The patterns are"),
        ("--after 5.2,4 -- true", 2, "Write 5.4 for the task"),
        ("-o pipe -- true", 2, "it is not a regular file"),
        ("-n 3 -- true", 75, "3"),
        ("--time 2h -- true", 75, "1h"),
        ("--retries 101 -- true", 2, "101"),
    ] {
        let (status, said) = alice.run(&format!("gpulock submit {arguments}"));
        assert_eq!(status, code, "{arguments}: {said}");
        assert_has(said, part);
    }
    let huge =
        "(ulimit -s unlimited; gpulock submit -- true $(yes $(printf %0999d 0) | head -2200))";
    assert_has(alice.fails(huge), "2 MiB of arguments, environment and script");
    assert_eq!(alice.ok("gpulock jobs"), "You have no jobs.");
    assert_eq!(alice.submit("-- true"), "1");
}

#[test]
fn what_has_gone_by_the_start_fails_the_job_with_the_reason() {
    let host = host(1, "");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    bob.ok("gpulock lock");
    alice.ok("cd; mkdir gone; cp /bin/true mine; (cd gone; gpulock submit -- true); gpulock submit -- ./mine");
    assert_eq!(alice.run("gpulock submit --no-wait -- true").0, 75);
    alice.ok("rm -r gone mine");
    bob.ok("gpulock unlock");
    assert_has(
        reason(&host.await_job("1", "failed")),
        "cannot enter its directory /home/alice/gone: No such file",
    );
    let job = host.await_job("2", "failed");
    assert_eq!(
        (reason(&job), &job["exit_code"]),
        ("It was not run: ./mine: command not found.", &json!(127))
    );
    assert_eq!(reason(&host.job("3")), "It got no board within 2s.");
    host.await_told("alice", "job_failed", "has ended as failed.");
}

#[test]
fn a_log_is_followed_from_before_the_start_and_a_terminal_sees_an_arrays_progress() {
    let host = host(1, "");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    bob.ok("gpulock lock");
    alice.submit("-- sh -c 'gate; echo last words'");
    alice.submit("--array 1-4 -- true");
    assert_has(alice.ok("gpulock logs 1"), "has not started yet");
    alice.begin("gpulock logs -f 1");
    let mut screen = Screen::open(&host, "alice", "bash");
    screen.press("gpulock wait 2; echo\r");
    bob.ok("gpulock unlock");
    alice.line_with("started");
    host.root("touch /tmp/go");
    assert_eq!(alice.finish(), (0, "last words".into()));
    screen.shell.line_with("2: [####################] 4/4 4 done");
}

#[test]
fn finished_jobs_are_dropped_after_their_time_and_no_id_is_given_twice() {
    let host = host(1, "jobs.keep = '1s'");
    let mut alice = host.terminal("alice");
    alice.submit("-- true");
    until(|| alice.ok("gpulock jobs"), |jobs| jobs == "You have no jobs.");
    host.reboot_daemon();
    assert_eq!(alice.submit("-- true"), "2");
}
