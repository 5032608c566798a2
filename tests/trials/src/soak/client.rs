//! A user's process. It records a hold only once it has been confirmed, and its end before it lets go.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, process, thread};

use nix::sys::signal::{Signal, raise};
use serde_json::json;

use super::{MOUNT, SHARES, SHARING_LOGINS, now, record};
use crate::daemon::until;
use crate::pam::Session;

fn write(board: &str, word: &str) -> io::Result<()> {
    File::options().write(true).open(format!("{MOUNT}/{board}/lock"))?.write_all(word.as_bytes())
}

/// Returns the lines of a board's `holds`, waiting if need be for a daemon that can say.
pub fn holds_of(board: &str) -> Vec<String> {
    let mut text = None;
    until("a daemon answers", || {
        text = fs::read_to_string(format!("{MOUNT}/{board}/holds")).ok();
        text.is_some()
    });
    text.unwrap().lines().map(String::from).collect()
}

fn request(count: &str) -> io::Result<String> {
    let mut file = File::options().read(true).write(true).open(format!("{MOUNT}/request"))?;
    let mut answer = String::new();
    file.write_all(count.as_bytes())?;
    file.read_to_string(&mut answer).map(|_| answer)
}

/// Starts a worker that outlives this process, in a session of its own and with no environment.
fn leave_worker(uid: &str, boards: &str, milliseconds: &str) {
    let mut worker = Command::new(env::current_exe().unwrap());
    worker.args(["client", "work", uid, boards, milliseconds]).env_clear().stdin(Stdio::piped());
    let pipe = worker.uid(uid.parse().unwrap()).spawn().unwrap().stdin;
    pipe.unwrap().write_all(process::id().to_string().as_bytes()).unwrap();
}

/// The worker begins once its holder has gone, unless that was killed before it could give its pid.
fn work(uid: &str, boards: &str, milliseconds: &str) {
    if let Ok(holder) = io::read_to_string(io::stdin()).unwrap().parse::<u32>() {
        let boards = Vec::from_iter(boards.split(','));
        let facts = json!({"pid": process::id(), "holder": holder, "uid": uid, "boards": boards});
        record("working", facts.clone());
        thread::sleep(Duration::from_millis(10 + milliseconds.parse::<u64>().unwrap()));
        record("worked", facts);
    }
}

pub fn run(task: &[&str]) {
    // A submitted job leads a session already.
    let _ = nix::unistd::setsid();
    if let ["submitted", uid, nonce, milliseconds, ending] = *task {
        let id = ["GPULOCK_JOB_ID", "GPULOCK_ARRAY_INDEX"].map(env::var).into_iter().flatten();
        record(
            "ran",
            json!({"nonce": nonce.parse::<u32>().unwrap(), "id": Vec::from_iter(id).join(".")}),
        );
        return run(&["job", uid, "1", milliseconds, ending, "0"]);
    }
    if let ["work", uid, boards, milliseconds] = *task {
        return work(uid, boards, milliseconds);
    }
    let [kind, uid, number, milliseconds, ending, share] = *task else {
        return drop(write(task[1], "0"));
    };
    let (pid, user) = (process::id(), format!("user{}", uid.parse::<u32>().unwrap() - 2000));
    let session = (kind == "login").then(|| Session::new(c"soak", &user));
    let timed = |step: &str, call: &dyn Fn() -> i32| {
        let begun = now();
        record(step, json!({"status": call(), "seconds": now() - begun}));
    };

    let asked = share.parse::<u64>().ok().filter(|size| *size > 0);
    let lock = |word: &str| {
        let word = asked
            .map_or(word.into(), |size| format!("share {size}M {}", word.trim_start_matches('1')));
        (write(number, &word).ok().map(|()| number.into()), asked)
    };
    let begun = now();
    let (got, share) = match (&session, kind) {
        (Some(session), _) => {
            timed("open", &|| session.open());
            // A login can lie in a larger share, which may end before it does.
            let is_share = session.variable(c"GPULOCK_MEMORY").is_some()
                || SHARING_LOGINS.contains(&uid.parse().unwrap());
            (session.devices(), is_share.then_some(SHARES[0]))
        }
        (_, "job") => {
            let share = env::var("GPULOCK_MEMORY").ok().map(|size| size.parse().unwrap());
            (env::var("CUDA_VISIBLE_DEVICES").ok(), share)
        }
        (_, "request") => (request(number).ok(), None),
        (_, "terminal") => lock("1"),
        (_, "timed") => lock("for 1h"),
        _ => lock(kind),
    };
    // The simulator's UUIDs end in the index.
    let got = got.unwrap_or_default();
    let boards: Vec<String> =
        got.trim().split_terminator(',').map(|name| name[name.len() - 1..].into()).collect();
    if boards.is_empty() {
        return;
    }

    let borrowed = session.as_ref().is_some_and(|it| it.greeting().contains("has borrowed "));
    record(
        "held",
        json!({
            "pid": pid, "kind": kind, "uid": uid, "user": user, "boards": boards,
            "begun": begun, "borrowed": borrowed, "share": share,
        }),
    );
    if ending == "detach" && matches!(kind, "job" | "login") {
        return leave_worker(uid, &boards.join(","), milliseconds);
    }
    thread::sleep(Duration::from_millis(milliseconds.parse().unwrap()));
    let listed: Vec<_> = boards.iter().map(|board| holds_of(board)).collect();
    record("leaving", json!({"pid": pid, "listed": listed}));
    match (ending, &session) {
        ("die", _) => raise(Signal::SIGKILL).unwrap(),
        ("release", Some(session)) => timed("close", &|| session.close()),
        ("release", None) if kind != "job" => {
            boards.iter().for_each(|board| drop(write(board, "0")))
        }
        _ => {}
    }
}
