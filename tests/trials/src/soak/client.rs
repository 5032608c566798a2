//! A user's process. It records a hold only once it has been confirmed, and its end before it lets go.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, process, thread};

use common::container::{Admit, Admitted, Gpus};
use common::protocol::Request;
use common::share::MEMORY;
use common::{DEVICES, MARK, UUIDS, client};
use nix::sys::signal::{Signal, raise};
use serde_json::json;

use super::{BOARDS, MOUNT, SHARES, SHARING_LOGINS, SOCKET, now, record};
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

/// Asks for a container's board as the proxy before Docker does. The hold ends with this process.
fn admit(uid: &str, board: &str, share: Option<u64>) -> (Option<String>, Option<u64>) {
    let asked = Admit {
        token: client::new_token(),
        name: format!("c{}", process::id()),
        gpus: if share.is_some() { Gpus::Count(1) } else { Gpus::Named(vec![board.into()]) },
        maker: uid.parse().ok(),
        share,
        replaces: None,
        client: None,
        pid: None,
    };
    let request = Request::AdmitContainer(asked);
    let answer =
        client::call::<Option<Admitted>>(SOCKET.as_ref(), &request, Duration::from_secs(5));
    (answer.ok().flatten().map(|it| it.boards.devices), share)
}

/// Starts a program that outlives this process, in a session of its own. Its variable has a fixed number, a
/// stale one, or none.
fn leave_program(uid: &str, milliseconds: &str, job_share: Option<u64>) {
    let mut program = Command::new(env::current_exe().unwrap());
    program.args(["client", "work", uid, milliseconds]).env_clear().stdin(Stdio::piped());
    let (draw, stale) = (process::id() % 4, (process::id() / 4 % BOARDS).to_string());
    program.envs(match draw {
        0 => vec![(DEVICES, "0")],
        1 => vec![(DEVICES, "1,0")],
        2 => vec![(DEVICES, &*stale), (MARK, &stale), (UUIDS, "GPU-of-yesterday")],
        _ => Vec::new(),
    });
    program.envs(job_share.map(|size| (MEMORY, size.to_string())));
    let pipe =
        program.env("GPULOCK_SOCKET", SOCKET).uid(uid.parse().unwrap()).spawn().unwrap().stdin;
    // It is closed at our exit.
    std::mem::forget(pipe);
}

/// The simulator's UUIDs end in the index.
fn indexes(devices: &str) -> Vec<String> {
    devices.trim().split_terminator(',').map(|name| name[name.len() - 1..].into()).collect()
}

/// The program starts CUDA once its parent has gone, and goes where the variable then says.
fn work(uid: &str, milliseconds: &str) {
    io::read_to_string(io::stdin()).unwrap();
    let begun = now();
    let is_guess = crate::cuda::start().contains("last known owners");
    let facts = json!({
        "pid": process::id(), "uid": uid, "begun": begun, "guessed": is_guess,
        "boards": indexes(&env::var(DEVICES).unwrap_or("0".into())),
        "share": env::var(MEMORY).ok().map(|size| size.parse::<u64>().unwrap()),
    });
    record("working", facts.clone());
    thread::sleep(Duration::from_millis(10 + milliseconds.parse::<u64>().unwrap()));
    record("worked", facts);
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
    if let ["work", uid, milliseconds] = *task {
        return work(uid, milliseconds);
    }
    let [kind, uid, number, milliseconds, ending, share] = *task else {
        return drop(write(task[1], "0"));
    };
    if kind == "cron" {
        return leave_program(uid, milliseconds, None);
    }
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
            (session.variable(c"GPULOCK_UUIDS"), is_share.then_some(SHARES[0]))
        }
        (_, "container") => admit(uid, number, asked),
        (_, "job" | "preemptible") => {
            let share = env::var("GPULOCK_MEMORY").ok().map(|size| size.parse().unwrap());
            (env::var("CUDA_VISIBLE_DEVICES").ok(), share)
        }
        (_, "request") => (request(number).ok(), None),
        (_, "terminal") => lock("1"),
        (_, "timed") => lock("for 1h"),
        _ => lock(kind),
    };
    let boards = indexes(&got.unwrap_or_default());
    if boards.is_empty() {
        return;
    }

    // A login may have yielded already, so it looks whether it still had the board at this moment.
    let (sure, look) = (now(), || Vec::from_iter(boards.iter().map(|board| holds_of(board))));
    record(
        "held",
        json!({
            "pid": pid, "kind": kind, "uid": uid, "user": user, "boards": boards, "share": share,
            "begun": begun, "sure": sure, "listed": session.as_ref().map(|_| look()),
        }),
    );
    if ending == "detach" && matches!(kind, "job" | "login") {
        return leave_program(uid, milliseconds, share.filter(|_| kind == "job"));
    }
    thread::sleep(Duration::from_millis(milliseconds.parse().unwrap()));
    let sure = now();
    record("leaving", json!({"pid": pid, "sure": sure, "listed": look()}));
    match (ending, &session) {
        ("die", _) => raise(Signal::SIGKILL).unwrap(),
        ("release", Some(session)) => timed("close", &|| session.close()),
        ("release", None) if !matches!(kind, "job" | "container") => {
            boards.iter().for_each(|board| drop(write(board, "0")))
        }
        _ => {}
    }
}
