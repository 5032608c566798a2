//! `gpulock set`.

use std::path::Path;

use common::client;
use common::protocol::Request;

use crate::ask;
use crate::failure::Failure;

pub fn run(socket: &Path, board: String, changes: Vec<(String, String)>) -> Result<(), Failure> {
    // Each change may wait for the driver.
    let timeout = ask::LONG_TIMEOUT * changes.len() as u32;
    Ok(client::call(socket, &Request::Set { board, changes }, timeout)?)
}
