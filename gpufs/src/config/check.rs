//! `gpufs --check-config`, for a configuration that has been read without an error.

use std::io::{self, Write};

use common::Uid;
use common::text::escape;
use nix::unistd::User;

use super::Config;
use crate::host::names::gid_of;

/// Prints the settings to standard output, and warnings to standard error, where `doctor` reads them.
pub fn report(config: &Config) -> io::Result<()> {
    for (key, group) in config.groups().filter(|(_, name)| gid_of(name) == Ok(None)) {
        writeln!(io::stderr(), "gpufs: warning: {key}: there is no group {group}")?;
    }
    let unknown =
        |name: &&String| name.parse::<Uid>().is_err() && User::from_name(name) == Ok(None);
    for user in config.limits.user.keys().filter(unknown) {
        writeln!(io::stderr(), "gpufs: warning: limits.user: there is no user {}", escape(user))?;
    }
    io::stdout().write_all(toml::to_string(config).map_err(io::Error::other)?.as_bytes())
}
