//! One board as it is shown.

use std::collections::BTreeSet;

use common::status::{self, BoardStatus, FORMAT_VERSION, Link, Mode, Process, Readings, State};
use common::{Index, Uid};

use super::View;
use crate::model::*;
use crate::schedule::Reservation;

#[derive(Clone, Copy)]
pub struct BoardView<'a> {
    pub view: View<'a>,
    pub index: Index,
    pub(super) slot: &'a Slot,
    /// This is `None` for a board that has never given its UUID.
    pub(super) board: Option<&'a Board>,
}

impl<'a> BoardView<'a> {
    pub fn uuid(self) -> Option<&'a Uuid> {
        self.slot.uuid()
    }

    pub fn facts(self) -> Option<&'a Facts> {
        self.slot.facts.as_ref()
    }

    pub fn state(self) -> State {
        self.board.map_or(State::Lost, Board::state)
    }

    pub fn owners(self) -> impl Iterator<Item = Uid> + use<'a> {
        self.board.into_iter().flat_map(Board::owners)
    }

    pub fn is_owned(self) -> bool {
        self.board.is_some_and(Board::is_owned)
    }

    /// Returns the owners' names between commas, if there are any.
    pub fn owner_names(self) -> Option<String> {
        let names: Vec<String> = self.owners().map(|uid| self.view.names.user(uid)).collect();
        (!names.is_empty()).then(|| names.join(","))
    }

    pub fn is_blocked(self) -> bool {
        self.board.is_some_and(|board| board.blocked)
    }

    pub fn script_lock(self) -> Option<Uid> {
        self.board?.script_lock
    }

    /// A lost board has no sample, since its last readings would pass for present ones.
    pub(super) fn sample(self) -> Option<&'a Sample> {
        self.slot.sample.as_ref().filter(|_| self.state() != State::Lost)
    }

    /// An instance has its board's settings.
    pub fn settings(self) -> Settings {
        let whole = self.view.ledger.inventory.get(self.index.whole()).and_then(Slot::uuid);
        whole.and_then(|uuid| self.view.ledger.settings.get(uuid)).copied().unwrap_or_default()
    }

    pub fn readings(self) -> Readings {
        let Some(sample) = self.sample() else { return Readings::default() };
        let settings = self.settings();
        let by_locks = settings.app_clocks.filter(|_| settings.app_clocks_by_locks);
        Readings { app_clocks: by_locks.or(sample.readings.app_clocks), ..sample.readings.clone() }
    }

    /// Returns the last ten minutes, the oldest point first.
    pub fn history(self) -> impl Iterator<Item = &'a HistoryPoint> {
        let now = self.view.clock.now;
        self.slot.history.iter().filter(move |point| now.since(point.time) <= HISTORY)
    }

    pub fn holds(self) -> Vec<status::Hold> {
        let View { ledger, names, clock, .. } = self.view;
        let of_user = |ownership: &'a Ownership| {
            let user = names.user(ownership.user);
            ownership.holds.iter().map(move |hold| status::Hold {
                kind: hold.kind(),
                user: user.clone(),
                since: clock.show(hold.since),
                pid: hold.term.process().map(|process| process.pid),
                until: ledger.end_of(hold).map(|end| clock.show(end)),
                program: hold.program.clone(),
            })
        };
        self.ownerships().iter().flat_map(of_user).collect()
    }

    pub fn processes(self) -> Option<Vec<Process>> {
        let Sample { readings, processes, .. } = self.sample()?;
        let is_watched =
            self.view.ledger.policy.enforcement != Mode::Off && readings.mig != Some(true);
        let is_intruder =
            |uid| is_watched && self.board.is_some_and(|board| board.is_intruder(uid));
        let named = |process: &Process| Process {
            intruder: !process.ignored && process.uid.is_some_and(is_intruder),
            user: process.uid.map(|uid| self.view.names.user(uid)),
            ..process.clone()
        };
        Some(processes.as_ref()?.iter().map(named).collect())
    }

    pub(super) fn process_name(self, pid: u32) -> Option<String> {
        self.sample()?.processes.iter().flatten().find(|it| it.pid == pid)?.name.clone()
    }

    pub(super) fn is_unanswered(self) -> bool {
        self.board.is_some_and(|board| board.unanswered)
    }

    /// Returns who has blocked the board, and when.
    pub(super) fn block(self) -> Option<&'a Block> {
        self.view.ledger.blocks.get(self.uuid()?)?.as_ref()
    }

    /// Returns the waiter's user, if the board is free and reserved.
    pub(super) fn reserved_for(self, reservation: Option<&Reservation>) -> Option<Uid> {
        let (reservation, uuid) = (reservation?, self.uuid()?);
        (self.state() == State::Free && reservation.boards.contains(uuid))
            .then_some(reservation.user)
    }

    fn ownerships(self) -> &'a [Ownership] {
        self.board.map_or(&[], |board| &board.ownerships)
    }

    fn links(self) -> Vec<(Index, Link)> {
        let close =
            self.board.iter().flat_map(|it| &it.links).filter(|(_, link)| **link != Link::System);
        let by_index =
            close.filter_map(|(uuid, link)| Some((self.view.board_by_uuid(uuid)?.index, *link)));
        by_index.collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn status(self) -> BoardStatus {
        self.status_behind(self.view.reservation().as_ref())
    }

    pub(super) fn status_behind(self, reservation: Option<&Reservation>) -> BoardStatus {
        let (facts, readings) = (self.facts(), self.readings());
        let name = |uid| self.view.names.user(uid);
        let seconds = |since| self.view.clock.now.since(since).as_secs();
        let clocks = readings.clocks.zip(readings.app_clocks).filter(|(_, app)| app.graphics > 0);
        BoardStatus {
            version: FORMAT_VERSION,
            simulated: self.view.simulated,
            index: self.index,
            name: facts.and_then(|facts| facts.name.clone()),
            uuid: self.uuid().cloned(),
            pci_bus_id: facts.and_then(|facts| facts.pci_bus_id.clone()),
            minor: facts.and_then(|facts| facts.minor),
            state: self.state(),
            reason: self.reason(),
            lock: self.is_owned(),
            blocked: self.is_blocked(),
            blocked_by: self.block().map(|block| name(block.uid)),
            owner: self.owner_names(),
            owner_uid: if let [only] = self.ownerships() { Some(only.user) } else { None },
            owned_seconds: self.ownerships().iter().map(|it| seconds(it.since)).max(),
            idle_seconds: self.sample().and(self.board).and_then(Board::idle_since).map(seconds),
            holds: self.holds(),
            readings,
            locked_clocks: self.settings().locked_clocks,
            clock_ratio: clocks.map(|(now, app)| {
                (f64::from(now.graphics) / f64::from(app.graphics) * 1000.0).round() / 1000.0
            }),
            processes: self.processes(),
            kept_for: self.reserved_for(reservation).map(name),
            script_lock: self.script_lock().map(name),
            links: self.links(),
        }
    }
}
