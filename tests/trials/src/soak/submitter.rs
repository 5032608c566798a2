//! A user who submits a job, perhaps cancels it, and then writes down what gpulock says became of it.
//!
//! Each job has a nonce, which its tasks write down when they run. So a job counts even if its `submit`
//! was killed before it could print the id.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{SOCKET, now, record};
use crate::daemon::until;

pub fn gpulock(uid: u32, arguments: &str) -> Command {
    let mut command = Command::new("/usr/bin/gpulock");
    command.args(arguments.split(' ')).env_clear().env("GPULOCK_SOCKET", SOCKET).current_dir("/");
    command.uid(uid).gid(uid).stdout(Stdio::piped()).stderr(Stdio::null());
    command
}

pub fn operate(uid: u32, random: &mut Rng) {
    let (nonce, tasks) = (random.u32(..), [1, 1, 1, 3][random.usize(..4)]);
    let milliseconds = if random.u32(..20) == 0 { random.u64(100..400) } else { random.u64(..5) };
    let (ending, code) = [("exit", 0), ("die", 137)][random.usize(..2)];
    let options = format!(
        "{}{}{}",
        super::share(random).map(|size| format!("--gpu-memory={size}M ")).unwrap_or_default(),
        if tasks > 1 { "--array=1-3%2 " } else { "" },
        if random.bool() { "--time=10m " } else { "" }
    );
    let task = format!("client submitted {uid} {nonce} {milliseconds} {ending}");
    let line =
        format!("submit -o/dev/null {options}-- {} {task}", env::current_exe().unwrap().display());
    let begun = now();
    let mut child = gpulock(uid, &line).spawn().unwrap();
    if random.u32(..10) == 0 {
        thread::sleep(Duration::from_micros(random.u64(..8000)));
        child.kill().unwrap();
    }
    let (pid, output) = (child.id(), child.wait_with_output().unwrap());
    let (status, id) = (output.status, String::from_utf8(output.stdout).unwrap().trim().to_owned());
    record(
        "operation",
        json!({
            "kind": "submit", "uid": uid, "pid": pid, "begun": begun, "nonce": nonce,
            "code": status.code(), "signal": status.signal(),
        }),
    );
    if id.is_empty() {
        return;
    }

    let is_cancelled = random.u32(..4) == 0;
    record(
        "submitted",
        json!({"id": id, "nonce": nonce, "tasks": tasks, "code": code, "cancelled": is_cancelled}),
    );
    if is_cancelled {
        thread::sleep(Duration::from_micros(random.u64(..30_000)));
        gpulock(uid, &format!("cancel {id}")).status().unwrap();
    }
    let mut told = Value::Null;
    until("a job has ended", || {
        gpulock(uid, &format!("wait {id}")).status().unwrap();
        let output = gpulock(uid, &format!("jobs {id} --json")).output().unwrap();
        told = serde_json::from_slice::<Value>(&output.stdout).unwrap_or_default()["jobs"].take();
        let has_ended = |tasks: &Vec<Value>| tasks.iter().all(|task| task["ended"].is_string());
        // That is the exit code for a job that the daemon does not know.
        output.status.code() == Some(2) || told.as_array().is_some_and(has_ended)
    });
    let brief = |task: &Value| json!({"id": task["id"], "state": task["state"], "code": task["exit_code"], "tries": task["tries"]});
    record(
        "outcome",
        json!({"nonce": nonce, "told": Vec::from_iter(told.as_array().into_iter().flatten().map(brief))}),
    );
}
