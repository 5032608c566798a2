//! The files that outlast a reboot. Each is one JSON document, and is replaced whole.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use common::Uid;
use common::protocol::Prefs;
use jiff::Timestamp;
use ledger::{Block, Blocks, Calendar, Uuid};
use serde::{Deserialize, Serialize};

use super::{Damage, write_private};

pub const VERSION: u32 = 1;
pub const BLOCKED: &str = "blocked.json";
pub const PREFS: &str = "prefs.json";
pub const BOOKINGS: &str = "bookings.json";
pub const RECENT_USE: &str = "recent-use.json";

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

#[derive(Serialize, Deserialize)]
struct BookingsFile<C> {
    version: u32,
    calendar: C,
}

/// Each user's recent use in board-seconds, as it stood at that time.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecentUse {
    pub time: Timestamp,
    pub users: BTreeMap<Uid, f64>,
}

#[derive(Serialize, Deserialize)]
struct RecentUseFile<R> {
    version: u32,
    recent_use: R,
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

    pub fn save_calendar(&self, calendar: &Calendar) -> io::Result<()> {
        self.save(BOOKINGS, &BookingsFile { version: VERSION, calendar })
    }

    pub fn save_recent_use(&self, recent_use: &RecentUse) -> io::Result<()> {
        self.save(RECENT_USE, &RecentUseFile { version: VERSION, recent_use })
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

pub(super) fn parse_calendar(_version: u32, bytes: &[u8]) -> Result<Calendar, Damage> {
    Ok(serde_json::from_slice::<BookingsFile<_>>(bytes)?.calendar)
}

pub(super) fn parse_recent_use(_version: u32, bytes: &[u8]) -> Result<RecentUse, Damage> {
    Ok(serde_json::from_slice::<RecentUseFile<_>>(bytes)?.recent_use)
}
