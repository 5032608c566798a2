//! Running a program on a notice.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use common::text::escape;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::host::sys;

const RUN_TIMEOUT: Duration = Duration::from_secs(30);
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Debug, thiserror::Error)]
#[error("{}: {}", escape(program), escape(error.to_string()))]
pub struct RunError {
    program: String,
    error: io::Error,
}

/// Runs a program on `input`, which must fit a pipe. The program's complaints go to the daemon's log.
pub fn run(words: &[String], input: &str) -> Result<(), RunError> {
    run_for(RUN_TIMEOUT, words, input)
        .map_err(|error| RunError { program: words[0].clone(), error })
}

fn run_for(timeout: Duration, words: &[String], input: &str) -> io::Result<()> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env_clear().env("PATH", PATH).env("LANG", "C.UTF-8").current_dir("/");
    command.stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0);
    let mut child = sys::unblock_signals(&mut command).spawn()?;
    // The program need not read its input.
    let _ = child.stdin.take().map(|mut pipe| pipe.write_all(input.as_bytes()));

    let in_time = sys::pidfd_open(child.id()).and_then(|fd| sys::exits_within(&fd, timeout));
    if !matches!(in_time, Ok(true))
        && let Err(errno) = killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL)
    {
        log::warn!("{} hangs, and cannot be killed: {errno}", escape(&words[0]));
    }
    match (child.wait()?, in_time?) {
        (_, false) => Err(io::Error::other(format!("it was killed after {timeout:?}"))),
        (status, _) if status.success() => Ok(()),
        (status, _) => Err(io::Error::other(status.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_fails_or_hangs_is_reported() {
        let shell = |script: &str, milliseconds| {
            let words = ["/bin/sh", "-c", script].map(String::from);
            run_for(Duration::from_millis(milliseconds), &words, "3\n").unwrap_err().to_string()
        };
        assert_eq!(shell("read code; exit $code", 60_000), "exit status: 3");
        assert_eq!(shell("sleep 600; true", 50), "it was killed after 50ms");
    }
}
