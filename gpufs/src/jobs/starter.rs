//! `gpufs --start-job` and `--check-account`: what systemd does for a job, for a machine without it.
//!
//! These run as the daemon's children, and are given nothing that a user has written.

use std::ffi::CString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use common::jobs::{PAM_SERVICE, has_pam_service};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{Gid, Uid, User, geteuid, initgroups, setgid, setuid};

use super::pam::{DENIALS, EXPIRED, Pam, PamError};

/// The exit codes which say that PAM refuses the account for good, or for now: `EX_NOPERM` and `EX_TEMPFAIL`.
pub(super) const BARRED: u8 = 77;
pub(super) const DENIED: u8 = 75;
/// A login has this soft limit on open files. The daemon has raised its own.
const OPEN_FILES: u64 = 1024;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("the account has expired, or PAM refuses it for another reason ({0})")]
    Barred(PamError),
    #[error("the service {PAM_SERVICE} refuses the account ({error}){cure}")]
    Denied { error: PamError, cure: String },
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
        match self {
            StartError::Barred(_) => BARRED,
            StartError::Denied { .. } => DENIED,
            _ => 1,
        }
    }
}

fn account(uid: u32) -> Result<(User, CString), StartError> {
    let user = User::from_uid(Uid::from_raw(uid))?.ok_or(StartError::NoAccount(uid))?;
    let name = CString::new(user.name.as_str()).unwrap_or_default();
    Ok((user, name))
}

/// Returns the handle with which the account has passed, unless there is no PAM service for jobs.
pub fn check_account(uid: u32) -> Result<Option<Pam>, StartError> {
    if !has_pam_service(PAM_SERVICE) {
        return Ok(None);
    }
    let pam = Pam::start(PAM_SERVICE, &account(uid)?.1)?;
    match pam.check_account() {
        Err(error) if error.is_among(&EXPIRED) => Err(StartError::Barred(error)),
        Err(error) if error.is_among(&DENIALS) => {
            let cure = formats::sssd::cure().map(|cure| format!(". An administrator must {cure}"));
            Err(StartError::Denied { error, cure: cure.unwrap_or_default() })
        }
        outcome => Ok(outcome.map(|()| Some(pam))?),
    }
}

/// Becomes the user, and leaves the command running or, if it is `attached`, becomes that.
pub fn start(
    uid: u32,
    gid: u32,
    program: &Path,
    arguments: &[String],
    attached: bool,
) -> Result<(), StartError> {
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
    command.args(arguments).stdout(Stdio::null());
    let spawned = match attached {
        true => Err(command.exec()),
        false => command.stdin(Stdio::null()).stderr(Stdio::null()).spawn().map(drop),
    };
    spawned.map_err(|error| StartError::Spawn { program: program.display().to_string(), error })
}
