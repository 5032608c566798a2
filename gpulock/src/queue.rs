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

/// The reasons of this many waiters are given under the table. `--json` has more.
const MAX_REASONS: usize = 5;

/// A test of a waiter, its mark, and what that means. A waiter has the first mark that applies.
type Mark = (fn(&Waiter) -> bool, &'static str, &'static str);
const MARKS: [Mark; 4] = [
    (|it| it.stopped, "z", "Stopped, as by Ctrl-Z. It keeps its place, and is passed over."),
    (
        |it| it.stalled,
        "*",
        "Needs a board that is locked or out of service, and keeps nobody waiting.",
    ),
    (|it| it.limited, "+", "Held back by its user's limit on boards, and keeps nobody waiting."),
    (|it| it.preemptible, "p", "Preemptible. It comes after all others."),
];

pub fn run(socket: &Path, json: bool) -> Result<(), Failure> {
    let queue: Vec<Waiter> = ask::read(socket, &Request::Queue {})?;
    if json {
        return ask::print_json(&queue);
    }
    if queue.is_empty() {
        return ask::print("Nobody is waiting.\n");
    }
    let mut text =
        row(["PLACE", "USER", "PID", "FOR", "WANTS", "TIME", "COMMAND"].map(String::from));
    for waiter in &queue {
        let among = waiter.among.as_ref().map(|among| format!(" of {}", Index::list(among)));
        let mark =
            MARKS.iter().find(|(applies, ..)| applies(waiter)).map_or("", |(_, mark, _)| mark);
        text += &row([
            waiter.place.to_string(),
            waiter.user.clone(),
            if waiter.pid == 0 { "-".into() } else { waiter.pid.to_string() },
            brief(waiter.waited_seconds),
            fit(&format!("{}{}", formats::shares::wanted(waiter), among.unwrap_or_default()), 17)
                + mark,
            waiter.time_seconds.map_or("-".into(), brief),
            waiter.job.filter(|_| waiter.pid == 0).map(|id| format!("{id} ")).unwrap_or_default()
                + &waiter.command,
        ]);
    }
    for (_, mark, meaning) in MARKS.iter().filter(|(applies, ..)| queue.iter().any(applies)) {
        text += &format!("{mark} {meaning}\n");
    }
    for (place, reason) in
        queue.iter().filter_map(|it| Some((it.place, it.reason.as_ref()?))).take(MAX_REASONS)
    {
        text += &table::wrap(&format!("Number {place}: {reason}"), 80);
    }
    if queue.len() > MAX_REASONS {
        text +=
            "'gpulock jobs ID' has a later job's reason and start, and '--json' has them all.\n";
    }
    ask::print(&text)
}

fn row(cells: [String; 7]) -> String {
    table::row([Right(5), Left(12), Right(7), Right(6), Left(18), Right(6), Left(20)], cells)
}
