//! `gpulock env` and `gpulock shell-init`.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use common::client::{self, Error};
use common::protocol::{Request, ShellEnv};
use common::{BY_BUS, DEFAULT_STAMP, DEVICES, MARK, ORDER, STAMPS};

use crate::args::{Env, Shell};
use crate::ask;
use crate::failure::{Failure, say};

/// The longest that a prompt is held up.
const HOOK_TIMEOUT: Duration = Duration::from_millis(300);

pub fn env(socket: &Path, options: &Env) -> Result<(), Failure> {
    let request = Request::Env { login: options.login };
    let answer: ShellEnv = match options.hook.then(|| client::call(socket, &request, HOOK_TIMEOUT))
    {
        None => ask::read(socket, &request)?,
        Some(Ok(answer)) => answer,
        // This failure has the hook try again at the next prompt. The others last until the stamp
        // changes.
        Some(Err(Error::TimedOut)) => return Err(Failure::Silent),
        Some(Err(_)) => return Ok(()),
    };
    if let Some(message) = answer.message {
        eprintln!("{}", common::text::escape(message));
    }
    if !options.hook && crate::run::is_confined() {
        say(
            "this shell was started by a job, and can open only that job's boards. `gpulock run` works from here.",
        );
    }
    let fish = options.shell.map_or_else(parent_is_fish, |shell| shell == Shell::Fish);
    let export = |name: &str, value: &str| match fish {
        true => format!("set -gx {name} {};\n", quoted(value)),
        false => format!("export {name}={};\n", quoted(value)),
    };
    ask::print(&match answer.devices {
        Some(devices) => {
            export(DEVICES, &devices) + &export(MARK, &devices) + &export(ORDER, BY_BUS)
        }
        None if fish => format!("set -e {DEVICES}; set -e {MARK};\n"),
        None => format!("unset {DEVICES} {MARK};\n"),
    })
}

fn parent_is_fish() -> bool {
    fs::read(format!("/proc/{}/comm", std::os::unix::process::parent_id()))
        .is_ok_and(|name| name == b"fish\n")
}

/// Quotes the text so that it reads the same in sh and fish, which differ only in what a backslash
/// does inside single quotes.
pub fn quoted_bytes(text: &[u8]) -> Vec<u8> {
    let escaped = |byte: &u8| {
        if matches!(byte, b'\'' | b'\\') { vec![b'\'', b'\\', *byte, b'\''] } else { vec![*byte] }
    };
    [b'\''].into_iter().chain(text.iter().flat_map(escaped)).chain([b'\'']).collect()
}

fn quoted(text: &str) -> String {
    String::from_utf8_lossy(&quoted_bytes(text.as_bytes())).into()
}

pub fn init(socket: &Path, shell: Shell) -> Result<(), Failure> {
    let script = match shell {
        Shell::Bash | Shell::Zsh => include_str!("../../etc/shell/hook.sh"),
        Shell::Fish => include_str!("../../etc/shell/hook.fish"),
    };
    let stamps = std::path::absolute(socket)?.with_file_name(STAMPS);
    let paths = [
        ("'@GPULOCK@'", env::current_exe()?),
        ("'@STAMP@'", stamps.join(nix::unistd::getuid().to_string())),
        ("'@DEFAULT_STAMP@'", stamps.join(DEFAULT_STAMP)),
    ];
    let fill_in = |script: String, (mark, path): &(_, PathBuf)| {
        script.replace(mark, &quoted(&path.to_string_lossy()))
    };
    ask::print(&paths.iter().fold(script.to_owned(), fill_in))
}
