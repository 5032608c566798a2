//! `top`'s view of each board's time to come.

use common::outlook::Outlook;
use common::status::Status;
use formats::timeline::{self, Kind, Row};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};

use super::text::wrapped;

/// Each kind has a sign of its own, so that they stay apart without colours.
fn sign(kind: Kind, has_end: bool) -> Span<'static> {
    match kind {
        Kind::Held if has_end => "█".fg(Color::Cyan),
        Kind::Held => "░".fg(Color::Cyan),
        Kind::Reserved => "R".fg(Color::Yellow),
        Kind::Planned => "▒".fg(Color::Yellow),
        Kind::Booked => "B".bold(),
        Kind::Closed => "x".fg(Color::Red),
    }
}

pub fn lines(status: &Status, outlook: &Outlook, width: usize) -> Vec<Line<'static>> {
    let timeline = timeline::of(status, outlook);
    let label =
        timeline.rows.iter().map(|row| row.index.to_string().len()).max().unwrap_or(0).max(3) + 1;
    let quarter = (width.saturating_sub(label) / 4).max(1);
    let cell = |row: &Row, at: usize| {
        let [from, to] = [at, at + 1].map(|at| timeline.seconds * at as u64 / (4 * quarter) as u64);
        let mut spans =
            row.spans.iter().filter(|it| it.from < to && it.to.is_none_or(|end| end > from));
        // What is planned is drawn over a hold that has no known end, and under one that has.
        let span = spans
            .clone()
            .find(|it| it.kind == Kind::Held && it.to.is_some())
            .or_else(|| spans.next_back());
        span.map_or("·".dark_gray(), |it| sign(it.kind, it.to.is_some()))
    };
    let axis: String = timeline.ticks[..4].iter().map(|tick| format!("{tick:quarter$}")).collect();
    let mut lines = vec![Line::from(format!("{:label$}{axis}", "GPU")).bold()];
    for row in &timeline.rows {
        let cells = (0..4 * quarter).map(|at| cell(row, at));
        lines.push(
            [format!("{:label$}", row.index.to_string()).bold()].into_iter().chain(cells).collect(),
        );
        let words = row
            .spans
            .iter()
            .map(|it| format!("{} {}", sign(it.kind, it.to.is_some()).content, it.words));
        lines.extend(wrapped(&Vec::from_iter(words).join("  "), label, width));
    }
    lines
}
