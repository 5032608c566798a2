//! `cuthon`: Python on unused boards.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::{Parser, value_parser};
use common::protocol::{Lock, Selectors, Until};

use crate::failure::Failure;
use crate::{run, wait};

/// Run `python ARGS` on unused boards. With no `--`, all arguments go to Python.
#[derive(Parser)]
#[command(name = "cuthon", no_binary_name = true, override_usage = "cuthon [-n N] [-l] -- ARGS")]
struct Options {
    /// How many boards
    #[arg(short, long = "num_gpus", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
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
    let selectors = Selectors { count: Some(num_gpus), least_used, ..Selectors::default() };
    let request = Lock { script: true, ..wait::request(selectors, Until::Job, "cuthon") };
    run::become_job(socket, python, pythons, request.token, wait::at_once(socket, request)?)
}
