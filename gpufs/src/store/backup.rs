//! `gpufs --backup`: a copy of the data directory that is whole even while the daemon writes.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use super::{BLOCKED, PREFS, write_private};
use crate::accounts;

/// An earlier backup in `to` is replaced file by file, and each file only by a whole one.
pub fn back_up(from: &Path, to: &Path) -> Result<(), String> {
    let about = |path: &Path, error: io::Error| format!("{}: {error}", path.display());
    let source = from.canonicalize().map_err(|error| about(from, error))?;
    DirBuilder::new().recursive(true).mode(0o700).create(to).map_err(|error| about(to, error))?;
    if to.canonicalize().is_ok_and(|target| target == source) {
        return Err(format!("{} is the data directory itself", to.display()));
    }
    for name in [accounts::FILE, BLOCKED, PREFS] {
        copy(&from.join(name), &to.join(name)).map_err(|error| {
            format!("{} cannot be copied to {}: {error}", from.join(name).display(), to.display())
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
    let written = if from.ends_with(accounts::FILE) {
        let empty = write_private(&new, &[]);
        empty.and_then(|file| accounts::copy(from, &new).map(|()| file).map_err(io::Error::other))
    } else {
        write_private(&new, &fs::read(from)?)
    };
    let replaced = written.and_then(|file| file.sync_all()).and_then(|()| fs::rename(&new, to));
    replaced.inspect_err(|_| drop(remove(&new)))
}
