//! The latest events, as in the file `events`. Each line stands for itself, so there is no version, and one
//! that is damaged is passed over. Nothing is synced.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;

use super::write_private;

pub const FILE: &str = "events.jsonl";
/// The file is begun anew, with the events that the daemon still has, once this many bytes have been added.
const SLACK: usize = 2 << 20;

pub struct EventFile {
    path: PathBuf,
    /// This is `None` while the file may end in half a line.
    added: Option<usize>,
}

impl EventFile {
    /// Returns the file with the events that are in it.
    pub fn open(data_dir: &Path) -> (EventFile, Vec<String>) {
        let path = data_dir.join(FILE);
        let text = String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into_owned();
        let whole = text.lines().filter(|line| serde_json::from_str::<IgnoredAny>(line).is_ok());
        (EventFile { path, added: None }, whole.map(String::from).collect())
    }

    /// Returns whether the next write replaces the file, and so must have all the events.
    pub fn is_long(&self) -> bool {
        self.added.is_none_or(|added| added > SLACK)
    }

    pub fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        let added = if self.is_long() { None } else { self.added };
        self.added = None;
        if added.is_some() {
            File::options().append(true).open(&self.path)?.write_all(lines)?;
        } else {
            let new = self.path.with_extension("new");
            write_private(&new, lines).inspect_err(|_| drop(fs::remove_file(&new)))?;
            fs::rename(new, &self.path)?;
        }
        self.added = Some(added.map_or(0, |added| added + lines.len()));
        Ok(())
    }
}
