//! Where a scenario comes from, and following its file.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use crate::recording;
use crate::scenario::{Board, Scenario};

/// The kernel driver's limit on boards.
const MOST_BOARDS: usize = 248;
/// A board's recording takes up to 100 KiB.
const MOST_BYTES: u64 = 32 << 20;

/// A count of idle boards, or a file with a scenario or a recording.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    Count(usize),
    File(PathBuf),
}

impl FromStr for Source {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(Source::File(text.into()));
        }
        match text.parse() {
            Ok(count @ 1..=MOST_BOARDS) => Ok(Source::Count(count)),
            _ => {
                Err(format!("give a count from 1 to {MOST_BOARDS}, a scenario file or a recording"))
            }
        }
    }
}

/// A scenario that follows its file. While the file is unreadable, the last good one stays.
pub struct Script {
    source: Source,
    stamp: Option<[i64; 4]>,
    scenario: Arc<Scenario>,
}

impl Script {
    pub fn open(source: Source) -> Result<Self, String> {
        let mut scenario = Scenario::default();
        if let Source::Count(count) = source {
            scenario.boards.resize_with(count, Board::default);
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

    fn reload(&mut self) -> Result<(), String> {
        let Source::File(path) = &self.source else { return Ok(()) };
        let stamp = fs::metadata(path)
            .map(|file| [file.ino() as i64, file.len() as i64, file.ctime(), file.ctime_nsec()])
            .unwrap_or_default();
        if self.stamp.replace(stamp) == Some(stamp) {
            return Ok(());
        }
        let scenario = read(path).map_err(|why| format!("{}: {why}", path.display()))?;
        self.scenario = Arc::new(scenario);
        Ok(())
    }
}

fn read(path: &Path) -> Result<Scenario, String> {
    let mut bytes = Vec::new();
    let size = File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes));
    if size.map_err(|error| error.to_string())? as u64 > MOST_BYTES {
        return Err(format!("it is larger than the limit of {} MiB", MOST_BYTES >> 20));
    }
    let text = common::text::decode(&bytes).map_err(|line| format!("line {line}: not UTF-8"))?;
    let scenario = match text.trim_start() {
        // An editor that saves in place empties the file first.
        "" => return Err("the file is empty".into()),
        text if text.contains("=NVSMI LOG=") => {
            return Err("this is the text of `nvidia-smi -q`; record it again with -q -x".into());
        }
        text if text.starts_with('<') || path.extension().is_some_and(|it| it == "xml") => {
            recording::parse(text)?
        }
        _ => toml::from_str(&text).map_err(|error| error.to_string())?,
    };
    if scenario.boards.len() > MOST_BOARDS {
        return Err(format!("more than {MOST_BOARDS} boards"));
    }
    Ok(scenario)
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
        let error = Script::open(Source::File(path)).err().unwrap();
        assert!(error.contains("GetNothing"), "{error}");
    }
}
