//! What outlasts the daemon: `state.json` in the runtime directory, until a reboot, and
//! `blocked.json` and `prefs.json` in the data directory, beyond it. Each is replaced whole, by a rename.
//!
//! All are promised to every later release. `gpufs/tests/formats` keeps a sample of each version.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use common::protocol::Prefs;
use common::{Index, Uid};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::driver::wire::{Node, Settings};
use crate::ledger::{Queue, Tenure, Uuid};

const VERSION: u32 = 1;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub boards: Vec<StoredBoard>,
    pub settings: BTreeMap<Uuid, Settings>,
    #[serde(default)]
    pub paused: bool,
    #[serde(default)]
    pub queue: Queue,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredBoard {
    pub uuid: Uuid,
    pub index: Index,
    pub name: Option<String>,
    /// For the device filter, before the driver has answered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<Node>,
    pub tenure: Option<Tenure>,
}

#[derive(Serialize, Deserialize)]
struct StateFile<S> {
    version: u32,
    boot_id: String,
    state: S,
}

#[derive(Serialize, Deserialize)]
struct BlockedFile<B> {
    version: u32,
    blocked: B,
}

#[derive(Serialize, Deserialize)]
struct PrefsFile<U> {
    version: u32,
    users: U,
}

pub struct Store {
    state: PathBuf,
    blocked: PathBuf,
    prefs: PathBuf,
    boot_id: String,
}

#[derive(Debug, Default)]
pub struct Stored {
    pub state: State,
    pub blocked: BTreeSet<Uuid>,
    pub prefs: BTreeMap<Uid, Prefs>,
    /// About files that could not be read and were set aside.
    pub warnings: Vec<String>,
}

impl Store {
    pub fn new(runtime_dir: &Path, data_dir: &Path, boot_id: String) -> Self {
        Store {
            state: runtime_dir.join("state.json"),
            blocked: data_dir.join("blocked.json"),
            prefs: data_dir.join("prefs.json"),
            boot_id,
        }
    }

    /// Fails on a file of a newer release, and leaves it as it is.
    pub fn load(&self) -> Result<Stored, String> {
        let mut warnings = Vec::new();
        let state: Option<StateFile<State>> = read(&self.state, &mut warnings)?;
        let blocked: Option<BlockedFile<_>> = read(&self.blocked, &mut warnings)?;
        let prefs: Option<PrefsFile<_>> = read(&self.prefs, &mut warnings)?;
        Ok(Stored {
            prefs: prefs.map(|file| file.users).unwrap_or_default(),
            state: state.filter(|f| f.boot_id == self.boot_id).map(|f| f.state).unwrap_or_default(),
            blocked: blocked.map(|file| file.blocked).unwrap_or_default(),
            warnings,
        })
    }

    /// Not synced to disk: it has only to survive the daemon, and logins wait for it.
    pub fn save_state(&self, state: &State) -> io::Result<()> {
        let file = StateFile { version: VERSION, boot_id: self.boot_id.clone(), state };
        replace(&self.state, &serde_json::to_vec(&file)?, |_| Ok(()))
    }

    pub fn save_blocked(&self, blocked: &BTreeSet<Uuid>) -> io::Result<()> {
        save_for_good(&self.blocked, &BlockedFile { version: VERSION, blocked })
    }

    pub fn save_prefs(&self, users: &BTreeMap<Uid, Prefs>) -> io::Result<()> {
        save_for_good(&self.prefs, &PrefsFile { version: VERSION, users })
    }
}

fn save_for_good(path: &Path, file: &impl Serialize) -> io::Result<()> {
    replace(path, &serde_json::to_vec_pretty(file)?, File::sync_all)?;
    path.parent().map_or(Ok(()), |dir| File::open(dir)?.sync_all())
}

fn read<T: DeserializeOwned>(path: &Path, warnings: &mut Vec<String>) -> Result<Option<T>, String> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    let shown = path.display();
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.map_err(|error| format!("{shown}: {error}"))?,
    };
    if let Ok(Versioned { version }) = serde_json::from_slice(&bytes)
        && version > VERSION
    {
        return Err(format!(
            "{shown} has format {version}, from a newer gpulock; this one reads {VERSION}"
        ));
    }
    serde_json::from_slice(&bytes).map(Some).or_else(|damage| {
        let aside = path.with_extension("damaged");
        fs::rename(path, &aside)
            .map_err(|error| format!("{shown} is damaged and cannot be moved: {error}"))?;
        warnings.push(format!(
            "{shown} was damaged ({damage}) and is set aside as {}",
            aside.display()
        ));
        Ok(None)
    })
}

fn replace(path: &Path, bytes: &[u8], sync: fn(&File) -> io::Result<()>) -> io::Result<()> {
    let new = path.with_extension("new");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&new)?;
    file.write_all(bytes)?;
    sync(&file)?;
    fs::rename(&new, path)
}

#[cfg(test)]
mod tests {
    use common::status::HoldKind::*;

    use super::*;

    const STATE_1: &str = include_str!("../tests/formats/state-1.json");
    const BLOCKED_1: &str = include_str!("../tests/formats/blocked-1.json");
    const PREFS_1: &str = include_str!("../tests/formats/prefs-1.json");

    fn store_with(state: &str, boot_id: &str) -> (tempfile::TempDir, Store) {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("state.json"), state).unwrap();
        fs::write(dir.path().join("blocked.json"), BLOCKED_1).unwrap();
        fs::write(dir.path().join("prefs.json"), PREFS_1).unwrap();
        let store = Store::new(dir.path(), dir.path(), boot_id.into());
        (dir, store)
    }

    #[test]
    fn version_1_opens_whole_and_is_written_back_the_same() {
        let (_dir, store) = store_with(STATE_1, "this-boot");
        let Stored { state, blocked, prefs, warnings } = store.load().unwrap();
        assert_eq!(warnings, [""; 0]);
        let tenure = state.boards[0].tenure.as_ref().unwrap();
        let kinds: Vec<_> = tenure.holds.iter().map(|hold| hold.term.kind()).collect();
        assert_eq!((tenure.uid, kinds), (1000, vec![Login, Terminal, Process, Timed, Hog]));

        store.save_state(&state).unwrap();
        store.save_blocked(&blocked).unwrap();
        store.save_prefs(&prefs).unwrap();
        let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(json(&fs::read_to_string(&store.state).unwrap()), json(STATE_1));
        assert_eq!(json(&fs::read_to_string(&store.blocked).unwrap()), json(BLOCKED_1));
        assert_eq!(json(&fs::read_to_string(&store.prefs).unwrap()), json(PREFS_1));
    }

    #[test]
    fn a_reboot_clears_holds_and_settings_but_not_blocks_or_preferences() {
        let stored = store_with(STATE_1, "next-boot").1.load().unwrap();
        assert_eq!(stored.state, State::default());
        assert_eq!(Vec::from_iter(stored.blocked), ["GPU-b"]);
        assert!(!stored.prefs[&1000].login);
    }

    #[test]
    fn a_cut_file_is_set_aside_and_reported() {
        let (dir, store) = store_with(&STATE_1[..200], "this-boot");
        assert!(store.load().unwrap().warnings[0].contains("state.damaged"));
        assert_eq!(fs::read_to_string(dir.path().join("state.damaged")).unwrap(), STATE_1[..200]);
    }

    #[test]
    fn a_newer_format_is_refused_untouched() {
        let newer = r#"{"version":2,"other":[]}"#;
        let (_dir, store) = store_with(newer, "this-boot");
        assert!(store.load().unwrap_err().contains("format 2"));
        assert_eq!(fs::read_to_string(&store.state).unwrap(), newer);
    }
}
