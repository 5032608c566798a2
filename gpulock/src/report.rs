//! `gpulock report`.

use std::io;
use std::path::Path;

use common::protocol::Request;
use common::report::{By, Figures, Query, Report};
use formats::table::Column::{Left, Right};

use crate::args::{self, Grouping};
use crate::ask;
use crate::failure::{Failure, say};

const COLUMNS: [&str; 7] = [
    "held_hours",
    "used_hours",
    "mean_utilization",
    "energy_kwh",
    "waiting_hours",
    "unheld_hours",
    "idle_hours",
];

pub fn run(socket: &Path, options: args::Report) -> Result<(), Failure> {
    let (by, heading) = match options.by {
        Grouping::User => (By::User, "user"),
        Grouping::Board => (By::Board, "board"),
        Grouping::Day => (By::Day, "day"),
    };
    let report: Report = ask::change(
        socket,
        &Request::Report(Query { since: options.since, until: options.until, by }),
    )?;
    report.warning.iter().for_each(|warning| say(&format!("{warning}.")));
    match (options.format.json, options.csv) {
        (true, _) => ask::print_json(&report),
        (_, true) => ask::print(&csv(&report, heading)?),
        _ => ask::print(&table(&report, heading)),
    }
}

fn numbers(it: Figures) -> [Option<f64>; 7] {
    [
        Some(it.held_hours),
        Some(it.used_hours),
        it.mean_utilization,
        Some(it.energy_kwh),
        Some(it.waiting_hours),
        Some(it.unheld_hours),
        Some(it.idle_hours),
    ]
}

fn table(report: &Report, heading: &str) -> String {
    let line = |name: &str, [held, used, load, energy, waited, unheld, idle]: [String; 7]| {
        let columns =
            [Left(16), Right(9), Right(9), Right(4), Right(9), Right(9), Right(9), Right(8)];
        formats::table::row(columns, [name.into(), held, used, load, energy, waited, unheld, idle])
    };
    let figures = |name: &str, figures: Figures| {
        let mut cells =
            numbers(figures).map(|number| number.map_or("-".into(), |it| format!("{it:.2}")));
        cells[2] = figures.mean_utilization.map_or("-".into(), |percent| format!("{percent:.0}%"));
        line(name, cells)
    };
    let simulated = if report.simulated { "  SIMULATED BOARDS" } else { "" };
    let mut text = format!(
        "{}{simulated}  {} to {}\n",
        report.host,
        formats::moment::in_words(&report.since),
        formats::moment::in_words(&report.until)
    );
    text += &line(
        &heading.to_uppercase(),
        ["HELD h", "USED h", "LOAD", "kWh", "WAITED h", "UNHELD h", "IDLE h"].map(String::from),
    );
    let nameless = if report.by == By::User { "(nobody)" } else { "(queue)" };
    text.extend(
        report.rows.iter().map(|row| figures(row.name.as_deref().unwrap_or(nameless), row.figures)),
    );
    text + &figures("(total)", report.total)
}

/// Returns a name that a spreadsheet takes as text. It would run a cell that begins with `=`, `+`,
/// `-` or `@` as a formula, unless a `'` comes first.
fn as_text(name: &str) -> String {
    let formula = name.trim_start().starts_with(['=', '+', '-', '@']);
    // In some locales a spreadsheet begins a new cell at a semicolon, quoted or not.
    format!("{}{}", if formula { "'" } else { "" }, name.replace(';', "\\x3b"))
}

fn csv(report: &Report, heading: &str) -> io::Result<String> {
    let mut rows = csv::Writer::from_writer(Vec::new());
    let uuid = (report.by == By::Board).then_some("uuid");
    rows.write_record([heading].into_iter().chain(uuid).chain(COLUMNS))?;
    for row in &report.rows {
        let names = [&row.name].into_iter().chain(uuid.map(|_| &row.uuid));
        let names = names.map(|name| as_text(name.as_deref().unwrap_or_default()));
        rows.write_record(names.chain(
            numbers(row.figures).map(|it| it.map_or(String::new(), |it| format!("{it:.4}"))),
        ))?;
    }
    Ok(String::from_utf8_lossy(&rows.into_inner().map_err(|error| error.into_error())?).into())
}
