//! Why there are no simulated boards to be had.

use std::io;
use std::path::PathBuf;

use formats::input::InputError;

/// The kernel driver's limit on boards.
pub const MAX_BOARDS: usize = 248;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("give a count from 1 to {MAX_BOARDS}, a scenario file or a recording")]
    Count,
    #[error("{}: {error}", path.display())]
    File { path: PathBuf, error: FileError },
    #[error("{}: {error}", dir.display())]
    State { dir: PathBuf, error: io::Error },
    #[error("GPUSIM_SCENARIO: {0}")]
    Variable(#[from] std::env::VarError),
}

/// What is wrong with a scenario or a recording.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("the file is empty")]
    Empty,
    #[error("more than {MAX_BOARDS} boards")]
    TooManyBoards,
    #[error(transparent)]
    Toml(#[from] Box<toml::de::Error>),
    #[error("this is the text of 'nvidia-smi -q'; record it again with -q -x")]
    NotXml,
    #[error("it is not the whole XML of 'nvidia-smi -q -x': {0}")]
    Xml(#[from] roxmltree::Error),
    #[error("it has no <nvidia_smi_log>, which 'nvidia-smi -q -x' prints")]
    NoLog,
    #[error("it has no <gpu>")]
    NoBoard,
}
