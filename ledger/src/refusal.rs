//! Why something was not done. The variants carry the facts. Their kind, from which the errno and the
//! exit code follow, and their wording are each given once.

use std::time::Duration;

use common::duration::{brief, in_sentence};
use common::jobs::{JobId, Selection, TaskId};
use common::protocol::Fault;
use common::status::{HoldKind, Recovery};
use common::text::{escape, quote};
use common::{Index, Uid, size};

use crate::model::{DriverError, MAX_HOLDS};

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
    /// The job is one of `gpulock run`, and so has no record.
    NotSubmitted(JobId),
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
    NotAnAddress {
        text: String,
    },
    /// The caller is a subordinate uid that has no account, and no owner.
    NoAccount {
        user: Uid,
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

/// Who is told of a refusal. The advice on how to wait depends on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Asker {
    /// This is `gpulock run`, which is refused a board only because it was told not to wait.
    Run,
    /// This is a client of Docker's, which is making a container.
    Container,
    Other,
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
            UnknownJob(_) | NotSubmitted(_) | NothingToRetry(_) | NoEnvironment(_) => {
                Fault::Invalid
            }
            Slurms { .. } | Shared { .. } | NoRoom { .. } => Fault::Busy,
            ShareTooLarge { .. } | BeyondJob { .. } => Fault::Invalid,
            JobIsStopping | ContainerRunning { .. } => Fault::Busy,
            NotOwner { .. } | NotAdmin { .. } | NotOpener | SpeaksForAnother => Fault::NotAllowed,
            NotYourProcess { .. } | Excluded { .. } | NoAccount { .. } => Fault::NotAllowed,
            ReadOnly { .. } | NoSuchFile { .. } => Fault::NotAllowed,
            BadValue(_) | MoreThanExist { .. } | NoSuchProcess { .. } => Fault::Invalid,
            OtherNamespace | NoSuchBoard { .. } | NoSuchJob | CountOfZero => Fault::Invalid,
            ListTooLong { .. } | NotAnAddress { .. } | NothingToExtend { .. } => Fault::Invalid,
            TooMany { .. } | OverLimit { .. } | Flood | TooMuchText { .. } | Crowded => {
                Fault::OverLimit
            }
            Mig { .. } | FileLock => Fault::Unsupported,
            Lost { .. } | NoDriver(_) => Fault::Lost,
            Unanswered { .. } | DriverStuck | LookupStalled => Fault::TimedOut,
            Setting { fault, .. } => *fault,
            After { refusal, .. } | Advised { refusal, .. } => refusal.fault(),
            Trouble { .. } | NoAccounts(_) | Cancelled { .. } => Fault::Failed,
        }
    }

    /// Says what went wrong and what to do, on one line.
    pub fn sentence(&self, name: &dyn Fn(Uid) -> String, asker: Asker) -> String {
        use Refusal::*;
        let (waits, to_wait) = match asker {
            Asker::Run => ("without --no-wait this waits", "leave out --no-wait"),
            Asker::Container => (
                "`gpulock run -- docker …` waits",
                "put `gpulock run -n COUNT --` before the command",
            ),
            Asker::Other => ("`gpulock run` waits", "use `gpulock run` or `gpulock lock --wait`"),
        };
        let elsewhere = format!("`gpulock status` shows the others, and {waits} for one.");
        let say_pid =
            |pid: &Option<u32>| pid.map_or("just starting".into(), |it| format!("pid {it}"));
        const SEE_STATUS: &str = "`gpulock status` shows what this machine has.";
        match self {
            Owned { board, owner } => {
                format!("GPU {board} belongs to {}. {elsewhere}", name(*owner))
            }
            Shared { board, users } => format!(
                "GPU {board} cannot be had whole while others have shares of it: {}. {elsewhere}",
                users.iter().copied().map(name).collect::<Vec<_>>().join(", ")
            ),
            NoRoom { board, wanted, left } => format!(
                "GPU {board} has no room for a share of {}; the most is {}. {elsewhere}",
                size::exact(*wanted),
                size::at_most(*left)
            ),
            ShareTooLarge { wanted, most } => format!(
                "No board that would do can hold a share of {}. The largest share is {}, since \
                 the driver and each share's CUDA context take the rest. For a whole board, ask \
                 for no share.",
                size::exact(*wanted),
                size::at_most(*most)
            ),
            InUse { board, users } if users.is_empty() => {
                format!("GPU {board} is in use, though nobody holds it. {elsewhere}")
            }
            InUse { board, users } => {
                let users = users.iter().copied().map(name).collect::<Vec<_>>().join(", ");
                format!("GPU {board} is in use by {users}, without a hold. {elsewhere}")
            }
            Doubled { board, kind, pid } => format!(
                "GPU {board} already has a {kind} hold of yours ({}), and can have only one. \
                 {elsewhere}",
                say_pid(pid)
            ),
            Reserved { board, waiter } => format!(
                "GPU {board} is kept for {}, who is in the queue. To wait your turn, {to_wait}.",
                name(*waiter)
            ),
            Booked { board, by, starts_in } => format!(
                "GPU {board} is {} {}, and this would run into that. `gpulock bookings` lists what is booked.",
                by.map_or("to be drained".into(), |user| format!("booked by {}", name(user))),
                match starts_in.as_secs() {
                    0 => "from now on".into(),
                    seconds => format!("in {}", brief(seconds)),
                }
            ),
            FullyBooked { next: Some(next) } => format!(
                "That does not fit beside the other bookings. The next time that would is {next}."
            ),
            FullyBooked { next: None } => {
                "That does not fit beside the other bookings and drains, \
                 and no later time would. `gpulock bookings` lists them."
                    .into()
            }
            BookingLimit { key, most } => format!(
                "That is past {key}, which is {}. An administrator can raise it.",
                in_sentence(most.as_secs())
            ),
            NoSuchBooking { id } => {
                format!("There is no booking {id}; `gpulock bookings` lists them.")
            }
            NotYourBooking { id } => {
                format!(
                    "Booking {id} is not yours. Only its user or an administrator can remove it."
                )
            }
            TimedOut => {
                format!("The boards did not come free in time. To wait for longer, {to_wait}.")
            }
            Advised { refusal, advice } => format!("{} {advice}", refusal.sentence(name, asker)),
            OverGroupLimit { group, total } => format!(
                "That would take the group {} past the {total} boards that its members may have \
                 together. `gpulock status` shows who has them.",
                escape(group)
            ),
            OverTime { most } => format!(
                "That is more than your limit on a job's time, which is {}. An administrator can \
                 raise it.",
                in_sentence(most.as_secs())
            ),
            NeverEnough { wanted, possible, choosy, mig_rule } => {
                let which = if *choosy { "of the kind that you ask for " } else { "" };
                let mig = mig_rule.map_or("", |rule| match rule {
                    MigRule::NotForScripts => {
                        " This call takes no MIG instance; `gpulock run` does."
                    }
                    MigRule::OneAtATime => {
                        " MIG instances are given one at a time, unless --gpu lists them."
                    }
                });
                format!(
                    "You asked for {wanted}, and the boards {which}that can ever be given out \
                     number {possible}.{mig} {SEE_STATUS}"
                )
            }
            HeldByEnclosingJob { wanted, possible, held } => format!(
                "You asked for {wanted} of {possible}, and a job or shell that this command runs \
                 inside of holds {held} of them. {SEE_STATUS}"
            ),
            Blocked { board } => {
                format!("An administrator has taken GPU {board} out of service. {elsewhere}")
            }
            NeedsRecovery { board, action } => {
                format!("GPU {board} is kept back: {}. {elsewhere}", action.reason())
            }
            Excluded { board } => format!(
                "GPU {board} is in boards.exclude. Take it out of the configuration, and reload."
            ),
            Mig { board } => format!(
                "GPU {board} is in MIG mode, and is never given out whole. Take an instance under \
                 {board}/mig."
            ),
            Lost { board } => {
                format!(
                    "GPU {board} is lost: the driver cannot reach it. `gpulock status` says why."
                )
            }
            Unanswered { board } => {
                format!("The driver has not answered about GPU {board} in time. Try again shortly.")
            }
            TooFew { wanted, available } => format!(
                "You asked for {wanted} and can have {available} now, so you got none. To wait \
                 your turn, {to_wait}."
            ),
            MoreThanExist { wanted, boards } => {
                format!("You asked for {wanted} boards, and this machine has {boards}.")
            }
            OverLimit { limit, owned } if owned.is_empty() => format!(
                "That is more than your limit of boards, which is {limit}. An administrator can \
                 raise it."
            ),
            OverLimit { limit, owned } => format!(
                "That would take you past your limit of boards, which is {limit}: you have \
                 GPU {}. `gpulock unlock N` gives one back.",
                Index::list(owned)
            ),
            Flood => {
                "You are asking faster than your share of the daemon's time allows. Slow down."
                    .into()
            }
            TooMuchText { most } => format!(
                "The files that you have open hold over {} MiB of text. Close some first.",
                most >> 20
            ),
            Crowded => "The daemon has as many connections as its limit on open files allows. Try \
                        again shortly."
                .into(),
            TooMany { things, most } => {
                format!("You have reached the limit of {most} {things}. Give some up first.")
            }
            NotOwner { board, owner } => format!(
                "GPU {board} belongs to {}. Only they can release it, or an administrator with \
                 `gpulock unlock --force {board}`.",
                name(*owner)
            ),
            JobRunning { board, job: Some(job), .. } => format!(
                "GPU {board} is held by your running job {job}, and is released when that ends. \
                 `gpulock cancel {job}` ends it."
            ),
            JobRunning { board, pid, job: None } => format!(
                "GPU {board} is held by your running job, {}, and is released when that ends.",
                say_pid(pid)
            ),
            NotAdmin { group } => format!(
                "Only administrators may do that: root and the members of the group {group}."
            ),
            NotOpener => "The file was opened by one user and written by another. Let the writer \
                          open it, as in `echo VALUE | sudo tee FILE`."
                .into(),
            NotYourProcess { pid } => format!("Process {pid} is not yours. Name one of your own."),
            NoSuchProcess { pid } => {
                format!("There is no process {pid}. Name one that is running.")
            }
            SpeaksForAnother => "Only root may speak for another user.".into(),
            OtherNamespace => "Your pid namespace is not the daemon's, so it cannot tell which \
                               process you mean. Write `for 2h` or `hog`."
                .into(),
            ReadOnly { name } => format!("The file `{name}` can only be read."),
            NoSuchFile { name } => format!("There is no file `{name}`, and none can be made here."),
            FileLock => {
                "A file lock takes no board. Write `1` or `pid` to the board's `lock`.".into()
            }
            NoSuchBoard { name } => {
                format!("There is no GPU {}; `gpulock status` lists them.", quote(name))
            }
            NoSuchJob => "There is no such job.".into(),
            UnknownJob(id) => format!("There is no job {id}; `gpulock jobs` lists yours."),
            NotYourJob(id) => format!("Job {id} is not yours."),
            NotSubmitted(id) => format!(
                "Job {id} was started by `gpulock run`, and has no record. This needs one of \
                 `gpulock submit`."
            ),
            NothingToRetry(id) => format!("Nothing of job {id} has failed or been cancelled."),
            NoEnvironment(id) => format!(
                "Job {id} cannot be retried, since its environment is no longer kept: that goes an \
                 hour after a success, and otherwise after jobs.keep_environment or with a restored \
                 backup. Submit it anew."
            ),
            CannotSubmit(why) => {
                format!("You cannot submit a job: {why}. `gpulock run` still works.")
            }
            Cancelled { by } => format!("{} has cancelled this job.", name(*by)),
            Slurms { board } => format!(
                "Only Slurm gives out GPU {board}, and takes it back. `gpulock run --preemptible` \
                 can borrow it while it is idle."
            ),
            AlreadyLocked { board } => {
                format!("GPU {board} is already locked, by a script or a job of yours.")
            }
            NothingToExtend { board } => format!(
                "You have no timed hold{} to extend. `gpulock lock --for TIME` takes one.",
                board.map(|board| format!(" on GPU {board}")).unwrap_or_default()
            ),
            BeyondJob { boards } => format!(
                "A job's container can have only that job's boards, which are what `--gpus all` \
                 gives, and this job has GPU {}.",
                Index::list(boards)
            ),
            ContainerRunning { board, program } => format!(
                "GPU {board} is held by your {program}, and is released when that exits, as after `docker stop`."
            ),
            JobIsStopping => "This job is being stopped, and can start no container.".into(),
            CountOfZero => "The count of boards must be 1 or more.".into(),
            ListTooLong { most } => format!("A list may name {most} boards at most."),
            NotAnAddress { text } => {
                format!("{} is not an address such as name@example.org.", quote(text))
            }
            NoAccount { user } => format!(
                "Uid {user} is a subordinate uid with no account, and has no preferences. Set them \
                 outside the container."
            ),
            BadValue(why) => format!("{why}."),
            Setting { board, why, .. } => format!("GPU {board}: {why}."),
            After { done, refusal } => {
                format!("{} Already set: {}.", refusal.sentence(name, asker), done.join(", "))
            }
            NoDriver(why) => format!("There is no driver to ask: {why}."),
            NoAccounts(why) => {
                format!("The accounts cannot be read: {why}. Tell an administrator.")
            }
            DriverStuck => "gpulock is paused, but its driver process is stuck in the kernel and \
                            still has the driver open. Only a reboot may end it."
                .into(),
            LookupStalled => "The user database did not say in time which groups you are in. Try \
                              again shortly, or tell an administrator."
                .into(),
            Trouble { doing, why } => {
                format!("Nothing was changed: gpufs cannot {doing} ({why}). Tell an administrator.")
            }
        }
    }
}
