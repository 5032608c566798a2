//! What a login is told, and a caller who finds the machine full.

use common::protocol::Welcome;
use common::status::{Board, State};

use crate::ledger::Uuid;
use crate::view::View;

/// Beyond this many boards, a message only counts the rest.
const MOST_LISTED: usize = 16;

/// `boards` is the login's one board, or empty.
pub fn welcome(view: View<'_>, boards: &[Uuid]) -> Welcome {
    let news = match boards.first().and_then(|uuid| view.board_by_uuid(uuid)) {
        Some(board) => {
            let name = board.facts().and_then(|facts| facts.name.as_deref());
            let name = name.map(|name| format!(" ({})", name.trim_end_matches(" (simulated)")));
            let shared = if board.holds().len() > 1 { ", shared with your other work" } else { "" };
            format!(
                "GPU {}{} is yours until you log out{shared}.",
                board.index,
                name.unwrap_or_default()
            )
        }
        None if view.machine.is_starting(view.calendar.now) => {
            "the driver is still starting, so this login has no GPU. `gpulock run -- COMMAND` \
             waits for one."
                .into()
        }
        None => format!(
            "no GPU is free ({}), so programs will use the CPU. `gpulock run -- COMMAND` waits \
             for one.",
            holders(view)
        ),
    };
    export(view, boards, &news)
}

/// For a login that is kept from a board by something other than a full machine.
pub fn refused(view: View<'_>, why: &str) -> Welcome {
    export(view, &[], &format!("this login has no GPU. {why}"))
}

fn export(view: View<'_>, boards: &[Uuid], news: &str) -> Welcome {
    let prefix = if view.simulated { "gpulock (simulated boards)" } else { "gpulock" };
    Welcome::Export { devices: view.devices(boards), message: format!("{prefix}: {news}") }
}

/// Who has each board, as in `0 alice, 1 bob, 2 lost`.
pub fn holders(view: View<'_>) -> String {
    let describe = |board: Board| {
        let users = board.processes.into_iter().flatten().filter(|process| !process.ignored);
        let user = board.owner.or(board.script_lock).or(users.filter_map(|p| p.user).next());
        match (board.state, user, board.kept_for) {
            (State::Held | State::Lingering | State::Busy, Some(user), _) => {
                format!("{} {user}", board.index)
            }
            (_, _, Some(waiter)) => format!("{} kept for {waiter}", board.index),
            (state, ..) => format!("{} {state}", board.index),
        }
    };
    let mut holders: Vec<String> = view
        .board_statuses()
        .into_iter()
        .filter(|board| board.readings.mig != Some(true) || board.lock)
        .map(describe)
        .collect();
    if holders.len() > MOST_LISTED {
        let more = holders.drain(MOST_LISTED..).count();
        holders.push(format!("{more} more"));
    }
    holders.join(", ")
}
