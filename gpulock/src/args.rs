//! The command line's grammar.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

const AFTER_HELP: &str = "\
Examples:
  gpulock                       who has which board
  gpulock status --json         the same for programs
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
