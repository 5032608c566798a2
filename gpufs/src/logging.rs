//! Logging to standard error, by a thread of its own: a reader that stalls must not stall logins.

use std::io::Write;
use std::sync::mpsc::{self, Sender, SyncSender};
use std::time::Duration;

use log::{Level, LevelFilter, Log, Metadata, Record};

/// Lines beyond this many are dropped.
const BACKLOG: usize = 4096;

enum Message {
    Line(String),
    Flush(Sender<()>),
}

struct Logger(SyncSender<Message>);

pub fn start() {
    let (sender, messages) = mpsc::sync_channel(BACKLOG);
    super::spawn("log", move || {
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

impl Log for Logger {
    /// fuser warns of each operation that we leave out, which any user could fill the log with.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("gpufs") || metadata.level() == Level::Error
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let level = match record.level() {
                Level::Error => "error: ",
                Level::Warn => "warning: ",
                _ => "",
            };
            let _ = self.0.try_send(Message::Line(format!("gpufs: {level}{}\n", record.args())));
        }
    }

    fn flush(&self) {
        let (done, finished) = mpsc::channel();
        let _ = self.0.try_send(Message::Flush(done));
        let _ = finished.recv_timeout(Duration::from_secs(1));
    }
}
