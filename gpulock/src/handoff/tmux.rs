//! Whether a call of tmux starts work in a server that is already running.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use nix::unistd::getuid;

use super::calls::Call;

/// The commands that start a program or type into one, each with its short name.
const STARTERS: [(&str, &str); 9] = [
    ("new-session", "new"),
    ("new-window", "neww"),
    ("split-window", "splitw"),
    ("respawn-pane", "respawnp"),
    ("respawn-window", "respawnw"),
    ("send-keys", "send"),
    ("paste-buffer", "pasteb"),
    ("run-shell", "run"),
    ("display-popup", "popup"),
];

pub fn hands_off(call: &Call) -> bool {
    let (options, commands) = super::options(&call.arguments, "cfLST");
    let option = |letter| options.iter().rfind(|it| it.0 == letter).map(|it| it.1);
    // With no command, tmux makes a new session. `-V` and `-c` do not involve the server's panes.
    let starts_work = match commands {
        [] => option('V').or(option('c')).is_none(),
        _ => commands.split_inclusive(|word| word.ends_with(';')).any(|it| is_starter(&it[0])),
    };
    // A server that was killed leaves its socket behind, so only a connection tells.
    starts_work && UnixStream::connect(socket(call, option('S'), option('L'))).is_ok()
}

/// tmux also takes any unambiguous start of a command's name, but `display` means `display-message`.
fn is_starter(word: &str) -> bool {
    let word = word.trim_end_matches(';');
    !matches!(word, "" | "display")
        && STARTERS.iter().any(|(name, short)| name.starts_with(word) || *short == word)
}

/// Returns the socket that tmux will use. Inside a pane, `TMUX` begins with that of its own server.
fn socket(call: &Call, path: Option<&str>, label: Option<&str>) -> PathBuf {
    let own = call.variable("TMUX").filter(|_| label.is_none());
    match path.or_else(|| own.as_deref()?.split(',').next()) {
        Some(path) => path.into(),
        None => {
            let base = call.variable("TMUX_TMPDIR").unwrap_or_else(|| "/tmp".into());
            format!("{base}/tmux-{}/{}", getuid(), label.unwrap_or("default")).into()
        }
    }
}
