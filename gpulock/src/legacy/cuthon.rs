//! `cuthon`: Python on unused boards.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use clap::Parser;
use common::protocol::{Lock, Selectors, Until};
use common::{MARK, board_variables};

use crate::failure::Failure;
use crate::{run, steering, wait};

/// Run `python ARGS` on unused boards. With no `--`, all arguments go to Python.
#[derive(Parser)]
#[command(name = "cuthon", no_binary_name = true, override_usage = "cuthon [-n N] [-l] -- ARGS")]
// Python's `argparse` takes any unambiguous start of a long flag, and the last of a repeated one.
#[command(infer_long_args = true, args_override_self = true)]
struct Options {
    /// How many boards; with 0, Python sees none
    #[arg(short, long = "num_gpus", visible_alias = "gpus", default_value_t = 1)]
    #[arg(allow_negative_numbers = true, value_parser = |word: &str| word.trim().parse::<u32>())]
    num_gpus: u32,
    /// If none is unused, share those of your own that have the least memory used
    #[arg(short, long = "least_used")]
    least_used: bool,
}

pub fn cuthon(socket: &Path, words: Vec<OsString>) -> Result<(), Failure> {
    let (own, pythons) = match words.iter().position(|word| word == "--") {
        Some(at) => (&words[..at], &words[at + 1..]),
        None => (&[][..], &words[..]),
    };
    let Options { num_gpus, least_used } = Options::parse_from(own);
    // Outside a virtual environment, Debian has no `python`.
    let python =
        OsStr::new(if run::check("python".as_ref()).is_ok() { "python" } else { "python3" });
    run::check(python)?;
    let mut command = Command::new(python);
    command.args(pythons);
    if num_gpus == 0 {
        command.envs(board_variables("", "")).env_remove(MARK);
        return Err(run::cannot_run(python, &command.exec()));
    }
    let selectors = Selectors { count: Some(num_gpus), least_used, ..Selectors::default() };
    let request = Lock { script: true, ..wait::request(selectors, Until::Job, "cuthon") };
    run::set_for_share(&mut command, None, crate::environment::variable);
    steering::pass_on(&mut command, socket);
    run::become_job(socket, command, request.token, wait::at_once(socket, request)?)
}
