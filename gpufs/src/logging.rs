//! Logging to standard error, by a thread of its own: a reader that stalls must not stall logins.

use std::fmt::Display;
use std::io::Write;
use std::sync::LazyLock;
use std::sync::mpsc::{self, Sender, SyncSender};
use std::time::Duration;

use log::{Level, LevelFilter, Log, Metadata, Record};

/// Lines beyond this many are dropped.
const BACKLOG: usize = 4096;

/// Whether standard error is the journal, which takes a priority from the start of a line. systemd names
/// its stream in a variable, which a shell may have inherited along with another standard error.
static TO_JOURNAL: LazyLock<bool> = LazyLock::new(|| {
    let stream =
        nix::sys::stat::fstat(std::io::stderr()).map(|s| format!("{}:{}", s.st_dev, s.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
});

enum Message {
    Line(String),
    Flush(Sender<()>),
}

struct Logger(SyncSender<Message>);

pub fn start() {
    let (sender, messages) = mpsc::sync_channel(BACKLOG);
    crate::host::spawn("log", move || {
        for message in messages {
            match message {
                Message::Line(line) => drop(std::io::stderr().write_all(line.as_bytes())),
                Message::Flush(done) => drop(done),
            }
        }
    });
    if log::set_logger(Box::leak(Box::new(Logger(sender)))).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

/// Says why the program is about to exit. This needs no logger.
pub fn fatal(why: &dyn Display) {
    let _ = std::io::stderr().write_all(line(Level::Error, why).as_bytes());
}

fn line(level: Level, message: &dyn Display) -> String {
    let prefix = match (*TO_JOURNAL, level) {
        (true, Level::Error) => "<3>",
        (true, Level::Warn) => "<4>",
        (true, _) => "<6>",
        (false, Level::Error) => "gpufs: error: ",
        (false, Level::Warn) => "gpufs: warning: ",
        (false, _) => "gpufs: ",
    };
    format!("{prefix}{message}\n")
}

impl Log for Logger {
    /// fuser warns of each operation that we leave out, which any user could fill the log with.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("gpufs") || metadata.level() == Level::Error
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let _ = self.0.try_send(Message::Line(line(record.level(), record.args())));
        }
    }

    fn flush(&self) {
        let (done, finished) = mpsc::channel();
        let _ = self.0.try_send(Message::Flush(done));
        let _ = finished.recv_timeout(Duration::from_secs(1));
    }
}
