//! Where the simulated driver keeps what was set: in memory, or in a directory that several
//! processes share as they would share the kernel's driver.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::Pair;

/// The limits on a cgroup's memory. Both are in bytes. With 0 and `u64::MAX` there is no limit.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    pub soft: u64,
    pub hard: u64,
}

#[derive(Debug, Default, Clone, Copy, Serialize, Deserialize)]
pub struct Settings {
    pub app_clocks: Option<Pair>,
    pub graphics_lock: Option<(u32, u32)>,
    pub memory_lock: Option<(u32, u32)>,
    pub milliwatts: Option<u32>,
    pub persistent: bool,
    pub autoboost_off: bool,
}

/// The settings of all boards, by UUID.
type All = HashMap<String, Settings>;
/// The limits on memory, by the board's UUID and the cgroup's inode.
type AllLimits = HashMap<String, Limits>;

const SETTINGS: &str = "settings";
const LIMITS: &str = "limits";

pub enum Store {
    Private(All, AllLimits),
    /// The file is this client's share of the lock that tells whether any client is left.
    Shared {
        dir: PathBuf,
        _client: File,
    },
}

impl Store {
    pub fn shared(dir: &Path) -> io::Result<Self> {
        let client = File::open(dir)?;
        let first = client.try_lock().is_ok();
        if first {
            // Without persistence mode, settings go when the last client does.
            update(dir, SETTINGS, |all: &mut All| all.retain(|_, settings| settings.persistent))?;
        }
        client.lock_shared()?;
        Ok(Store::Shared { dir: dir.into(), _client: client })
    }

    /// Returns a board's settings, or `None` if nothing has been set on it.
    pub fn get(&self, uuid: &str) -> Option<Settings> {
        match self {
            Store::Private(all, _) => all.get(uuid).copied(),
            Store::Shared { dir, .. } => load(dir, SETTINGS).remove(uuid),
        }
    }

    pub fn change(
        &mut self,
        uuid: &str,
        initial: Settings,
        edit: impl FnOnce(&mut Settings),
    ) -> io::Result<()> {
        let edit = |all: &mut All| edit(all.entry(uuid.into()).or_insert(initial));
        match self {
            Store::Private(all, _) => edit(all),
            Store::Shared { dir, .. } => update(dir, SETTINGS, edit)?,
        }
        Ok(())
    }

    pub fn limits(&self, key: &str) -> Option<Limits> {
        match self {
            Store::Private(_, all) => all.get(key).copied(),
            Store::Shared { dir, .. } => load(dir, LIMITS).remove(key),
        }
    }

    pub fn set_limits(&mut self, key: String, limits: Limits) -> io::Result<()> {
        let edit = |all: &mut AllLimits| _ = all.insert(key, limits);
        match self {
            Store::Private(_, all) => edit(all),
            Store::Shared { dir, .. } => update(dir, LIMITS, edit)?,
        }
        Ok(())
    }

    /// Adds a line to the directory's `calls`, where tests see what reached the driver.
    pub fn record(&self, line: &str) -> io::Result<()> {
        let Store::Shared { dir, .. } = self else { return Ok(()) };
        let mut calls = File::options().create(true).append(true).open(dir.join("calls"))?;
        calls.write_all(format!("{line}\n").as_bytes())
    }
}

fn load<T: DeserializeOwned>(dir: &Path, name: &str) -> HashMap<String, T> {
    let bytes = fs::read(dir.join(name).with_extension("json")).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}

fn update<T: Serialize + DeserializeOwned>(
    dir: &Path,
    name: &str,
    edit: impl FnOnce(&mut HashMap<String, T>),
) -> io::Result<()> {
    let file = |extension| dir.join(name).with_extension(extension);
    let turn = File::create(file("lock"))?;
    turn.lock()?;
    let mut all = load(dir, name);
    edit(&mut all);
    fs::write(file("new"), serde_json::to_vec(&all)?)?;
    fs::rename(file("new"), file("json"))
}
