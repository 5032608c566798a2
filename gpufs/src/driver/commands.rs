//! Command lines of the processes on a board.
//!
//! Reading `/proc/PID/cmdline` waits for the process's memory lock, which a process that is stuck in the
//! driver or on NFS may never give up. So each command line is read once, on a thread of its own.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use common::text::{escape, shorten};

use crate::host::procfs;

pub const MAX_COMMAND: usize = 200;
const READ_TIMEOUT: Duration = Duration::from_millis(20);
const MAX_READERS: usize = 16;

static READERS: AtomicUsize = AtomicUsize::new(0);

/// Maps each pid to the name that the process had, and to its command line once that has been read.
#[derive(Default)]
pub struct Commands(HashMap<u32, (String, Arc<OnceLock<String>>)>);

impl Commands {
    pub fn retain(&mut self, listed: impl Fn(u32) -> bool) {
        self.0.retain(|pid, _| listed(*pid));
    }

    /// Returns the command line, or `name` while that is not to be had.
    pub fn get(&mut self, pid: u32, name: &str) -> String {
        let known = self.0.get(&pid).is_some_and(|(was, _)| was == name);
        if !known && !procfs::hides_others() && READERS.load(Ordering::Relaxed) < MAX_READERS {
            self.0.insert(pid, (name.to_owned(), fetch(pid)));
        }
        let command = self.0.get(&pid).filter(|(was, _)| was == name).and_then(|(_, c)| c.get());
        command.map_or(name, String::as_str).to_owned()
    }
}

fn fetch(pid: u32) -> Arc<OnceLock<String>> {
    let cell = Arc::new(OnceLock::new());
    let (done, finished) = mpsc::channel::<()>();
    let filled = Arc::clone(&cell);
    let reader = thread::Builder::new().spawn(move || {
        READERS.fetch_add(1, Ordering::Relaxed);
        if let Some(command) = read(pid) {
            filled.get_or_init(|| command);
        }
        READERS.fetch_sub(1, Ordering::Relaxed);
        drop(done);
    });
    if reader.is_ok() {
        let _ = finished.recv_timeout(READ_TIMEOUT);
    }
    cell
}

fn read(pid: u32) -> Option<String> {
    let mut bytes = Vec::new();
    File::open(format!("/proc/{pid}/cmdline")).ok()?.take(4096).read_to_end(&mut bytes).ok()?;
    let words = bytes.split(|byte| *byte == 0).filter(|word| !word.is_empty());
    let command = words.map(escape).collect::<Vec<_>>().join(" ");
    (!command.is_empty()).then(|| shorten(&command, MAX_COMMAND))
}
