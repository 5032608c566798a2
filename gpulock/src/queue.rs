//! `gpulock queue`.

use std::path::Path;

use common::Index;
use common::duration::brief;
use common::protocol::Request;
use common::status::Waiter;
use formats::table::Column::{Left, Right};
use formats::table::{self, fit};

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
            waiter.user.clone(),
            waiter.pid.to_string(),
            brief(waiter.waited_seconds),
            fit(&format!("{}{}", waiter.count, among.unwrap_or_default()), 17) + mark,
            waiter.command.clone(),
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

fn row(cells: [String; 6]) -> String {
    table::row([Right(5), Left(12), Right(7), Right(6), Left(18), Left(24)], cells)
}
