//! The files that outlast a reboot. Each is one JSON document, and is replaced whole.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use common::Uid;
use common::protocol::Prefs;
use ledger::{Block, Blocks, Uuid};
use serde::{Deserialize, Serialize};

use super::{Damage, write_private};

pub const VERSION: u32 = 1;
pub const BLOCKED: &str = "blocked.json";
pub const PREFS: &str = "prefs.json";

#[derive(Serialize, Deserialize)]
struct BlockedFile {
    version: u32,
    blocked: Vec<Uuid>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    by: BTreeMap<Uuid, Block>,
}

#[derive(Serialize, Deserialize)]
struct PrefsFile<U> {
    version: u32,
    users: U,
}

/// Saving waits for the disk.
pub struct DataFiles(PathBuf);

impl DataFiles {
    pub fn new(data_dir: &Path) -> Self {
        DataFiles(data_dir.into())
    }

    pub fn save_blocks(&self, blocks: &Blocks) -> io::Result<()> {
        let by = blocks.iter().filter_map(|(uuid, by)| Some((uuid.clone(), by.clone()?))).collect();
        let blocked = blocks.keys().cloned().collect();
        self.save(BLOCKED, &BlockedFile { version: VERSION, blocked, by })
    }

    pub fn save_prefs(&self, users: &BTreeMap<Uid, Prefs>) -> io::Result<()> {
        self.save(PREFS, &PrefsFile { version: VERSION, users })
    }

    fn save(&self, name: &str, file: &impl Serialize) -> io::Result<()> {
        let path = self.0.join(name);
        let new = path.with_extension("new");
        write_private(&new, &serde_json::to_vec_pretty(file)?)?.sync_all()?;
        fs::rename(&new, path)?;
        File::open(&self.0)?.sync_all()
    }
}

pub(super) fn parse_blocks(_version: u32, bytes: &[u8]) -> Result<Blocks, Damage> {
    let BlockedFile { blocked, mut by, .. } = serde_json::from_slice(bytes)?;
    Ok(blocked.into_iter().map(|uuid| (uuid.clone(), by.remove(&uuid))).collect())
}

pub(super) fn parse_prefs(_version: u32, bytes: &[u8]) -> Result<BTreeMap<Uid, Prefs>, Damage> {
    Ok(serde_json::from_slice::<PrefsFile<_>>(bytes)?.users)
}
