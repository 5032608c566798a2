//! `gpufs --backup`: a copy of the data directory that is whole even while the daemon writes.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::data::{BLOCKED, BOOKINGS, PREFS, RECENT_USE};
use super::{events, sqlite, write_private};
use crate::{accounts, jobs};

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("{}: {error}", path.display())]
    Directory { path: PathBuf, error: io::Error },
    #[error("{} is the data directory itself", .0.display())]
    SameDirectory(PathBuf),
    #[error("{} cannot be copied to {}: {error}", file.display(), to.display())]
    Copy { file: PathBuf, to: PathBuf, error: io::Error },
}

/// An earlier backup in `to` is replaced file by file, and each file only by a whole one.
pub fn back_up(from: &Path, to: &Path) -> Result<(), BackupError> {
    let about = |path: &Path, error| BackupError::Directory { path: path.into(), error };
    let source = from.canonicalize().map_err(|error| about(from, error))?;
    DirBuilder::new().recursive(true).mode(0o700).create(to).map_err(|error| about(to, error))?;
    if to.canonicalize().is_ok_and(|target| target == source) {
        return Err(BackupError::SameDirectory(to.into()));
    }
    for name in [accounts::FILE, jobs::FILE, BLOCKED, PREFS, BOOKINGS, RECENT_USE, events::FILE] {
        let file = from.join(name);
        copy(&file, &to.join(name)).map_err(|error| BackupError::Copy {
            file,
            to: to.into(),
            error,
        })?;
    }
    File::open(to).and_then(|dir| dir.sync_all()).map_err(|error| about(to, error))
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let remove = |path: &Path| match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    };
    // SQLite would not say why it cannot open a file.
    match File::open(from) {
        Err(error) if error.kind() == ErrorKind::NotFound => return remove(to),
        opened => drop(opened?),
    }
    let new = to.with_extension("new");
    let written = if from.extension().is_some_and(|it| it == "sqlite") {
        let empty = write_private(&new, &[]);
        empty.and_then(|file| sqlite::copy(from, &new).map(|()| file).map_err(io::Error::other))
    } else {
        write_private(&new, &fs::read(from)?)
    };
    let replaced = written.and_then(|file| file.sync_all()).and_then(|()| fs::rename(&new, to));
    replaced.inspect_err(|_| drop(remove(&new)))
}
