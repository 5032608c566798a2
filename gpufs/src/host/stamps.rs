//! The files that [`common::STAMPS`] describes, by which the shell hook learns of a change.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use common::Uid;
use ledger::Stamps;

pub struct StampFiles {
    dir: PathBuf,
    /// What each user's file says, or `None` if that is not known.
    own: BTreeMap<Uid, Option<u64>>,
    default: Option<u64>,
}

impl StampFiles {
    pub fn open(runtime_dir: &Path) -> io::Result<Self> {
        let dir = runtime_dir.join(common::STAMPS);
        fs::create_dir_all(&dir)?;
        let uids =
            fs::read_dir(&dir)?.filter_map(|file| file.ok()?.file_name().to_str()?.parse().ok());
        Ok(StampFiles { own: uids.map(|uid| (uid, None)).collect(), dir, default: None })
    }

    /// Makes the files match the stamps. What fails is tried again at the next call.
    pub fn sync(&mut self, stamps: &Stamps) {
        if self.default != Some(stamps.default) {
            self.default = self.write(common::DEFAULT_STAMP, stamps.default);
        }
        for uid in self.own.keys().filter(|uid| !stamps.own.contains_key(uid)) {
            let _ = fs::remove_file(self.dir.join(uid.to_string()));
        }
        self.own.retain(|uid, _| stamps.own.contains_key(uid));
        for (uid, stamp) in &stamps.own {
            if self.own.get(uid) != Some(&Some(*stamp)) {
                self.own.insert(*uid, self.write(uid, *stamp));
            }
        }
    }

    /// A file is written in place and at one length, so that it takes no new room on a full file system.
    fn write(&self, name: impl fmt::Display, stamp: u64) -> Option<u64> {
        let path = self.dir.join(name.to_string());
        let mut file =
            fs::File::options().write(true).create(true).truncate(false).open(path).ok()?;
        file.write_all(format!("{stamp:016x}\n").as_bytes()).ok().map(|()| stamp)
    }
}
