//! The machine's status for people: `/run/gpus/status` and `gpulock status`.

use std::collections::{BTreeMap, BTreeSet};

use common::Index;
use common::duration::brief;
use common::status::{BoardStatus, DriverState, Mode, State, Status, or_na};

use crate::table::{self, Column};
use crate::{holds, host, schedule, shares};

const WIDTH: usize = 80;
const HEADINGS: [&str; 9] =
    ["GPU", "MODEL", "LOAD", "MEM GiB", "STATE", "OWNER", "FOR", "IDLE", "PROCESSES"];
const RIGHT_ALIGNED: [usize; 5] = [0, 2, 3, 6, 7];
const MODEL: usize = 1;
const STATE: usize = 4;
const OWNER: usize = 5;

type Row = [String; HEADINGS.len()];

/// Returns the heading, the table of boards and the notes. `colour` adds a terminal's colour codes.
pub fn render(status: &Status, colour: bool) -> String {
    let mut text: String = heading(status).lines().map(|line| table::wrap(line, WIDTH)).collect();
    if !status.boards.is_empty() {
        let rows = [HEADINGS.map(String::from)].into_iter().chain(status.boards.iter().map(row));
        let rows: Vec<Row> = rows.collect();
        let columns = columns(&rows);
        for row in &rows {
            let styles = std::array::from_fn(|column| style(row, column).filter(|_| colour));
            text += &table::styled_row(columns, row.each_ref(), styles);
        }
    }
    let notes = holds::notes(status).into_iter().chain(shares::notes(status)).chain(notes(status));
    let notes = notes.chain(host::notes(status));
    text.extend(notes.map(|note| table::wrap(&note, WIDTH)));
    text
}

/// Returns sentences on what the table's columns cannot say.
pub fn notes(status: &Status) -> Vec<String> {
    let mut notes = Vec::new();
    for board in &status.boards {
        let index = board.index;
        // Without a driver the heading has given the reason for all the boards.
        let reason = board.reason.as_ref().filter(|_| status.driver.state == DriverState::Ready);
        let shown_in_parts =
            |other: &BoardStatus| other.index.is_instance() && other.index.whole() == index;
        let reason =
            reason.filter(|_| !is_split(board) || !status.boards.iter().any(shown_in_parts));
        let state = if board.state == State::Free {
            "not given out".into()
        } else {
            board.state.to_string()
        };
        let cure =
            board.readings.recovery.map(|action| format!(" To mend it, {}.", action.cure(index)));
        // The note on an instance's board already says how to recover it.
        let reason = reason.filter(|_| cure.is_none() || !index.is_instance());
        // One note does for all the boards of a drain.
        let alike = status.boards.iter().filter(|it| board.drained && it.reason == board.reason);
        let alike: Vec<Index> = alike.map(|it| it.index).collect();
        let reason = reason.filter(|_| alike.first().is_none_or(|first| *first == index));
        let boards = if alike.is_empty() { index.to_string() } else { Index::list(&alike) };
        notes.extend(reason.map(|reason| {
            format!("GPU {boards} is {state}: {reason}.{}", cure.unwrap_or_default())
        }));
        let is_listed = status.reservation.as_ref().is_some_and(|it| it.boards.contains(&index));
        let kept = board.kept_for.iter().filter(|_| !is_listed);
        notes.extend(kept.map(|user| format!("GPU {index} is kept for {user}.")));
        let locked = |user| format!("GPU {index} is locked by {user}, with an old script.");
        notes.extend(board.script_lock.iter().filter(|_| board.state != State::Busy).map(locked));
        let intruders = board.processes.iter().flatten().filter(|process| process.intruder);
        let users: BTreeSet<&str> =
            intruders.filter_map(|process| process.user.as_deref()).collect();
        if !users.is_empty() {
            let (users, owner) = (Vec::from_iter(users).join(", "), or_na(board.owner.as_ref()));
            notes.push(format!("! GPU {index} belongs to {owner}, and is being used by {users}."));
        }
    }
    notes.extend(shares::excesses(status));
    notes.extend(schedule::notes(status));
    let mut waiting = BTreeMap::<&str, usize>::new();
    status.queue.iter().for_each(|waiter| *waiting.entry(&waiter.user).or_default() += 1);
    if !waiting.is_empty() {
        let users: Vec<_> = waiting.iter().map(|(user, count)| format!("{user} {count}")).collect();
        notes.push(format!("Waiting: {}. See 'gpulock queue'.", users.join(", ")));
    }
    let placed = status.queue.iter().filter(|waiter| waiter.pid == 0).count() as u64;
    if let more @ 1.. = status.submitted.waiting.saturating_sub(placed) {
        notes.push(format!(
            "Submitted tasks that have no place in the queue yet: {more}. See 'gpulock jobs --all'."
        ));
    }
    notes.extend(status.warnings.iter().map(|warning| format!("Warning: {warning}.")));
    notes
}

/// Returns the SGR code of a cell.
fn style(row: &Row, column: usize) -> Option<u8> {
    match (column, row[STATE].as_str()) {
        (_, "STATE") | (STATE, "split") => Some(2),
        (STATE, "free") => Some(32),
        (STATE, "held" | "shared") => Some(36),
        (STATE, "lingering" | "busy" | "kept" | "booked" | "Slurm's") => Some(33),
        (STATE, _) => Some(31),
        (OWNER, _) => Some(1),
        _ => None,
    }
}

pub fn heading(status: &Status) -> String {
    let simulated = if status.simulated { "  SIMULATED BOARDS" } else { "" };
    let driver = &status.driver;
    let summary = match (driver.state, &driver.error) {
        (DriverState::Ready, _) => {
            let whole_or_part = |board: &&BoardStatus| board.readings.mig != Some(true);
            let (free, all) =
                (status.free.len(), status.boards.iter().filter(whole_or_part).count());
            let deny = if status.enforcement == Mode::Deny { "  deny mode" } else { "" };
            format!("  driver {}  {free} of {all} free{deny}", or_na(driver.version.as_ref()))
        }
        (DriverState::Paused, _) => "\nPaused: 'gpulock resume' takes up the driver again.".into(),
        (_, Some(error)) => format!("\nNo driver: {error}. gpufs keeps trying."),
        (_, None) => "\nThe driver is starting.".to_owned(),
    };
    format!("{}{simulated}{summary}", status.host)
}

/// Returns whether the board is in MIG mode, and neither blocked nor in need of recovery.
fn is_split(board: &BoardStatus) -> bool {
    board.readings.mig == Some(true) && !board.blocked && board.readings.recovery.is_none()
}

/// Returns a board's name without the words that every board's name has.
pub fn model(name: &str) -> &str {
    let name = name.trim_start_matches("NVIDIA ").trim_start_matches("GeForce ");
    // An instance is listed beneath its board, whose name it repeats.
    name.find("MIG ").map_or(name, |at| &name[at..]).trim_end_matches(" (simulated)")
}

/// Lists boards for reading, with a run of three or more as `4–9`.
pub fn in_runs(indexes: &[Index]) -> String {
    let follows = |one: &Index, next: &Index| !one.is_instance() && *next == (one.board + 1).into();
    let run = |run: &[Index]| match run {
        [first, _, .., last] => format!("{first}–{last}"),
        few => Index::list(few),
    };
    Vec::from_iter(indexes.chunk_by(follows).map(run)).join(", ")
}

/// Returns the state as people see it, which can also be `kept`, `booked`, `drained`, `split` or `Slurm's`.
pub fn state(board: &BoardStatus) -> String {
    match board.kept_for {
        Some(_) => "kept".into(),
        None if is_split(board) => "split".into(),
        None if board.drained && board.state == State::Blocked => "drained".into(),
        None if board.slurm && board.state == State::Free => "Slurm's".into(),
        None if board.booking.is_some() && board.state == State::Free => "booked".into(),
        None => board.state.to_string(),
    }
}

fn row(board: &BoardStatus) -> Row {
    let readings = &board.readings;
    let gib = |mib: u64| mib as f64 / 1024.0;
    let memory = readings.memory_used.zip(readings.memory_total);
    let span = |seconds: Option<u64>| seconds.map_or("-".to_owned(), brief);
    [
        board.index.to_string(),
        model(&or_na(board.name.as_ref())).to_owned(),
        or_na(readings.utilization.map(|percent| format!("{percent}%"))),
        or_na(memory.map(|(used, total)| format!("{:.1}/{:.0}", gib(used), gib(total)))),
        state(board),
        table::fit(shares::owners(board).as_deref().unwrap_or("-"), 12),
        span(board.owned_seconds),
        span(board.idle_seconds),
        processes(board),
    ]
}

/// Names each process, and its user where that is not the board's owner.
pub fn processes(board: &BoardStatus) -> String {
    let listed =
        board.processes.iter().flatten().filter(|process| !process.ignored && !is_split(board));
    let names = listed.map(|process| {
        let name = process.name.clone().unwrap_or_else(|| format!("pid {}", process.pid));
        match &process.user {
            Some(user) if process.intruder => format!("!{user}:{name}"),
            Some(user) if process.uid != board.owner_uid => format!("{user}:{name}"),
            _ => name,
        }
    });
    names.collect::<Vec<_>>().join(" ")
}

fn columns(rows: &[Row]) -> [Column; HEADINGS.len()] {
    const LAST: usize = HEADINGS.len() - 1;
    let widest = |column: usize| rows.iter().map(|row| table::width(&row[column])).max();
    let mut widths: [usize; HEADINGS.len()] = std::array::from_fn(|i| widest(i).unwrap_or(0));
    // The model's name and the processes share what the other columns leave.
    let fixed = widths.iter().sum::<usize>() - widths[MODEL] - widths[LAST] + LAST;
    let spare = WIDTH.saturating_sub(fixed);
    widths[MODEL] = widths[MODEL].min(spare.saturating_sub(widths[LAST]).max(spare / 2));
    widths[LAST] = spare - widths[MODEL];
    let column = |at| if RIGHT_ALIGNED.contains(&at) { Column::Right } else { Column::Left };
    std::array::from_fn(|at| column(at)(widths[at]))
}
