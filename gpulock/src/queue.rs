//! `gpulock queue`.

use std::path::Path;

use common::Index;
use common::duration::brief;
use common::protocol::Request;
use common::status::Waiter;
use common::text::shorten;

use crate::ask;
use crate::failure::Failure;

pub fn run(socket: &Path, json: bool) -> Result<(), Failure> {
    let queue: Vec<Waiter> = ask::read(socket, &Request::Queue {})?;
    if json {
        return ask::print_json(&queue);
    }
    if queue.is_empty() {
        return ask::print("Nobody is waiting.\n");
    }
    let mut text = row(["PLACE", "USER", "PID", "FOR", "WANTS", "COMMAND"].map(String::from));
    for waiter in &queue {
        let among = waiter.among.as_ref().map(|among| format!(" of {}", Index::list(among)));
        let mark = if waiter.stalled {
            "*"
        } else if waiter.limited {
            "+"
        } else {
            ""
        };
        text += &row([
            waiter.place.to_string(),
            shorten(&waiter.user, 12),
            waiter.pid.to_string(),
            brief(waiter.waited_seconds),
            shorten(&format!("{}{}", waiter.count, among.unwrap_or_default()), 17) + mark,
            shorten(&waiter.command, 24),
        ]);
    }
    if queue.iter().any(|waiter| waiter.stalled) {
        text += "* Needs a board whose holder has set no end, and keeps nobody waiting.\n";
    }
    if queue.iter().any(|waiter| waiter.limited) {
        text += "+ Held back by its user's limit on boards, and keeps nobody waiting.\n";
    }
    ask::print(&text)
}

fn row([place, user, pid, waited, wants, command]: [String; 6]) -> String {
    format!("{place:>5} {user:<12} {pid:>7} {waited:>6} {wants:<18} {command}\n")
}
