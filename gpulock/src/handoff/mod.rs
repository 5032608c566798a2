//! Noticing that a job's command will hand its work to a server that is already running. That work
//! does not descend from the job, so the job's hold does not cover it.

mod calls;
mod screen;
mod tmux;

use std::ffi::{OsStr, OsString};

#[derive(Clone, Copy)]
pub enum Server {
    Tmux,
    Screen,
}

/// Returns the running server, if any, to which the command hands work.
pub fn find(command: &[OsString]) -> Option<Server> {
    let words = || command.iter().map(|word| word.to_string_lossy());
    // Nearly every job stops here, without a system call.
    words().find(|word| word.contains("tmux") || word.contains("screen"))?;
    let words: Vec<String> = words().map(String::from).collect();
    calls::of(&words).iter().find_map(|call| match call.program.as_str() {
        "tmux" => tmux::hands_off(call).then_some(Server::Tmux),
        "screen" => screen::hands_off(call).then_some(Server::Screen),
        _ => None,
    })
}

/// Returns the programs that a command line calls.
pub fn programs<'a>(command: impl Iterator<Item = &'a OsStr>) -> impl Iterator<Item = String> {
    let words = Vec::from_iter(command.map(|word| word.to_string_lossy().into_owned()));
    calls::of(&words).into_iter().map(|call| call.program)
}

impl Server {
    pub fn warning(self) -> String {
        let (server, instead) = match self {
            Server::Tmux => ("tmux server", "tmux new -d 'gpulock run -- COMMAND'"),
            Server::Screen => ("screen session", "screen -X screen gpulock run -- COMMAND"),
        };
        format!(
            "warning: this command hands its work to a {server} that is already running. That work \
             is not part of the job, and the boards are freed when the command returns.\n\
             Put 'gpulock run' inside instead: {instead}"
        )
    }
}

/// Splits off the leading options as `getopt` would, and returns each letter with its value.
/// The letters in `valued` take a value, which is the rest of their word or else the next word.
fn options<'a>(mut words: &'a [String], valued: &str) -> (Vec<(char, &'a str)>, &'a [String]) {
    let mut options = Vec::new();
    while let Some(letters) = words.first().and_then(|word| word.strip_prefix('-')) {
        words = &words[1..];
        if letters == "-" {
            break;
        }
        for (at, letter) in letters.char_indices() {
            if !valued.contains(letter) {
                options.push((letter, ""));
                continue;
            }
            let value = match &letters[at + letter.len_utf8()..] {
                "" => words.split_off_first().map_or("", String::as_str),
                attached => attached,
            };
            options.push((letter, value));
            break;
        }
    }
    (options, words)
}
