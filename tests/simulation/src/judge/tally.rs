//! What has been played, so that a run which judges nothing is plain to see.

use std::collections::BTreeMap;
use std::fmt;

use common::status::{BoardStatus, Hold, Status, Waiter};

#[derive(Default)]
pub struct Tally {
    pub commands: u64,
    counts: BTreeMap<String, u64>,
}

impl Tally {
    pub fn count(&mut self, what: &str) {
        *self.counts.entry(what.into()).or_default() += 1;
    }

    pub fn add(&mut self, other: Tally) {
        self.commands += other.commands;
        other
            .counts
            .into_iter()
            .for_each(|(what, count)| *self.counts.entry(what).or_default() += count);
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.counts.iter().try_for_each(|(what, count)| writeln!(f, "{count:12} {what}"))?;
        writeln!(f, "{:12} commands in all", self.commands)
    }
}

/// Returns the boards and the queue in one line, for a trace.
pub fn summary(status: &Status) -> String {
    let hold = |it: &Hold| {
        let (program, mark) =
            (it.program.as_deref().unwrap_or("booking"), if it.borrowed { "~" } else { "" });
        format!(
            " {}:{mark}{program}{}",
            it.user,
            it.share.map(|it| format!("/{it}")).unwrap_or_default()
        )
    };
    let board = |it: &BoardStatus| {
        let who = it.kept_for.as_ref().or(it.owner.as_ref()).map_or("", |it| it);
        format!(
            "[{} {} {who}{}{}] ",
            it.index,
            it.state,
            String::from_iter(it.holds.iter().map(hold)),
            String::from_iter(it.processes.iter().flatten().map(|it| format!(" @{}", it.pid)))
        )
    };
    let waiter = |it: &Waiter| {
        let marks =
            [(it.stalled, '*'), (it.limited, '+'), (it.stopped, 'z'), (it.preemptible, 'p')];
        let marks =
            String::from_iter(marks.into_iter().filter_map(|(is, mark)| is.then_some(mark)));
        let name =
            it.job.filter(|_| it.pid == 0).map_or(it.pid.to_string(), |job| format!("task{job}"));
        let share = it.share.map(|it| format!("/{it}")).unwrap_or_default();
        let time = it.time_seconds.map(|it| format!("~{it}")).unwrap_or_default();
        format!(" {}:{name}x{}{share}{time}{marks}", it.user, it.count)
    };
    let queue = String::from_iter(status.queue.iter().map(waiter));
    let head = status.reservation.as_ref().map(|it| {
        format!(
            " | {} reserves {:?}",
            it.user,
            it.boards.iter().map(|it| it.board).collect::<Vec<_>>()
        )
    });
    format!(
        "{}|{queue}{}",
        String::from_iter(status.boards.iter().map(board)),
        head.unwrap_or_default()
    )
}
