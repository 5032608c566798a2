//! `gpulock`: the command line, a client of the daemon's socket.

#![forbid(unsafe_code)]

mod args;
mod doctor;
mod driver;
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
        Command::Doctor => doctor::run(&socket),
        Command::Pause => driver::pause(&socket),
        Command::Resume => driver::resume(&socket),
        Command::Completions { shell } => args::print_completions(shell),
    };
    outcome.map_or_else(|failure| failure.report(&socket), |()| ExitCode::SUCCESS)
}
