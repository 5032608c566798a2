//! `gpulock keep-session`: the one process of the session that a user has with logind while they have jobs.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use common::client::{self, Error};
use common::jobs::{SESSION_PERIOD, TASK_UNIT};
use common::protocol::Request;

use super::unit::Unit;
use crate::ask::LONG_TIMEOUT;
use crate::failure::Failure;

pub fn keep(socket: &Path) -> Result<(), Failure> {
    let mut unit = Unit::start()?;
    loop {
        // The job for which the session was opened may only be about to join the queue.
        unit.sleep(SESSION_PERIOD);
        let is_needed = unit.told_to_end.is_none()
            && match client::call(socket, &Request::KeepSession {}, LONG_TIMEOUT) {
                Ok(is_needed) => is_needed,
                // Only the package's removal takes the socket away, and running jobs outlast that.
                Err(Error::Unreachable(error)) if error.kind() == ErrorKind::NotFound => has_task(),
                Err(_) => true,
            };
        if !is_needed {
            return Ok(());
        }
    }
}

fn has_task() -> bool {
    let slice = format!("user.slice/user-{}.slice", nix::unistd::getuid());
    let roots = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new);
    let mut units =
        roots.iter().flat_map(|root| fs::read_dir(root.join(&slice))).flatten().flatten();
    units.any(|unit| unit.file_name().as_encoded_bytes().starts_with(TASK_UNIT.as_bytes()))
}
