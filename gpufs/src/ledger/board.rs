//! One board in the ledger, and the state that follows from what is known of it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use common::status::{HoldKind, Link, Recovery, State};
use common::{Index, Uid};
use serde::{Deserialize, Serialize};

use super::Uuid;
use super::hold::{Hold, Trail};
use super::intrusion::Intruder;
use crate::clock::Tick;
use crate::refusal::Refusal;

/// A board that has not answered for this long is lost.
pub const LOST_AFTER: Duration = Duration::from_secs(10);

/// For this long after a hold ends, what keeps its board from being free may be only an echo:
/// a shell that has yet to die of its hang-up, or a load averaged over the past second.
pub const ECHO: Duration = Duration::from_millis(1500);

/// One user's unbroken ownership of a board. Holds live inside it, so a board cannot have holds
/// of two users. With none left, the board is lingering.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenure {
    pub uid: Uid,
    pub since: Tick,
    /// The oldest first.
    pub holds: Vec<Hold>,
    /// Of ended holds whose processes may live on. They count when the last hold ends.
    pub trails: Vec<Trail>,
    /// `None` while the board is in use.
    pub idle_since: Option<Tick>,
    /// When the youngest of the ended holds began. Lingering lasts no longer than that one could have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) youngest: Option<Tick>,
    /// When the owner was told that the lingering is about to end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) warned_at: Option<Tick>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) intruders: Vec<Intruder>,
    #[serde(skip)]
    pub(super) watch: Watch,
    #[serde(skip)]
    summary: Summary,
}

/// What each decision asks of a board's holds, of which there can be thousands.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
struct Summary {
    /// By kind: where the oldest is.
    first: [Option<usize>; KINDS.len()],
    /// Changes with the holds that put a board in a shell's variable. `None` if there are none.
    shell_mark: Option<u64>,
}

const KINDS: [HoldKind; 5] =
    [HoldKind::Login, HoldKind::Terminal, HoldKind::Process, HoldKind::Timed, HoldKind::Hog];

/// What this daemon has seen of the owner's work. The next one starts watching afresh.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub(super) struct Watch {
    /// When the owner last had a hold or did any work.
    pub active_at: Tick,
    /// Trails so new that their processes may just be slow to die, with when their holds ended.
    pub new_trails: Vec<(Trail, Tick)>,
    /// Since a hold last ended, an older trail has been found alive.
    pub lives_on: bool,
    /// Since a hold last ended, the trails have been looked at.
    pub surveyed: bool,
    pub lingering_announced: bool,
    /// The pids of the owner's work in the last sample, less those that have exited since.
    pub on_board: Vec<u32>,
}

impl Tenure {
    pub(super) fn begin(uid: Uid, now: Tick) -> Self {
        let (holds, trails, youngest, warned_at, intruders, summary) = Default::default();
        let (idle_since, watch) = (Some(now), Watch::from(now));
        Tenure {
            uid,
            since: now,
            holds,
            trails,
            idle_since,
            youngest,
            warned_at,
            intruders,
            watch,
            summary,
        }
    }

    /// A copy, to be stored, that has these holds in place of its own.
    pub fn with_holds(&self, holds: Vec<Hold>) -> Tenure {
        let Tenure { uid, since, idle_since, youngest, warned_at, .. } = *self;
        let (trails, intruders) = (self.trails.clone(), self.intruders.clone());
        Tenure {
            holds,
            trails,
            idle_since,
            youngest,
            warned_at,
            intruders,
            ..Tenure::begin(uid, since)
        }
    }

    /// Must follow each change to `holds`.
    pub(super) fn summarize(&mut self) {
        self.summary = Summary::default();
        let mut marks = DefaultHasher::new();
        for (at, hold) in self.holds.iter().enumerate() {
            self.summary.first[hold.term.kind() as usize].get_or_insert(at);
            if hold.term.kind() != HoldKind::Process {
                hold.since.hash(&mut marks);
            }
        }
        let any = self.kinds().any(|kind| kind != HoldKind::Process);
        self.summary.shell_mark = any.then(|| marks.finish());
    }

    pub fn pids_on_board(&self) -> &[u32] {
        &self.watch.on_board
    }

    pub fn shell_mark(&self) -> Option<u64> {
        self.summary.shell_mark
    }

    /// The oldest.
    pub(super) fn hold_of_kind(&self, kind: HoldKind) -> Option<&Hold> {
        self.summary.first[kind as usize].map(|at| &self.holds[at])
    }

    fn kinds(&self) -> impl Iterator<Item = HoldKind> {
        KINDS.into_iter().filter(|kind| self.hold_of_kind(*kind).is_some())
    }
}

impl Watch {
    pub fn from(now: Tick) -> Self {
        Watch { active_at: now, ..Watch::default() }
    }
}

/// What a sample says about who is using a board. Display and ignored processes are left out.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Usage {
    /// Whose processes are on it. `None` stands for a listed pid that `/proc` lacks.
    pub users: BTreeSet<Option<Uid>>,
    /// The pids whose user is known.
    pub processes: Vec<(u32, Uid)>,
    /// Too much in use to be free.
    pub occupied: bool,
    /// Its processes are computing, or the driver cannot say.
    pub working: bool,
    pub mig: bool,
    pub recovery: Option<Recovery>,
    /// In MiB.
    pub memory_used: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Sight {
    /// Known from before a restart, and not sampled since.
    Awaited {
        since: Tick,
    },
    Seen {
        started: Tick,
        usage: Usage,
    },
    Lost,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Board {
    pub index: Index,
    pub tenure: Option<Tenure>,
    pub sight: Sight,
    /// By an administrator, or by the configuration.
    pub blocked: bool,
    /// Who has it by one of the old scripts' locks.
    pub script_lock: Option<Uid>,
    /// To the boards that are known to be closer than `System`.
    pub links: Arc<BTreeMap<Uuid, Link>>,
    /// The last attempt to sample it has failed, in a way that may pass.
    pub unanswered: bool,
    /// When a hold last ended.
    pub(super) ended_at: Option<Tick>,
    /// When it was picked to be reclaimed.
    pub(super) coveted_at: Option<Tick>,
}

impl Usage {
    /// Whether the driver's own word keeps the board from being given out.
    fn is_out_of_service(&self) -> bool {
        self.mig || self.recovery.is_some()
    }

    /// Root's processes on an owned board are Docker's, usually, and count as the owner's. So
    /// does one that cannot be told.
    pub fn includes_work_of(&self, owner: Uid) -> bool {
        self.users.iter().any(|user| user.is_none_or(|uid| uid == owner || uid == 0))
    }
}

impl Board {
    pub fn state(&self) -> State {
        match (self.usage(), &self.tenure) {
            (None, _) => State::Lost,
            (Some(usage), _) if self.blocked || usage.is_out_of_service() => State::Blocked,
            (_, Some(tenure)) if tenure.holds.is_empty() => State::Lingering,
            (_, Some(_)) => State::Held,
            (Some(usage), None) if usage.occupied || self.script_lock.is_some() => State::Busy,
            (Some(_), None) => State::Free,
        }
    }

    pub fn owner(&self) -> Option<Uid> {
        self.tenure.as_ref().map(|tenure| tenure.uid)
    }

    /// For the limit on boards. Giving up a hold while the work goes on must not make room for more.
    pub(super) fn counts_against(&self, uid: Uid) -> bool {
        let uses = |usage: &Usage| usage.occupied && !usage.mig && usage.users.contains(&Some(uid));
        let without_hold = || self.script_lock == Some(uid) || self.usage().is_some_and(uses);
        self.owner().map_or_else(without_hold, |owner| owner == uid)
    }

    pub fn holds(&self) -> &[Hold] {
        self.tenure.as_ref().map_or(&[], |tenure| &tenure.holds)
    }

    pub fn usage(&self) -> Option<&Usage> {
        if let Sight::Seen { usage, .. } = &self.sight { Some(usage) } else { None }
    }

    pub fn hold_of_kind(&self, kind: HoldKind) -> Option<&Hold> {
        self.tenure.as_ref()?.hold_of_kind(kind)
    }

    /// Of its holds, each once.
    pub(super) fn kinds(&self) -> impl Iterator<Item = HoldKind> {
        self.tenure.iter().flat_map(Tenure::kinds)
    }

    /// Whether its sample was started after a hold last ended, and no later one has failed.
    pub fn sampled_afresh(&self) -> bool {
        !self.unanswered
            && matches!(self.sight, Sight::Seen { started, .. } if self.ended_at < Some(started))
    }

    /// Whether the next moment is likely to change what can be done with it.
    pub(super) fn unsettled(&self, now: Tick) -> bool {
        let usage = match &self.sight {
            Sight::Awaited { .. } => return !self.blocked,
            Sight::Seen { usage, .. } if !self.blocked && !usage.is_out_of_service() => usage,
            _ => return false,
        };
        let in_the_way = usage.occupied || self.state() == State::Lingering;
        let echo = self.ended_at.is_some_and(|end| now < end + ECHO)
            && usage.users.iter().all(Option::is_none);
        let lingers_for_good = self.state() == State::Lingering
            && self.tenure.as_ref().is_some_and(|tenure| tenure.watch.lives_on);
        !self.sampled_afresh() || (in_the_way && echo && !lingers_for_good)
    }

    /// The one test of whether `uid` may have a new hold on this board.
    pub(super) fn open_to(&self, uid: Uid) -> Result<(), Refusal> {
        let board = self.index;
        let usage = self.usage().ok_or(Refusal::Lost { board })?;
        if let Some(owner) = self.owner().filter(|owner| *owner != uid) {
            return Err(Refusal::Owned { board, owner });
        }
        if let Some(action) = usage.recovery {
            return Err(Refusal::NeedsRecovery { board, action });
        }
        match self.owner() {
            _ if usage.mig => Err(Refusal::Mig { board }),
            _ if self.blocked => Err(Refusal::Blocked { board }),
            Some(_) => Ok(()),
            None if self.script_lock.is_some_and(|holder| holder != uid) => {
                Err(Refusal::InUse { board, users: Vec::from_iter(self.script_lock) })
            }
            None if !self.sampled_afresh() => Err(Refusal::Unanswered { board }),
            None if !usage.occupied || usage.users.iter().eq([&Some(uid)]) => Ok(()),
            None => Err(Refusal::InUse {
                board,
                users: usage.users.iter().flatten().copied().collect(),
            }),
        }
    }
}
