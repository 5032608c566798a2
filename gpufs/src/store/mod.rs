//! What outlasts the daemon: the state in the runtime directory, until a reboot, and `blocked.json`
//! and `prefs.json` in the data directory, beyond it.
//!
//! All are promised to every later release. `gpufs/tests/formats` keeps a sample of each version.

mod backup;
mod journal;
mod state;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub use backup::back_up;
use common::Uid;
use common::protocol::Prefs;
use journal::Journal;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use state::Snapshot;
pub use state::{Change, Edit, State, StoredBoard};

use crate::driver::wire::line;
use crate::ledger::Uuid;

/// Of the files in the data directory.
const VERSION: u32 = 1;
/// The state is written afresh once its changes outweigh it by this many bytes.
const SLACK: usize = 256 << 10;

const BLOCKED: &str = "blocked.json";
const PREFS: &str = "prefs.json";

/// The boards that are blocked, each with who did it unless that was before it was recorded.
pub type Blocks = BTreeMap<Uuid, Option<Block>>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub uid: Uid,
    /// As in `2026-03-01T12:00:00Z`.
    pub time: String,
}

#[derive(Serialize, Deserialize)]
struct BlockedFile {
    version: u32,
    blocked: Vec<Uuid>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    by: BTreeMap<Uuid, Block>,
}

impl BlockedFile {
    fn into_blocks(mut self) -> Blocks {
        self.blocked.into_iter().map(|uuid| (uuid.clone(), self.by.remove(&uuid))).collect()
    }
}

#[derive(Serialize, Deserialize)]
struct PrefsFile<U> {
    version: u32,
    users: U,
}

pub struct Store {
    /// The second is read only if the first is damaged or missing.
    state: [PathBuf; 2],
    /// With its length when it was begun.
    journal: Mutex<Option<(Journal, usize)>>,
    blocked: PathBuf,
    prefs: PathBuf,
    boot_id: String,
}

#[derive(Debug, Default)]
pub struct Stored {
    pub state: State,
    pub blocked: Blocks,
    pub prefs: BTreeMap<Uid, Prefs>,
    /// About files that could not be read and were set aside.
    pub warnings: Vec<String>,
}

impl Store {
    pub fn new(runtime_dir: &Path, data_dir: &Path, boot_id: String) -> Self {
        Store {
            state: ["state.json", "spare.json"].map(|name| runtime_dir.join(name)),
            journal: Mutex::new(None),
            blocked: data_dir.join(BLOCKED),
            prefs: data_dir.join(PREFS),
            boot_id,
        }
    }

    /// Fails on a file of a newer release, and leaves every file as it is.
    pub fn load(&self) -> Result<Stored, String> {
        let [first, spare] = &self.state;
        let mut state = read(first, state::VERSION, state::parse)?;
        let blocked = read(&self.blocked, VERSION, document::<BlockedFile>)?;
        let prefs = read(&self.prefs, VERSION, document::<PrefsFile<_>>)?;

        let mut warnings = Vec::new();
        if !matches!(state, Ok(Some(_))) {
            let copy = read(spare, state::VERSION, state::parse)?.ok().flatten();
            let outcome = match copy {
                Some(_) => "the holds were read from its copy",
                None => "the holds are lost, and only boards that are in use are kept from others",
            };
            let missing = || copy.is_some().then(|| format!("{} was missing", first.display()));
            let fault = state.err().map(|damage| set_aside(first, &damage)).or_else(missing);
            warnings.extend(fault.map(|fault| format!("{fault}; {outcome}")));
            state = Ok(copy);
        }
        warnings.extend(blocked.as_ref().err().map(|damage| set_aside(&self.blocked, damage)));
        warnings.extend(prefs.as_ref().err().map(|damage| set_aside(&self.prefs, damage)));
        let state = state.ok().flatten().filter(|file| file.boot_id == self.boot_id);
        Ok(Stored {
            state: state.map(|file| file.state).unwrap_or_default(),
            blocked: blocked.ok().flatten().map(BlockedFile::into_blocks).unwrap_or_default(),
            prefs: prefs.ok().flatten().map(|file| file.users).unwrap_or_default(),
            warnings,
        })
    }

    /// Not synced to disk: it has only to survive the daemon, and logins wait for it.
    ///
    /// On a full file system it fails, because nothing can be added to the state. The state is then
    /// still written over the last, so that the holds that have ended stay ended.
    pub fn save_state(&self, state: &State) -> io::Result<()> {
        let snapshot = line(&Snapshot { boot_id: self.boot_id.clone(), state });
        let mut journal = self.journal.lock();
        let created = Journal::create(&self.state, state::VERSION, &snapshot);
        if let Err(ErrorKind::StorageFull | ErrorKind::QuotaExceeded) =
            created.as_ref().map_err(io::Error::kind)
        {
            *journal = None;
            let _ = journal::overwrite(&self.state, state::VERSION, &snapshot);
        }
        *journal = Some((created?, snapshot.len()));
        Ok(())
    }

    /// Adds to the state that was last saved.
    pub fn save_change(&self, change: &Change) -> io::Result<()> {
        self.journal.lock().as_mut().ok_or(ErrorKind::NotFound)?.0.append(&line(change))
    }

    /// Whether it is time to save the state whole again.
    pub fn is_long(&self) -> bool {
        self.journal
            .lock()
            .as_ref()
            .is_some_and(|(journal, first)| journal.len() > 2 * first + SLACK)
    }

    pub fn save_blocked(&self, blocks: &Blocks) -> io::Result<()> {
        let by = blocks.iter().filter_map(|(uuid, by)| Some((uuid.clone(), by.clone()?))).collect();
        let blocked = blocks.keys().cloned().collect();
        save_for_good(&self.blocked, &BlockedFile { version: VERSION, blocked, by })
    }

    pub fn save_prefs(&self, users: &BTreeMap<Uid, Prefs>) -> io::Result<()> {
        save_for_good(&self.prefs, &PrefsFile { version: VERSION, users })
    }
}

/// Makes an empty file, unless there is one.
pub fn create_private(path: &Path) -> io::Result<()> {
    File::options().write(true).create_new(true).mode(0o600).open(path).map(drop)
}

fn write_private(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(bytes).map(|()| file)
}

fn save_for_good(path: &Path, file: &impl Serialize) -> io::Result<()> {
    let new = path.with_extension("new");
    write_private(&new, &serde_json::to_vec_pretty(file)?)?.sync_all()?;
    fs::rename(&new, path)?;
    path.parent().map_or(Ok(()), |dir| File::open(dir)?.sync_all())
}

fn document<T: DeserializeOwned>(_: u32, bytes: &[u8]) -> Result<T, String> {
    serde_json::from_slice(bytes).map_err(|error| error.to_string())
}

/// `None` if there is no such file. The inner error is damage; the outer one stops the daemon.
fn read<T>(
    path: &Path,
    newest: u32,
    parse: fn(u32, &[u8]) -> Result<T, String>,
) -> Result<Result<Option<T>, String>, String> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    let shown = path.display();
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Ok(None)),
        other => other.map_err(|error| format!("{shown}: {error}"))?,
    };
    match Versioned::deserialize(&mut serde_json::Deserializer::from_slice(&bytes)) {
        Ok(Versioned { version }) if version > newest => Err(format!(
            "{shown} has format {version}, from a newer gpulock; this one reads {newest}"
        )),
        Ok(Versioned { version }) => Ok(parse(version, &bytes).map(Some)),
        Err(error) => Ok(Err(error.to_string())),
    }
}

/// Returns the warning.
fn set_aside(path: &Path, damage: &str) -> String {
    let aside = path.with_extension("damaged");
    let fate = match fs::rename(path, &aside) {
        Ok(()) => format!("is set aside as {}", aside.display()),
        Err(error) => format!("could not be set aside: {error}"),
    };
    common::text::escape(format!("{} was damaged ({damage}) and {fate}", path.display()))
}
