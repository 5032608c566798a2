//! `gpulock set`.

use std::path::Path;

use common::client::{self, Error};
use common::protocol::{Fault, Request};
use common::text::escape;

use crate::failure::Failure;
use crate::{ask, status};

/// Makes the changes on each board of the list. A board that refuses does not stop the others.
pub fn run(socket: &Path, list: &str, changes: &[(String, String)]) -> Result<(), Failure> {
    let (mut done, mut refused, mut lines) = (Vec::new(), Vec::new(), Vec::new());
    let mut first_fault = None;
    for board in boards(socket, list)? {
        match set(socket, &board, changes) {
            Ok(()) => done.push(escape(board)),
            Err(Error::Refused { fault, message }) => {
                first_fault.get_or_insert(fault);
                refused.push(escape(board));
                // Every board refuses a malformed value, or a user who is no administrator, alike.
                if !lines.contains(&message) {
                    lines.push(message);
                }
            }
            Err(error) => return Err(error.into()),
        }
    }
    let Some(fault) = first_fault else { return Ok(()) };
    if !done.is_empty() {
        let (done, refused) = (done.join(","), refused.join(","));
        lines.push(format!("Every change was made on GPU {done}, but not on GPU {refused}."));
    }
    Err(Failure::Message(fault.exit_code(), lines.join("\n")))
}

fn set(socket: &Path, board: &str, changes: &[(String, String)]) -> Result<(), Error> {
    // Each change may wait for the driver.
    let timeout = ask::LONG_TIMEOUT * changes.len().max(1) as u32;
    client::call(socket, &Request::Set { board: board.into(), changes: changes.into() }, timeout)
}

/// Returns the boards that the list names, each once. It fails if one of several does not exist.
fn boards(socket: &Path, list: &str) -> Result<Vec<String>, Failure> {
    if list.trim().eq_ignore_ascii_case("all") {
        return whole_boards(socket);
    }
    let mut boards = Vec::new();
    for board in list.split(',').map(|board| board.trim().to_owned()) {
        if !boards.contains(&board) {
            boards.push(board);
        }
    }
    if boards.len() > 1 {
        // A request with no changes only has the daemon look the board up.
        boards.iter().try_for_each(|board| set(socket, board, &[]))?;
    }
    Ok(boards)
}

/// Returns every board but the MIG instances, which have their board's settings.
fn whole_boards(socket: &Path) -> Result<Vec<String>, Failure> {
    let indexes = status::fetch(socket)?.boards.into_iter().map(|board| board.index);
    let boards: Vec<_> = indexes.filter(|it| !it.is_instance()).map(|it| it.to_string()).collect();
    if boards.is_empty() {
        let message = "there is no board to set; 'gpulock status' says why.";
        return Err(Failure::Message(Fault::Lost.exit_code(), message.into()));
    }
    Ok(boards)
}
