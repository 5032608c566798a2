//! Doing things inside another program without disturbing it.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll, ppoll};
use nix::sys::signal::{SigSet, Signal};

/// No more than this is sure to go into a pipe at once.
const MAX_LINE: usize = 1000;

/// Writes a line to standard error, unless that is closed, or would block or raise SIGPIPE.
pub fn say(line: &str) {
    let stderr = io::stderr();
    let mut polled = [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)];
    let _ = poll(&mut polled, PollTimeout::ZERO);
    if polled.iter().all(|it| it.revents() == Some(PollFlags::POLLOUT)) {
        let line = common::text::shorten(&common::text::escape(line), MAX_LINE) + "\n";
        let _ = nix::unistd::write(&stderr, line.as_bytes());
    }
}

/// Sleeps, and returns whether SIGINT or SIGTERM has come. Other signals are put off until then.
pub fn is_interrupted_within(pause: Duration) -> bool {
    let (mut mask, blocked) = (SigSet::all(), SigSet::thread_get_mask().unwrap_or(SigSet::all()));
    let ends = [Signal::SIGINT, Signal::SIGTERM].into_iter().filter(|it| !blocked.contains(*it));
    ends.for_each(|signal| mask.remove(signal));
    ppoll(&mut [], Some(pause.into()), Some(mask)).is_err()
}
