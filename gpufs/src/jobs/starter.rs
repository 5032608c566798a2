//! `gpufs --start-job` and `--check-account`: what systemd does for a job, for a machine without it.
//!
//! These run as the daemon's children, and are given nothing that a user has written.

use std::ffi::CString;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use common::jobs::{PAM_SERVICE, has_pam_service};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{Gid, Uid, User, geteuid, initgroups, setgid, setuid};

use super::pam::{Pam, PamError};

/// The exit code which says that PAM refuses the account. It is `EX_NOPERM`.
pub(super) const BARRED: u8 = 77;
/// A login has this soft limit on open files. The daemon has raised its own.
const OPEN_FILES: u64 = 1024;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("the account has expired, or PAM refuses it for another reason ({0})")]
    Barred(PamError),
    #[error(transparent)]
    Pam(#[from] PamError),
    #[error("there is no account with uid {0}")]
    NoAccount(u32),
    #[error("cannot become the user: {0}")]
    User(#[from] nix::Error),
    #[error("cannot run {program}: {error}")]
    Spawn { program: String, error: io::Error },
}

impl StartError {
    pub fn exit_code(&self) -> u8 {
        if matches!(self, StartError::Barred(_)) { BARRED } else { 1 }
    }
}

fn account(uid: u32) -> Result<(User, CString), StartError> {
    let user = User::from_uid(Uid::from_raw(uid))?.ok_or(StartError::NoAccount(uid))?;
    let name = CString::new(user.name.as_str()).unwrap_or_default();
    Ok((user, name))
}

/// Returns the handle with which the account has passed, unless there is no PAM service for jobs.
pub fn check_account(uid: u32) -> Result<Option<Pam>, StartError> {
    if !has_pam_service() {
        return Ok(None);
    }
    let pam = Pam::start(PAM_SERVICE, &account(uid)?.1)?;
    match pam.check_account() {
        Err(error) if error.is_refusal() => Err(StartError::Barred(error)),
        outcome => Ok(outcome.map(|()| Some(pam))?),
    }
}

/// Becomes the user, and leaves the command running.
pub fn start(uid: u32, gid: u32, program: &Path, arguments: &[String]) -> Result<(), StartError> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, OPEN_FILES.min(most), most)?;
    // An ordinary user's daemon takes only that user's jobs.
    if geteuid().is_root() {
        let (user, name) = account(uid)?;
        check_account(uid)?.map_or(Ok(()), |pam| pam.open_session())?;
        initgroups(&name, user.gid)?;
        setgid(Gid::from_raw(gid))?;
        setuid(user.uid)?;
    }
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let spawned = command.spawn().map(drop);
    spawned.map_err(|error| StartError::Spawn { program: program.display().to_string(), error })
}
