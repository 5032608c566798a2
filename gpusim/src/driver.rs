//! The simulated library as a whole: its scenario, its faults and its boards.

use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use crate::call::{Call, Result, code};
use crate::scenario::Scenario;
use crate::script::{Script, Source};
use crate::settings::Store;

const HANG_POLL: Duration = Duration::from_millis(20);

pub struct Driver {
    script: Mutex<Script>,
    pub(crate) store: Mutex<Store>,
    turn: Mutex<()>,
}

impl Driver {
    /// Opens the driver. With `state`, settings live in that directory; without, in this process.
    pub fn open(
        source: Source,
        state: Option<&Path>,
    ) -> std::result::Result<Self, crate::OpenError> {
        let store = match state {
            Some(dir) => Store::shared(dir)
                .map_err(|error| crate::OpenError::State { dir: dir.into(), error })?,
            None => Store::Private(Default::default(), Default::default()),
        };
        let script = Mutex::new(Script::open(source)?);
        Ok(Driver { script, store: Mutex::new(store), turn: Mutex::new(()) })
    }

    pub fn init(&self) -> Result<()> {
        self.enter(None).map(drop)
    }

    pub fn version(&self) -> Result<String> {
        let scenario = self.enter(None)?;
        Ok(scenario.driver.version.clone().unwrap_or_else(|| "550.54.15".into()))
    }

    pub fn count(&self) -> Result<u32> {
        Ok(self.enter(None)?.boards.len() as u32)
    }

    /// Returns a process's name, which only recorded processes have. The real driver also reads the
    /// others' from `/proc`.
    pub fn process_name(&self, pid: u32) -> Result<String> {
        let scenario = self.enter(None)?;
        let all = scenario.boards.iter().flat_map(|board| board.running());
        let mut named = all.filter(|process| [process.pid, process.moved_pid()].contains(&pid));
        named.find_map(|process| process.recorded_name.clone()).ok_or(code::NOT_FOUND)
    }

    pub fn has_symbol(&self, symbol: &str) -> bool {
        !self.script.lock().current().driver.missing.iter().any(|missing| missing == symbol)
    }

    /// Returns the scenario, or hangs or fails as it says. Every call goes through this.
    pub(crate) fn enter(&self, call: Option<(u32, Call)>) -> Result<Arc<Scenario>> {
        let mut scenario = self.script.lock().current();
        let _turn = scenario.driver.one_lock.then(|| self.turn.lock());
        let hangs = |scenario: &Scenario| {
            let board = call.and_then(|(index, _)| scenario.boards.get(index as usize));
            scenario.driver.hang || board.is_some_and(|board| board.hang)
        };
        while hangs(&scenario) {
            thread::sleep(HANG_POLL);
            scenario = self.script.lock().current();
        }
        if let Some(error) = scenario.driver.error {
            return Err(error);
        }
        if let Some((index, call)) = call {
            let board = scenario.boards.get(index as usize).ok_or(code::INVALID_ARGUMENT)?;
            if board.lost {
                return Err(code::GPU_IS_LOST);
            }
            if let Some(error) = board.errors.get(&call) {
                return Err(*error);
            }
            // Captures from drivers 590 and 595 show this error in place of application clocks.
            if call.is_application_clock() && is_at_least(&scenario, 590) {
                return Err(code::DEPRECATED);
            }
            if matches!(call, Call::GetMemoryLimits | Call::SetMemoryLimits)
                && !is_at_least(&scenario, 615)
            {
                return Err(code::FUNCTION_NOT_FOUND);
            }
        }
        Ok(scenario)
    }
}

fn is_at_least(scenario: &Scenario, release: u32) -> bool {
    let major = scenario.driver.version.as_ref().and_then(|v| v.split('.').next()?.parse().ok());
    major.is_some_and(|major: u32| major >= release)
}
