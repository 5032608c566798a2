//! The machine's status for people: `/run/gpus/status` and `gpulock status`.

use crate::duration::brief;
use crate::status::{Board, DriverState, Status, or_na};
use crate::text::shorten;

const WIDTH: usize = 80;
const HEADINGS: [&str; 9] =
    ["GPU", "MODEL", "LOAD", "MEM GiB", "STATE", "OWNER", "FOR", "IDLE", "PROCESSES"];
const RIGHT_ALIGNED: [usize; 5] = [0, 2, 3, 6, 7];
const MODEL: usize = 1;

type Row = [String; HEADINGS.len()];

pub fn render(status: &Status) -> String {
    let mut lines = vec![heading(status)];
    if !status.boards.is_empty() {
        let rows = [HEADINGS.map(String::from)].into_iter().chain(status.boards.iter().map(row));
        lines.extend(align(&rows.collect::<Vec<_>>()));
    }
    for board in &status.boards {
        // Without a driver the heading has given the reason for all of them.
        if let (Some(reason), DriverState::Ready) = (&board.reason, status.driver.state) {
            lines.push(format!("GPU {} is {}: {reason}.", board.index, board.state));
        }
    }
    lines.extend(status.warnings.iter().map(|warning| format!("Warning: {warning}.")));
    lines.join("\n") + "\n"
}

fn heading(status: &Status) -> String {
    let simulated = if status.simulated { "  SIMULATED BOARDS" } else { "" };
    let driver = &status.driver;
    let summary = match (driver.state, &driver.error) {
        (DriverState::Ready, _) => {
            let (free, all) = (status.free.len(), status.boards.len());
            format!("  driver {}  {free} of {all} free", or_na(driver.version.as_ref()))
        }
        (DriverState::Paused, _) => "\nPaused: `gpulock resume` takes up the driver again.".into(),
        (_, Some(error)) => format!("\nNo driver: {error}. gpufs keeps trying."),
        (_, None) => "\nThe driver is starting.".to_owned(),
    };
    format!("{}{simulated}{summary}", status.host)
}

fn row(board: &Board) -> Row {
    let readings = &board.readings;
    let gib = |mib: u64| mib as f64 / 1024.0;
    let memory = readings.memory_used.zip(readings.memory_total);
    let model = or_na(board.name.as_ref());
    let model = model.trim_start_matches("NVIDIA ").trim_start_matches("GeForce ");
    let span = |seconds: Option<u64>| seconds.map_or("-".to_owned(), brief);
    [
        board.index.to_string(),
        model.trim_end_matches(" (simulated)").to_owned(),
        or_na(readings.utilization.map(|percent| format!("{percent}%"))),
        or_na(memory.map(|(used, total)| format!("{:.1}/{:.0}", gib(used), gib(total)))),
        board.state.to_string(),
        shorten(board.owner.as_deref().unwrap_or("-"), 12),
        span(board.owned_seconds),
        span(board.idle_seconds),
        processes(board),
    ]
}

/// Names each process, and its user where that is not the board's owner.
fn processes(board: &Board) -> String {
    let listed = board.processes.iter().flatten().filter(|process| !process.ignored);
    let names = listed.map(|process| {
        let name = process.name.clone().unwrap_or_else(|| format!("pid {}", process.pid));
        match &process.user {
            Some(user) if process.uid != board.owner_uid => format!("{user}:{name}"),
            _ => name,
        }
    });
    names.collect::<Vec<_>>().join(" ")
}

fn align(rows: &[Row]) -> Vec<String> {
    const LAST: usize = HEADINGS.len() - 1;
    let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let mut widths: [usize; HEADINGS.len()] = std::array::from_fn(|i| widest(i).unwrap_or(0));
    // The model's name and the processes share what the other columns leave.
    let fixed = widths.iter().sum::<usize>() - widths[MODEL] - widths[LAST] + LAST;
    let spare = WIDTH.saturating_sub(fixed);
    widths[MODEL] = widths[MODEL].min(spare.saturating_sub(widths[LAST]).max(spare / 2));
    widths[LAST] = spare - widths[MODEL];
    let line = |row: &Row| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            let cell = shorten(cell, width);
            if RIGHT_ALIGNED.contains(&column) {
                format!("{cell:>width$}")
            } else {
                format!("{cell:<width$}")
            }
        });
        cells.collect::<Vec<_>>().join(" ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
