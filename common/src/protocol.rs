//! The socket protocol: one line of JSON each way, then the connection closes. Only a request
//! that waits in the queue gets a second line, and only a submitted job's payload follows one.
//!
//! An sshd keeps the module that it loaded for as long as its session lasts, so a daemon meets
//! clients of older releases. Within a version, fields are only added, and unknown ones ignored.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Uid;
pub use crate::commands::*;
use crate::jobs::{Exit, JobId, Selection, Submission, Update};

pub const VERSION: u32 = 1;

/// The longest request that the daemon reads, in bytes.
pub const MAX_REQUEST: usize = 64 << 10;

/// The longest that the daemon takes over a pause or a resume. A cold start takes up to 3 s a board.
pub const DRIVER_CHANGE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// The answer is a [`Welcome`].
    Login(Login),
    /// The answer is `null`.
    Logout(Session),
    /// Ends the newest login that the caller has opened for this user, and is answered with `null`.
    /// It is for a program that closes a session on another PAM handle than it opened it on.
    LogoutNewest { uid: Uid },
    /// The answer is a [`Status`](crate::status::Status).
    Status {},
    /// The answer is a [`Setup`].
    Setup {},
    /// The answer is `null`, and comes once the daemon has let go of the driver.
    Pause {},
    /// The answer is `null`, and comes once the driver has answered again.
    Resume {},
    /// The answer is a [`Turn`]. If that is `Waiting`, another follows.
    Lock(Lock),
    /// The answer is the [`Turn`] of the caller's waiter with this token, or `null` if it has none.
    Place { token: u64 },
    /// The first answer is `null`, and asks for the payload. The second is the job's id.
    Submit(Box<Submission>),
    /// The answer is a page of [`Job`](crate::jobs::Job)s from this id on: the caller's, one user's, or everyone's.
    Jobs { all: bool, from: JobId, user: Option<Uid> },
    /// The answer is the first page of everyone's unfinished jobs. It never waits for the disk.
    Unfinished {},
    /// The answer is an [`Outlook`](crate::outlook::Outlook).
    Outlook {},
    /// The answer is one [`Job`](crate::jobs::Job) for all that is selected.
    Job(Selection),
    /// The answer is a page of the selected tasks, each as a [`Job`](crate::jobs::Job).
    Tasks(Selection),
    /// The same, for those that have failed, timed out or been interrupted.
    FailedTasks(Selection),
    /// The answer is [`Changed`](crate::jobs::Changed). With no selection, all the caller's jobs end.
    Cancel(Option<Selection>),
    /// An administrator does that for another user.
    CancelOf { uid: Uid },
    /// The answer is [`Changed`](crate::jobs::Changed).
    Update(Selection, Box<Update>),
    /// The same, for tasks that are to run again.
    Retry(Selection, Box<Update>),
    /// Makes the caller a part of its user's running job. The answer is [`Joined`](crate::jobs::Joined).
    Join(Selection),
    /// Adds a sentence to the record of the job whose first process the caller is. The answer is `null`.
    Note(String),
    /// Makes the caller the first process of the task that was granted boards under this token. The
    /// answer is a [`Start`](crate::jobs::Start), and is given to one process only.
    StartTask { token: u64 },
    /// That process's parent says how it has ended. The answer is `null` once the task's end is stored,
    /// and `true` while the rest of the task runs on.
    EndTask { token: u64, exit: Exit },
    /// The answer is whether the caller, which keeps its user's session open, is still needed.
    KeepSession {},
    /// Only root may send this. The answer is a [`Trial`](crate::jobs::Trial) under this user's account.
    TryJob { uid: Uid },
    /// Has the daemon read the records of Slurm's jobs. The answer is the [`Granted`] boards of this
    /// one, or `null` while they are not yet its own.
    Slurm { job: u64 },
    /// Only the proxy before Docker may send these three. The answer is
    /// [`Admitted`](crate::container::Admitted), or `null` for a container that is to be left as it is.
    AdmitContainer(crate::container::Admit),
    /// The answer is `null`.
    ContainerStarted { token: u64, pid: u32, name: String },
    /// The container that was admitted under this token has not started. The answer is `null`.
    DropContainer { token: u64 },
    /// The answer is [`Booked`].
    Book(Book),
    /// The answer is [`Booked`].
    Rebook(Rebook),
    /// The answer is `null`.
    Unbook { id: u64 },
    /// The answer is a list of [`Booking`](crate::schedule::Booking)s.
    Bookings {},
    /// The answer is [`Booked`].
    Drain(Drain),
    /// The answer is the indexes of the boards that are no longer drained. An empty list means all.
    Undrain { boards: Vec<String> },
    /// Confines the caller to the boards that its `Lock` with this token got. The answer is the
    /// value for `CUDA_VISIBLE_DEVICES` from then on, or `null` if there is no filter.
    Confine { token: u64 },
    /// The answer is the indexes of the boards on which holds were ended.
    Unlock(Unlock),
    /// The caller is starting CUDA. The answer is [`Steered`](crate::steering::Steered).
    Steer(crate::steering::Steer),
    /// The answer is a [`ShellEnv`]. `login` is the pid of a shell that PAM has not served.
    Env { login: Option<u32> },
    /// The answer is `null`. The board is an index or a UUID, and each change a file and a value.
    Set { board: String, changes: Vec<(String, String)> },
    /// The answer is a list of [`Waiter`](crate::status::Waiter)s.
    Queue {},
    /// The answer is [`Events`]: everyone's, or those that concern one user or are their doing.
    Events { after: Option<Cursor>, user: Option<Uid> },
    /// The answer is a [`Report`](crate::report::Report).
    Report(crate::report::Query),
    /// The answer is a [`Trace`](crate::report::Trace) for each board.
    Traces {},
    /// Changes the preferences that are given, and is answered with the caller's [`Prefs`].
    Prefs(PrefsChange),
    /// An administrator does the same for another user.
    PrefsOf { uid: Uid, change: PrefsChange },
}

/// How the daemon was started.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup {
    pub release: String,
    pub mount: PathBuf,
    #[serde(default)]
    pub no_mount: bool,
    /// The file that `--config` named.
    pub config: Option<PathBuf>,
    /// Whether that file, or the default one, still says what the daemon goes by.
    pub config_is_loaded: bool,
    /// The daemon's options that say where the boards come from.
    #[serde(default)]
    pub driver_options: Vec<String>,
}

/// Names one login session.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    /// Only root may name a user other than itself.
    pub uid: Uid,
    /// The client chooses the token. A request repeated with the same token takes no second hold.
    pub token: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Login {
    pub session: Session,
    /// The user's name, which spares the daemon a lookup. It is believed only from root.
    pub user: String,
    /// How long the daemon may wait for a board that is changing hands.
    pub wait_ms: u64,
    /// The program that the caller is about to become, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
}

impl Login {
    /// Returns the request of a caller that has `left` to wait, some of which is kept for the
    /// answer to arrive.
    pub fn within(session: Session, user: String, left: Duration) -> Self {
        Login { session, user, wait_ms: (left.as_millis() * 7 / 10) as u64, program: None }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Welcome {
    /// `devices` is the value for `CUDA_VISIBLE_DEVICES`, empty when there is no board to give.
    /// `share` is in MiB.
    Export {
        devices: String,
        #[serde(default)]
        uuids: Vec<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        share: Option<u64>,
        message: String,
    },
    /// The configuration leaves this user's logins alone.
    Untouched { reason: String },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply<T> {
    Done(T),
    Refused { fault: Fault, message: String },
}

/// The kind of a refusal, for programs. People get a sentence beside it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Busy,
    NotAllowed,
    Invalid,
    OverLimit,
    Unsupported,
    Lost,
    TimedOut,
    #[serde(other)]
    Failed,
}

impl Fault {
    pub const ALL: [Fault; 8] = {
        use Fault::*;
        [Busy, NotAllowed, Invalid, OverLimit, Unsupported, Lost, TimedOut, Failed]
    };
    pub fn errno(self) -> nix::errno::Errno {
        use nix::errno::Errno;
        match self {
            Fault::Busy => Errno::EBUSY,
            Fault::NotAllowed => Errno::EPERM,
            Fault::Invalid => Errno::EINVAL,
            Fault::OverLimit => Errno::EDQUOT,
            Fault::Unsupported => Errno::EOPNOTSUPP,
            Fault::Lost => Errno::ENODEV,
            Fault::TimedOut => Errno::ETIMEDOUT,
            Fault::Failed => Errno::EIO,
        }
    }

    /// Returns whether the fault is the driver's or the daemon's, and says nothing of whose a board is.
    pub fn may_pass(self) -> bool {
        matches!(self, Fault::Lost | Fault::TimedOut | Fault::Failed)
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Fault::Invalid => 2,
            Fault::Busy | Fault::OverLimit | Fault::Lost => 75,
            Fault::NotAllowed => 77,
            Fault::Unsupported | Fault::TimedOut | Fault::Failed => 1,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Frame<T> {
    version: u32,
    body: T,
}

/// Returns a message as one line, with its newline.
pub fn encode<T: Serialize>(body: &T) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(&Frame { version: VERSION, body })?;
    line.push(b'\n');
    Ok(line)
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("protocol version {0} is not the known version {VERSION}")]
    Version(u32),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

pub fn decode<T: serde::de::DeserializeOwned>(line: &[u8]) -> Result<T, DecodeError> {
    // The body of another version may mean anything, so that comes before any fault in the body.
    let frame = serde_json::from_slice::<Frame<T>>(line);
    let version = match &frame {
        Ok(frame) => frame.version,
        Err(_) => serde_json::from_slice::<Frame<serde::de::IgnoredAny>>(line)?.version,
    };
    if version == VERSION { Ok(frame?.body) } else { Err(DecodeError::Version(version)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_requests_keep_their_meaning() {
        let login = br#"{"version":1,"body":{"login":{"session":{"uid":1000,"token":7},"user":"alice","wait_ms":400}}}"#;
        let logout = br#"{"version":1,"body":{"logout":{"uid":1000,"token":7,"added_later":1}}}"#;
        let session = Session { uid: 1000, token: 7 };
        let expected =
            Login { session: session.clone(), user: "alice".into(), wait_ms: 400, program: None };
        assert_eq!(decode(login).ok(), Some(Request::Login(expected)));
        assert_eq!(decode(logout).ok(), Some(Request::Logout(session)));
        assert_eq!(decode(br#"{"version":1,"body":{"status":{}}}"#).ok(), Some(Request::Status {}));
    }

    #[test]
    fn another_version_is_named() {
        let error =
            decode::<Request>(br#"{"version":2,"body":{"teleport":1}}"#).unwrap_err().to_string();
        assert!(error.contains("version 2"), "{error}");
    }

    #[test]
    fn a_fault_from_a_later_release_is_still_a_refusal() {
        let line = br#"{"version":1,"body":{"refused":{"fault":"novel","message":"no"}}}"#;
        let refused = Reply::<()>::Refused { fault: Fault::Failed, message: "no".into() };
        assert_eq!(decode(line).ok(), Some(refused));
    }
}
