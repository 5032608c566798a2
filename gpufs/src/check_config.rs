//! `gpufs --check-config`, for a configuration that has been read without an error.

use std::io::{self, Write};

use crate::config::Config;
use crate::names::gid_of;

/// The settings go to standard output. Doubts go to standard error, where `doctor` reads them.
pub fn report(config: &Config) -> io::Result<()> {
    let admins = [("admin_group", &config.admin_group)];
    let logins = config.login.groups.iter().map(|group| ("login.groups", group));
    for (key, group) in
        admins.into_iter().chain(logins).filter(|(_, name)| gid_of(name) == Ok(None))
    {
        writeln!(io::stderr(), "gpufs: warning: {key}: there is no group {group}")?;
    }
    io::stdout().write_all(toml::to_string(config).map_err(io::Error::other)?.as_bytes())
}
