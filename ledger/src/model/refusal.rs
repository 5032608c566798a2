//! Why something was not done: the facts, and the kind from which the errno and the exit code follow.
//! `view::refusals` has the words.

use std::time::Duration;

use common::jobs::{HostSize, JobId, Selection, TaskId};
use common::protocol::Fault;
use common::status::{HoldKind, Recovery};
use common::{Index, Uid};

use super::{DriverError, MAX_HOLDS};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    Owned {
        board: Index,
        owner: Uid,
    },
    /// The whole board is asked for, and these other users have shares of it.
    Shared {
        board: Index,
        users: Vec<Uid>,
    },
    /// These are the MiB of the share that is asked for, and of the largest that would fit.
    NoRoom {
        board: Index,
        wanted: u64,
        left: u64,
    },
    /// No board that would do could hold a share of more than `most` MiB.
    ShareTooLarge {
        wanted: u64,
        most: u64,
    },
    InUse {
        board: Index,
        users: Vec<Uid>,
    },
    Reserved {
        board: Index,
        waiter: Uid,
    },
    /// The request would run into this user's booking or, without one, into a drain.
    Booked {
        board: Index,
        by: Option<Uid>,
        starts_in: Duration,
    },
    /// The booking does not fit beside the others. It would at `next`, written as `--at` takes it.
    FullyBooked {
        next: Option<String>,
    },
    /// The booking lies further ahead, or is longer, than this key of the configuration allows.
    BookingLimit {
        key: &'static str,
        most: Duration,
    },
    NoSuchBooking {
        id: u64,
    },
    NotYourBooking {
        id: u64,
    },
    /// A running job cannot have that much time, for this reason. It could have a limit of `most`.
    NoLonger {
        refusal: Box<Refusal>,
        most: Option<Duration>,
    },
    /// The request has waited for as long as it said it would.
    TimedOut,
    /// The refusal is followed by these sentences on what would start now.
    Advised {
        refusal: Box<Refusal>,
        advice: String,
    },
    /// Only `possible` boards could ever be given. If `choosy`, the request's selectors narrowed them.
    NeverEnough {
        wanted: u32,
        possible: usize,
        choosy: bool,
        mig_rule: Option<MigRule>,
    },
    /// Too many of the possible boards are held by a job that the caller runs inside of.
    HeldByEnclosingJob {
        wanted: u32,
        possible: usize,
        held: usize,
    },
    /// A running job's share cannot be enlarged.
    FixedShare {
        board: Index,
    },
    /// A grant has failed the check, which is a bug.
    Conflict {
        board: Index,
    },
    /// An old script names a board that an earlier call, or a job, of the same user has.
    AlreadyLocked {
        board: Index,
    },
    /// The caller already has a hold there of a kind of which a board can have only one.
    Doubled {
        board: Index,
        kind: HoldKind,
        /// A submitted task has none until it starts.
        pid: Option<u32>,
    },
    Blocked {
        board: Index,
    },
    NeedsRecovery {
        board: Index,
        action: Recovery,
    },
    Excluded {
        board: Index,
    },
    Mig {
        board: Index,
    },
    Lost {
        board: Index,
    },
    Unanswered {
        board: Index,
    },
    TooFew {
        wanted: u32,
        available: u32,
    },
    MoreThanExist {
        wanted: u32,
        boards: u32,
    },
    /// The request would pass `limits.boards_per_user`.
    OverLimit {
        limit: u32,
        owned: Vec<Index>,
    },
    /// The request would pass a group's `total_boards`.
    OverGroupLimit {
        group: String,
        total: u32,
    },
    /// The job's `--time` is over `limits.max_time`.
    OverTime {
        most: Duration,
    },
    /// The user's requests have had more than their share of the daemon's time.
    Flood,
    /// The files that the user has open hold more than this many bytes of text.
    TooMuchText {
        most: usize,
    },
    /// All users together have too many connections.
    Crowded,
    /// The user has the most of these things that anyone may have.
    TooMany {
        things: &'static str,
        most: usize,
    },
    NotOwner {
        board: Index,
        owner: Uid,
    },
    JobRunning {
        board: Index,
        pid: Option<u32>,
        job: Option<TaskId>,
    },
    NotAdmin {
        group: String,
    },
    NotOpener,
    NotYourProcess {
        pid: u32,
    },
    NoSuchProcess {
        pid: u32,
    },
    SpeaksForAnother,
    /// The caller is in a pid namespace whose numbers are not ours.
    OtherNamespace,
    ReadOnly {
        name: String,
    },
    NoSuchFile {
        name: String,
    },
    /// The caller has used `flock` or `fcntl` on one of the files.
    FileLock,
    NoSuchBoard {
        name: String,
    },
    NoSuchJob,
    /// There is no such job or task, or it is no longer kept.
    UnknownJob(Selection),
    NotYourJob(JobId),
    /// The job is one of `gpulock run`, whose environment and exit code only its shell has.
    NotSubmitted(JobId),
    /// None of these tasks is in a state for that change.
    NothingToUpdate(Selection),
    /// So many of the tasks run, and not one.
    NotOneRunning(Selection, usize),
    NothingToRetry(Selection),
    /// What a retry needs is no longer kept.
    NoEnvironment(JobId),
    /// The daemon could not start a job for this caller, for the reason given.
    CannotSubmit(&'static str),
    Cancelled {
        by: Uid,
    },
    Slurms {
        board: Index,
    },
    /// The user has no timed hold on this board or, without one, on any.
    NothingToExtend {
        board: Option<Index>,
    },
    /// A container asks for more than the boards of the job that has made it.
    BeyondJob {
        boards: Vec<Index>,
    },
    JobIsStopping,
    ContainerRunning {
        board: Index,
        program: String,
    },
    CountOfZero,
    ListTooLong {
        most: usize,
    },
    /// This would have a program run with more rights than the caller has, or with root's.
    ForeignProgram,
    NotAnAddress {
        text: String,
    },
    /// The caller is a subordinate uid that has no account, and no owner.
    NoAccount {
        user: Uid,
    },
    Invalid(Invalid),
    /// A MIG instance has no settings.
    InstanceSetting {
        board: Index,
    },
    /// An edge could not read its input. The text says what is wrong, and what would be right.
    BadValue(String),
    /// The driver did not take a setting.
    Setting {
        board: Index,
        fault: Fault,
        why: String,
    },
    /// One of several settings was refused, when these had been made.
    After {
        done: Vec<&'static str>,
        refusal: Box<Refusal>,
    },
    NoDriver(DriverError),
    NoAccounts(String),
    /// The driver process cannot be ended.
    DriverStuck,
    LookupStalled,
    /// The daemon itself failed at something, such as storing the change.
    Trouble {
        doing: &'static str,
        why: String,
    },
}

/// What is wrong with a request whatever the boards' state.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Invalid {
    /// The process has this board already, with another time limit or consent.
    OtherTerms(Index),
    NotStoppable,
    NoTime,
    /// More time is asked for a job that has no limit.
    NoLimit,
    /// The new limit is shorter than this, for which the job has run.
    AlreadyRun(Duration),
    EarlySignal,
    HostTooSmall {
        asked: HostSize,
        all: HostSize,
    },
    /// The change is one that an array's tasks can only have all together.
    PartOfArray(JobId),
    NoArray(JobId),
    /// The booking has only so many boards.
    SmallBooking(u32),
    BookingBegun,
    NoProgram,
    ShareSize,
    ShareOfUsedBoard,
    EmptyBooking,
    LongNote {
        most: usize,
    },
    LargeJob {
        most: usize,
    },
    ManyRetries {
        most: u32,
    },
    ManyDependencies {
        most: usize,
    },
}

/// Why a request is given no MIG instance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MigRule {
    NotForScripts,
    OneAtATime,
}

impl Refusal {
    pub(crate) const NONE_FREE: Refusal = Refusal::TooFew { wanted: 1, available: 0 };

    pub(crate) fn too_many(things: &'static str) -> Self {
        Refusal::TooMany { things, most: MAX_HOLDS }
    }

    pub fn bad_value(why: impl ToString) -> Self {
        Refusal::BadValue(why.to_string())
    }

    /// Returns whether the reason lies with the user and their limits, so that no free board would help.
    pub fn is_about_user(&self) -> bool {
        use Refusal::*;
        matches!(self, OverLimit { .. } | OverGroupLimit { .. } | LookupStalled | TooMany { .. })
    }

    pub fn trouble(doing: &'static str, why: impl ToString) -> Self {
        Refusal::Trouble { doing, why: why.to_string() }
    }

    pub fn fault(&self) -> Fault {
        use Refusal::*;
        match self {
            Owned { .. }
            | InUse { .. }
            | Doubled { .. }
            | AlreadyLocked { .. }
            | Blocked { .. } => Fault::Busy,
            NeedsRecovery { .. } | NeverEnough { .. } | HeldByEnclosingJob { .. } => Fault::Busy,
            TooFew { .. } | JobRunning { .. } | Reserved { .. } => Fault::Busy,
            Booked { .. } | FullyBooked { .. } | TimedOut => Fault::Busy,
            OverGroupLimit { .. } | OverTime { .. } | BookingLimit { .. } => Fault::OverLimit,
            NoSuchBooking { .. } => Fault::Invalid,
            NotYourBooking { .. } | NotYourJob(_) | CannotSubmit(_) => Fault::NotAllowed,
            NothingToUpdate(_) | NotOneRunning(..) => Fault::Invalid,
            ForeignProgram => Fault::NotAllowed,
            UnknownJob(_) | NotSubmitted(_) | NothingToRetry(_) | NoEnvironment(_) => {
                Fault::Invalid
            }
            Slurms { .. } | Shared { .. } | NoRoom { .. } => Fault::Busy,
            ShareTooLarge { .. } | FixedShare { .. } | BeyondJob { .. } => Fault::Invalid,
            JobIsStopping | ContainerRunning { .. } => Fault::Busy,
            NotOwner { .. } | NotAdmin { .. } | NotOpener | SpeaksForAnother => Fault::NotAllowed,
            NotYourProcess { .. } | Excluded { .. } | NoAccount { .. } => Fault::NotAllowed,
            ReadOnly { .. } | NoSuchFile { .. } => Fault::NotAllowed,
            BadValue(_) | Invalid(_) | MoreThanExist { .. } | NoSuchProcess { .. } => {
                Fault::Invalid
            }
            OtherNamespace | NoSuchBoard { .. } | NoSuchJob | CountOfZero => Fault::Invalid,
            ListTooLong { .. } | NotAnAddress { .. } | NothingToExtend { .. } => Fault::Invalid,
            TooMany { .. } | OverLimit { .. } | Flood | TooMuchText { .. } | Crowded => {
                Fault::OverLimit
            }
            Mig { .. } | InstanceSetting { .. } | FileLock => Fault::Unsupported,
            Lost { .. } | NoDriver(_) => Fault::Lost,
            Unanswered { .. } | DriverStuck | LookupStalled => Fault::TimedOut,
            Setting { fault, .. } => *fault,
            After { refusal, .. } | Advised { refusal, .. } | NoLonger { refusal, .. } => {
                refusal.fault()
            }
            Trouble { .. } | Conflict { .. } | NoAccounts(_) | Cancelled { .. } => Fault::Failed,
        }
    }
}
