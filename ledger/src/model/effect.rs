//! What the ledger asks its caller to do.

use std::collections::BTreeSet;
use std::time::Duration;

use common::jobs::{JobId, JobState, Selection, TaskId};
use common::status::{DriverState, HoldKind, Mode, Recovery};
use common::{Index, Uid};
use jiff::Timestamp;

use super::*;

#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    /// These changes must be stored, all or none.
    Store(Vec<Change>),
    /// This goes into the stream of events.
    Announce(Announcement),
    /// A user must be told this.
    Notify(Notice),
    /// The board with this number must be sampled in full, now.
    Sample(u32),
    /// The driver must be let go of, or taken up again.
    SetPaused(bool),
    /// What this user's ended holds have left running must be looked at, now and then until
    /// [`Ledger::leftovers`](crate::Ledger::leftovers) has nothing for them.
    Survey(Uid),
    /// The same goes for their jobs, until [`Ledger::exited_jobs`](crate::Ledger::exited_jobs) has none.
    SurveyJobs(Uid),
    /// This user's processes must be looked at once, for [`Ledger::processes_seen`](crate::Ledger::processes_seen).
    CheckPresence(Uid),
    /// The old scripts' lock on the board with this number must be removed.
    RemoveScriptLock(u32),
    /// No hold or wait depends on this process any more.
    Unwatch(ProcessId),
    /// This is how the board is used from now on, for the accounts.
    Meter(Uuid, BoardUse),
    /// This user has jobs whose processes must be stopped: see [`Ledger::stopping`](crate::Ledger::stopping).
    Stop(Uid),
    /// This job must be sent its `--signal`.
    Signal(RequestId),
    /// These processes of this user, as they were at that time, must be reported to
    /// [`Ledger::stop_excess`](crate::Ledger::stop_excess).
    FindExcess { board: Uuid, user: Uid, pids: Vec<u32>, seen_at: Tick },
    /// This request is about to leave the queue unserved, and its caller must be told why.
    Refuse(RequestId, Refusal),
    /// This request has left the queue.
    Dequeued { id: RequestId, arrived: Tick, why: Departure },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Announcement {
    pub event: Event,
    pub board: Option<(Index, Uuid)>,
    /// The owner or waiter whom it concerns, or the administrator who has changed a setting.
    pub user: Option<Uid>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    /// Docker was restarting a container that could not have its boards.
    ContainerStopped {
        name: String,
        why: String,
    },
    Started {
        simulated: bool,
    },
    Reloaded,
    Driver {
        state: DriverState,
        error: Option<String>,
    },
    Enforcement {
        mode: Mode,
        error: Option<String>,
    },
    HoldBegan(Hold),
    HoldEnded(Hold, EndReason),
    HoldEnding(Expiry, Option<TaskId>),
    Forced {
        by: Uid,
    },
    /// An old script's lock has been removed.
    StaleLock,
    /// This has the new value of `login=` if that has changed, and whether the address and the program have.
    Prefs {
        login: Option<&'static str>,
        email: bool,
        notify: bool,
        by: Uid,
    },
    Lingering,
    Vacated,
    WaitBegan {
        pid: u32,
        job: Option<TaskId>,
        count: u32,
    },
    WaitEnded {
        pid: u32,
        job: Option<TaskId>,
        why: Departure,
    },
    Reserved {
        pid: u32,
        job: Option<TaskId>,
        count: u32,
    },
    /// Others give way on these boards, for this request of the user's.
    Evicting {
        pid: Option<u32>,
        job: Option<TaskId>,
        boards: Vec<Index>,
    },
    ReservingPaused {
        until: Tick,
    },
    Backfilled {
        pid: u32,
        job: Option<TaskId>,
    },
    Job {
        job: Selection,
        step: JobStep,
        by: Uid,
    },
    JobStopping {
        pid: u32,
        job: Option<TaskId>,
        why: StopReason,
        program: Option<String>,
    },
    JobEnded {
        job: JobId,
        state: JobState,
        exit_code: Option<u8>,
    },
    /// A program has got other boards than it has named.
    Steered {
        pid: u32,
        program: String,
        job: Option<TaskId>,
        named: Vec<Index>,
        boards: Vec<Index>,
    },
    IdleWhileWanted,
    Booking {
        id: BookingId,
        step: BookingStep,
    },
    Intrusion {
        pid: u32,
        intruder: Uid,
    },
    OverShare {
        held: u64,
        used: u64,
    },
    WithinShare,
    Recovery(Option<Recovery>),
    Xid {
        code: u64,
    },
    Lost,
    Found,
    Set {
        file: &'static str,
        value: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum JobStep {
    Submitted,
    Cancelled,
    Retried,
    Updated,
}

#[derive(Debug, Clone, PartialEq)]
pub enum BookingStep {
    Booked { count: u32, start: Timestamp, end: Timestamp },
    Rebooked { start: Timestamp, end: Timestamp, by: Uid },
    Unbooked { by: Uid },
    Began,
    Late,
    Drained { start: Timestamp, reason: Option<String> },
    Undrained,
}

/// The coming end of a hold or, without a kind, of a board's lingering.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Expiry {
    pub kind: Option<HoldKind>,
    pub at: Tick,
    pub why: EndReason,
}

/// Something that one user is told. `view::notices` has the words.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Notice {
    pub user: Uid,
    pub boards: Vec<Index>,
    pub news: News,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum News {
    Turn {
        command: String,
        waited: Duration,
    },
    Ending(Expiry),
    ReachedLimit,
    Reclaimed,
    /// A waiter's idle board has gone to a waiter or a booking that is ahead.
    Yielded,
    JobEnding {
        job: Program,
        id: Option<TaskId>,
        at: Tick,
    },
    JobStopping {
        job: Program,
        id: Option<TaskId>,
        why: StopReason,
        /// It gets its `--signal` first.
        is_warned: bool,
    },
    /// An administrator has cancelled a job of `gpulock run`.
    JobCancelled {
        job: JobId,
        by: Uid,
    },
    JobStarted(Beginning),
    /// A submitted job has ended, or the last task of an array has.
    JobEnded(Ending),
    IdleWhileWanted {
        idle: Duration,
    },
    /// The user's idle programs on the board are stopped at that time.
    IdleEnding {
        at: Tick,
    },
    BookingBegan {
        id: BookingId,
        end: Timestamp,
    },
    /// The booking lacks boards, which these users still have.
    BookingLate {
        id: BookingId,
        users: Vec<Uid>,
    },
    Unbooked {
        id: BookingId,
        by: Uid,
    },
    RunningOver {
        booker: Uid,
    },
    NoShow,
    Drained {
        id: BookingId,
    },
    /// Docker has started a container by itself, and `why` is the sentence with which it was refused.
    ContainerStopped {
        name: String,
        why: String,
    },
    /// A login that had no board has been given one.
    LoginServed,
    Intruded {
        pid: u32,
        intruder: Uid,
    },
    Intruding {
        pid: u32,
        owners: Vec<Uid>,
    },
    /// The user has more MiB in use than their shares allow.
    OverShare {
        held: u64,
        used: u64,
    },
    /// A job has found no room but the share of its user's login or lock.
    Lodged,
    NeighbourOverShare {
        user: Uid,
    },
    Forced {
        by: Uid,
    },
    Blocked {
        by: Uid,
    },
    Recovery(Recovery),
    Lost,
    Xid {
        code: u64,
    },
}

/// What commands have left for [`Ledger::take_effects`](crate::Ledger::take_effects).
#[derive(Default)]
pub(crate) struct Outbox {
    pub effects: Vec<Effect>,
    /// The changes to holds and waiters, which their containers write here.
    pub changes: Vec<Change>,
    /// The boards whose use may have changed.
    pub metered: BTreeSet<Uuid>,
    /// The processes for which a hold or a wait has ended.
    pub let_go: BTreeSet<ProcessId>,
    /// Something has changed that the plan depends on. Every announcement sets this.
    pub replan: bool,
    /// Nobody will read it, so what is costly to write may be left out.
    pub is_ignored: bool,
}

impl Outbox {
    /// Announces something that concerns no one board.
    pub fn announce(&mut self, user: Option<Uid>, event: Event) {
        self.replan = true;
        self.effects.push(Effect::Announce(Announcement { event, board: None, user }));
    }

    pub fn notify(&mut self, user: Uid, boards: Vec<Index>, news: News) {
        self.effects.push(Effect::Notify(Notice { user, boards, news }));
    }

    /// Forgets all that was to be done, but for a new plan.
    pub fn discard(&mut self) {
        self.effects.clear();
        self.changes.clear();
        (self.metered, self.let_go, self.replan) = (BTreeSet::new(), BTreeSet::new(), true);
    }

    pub fn about<'a>(&'a mut self, uuid: &'a str, index: Index, now: Tick) -> BoardLog<'a> {
        BoardLog { outbox: self, uuid, index, now }
    }
}

/// The outbox and the time, as the code that changes one board needs them.
pub(crate) struct BoardLog<'a> {
    pub outbox: &'a mut Outbox,
    uuid: &'a str,
    index: Index,
    pub now: Tick,
}

impl BoardLog<'_> {
    pub fn announce(&mut self, user: Option<Uid>, event: Event) {
        self.announce_with(user, || event)
    }

    pub fn announce_with(&mut self, user: Option<Uid>, event: impl FnOnce() -> Event) {
        self.outbox.replan = true;
        if !self.outbox.is_ignored {
            let (event, board) = (event(), Some((self.index, self.uuid.to_owned())));
            self.outbox.effects.push(Effect::Announce(Announcement { event, board, user }));
        }
    }

    pub fn store(&mut self, hold: &Hold) {
        if !self.outbox.is_ignored {
            self.outbox.changes.push(Change::Hold(hold.id, Some(hold.clone())));
        }
    }

    /// Announces it once for each of the board's owners, or once without a user if it has none.
    pub fn announce_to_owners(&mut self, board: &Board, event: Event) {
        board.owners().for_each(|owner| self.announce(Some(owner), event.clone()));
        if !board.is_owned() {
            self.announce(None, event);
        }
    }

    pub fn notify(&mut self, user: Uid, news: News) {
        self.outbox.notify(user, vec![self.index], news);
    }

    pub fn order_sample(&mut self) {
        self.outbox.effects.push(Effect::Sample(self.index.board));
    }
}
