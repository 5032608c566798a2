//! A user who books a board from now on, sees whether it comes, and gives it up again.

use std::thread;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::client::holds_of;
use super::submitter::gpulock;
use super::user::lists;
use super::{BOARDS, now, record};
use crate::daemon::until;

/// This is for a user who has no other timed hold.
pub fn operate(uid: u32, random: &mut Rng) {
    let (board, begun) = (random.u32(..BOARDS).to_string(), now());
    let mut command =
        gpulock(uid, &format!("book --gpu {board} --at now --for 1h")).spawn().unwrap();
    let (pid, status) = (command.id(), command.wait().unwrap());
    let is_held = || holds_of(&board).iter().any(|line| lists(line, "timed", uid));
    let pause = |_: &u32| thread::sleep(Duration::from_millis(5));
    if status.success() && (0..10).inspect(pause).any(|_| is_held()) {
        let user = format!("user{}", uid - 2000);
        record(
            "held",
            json!({
                "pid": pid, "kind": "booking", "uid": uid.to_string(), "user": user, "boards": [&board],
                "share": null, "begun": begun, "sure": now(), "listed": null,
            }),
        );
        thread::sleep(Duration::from_millis(random.u64(..100)));
        record("leaving", json!({"pid": pid, "sure": now(), "listed": [holds_of(&board)]}));
    }
    until("a booking has gone", || {
        let output = gpulock(uid, "bookings --json").output().unwrap();
        let told = serde_json::from_slice::<Value>(&output.stdout).unwrap_or_default();
        let Some(all) = told["bookings"].as_array() else { return false };
        let own = Vec::from_iter(all.iter().filter(|it| it["uid"] == uid));
        own.iter().for_each(|it| _ = gpulock(uid, &format!("unbook {}", it["id"])).status());
        let is_left = own.is_empty() && is_held();
        is_left.then(|| gpulock(uid, &format!("unlock {board}")).status());
        own.is_empty() && !is_left
    });
    record(
        "operation",
        json!({"kind": "booking", "uid": uid, "pid": pid, "begun": begun, "code": status.code(), "signal": null}),
    );
}
