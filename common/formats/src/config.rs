//! The one loader of the configuration file. The daemon and the command line each bring their own type.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use common::text::{escape, quote};
use serde::de::DeserializeOwned;

use crate::input::{self, InputError};

pub const DEFAULT_PATH: &str = "/etc/gpulock/config.toml";
pub const MAX_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{}: {error}", escape(path.as_os_str().as_encoded_bytes()))]
pub struct LoadError {
    path: PathBuf,
    error: ParseError,
}

#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error(transparent)]
    Input(#[from] InputError),
    /// `place` is the key or, where the syntax is at fault and there is no key yet, the line's text.
    #[error("line {line}: {}: {}", escape(place), escape(why))]
    Invalid { line: usize, place: String, why: String },
}

impl LoadError {
    pub fn is_missing(&self) -> bool {
        matches!(&self.error, ParseError::Input(InputError::Io(it)) if it.kind() == ErrorKind::NotFound)
    }
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T, LoadError> {
    let loaded = input::read(path, MAX_BYTES).map_err(ParseError::from).and_then(|it| parse(&it));
    loaded.map_err(|error| LoadError { path: path.into(), error })
}

/// Loads the file, and treats one that does not exist as empty.
pub fn load_or_default<T: DeserializeOwned + Default>(path: &Path) -> Result<T, LoadError> {
    load(path).or_else(|error| if error.is_missing() { Ok(T::default()) } else { Err(error) })
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ParseError> {
    let text = input::decode(bytes)?;
    let explain = |error: &toml::de::Error, key: Option<String>| {
        let offset = error.span().map_or(0, |span| span.start);
        let before = text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        let line = text.lines().nth(before).unwrap_or("");
        let place = key.unwrap_or_else(|| quote(line));
        let why = error.message().trim_end().replace('`', "'");
        let mut why = why.replace("expected u32", "expected a whole number");
        why.extend(with_name_quoted(line).map(|it| format!("; put the name in quotes: {it}")));
        ParseError::Invalid { line: before + 1, place, why }
    };
    let document = toml::Deserializer::parse(&text).map_err(|error| explain(&error, None))?;
    serde_path_to_error::deserialize(document)
        .map_err(|error| explain(error.inner(), Some(error.path().to_string())))
}

/// Corrects a header or a dotted key in which a user's or a group's name needs quotes and has none.
/// For example, `[limits.user.ann@lab.org]` becomes `[limits.user."ann@lab.org"]`.
fn with_name_quoted(line: &str) -> Option<String> {
    let line = line.trim();
    let (open, key, end) = match line.strip_prefix('[') {
        Some(header) => ("[", header.split_once(']')?.0.trim(), "]".to_owned()),
        None => {
            let (section, setting) = line.split_once('=')?.0.trim().rsplit_once('.')?;
            ("", section, format!(".{setting}"))
        }
    };
    let (section, name) = ["limits.user.", "limits.group."]
        .into_iter()
        .find_map(|section| Some((section, key.strip_prefix(section)?.trim())))?;
    let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    (!is_bare && !name.contains(['"', '\'']))
        .then(|| format!("{open}{section}{}{end}", toml::Value::from(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_must_exist_unless_it_is_optional_and_be_within_the_limit() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("config.toml");
        let error = || load::<toml::Table>(&path).unwrap_err().to_string();
        assert!(error().contains("config.toml: No such file"));
        assert!(load_or_default::<toml::Table>(&path).unwrap().is_empty());
        std::fs::write(&path, "#".repeat(MAX_BYTES)).unwrap();
        assert!(load::<toml::Table>(&path).unwrap().is_empty());
        std::fs::write(&path, "#".repeat(MAX_BYTES + 1)).unwrap();
        assert!(error().ends_with("larger than the limit of 1 MiB"));
    }
}
