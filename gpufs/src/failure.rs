//! Why `gpufs` exits with an error.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::{engine, jobs, store};

/// This is `EX_CONFIG`, after which systemd does not start the daemon again.
const BAD_CONFIG: u8 = 78;
const OWN_DIRECTORIES: &str = "\nAs an ordinary user, name directories of your own with --mount, \
                               --runtime-dir and --data-dir.";

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Config(#[from] formats::config::LoadError),
    #[error(transparent)]
    Simulator(#[from] gpusim::OpenError),
    #[error(transparent)]
    Driver(#[from] ledger::DriverError),
    #[error(transparent)]
    Start(#[from] engine::StartError),
    #[error(transparent)]
    Backup(#[from] store::BackupError),
    #[error(transparent)]
    Job(#[from] jobs::StartError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{subject}: {error}")]
    System { subject: String, error: io::Error },
    #[error("{}: {error}{}", dir.display(), hint(error))]
    Directory { dir: PathBuf, error: io::Error },
    #[error("{} was unmounted", .0.display())]
    Unmounted(PathBuf),
}

fn hint(error: &io::Error) -> &'static str {
    if error.kind() == io::ErrorKind::PermissionDenied { OWN_DIRECTORIES } else { "" }
}

impl Failure {
    pub fn about<E: Into<io::Error>>(subject: impl Display) -> impl FnOnce(E) -> Failure {
        move |error| Failure::System { subject: subject.to_string(), error: error.into() }
    }

    pub fn about_dir(dir: &Path) -> impl FnOnce(io::Error) -> Failure {
        move |error| Failure::Directory { dir: dir.into(), error }
    }

    pub fn exit_code(&self) -> ExitCode {
        match self {
            Failure::Config(_) => BAD_CONFIG.into(),
            Failure::Job(error) => error.exit_code().into(),
            _ => ExitCode::FAILURE,
        }
    }
}
