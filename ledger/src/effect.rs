//! What the ledger asks its caller to do.

use std::collections::BTreeSet;
use std::time::Duration;

use common::status::{DriverState, HoldKind, Mode, Recovery};
use common::{Index, Uid};

use crate::model::*;
use crate::stored::Change;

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
    /// This user's processes must be looked at once, for [`Ledger::presence_checked`](crate::Ledger::presence_checked).
    CheckPresence(Uid),
    /// No hold or wait depends on this process any more.
    Unwatch(ProcessId),
    /// This is how the board is used from now on, for the accounts.
    Meter(Uuid, BoardUse),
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
    Started { simulated: bool },
    Reloaded,
    Driver { state: DriverState, error: Option<String> },
    Enforcement { mode: Mode, error: Option<String> },
    HoldBegan(Hold),
    HoldEnded(Hold, EndReason),
    HoldEnding(Expiry),
    Forced { by: Uid },
    Lingering,
    Vacated,
    WaitBegan { pid: u32, count: u32 },
    WaitEnded { pid: u32, why: Departure },
    Intrusion { pid: u32, intruder: Uid },
    Recovery(Option<Recovery>),
    Xid { code: u64 },
    Lost,
    Found,
    Set { file: &'static str, value: String },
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
}

impl Outbox {
    /// Announces something that concerns no one board.
    pub fn announce(&mut self, user: Option<Uid>, event: Event) {
        self.effects.push(Effect::Announce(Announcement { event, board: None, user }));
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
        let board = Some((self.index, self.uuid.to_owned()));
        self.outbox.effects.push(Effect::Announce(Announcement { event, board, user }));
    }

    /// Announces it once for each of the board's owners, or once without a user if it has none.
    pub fn announce_to_owners(&mut self, board: &Board, event: Event) {
        board.owners().for_each(|owner| self.announce(Some(owner), event.clone()));
        if !board.is_owned() {
            self.announce(None, event);
        }
    }

    pub fn notify(&mut self, user: Uid, news: News) {
        self.outbox.effects.push(Effect::Notify(Notice { user, boards: vec![self.index], news }));
    }

    pub fn order_sample(&mut self) {
        self.outbox.effects.push(Effect::Sample(self.index.board));
    }
}
