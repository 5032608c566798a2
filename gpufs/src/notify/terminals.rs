//! Writing to a user's terminals, as `write` does.

use std::fs::{self, File, Metadata};
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};

use super::Message;

/// `mesg n` clears this bit of a terminal's mode.
const GROUP_MAY_WRITE: u32 = 0o020;

pub fn write(notice: &Message) {
    let theirs = |file: Metadata| {
        file.file_type().is_char_device()
            && file.uid() == notice.uid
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
    let consoles = numbered("/dev", "tty").filter(|_| notice.uid != 0);
    let line = format!("\r\ngpulock: {}\r\n", notice.message);
    for entry in
        numbered("/dev/pts", "").chain(consoles).filter(|it| it.metadata().is_ok_and(theirs))
    {
        // A terminal that is stopped with Ctrl-S, or is not being read, misses the notice.
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY | libc::O_NOFOLLOW;
        let terminal = File::options().write(true).custom_flags(flags).open(entry.path());
        // The terminal's number may have passed to someone else meanwhile.
        if let Some(mut terminal) = terminal.ok().filter(|it| it.metadata().is_ok_and(theirs)) {
            let _ = terminal.write_all(line.as_bytes());
        }
    }
}
