//! `gpulock`: the command line, a client of the daemon's socket.

#![forbid(unsafe_code)]

mod args;
mod failure;
mod status;

use std::process::ExitCode;

use args::{Args, Command};
use clap::Parser;

fn main() -> ExitCode {
    let args = Args::parse();
    let socket = args::socket();
    let outcome = match args.command.unwrap_or(Command::Status(args.status)) {
        Command::Status(options) => status::run(&socket, &options),
    };
    outcome.map_or_else(|failure| failure.report(&socket), |()| ExitCode::SUCCESS)
}
