//! Running other programs, any of which may be missing or may hang.

use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

/// Returns a command for the `gpufs` beside this program, or else for the one on the `PATH`.
pub fn gpufs() -> Command {
    let beside_us = env::current_exe().map(|exe| exe.with_file_name("gpufs"));
    Command::new(beside_us.ok().filter(|path| path.exists()).unwrap_or("gpufs".into()))
}

/// Runs the command, and returns what it has printed by its end or by the timeout. A program that
/// is stuck in the driver is left behind.
pub fn output(command: &mut Command, timeout: Duration) -> io::Result<String> {
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (mut stdout, (sender, chunks)) =
        (child.stdout.take().expect("it is piped"), mpsc::channel());
    thread::spawn(move || {
        let mut chunk = [0; 8192];
        while let Ok(count @ 1..) = stdout.read(&mut chunk) {
            let _ = sender.send(chunk[..count].to_vec());
        }
    });
    let (deadline, mut bytes) = (Instant::now() + timeout, Vec::new());
    loop {
        match chunks.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(chunk) => bytes.extend(chunk),
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {
                bytes.extend(format!("(no answer within {} s)\n", timeout.as_secs()).bytes());
                break;
            }
        }
    }
    let _ = child.kill().and_then(|()| child.try_wait());
    Ok(String::from_utf8_lossy(&bytes).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_hangs_gives_what_it_had_printed() {
        let mut command = Command::new("sh");
        command.args(["-c", "printf 'GetName '; exec sleep 600"]);
        assert_eq!(
            output(&mut command, Duration::from_secs(3)).unwrap(),
            "GetName (no answer within 3 s)\n"
        );
    }
}
