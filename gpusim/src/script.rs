//! Where a scenario comes from, and following its file.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use formats::input;

use crate::error::{FileError, MAX_BOARDS, OpenError};
use crate::scenario::{Scenario, SimulatedBoard};
use crate::{programs, recording};

/// A board's recording takes up to 100 KiB.
const MAX_BYTES: usize = 32 << 20;

/// A count of idle boards, or a file with a scenario or a recording.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    Count(usize),
    File(PathBuf),
}

impl FromStr for Source {
    type Err = OpenError;

    fn from_str(text: &str) -> Result<Self, OpenError> {
        if !text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(Source::File(text.into()));
        }
        match text.parse() {
            Ok(count @ 1..=MAX_BOARDS) => Ok(Source::Count(count)),
            _ => Err(OpenError::Count),
        }
    }
}

/// A scenario that follows its file. While the file is unreadable, the last good one stays.
pub struct Script {
    source: Source,
    stamp: Option<[[i64; 4]; 2]>,
    scenario: Arc<Scenario>,
}

impl Script {
    pub fn open(source: Source) -> Result<Self, OpenError> {
        let mut scenario = Scenario::default();
        if let Source::Count(count) = source {
            scenario.boards.resize_with(count, SimulatedBoard::default);
        }
        let mut script = Script { source, stamp: None, scenario: Arc::new(scenario) };
        script.reload()?;
        Ok(script)
    }

    pub fn current(&mut self) -> Arc<Scenario> {
        if let Err(why) = self.reload() {
            eprintln!("gpusim: keeping the last scenario: {why}");
        }
        Arc::clone(&self.scenario)
    }

    fn reload(&mut self) -> Result<(), OpenError> {
        let Source::File(path) = &self.source else { return Ok(()) };
        let stamp = [path, &programs::path(path)].map(|path| {
            fs::metadata(path)
                .map(|file| [file.ino() as i64, file.len() as i64, file.ctime(), file.ctime_nsec()])
                .unwrap_or_default()
        });
        if self.stamp.replace(stamp) == Some(stamp) {
            return Ok(());
        }
        let mut scenario =
            read(path).map_err(|error| OpenError::File { path: path.clone(), error })?;
        programs::add_to(&mut scenario, path);
        self.scenario = Arc::new(scenario);
        Ok(())
    }
}

fn read(path: &Path) -> Result<Scenario, FileError> {
    let bytes = input::read(path, MAX_BYTES)?;
    let text = input::decode(&bytes)?;
    let scenario = match text.trim_start() {
        // An editor that saves in place empties the file first.
        "" => return Err(FileError::Empty),
        text if text.contains("=NVSMI LOG=") => return Err(FileError::NotXml),
        text if text.starts_with('<') || path.extension().is_some_and(|it| it == "xml") => {
            recording::parse(text)?
        }
        _ => toml::from_str(&text).map_err(Box::new)?,
    };
    if scenario.boards.len() > MAX_BOARDS { Err(FileError::TooManyBoards) } else { Ok(scenario) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_follows_its_file_and_outlasts_a_bad_edit() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("boards.toml");
        fs::write(&path, "[[board]]").unwrap();
        let mut script = Script::open(Source::File(path.clone())).unwrap();
        fs::write(&path, "[[board]]\n[[board]]").unwrap();
        assert_eq!(script.current().boards.len(), 2);
        fs::write(&path, "[[board]]\nerrors = { GetNothing = 3 }").unwrap();
        assert_eq!(script.current().boards.len(), 2);
        let error = Script::open(Source::File(path)).err().unwrap().to_string();
        assert!(error.contains("GetNothing"), "{error}");
    }
}
