//! `gpulock env` and `gpulock shell-init`.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use common::client::{self, Error};
use common::protocol::{Request, ShellEnv};
use common::status::{BoardStatus, Mode, Status};
use common::steering::INJECTION;
use common::{APPTAINER_DEVICES, DEFAULT_STAMP, DEVICES, MARK, STAMPS, UUIDS};

use crate::args::{Env, Shell};
use crate::ask;
use crate::failure::{Failure, say};

/// The longest that a prompt is held up.
const HOOK_TIMEOUT: Duration = Duration::from_millis(300);

pub fn env(socket: &Path, options: &Env) -> Result<(), Failure> {
    let fish = options.shell.map_or_else(parent_is_fish, |shell| shell == Shell::Fish);
    let export = |name: &str, value: &str| match fish {
        true => format!("set -gx {name} {};\n", quoted(value)),
        false => format!("export {name}={};\n", quoted(value)),
    };
    let unset =
        |name: &str| if fish { format!("set -e {name};\n") } else { format!("unset {name};\n") };
    if let (true, Ok(devices), Ok(uuids), None) = (
        options.hook || crate::jobs::is_inside(),
        env::var(DEVICES),
        env::var(UUIDS),
        env::var_os(MARK),
    ) {
        let status = client::call::<Status>(socket, &Request::Status {}, HOOK_TIMEOUT).ok();
        // A job's shell keeps the job's boards for as long as they are its user's. Until then it gets
        // no mark, which would hand it the login's.
        if !status.as_ref().is_some_and(|status| has_lost_any(status, &uuids)) {
            let stale = !options.keep_numbers && has_stale_numbers(status, &devices, &uuids);
            let renamed = [DEVICES, APPTAINER_DEVICES].map(|name| export(name, &uuids));
            return if stale { ask::print(&renamed.concat()) } else { Ok(()) };
        }
    }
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
            "this shell was started by a job, and can open only that job's boards. 'gpulock run' works from here.",
        );
    }
    let library =
        crate::steering::library(socket, crate::environment::variable(INJECTION).as_deref());
    // A session such as su's has never had a board, and its programs get one when they start CUDA.
    let takes_none = env::var_os(UUIDS).is_none() && env::var_os(MARK).is_some();
    let exports = match answer.devices {
        Some(devices) if devices.is_empty() && options.hook && takes_none && library.is_some() => {
            String::new()
        }
        Some(devices) => {
            let all = common::board_variables(&devices, &answer.uuids.join(","))
                .map(|(name, it)| export(name, it));
            all.concat()
                + &export(MARK, &devices)
                + &library.map_or(String::new(), |path| export(INJECTION, &path))
        }
        None => [DEVICES, MARK, UUIDS, APPTAINER_DEVICES].map(unset).concat(),
    };
    let changes = common::share::changes(answer.share, crate::environment::variable).into_iter();
    let for_share =
        changes.map(|(name, value)| value.map_or_else(|| unset(name), |it| export(name, &it)));
    ask::print(&(exports + &for_share.collect::<String>()))
}

/// Returns whether one of a job's boards is no longer this user's. Root's work is any owner's.
fn has_lost_any(status: &Status, uuids: &str) -> bool {
    let user = nix::unistd::getuid().as_raw();
    let is_jobs = |uuid: &str| uuids.split(',').any(|it| it == uuid);
    let mut boards = status.boards.iter().filter(|it| it.uuid.as_deref().is_some_and(is_jobs));
    let is_ours = |board: &BoardStatus| {
        board.is_owned_by(user) || board.borrower_uid == Some(user) || (user == 0 && board.lock)
    };
    !boards.all(is_ours)
}

/// Returns whether `devices` counts a job's boards from 0 where that may name other boards, as in a
/// pane that tmux has moved out of the job's cgroup.
fn has_stale_numbers(status: Option<Status>, devices: &str, uuids: &str) -> bool {
    let numbers: Vec<String> = (0..uuids.split(',').count()).map(|n| n.to_string()).collect();
    if devices != numbers.join(",") || crate::run::is_confined() {
        return false;
    }
    // A job that was never confined has the same value if it has the server's first boards. It keeps
    // that value, since some frameworks fail on UUIDs.
    let are_indexes = |status: Status| {
        let has = |(number, uuid): (&String, &str)| {
            let mut boards = status.boards.iter();
            boards.any(|it| it.index.to_string() == *number && it.uuid.as_deref() == Some(uuid))
        };
        status.enforcement != Mode::Deny && numbers.iter().zip(uuids.split(',')).all(has)
    };
    !status.is_some_and(are_indexes)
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
    let fill_in = |script: String, (mark, path): &(&str, PathBuf)| {
        script.replace(mark, &quoted(&path.to_string_lossy()))
    };
    let bash = quoted(include_str!("../../etc/shell/bash.sh"));
    ask::print(&paths.iter().fold(script.replace("'@BASH@'", &bash), fill_in))
}
