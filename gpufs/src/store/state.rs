//! The state, which is kept until a reboot. It is a [journal](super::journal) whose first line names the
//! boot, and whose further lines are each a list of the ledger's changes.
//!
//! Nothing is synced to disk: the state has only to survive the daemon, and logins wait for it.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use ledger::{Change, Snapshot};
use serde::{Deserialize, Serialize};

use super::journal::{self, Journal};
use super::{Damage, version2, version3};

pub const VERSION: u32 = 4;
/// The second is a copy, which is read only if the first is damaged or missing.
pub const NAMES: [&str; 2] = ["state.json", "spare.json"];
/// The state is written afresh once its changes outweigh it by this many bytes.
const SLACK: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
struct Boot {
    boot_id: String,
}

pub struct StateFile {
    paths: [PathBuf; 2],
    boot: Boot,
    /// This is the open journal with its length when it was begun. Without one, the file is behind
    /// the ledger, and the next save writes it whole.
    journal: Option<(Journal, usize)>,
}

impl StateFile {
    pub fn new(runtime_dir: &Path, boot_id: &str) -> Self {
        let paths = NAMES.map(|name| runtime_dir.join(name));
        StateFile { paths, boot: Boot { boot_id: boot_id.into() }, journal: None }
    }

    pub fn is_behind(&self) -> bool {
        self.journal.is_none()
    }

    /// Has the next save write the state whole.
    pub fn compact_next(&mut self) {
        self.journal = None;
    }

    /// Stores changes that the ledger has made. The snapshot already has them.
    pub fn save(&mut self, changes: &[Change], snapshot: &Snapshot) -> io::Result<()> {
        match self.append(changes) {
            Ok(()) if !self.is_long() => Ok(()),
            _ => self.write_whole(snapshot),
        }
    }

    /// Stores changes that the ledger will make only if this succeeds. The snapshot lacks them.
    pub fn save_ahead(&mut self, changes: &[Change], snapshot: &Snapshot) -> io::Result<()> {
        if self.is_behind() || self.is_long() {
            self.write_whole(snapshot)?;
        }
        self.append(changes)
    }

    fn is_long(&self) -> bool {
        self.journal.as_ref().is_some_and(|(journal, first)| journal.len() > 2 * first + SLACK)
    }

    fn append(&mut self, changes: &[Change]) -> io::Result<()> {
        let (journal, _) = self.journal.as_mut().ok_or(ErrorKind::NotFound)?;
        let appended = if changes.is_empty() { Ok(()) } else { journal.append(&line(&changes)?) };
        appended.inspect_err(|_| self.journal = None)
    }

    /// On a full file system this fails, because nothing could be added to the state. The state is then
    /// still written over the last one, so that the holds that have ended stay ended.
    fn write_whole(&mut self, snapshot: &Snapshot) -> io::Result<()> {
        let lines = [line(&self.boot)?, line(&snapshot.changes())?].concat();
        self.journal = None;
        let created = Journal::create(&self.paths, VERSION, &lines).inspect_err(|error| {
            if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) {
                let _ = journal::overwrite(&self.paths, VERSION, &lines);
            }
        });
        self.journal = Some((created?, lines.len()));
        Ok(())
    }
}

fn line(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}

/// Returns the id of the boot in which the state was written, and the state.
pub(super) fn parse(version: u32, bytes: &[u8]) -> Result<(String, Snapshot), Damage> {
    if version < 3 {
        return version2::parse(version, bytes);
    }
    let mut lines = journal::lines(bytes)?;
    let Boot { boot_id } = serde_json::from_slice(lines.next().unwrap_or_default())?;
    let mut snapshot = Snapshot::default();
    for line in lines {
        let changes: Vec<Change> =
            if version == 3 { version3::changes(line)? } else { serde_json::from_slice(line)? };
        changes.iter().for_each(|it| _ = snapshot.apply(it));
    }
    if version == 3 {
        version3::add_jobs(&mut snapshot);
    }
    Ok((boot_id, snapshot))
}
