//! `gpulock status`.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use common::protocol::Request;
use common::status::Status;
use common::{client, table};

use crate::args::StatusOptions;
use crate::failure::Failure;

pub const TIMEOUT: Duration = Duration::from_secs(2);

pub fn run(socket: &Path, options: &StatusOptions) -> Result<(), Failure> {
    let status: Status = client::call_patiently(socket, TIMEOUT, |_| Request::Status {})?;
    let text = if options.json {
        serde_json::to_string_pretty(&status).map_err(io::Error::from)? + "\n"
    } else {
        table::render(&status)
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}
