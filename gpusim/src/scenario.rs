//! The scenario: which boards there are and what is happening to them.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use serde::Deserialize;

use crate::call::{Call, Code};
use crate::model::Kind;

/// The kernel driver's limit on boards.
const MOST_BOARDS: usize = 248;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    pub driver: DriverScript,
    #[serde(rename = "board")]
    pub boards: Vec<Board>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DriverScript {
    pub version: Option<String>,
    pub error: Option<Code>,
    pub hang: bool,
    /// Calls take turns, so that one which hangs stops all others in its process.
    pub one_lock: bool,
    /// Symbols that this release of the library lacks.
    pub missing: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Board {
    pub model: Kind,
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub minor: Option<u32>,
    pub bus: Option<u8>,
    /// Boards with the same number share an NVLink, a PCIe switch, a NUMA node.
    pub nvlink: Option<u32>,
    pub switch: Option<u32>,
    pub node: u32,
    pub utilization: Option<u32>,
    pub memory_utilization: Option<u32>,
    /// MiB in use besides what the processes have.
    pub memory_used: u64,
    pub temperature: Option<u32>,
    pub mig: bool,
    pub lost: bool,
    pub hang: bool,
    pub errors: BTreeMap<Call, Code>,
    /// Settings that are accepted and have no effect.
    pub ignores: Vec<Call>,
    #[serde(rename = "process")]
    pub processes: Vec<Process>,
    /// They exist only while `mig` is true.
    #[serde(rename = "instance")]
    pub instances: Vec<Instance>,
    /// One that is added to the end happens then.
    pub xids: Vec<Xid>,
}

/// A MIG device.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Instance {
    pub profile: Profile,
    /// Without it: its position in the list.
    pub index: Option<u32>,
    /// Without it: its index plus one.
    pub gpu_instance: Option<u32>,
    #[serde(default)]
    pub compute_instance: u32,
    #[serde(default, rename = "process")]
    pub processes: Vec<Process>,
}

/// As in `1g.10gb`.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Profile {
    pub name: String,
    pub gigabytes: u16,
}

impl TryFrom<String> for Profile {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let size =
            name.rsplit_once("g.").and_then(|(_, size)| size.strip_suffix("gb")?.parse().ok());
        Ok(Profile { gigabytes: size.ok_or("expected a profile such as 1g.10gb")?, name })
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Xid {
    pub code: u64,
    pub gpu_instance: Option<u32>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Process {
    pub pid: u32,
    #[serde(default)]
    pub kind: ProcessKind,
    /// MiB; unknown if absent.
    pub memory: Option<u64>,
    #[serde(default)]
    pub utilization: u32,
    #[serde(default)]
    pub memory_utilization: u32,
    /// Stays listed after it has exited.
    #[serde(default)]
    pub stale: bool,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessKind {
    #[default]
    Compute,
    Graphics,
    Both,
    Mps,
}

impl Process {
    /// Whether the driver would list it now.
    pub fn is_listed(&self) -> bool {
        // A process that has exited has no `exe`, even while it waits to be reaped.
        let link = || fs::read_link(format!("/proc/{}/exe", self.pid));
        self.stale || !link().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
    }
}

impl Board {
    /// With their indexes.
    pub fn instances(&self) -> impl Iterator<Item = (u32, &Instance)> {
        let all = (0..).zip(&self.instances).filter(|_| self.mig);
        all.map(|(position, instance)| (instance.index.unwrap_or(position), instance))
    }

    /// The processes that the driver would list now, its instances' too.
    pub fn running(&self) -> impl Iterator<Item = &Process> {
        let within = self.instances().flat_map(|(_, instance)| &instance.processes);
        self.processes.iter().chain(within).filter(|process| process.is_listed())
    }

    pub fn load(&self) -> u32 {
        let sum = || self.running().map(|process| process.utilization).fold(0, u32::saturating_add);
        self.utilization.unwrap_or_else(sum).min(100)
    }
}

/// A count of idle boards, or a scenario file.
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
            _ => Err(format!("give a count from 1 to {MOST_BOARDS}, or a scenario file")),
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
        let blame = |why: &dyn std::fmt::Display| format!("{}: {why}", path.display());
        let text = fs::read_to_string(path).map_err(|error| blame(&error))?;
        // An editor that saves in place empties the file first.
        if text.trim().is_empty() {
            return Err(blame(&"the file is empty"));
        }
        let scenario: Scenario = toml::from_str(&text).map_err(|error| blame(&error))?;
        if scenario.boards.len() > MOST_BOARDS {
            return Err(blame(&format!("more than {MOST_BOARDS} boards")));
        }
        self.scenario = Arc::new(scenario);
        Ok(())
    }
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
