//! The JSON of `status.json` and `gpulock status --json`. A key that matches a file's name holds
//! that file's value. Within a format version keys are only added.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::jobs::{HostSize, TaskId, Totals};
use crate::protocol::Fault;
use crate::schedule::{Booking, Reservation};
use crate::{Index, Uid};

pub const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub version: u32,
    pub host: String,
    pub time: String,
    pub simulated: bool,
    pub driver: Driver,
    /// Seconds since the oldest sample among the boards that answer.
    pub sample_age: Option<f64>,
    pub free: Vec<Index>,
    /// Faults that an administrator should see.
    pub warnings: Vec<String>,
    pub boards: Vec<BoardStatus>,
    #[serde(default)]
    pub queue: Vec<Waiter>,
    /// What is done about an intruder. That is `warn` under `steer`, and where `deny` cannot be had.
    #[serde(default)]
    pub enforcement: Mode,
    /// Programs are steered when they start CUDA.
    #[serde(default)]
    pub steering: bool,
    /// Why `deny` mode cannot be had. `warnings` has this too.
    #[serde(default)]
    pub enforcement_error: Option<String>,
    /// What follows from going over a share at all, which is `warn` under `protect`.
    #[serde(default)]
    pub on_excess: OnExcess,
    /// A program that grows into memory which is promised to someone else is stopped.
    #[serde(default)]
    pub protects_shares: bool,
    #[serde(default)]
    pub counters: Counters,
    #[serde(default)]
    pub reservation: Option<Reservation>,
    /// Nobody reserves boards until then, because reserved ones have stood idle for too long.
    #[serde(default)]
    pub reserving_paused_until: Option<String>,
    #[serde(default)]
    pub bookings: Vec<Booking>,
    #[serde(default)]
    pub submitted: Totals,
    /// The host has this much in all.
    #[serde(default)]
    pub host_size: HostSize,
    #[serde(default)]
    pub host_use: Vec<HostUse>,
}

/// What one job or one login uses of the host. With neither, it is what else its user runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostUse {
    pub user: String,
    pub uid: Uid,
    pub job: Option<TaskId>,
    /// This is the pid with which the login ends.
    pub login: Option<u32>,
    /// These are MiB, and percent of one core.
    pub ram: u64,
    pub cpu: u32,
}

/// What the daemon has counted since it started.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    /// The number of refusals of each kind. A login that gets no board counts too.
    pub refusals: BTreeMap<Fault, u64>,
    /// These three fields are about the requests that were served from the queue: how many had waited no
    /// longer than each of [`WAIT_BOUNDS`], how many there were in all, and their waits added up.
    pub waits_within: [u64; WAIT_BOUNDS.len()],
    pub waits: u64,
    pub waited_seconds: f64,
    /// Jobs that have started on reserved boards, because they would end in time.
    #[serde(default)]
    pub backfills: u64,
    /// Jobs that have been stopped because their boards were wanted, and because their time was up.
    #[serde(default)]
    pub preemptions: u64,
    #[serde(default)]
    pub time_limits: u64,
    /// Reservations that were lifted because their boards had stood idle for too long.
    #[serde(default)]
    pub reserving_pauses: u64,
    /// The seconds for which boards have stood unused while someone waited, added up over the boards.
    #[serde(default)]
    pub idle_seconds: f64,
}

/// The upper bounds of the histogram of waits, in seconds.
pub const WAIT_BOUNDS: [u32; 8] = [1, 10, 60, 300, 900, 3600, 14_400, 86_400];

/// What is done about a process on someone else's board.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Off,
    Warn,
    #[default]
    Steer,
    Deny,
}

/// What is done about a user who is over their shares.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnExcess {
    Warn,
    #[default]
    Protect,
    Stop,
}

/// What one user has of a board in shares. The sizes are in MiB.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub user: String,
    pub uid: Uid,
    pub held: u64,
    /// This is `None` while the board is lost.
    pub used: Option<u64>,
    /// They use more than they hold, and than their CUDA contexts are allowed beside that.
    pub over: bool,
    /// The driver has confirmed a limit that covers all their processes on the board.
    pub limited: bool,
}

/// A request in the queue.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiter {
    /// The place in the queue, counted from 1.
    pub place: u32,
    pub user: String,
    pub uid: Uid,
    /// This is 0 for a submitted job, which has no process while it waits.
    pub pid: u32,
    #[serde(default)]
    pub job: Option<TaskId>,
    pub since: String,
    pub waited_seconds: u64,
    pub count: u32,
    /// It asks for this many MiB of each board.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<u64>,
    /// The boards that would do, unless any would.
    pub among: Option<Vec<Index>>,
    /// Those are the boards that it has asked for by a part of their name, or by their least MiB.
    #[serde(default)]
    pub model: Option<String>,
    #[serde(default)]
    pub min_memory: Option<u64>,
    /// The request needs a board that is locked with no end, or is out of service, and so reserves nothing.
    pub stalled: bool,
    /// The request is held back by its user's limit on boards, and so keeps nobody waiting.
    #[serde(default)]
    pub limited: bool,
    /// The program's name, without its arguments.
    pub command: String,
    /// Its process is stopped, as by Ctrl-Z, and so it is passed over.
    #[serde(default)]
    pub stopped: bool,
    #[serde(default)]
    pub preemptible: bool,
    /// The job's `--time`.
    #[serde(default)]
    pub time_seconds: Option<u64>,
    /// This is known for the waiter that reserves boards, if all that it waits for has a known end.
    #[serde(default)]
    pub latest_start: Option<String>,
    /// When it starts if nothing new happens.
    #[serde(default)]
    pub expected_start: Option<String>,
    /// Why it waits.
    #[serde(default)]
    pub reason: Option<String>,
}

/// How two boards are joined, the closest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    Nvlink,
    Switch,
    Node,
    /// The boards are joined across NUMA nodes, or it is not known how.
    System,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Driver {
    pub state: DriverState,
    pub version: Option<String>,
    /// Why the driver is not ready.
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DriverState {
    #[default]
    Starting,
    Ready,
    Hung,
    Unavailable,
    Paused,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BoardStatus {
    pub version: u32,
    pub simulated: bool,
    pub index: Index,
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub pci_bus_id: Option<String>,
    pub minor: Option<u32>,
    pub state: State,
    /// Why the board is `busy`, `blocked` or `lost`, or is `free` and cannot be had just now.
    pub reason: Option<String>,
    pub lock: bool,
    pub blocked: bool,
    /// The administrator who has blocked the board.
    #[serde(default)]
    pub blocked_by: Option<String>,
    pub owner: Option<String>,
    pub owner_uid: Option<Uid>,
    pub owned_seconds: Option<u64>,
    /// For how long the owner has had the board with no process on it.
    pub idle_seconds: Option<u64>,
    pub holds: Vec<Hold>,
    #[serde(default)]
    pub shares: Vec<Share>,
    /// These users have more of the board than their holds say, for what ended ones have left running.
    #[serde(default)]
    pub lingering_users: Vec<String>,
    /// A shared board has room for one more share of this many MiB.
    #[serde(default)]
    pub room: Option<u64>,
    /// The readings are this many seconds old.
    #[serde(default)]
    pub sample_age: Option<f64>,
    #[serde(flatten)]
    pub readings: Readings,
    pub locked_clocks: Option<ClockRange>,
    /// The current graphics clock over the application graphics clock.
    pub clock_ratio: Option<f64>,
    pub processes: Option<Vec<Process>>,
    /// The waiting user for whom the board is kept, if it is free but kept for one.
    #[serde(default)]
    pub kept_for: Option<String>,
    /// The user whose `/dev/shm/gpu_lock_N` makes the board busy.
    #[serde(default)]
    pub script_lock: Option<String>,
    /// The other boards that are closer to this one than `Link::System`, by their indexes.
    #[serde(default)]
    pub links: Vec<(Index, Link)>,
    /// The user whose preemptible job is on the board, which may be another's.
    #[serde(default)]
    pub borrower: Option<String>,
    #[serde(default)]
    pub borrower_uid: Option<Uid>,
    /// The board is locked with no end and is not in use, while someone else waits for it.
    #[serde(default)]
    pub idle_while_wanted: bool,
    /// A drain has taken the board out of service. `reason` says why.
    #[serde(default)]
    pub drained: bool,
    /// The id of the booking or drain that is so near that work without a time limit is kept off.
    #[serde(default)]
    pub booking: Option<u64>,
    /// The board is in `boards.slurm`.
    #[serde(default)]
    pub slurm: bool,
}

impl BoardStatus {
    pub fn is_owned_by(&self, user: Uid) -> bool {
        self.owner_uid == Some(user) || self.share_of(user).is_some()
    }

    pub fn share_of(&self, user: Uid) -> Option<&Share> {
        self.shares.iter().find(|share| share.uid == user)
    }

    /// Returns whether the board's owners have only shares of it.
    pub fn is_shared(&self) -> bool {
        self.room.is_some()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Free,
    Held,
    Shared,
    Lingering,
    Busy,
    Blocked,
    Lost,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            State::Free => "free",
            State::Held => "held",
            State::Shared => "shared",
            State::Lingering => "lingering",
            State::Busy => "busy",
            State::Blocked => "blocked",
            State::Lost => "lost",
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldKind {
    Login,
    Terminal,
    Process,
    Timed,
    Hog,
    Slurm,
}

impl fmt::Display for HoldKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            HoldKind::Login => "login",
            HoldKind::Terminal => "terminal",
            HoldKind::Process => "process",
            HoldKind::Timed => "timed",
            HoldKind::Hog => "hog",
            HoldKind::Slurm => "slurm",
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub kind: HoldKind,
    pub user: String,
    pub since: String,
    /// The process with which the hold ends.
    pub pid: Option<u32>,
    /// When the hold ends, if it is timed, is a job's with a time limit, or `limits.max_hold` applies.
    pub until: Option<String>,
    /// The name of the job, or else of the process with which the hold ends, or else of the one
    /// that took it.
    #[serde(default)]
    pub program: Option<String>,
    /// It is a preemptible job's.
    #[serde(default)]
    pub borrowed: bool,
    /// It has this many MiB, and not the whole board.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<u64>,
    #[serde(default)]
    pub job: Option<TaskId>,
    /// It is a job's whose command has exited, and lasts for what that has left running.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exited: bool,
}

/// What a board reports, with `None` for what it cannot. The units are percent, MiB, °C, W and MHz.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Readings {
    pub utilization: Option<u32>,
    pub memory_utilization: Option<u32>,
    pub fan: Option<u32>,
    pub memory_used: Option<u64>,
    pub memory_total: Option<u64>,
    pub temperature: Option<i32>,
    pub power: Option<f64>,
    pub power_limit: Option<f64>,
    pub clocks: Option<Clocks>,
    pub max_clocks: Option<Clocks>,
    pub app_clocks: Option<Clocks>,
    pub default_app_clocks: Option<Clocks>,
    pub persistence_mode: Option<bool>,
    pub autoboost: Option<bool>,
    pub mig: Option<bool>,
    #[serde(default)]
    pub recovery: Option<Recovery>,
}

/// What the driver says must be done before a board takes new work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recovery {
    Reset,
    Reboot,
    /// Work that exchanges data with other boards must end; the driver then says what comes next.
    Drain,
    #[serde(other)]
    Other,
}

impl Recovery {
    pub fn reason(self) -> &'static str {
        match self {
            Recovery::Reset => "the driver asks for a reset",
            Recovery::Reboot => "the driver asks for a reboot",
            Recovery::Drain => "the driver asks for peer-to-peer work to end",
            Recovery::Other => "the driver asks for a recovery action",
        }
    }

    /// Returns what an administrator can do to recover the board.
    pub fn cure(self, board: Index) -> String {
        let board = board.whole();
        match self {
            Recovery::Reset => format!(
                "once its work has ended, run 'gpulock pause; sudo nvidia-smi --gpu-reset -i \
                 {board}; gpulock resume'"
            ),
            Recovery::Reboot => "reboot the machine".into(),
            Recovery::Drain => "end the jobs that use it together with other boards".into(),
            Recovery::Other => format!("see GPU Recovery Action in 'nvidia-smi -q -i {board}'"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clocks {
    pub memory: u32,
    pub graphics: u32,
}

impl fmt::Display for Clocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.memory, self.graphics)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClockRange {
    pub min: u32,
    pub max: u32,
}

impl fmt::Display for ClockRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.min, self.max)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    /// The uid is `None`, like the name, when the driver lists a pid that `/proc` lacks. It is also
    /// `None` in a container whose maker is not known, and `user` then names that container.
    pub uid: Option<Uid>,
    pub user: Option<String>,
    /// This is the name of its container, unless that is a rootless one.
    #[serde(default)]
    pub container: Option<String>,
    pub name: Option<String>,
    pub command: Option<String>,
    pub compute: bool,
    pub graphics: bool,
    /// The process does not make the board busy. It is a display server, an idle window or MPS
    /// server, or one that is named in `boards.ignore_processes`.
    pub ignored: bool,
    /// The process is on someone else's board.
    #[serde(default)]
    pub intruder: bool,
    pub memory_used: Option<u64>,
    pub utilization: Option<u32>,
    pub memory_utilization: Option<u32>,
}

/// Returns the value as text, or `N/A` where there is none.
pub fn or_na(value: Option<impl fmt::Display>) -> String {
    value.map_or_else(|| "N/A".to_owned(), |value| value.to_string())
}
