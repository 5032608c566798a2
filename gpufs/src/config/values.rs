//! Values in the configuration that are more than TOML's own.

use std::path::PathBuf;
use std::time::Duration;

use common::status::HoldKind;
use common::text;
use serde::de::{Deserializer, Error as _};
use serde::{Deserialize, Serializer};

/// Reads a string, or a number that was written without its quotes.
pub fn scalar<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    match toml::Value::deserialize(input)? {
        toml::Value::String(text) => Ok(text.trim().to_owned()),
        toml::Value::Integer(number) => Ok(number.to_string()),
        other => Err(D::Error::custom(format!("expected a string, found {}", other.type_str()))),
    }
}

pub fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    common::duration::parse(&scalar(input)?).map_err(D::Error::custom)
}

/// Reads a duration that is not zero.
pub fn some_time<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    Some(duration(input)?)
        .filter(|span| !span.is_zero())
        .ok_or_else(|| D::Error::custom("it cannot be no time"))
}

/// Reads a duration of at least a day. Someone who writes `12m` means months, and one who writes
/// `0` means for ever, so both are refused.
pub fn retention<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let span = Some(duration(input)?).filter(|span| span.as_secs() >= 86_400);
    span.ok_or_else(|| D::Error::custom("it must be at least 1d; a year is 365d"))
}

pub fn show_duration<S: Serializer>(span: &Duration, output: S) -> Result<S::Ok, S::Error> {
    let units = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000)];
    let whole = units.into_iter().find(|(_, each)| span.as_millis().is_multiple_of(*each));
    let (unit, each) = whole.unwrap_or(("ms", 1));
    output.collect_str(&format_args!("{}{unit}", span.as_millis() / each))
}

pub fn name<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    match String::deserialize(input)?.trim() {
        name if name.is_empty() || name.contains(char::is_control) => {
            Err(D::Error::custom(format!("{} is not a name", text::quote(name))))
        }
        name => Ok(name.to_owned()),
    }
}

pub fn names<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(transparent)]
    struct Name(#[serde(deserialize_with = "name")] String);
    Ok(Vec::<Name>::deserialize(input)?.into_iter().map(|name| name.0).collect())
}

pub fn reclaimable<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<HoldKind>, D::Error> {
    let kinds = Some(Vec::deserialize(input)?).filter(|kinds| !kinds.contains(&HoldKind::Slurm));
    kinds.ok_or_else(|| D::Error::custom("only Slurm takes back what it has given out"))
}

pub fn absolute_path<'de, D: Deserializer<'de>>(input: D) -> Result<Option<PathBuf>, D::Error> {
    match name(input)? {
        path if path.starts_with('/') => Ok(Some(path.into())),
        path => Err(D::Error::custom(format!("{} is not an absolute path", text::quote(&path)))),
    }
}

/// Reads a program and its arguments. No shell reads them.
pub fn command<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    let words = Vec::<String>::deserialize(input)?;
    match words.first() {
        _ if words.iter().any(|word| word.contains('\0')) => Err(D::Error::custom("it has a NUL")),
        Some(program) if !program.starts_with('/') => {
            Err(D::Error::custom(format!("{} is not an absolute path", text::quote(program))))
        }
        _ => Ok(words),
    }
}
