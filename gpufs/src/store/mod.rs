//! What outlasts the daemon: the state in the runtime directory, until a reboot, and the blocks,
//! preferences, bookings, recent use and events in the data directory, beyond it.
//!
//! All are promised to every later release. `gpufs/tests/formats` keeps a sample of each version.

mod backup;
mod data;
mod events;
mod journal;
mod load;
pub mod sqlite;
mod state;
#[cfg(test)]
mod tests;
mod version2;
mod version3;

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub use backup::{BackupError, back_up};
pub use data::{DataFiles, RecentUse};
pub use events::EventFile;
pub use load::{LoadError, load};
pub use state::StateFile;

/// What is wrong with a file that can be read, but not understood.
#[derive(Debug, thiserror::Error)]
enum Damage {
    #[error("it is cut short")]
    CutShort,
    #[error("its checksum is wrong")]
    Checksum,
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

fn write_private(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(bytes).map(|()| file)
}
