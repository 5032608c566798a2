//! One user's next operation, each in a process of its own.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;
use serde_json::json;

use super::client::holds_of;
use super::{BOARDS, SOCKET, booker, now, record, share, submitter};

pub fn lists(line: &str, kind: &str, uid: u32) -> bool {
    let mut words = line.split(' ');
    let names = [format!("user{}", uid - 2000), uid.to_string()];
    words.next() == Some(kind) && words.next().is_some_and(|user| names.iter().any(|it| it == user))
}

/// Runs one operation. A user who is `alone` has no other process whose holds a release could take
/// with it.
pub fn operate(uid: u32, alone: bool, random: &mut Rng) {
    if random.u32(..12) == 0 {
        return submitter::operate(uid, random);
    } else if alone && random.u32(..40) == 0 {
        return booker::operate(uid, random);
    }
    let ourselves = env::current_exe().unwrap();
    let kinds = [
        "login",
        "login",
        "cron",
        "job",
        "job",
        "job",
        "preemptible",
        "container",
        "request",
        "pid",
        "terminal",
        "hog",
        "timed",
    ];
    let kind = kinds[random.usize(..if alone { kinds.len() } else { kinds.len() - 2 })];
    let (count, board) = (1 + random.u32(..8) / 6, random.u32(..BOARDS));
    // Most holds are brief, and some long enough to live through a restart.
    let milliseconds = if random.u32(..50) == 0 { random.u64(100..400) } else { random.u64(..5) };
    let ending = ["release", "exit", "die", "release", "exit", "die", "detach"][random.usize(..7)];
    let share = share(random).filter(|_| kind != "request");
    // Such a job would go on for a minute, were it not stopped.
    let overruns = kind == "job" && random.u32(..60) == 0;
    let (milliseconds, ending) = match kind {
        _ if overruns => (60_000, "exit"),
        "preemptible" => (random.u64(..100), "exit"),
        _ => (milliseconds, ending),
    };
    let is_job = matches!(kind, "job" | "preemptible");
    let task = format!(
        "client {kind} {uid} {} {milliseconds} {ending} {}",
        if kind == "request" { count } else { board },
        share.unwrap_or(0)
    );

    let unbound = matches!(kind, "hog" | "timed");
    if unbound {
        // The user's earlier hogs and timed holds were all seen to be gone. Any that has come back
        // is recorded before the new hold can hide it.
        let mut back = holds_of(&board.to_string());
        back.retain(|line| lists(line, "hog", uid) || lists(line, "timed", uid));
        let events = || submitter::gpulock(uid, &format!("events --json --user {uid}")).output();
        let story = (!back.is_empty()).then(|| events().map(|it| String::from_utf8(it.stdout)));
        let story = story.map(|it| it.unwrap().unwrap());
        record("released", json!({"board": board, "back": back, "events": story}));
    }

    let mut command = Command::new(if is_job { "gpulock".as_ref() } else { ourselves.as_path() });
    if is_job {
        command
            .args(["run", "--timeout=2s", &format!("-n{count}")])
            // Such a job can be backfilled, and has a record that must be stored and then forgotten.
            .args(if overruns { Some("--time=1s") } else { random.bool().then_some("--time=10m") })
            .args((kind == "preemptible").then_some("--preemptible"))
            .args(share.map(|size| format!("--gpu-memory={size}M")))
            .arg("--")
            .arg(&ourselves)
            .stderr(Stdio::null());
    }
    command.args(task.split(' ')).env("GPULOCK_SOCKET", SOCKET);
    // sshd and the proxy before Docker are root.
    if !matches!(kind, "login" | "container") {
        command.uid(uid).gid(uid);
    }
    let begun = now();
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    if random.u32(..10) == 0 {
        // The client is killed at any moment: while it asks, waits, holds or lets go.
        thread::sleep(Duration::from_micros(random.u64(..8000)));
        child.kill().unwrap();
    }
    // This also waits for a program that was left behind.
    let (pid, status) = (child.id(), child.wait_with_output().unwrap().status);
    record(
        "operation",
        json!({
            "kind": kind, "uid": uid, "pid": pid, "begun": begun, "overruns": overruns,
            "code": status.code(), "signal": status.signal(),
        }),
    );

    // A hog or a timed hold is no process's, and is its user's to clear away.
    if unbound {
        while holds_of(&board.to_string()).iter().any(|line| lists(line, kind, uid)) {
            let mut release = Command::new(&ourselves);
            release
                .args(["client", "release", &board.to_string()])
                .uid(uid)
                .gid(uid)
                .status()
                .unwrap();
        }
    } else if random.u32(..4) == 0 {
        // The exit takes the daemon a moment, and longer if it is being stopped and started.
        let listed = || {
            (0..BOARDS)
                .flat_map(|it| holds_of(&it.to_string()))
                .any(|line| line.split(' ').any(|word| word == format!("pid={pid}")))
        };
        let looks = (0..1000)
            .take_while(|_| listed())
            .inspect(|_| thread::sleep(Duration::from_millis(5)))
            .count();
        record("buried", json!({"pid": pid, "still_listed": looks == 1000}));
    }
}
