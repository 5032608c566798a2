//! The driver's own state, and which boards it lists.

use common::status::{DriverState, Link};
use common::{Index, Uid};

use crate::ledger::Ledger;
use crate::model::*;

const PAUSED: &str = "an administrator has paused gpulock";

impl Ledger {
    /// The driver has been loaded, and lists this many boards. Any at a later index are lost.
    pub fn driver_started(&mut self, version: Option<String>, count: u32) {
        (self.driver.version, self.counted_at) = (version, Some(self.now()));
        self.inventory.set_count(count);
        for (index, _) in self.inventory.unlisted() {
            self.edit_at(index, Board::lose);
        }
    }

    /// The driver cannot be loaded, so every board is lost.
    pub fn driver_failed(&mut self, why: DriverError) {
        self.lose_all();
        self.driver_is(DriverState::Unavailable, Some(why.0));
    }

    /// The driver's process has died. Its samples stay good for a while, in which another may start.
    pub fn driver_died(&mut self, why: DriverError) {
        self.driver_is(DriverState::Unavailable, Some(why.0));
    }

    pub fn driver_hung(&mut self) {
        let why = format!("the driver has not answered for {} s", LOST_AFTER.as_secs());
        self.driver_is(DriverState::Hung, Some(why));
    }

    /// Enters a board, or moves it to another index. It is given to nobody before its first sample.
    pub fn identify(&mut self, index: Index, facts: Facts) {
        let now = self.now();
        let new = |uuid: &Uuid| Board::new(uuid.clone(), index, now);
        let board = self.boards.entry(facts.uuid.clone()).or_insert_with_key(new);
        let memory = |total| Memory { total, reserved: facts.memory_reserved };
        (board.index, board.memory) = (index, facts.memory_total.map(memory));
        if let Some((spare, displaced)) = self.inventory.identify(index, facts) {
            self.edit(&displaced, |board, _| board.index = spare);
            self.edit(&displaced, Board::lose);
        }
        (self.plan.boards_changed, self.outbox.replan) = (true, true);
        self.apply_blocks();
    }

    /// A board that the driver no longer lists stays on show only while someone owns it.
    pub(crate) fn forget_unlisted_boards(&mut self) {
        for (index, uuid) in self.inventory.unlisted() {
            let board = uuid.as_ref().and_then(|uuid| self.boards.get(uuid));
            if !board.is_some_and(Board::is_owned) {
                (self.plan.boards_changed, self.outbox.replan) = (true, true);
                self.inventory.remove(index);
                uuid.and_then(|uuid| self.boards.remove(&uuid));
            }
        }
    }

    pub fn link(&mut self, [one, other]: [&str; 2], link: Link) {
        for (from, to) in [(one, other), (other, one)] {
            self.edit(from, |board, _| _ = board.links.insert(to.into(), link));
        }
    }

    /// On a board in MIG mode, an Xid concerns the instance that the driver names, or else all of them.
    pub fn xid(&mut self, board: u32, Xid { code, gpu_instance }: Xid) {
        let on_board = || self.inventory.slots().filter(|(index, _)| index.board == board);
        let id = |slot: &Slot| Some(slot.facts.as_ref()?.instance_ids?.0);
        let named = gpu_instance.filter(|_| on_board().any(|(_, slot)| id(slot) == gpu_instance));
        let concerned = on_board().filter(|(_, slot)| named.is_none() || id(slot) == named);
        for uuid in concerned.map(|(_, slot)| slot.uuid().cloned()).collect::<Vec<_>>() {
            let event = Event::Xid { code };
            match uuid {
                Some(uuid) => self.edit(&uuid, |board, log| log.announce_to_owners(board, event)),
                None => self.outbox.announce(None, event),
            }
        }
    }

    /// Lets go of the driver for an administrator, as a reset or an upgrade needs. Holds stay.
    pub fn pause(&mut self, by: Uid) {
        self.set_driver(DriverState::Paused, Some(PAUSED.into()), Some(by));
        self.start_paused();
    }

    pub(crate) fn start_paused(&mut self) {
        (self.driver.state, self.driver.error) = (DriverState::Paused, Some(PAUSED.into()));
        self.lose_all();
        self.outbox.effects.push(Effect::SetPaused(true));
    }

    pub fn resume(&mut self, by: Uid) {
        if self.is_paused() {
            self.set_driver(DriverState::Starting, None, Some(by));
            self.outbox.effects.push(Effect::SetPaused(false));
        }
    }

    /// Tells the owners of the boards that have not come back from a pause.
    pub fn tell_of_lost_boards(&mut self) {
        let lost = self.boards.values().filter(|board| self.is_loss_news(board));
        for index in lost.map(|board| board.index).collect::<Vec<_>>() {
            self.edit_at(index, |board, log| {
                board.owners().for_each(|it| log.notify(it, News::Lost))
            });
        }
    }

    pub fn driver_state(&self) -> DriverState {
        self.driver.state
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.driver.state == DriverState::Paused
    }

    /// Returns why there is no driver to ask, if there is none. Samples outlast the process that took them.
    pub fn driver_fault(&self) -> Option<DriverError> {
        let has_samples = || self.boards.values().any(|board| board.usage().is_some());
        let why = || self.driver.error.clone().unwrap_or_else(|| "it is still starting".into());
        (self.driver.state != DriverState::Ready && !has_samples()).then(|| DriverError(why()))
    }

    /// Returns whether some board has yet to be heard from for the first time, and is not overdue.
    pub fn is_starting(&self, now: Tick) -> bool {
        let is_unheard = |(index, slot): (Index, &Slot)| {
            self.inventory.is_listed(index) && slot.sample.is_none() && slot.error.is_none()
        };
        match self.driver.state {
            DriverState::Starting => true,
            DriverState::Ready => {
                self.counted_at.is_some_and(|at| now < at + LOST_AFTER)
                    && self.inventory.slots().any(is_unheard)
            }
            DriverState::Hung | DriverState::Unavailable | DriverState::Paused => false,
        }
    }

    /// What the driver's process says of itself does not end a pause.
    pub(super) fn driver_is(&mut self, state: DriverState, error: Option<String>) {
        if !self.is_paused() {
            self.set_driver(state, error, None);
        }
    }

    fn set_driver(&mut self, state: DriverState, error: Option<String>, by: Option<Uid>) {
        if (self.driver.state, &self.driver.error) != (state, &error) {
            (self.driver.state, self.driver.error) = (state, error.clone());
            self.outbox.announce(by, Event::Driver { state, error });
        }
    }

    fn lose_all(&mut self) {
        let indexes: Vec<Index> = self.inventory.slots().map(|(index, _)| index).collect();
        indexes.into_iter().for_each(|index| self.lose(index, None));
    }
}
