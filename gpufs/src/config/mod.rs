//! The configuration file.

mod busy_memory;
mod limits;
mod values;

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use busy_memory::BusyMemory;
use common::lab_config::{DEFAULT_PATH, Fleet, Serve};
use common::status::{HoldKind, Mode};
use common::{Index, Uid, text};
pub use limits::LimitRules;
use serde::de::{Deserializer, Error as _};
use serde::{Deserialize, Serialize};
use values::{absolute_path, command, duration, name, names, retention, scalar, show_duration};

use crate::ledger::Policy;
use crate::limits::MAX_CONFIG;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "name")]
    pub admin_group: String,
    pub login: Login,
    pub boards: Boards,
    pub limits: LimitRules,
    pub idle: Idle,
    pub enforce: Enforce,
    pub notify: Notify,
    pub legacy: Legacy,
    pub accounts: Accounts,
    pub serve: Serve,
    pub fleet: Fleet,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [accounts] section")]
pub struct Accounts {
    #[serde(deserialize_with = "retention", serialize_with = "show_duration")]
    pub retention: Duration,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [idle] section")]
pub struct Idle {
    pub reclaim: Vec<HoldKind>,
    #[serde(deserialize_with = "duration", serialize_with = "show_duration")]
    pub reclaim_after: Duration,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [enforce] section")]
pub struct Enforce {
    pub mode: Mode,
    /// Without it: the root of the cgroup v2 hierarchy.
    #[serde(deserialize_with = "absolute_path")]
    pub cgroup: Option<PathBuf>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [notify] section")]
pub struct Notify {
    #[serde(deserialize_with = "command")]
    pub command: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [legacy] section")]
pub struct Legacy {
    pub publish_locks: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [login] section")]
pub struct Login {
    pub min_uid: Uid,
    #[serde(deserialize_with = "names")]
    pub groups: Vec<String>,
    pub max_boards: u32,
    #[serde(deserialize_with = "duration", serialize_with = "show_duration")]
    pub linger: Duration,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [boards] section")]
pub struct Boards {
    pub exclude: Vec<BoardName>,
    pub export: Export,
    pub busy_memory: BusyMemory,
    #[serde(deserialize_with = "names")]
    pub ignore_processes: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Export {
    #[default]
    Auto,
    Index,
    Uuid,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum BoardName {
    Index(Index),
    Uuid(String),
}

impl Default for Config {
    fn default() -> Self {
        Config {
            admin_group: "gpuadmin".into(),
            login: Login::default(),
            boards: Boards::default(),
            limits: LimitRules::default(),
            idle: Idle::default(),
            enforce: Enforce::default(),
            notify: Notify::default(),
            legacy: Legacy::default(),
            accounts: Accounts::default(),
            serve: Serve::default(),
            fleet: Fleet::default(),
        }
    }
}

impl Default for Accounts {
    fn default() -> Self {
        Accounts { retention: Duration::from_secs(730 * 86_400) }
    }
}

impl Default for Idle {
    fn default() -> Self {
        Idle { reclaim: vec![HoldKind::Login], reclaim_after: Duration::from_secs(3600) }
    }
}

impl Default for Login {
    fn default() -> Self {
        Login { min_uid: 1000, groups: vec![], max_boards: 2, linger: Duration::from_secs(15 * 60) }
    }
}

impl Config {
    /// Reads the named file, which must exist, or else the default one, which need not.
    pub fn load(named: Option<&Path>) -> Result<Self, String> {
        let path = named.map_or_else(|| PathBuf::from(DEFAULT_PATH), PathBuf::from);
        let mut bytes = Vec::new();
        let read = |file: File| file.take(MAX_CONFIG as u64 + 1).read_to_end(&mut bytes);
        match File::open(&path).and_then(read) {
            Err(error) if error.kind() == ErrorKind::NotFound && named.is_none() => {
                Ok(Config::default())
            }
            Err(error) => Err(error.to_string()),
            Ok(size) if size > MAX_CONFIG => Err("larger than the limit of 1 MiB".into()),
            Ok(_) => Config::parse(&bytes),
        }
        .map_err(|why| format!("{}: {why}", path.display()))
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = text::decode(bytes).map_err(|line| format!("line {line}: not UTF-8 text"))?;
        let explain = |error: &toml::de::Error, key: Option<String>| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
            // Where the syntax is at fault there is no key yet, but the line shows it.
            let key = key.unwrap_or_else(|| text::quote(text.lines().nth(line).unwrap_or("")));
            let why = error.message().trim_end().replace("expected u32", "expected a whole number");
            text::escape(format!("line {}: {key}: {why}", line + 1))
        };
        let document = toml::Deserializer::parse(&text).map_err(|error| explain(&error, None))?;
        serde_path_to_error::deserialize(document)
            .map_err(|error| explain(error.inner(), Some(error.path().to_string())))
    }

    pub fn policy(&self) -> Policy {
        Policy {
            max_boards: self.login.max_boards,
            linger: self.login.linger,
            reclaim: self.idle.reclaim.clone(),
            reclaim_after: self.idle.reclaim_after,
            notes_intruders: self.enforce.mode != Mode::Off,
            limits: self.limits.of_stranger(),
        }
    }

    /// The groups that decide something for their members, each with the key that names it.
    pub fn groups(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let logins = self.login.groups.iter().map(|group| ("login.groups", group));
        logins.chain(self.limits.group.keys().map(|group| ("limits.group", group)))
    }
}

impl BoardName {
    pub fn names(&self, index: Index, uuid: &str) -> bool {
        match self {
            BoardName::Index(named) => *named == index,
            BoardName::Uuid(named) => named.eq_ignore_ascii_case(uuid),
        }
    }
}

impl std::fmt::Display for BoardName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            BoardName::Index(index) => index.fmt(f),
            BoardName::Uuid(uuid) => f.write_str(&text::escape(uuid)),
        }
    }
}

impl<'de> Deserialize<'de> for BoardName {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let name = scalar(input)?;
        if ["GPU-", "MIG-"].iter().any(|start| name.to_ascii_uppercase().starts_with(start)) {
            return Ok(BoardName::Uuid(name));
        }
        let neither = || format!("{} is neither an index nor a UUID (GPU-…)", text::quote(&name));
        name.parse().map(BoardName::Index).map_err(|_| D::Error::custom(neither()))
    }
}

#[cfg(test)]
mod tests;
