//! `gpulock events`.

use std::path::Path;
use std::thread;
use std::time::Duration;

use common::protocol::{Events, Request};
use serde_json::Value;

use crate::ask;
use crate::failure::Failure;

const FOLLOW: Duration = Duration::from_millis(200);

pub fn run(socket: &Path, follow: bool, json: bool) -> Result<(), Failure> {
    let mut after = None;
    loop {
        match ask::read::<Events>(socket, &Request::Events { after }) {
            Ok(Events { lines, cursor }) => {
                let shown =
                    lines.into_iter().map(|line| if json { line } else { in_words(&line) } + "\n");
                ask::print(&shown.collect::<String>())?;
                after = Some(cursor);
            }
            // A follower waits for the next daemon.
            Err(_) if after.is_some() => {}
            Err(failure) => return Err(failure),
        }
        if !follow {
            return Ok(());
        }
        thread::sleep(FOLLOW);
    }
}

fn in_words(line: &str) -> String {
    let event: Value = serde_json::from_str(line).unwrap_or_default();
    let key = |key: &str| match &event[key] {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let part = |before: &str, name: &str| {
        if event[name].is_null() { String::new() } else { before.to_owned() + &key(name) }
    };
    let (user, kind, pid) = (key("user"), key("kind"), part(", pid ", "pid"));
    let what = match key("event").as_str() {
        "hold_began" => {
            let borrowed = if event["borrowed"] == true { "borrowed " } else { "" };
            format!("{user} takes a {borrowed}{kind} hold{pid}{}", part(", until ", "until"))
        }
        "reserved" => {
            format!("boards are reserved for {user}, who waits for {}{pid}", key("count"))
        }
        "reserving_paused" => {
            format!("{user}'s reserved boards stood idle; nobody reserves until {}", key("until"))
        }
        "backfilled" => format!("{user}'s job starts on reserved boards{pid}"),
        "job_stopping" => format!("{user}'s job is being stopped{pid} ({})", key("why")),
        "idle_while_wanted" => format!("stands idle under {user}'s lock while others wait"),
        "booked" => format!(
            "{user} books {} from {} to {} (booking {})",
            key("count"),
            key("start"),
            key("end"),
            key("id")
        ),
        "unbooked" => format!("{user}'s booking {} is removed", key("id")),
        "booking_began" => format!("{user}'s booking {} begins", key("id")),
        "booking_late" => format!("{user}'s booking {} lacks boards", key("id")),
        "drained" => format!(
            "{user} drains boards from {} (drain {}){}",
            key("start"),
            key("id"),
            part(": ", "reason")
        ),
        "undrained" => format!("{user} takes boards out of drain {}", key("id")),
        "hold_ended" => format!("{user}'s {kind} hold ends{pid} ({})", key("why")),
        "hold_ending" if kind.is_empty() => {
            format!("{user}'s lingering will end at {} ({})", key("at"), key("why"))
        }
        "hold_ending" => format!("{user}'s {kind} hold will end at {} ({})", key("at"), key("why")),
        "intrusion" => {
            format!("{} is on {user}'s board{}{pid}", key("intruder"), part(" with ", "name"))
        }
        "forced" if user.is_empty() => format!("{} declares its use to be nobody's", key("by")),
        "forced" => format!("{} takes it from {user}", key("by")),
        "recovery" if event["action"].is_null() => "needs no recovery any more".into(),
        "recovery" => format!("the driver asks for recovery ({})", key("action")),
        "xid" => format!("reports Xid error {}", key("code")),
        "enforcement" => format!("{} mode is in force{}", key("mode"), part(": ", "error")),
        "wait_began" => format!("{user} waits for {}{pid}", key("count")),
        "wait_ended" => format!("{user}'s wait ends{pid} ({})", key("why")),
        "lingering" => format!("lingers for {user}"),
        "vacated" => format!("is no longer {user}'s"),
        "set" => format!("{} is set to {}{}", key("file"), key("value"), part(" by ", "user")),
        "driver" => format!("the driver is {}{}", key("state"), part(": ", "error")),
        "started" | "reloaded" => format!("gpufs has {}", key("event")),
        "lost" | "found" => format!("is {}", key("event")),
        _ => return line.to_owned(),
    };
    let board =
        if event["board"].is_null() { String::new() } else { format!("GPU {}: ", key("board")) };
    format!("{} {board}{what}{}", key("time"), part(", for ", "program"))
}
