//! The files that are more than one value.

use common::Index;
use common::jobs::Job;
use common::schedule::Booking;
use common::status::{Share, Status, Waiter, or_na};
use ledger::{BoardView, View};
use serde::Serialize;

const NOT_AVAILABLE: &str = "N/A\n";

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("a status has only string keys") + "\n"
}

pub fn indexes(indexes: &[Index]) -> String {
    Index::list(indexes) + "\n"
}

pub fn holds(board: BoardView<'_>) -> String {
    let lines = board.holds().into_iter().map(|hold| {
        let pid = hold.pid.map(|pid| format!(" pid={pid}")).unwrap_or_default();
        let until = hold.until.map(|until| format!(" until={until}")).unwrap_or_default();
        let share = share_field(hold.share);
        format!("{} {} since={}{pid}{until}{share}\n", hold.kind, word(&hold.user), hold.since)
    });
    lines.collect()
}

fn share_field(share: Option<u64>) -> String {
    share.map(|size| format!(" share={size}")).unwrap_or_default()
}

pub fn shares(board: BoardView<'_>) -> String {
    let line = |Share { user, held, used, .. }| format!("{} {held} {}\n", word(&user), or_na(used));
    board.shares().into_iter().map(line).collect()
}

pub fn queue(status: &Status) -> String {
    let lines = status.queue.iter().map(|waiter| {
        let Waiter { place, user, pid, since, count, command, .. } = waiter;
        let among = waiter.among.as_ref().map(|among| format!(" among={}", Index::list(among)));
        let (user, among) = (word(user), among.unwrap_or_default() + &share_field(waiter.share));
        format!("{place} {user} since={since} pid={pid} count={count}{among} {command}\n")
    });
    lines.collect()
}

pub fn jobs(jobs: Vec<Job>) -> String {
    let line = |Job { id, user, state, since, boards, tasks, name, command, .. }| {
        let counts = tasks.iter().flatten().map(|(state, count)| format!(" {state}={count}"));
        let (user, boards, counts) =
            (word(&user), Index::list(&boards), counts.collect::<String>());
        let (name, command) = (word(&name), command.map(|it| format!(" {it}")).unwrap_or_default());
        format!("{id} {user} {state} since={since} boards={boards}{counts} name={name}{command}\n")
    };
    jobs.into_iter().map(line).collect()
}

/// A drain has `-` for its user, and no end.
pub fn bookings(view: View<'_>) -> String {
    let lines = view.bookings().into_iter().map(|booking| {
        let Booking { id, count, start, .. } = &booking;
        let (user, boards) =
            (word(booking.user.as_deref().unwrap_or("-")), Index::list(&booking.boards));
        let end = booking.end.as_ref().map(|end| format!(" end={end}")).unwrap_or_default();
        let note = booking.note.as_ref().map(|note| format!(" {note}")).unwrap_or_default();
        format!(
            "{id} {user} {} start={start}{end} count={count} boards={boards}{note}\n",
            booking.state.word()
        )
    });
    lines.collect()
}

pub fn supported_clocks(board: BoardView<'_>) -> String {
    match board.facts().map(|facts| &facts.supported_clocks).filter(|table| !table.is_empty()) {
        Some(table) => table.iter().map(|clocks| format!("{clocks}\n")).collect(),
        None => NOT_AVAILABLE.into(),
    }
}

pub fn processes(board: BoardView<'_>) -> String {
    let Some(processes) = board.processes() else { return NOT_AVAILABLE.into() };
    let lines = processes.into_iter().map(|process| {
        let fields = [
            process.pid.to_string(),
            word(&or_na(process.user)),
            or_na(process.memory_used),
            or_na(process.utilization),
            or_na(process.memory_utilization),
            format!(
                "{}{}",
                if process.intruder { "[intruder] " } else { "" },
                or_na(process.command)
            ),
        ];
        fields.join(" ") + "\n"
    });
    lines.collect()
}

pub fn history(board: BoardView<'_>) -> String {
    let rows = board.history().map(|point| {
        let fields = [
            board.view.clock.show(point.time),
            or_na(point.clocks.map(|clocks| clocks.memory)),
            or_na(point.clocks.map(|clocks| clocks.graphics)),
            or_na(point.temperature),
            or_na(point.power),
            or_na(point.utilization),
        ];
        fields.join(",") + "\n"
    });
    let header = "time,memory_clock,graphics_clock,temperature,power,utilization\n".to_owned();
    [header].into_iter().chain(rows).collect()
}

/// Escapes the spaces in a name. Names from Active Directory can have spaces, which would shift the
/// columns after them.
fn word(name: &str) -> String {
    name.replace(' ', "\\x20")
}
