//! Where the library that steers programs is, and the file by which it goes while the daemon is away.

use std::fs;
use std::io::{self, Write};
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
            let text = text.unwrap_or_default();
            let written = fs::write(&new, &text)
                .and_then(|()| fs::rename(new, &self.path))
                .or_else(|_| self.write_over(text));
            self.written = written.ok().map(|()| published);
        }
    }

    /// On a full file system a hold can still fit in the state's last block, and then so must its owner's name here.
    fn write_over(&self, mut text: Vec<u8>) -> io::Result<()> {
        let mut file = fs::File::options().write(true).open(&self.path)?;
        text.resize(text.len().max(file.metadata()?.len() as usize), b' ');
        file.write_all(&text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_is_kept_true_where_no_new_one_can_be_made() {
        let dir = tempfile::tempdir().unwrap();
        let mut file = PublishedFile::new(dir.path());
        file.sync(Published {
            cpu: vec![1000, 1001].into_iter().collect(),
            ..Published::default()
        });
        fs::create_dir(file.path.with_extension("new")).unwrap();
        file.sync(Published::default());
        assert_eq!(Published::read(&dir.path().join("socket")), Some(Published::default()));
    }
}
