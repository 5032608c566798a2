//! What a login is told, and a caller who finds the machine full.

use common::protocol::Welcome;
use common::status::State;

use crate::ledger::Uuid;
use crate::view::{BoardView, View};

/// Beyond this many boards, a message only counts the rest.
const MOST_LISTED: usize = 16;

/// `boards` is the login's one board, or empty.
pub fn welcome(view: View<'_>, boards: &[Uuid]) -> Welcome {
    let news = match boards.first().and_then(|uuid| view.board_by_uuid(uuid)) {
        Some(board) => {
            let name = board.facts().and_then(|facts| facts.name.as_deref());
            let name = name.map(|name| format!(" ({})", name.trim_end_matches(" (simulated)")));
            let shared = if board.hold_count() > 1 { ", shared with your other work" } else { "" };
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
    let kept = view.machine.ledger.kept(view.calendar.now);
    let describe = |board: BoardView<'_>| {
        let processes =
            board.sample().into_iter().flat_map(|sample| sample.processes.iter().flatten());
        let mut users =
            processes.filter(|process| !process.ignored).filter_map(|process| process.uid);
        let user = board.owner().or(board.script_lock()).or(users.next());
        let kept = kept
            .as_ref()
            .filter(|kept| board.slot.uuid().is_some_and(|id| kept.boards.contains(id)));
        match (board.state(), user, kept) {
            (State::Held | State::Lingering | State::Busy, Some(uid), _) => {
                format!("{} {}", board.index, view.names.user(uid))
            }
            (State::Free, _, Some(kept)) => {
                format!("{} kept for {}", board.index, view.names.user(kept.uid))
            }
            (State::Free, ..) if board.is_unanswered() => format!("{} not answering", board.index),
            (state, ..) => format!("{} {state}", board.index),
        }
    };
    let split =
        |board: &BoardView<'_>| board.sample().is_some_and(|it| it.readings.mig == Some(true));
    let mut boards = view.boards().filter(|board| !split(board) || board.owner().is_some());
    let mut holders: Vec<String> = boards.by_ref().take(MOST_LISTED).map(describe).collect();
    holders
        .extend(Some(boards.count()).filter(|more| *more > 0).map(|more| format!("{more} more")));
    holders.join(", ")
}
