//! The machine as it is shown: the one source of the files, the JSON and the login's message.

use std::collections::BTreeSet;

use common::Uid;
use common::status::{self, FORMAT_VERSION, Link, Process, Readings, State, Status};

use crate::clock::Calendar;
use crate::config::Export;
use crate::driver::wire::{Facts, Sample, Settings};
use crate::inventory::Slot;
use crate::ledger::{self, Kept, LOST_AFTER, Sight, Uuid};
use crate::machine::Machine;
use crate::names::Names;

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub machine: &'a Machine,
    pub names: &'a Names,
    pub calendar: Calendar,
    pub simulated: bool,
}

#[derive(Clone, Copy)]
pub struct BoardView<'a> {
    pub view: View<'a>,
    pub index: u32,
    pub slot: &'a Slot,
    /// `None` for a board that has never given its UUID.
    entry: Option<&'a ledger::Board>,
}

impl<'a> View<'a> {
    pub fn board(self, index: u32) -> Option<BoardView<'a>> {
        let slot = self.machine.inventory.get(index)?;
        let entry = slot.uuid().and_then(|uuid| self.machine.ledger.board(uuid));
        Some(BoardView { view: self, index, slot, entry })
    }

    pub fn board_by_uuid(self, uuid: &str) -> Option<BoardView<'a>> {
        self.board(self.machine.ledger.board(uuid)?.index)
    }

    pub fn boards(self) -> impl Iterator<Item = BoardView<'a>> {
        self.machine.inventory.slots().filter_map(move |(index, _)| self.board(index))
    }

    /// Those that anyone can have: not the ones that are kept for a waiter.
    pub fn free(self) -> Vec<u32> {
        let kept =
            self.machine.ledger.kept(self.calendar.now).map(|kept| kept.boards).unwrap_or_default();
        let open = |b: &BoardView<'_>| b.slot.uuid().is_some_and(|uuid| !kept.contains(uuid));
        self.boards().filter(|b| b.state() == State::Free).filter(open).map(|b| b.index).collect()
    }

    pub fn indexes(self, uuids: &[Uuid]) -> Vec<u32> {
        uuids.iter().filter_map(|uuid| Some(self.board_by_uuid(uuid)?.index)).collect()
    }

    /// The value of `CUDA_VISIBLE_DEVICES` for these boards.
    pub fn devices(self, uuids: &[Uuid]) -> String {
        match self.exports_uuids() {
            true => uuids.join(","),
            false => self.indexes(uuids).iter().map(u32::to_string).collect::<Vec<_>>().join(","),
        }
    }

    pub fn queue(self) -> Vec<status::Waiter> {
        let (ledger, calendar) = (&self.machine.ledger, self.calendar);
        let waiters = (1..).zip(ledger.prospects(calendar.now));
        let shown = waiters.map(|(place, (waiter, within_reach))| status::Waiter {
            place,
            user: self.names.user(waiter.uid),
            uid: waiter.uid,
            pid: waiter.client.pid,
            since: calendar.show(waiter.hold.since),
            waited_seconds: calendar.now.since(waiter.hold.since).as_secs(),
            count: waiter.job.count,
            among: waiter.job.among.as_ref().map(|among| self.indexes(among)),
            stalled: !within_reach,
            command: waiter.command.clone(),
        });
        shown.collect()
    }

    /// Whether `CUDA_VISIBLE_DEVICES` must name boards by UUID. CUDA counts only the boards that
    /// it can use whole, in the order of the PCI bus.
    pub fn exports_uuids(self) -> bool {
        let miscounted = |b: BoardView<'_>| b.sample().is_none_or(|s| s.readings.mig == Some(true));
        let addresses = self.boards().filter_map(|board| board.facts()?.pci_bus_id.as_ref());
        match self.machine.config.boards.export {
            Export::Auto => self.boards().any(miscounted) || !addresses.is_sorted(),
            Export::Index => false,
            Export::Uuid => true,
        }
    }

    pub fn board_statuses(self) -> Vec<status::Board> {
        let kept = self.machine.ledger.kept(self.calendar.now);
        self.boards().map(|board| board.status_with(kept.as_ref())).collect()
    }

    pub fn status(self) -> Status {
        let oldest = self.boards().filter_map(|board| Some(board.sample()?.started)).min();
        let host = nix::unistd::gethostname().unwrap_or_default();
        Status {
            version: FORMAT_VERSION,
            host: common::text::escape(host.as_encoded_bytes()),
            time: self.calendar.show(self.calendar.now),
            simulated: self.simulated,
            driver: self.machine.driver.clone(),
            sample_age: oldest
                .map(|then| self.calendar.now.since(then).as_millis() as f64 / 1000.0),
            free: self.free(),
            warnings: self
                .machine
                .warnings
                .values()
                .cloned()
                .chain(self.idle_exclusions())
                .chain(self.unknown_groups())
                .collect(),
            boards: self.board_statuses(),
            queue: self.queue(),
        }
    }

    /// A slip in `login.groups` leaves everyone's login untouched.
    fn unknown_groups(self) -> impl Iterator<Item = String> {
        let unknown =
            self.machine.config.login.groups.iter().filter(move |g| self.names.lacks_group(g));
        unknown.map(|group| format!("login.groups: there is no group {group}"))
    }

    /// A slip in `boards.exclude` leaves the board that was meant in service.
    fn idle_exclusions(self) -> impl Iterator<Item = String> {
        let all_known = self.boards().all(|board| board.facts().is_some())
            && self.machine.driver.state == status::DriverState::Ready;
        let idle = self.machine.config.boards.exclude.iter().filter(move |name| {
            let named = |b: BoardView<'_>| b.slot.uuid().is_some_and(|id| name.names(b.index, id));
            all_known && !self.boards().any(named)
        });
        idle.map(|name| format!("boards.exclude names {name}, which this machine does not have"))
    }
}

impl<'a> BoardView<'a> {
    pub fn state(self) -> State {
        self.entry.map_or(State::Lost, ledger::Board::state)
    }

    pub fn owner(self) -> Option<Uid> {
        self.entry?.owner()
    }

    pub fn owner_name(self) -> Option<String> {
        self.owner().map(|uid| self.view.names.user(uid))
    }

    pub fn is_blocked(self) -> bool {
        self.entry.is_some_and(|entry| entry.blocked)
    }

    pub fn facts(self) -> Option<&'a Facts> {
        self.slot.facts.as_ref()
    }

    /// A lost board has none: its last readings would pass for present ones.
    pub fn sample(self) -> Option<&'a Sample> {
        self.slot.sample.as_ref().filter(|_| self.state() != State::Lost)
    }

    pub fn settings(self) -> Settings {
        let settings = self.slot.uuid().and_then(|uuid| self.view.machine.settings.get(uuid));
        settings.copied().unwrap_or_default()
    }

    pub fn readings(self) -> Readings {
        let Some(sample) = self.sample() else { return Readings::default() };
        let settings = self.settings();
        let by_locks = settings.app_clocks.filter(|_| settings.app_clocks_by_locks);
        Readings { app_clocks: by_locks.or(sample.readings.app_clocks), ..sample.readings.clone() }
    }

    pub fn holds(self) -> Vec<status::Hold> {
        let (calendar, user) = (self.view.calendar, self.owner_name().unwrap_or_default());
        let shown = |hold: &ledger::Hold| status::Hold {
            kind: hold.term.kind(),
            user: user.clone(),
            since: calendar.show(hold.since),
            pid: hold.term.process().map(|process| process.pid),
            until: hold.term.until().map(|until| calendar.show(until)),
        };
        self.entry.iter().flat_map(|entry| entry.holds()).map(shown).collect()
    }

    pub fn processes(self) -> Option<Vec<Process>> {
        let named = |process: &Process| Process {
            user: process.uid.map(|uid| self.view.names.user(uid)),
            ..process.clone()
        };
        Some(self.sample()?.processes.as_ref()?.iter().map(named).collect())
    }

    fn reason(self) -> Option<String> {
        let machine = self.view.machine;
        let excluded = self.slot.uuid().is_some_and(|uuid| machine.is_excluded(self.index, uuid));
        let awaited = self.entry.is_none_or(|entry| matches!(entry.sight, Sight::Awaited { .. }));
        Some(match self.state() {
            State::Blocked if excluded => "it is in boards.exclude".into(),
            State::Blocked if self.is_blocked() => "an administrator took it out of service".into(),
            State::Blocked => "it is in MIG mode".into(),
            State::Lost => match self.slot.trouble.as_ref().or(machine.driver.error.as_ref()) {
                _ if !machine.inventory.is_listed(self.index) => {
                    "the driver no longer lists it".into()
                }
                Some(why) => why.clone(),
                None if awaited => "the driver has yet to answer about it".into(),
                None => format!("the driver has not answered for {} s", LOST_AFTER.as_secs()),
            },
            _ => return None,
        })
    }

    pub fn status(self) -> status::Board {
        self.status_with(self.view.machine.ledger.kept(self.view.calendar.now).as_ref())
    }

    fn links(self) -> Vec<(u32, Link)> {
        let close =
            self.entry.iter().flat_map(|e| e.links.iter()).filter(|(_, l)| **l != Link::System);
        let by_index =
            close.filter_map(|(uuid, link)| Some((self.view.board_by_uuid(uuid)?.index, *link)));
        by_index.collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn status_with(self, kept: Option<&Kept>) -> status::Board {
        let is_kept = |kept: &&Kept| {
            self.state() == State::Free
                && self.slot.uuid().is_some_and(|id| kept.boards.contains(id))
        };
        let (facts, readings) = (self.facts(), self.readings());
        let tenure = self.entry.and_then(|entry| entry.tenure.as_ref());
        let seconds = |since| self.view.calendar.now.since(since).as_secs();
        let clocks = readings.clocks.zip(readings.app_clocks).filter(|(_, app)| app.graphics > 0);
        status::Board {
            version: FORMAT_VERSION,
            simulated: self.view.simulated,
            index: self.index,
            name: facts.and_then(|facts| facts.name.clone()),
            uuid: self.slot.uuid().cloned(),
            pci_bus_id: facts.and_then(|facts| facts.pci_bus_id.clone()),
            minor: facts.and_then(|facts| facts.minor),
            state: self.state(),
            reason: self.reason(),
            lock: tenure.is_some(),
            blocked: self.is_blocked(),
            owner: self.owner_name(),
            owner_uid: self.owner(),
            owned_seconds: tenure.map(|tenure| seconds(tenure.since)),
            idle_seconds: tenure
                .and_then(|tenure| self.sample().and(tenure.idle_since))
                .map(seconds),
            holds: self.holds(),
            readings,
            locked_clocks: self.settings().locked_clocks,
            clock_ratio: clocks.map(|(now, app)| {
                (f64::from(now.graphics) / f64::from(app.graphics) * 1000.0).round() / 1000.0
            }),
            processes: self.processes(),
            kept_for: kept.filter(is_kept).map(|kept| self.view.names.user(kept.uid)),
            script_lock: self
                .entry
                .and_then(|e| e.script_lock)
                .map(|uid| self.view.names.user(uid)),
            links: self.links(),
        }
    }
}
