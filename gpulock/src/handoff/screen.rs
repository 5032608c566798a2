//! Whether a call of GNU screen starts work in a session that is already running.

use std::fs;

use nix::unistd::{User, getuid};

use super::calls::Call;

/// The commands for `-X` that start a program, type into one, or run other commands.
const STARTERS: [&str; 7] = ["screen", "exec", "stuff", "paste", "at", "eval", "source"];

pub fn hands_off(call: &Call) -> bool {
    let (options, command) = super::options(&call.arguments, "cehpsStT");
    let option = |letter| options.iter().rfind(|it| it.0 == letter).map(|it| it.1);
    let has = |letters: &str| letters.chars().any(|letter| option(letter).is_some());
    // A session may also be named as in `screen -r NAME -X stuff`.
    let (named, sent) = match command {
        [name, rest @ ..] if has("rx") && !has("X") => {
            let (options, sent) = super::options(rest, "p");
            (Some(name.as_str()), options.iter().any(|it| it.0 == 'X').then_some(sent))
        }
        _ => (option('S'), has("X").then_some(command)),
    };
    let own = call.variable("STY");
    let starts_work = match sent {
        Some(sent) => sent.first().is_some_and(|name| STARTERS.contains(&name.as_str())),
        // Inside a session, `screen COMMAND` opens a window there, unless it is told to do otherwise.
        None => own.is_some() && !command.is_empty() && !has("mSdDrRxQlvw"),
    };
    let wanted = named.or(own.as_deref()).unwrap_or_default();
    starts_work && sessions(call).any(|session| is_running_as(&session, wanted))
}

/// Returns the names of the user's sockets, from each place where a build of screen may keep them.
fn sessions(call: &Call) -> impl Iterator<Item = String> {
    let dirs = match (call.variable("SCREENDIR"), User::from_uid(getuid())) {
        (Some(dir), _) => vec![dir.into()],
        (None, Ok(Some(user))) => ["/run/screen", "/tmp/screens", "/tmp/uscreens"]
            .map(|base| format!("{base}/S-{}", user.name).into())
            .into_iter()
            .chain([user.dir.join(".screen")])
            .collect(),
        _ => Vec::new(),
    };
    let entries = dirs.into_iter().flat_map(fs::read_dir).flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}

/// A socket is named `PID.NAME`, and is picked by the start of either part. A session that was
/// killed leaves its socket behind.
fn is_running_as(session: &str, wanted: &str) -> bool {
    session.split_once('.').is_some_and(|(pid, name)| {
        (session.starts_with(wanted) || name.starts_with(wanted))
            && fs::read_to_string(format!("/proc/{pid}/comm"))
                .is_ok_and(|program| program.to_lowercase().starts_with("screen"))
    })
}
