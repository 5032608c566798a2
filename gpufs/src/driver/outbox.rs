//! The driver process's way to the daemon.

use std::io::Write;
use std::os::unix::net::UnixStream;

use ledger::DriverError;
use nix::sys::signal::{self, Signal};
use parking_lot::Mutex;

use super::wire::{self, Report};

pub struct Outbox(pub Mutex<UnixStream>);

impl Outbox {
    pub fn send(&self, report: &Report) {
        if self.0.lock().write_all(&wire::line(report)).is_err() {
            leave();
        }
    }

    pub fn fail(&self, why: DriverError) -> ! {
        self.send(&Report::Failed { why });
        leave()
    }
}

/// Kills this process. An orderly exit would run the library's own handlers, which can hang like
/// its calls.
pub fn leave() -> ! {
    let _ = signal::raise(Signal::SIGKILL);
    std::process::abort()
}
