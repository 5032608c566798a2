//! Why a command failed: the message, and the exit code.

use std::io::{self, ErrorKind, Write};
use std::path::Path;

use common::client;

const NO_DAEMON: u8 = 69;

pub enum Failure {
    Daemon(client::Error),
    Output(io::Error),
    /// The failure has been explained already, so nothing more is printed.
    Silent,
    /// The exit status of a command that was run, which becomes ours.
    ExitStatus(u8),
    /// An exit code, and the message to print.
    Message(u8, String),
}

impl From<client::Error> for Failure {
    fn from(error: client::Error) -> Self {
        Failure::Daemon(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Failure::Output(error)
    }
}

impl Failure {
    pub fn usage(message: impl Into<String>) -> Self {
        Failure::Message(2, message.into())
    }

    /// Prints the message, and returns the exit code.
    pub fn report(self, socket: &Path) -> u8 {
        let (message, code) = match self {
            // The reader has all that it wanted, as in `gpulock | head -1`.
            Failure::Output(error) if error.kind() == ErrorKind::BrokenPipe => {
                return 0;
            }
            Failure::Message(code, message) => (message, code),
            Failure::ExitStatus(code) => return code,
            Failure::Silent => return 1,
            Failure::Output(error) => (format!("cannot write the output: {error}"), 1),
            Failure::Daemon(client::Error::Refused { fault, message }) => {
                (message, fault.exit_code())
            }
            Failure::Daemon(error) => (
                format!(
                    "{error}\nIs gpufs running, on {}? 'gpulock doctor' checks.",
                    socket.display()
                ),
                NO_DAEMON,
            ),
        };
        say(&message);
        code
    }
}

/// Writes a message to standard error, in one write, so that the lines of a sweep's jobs do not mix.
pub fn say(message: &str) {
    let _ = io::stderr().write_all(format!("gpulock: {message}\n").as_bytes());
}
