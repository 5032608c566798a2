//! What a login is told.

use std::path::Path;

use common::protocol::Welcome;
use common::status::State;

use crate::view::{BoardView, View};

/// Beyond this many boards, the message only counts the rest.
const MOST_LISTED: usize = 16;

fn prefix(view: View<'_>) -> &'static str {
    if view.simulated { "gpulock (simulated boards)" } else { "gpulock" }
}

pub fn assigned(board: BoardView<'_>, uuid: &str) -> Welcome {
    let index = board.index;
    let devices = if board.view.exports_uuids() { uuid.to_owned() } else { index.to_string() };
    let name = board.facts().and_then(|facts| facts.name.as_deref());
    let name = name.map_or(String::new(), |n| format!(" ({})", n.trim_end_matches(" (simulated)")));
    let shared = if board.holds().len() > 1 { ", shared with your other work" } else { "" };
    let message =
        format!("{}: GPU {index}{name} is yours until you log out{shared}.", prefix(board.view));
    Welcome::Export { devices, message }
}

pub fn nothing(view: View<'_>, mount: &Path) -> Welcome {
    if view.machine.is_starting(view.calendar.now) {
        let message = format!(
            "{}: the driver is still starting, so this login has no GPU. Log in again in a moment.",
            prefix(view)
        );
        return Welcome::Export { devices: String::new(), message };
    }
    let describe = |board: BoardView<'_>| {
        let users = board.processes().unwrap_or_default().into_iter().filter(|p| !p.ignored);
        let user = board.owner_name().or_else(|| users.filter_map(|process| process.user).next());
        match (board.state(), user) {
            (State::Held | State::Lingering | State::Busy, Some(user)) => {
                format!("{} {user}", board.index)
            }
            (state, _) => format!("{} {state}", board.index),
        }
    };
    let mut holders: Vec<String> = view.boards().map(describe).collect();
    if holders.len() > MOST_LISTED {
        let more = holders.drain(MOST_LISTED..).count();
        holders.push(format!("{more} more"));
    }
    let message = format!(
        "{}: no GPU is free ({}), so programs will use the CPU. To wait for one, `watch cat {}`, \
         and log in again when it lists a board.",
        prefix(view),
        holders.join(", "),
        mount.join("free").display(),
    );
    Welcome::Export { devices: String::new(), message }
}
