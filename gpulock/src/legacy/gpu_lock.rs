//! `gpu_lock`.

use std::env;
use std::ffi::OsString;
use std::path::Path;

use common::Index;
use common::client::Error;
use common::protocol::{Fault, Lock, Request, Selectors, Unlock, Until, Which};
use common::status::BoardStatus;
use common::{BY_BUS, DEVICES, ORDER};

use crate::failure::{Failure, say};
use crate::{ask, status, wait};

const USAGE: &str = "\
Usage:
  gpu_lock --id [PID]    lock a board until PID (default: the parent) exits; print its index or -1
  gpu_lock --id-to-hog   the same, until it is freed
  gpu_lock --free N      free board N
This is gpulock: see `man gpu_lock`, and `gpulock run` for new work.
";

pub fn gpu_lock(socket: &Path, words: Vec<OsString>) -> Result<(), Failure> {
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let number = |word: &str| word.trim().parse::<u32>().ok();
    match words.iter().map(|word| &**word).collect::<Vec<_>>()[..] {
        ["--id"] => take(socket, Until::Process(std::os::unix::process::parent_id())),
        ["--id", pid] => number(pid).map_or_else(misuse, |pid| take(socket, Until::Process(pid))),
        ["--id-to-hog"] => take(socket, Until::Hog),
        ["--free", board] if board.trim().parse::<i64>().is_ok() => free(socket, board.trim()),
        [] | ["-h" | "--help"] => {
            ask::print(&format!("{USAGE}\n"))?;
            super::list_boards(socket, |board| holder(board).unwrap_or_default())
        }
        _ => misuse(),
    }
}

fn misuse() -> Result<(), Failure> {
    ask::print(USAGE).and(Err(Failure::Silent))
}

fn holder(board: BoardStatus) -> Option<String> {
    board.owner.or(board.script_lock)
}

fn take(socket: &Path, until: Until) -> Result<(), Failure> {
    let request = Lock { script: true, ..wait::request(Selectors::default(), until, "gpu_lock") };
    match wait::at_once(socket, request) {
        Ok(granted) => {
            let warn = if granted.filtered { warn_of_filter } else { warn_of_renumbering };
            granted.indexes.iter().for_each(|index| warn(index.board));
            ask::print(&(Index::list(&granted.indexes) + "\n"))
        }
        // The pid is not running, or is not the caller's.
        Err(Failure::Daemon(Error::Refused {
            fault: Fault::Invalid | Fault::NotAllowed,
            message,
        })) => {
            say(&message);
            misuse()
        }
        Err(failure) => {
            failure.report(socket);
            ask::print("-1\n")
        }
    }
}

/// Warns if CUDA's number for the board is not its index. The caller passes the index to
/// `cudaSetDevice`, which counts within `CUDA_VISIBLE_DEVICES`.
fn warn_of_renumbering(index: u32) {
    let Ok(visible) = env::var(DEVICES) else { return };
    if visible.split(',').nth(index as usize) != Some(&index.to_string()) {
        say(&format!(
            "{DEVICES} is set to \"{}\", so CUDA's device {index} is not board {index}. Put \
             `unset {DEVICES}; export {ORDER}={BY_BUS}` at the top of this script, or start the \
             program with `gpulock run` and use device 0.",
            common::text::escape(visible)
        ));
    }
}

fn warn_of_filter(index: u32) {
    say(&format!(
        "this server is in deny mode, where CUDA counts only your own boards, so its device {index} may not be board {index}. Start the program with `gpulock run` and use device 0."
    ));
}

fn free(socket: &Path, board: &str) -> Result<(), Failure> {
    let listed = status::fetch(socket)?.boards.into_iter().find(|b| board.parse() == Ok(b.index));
    let not_set = format!("Lock id={board} was not set\n");
    let Some(holder) = listed.clone().and_then(holder) else { return ask::print(&not_set) };
    // This lock was made by a copy of the old script. As ever, /dev/shm lets only its owner remove it.
    let old_lock = listed.as_ref().filter(|board| board.script_lock.is_some());
    if old_lock
        .is_some_and(|old| std::fs::remove_file(format!("/dev/shm/gpu_lock_{}", old.index)).is_ok())
    {
        return ask::print("Lock freed\n");
    }
    let failed = format!("Failed to free lock id={board} owned by {holder}\n");
    let request = Request::Unlock(Unlock { boards: vec![board.into()], which: Which::Scripts });
    ask::print(&match ask::change::<Vec<Index>>(socket, &request) {
        Ok(released) if !released.is_empty() => "Lock freed\n".into(),
        // The board is the caller's, but by a login or a job and not by one of these calls.
        Ok(_) if listed.is_some_and(|board| board.owner.is_some()) => not_set,
        Ok(_) | Err(Failure::Daemon(Error::Refused { .. })) => failed,
        Err(failure) => return Err(failure),
    })
}
