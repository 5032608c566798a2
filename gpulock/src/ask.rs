//! Asking the daemon, and printing what it says.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use common::client;
use common::protocol::Request;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::failure::Failure;

/// The timeout for what the daemon answers from memory.
pub const TIMEOUT: Duration = Duration::from_secs(2);
/// The timeout for what may wait on a hand-over, a lookup or the disk, behind the same user's other
/// requests.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(15);

/// Makes a request that is safe to make twice, and so can ride out a restart.
pub fn read<T: DeserializeOwned>(socket: &Path, request: &Request) -> Result<T, Failure> {
    Ok(client::call_with_retry(socket, TIMEOUT, |_| request.clone())?)
}

pub fn change<T: DeserializeOwned>(socket: &Path, request: &Request) -> Result<T, Failure> {
    Ok(client::call(socket, request, LONG_TIMEOUT)?)
}

pub fn print(text: &str) -> Result<(), Failure> {
    Ok(io::stdout().write_all(text.as_bytes())?)
}

pub fn print_json(value: &impl Serialize) -> Result<(), Failure> {
    print(&(serde_json::to_string_pretty(value).map_err(io::Error::from)? + "\n"))
}
