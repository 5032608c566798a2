//! The notes under the status table that give each hold's kind and its end.

use common::duration::brief;
use common::status::{BoardStatus, Hold, HoldKind, Status};
use common::text::escape;
use common::{Index, size};

use crate::timeline::seconds_until;

/// Returns a line for each board that has holds. Boards whose holds read the same share a line.
pub fn notes(status: &Status) -> Vec<String> {
    let mut lines: Vec<(Vec<Index>, String)> = Vec::new();
    for board in &status.boards {
        let text = describe(board, status);
        if text.is_empty() {
            continue;
        }
        match lines.iter_mut().find(|(_, other)| *other == text) {
            Some((boards, _)) => boards.push(board.index),
            None => lines.push((vec![board.index], text)),
        }
    }
    lines.iter().map(|(boards, text)| format!("GPU {}: {text}.", Index::list(boards))).collect()
}

/// Describes a board's holds. Those that read the same, as a user's logins do, are described once.
fn describe(board: &BoardStatus, status: &Status) -> String {
    let mut parts = Vec::new();
    // A shared board can have dozens of logins, and the note on its shares names their users.
    let is_plain_login =
        |hold: &Hold| board.is_shared() && hold.kind == HoldKind::Login && !hold.borrowed;
    for hold in board.holds.iter().filter(|hold| !is_plain_login(hold)) {
        let is_owners = board.owner.as_ref() == Some(&hold.user);
        let whose = if is_owners { String::new() } else { format!("{}'s ", hold.user) };
        let borrowed = match (hold.borrowed, hold.kind) {
            (false, _) => "",
            (true, HoldKind::Login) => "borrowed ",
            (true, _) => "preemptible ",
        };
        let share = hold.share.map(|it| format!(" of {}", size::exact(it))).unwrap_or_default();
        let part = format!("{whose}{borrowed}{} hold{share}, {}", hold.kind, end(hold, status));
        if !parts.contains(&part) {
            parts.push(part);
        }
    }
    parts.join("; ")
}

fn end(hold: &Hold, status: &Status) -> String {
    let left = hold.until.as_deref().and_then(|until| seconds_until(status, until)).map(brief);
    let event = match (hold.kind, hold.pid, &hold.program) {
        (HoldKind::Timed, ..) => return format!("ends in {}", left.as_deref().unwrap_or("N/A")),
        (HoldKind::Login, ..) => "logout".into(),
        (HoldKind::Terminal, ..) => "its terminal closes".into(),
        (HoldKind::Hog, ..) => "it is unlocked".into(),
        (HoldKind::Slurm, _, job) => {
            format!("{} ends", escape(job.as_deref().unwrap_or("its job")))
        }
        (HoldKind::Process, _, name) if hold.exited => {
            let job = hold.job.map(|id| format!("job {id}")).or(name.as_ref().map(escape));
            format!("what {} has left running exits", job.as_deref().unwrap_or("its job"))
        }
        (HoldKind::Process, Some(pid), Some(name)) => format!("{} (pid {pid}) exits", escape(name)),
        (HoldKind::Process, Some(pid), None) => format!("pid {pid} exits"),
        (HoldKind::Process, None, Some(name)) => {
            format!("{}, which is starting, exits", escape(name))
        }
        (HoldKind::Process, None, None) => "its processes exit".into(),
    };
    match left {
        Some(left) => format!("until {event}, {left} more at most"),
        None => format!("until {event}"),
    }
}
