//! Writing to a user's terminals, as `write` does.

use std::fs::{self, File, Metadata};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::thread::sleep;
use std::time::{Duration, Instant};

use common::Uid;

/// `mesg n` clears this bit of a terminal's mode.
const GROUP_MAY_WRITE: u32 = 0o020;

/// A terminal that is stopped with Ctrl-S, or is not being read, for this long misses the notice.
const PATIENCE: Duration = Duration::from_millis(500);

pub fn write(user: Uid, message: &str) {
    let theirs = |file: Metadata| {
        file.file_type().is_char_device()
            && file.uid() == user
            && file.mode() & GROUP_MAY_WRITE != 0
    };
    let numbered = |dir: &str, prefix: &'static str| {
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        entries.filter(move |entry| {
            entry
                .file_name()
                .to_str()
                .and_then(|name| name.strip_prefix(prefix))
                .is_some_and(|n| n.parse::<u32>().is_ok())
        })
    };
    // A console at which nobody has logged in is root's too.
    let consoles = numbered("/dev", "tty").filter(|_| user != 0);
    let line = format!("\r\ngpulock: {message}\r\n");
    let entries = numbered("/dev/pts", "").chain(consoles);
    let open = entries.filter(|it| it.metadata().is_ok_and(theirs)).filter_map(|entry| {
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY | libc::O_NOFOLLOW;
        let terminal = File::options().write(true).custom_flags(flags).open(entry.path());
        // The terminal's number may have passed to someone else meanwhile.
        terminal.ok().filter(|it| it.metadata().is_ok_and(theirs))
    });
    write_to_all(open, line.as_bytes(), PATIENCE);
}

/// Writes to each terminal, and comes back to those that would block. The kernel refuses a write that
/// may not block whenever another is under way, such as a program's output or a second notice.
fn write_to_all(terminals: impl Iterator<Item = impl Write>, line: &[u8], patience: Duration) {
    let has_more = |(terminal, rest): &mut (_, &[u8])| {
        match Write::write(terminal, rest) {
            Ok(written) => *rest = &rest[written..],
            Err(error) => return error.kind() == ErrorKind::WouldBlock,
        }
        !rest.is_empty()
    };
    let mut unfinished: Vec<_> = terminals
        .map(|it| (it, line))
        .filter_map(|mut it| has_more(&mut it).then_some(it))
        .collect();
    let start = Instant::now();
    while !unfinished.is_empty() && start.elapsed() < patience {
        sleep(Duration::from_millis(5));
        unfinished.retain_mut(has_more);
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, read_to_string};
    use std::os::unix::net::UnixStream;
    use std::thread;

    use super::*;

    #[test]
    fn a_terminal_that_would_block_gets_the_line_later_and_delays_no_other() {
        let [(mut busy, busy_end), (ready, mut ready_end)] =
            [(); 2].map(|()| UnixStream::pair().unwrap());
        busy.set_nonblocking(true).unwrap();
        while busy.write(&[b' '; 4096]).is_ok() {}
        thread::spawn(|| write_to_all([busy, ready].into_iter(), b"notice", Duration::MAX));
        let mut first = [0; 6];
        ready_end.read_exact(&mut first).unwrap();
        assert_eq!((&first, read_to_string(busy_end).unwrap().trim()), (b"notice", "notice"));
    }
}
