//! The processes that the stand-in `libcuda` has put on a scenario's boards. Each change is a line in a file
//! beside the scenario, so that any number of programs can add to it while someone edits that.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::scenario::{Process, Scenario};

/// What one process has of one board or MIG instance.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Context {
    pub pid: u32,
    pub board: u32,
    pub instance: Option<u32>,
    /// This is in MiB.
    pub memory: u64,
    pub utilization: u32,
}

pub(crate) fn path(scenario: &Path) -> PathBuf {
    scenario.with_extension("programs")
}

impl Context {
    pub fn record(&self, scenario: &Path) -> io::Result<()> {
        let line = serde_json::to_string(self)? + "\n";
        File::options().append(true).create(true).open(path(scenario))?.write_all(line.as_bytes())
    }
}

pub(crate) fn add_to(scenario: &mut Scenario, file: &Path) {
    let text = fs::read_to_string(path(file)).unwrap_or_default();
    let all = text.lines().flat_map(serde_json::from_str::<Context>);
    let latest = BTreeMap::from_iter(all.map(|it| ((it.pid, it.board, it.instance), it)));
    for Context { pid, board, instance, memory, utilization } in latest.into_values() {
        let process = Process { pid, memory: Some(memory), utilization, ..Process::default() };
        let Some(board) = scenario.boards.get_mut(board as usize) else { continue };
        let at = board.instances().position(|(index, _)| Some(index) == instance);
        let list = at.map_or(&mut board.processes, |at| &mut board.instances[at].processes);
        list.extend(process.is_listed().then_some(process));
    }
}
