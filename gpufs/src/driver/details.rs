//! What can stall about the processes on a board: their command lines, and their containers' names.
//!
//! Reading `/proc/PID/cmdline` waits for the process's memory lock, which a process that is stuck in the
//! driver or on NFS may never give up. So each detail is read once, on a thread of its own.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use common::text::{escape, shorten};

use crate::host::{containers, procfs};

pub const MAX_COMMAND: usize = 200;
const READ_TIMEOUT: Duration = Duration::from_millis(20);
const MAX_READERS: usize = 16;

static READERS: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub struct Details {
    commands: Readings,
    containers: Readings,
}

/// Maps each pid to what its detail was read for, and to that detail once it has been read.
#[derive(Default)]
struct Readings(HashMap<u32, (String, Arc<OnceLock<String>>)>);

impl Details {
    pub fn retain(&mut self, listed: impl Fn(u32) -> bool) {
        self.commands.0.retain(|pid, _| listed(*pid));
        self.containers.0.retain(|pid, _| listed(*pid));
    }

    /// Returns the command line, or `name` while that is not to be had.
    pub fn command(&mut self, pid: u32, name: &str) -> String {
        self.commands.get(pid, name, |pid, _| command_line(pid)).unwrap_or_else(|| name.into())
    }

    pub fn container(&mut self, pid: u32, id: &str) -> String {
        let name = self.containers.get(pid, id, |_, id| containers::name(id));
        name.unwrap_or_else(|| containers::short_id(id))
    }
}

impl Readings {
    fn get(
        &mut self,
        pid: u32,
        key: &str,
        read: fn(u32, &str) -> Option<String>,
    ) -> Option<String> {
        let known = self.0.get(&pid).is_some_and(|(was, _)| was == key);
        if !known && READERS.load(Ordering::Relaxed) < MAX_READERS {
            let owned = key.to_owned();
            self.0.insert(pid, (key.to_owned(), fetch(move || read(pid, &owned))));
        }
        self.0.get(&pid).filter(|(was, _)| was == key)?.1.get().cloned()
    }
}

fn fetch(read: impl FnOnce() -> Option<String> + Send + 'static) -> Arc<OnceLock<String>> {
    let cell = Arc::new(OnceLock::new());
    let (done, finished) = mpsc::channel::<()>();
    let filled = Arc::clone(&cell);
    let reader = thread::Builder::new().spawn(move || {
        READERS.fetch_add(1, Ordering::Relaxed);
        if let Some(detail) = read() {
            filled.get_or_init(|| detail);
        }
        READERS.fetch_sub(1, Ordering::Relaxed);
        drop(done);
    });
    if reader.is_ok() {
        let _ = finished.recv_timeout(READ_TIMEOUT);
    }
    cell
}

fn command_line(pid: u32) -> Option<String> {
    if procfs::hides_others() {
        return None;
    }
    let mut bytes = Vec::new();
    File::open(format!("/proc/{pid}/cmdline")).ok()?.take(4096).read_to_end(&mut bytes).ok()?;
    let words = bytes.split(|byte| *byte == 0).filter(|word| !word.is_empty());
    let command = words.map(escape).collect::<Vec<_>>().join(" ");
    (!command.is_empty()).then(|| shorten(&command, MAX_COMMAND))
}
