//! `gpulock events`.

use std::path::Path;
use std::thread;
use std::time::Duration;

use common::Index;
use common::protocol::{Events, Request};
use formats::moment;
use serde_json::Value;

use crate::failure::Failure;
use crate::{ask, users};

const FOLLOW: Duration = Duration::from_millis(200);

pub fn run(socket: &Path, follow: bool, user: Option<String>, json: bool) -> Result<(), Failure> {
    let user = user.map(|user| users::uid_of(socket, &user)).transpose()?;
    let mut after = None;
    loop {
        match ask::read::<Events>(socket, &Request::Events { after, user }) {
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

struct Event(Value);

const TIMES: [&str; 5] = ["time", "until", "at", "start", "end"];

fn in_words(line: &str) -> String {
    let event = Event(serde_json::from_str(line).unwrap_or_default());
    let board = event.part("GPU ", "board", ": ");
    format!("{} {board}{}", event.key("time"), event.sentence())
}

impl Event {
    fn key(&self, name: &str) -> String {
        match &self.0[name] {
            Value::Null => String::new(),
            Value::String(time) if TIMES.contains(&name) => moment::in_words(time),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }
    }

    /// Returns a key's value between two texts, or nothing if it has none.
    fn part(&self, before: &str, name: &str, after: &str) -> String {
        if self.0[name].is_null() {
            String::new()
        } else {
            format!("{before}{}{after}", self.key(name))
        }
    }

    /// Returns a value such as `time_limit` as words.
    fn words(&self, name: &str) -> String {
        self.key(name).replace('_', " ")
    }

    /// Says which job or process it is about, as in ` for job 12 (python, pid 4021)`. A task that has yet to
    /// start has the pid 0.
    fn purpose(&self) -> String {
        let pid = self.0["pid"].as_u64().filter(|pid| *pid > 0).map(|pid| format!("pid {pid}"));
        let process =
            Vec::from_iter(self.0["program"].as_str().map(String::from).into_iter().chain(pid));
        match (self.0["job"].as_str(), process.join(", ")) {
            (None, _) if self.0["pid"].is_null() => String::new(),
            (None, process) => format!(" for {process}"),
            (Some(job), process) if process.is_empty() => format!(" for job {job}"),
            (Some(job), process) => format!(" for job {job} ({process})"),
        }
    }

    fn sentence(&self) -> String {
        let [name, user, by, id, job, kind] =
            ["event", "user", "by", "id", "job", "kind"].map(|name| self.key(name));
        let (key, purpose, why) = (|name| self.key(name), self.purpose(), self.words("why"));
        let whose =
            if self.0["by_uid"] == self.0["uid"] { "their".into() } else { format!("{user}'s") };
        let boards =
            format!("{} board{}", key("count"), if self.0["count"] == 1 { "" } else { "s" });
        let list = |name: &str| {
            let indexes = serde_json::from_value::<Vec<Index>>(self.0[name].clone());
            let indexes = indexes.ok().filter(|indexes| !indexes.is_empty());
            indexes.map_or("no GPU".into(), |it| format!("GPU {}", Index::list(&it)))
        };
        match name.as_str() {
            "hold_began" => {
                let borrowed = if self.0["borrowed"] == true { "borrowed " } else { "" };
                let (share, until) =
                    (self.part(" of ", "share", " MiB"), self.part(", until ", "until", ""));
                format!("{user} takes a {borrowed}{kind} hold{share}{purpose}{until}")
            }
            "hold_ended" => format!("{user}'s {kind} hold{purpose} ends ({why})"),
            "hold_ending" if kind.is_empty() => {
                format!("{user}'s lingering will end at {} ({why})", key("at"))
            }
            "hold_ending" => {
                format!("{user}'s {kind} hold{purpose} will end at {} ({why})", key("at"))
            }
            "steered" => {
                format!(
                    "{user} gets {}{purpose}, which has named {}",
                    list("boards"),
                    list("named")
                )
            }
            "lingering" => format!("lingers for {user}"),
            "vacated" => format!("is no longer {user}'s"),
            "forced" if user.is_empty() => format!("{by} declares its use to be nobody's"),
            "forced" => format!("{by} takes it from {user}"),
            "stale_lock" => format!("{user}'s lock of an old script is stale, and is removed"),
            "idle_while_wanted" => format!("stands idle in {user}'s hands while others wait"),
            "intrusion" => {
                let program = self.part(" with ", "name", "");
                format!("{} is on {user}'s board{program}, pid {}", key("intruder"), key("pid"))
            }
            "over_share" => {
                format!("{user} uses {} MiB, over a share of {}", key("used"), key("held"))
            }
            "within_share" => format!("{user} is within their share again"),
            "wait_began" => format!("{user} waits for {boards}{purpose}"),
            "wait_ended" => format!("{user}'s wait{purpose} ends ({why})"),
            "reserved" => format!("{user} has boards reserved, to gather {boards}{purpose}"),
            "evicting" => format!("others give way on {}, to {user}{purpose}", list("boards")),
            "reserving_paused" => {
                format!(
                    "{user}'s reserved boards stood idle; nobody reserves until {}",
                    key("until")
                )
            }
            "backfilled" => format!("{user} gets reserved boards meanwhile{purpose}"),
            "job_submitted" => format!("{user} submits job {job}"),
            "job_cancelled" => format!("{by} cancels {whose} job {job}"),
            "job_retried" => format!("{by} retries {whose} job {job}"),
            "job_updated" => format!("{by} changes {whose} job {job}"),
            "job_stopping" => {
                format!("{user}'s {} is being stopped ({why})", purpose.trim_start_matches(" for "))
            }
            "job_ended" => {
                let code = self.part(", with exit code ", "exit_code", "");
                let code = if ["done", "failed"].contains(&&*key("state")) { &code } else { "" };
                format!("{user}'s job {job} has ended as {}{code}", self.words("state"))
            }
            "container_stopped" => {
                format!(
                    "{user}'s container {} is stopped until it can have its boards: {}",
                    key("container"),
                    key("why")
                )
            }
            "booked" => {
                format!(
                    "{user} books {boards} from {} to {} (booking {id})",
                    key("start"),
                    key("end")
                )
            }
            "rebooked" => {
                format!(
                    "{by} moves {whose} booking {id} to last from {} to {}",
                    key("start"),
                    key("end")
                )
            }
            "unbooked" => format!("{by} removes {whose} booking {id}"),
            "booking_began" => format!("{user}'s booking {id} begins"),
            "booking_late" => format!("{user}'s booking {id} lacks boards"),
            "drained" => {
                let reason = self.part(": ", "reason", "");
                format!("{user} drains boards from {} (drain {id}){reason}", key("start"))
            }
            "undrained" => format!("{user} takes boards out of drain {id}"),
            "prefs" => {
                let email = (self.0["email"] == true).then(|| "the mail address".to_owned());
                let notify = (self.0["notify"] == true).then(|| "the notify program".to_owned());
                let login = self.0["login"].as_str().map(|value| format!("login={value}"));
                let changed =
                    Vec::from_iter(login.into_iter().chain(email).chain(notify)).join(" and ");
                format!("{by} changes {whose} preferences: {changed}")
            }
            "set" => format!(
                "{} is set to {}{}",
                key("file"),
                key("value"),
                self.part(" by ", "user", "")
            ),
            "recovery" if self.0["action"].is_null() => "needs no recovery any more".into(),
            "recovery" => format!("the driver asks for recovery ({})", key("action")),
            "xid" => format!("reports Xid error {}", key("code")),
            "lost" | "found" => format!("is {name}"),
            "enforcement" => {
                format!("{} mode is in force{}", key("mode"), self.part(": ", "error", ""))
            }
            "driver" if user.is_empty() => {
                format!("the driver is {}{}", key("state"), self.part(": ", "error", ""))
            }
            "driver" if self.0["state"] == "paused" => format!("{user} pauses gpulock"),
            "driver" => format!("{user} resumes gpulock"),
            "started" | "reloaded" => format!("gpufs has {name}"),
            _ => format!("a newer gpufs reports {name}; --json shows it"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_event_of_the_manual_has_a_sentence() {
        let table = include_str!("../../docs/files.md").split("| `event` |").nth(1).unwrap();
        let rows = table.lines().take_while(|row| !row.is_empty());
        let cells = rows.filter_map(|row| row.split('|').nth(1));
        let names = Vec::from_iter(cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)));
        assert!(names.contains(&"job_ended") && names.len() > 30, "{names:?}");
        for name in names {
            let said = in_words(&format!(r#"{{"event":"{name}"}}"#));
            assert!(!said.contains("newer gpufs"), "{said}");
        }
    }

    #[test]
    fn a_task_that_has_yet_to_start_is_named_by_its_id() {
        let line =
            r#"{"time":"T","event":"wait_began","pid":0,"count":2,"job":"12.7","user":"bob"}"#;
        assert_eq!(in_words(line), "T bob waits for 2 boards for job 12.7");
    }
}
