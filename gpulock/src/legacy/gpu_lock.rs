//! `gpu_lock`.

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use common::Index;
use common::client::Error;
use common::protocol::{Fault, Granted, Lock, Request, Selectors, Unlock, Until, Which};
use common::status::BoardStatus;
use common::{BY_BUS, DEVICES, ORDER};

use crate::failure::{Failure, say};
use crate::{ask, status, wait};

const USAGE: &str = "\
Usage:
  gpu_lock --id [PID]       lock a board until PID (default: the parent) exits; print its index or -1
  gpu_lock --ids N [PID]    the same, for board N
  gpu_lock --id-to-hog [N]  lock a board, or board N, until it is freed; print its index or -1
  gpu_lock --free N         free board N
  gpu_lock --noverbose      print only who has each board
This is gpulock: see 'man gpu_lock', and 'gpulock run' for new work.
";

pub fn gpu_lock(socket: &Path, words: Vec<OsString>) -> Result<(), Failure> {
    let all: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let words: Vec<_> =
        all.iter().map(|word| word.trim()).filter(|word| *word != "--noverbose").collect();
    let parent = Until::Process(std::os::unix::process::parent_id());
    let process = |word: &str| word.parse().map(Until::Process).map_err(|_| misuse());
    let board = |word: &str| word.parse::<i64>().map_err(|_| misuse());
    let table = || super::list_boards(socket, |board| holder(board).unwrap_or_default());
    match words[..] {
        ["--id"] => take_any(socket, parent),
        ["--id", pid] => take_any(socket, process(pid)?),
        ["--ids", index] => take_named(socket, board(index)?, parent),
        ["--ids", index, pid] => take_named(socket, board(index)?, process(pid)?),
        ["--id-to-hog"] => take_any(socket, Until::Hog),
        ["--id-to-hog", index] => take_named(socket, board(index)?, Until::Hog),
        ["--free", index] => board(index).and_then(|_| free(socket, index)),
        [] if !all.is_empty() => table(),
        [] | ["-h" | "--help"] => ask::print(&format!("{USAGE}\n")).and_then(|()| table()),
        _ => Err(misuse()),
    }
}

/// Prints the usage on standard error, since callers take standard output for an index.
fn misuse() -> Failure {
    let _ = io::stderr().write_all(USAGE.as_bytes());
    Failure::Silent
}

fn holder(board: BoardStatus) -> Option<String> {
    board.owner.or(board.script_lock)
}

fn take_any(socket: &Path, until: Until) -> Result<(), Failure> {
    match take(socket, Selectors::default(), until) {
        // The pid is not running, or is not the caller's.
        Err(Failure::Daemon(Error::Refused {
            fault: Fault::Invalid | Fault::NotAllowed,
            message,
        })) => {
            say(&message);
            Err(misuse())
        }
        outcome => print_index(socket, outcome),
    }
}

fn take_named(socket: &Path, board: i64, until: Until) -> Result<(), Failure> {
    let selectors = Selectors { boards: vec![board.to_string()], ..Selectors::default() };
    print_index(socket, take(socket, selectors, until))
}

fn take(socket: &Path, selectors: Selectors, until: Until) -> Result<Granted, Failure> {
    wait::at_once(socket, Lock { script: true, ..wait::request(selectors, until, "gpu_lock") })
}

/// Prints the board's index, or else says why there is none and prints -1.
fn print_index(socket: &Path, outcome: Result<Granted, Failure>) -> Result<(), Failure> {
    match outcome {
        Ok(granted) => {
            let warn = if granted.filtered { warn_of_filter } else { warn_of_renumbering };
            granted.indexes.iter().for_each(|index| warn(index.board));
            ask::print(&(Index::list(&granted.indexes) + "\n"))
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
             'unset {DEVICES}; export {ORDER}={BY_BUS}' at the top of this script, or start the \
             program with 'gpulock run' and use device 0.",
            common::text::escape(visible)
        ));
    }
}

fn warn_of_filter(index: u32) {
    say(&format!(
        "this server is in deny mode, where CUDA counts only your own boards, so its device {index} may not be board {index}. Start the program with 'gpulock run' and use device 0."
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
