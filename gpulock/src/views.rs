//! `top`, `serve` and `fleet` are a program of their own, beside `gpulock`. Loading their terminal, HTTP and
//! TLS code would otherwise slow every `gpulock run` and `gpulock status`.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{self, ExitCode};

use clap::Parser;

use crate::args::{self, Args, Command};
use crate::failure::Failure;
use crate::{fleet, serve, top};

const PROGRAM: &str = "gpulock-views";

/// Becomes that program, with the same arguments.
pub(crate) fn hand_over() -> Result<(), Failure> {
    let (path, mut words) = (env::current_exe()?.with_file_name(PROGRAM), env::args_os());
    let error =
        process::Command::new(&path).arg0(words.next().unwrap_or_default()).args(words).exec();
    Err(Failure::Message(
        1,
        format!("this command needs {}, which cannot be run: {error}", path.display()),
    ))
}

pub fn main() -> ExitCode {
    let socket = args::socket();
    let outcome = match Args::parse().command {
        Some(Command::Top) => top::run(&socket),
        Some(Command::Serve { listen }) => serve::run(&socket, listen),
        Some(Command::Fleet(options)) => fleet::run(options),
        _ => Err(Failure::usage(format!("{PROGRAM} is a part of gpulock. Run 'gpulock' instead."))),
    };
    outcome.map_or_else(|failure| failure.report(&socket).into(), |()| ExitCode::SUCCESS)
}
