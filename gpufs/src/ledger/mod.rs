//! The ledger: who owns which board. It is a pure state machine. Events and the time go in,
//! [`Action`]s come out, and it does no I/O.

mod allocate;
mod board;
mod expiry;
mod hold;
mod intrusion;
mod job;
#[cfg(test)]
mod model_test;
mod queue;
#[cfg(test)]
mod queue_tests;
mod reclaim;
mod release;
#[cfg(test)]
mod sharing_tests;
#[cfg(test)]
mod tests;
mod topology;
mod turns;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use allocate::{Ask, Decision, Grant, Want};
pub use board::{Board, LOST_AFTER, Sight, Tenure, Usage};
use board::{ECHO, Watch};
use common::status::{HoldKind, Link, Recovery};
use common::{Index, Uid};
pub use hold::{Hold, ProcessId, Term, Trail};
pub use job::Job;
pub use queue::{Departure, Queue, StoredQueue, Waiter};
pub use release::{Ending, Releaser, Scope};
pub use turns::{Kept, Outlook};

use crate::clock::Tick;

pub type Uuid = String;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Policy {
    /// How many boards one user's logins may spread over.
    pub max_boards: u32,
    pub linger: Duration,
    /// The kinds of hold that yield when they are idle and their board is needed.
    pub reclaim: Vec<HoldKind>,
    pub reclaim_after: Duration,
    pub notes_intruders: bool,
    /// For those whose own the ledger has not been told.
    pub limits: Limits,
}

/// One user's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Limits {
    pub boards: Option<u32>,
    pub max_hold: Option<Duration>,
    /// These stand in until it is known who the user is.
    pub guessed: bool,
}

/// Something that happened to a board, for the daemon to store, announce and follow up.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Action {
    pub board: Uuid,
    pub owner: Option<Uid>,
    pub what: What,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum What {
    Began(Hold),
    Ended(Hold, Ending),
    /// A hold, or with no kind the lingering, will be ended then.
    Nearing {
        kind: Option<HoldKind>,
        at: Tick,
        why: Ending,
    },
    /// By `Limit` or `Reclaimed`. It comes once, however many holds have ended.
    Taken(Ending),
    /// It is to be reclaimed if a new sample finds it idle too.
    Coveted,
    /// `first` is false for one more process of a user who has been noted.
    Intrusion {
        pid: u32,
        uid: Uid,
        first: bool,
    },
    Lingering,
    /// It has no owner any more.
    Vacated,
    Lost,
    Found,
    /// The driver has begun to ask for this, or with `None` has ceased to ask for anything.
    Recovery(Option<Recovery>),
}

#[derive(Debug)]
pub struct Ledger {
    pub policy: Policy,
    limits: BTreeMap<Uid, Limits>,
    boards: BTreeMap<Uuid, Board>,
    queue: Queue,
    actions: Vec<Action>,
    departures: Vec<(Waiter, Departure)>,
}

impl Ledger {
    pub fn new(policy: Policy) -> Self {
        let (limits, boards, queue, actions, departures) = Default::default();
        Ledger { policy, limits, boards, queue, actions, departures }
    }

    pub fn limits(&self, uid: Uid) -> Limits {
        self.limits.get(&uid).copied().unwrap_or(self.policy.limits)
    }

    /// In place of all that it was told before.
    pub fn set_limits(&mut self, limits: BTreeMap<Uid, Limits>) {
        self.limits = limits;
    }

    /// Those who own a board or wait for one, some more than once.
    pub fn users(&self) -> impl Iterator<Item = Uid> {
        self.boards.values().filter_map(Board::owner).chain(self.queue.users().iter().copied())
    }

    pub fn board(&self, uuid: &str) -> Option<&Board> {
        self.boards.get(uuid)
    }

    pub fn boards(&self) -> impl Iterator<Item = (&Uuid, &Board)> {
        self.boards.iter()
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    /// Enters a board, or moves it to another index. It is given to nobody before its first sample.
    pub fn place(&mut self, uuid: &str, index: Index, now: Tick) {
        let sight = Sight::Awaited { since: now };
        let new = Board {
            index,
            tenure: None,
            sight,
            blocked: false,
            script_lock: None,
            links: Default::default(),
            unanswered: false,
            ended_at: None,
            coveted_at: None,
        };
        self.boards.entry(uuid.to_owned()).or_insert(new).index = index;
    }

    /// Enters a board as an earlier daemon stored it.
    pub fn restore(&mut self, uuid: &str, index: Index, mut tenure: Option<Tenure>, now: Tick) {
        self.place(uuid, index, now);
        // Nobody watched the owner's work meanwhile, so their time to linger starts again.
        if let Some(tenure) = &mut tenure {
            tenure.watch = Watch::from(now);
            tenure.summarize();
        }
        self.update(uuid, |board, _| board.tenure = tenure);
    }

    /// Drops a board that nobody owns. Says whether it is gone.
    pub fn forget(&mut self, uuid: &str) -> bool {
        let owned = self.board(uuid).is_some_and(|board| board.tenure.is_some());
        if !owned {
            self.boards.remove(uuid);
        }
        !owned
    }

    /// The processes whose exit ends a hold or a wait.
    pub fn processes(&self) -> impl Iterator<Item = ProcessId> {
        let holders = self.boards.values().flat_map(Board::holds).filter_map(|h| h.term.process());
        holders.chain(self.queue.waiters().flat_map(Waiter::processes))
    }

    pub fn set_script_lock(&mut self, uuid: &str, holder: Option<Uid>) {
        self.update(uuid, |board, _| board.script_lock = holder);
    }

    pub fn set_link(&mut self, ends: [&str; 2], link: Link) {
        for (from, to) in [(ends[0], ends[1]), (ends[1], ends[0])] {
            self.update(from, |board, _| {
                Arc::make_mut(&mut board.links).insert(to.into(), link);
            });
        }
    }

    pub fn set_blocked(&mut self, uuid: &str, blocked: bool) {
        self.update(uuid, |board, _| board.blocked = blocked);
    }

    /// A sample whose first call to the driver was made at `started`.
    pub fn observe(&mut self, uuid: &str, started: Tick, usage: Usage, now: Tick) {
        // A call that hung and then returned says nothing about the present.
        if now >= started + LOST_AFTER {
            return;
        }
        let Policy { linger, notes_intruders, .. } = self.policy;
        self.update(uuid, |board, log| {
            // Whoever wanted it has had one sample's time in which to take it.
            if board.is_confirmed_idle() {
                board.coveted_at = None;
            }
            if board.sight == Sight::Lost {
                log.push((board.owner(), What::Found));
                // While it was out of sight, nobody could tell that its owner was idle.
                board.tenure.iter_mut().for_each(|tenure| tenure.watch.active_at = now);
            }
            if usage.recovery != board.usage().and_then(|last| last.recovery) {
                log.push((board.owner(), What::Recovery(usage.recovery)));
            }
            if let Some(tenure) = &mut board.tenure {
                let own = usage.processes.iter().filter(|(_, uid)| !tenure.is_intruder(*uid));
                tenure.watch.on_board = own.map(|(pid, _)| *pid).collect();
                tenure.idle_since = tenure.idle_since.or(Some(now)).filter(|_| !usage.occupied);
                if usage.working && usage.includes_work_of(tenure.uid) {
                    tenure.watch.active_at = now;
                }
                if notes_intruders && !usage.mig {
                    tenure.note_intruders(&usage, now, log);
                }
            }
            (board.sight, board.unanswered) = (Sight::Seen { started, usage }, false);
            board.review_lingering(linger, now, log);
        });
    }

    pub fn lose(&mut self, uuid: &str) {
        self.update(uuid, Board::lose);
    }

    /// The board goes to no new owner until it answers, and is lost if it stays silent.
    pub fn mark_unanswered(&mut self, uuid: &str) {
        self.update(uuid, |board, _| board.unanswered = true);
    }

    /// These processes, which were on the board at its last sample, have exited.
    pub fn left_board(&mut self, uuid: &str, pids: &[u32]) {
        self.update(uuid, |board, _| {
            board
                .tenure
                .iter_mut()
                .for_each(|it| it.watch.on_board.retain(|pid| !pids.contains(pid)));
        });
    }

    /// What a look at the owner's processes found: the trails that have none left, and whether
    /// the rest use the CPU.
    pub fn surveyed(&mut self, uuid: &str, owner: Uid, gone: &[Trail], working: bool, now: Tick) {
        let linger = self.policy.linger;
        self.update(uuid, |board, log| {
            if let Some(tenure) = board.tenure.as_mut().filter(|tenure| tenure.uid == owner) {
                let Tenure { trails, watch, .. } = tenure;
                trails.retain(|trail| !gone.contains(trail));
                watch
                    .new_trails
                    .retain(|(trail, ended)| now < *ended + ECHO && !gone.contains(trail));
                watch.surveyed = true;
                watch.lives_on = trails.len() > watch.new_trails.len();
                if working {
                    watch.active_at = now;
                }
            }
            board.review_lingering(linger, now, log);
        });
    }

    /// Lets time pass: holds run out, silent boards are lost, absent waiters lose their place.
    pub fn advance(&mut self, now: Tick) {
        self.drop_absentees(now);
        self.expire(now);
        self.update_all(|board, log| {
            if board.lost_at().is_some_and(|moment| moment <= now) {
                board.lose(log);
            }
        });
    }

    /// When [`advance`](Self::advance) will next have something to do.
    pub fn next_deadline(&self) -> Option<Tick> {
        self.boards.values().filter_map(Board::lost_at).chain(self.next_expiry()).min()
    }

    fn update(&mut self, uuid: &str, change: impl FnOnce(&mut Board, &mut Log)) {
        if let Some(board) = self.boards.get_mut(uuid) {
            apply(uuid, board, &mut self.actions, change);
        }
    }

    fn update_all(&mut self, mut change: impl FnMut(&mut Board, &mut Log)) {
        for (uuid, board) in &mut self.boards {
            apply(uuid, board, &mut self.actions, &mut change);
        }
    }
}

/// What happened to one board, and whose it was at the time.
type Log = Vec<(Option<Uid>, What)>;

fn apply(
    uuid: &str,
    board: &mut Board,
    actions: &mut Vec<Action>,
    change: impl FnOnce(&mut Board, &mut Log),
) {
    let mut log = Log::new();
    change(board, &mut log);
    actions.extend(log.into_iter().map(|(owner, what)| Action { board: uuid.into(), owner, what }));
}

impl Board {
    fn lost_at(&self) -> Option<Tick> {
        match self.sight {
            Sight::Awaited { since } | Sight::Seen { started: since, .. } => {
                Some(since + LOST_AFTER)
            }
            Sight::Lost => None,
        }
    }

    fn lose(&mut self, log: &mut Log) {
        if std::mem::replace(&mut self.sight, Sight::Lost) != Sight::Lost {
            log.push((self.owner(), What::Lost));
        }
    }
}
