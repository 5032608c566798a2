//! What is shown, and in which words. This is the one source of the files, the JSON, the events, the
//! notices and the login's message.

mod advice;
mod batch;
mod board;
mod bookings;
mod containers;
mod events;
mod future;
mod greeting;
mod jobs;
mod notices;
mod outlook;
mod reason;
mod refusals;
mod status;
mod steering;
mod usage;
mod waiting;

pub use board::BoardView;
use common::{Index, Uid};
pub use refusals::Asker;
pub use status::DaemonStatus;
pub use usage::{BoardJobs, BoardReading, Group, HostReadings};

use crate::forecast::Forecast;
use crate::ledger::Ledger;
use crate::model::Clock;

/// What is known of users and groups. Neither method may wait.
pub trait Directory {
    /// Returns the user's name, or the uid as text while that is unknown.
    fn user(&self, uid: Uid) -> String;
    /// Returns whether the user database has said that there is no such group.
    fn lacks_group(&self, group: &str) -> bool;
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub ledger: &'a Ledger,
    pub names: &'a dyn Directory,
    /// A view may be taken later than the ledger's last command, so it has a clock of its own.
    pub clock: Clock,
    pub simulated: bool,
    pub forecast: &'a Forecast,
}

impl<'a> View<'a> {
    pub fn board(self, index: Index) -> Option<BoardView<'a>> {
        let slot = self.ledger.inventory.get(index)?;
        let board = slot.uuid().and_then(|uuid| self.ledger.boards.get(uuid));
        Some(BoardView { view: self, index, slot, board })
    }

    pub fn board_by_uuid(self, uuid: &str) -> Option<BoardView<'a>> {
        self.board(self.ledger.boards.get(uuid)?.index)
    }

    /// Returns the boards and their MIG instances, in the order of their indexes.
    pub fn boards(self) -> impl Iterator<Item = BoardView<'a>> {
        self.ledger.inventory.slots().filter_map(move |(index, _)| self.board(index))
    }

    pub fn instances(self, board: u32) -> impl Iterator<Item = Index> + use<'a> {
        self.ledger.inventory.instances(board).map(|(index, _)| index)
    }
}
