//! Running the daemon's helpers, any of which may hang.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::sys;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Returns a command with a plain environment, no standard output, and a process group of its own.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", PATH).env("LANG", "C.UTF-8").current_dir("/");
    sys::unblock_signals(command.stdout(Stdio::null()).process_group(0));
    command
}

/// Waits for a child of [`command`]'s. One that outlasts the timeout is killed, with its group.
pub fn wait(child: &mut Child, timeout: Duration) -> io::Result<ExitStatus> {
    let in_time = sys::pidfd_open(child.id()).and_then(|fd| sys::exits_within(&fd, timeout));
    if !matches!(in_time, Ok(true))
        && let Err(errno) = killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL)
    {
        log::warn!("pid {} hangs, and cannot be killed: {errno}", child.id());
    }
    match (child.wait()?, in_time?) {
        (status, true) => Ok(status),
        (_, false) => Err(io::Error::other(format!("it was killed after {timeout:?}"))),
    }
}
