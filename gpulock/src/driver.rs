//! `gpulock pause` and `gpulock resume`.

use std::io::{self, Write};
use std::path::Path;

use common::client;
use common::protocol::{DRIVER_CHANGE, Request};

use crate::ask::TIMEOUT;
use crate::failure::Failure;

pub fn pause(socket: &Path) -> Result<(), Failure> {
    let done = "Paused: gpufs has let go of the driver. Holds stay, and no board is given out \
                until 'gpulock resume'.";
    ask(socket, &Request::Pause {}, done)
}

pub fn resume(socket: &Path) -> Result<(), Failure> {
    ask(socket, &Request::Resume {}, "Resumed.")
}

fn ask(socket: &Path, request: &Request, done: &str) -> Result<(), Failure> {
    client::call::<()>(socket, request, DRIVER_CHANGE + 2 * TIMEOUT)?;
    Ok(writeln!(io::stdout(), "{done}")?)
}
