//! Why something was not done. The variants carry the facts; the kind, and with it the errno and
//! the exit code, and the wording are each given once.

use common::protocol::Fault;
use common::status::{HoldKind, Recovery};
use common::{Index, Uid};

use crate::limits::{MAX_TEXT, PER_USER};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    Owned {
        board: Index,
        owner: Uid,
    },
    InUse {
        board: Index,
        users: Vec<Uid>,
    },
    Kept {
        board: Index,
        waiter: Uid,
    },
    /// Says why no wait would help.
    Never(String),
    /// The caller's own hold of a kind that a board can have only one of.
    Doubled {
        board: Index,
        kind: HoldKind,
        pid: u32,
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
    /// By `limits.boards_per_user`.
    OverLimit {
        limit: u32,
        owned: Vec<Index>,
    },
    /// The user's requests have had more than their share of the daemon's time.
    Flood,
    /// The files that the user has open hold too much text.
    TooMuchText,
    /// All users together have too many connections.
    Crowded,
    /// Names what the user has too many of.
    TooMany(&'static str),
    NotOwner {
        board: Index,
        owner: Uid,
    },
    JobRunning {
        board: Index,
        pid: u32,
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
    /// `flock` or `fcntl` on one of the files.
    FileLock,
    /// Says what is wrong with the value and what would be right.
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
    NoDriver(String),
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

impl Refusal {
    pub fn trouble(doing: &'static str, why: impl ToString) -> Self {
        Refusal::Trouble { doing, why: why.to_string() }
    }

    pub fn fault(&self) -> Fault {
        use Refusal::*;
        match self {
            Owned { .. } | InUse { .. } | Doubled { .. } | Blocked { .. } => Fault::Busy,
            NeedsRecovery { .. } => Fault::Busy,
            TooFew { .. } | JobRunning { .. } | Kept { .. } | Never(_) => Fault::Busy,
            NotOwner { .. } | NotAdmin { .. } | NotOpener | SpeaksForAnother => Fault::NotAllowed,
            NotYourProcess { .. } | Excluded { .. } => Fault::NotAllowed,
            ReadOnly { .. } | NoSuchFile { .. } => Fault::NotAllowed,
            BadValue(_) | MoreThanExist { .. } | NoSuchProcess { .. } => Fault::Invalid,
            OtherNamespace => Fault::Invalid,
            TooMany(_) | OverLimit { .. } | Flood | TooMuchText | Crowded => Fault::OverLimit,
            Mig { .. } | FileLock => Fault::Unsupported,
            Lost { .. } | NoDriver(_) => Fault::Lost,
            Unanswered { .. } | DriverStuck | LookupStalled => Fault::TimedOut,
            Setting { fault, .. } => *fault,
            After { refusal, .. } => refusal.fault(),
            Trouble { .. } | NoAccounts(_) => Fault::Failed,
        }
    }

    /// What went wrong and what to do, on one line.
    pub fn sentence(&self, name: &dyn Fn(Uid) -> String) -> String {
        use Refusal::*;
        const ELSEWHERE: &str =
            "`gpulock status` shows the others, and `gpulock run` waits for one.";
        match self {
            Owned { board, owner } => {
                format!("GPU {board} belongs to {}. {ELSEWHERE}", name(*owner))
            }
            InUse { board, users } if users.is_empty() => {
                format!("GPU {board} is in use, though nobody holds it. {ELSEWHERE}")
            }
            InUse { board, users } => {
                let users = users.iter().copied().map(name).collect::<Vec<_>>().join(", ");
                format!("GPU {board} is in use by {users}, without a hold. {ELSEWHERE}")
            }
            Doubled { board, kind, pid } => format!(
                "GPU {board} already has a {kind} hold of yours (pid {pid}), and can have only \
                 one. {ELSEWHERE}"
            ),
            Kept { board, waiter } => format!(
                "GPU {board} is kept for {}, who is in the queue. `gpulock run` waits its turn.",
                name(*waiter)
            ),
            Never(why) => format!("{why}. `gpulock status` shows what this machine has."),
            Blocked { board } => {
                format!("An administrator has taken GPU {board} out of service. {ELSEWHERE}")
            }
            NeedsRecovery { board, action } => {
                format!("GPU {board} is kept back: {}. {ELSEWHERE}", action.reason())
            }
            Excluded { board } => format!(
                "GPU {board} is in boards.exclude. Take it out of the configuration, and reload."
            ),
            Mig { board } => {
                format!(
                    "GPU {board} is in MIG mode, and is never given out whole. Take an instance under {board}/mig."
                )
            }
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
                 your turn, use `gpulock run` or `gpulock lock --wait`."
            ),
            MoreThanExist { wanted, boards } => {
                format!("You asked for {wanted} boards, and this machine has {boards}.")
            }
            OverLimit { limit, owned } if owned.is_empty() => format!(
                "That is more than your limit of boards, which is {limit}. An administrator can raise it."
            ),
            OverLimit { limit, owned } => format!(
                "That would take you past your limit of boards, which is {limit}: you have GPU {}. `gpulock unlock N` gives one back.",
                Index::list(owned)
            ),
            Flood => "You are asking faster than your share of the daemon's time allows. Slow down.".into(),
TooMuchText => format!("The files that you have open hold over {} MiB of text. Close some first.", MAX_TEXT >> 20),
Crowded => "The daemon has as many connections as its limit on open files allows. Try again shortly.".into(),
TooMany(things) => {
                format!("You have reached the limit of {PER_USER} {things}. Give some up first.")
            }
            NotOwner { board, owner } => format!(
                "GPU {board} belongs to {}. Only they can release it, or an administrator with \
                 `gpulock unlock --force {board}`.",
                name(*owner)
            ),
            JobRunning { board, pid } => format!(
                "GPU {board} is held by your running job, pid {pid}, and is released when that ends."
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
            BadValue(why) => format!("{why}."),
            Setting { board, why, .. } => format!("GPU {board}: {why}."),
            After { done, refusal } => {
                format!("{} Already set: {}.", refusal.sentence(name), done.join(", "))
            }
            NoDriver(why) => format!("There is no driver to ask: {why}."),
            NoAccounts(why) => format!("The accounts cannot be read: {why}. Tell an administrator."),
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
