//! The command line's grammar.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand};

use crate::failure::Failure;

const AFTER_HELP: &str = "\
Examples:
  gpulock                       who has which board
  gpulock status --json         the same for programs
  gpulock doctor                why a login gets no board
  echo 1 > /run/gpus/1/lock     take board 1 until this terminal closes

Environment:
  GPULOCK_SOCKET                the daemon's socket [default: /run/gpulock/socket]";

/// Share this server's NVIDIA GPUs
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP, args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub status: StatusOptions,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show each board, its load and its owner (the default)
    Status(StatusOptions),
    /// Check the installation, and say how to mend each fault
    Doctor,
    /// Let go of the driver, for a reset, an upgrade or a MIG change; holds stay (administrators)
    Pause,
    /// Take up the driver again, and apply the settings again (administrators)
    Resume,
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
pub struct StatusOptions {
    /// Print the status as JSON
    #[arg(long)]
    pub json: bool,
}

pub fn socket() -> PathBuf {
    let named = std::env::var_os("GPULOCK_SOCKET").filter(|path| !path.is_empty());
    named.map_or_else(|| common::DEFAULT_SOCKET.into(), PathBuf::from)
}

pub fn print_completions(shell: clap_complete::Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "gpulock", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
