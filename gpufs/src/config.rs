//! The configuration file.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use common::{Uid, text};
use serde::de::{Deserializer, Error as _};
use serde::{Deserialize, Serialize, Serializer};

use crate::ledger::Policy;
use crate::limits::MAX_CONFIG;

pub const DEFAULT_PATH: &str = "/etc/gpulock/config.toml";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "name")]
    pub admin_group: String,
    pub login: Login,
    pub boards: Boards,
    pub legacy: Legacy,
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
    Index(u32),
    Uuid(String),
}

impl Default for Config {
    fn default() -> Self {
        Config {
            admin_group: "gpuadmin".into(),
            login: Login::default(),
            boards: Boards::default(),
            legacy: Legacy::default(),
        }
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

    fn parse(bytes: &[u8]) -> Result<Self, String> {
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
        Policy { max_boards: self.login.max_boards, linger: self.login.linger }
    }
}

impl BoardName {
    pub fn names(&self, index: u32, uuid: &str) -> bool {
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

/// A string, or a number that was written without its quotes.
fn scalar<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    match toml::Value::deserialize(input)? {
        toml::Value::String(text) => Ok(text.trim().to_owned()),
        toml::Value::Integer(number) => Ok(number.to_string()),
        other => Err(D::Error::custom(format!("expected a string, found {}", other.type_str()))),
    }
}

impl<'de> Deserialize<'de> for BoardName {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let name = scalar(input)?;
        if name.to_ascii_uppercase().starts_with("GPU-") {
            return Ok(BoardName::Uuid(name));
        }
        let neither = || format!("{} is neither an index nor a UUID (GPU-…)", text::quote(&name));
        name.parse().map(BoardName::Index).map_err(|_| D::Error::custom(neither()))
    }
}

fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    common::duration::parse(&scalar(input)?).map_err(D::Error::custom)
}

fn show_duration<S: Serializer>(span: &Duration, output: S) -> Result<S::Ok, S::Error> {
    let units = [("h", 3_600_000), ("m", 60_000), ("s", 1000)];
    let whole = units.into_iter().find(|(_, each)| span.as_millis().is_multiple_of(*each));
    let (unit, each) = whole.unwrap_or(("ms", 1));
    output.collect_str(&format_args!("{}{unit}", span.as_millis() / each))
}

fn name<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    match String::deserialize(input)?.trim() {
        name if name.is_empty() || name.contains(char::is_control) => {
            Err(D::Error::custom(format!("{} is not a name", text::quote(name))))
        }
        name => Ok(name.to_owned()),
    }
}

fn names<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(transparent)]
    struct Name(#[serde(deserialize_with = "name")] String);
    Ok(Vec::<Name>::deserialize(input)?.into_iter().map(|name| name.0).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: &str = r#"admin_group = "wheel"
[login]
min_uid = 500
groups = ["lab"]
max_boards = 1
linger = "1h30m"
[boards]
exclude = [0, "2", "GPU-abc"]
export = "uuid"
ignore_processes = ["dcgm"]
[legacy]
publish_locks = true
"#;

    #[test]
    fn every_key_is_read() {
        let linger = Duration::from_secs(5400);
        let exclude =
            vec![BoardName::Index(0), BoardName::Index(2), BoardName::Uuid("GPU-abc".into())];
        let expected = Config {
            admin_group: "wheel".into(),
            legacy: Legacy { publish_locks: true },
            login: Login { min_uid: 500, groups: vec!["lab".into()], max_boards: 1, linger },
            boards: Boards { exclude, export: Export::Uuid, ignore_processes: vec!["dcgm".into()] },
        };
        assert_eq!(Config::parse(FULL.as_bytes()), Ok(expected));
        assert_eq!(Config::parse(b""), Ok(Config::default()));
    }

    #[test]
    fn a_printed_configuration_reads_back_the_same() {
        for linger in ["0", "1500ms", "90s", "1h30m", "2d"] {
            let config = Config::parse(FULL.replace("1h30m", linger).as_bytes()).unwrap();
            assert_eq!(Config::parse(toml::to_string(&config).unwrap().as_bytes()), Ok(config));
        }
    }

    #[test]
    fn the_installed_file_and_the_manual_show_every_key_with_its_default() {
        let defaults = toml::Table::try_from(Config::default()).unwrap();
        let installed = include_str!("../../etc/config.toml");
        assert_eq!(Config::parse(installed.as_bytes()), Ok(Config::default()));
        // A setting is commented out with a bare `#`, and prose has a space after it.
        let settings = installed.lines().filter(|line| !line.starts_with("# "));
        let uncommented: Vec<_> = settings.map(|line| line.trim_start_matches('#')).collect();
        assert_eq!(uncommented.join("\n").parse(), Ok(defaults.clone()));
        let manual = include_str!("../../docs/configuration.md").split("```").nth(1).unwrap();
        assert_eq!(manual.trim_start_matches("toml").parse(), Ok(defaults));
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let crlf = format!("\u{feff}{}", FULL.replace('\n', "\r\n"));
        let utf16: Vec<u8> = crlf.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(Config::parse(crlf.as_bytes()), Config::parse(FULL.as_bytes()));
        assert_eq!(Config::parse(&utf16), Config::parse(FULL.as_bytes()));
    }

    #[test]
    fn an_error_names_its_line_and_key() {
        for (text, start) in [
            ("\n[login]\nlinger = 15", "line 3: login.linger: \"15\" lacks a unit"),
            ("[login]\nmax_boards = -1", "line 2: login.max_boards: invalid value"),
            (
                "login.min_uid = '5'",
                "line 1: login.min_uid: invalid type: string \"5\", expected a whole",
            ),
            ("[login]\nmaxboards = 1", "line 2: login.maxboards: unknown field"),
            ("[login]\ngroups = [\"\"]", "line 2: login.groups[0]: \"\" is not a name"),
            ("[boards]\nexport = \"name\"", "line 2: boards.export: unknown variant"),
            ("[boards]\nexclude = [\"first\"]", "line 2: boards.exclude[0]: \"first\" is neither"),
            ("[login]\nlinger = 15m", "line 2: \"linger = 15m\": "),
            ("[enforce]\nmode = \"deny\"", "line 1: enforce: unknown field"),
        ] {
            let error = Config::parse(text.as_bytes()).unwrap_err();
            assert!(error.starts_with(start), "{error}");
        }
    }

    #[test]
    fn a_named_file_must_exist_and_be_within_the_limit() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("config.toml");
        assert!(Config::load(Some(&path)).unwrap_err().contains("No such file"));
        std::fs::write(&path, "#".repeat(MAX_CONFIG)).unwrap();
        assert_eq!(Config::load(Some(&path)), Ok(Config::default()));
        std::fs::write(&path, "#".repeat(MAX_CONFIG + 1)).unwrap();
        assert!(Config::load(Some(&path)).unwrap_err().contains("1 MiB"));
    }
}
