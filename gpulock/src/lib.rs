//! `gpulock`: the command line, a client of the daemon's socket. Under the names `gpu_lock`,
//! `gpu_usage` and `cuthon` it stands in for those scripts, and under `srun` and `scontrol` for Slurm.

#![forbid(unsafe_code)]

mod args;
mod ask;
mod bookings;
mod config;
mod doctor;
mod driver;
mod environment;
mod events;
mod failure;
mod fleet;
mod handoff;
mod jobs;
mod legacy;
mod lock;
mod login;
mod not_found;
mod notify;
mod options;
mod podman;
mod prefs;
mod queue;
mod report;
mod run;
mod serve;
mod set;
mod shell;
mod slurm;
mod status;
mod steering;
mod tips;
mod top;
mod unlock;
mod users;
pub mod views;
mod wait;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use args::{Args, Command};
use clap::Parser;
use common::jobs::Selections;
use failure::Failure;

pub fn main() -> ExitCode {
    let socket = args::socket();
    let mut words = std::env::args_os();
    let name = PathBuf::from(words.next().unwrap_or_default());
    let outcome = match name.file_name().and_then(|name| name.to_str()) {
        Some("gpu_lock" | "gpu_lock.py") => legacy::gpu_lock(&socket, words.collect()),
        Some("gpu_usage") => legacy::gpu_usage(&socket),
        Some("cuthon") => legacy::cuthon(&socket, words.collect()),
        Some("srun") => jobs::sbatch::srun::srun(words.collect()),
        Some("scontrol") => jobs::sbatch::srun::scontrol(words.collect()),
        _ => dispatch(&socket, Args::try_parse().unwrap_or_else(|it| tips::improve(it).exit())),
    };
    outcome.map_or_else(|failure| failure.report(&socket).into(), |()| ExitCode::SUCCESS)
}

fn dispatch(socket: &Path, args: Args) -> Result<(), Failure> {
    match args.command.unwrap_or(Command::Status(args.status)) {
        Command::Status(format) => status::run(socket, format.json),
        Command::Run(options) => run::run(socket, options),
        Command::Submit(options) => jobs::submit::run(socket, *options),
        Command::Jobs(options) => jobs::list::run(socket, options),
        Command::Logs { id, follow } => jobs::logs::run(socket, id, follow),
        Command::Wait(options) => jobs::wait::run(socket, Selections::flatten(options.ids)),
        Command::Cancel(options) => jobs::control::cancel(socket, options),
        Command::Update(options) => jobs::control::update(socket, *options),
        Command::Retry(options) => jobs::control::retry(socket, *options),
        Command::Supervise { token, records } => {
            jobs::supervisor::run(socket, token, records.as_deref())
        }
        Command::Task { token } => jobs::task::run(socket, token),
        Command::KeepSession => jobs::session::keep(socket),
        Command::KeepLimits => Ok(jobs::unit::keep_limits()?),
        Command::Podman { arguments } => podman::run(arguments),
        Command::Notify => notify::run(),
        Command::Trial => Ok(jobs::unit::trial()?),
        Command::Slurm { step } => slurm::run(socket, step),
        Command::Login { command } => login::run(socket, &command),
        Command::Lock(options) => lock::lock(socket, options),
        Command::Unlock(options) => unlock::run(socket, options),
        Command::Env(options) => shell::env(socket, &options),
        Command::ShellInit { shell } => shell::init(socket, shell),
        Command::Set { boards, changes } => set::run(socket, &boards, &changes),
        Command::Queue(format) => queue::run(socket, format.json),
        Command::Book(options) => bookings::book(socket, options),
        Command::Bookings(format) => bookings::list(socket, format.json),
        Command::Rebook(options) => bookings::rebook(socket, options),
        Command::Unbook { id } => bookings::unbook(socket, id),
        Command::Drain(options) => bookings::drain(socket, options),
        Command::Undrain { boards } => bookings::undrain(socket, boards),
        Command::Events { follow, user, format } => events::run(socket, follow, user, format.json),
        Command::Prefs { user, changes } => prefs::run(socket, user, changes),
        Command::Top | Command::Serve { .. } | Command::Fleet(_) => views::hand_over(),
        Command::Report(options) => report::run(socket, options),
        Command::Doctor { report } => doctor::run(socket, report.as_deref()),
        Command::Pause => driver::pause(socket),
        Command::Resume => driver::resume(socket),
        Command::Completions { shell } => args::print_completions(shell),
    }
}
