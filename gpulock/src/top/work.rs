//! `top`'s view of who waits and why, and of the jobs' progress.

use common::jobs::Job;
use common::status::Status;
use formats::work::{self, Progress, Waiting};
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::text::wrapped;

const BAR: usize = 10;

pub fn lines(status: &Status, jobs: &[Job], ended: &[Job], width: usize) -> Vec<Line<'static>> {
    let mut lines = vec![Line::from(format!("Queue: {}", work::waiting(status))).bold()];
    for Waiting { place, user, command, requests, wants, waited, why, until } in work::queue(status)
    {
        let more = if requests > 1 { format!(" ×{requests}") } else { String::new() };
        lines.extend(wrapped(
            &format!("{place}. {user} {command}{more}: {wants}; waited {waited}, {until}"),
            0,
            width,
        ));
        lines.extend(wrapped(&why, 3, width).map(Stylize::dim));
    }
    let jobs = work::jobs(status, jobs, ended);
    lines.extend([Line::default(), Line::from(format!("Jobs: {}", jobs.len())).bold()]);
    for Progress { id, user, name, state, done } in jobs {
        let filled = done.map(|done| (done * BAR as f64) as usize);
        let bar = filled.map(|it| format!(" [{}{}]", "━".repeat(it), "·".repeat(BAR - it)));
        lines.extend(wrapped(
            &format!("{id} {user} {name}{}: {state}", bar.unwrap_or_default()),
            0,
            width,
        ));
    }
    lines.extend([Line::default(), Line::from("Host").bold()]);
    lines.extend(formats::host::notes(status).iter().flat_map(|note| wrapped(note, 0, width)));
    lines
}
