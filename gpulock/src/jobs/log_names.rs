//! From the name of a log as it is typed to the pattern that is stored, and checking that it can be written.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

use common::jobs::{Piece, TaskId, log_path, pieces};
use common::text::escape;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::{AccessFlags, access};

use super::sbatch::{host_name, user_name};
use crate::failure::Failure;

/// What is known of a job before it has an id.
pub struct Naming<'a> {
    pub name: &'a str,
    pub is_array: bool,
    /// Its script has `#SBATCH` lines, and so its logs have the names that Slurm would give them.
    pub is_slurms: bool,
    /// A task of `srun` has its step's number and its own.
    pub step: Option<(u32, u32)>,
}

impl Naming<'_> {
    pub fn default(&self) -> &'static str {
        match (self.is_slurms, self.is_array) {
            (false, _) => "gpulock-%j.out",
            (true, false) => "slurm-%j.out",
            (true, true) => "slurm-%A_%a.out",
        }
    }

    /// Fills in all but the id and the index.
    pub fn pattern(&self, typed: &str) -> Result<String, Failure> {
        let plain = |text: &str| Ok(text.replace('%', "%%"));
        let (step, task) = self.step.unzip();
        let fill = |piece| match piece {
            Piece::Text(text) => plain(text),
            Piece::Pattern { letter, width, text } => match letter {
                'J' if step.is_some() => Ok(format!("%{width}J.{}", step.unwrap_or(0))),
                'j' | 'J' if self.is_slurms => Ok(format!("%{width}J")),
                'a' if self.is_slurms && !self.is_array => plain("4294967294"),
                'j' | 'J' | 'A' | 'a' => Ok(text.replace('J', "j")),
                'x' => plain(&self.name.replace('/', "_")),
                'u' => plain(&user_name()),
                'N' => plain(&host_name()),
                'n' => Ok(format!("{:0width$}", 0)),
                't' => Ok(format!("{:0width$}", task.unwrap_or(0))),
                's' => Ok(step.map_or("batch".into(), |step| format!("{step:0width$}"))),
                _ if self.is_slurms => plain(text),
                // With a pattern that is mistyped, an array's tasks would all share a log.
                _ => Err(Failure::usage(format!(
                    "the log {} has {text}. The patterns are %j, %A, %a, %x, %u, %N and %%.",
                    escape(typed)
                ))),
            },
        };
        pieces(typed).map(fill).collect()
    }
}

/// Checks that the first task could write its log. The id is not known yet, and no job has the id 0.
pub fn check(pattern: &str, index: Option<u32>) -> Result<(), Failure> {
    let log = log_path(pattern, TaskId { job: 0, index });
    let (path, refuse) = (Path::new(&log), |why: &str| Err(io::Error::other(why)));
    let outcome = match fs::metadata(path).map(|it| it.file_type()) {
        Ok(kind) if kind.is_file() || kind.is_char_device() => {
            access(path, AccessFlags::W_OK).map_err(Into::into)
        }
        Ok(kind) if kind.is_dir() => refuse("it is a directory; name a file in it"),
        Ok(_) => refuse("it is not a regular file"),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            match path.parent().filter(|_| !log.ends_with('/')) {
                Some(parent) if parent.is_dir() => {
                    access(parent, AccessFlags::W_OK).map_err(Into::into)
                }
                _ => refuse("its directory does not exist"),
            }
        }
        Err(error) => Err(error),
    };
    let shown = escape(pattern.replace("%0J", "%j").replace("%%", "%"));
    outcome.map_err(|error| {
        Failure::usage(format!(
            "the log {shown} cannot be written: {error}. '-o FILE' names another."
        ))
    })
}

/// Opens a log to add to it. A FIFO would keep the job, and so its boards, waiting for a reader.
pub fn open(path: &str) -> Result<File, Failure> {
    let attempt = || {
        let flags = OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
        let opened =
            File::options().append(true).create(true).custom_flags(flags.bits()).open(path);
        let kind = opened.as_ref().map_or_else(|_| fs::metadata(path), File::metadata);
        if kind.map(|it| it.file_type()).is_ok_and(|it| !it.is_file() && !it.is_char_device()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let log = opened?;
        fcntl(&log, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        Ok(log)
    };
    attempt().map_err(|error: io::Error| {
        Failure::Message(1, format!("cannot write its log {}: {error}", escape(path)))
    })
}
