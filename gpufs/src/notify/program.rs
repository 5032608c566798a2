//! Running a program on a notice.

use std::io::{self, Write};
use std::process::Stdio;
use std::time::Duration;

use common::text::escape;

use crate::host::children;

const RUN_TIMEOUT: Duration = Duration::from_secs(30);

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
    let mut child = children::command(&words[0]).args(&words[1..]).stdin(Stdio::piped()).spawn()?;
    // The program need not read its input.
    let _ = child.stdin.take().map(|mut pipe| pipe.write_all(input.as_bytes()));
    match children::wait(&mut child, timeout)? {
        status if status.success() => Ok(()),
        status => Err(io::Error::other(status.to_string())),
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
