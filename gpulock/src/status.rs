//! `gpulock status`.

use std::env;
use std::io::{self, IsTerminal};
use std::path::Path;

use common::protocol::Request;
use common::status::Status;

use crate::ask;
use crate::failure::Failure;

pub fn fetch(socket: &Path) -> Result<Status, Failure> {
    ask::read(socket, &Request::Status {})
}

pub fn wants_colour() -> bool {
    io::stdout().is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|terminal| terminal != "dumb")
}

pub fn run(socket: &Path, json: bool) -> Result<(), Failure> {
    let status = fetch(socket)?;
    if json {
        ask::print_json(&status)
    } else {
        ask::print(&formats::status::render(&status, wants_colour()))
    }
}
