//! Where the library that steers programs is, and the file by which it goes while the daemon is away.

use std::fs;
use std::path::{Path, PathBuf};

use common::steering::{LIBRARY, Published};

/// Finds the library where it is installed, or beside a daemon that has only been built.
pub fn find_library() -> Option<String> {
    let program = std::env::current_exe().ok()?;
    let (bin, prefix) = (program.parent()?, program.parent()?.parent()?);
    let mut places =
        [prefix.join("lib/gpulock"), bin.into()].into_iter().map(|it| it.join(LIBRARY));
    places.find(|path| path.exists())?.into_os_string().into_string().ok()
}

pub struct PublishedFile {
    path: PathBuf,
    written: Option<Published>,
}

impl PublishedFile {
    pub fn new(runtime_dir: &Path) -> Self {
        PublishedFile { path: Published::path(&runtime_dir.join("socket")), written: None }
    }

    /// What fails is tried again at the next call.
    pub fn sync(&mut self, published: Published) {
        if self.written.as_ref() != Some(&published) {
            let (new, text) = (self.path.with_extension("new"), serde_json::to_vec(&published));
            let written = fs::write(&new, text.unwrap_or_default())
                .and_then(|()| fs::rename(new, &self.path));
            self.written = written.ok().map(|()| published);
        }
    }
}
