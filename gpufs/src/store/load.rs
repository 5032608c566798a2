//! Reading all that is stored, and setting aside what is damaged.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use common::Uid;
use common::protocol::Prefs;
use ledger::{Blocks, Calendar, Snapshot};
use serde::Deserialize;

use super::{Damage, data, state};

#[derive(Debug, Default)]
pub struct Stored {
    pub snapshot: Snapshot,
    pub blocks: Blocks,
    pub prefs: BTreeMap<Uid, Prefs>,
    pub calendar: Calendar,
    pub recent_use: data::RecentUse,
    /// These are about files that could not be understood, and were set aside.
    pub warnings: Vec<String>,
}

/// These stop the daemon, and leave every file as it is.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("{}: {error}", path.display())]
    Unreadable { path: PathBuf, error: io::Error },
    #[error("{} has format {version}, from a newer gpulock; this one reads {newest}", path.display())]
    Newer { path: PathBuf, version: u32, newest: u32 },
}

enum Content<T> {
    Missing,
    Damaged(PathBuf, Damage),
    Whole(T),
}

pub fn load(runtime_dir: &Path, data_dir: &Path, boot_id: &str) -> Result<Stored, LoadError> {
    let [first, spare] = state::NAMES.map(|name| runtime_dir.join(name));
    let read_state = |path| read(path, state::VERSION, state::parse);
    let state = read_state(&first)?;
    let blocks = read(&data_dir.join(data::BLOCKED), data::VERSION, data::parse_blocks)?;
    let prefs = read(&data_dir.join(data::PREFS), data::VERSION, data::parse_prefs)?;
    let calendar = read(&data_dir.join(data::BOOKINGS), data::VERSION, data::parse_calendar)?;
    let recent_use = read(&data_dir.join(data::RECENT_USE), data::VERSION, data::parse_recent_use)?;

    let mut warnings = Vec::new();
    let state = match state {
        Content::Whole(state) => Some(state),
        lost => {
            let copy =
                if let Content::Whole(copy) = read_state(&spare)? { Some(copy) } else { None };
            let outcome = match copy {
                Some(_) => "the holds were read from its copy",
                None => "the holds are lost, and only boards that are in use are kept from others",
            };
            let fault = match lost {
                Content::Damaged(path, damage) => Some(set_aside(&path, &damage)),
                _ => copy.is_some().then(|| format!("{} was missing", first.display())),
            };
            warnings.extend(fault.map(|fault| format!("{fault}; {outcome}")));
            copy
        }
    };
    let mut snapshot = state.filter(|(boot, _)| boot == boot_id).unwrap_or_default().1;
    warnings.extend(snapshot.mend().into_iter().map(|(board, user)| {
        format!(
            "the stored state gave {board} to too many users; uid {user}, the last, has lost it"
        )
    }));
    let (blocks, prefs) = (blocks.or_default(&mut warnings), prefs.or_default(&mut warnings));
    let (calendar, recent_use) =
        (calendar.or_default(&mut warnings), recent_use.or_default(&mut warnings));
    Ok(Stored { snapshot, blocks, prefs, calendar, recent_use, warnings })
}

impl<T: Default> Content<T> {
    fn or_default(self, warnings: &mut Vec<String>) -> T {
        match self {
            Content::Whole(content) => return content,
            Content::Damaged(path, damage) => warnings.push(set_aside(&path, &damage)),
            Content::Missing => {}
        }
        T::default()
    }
}

fn read<T>(
    path: &Path,
    newest: u32,
    parse: fn(u32, &[u8]) -> Result<T, Damage>,
) -> Result<Content<T>, LoadError> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Content::Missing),
        other => other.map_err(|error| LoadError::Unreadable { path: path.into(), error })?,
    };
    let parsed = match Versioned::deserialize(&mut serde_json::Deserializer::from_slice(&bytes)) {
        Ok(Versioned { version }) if version > newest => {
            return Err(LoadError::Newer { path: path.into(), version, newest });
        }
        Ok(Versioned { version }) => parse(version, &bytes),
        Err(error) => Err(error.into()),
    };
    Ok(parsed.map_or_else(|damage| Content::Damaged(path.into(), damage), Content::Whole))
}

/// Returns the warning.
fn set_aside(path: &Path, damage: &Damage) -> String {
    let aside = path.with_extension("damaged");
    let fate = match fs::rename(path, &aside) {
        Ok(()) => format!("is set aside as {}", aside.display()),
        Err(error) => format!("could not be set aside: {error}"),
    };
    common::text::escape(format!("{} was damaged ({damage}) and {fate}", path.display()))
}
