//! Starting a task's supervisor, `gpulock supervise`, as the task's user.
//!
//! Only the account and a token pass through here. The supervisor fetches the command, the directory and
//! the environment itself, once it has no rights but the user's.

use std::ffi::CString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf, absolute};
use std::process::{Command, Stdio};
use std::time::Duration;

use common::client::new_token;
use common::jobs::{PAM_SERVICE, TaskId, has_pam_service};
use common::text::{escape, shorten};
use ledger::batch::Submitter;
use nix::unistd::{Gid, User, geteuid, getgrouplist};

use super::starter::BARRED;
use crate::host::children;

/// At boot a job's unit waits for the network's file systems, which can take a while.
pub const LAUNCH_TIMEOUT: Duration = Duration::from_secs(120);

const PROPERTIES: [&str; 3] = [
    // So a job finds its home at boot, and at shutdown is stopped while its end can still be recorded.
    "After=gpufs.service remote-fs.target nss-user-lookup.target",
    // As in a login, the kernel's killing one process for lack of memory ends no other.
    "OOMPolicy=continue",
    // The user's slice has the limit that a login has.
    "TasksMax=infinity",
];

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LaunchError {
    /// Trying again would not help.
    #[error("{0}")]
    Barred(String),
    /// A directory service that is down says this too.
    #[error("its user's account is not found")]
    NoAccount,
    #[error("{0}")]
    Failed(String),
}

pub struct Launcher {
    /// This is the `gpulock` beside the daemon.
    program: PathBuf,
    socket: PathBuf,
}

impl Launcher {
    pub fn new(runtime_dir: &Path) -> Launcher {
        let program = std::env::current_exe().unwrap_or_default().with_file_name("gpulock");
        Launcher { program, socket: absolute(runtime_dir).unwrap_or_default().join("socket") }
    }

    /// Returns once the supervisor runs. This waits for the user database, and for PAM.
    pub fn launch(&self, task: TaskId, token: u64, by: &Submitter) -> Result<(), LaunchError> {
        if !geteuid().is_root() {
            return self.by_starter(token, by.uid, by.gid);
        }
        let (user, gid) = account(by)?;
        match Path::new("/run/systemd/system").exists() {
            true => self.by_systemd(task, token, &user, gid),
            false => self.by_starter(token, by.uid, gid.as_raw()),
        }
    }

    fn by_systemd(
        &self,
        task: TaskId,
        token: u64,
        user: &User,
        gid: Gid,
    ) -> Result<(), LaunchError> {
        let mut command = children::command("systemd-run");
        command.args(["--quiet", "--collect", "--service-type=exec"]);
        command.arg(format!("--unit=gpulock-task-{task}-{:x}", new_token()));
        command.arg(format!("--description=gpulock's job {task}"));
        command.arg(format!("--slice=user-{}.slice", user.uid));
        command.arg(format!("--setenv=GPULOCK_SOCKET={}", self.socket.display()));
        let own = [
            format!("User={}", user.uid),
            format!("Group={gid}"),
            format!("SupplementaryGroups={}", user.gid),
        ];
        let pam = has_pam_service().then(|| format!("PAMName={PAM_SERVICE}"));
        for property in PROPERTIES.map(String::from).into_iter().chain(own).chain(pam) {
            command.arg(format!("--property={property}"));
        }
        run(self.add_supervisor(&mut command, token)).map_err(|failure| {
            // systemd does not say why a unit has failed.
            let mut check = own_program();
            let checked = run(check.args(["--check-account", &user.uid.to_string()]));
            checked.err().filter(|it| matches!(it, LaunchError::Barred(_))).unwrap_or(failure)
        })
    }

    fn by_starter(&self, token: u64, uid: u32, gid: u32) -> Result<(), LaunchError> {
        let mut command = own_program();
        command.env("GPULOCK_SOCKET", &self.socket).args([
            "--start-job",
            &uid.to_string(),
            &gid.to_string(),
        ]);
        run(self.add_supervisor(&mut command, token))
    }

    fn add_supervisor<'a>(&self, command: &'a mut Command, token: u64) -> &'a mut Command {
        command.arg("--").arg(&self.program).args(["supervise", &token.to_string()])
    }
}

/// This is the daemon's own program, even after an upgrade has replaced the file.
fn own_program() -> Command {
    let mut command = children::command("/proc/self/exe");
    command.arg0("gpufs");
    command
}

/// Returns the account as it is now, and the job's group. That is the one which the job was submitted
/// with, as after `newgrp`, unless the account has left it since.
fn account(by: &Submitter) -> Result<(User, Gid), LaunchError> {
    let failed = |errno| LaunchError::Failed(format!("the user database has failed: {errno}"));
    let user = User::from_uid(by.uid.into()).map_err(failed)?.ok_or(LaunchError::NoAccount)?;
    if user.name != by.name {
        let (then, now) = (escape(&by.name), escape(&user.name));
        return Err(LaunchError::Barred(format!(
            "{then} has submitted it, and that uid is now {now}'s"
        )));
    }
    let groups = getgrouplist(&CString::new(by.name.as_str()).unwrap_or_default(), user.gid)
        .map_err(failed)?;
    let gid = groups.into_iter().find(|gid| gid.as_raw() == by.gid).unwrap_or(user.gid);
    Ok((user, gid))
}

fn run(command: &mut Command) -> Result<(), LaunchError> {
    let spawned = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn();
    let output = spawned.and_then(|mut child| {
        children::wait(&mut child, LAUNCH_TIMEOUT)?;
        child.wait_with_output()
    });
    let output = output.map_err(|error| LaunchError::Failed(error.to_string()))?;
    let said = String::from_utf8_lossy(&output.stderr);
    let why = said
        .lines()
        .next()
        .map(|line| line.trim_start_matches("gpufs: error: ").trim_end_matches('.'));
    let why = why.map_or(output.status.to_string(), |why| shorten(&escape(why), 200));
    match output.status.code() {
        Some(0) => Ok(()),
        Some(code) if code == i32::from(BARRED) => Err(LaunchError::Barred(why)),
        _ => Err(LaunchError::Failed(why)),
    }
}
