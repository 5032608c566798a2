//! The ledger's state. Its commands are in `schedule` and `lifecycle`, beside their rules.

use std::collections::{BTreeMap, BTreeSet};

use common::Uid;
use common::protocol::Prefs;
use common::status::Driver;

use crate::effect::{BoardLog, Outbox};
use crate::follow_up::QuietPeriods;
use crate::model::*;
use crate::stored::Snapshot;

#[derive(Default)]
pub struct Ledger {
    /// The time of the present command.
    pub(crate) clock: Clock,
    pub(crate) policy: Policy,

    pub(crate) boards: BTreeMap<Uuid, Board>,
    pub(crate) inventory: Inventory,
    pub(crate) driver: Driver,
    /// When the driver last said how many boards there are.
    pub(crate) counted_at: Tick,
    pub(crate) settings: BTreeMap<Uuid, Settings>,
    pub(crate) blocks: Blocks,
    pub(crate) filter: FilterState,

    pub(crate) queue: Queue,
    pub(crate) boardless: BoardlessLogins,
    pub(crate) next_hold: HoldId,
    pub(crate) limits: LimitTable,
    pub(crate) prefs: BTreeMap<Uid, Prefs>,

    pub(crate) outbox: Outbox,
    pub(crate) quiet_periods: QuietPeriods,
    /// The sum of all the changes that have been handed out to be stored.
    pub(crate) stored: Snapshot,
}

impl Ledger {
    /// Sets the time, and does what has come due: holds run out, silent boards are lost, and absent
    /// waiters lose their places.
    pub fn advance(&mut self, clock: Clock) {
        self.clock = clock;
        self.drop_absent_waiters();
        self.expire_holds();
        self.lose_silent_boards();
    }

    /// Returns the time at which [`advance`](Self::advance) will next have something to do.
    pub fn next_deadline(&self) -> Option<Tick> {
        self.boards.values().filter_map(Board::lost_at).chain(self.next_expiry()).min()
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Returns the processes whose exit would end a hold or a wait, each with its user.
    pub fn watched_processes(&self) -> impl Iterator<Item = (Uid, ProcessId)> {
        let holders = self.holds().filter_map(|hold| Some((hold.user, hold.term.process()?)));
        let logins =
            self.boardless.0.iter().filter_map(|(id, it)| Some((id.user, it.hold.term.process()?)));
        let waiters =
            self.queue.waiters().flat_map(|it| it.processes().map(|process| (it.id.user, process)));
        holders.chain(logins).chain(waiters)
    }

    /// Returns the users who own a board or wait for one.
    pub fn users(&self) -> BTreeSet<Uid> {
        let owners = self.boards.values().flat_map(Board::owners);
        let logins = self.boardless.0.keys().map(|id| id.user);
        owners.chain(logins).chain(self.queue.turn_order.iter().copied()).collect()
    }

    pub(crate) fn now(&self) -> Tick {
        self.clock.now
    }

    pub(crate) fn holds(&self) -> impl Iterator<Item = &Hold> {
        self.boards.values().flat_map(Board::holds)
    }

    pub(crate) fn boards_by_index(&self) -> Vec<&Board> {
        let mut boards: Vec<&Board> = self.boards.values().collect();
        boards.sort_by_key(|board| board.index);
        boards
    }

    /// Changes one board, if the ledger has it.
    pub(crate) fn edit(&mut self, uuid: &str, change: impl FnOnce(&mut Board, &mut BoardLog<'_>)) {
        if let Some(board) = self.boards.get_mut(uuid) {
            change(board, &mut self.outbox.about(uuid, board.index, self.clock.now));
        }
    }

    pub(crate) fn edit_all(&mut self, mut change: impl FnMut(&mut Board, &mut BoardLog<'_>)) {
        for (uuid, board) in &mut self.boards {
            change(board, &mut self.outbox.about(uuid, board.index, self.clock.now));
        }
    }
}
