//! Starting a task's supervisor, `gpulock supervise`, as the task's user, and the process that keeps that
//! user's session open.
//!
//! Only the account and a token pass through here. The supervisor fetches the command, the directory and
//! the environment itself, once it has no rights but the user's.

use std::ffi::{CString, OsStr};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf, absolute};
use std::process::{Command, Stdio};
use std::time::Duration;

use common::Uid;
use common::client::new_token;
use common::jobs::{
    HostSize, PAM_SERVICE, SESSION_SERVICE, SLURM_COMMANDS, TASK_UNIT, TaskId, has_pam_service,
};
use common::text::{escape, shorten};
use ledger::batch::Submitter;
use nix::unistd::{Gid, User, geteuid, getgrouplist};

use super::limits;
use super::starter::{BARRED, DENIED};
use crate::host::{cgroup, children};

/// At boot a job's unit waits for the network's file systems, which can take a while.
pub const LAUNCH_TIMEOUT: Duration = Duration::from_secs(120);

/// By then a supervisor has usually asked for its task.
const USUAL_START: Duration = Duration::from_millis(300);

const NOTIFY_TIMEOUT: Duration = Duration::from_secs(30);

const PROPERTIES: [&str; 6] = [
    // The start then fails if PAM does. Before systemd 256, a unit of `Type=exec` that has a `PAMName` never
    // counts as started, and is killed at its timeout.
    "Type=notify",
    "TimeoutStartSec=infinity",
    // So a job finds its home and its boards at boot, and at shutdown is stopped while they and its
    // containers are still there, and its end can still be recorded.
    "After=gpufs.service network.target remote-fs.target autofs.service nss-user-lookup.target \
     systemd-logind.service docker.service nvidia-persistenced.service nvidia-fabricmanager.service",
    // As in a login, the kernel's killing one process for lack of memory ends no other.
    "OOMPolicy=continue",
    // Nor does `systemctl isolate` end a login.
    "IgnoreOnIsolate=yes",
    // The user's slice has the limit that a login has.
    "TasksMax=infinity",
];

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LaunchError {
    /// Trying again would not help.
    #[error("{0}")]
    Barred(String),
    /// PAM says no to the account until someone mends that.
    #[error("{0}")]
    Denied(String),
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
    data_dir: PathBuf,
}

pub(super) fn has_systemd() -> bool {
    geteuid().is_root() && Path::new("/run/systemd/system").exists()
}

impl Launcher {
    pub fn new(runtime_dir: &Path, data_dir: &Path) -> Launcher {
        let program = std::env::current_exe().unwrap_or_default().with_file_name("gpulock");
        let [runtime_dir, data_dir] =
            [runtime_dir, data_dir].map(|it| absolute(it).unwrap_or_default());
        let commands = runtime_dir.join(SLURM_COMMANDS.0);
        let _ = std::fs::create_dir(&commands);
        for link in SLURM_COMMANDS.1.map(|name| commands.join(name)) {
            let new = link.with_extension("new");
            let _ = symlink(&program, &new).and_then(|()| std::fs::rename(&new, link));
        }
        Launcher { program, socket: runtime_dir.join("socket"), data_dir }
    }

    /// Returns once the supervisor runs, or the task no longer `awaits` one. This waits for the user database, and for PAM.
    pub fn launch(
        &self,
        task: TaskId,
        token: u64,
        by: &Submitter,
        size: HostSize,
        awaits: &dyn Fn() -> bool,
    ) -> Result<(), LaunchError> {
        let token = token.to_string();
        let arguments = ["supervise".as_ref(), token.as_ref(), self.data_dir.as_os_str()];
        self.start(&task.to_string(), by, size, &arguments, awaits).map(drop)
    }

    /// Starts a job that only waits for a moment, and returns its unit.
    pub fn try_out(&self, by: &Submitter) -> Result<Option<String>, LaunchError> {
        self.start("trial", by, HostSize::default(), &["trial".as_ref()], &|| true)
    }

    fn start(
        &self,
        name: &str,
        by: &Submitter,
        size: HostSize,
        arguments: &[&OsStr],
        awaits: &dyn Fn() -> bool,
    ) -> Result<Option<String>, LaunchError> {
        let account = account(by)?;
        let Some((user, gid)) = account.as_ref().filter(|_| has_systemd()) else {
            let gid = account.map_or(by.gid, |(_, gid)| gid.as_raw());
            return run(self.as_user(by.uid, gid, &[]).args(arguments)).map(|()| None);
        };
        let unit = format!("{TASK_UNIT}{name}-{:x}.service", new_token());
        let mut own = vec![
            format!("Description=gpulock's job {name}"),
            format!("Slice=user-{}.slice", user.uid),
            format!("Group={gid}"),
            format!("SupplementaryGroups={}", user.gid),
            format!("After=user@{}.service", user.uid),
        ];
        own.extend(has_pam_service(PAM_SERVICE).then(|| format!("PAMName={PAM_SERVICE}")));
        own.extend(limits::properties(size));
        // systemd does not say why a unit has failed.
        let explain = |failure| match ask_pam(by.uid) {
            Err(why @ (LaunchError::Barred(_) | LaunchError::Denied(_))) => why,
            _ => failure,
        };
        // systemd tells each `systemd-run` that waits of every unit's every change, which takes a third of a short job's time.
        run(&mut self.unit_command(&["--no-block"], &unit, by.uid, &own, arguments))?;
        await_start(&unit, awaits).map(|()| Some(unit)).map_err(explain)
    }

    /// This is for a machine without systemd.
    fn as_user(&self, uid: Uid, gid: u32, options: &[&str]) -> Command {
        let mut command = own_program();
        command.env("GPULOCK_SOCKET", &self.socket).args(options);
        command.args(["--start-job", &uid.to_string(), &gid.to_string(), "--"]).arg(&self.program);
        command
    }

    /// Starts a unit of this size, which lasts as long as the job that is put in it, and returns its cgroup. There
    /// is none where no limit can be set.
    pub fn start_limits(
        &self,
        user: Uid,
        pid: u32,
        size: HostSize,
    ) -> Result<Option<PathBuf>, LaunchError> {
        let mut own = limits::properties(size);
        if own.is_empty() {
            return Ok(None);
        }
        let unit = format!("{TASK_UNIT}run-{:x}.service", new_token());
        own.push(format!("Description=gpulock's limits for pid {pid}"));
        own.push(format!("Slice=user-{user}.slice"));
        run(&mut self.unit_command(&[], &unit, user, &own, &["keep-limits".as_ref()]))?;
        let slice = cgroup::slice_of(user, None);
        slice
            .map(|it| Some(it.join(unit)))
            .ok_or(LaunchError::Failed("its slice is not found".into()))
    }

    /// Runs a user's own program on a notice, with that user's rights and outside the daemon's unit. Both reach
    /// `gpulock notify` on its standard input, so that systemd never reads them.
    pub fn notify(&self, uid: Uid, program: &str, notice: &str) -> Result<(), LaunchError> {
        let mut command = children::command("systemd-run");
        if has_systemd() {
            command.args(["--quiet", "--collect", "--pipe", "--wait"]);
            command.arg(format!("--unit=gpulock-notify-{:x}.service", new_token()));
            let mut own = vec![format!("User={uid}"), format!("Slice=user-{uid}.slice")];
            own.push(format!("RuntimeMaxSec={}", NOTIFY_TIMEOUT.as_secs()));
            own.extend(has_pam_service(PAM_SERVICE).then(|| format!("PAMName={PAM_SERVICE}")));
            command
                .args(own.iter().map(|it| format!("--property={it}")))
                .arg("--")
                .arg(&self.program);
        } else {
            command = self.as_user(uid, look_up(uid)?.gid.as_raw(), &["--attached"]);
        }
        run_on(command.arg("notify"), &format!("{program}\n{notice}"), NOTIFY_TIMEOUT)
    }

    /// Returns whether this machine has a logind that would clear up after a user who has no session.
    pub fn needs_sessions(&self) -> bool {
        has_systemd() && has_pam_service(SESSION_SERVICE)
    }

    /// Returns once the user has a session with logind, which lasts as long as `gpulock keep-session`.
    /// logind opens none for a process that is in a user's slice already.
    pub fn open_session(&self, user: Uid) -> Result<(), LaunchError> {
        let unit = format!("{SESSION_SERVICE}-{user}-{:x}.service", new_token());
        let own = [
            format!("Description=gpulock's session for the jobs of uid {user}"),
            format!("PAMName={SESSION_SERVICE}"),
        ];
        run(&mut self.unit_command(&[], &unit, user, &own, &["keep-session".as_ref()]))
    }

    fn unit_command(
        &self,
        options: &[&str],
        unit: &str,
        user: Uid,
        properties: &[String],
        arguments: &[&OsStr],
    ) -> Command {
        let mut command = children::command("systemd-run");
        command.args(options).args(["--quiet", "--collect", "--unit", unit]);
        command.arg(format!("--property=User={user}"));
        command.arg(format!("--setenv=GPULOCK_SOCKET={}", self.socket.display()));
        for property in PROPERTIES.into_iter().chain(properties.iter().map(String::as_str)) {
            command.args(["--property", property]);
        }
        command.arg("--").arg(&self.program).args(arguments);
        command
    }
}

/// Asks systemd only about a unit that is slow. A second `start` joins the first, or finds that the unit has gone.
fn await_start(unit: &str, awaits: &dyn Fn() -> bool) -> Result<(), LaunchError> {
    std::thread::sleep(USUAL_START);
    if !awaits() {
        return Ok(());
    }
    let joined = run(children::command("systemctl").args(["start", "--", unit]));
    joined.map_err(|_| LaunchError::Failed("its unit has failed to start".into()))
}

pub fn ask_pam(user: Uid) -> Result<(), LaunchError> {
    run(own_program().args(["--check-account", &user.to_string()]))
}

pub fn look_up(user: Uid) -> Result<User, LaunchError> {
    User::from_uid(user.into()).map_err(database_failure)?.ok_or(LaunchError::NoAccount)
}

fn database_failure(errno: nix::Error) -> LaunchError {
    LaunchError::Failed(format!("the user database has failed: {errno}"))
}

/// This is the daemon's own program, even after an upgrade has replaced the file.
fn own_program() -> Command {
    let mut command = children::command("/proc/self/exe");
    command.arg0("gpufs");
    command
}

/// Returns the account as it is now, and the job's group. That is the one which the job was submitted
/// with, as after `newgrp`, unless the account has left it since.
fn account(by: &Submitter) -> Result<Option<(User, Gid)>, LaunchError> {
    // An ordinary user's daemon runs its jobs as it runs itself.
    if !geteuid().is_root() {
        return Ok(None);
    }
    let user = look_up(by.uid)?;
    if by.name.is_empty() {
        return Err(LaunchError::Barred("its command is no longer on record".into()));
    } else if user.name != by.name {
        let (then, now) = (escape(&by.name), escape(&user.name));
        return Err(LaunchError::Barred(format!(
            "{then} has submitted it, and that uid is now {now}'s"
        )));
    }
    let groups = getgrouplist(&CString::new(by.name.as_str()).unwrap_or_default(), user.gid)
        .map_err(database_failure)?;
    let gid = groups.into_iter().find(|gid| gid.as_raw() == by.gid).unwrap_or(user.gid);
    Ok(Some((user, gid)))
}

fn run(command: &mut Command) -> Result<(), LaunchError> {
    run_on(command, "", LAUNCH_TIMEOUT)
}

/// `input` must fit a pipe.
fn run_on(command: &mut Command, input: &str, timeout: Duration) -> Result<(), LaunchError> {
    let spawned = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let output = spawned.and_then(|mut child| {
        let _ = child.stdin.take().map(|mut pipe| pipe.write_all(input.as_bytes()));
        children::wait(&mut child, timeout)?;
        child.wait_with_output()
    });
    let output = output.map_err(|error| LaunchError::Failed(error.to_string()))?;
    let said = String::from_utf8_lossy(&output.stderr);
    let why = said.lines().next().map(|line| {
        line.trim_start_matches("gpufs: error: ")
            .trim_start_matches("gpulock: ")
            .trim_end_matches('.')
    });
    let why = why.map_or(output.status.to_string(), |why| shorten(&escape(why), 260));
    match output.status.code() {
        Some(0) => Ok(()),
        Some(code) if code == i32::from(BARRED) => Err(LaunchError::Barred(why)),
        Some(code) if code == i32::from(DENIED) => Err(LaunchError::Denied(why)),
        _ => Err(LaunchError::Failed(why)),
    }
}
