//! Shares in words: the notes under the status table, and the cells that name them.

use common::size;
use common::status::{BoardStatus, OnExcess, Share, Status, Waiter, or_na};

/// Returns the board's owner or, if it has several, how many.
pub fn owners(board: &BoardStatus) -> Option<String> {
    match board.shares.len() {
        count @ 2.. if board.is_shared() => Some(format!("{count} users")),
        _ => board.owner.clone(),
    }
}

/// Returns how many boards a waiter wants, and how much of each: `2` or `2x8G`.
pub fn wanted(waiter: &Waiter) -> String {
    let share = waiter.share.map(|size| format!("x{}", size::exact(size)));
    format!("{}{}", waiter.count, share.unwrap_or_default())
}

/// Returns a line for each shared board, and one on what holds users to their shares.
pub fn notes(status: &Status) -> Vec<String> {
    let describe = |share: &Share| {
        let used = or_na(share.used.map(size::at_least));
        format!("{} {used}/{}", share.user, size::exact(share.held))
    };
    let of_board = |board: &BoardStatus| {
        let (room, users) = (board.room?, Vec::from_iter(board.shares.iter().map(describe)));
        Some(format!(
            "GPU {} is shared, and has {} left: {}.",
            board.index,
            size::at_most(room),
            users.join(", ")
        ))
    };
    let lingering =
        status.boards.iter().filter(|board| !board.lingering_users.is_empty()).map(|board| {
            let (part, users) =
                (if board.is_shared() { "Part of " } else { "" }, board.lingering_users.join(", "));
            format!(
                "{part}GPU {} lingers for what ended holds have left running: {users}.",
                board.index
            )
        });
    status.boards.iter().filter_map(of_board).chain(lingering).chain(in_force(status)).collect()
}

fn in_force(status: &Status) -> Option<String> {
    let shares = status.boards.iter().filter(|it| it.is_shared()).flat_map(|it| &it.shares);
    let (all, limited) = (shares.clone().count(), shares.filter(|share| share.limited).count());
    let watched = match status.on_excess {
        OnExcess::Stop => "a user who goes over is warned, and then the excess is stopped",
        _ if status.protects_shares => "a job that takes what is promised to another is stopped",
        _ => "a user who goes over is warned, and nothing is stopped",
    };
    Some(match limited {
        _ if all == 0 => return None,
        0 => format!("Shares are watched: {watched}."),
        _ if limited == all => {
            format!("The driver limits each user to their shares. Beyond that, {watched}.")
        }
        _ => {
            format!("The driver limits {limited} of these {all} shares. For the others, {watched}.")
        }
    })
}

/// Returns a line for each user who is over their shares.
pub fn excesses(status: &Status) -> Vec<String> {
    let mut notes = Vec::new();
    for board in &status.boards {
        notes.extend(board.shares.iter().filter(|share| share.over).map(|share| {
            let (used, held) = (or_na(share.used.map(size::at_least)), size::exact(share.held));
            format!("! {} is using {used} of GPU {}, and holds {held}.", share.user, board.index)
        }));
    }
    notes
}
