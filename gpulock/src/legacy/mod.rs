//! The scripts that gpulock replaces. Labs have these in their job scripts, so their calls and
//! their output stay as they were.

mod cuthon;
mod gpu_lock;

use std::path::Path;

use common::status::BoardStatus;
pub use cuthon::cuthon;
pub use gpu_lock::gpu_lock;

use crate::failure::Failure;
use crate::{ask, status};

/// Prints who really has processes on each board.
pub fn gpu_usage(socket: &Path) -> Result<(), Failure> {
    list_boards(socket, |board| {
        let mut users = Vec::new();
        for process in board.processes.into_iter().flatten().filter(|process| !process.ignored) {
            users.extend(process.user.filter(|user| !users.contains(user)));
        }
        users.join(", ")
    })
}

fn list_boards(socket: &Path, users: impl Fn(BoardStatus) -> String) -> Result<(), Failure> {
    let boards =
        status::fetch(socket)?.boards.into_iter().filter(|board| !board.index.is_instance());
    ask::print(
        &boards
            .map(|board| format!("Board {}: {}\n", { board.index }, users(board)))
            .collect::<String>(),
    )
}
