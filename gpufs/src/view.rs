//! The machine as it is shown: the one source of the files, the JSON and the login's message.

use std::collections::BTreeSet;

use common::status::{
    self, Counters, FORMAT_VERSION, Link, Mode, Process, Readings, State, Status,
};
use common::{Index, Uid};
use parking_lot::Mutex;

use crate::clock::Calendar;
use crate::config::Export;
use crate::driver::wire::{Facts, Sample, Settings};
use crate::inventory::Slot;
use crate::ledger::{self, Kept, Outlook, Sight, Uuid};
use crate::machine::{ENFORCE, Machine};
use crate::names::Names;
use crate::store::Block;

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub machine: &'a Machine,
    pub names: &'a Names,
    pub counters: &'a Mutex<Counters>,
    pub calendar: Calendar,
    pub simulated: bool,
}

#[derive(Clone, Copy)]
pub struct BoardView<'a> {
    pub view: View<'a>,
    pub index: Index,
    pub slot: &'a Slot,
    /// `None` for a board that has never given its UUID.
    entry: Option<&'a ledger::Board>,
}

impl<'a> View<'a> {
    pub fn board(self, index: Index) -> Option<BoardView<'a>> {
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

    /// Those that anyone can have: not the ones that are kept for a waiter, or fail to answer.
    pub fn free(self) -> Vec<Index> {
        let kept =
            self.machine.ledger.kept(self.calendar.now).map(|kept| kept.boards).unwrap_or_default();
        let open = |b: &BoardView<'_>| {
            !b.is_unanswered() && b.slot.uuid().is_some_and(|uuid| !kept.contains(uuid))
        };
        self.boards().filter(|b| b.state() == State::Free).filter(open).map(|b| b.index).collect()
    }

    /// In order.
    pub fn indexes<'u>(self, uuids: impl IntoIterator<Item = &'u Uuid>) -> Vec<Index> {
        let mut indexes: Vec<_> = uuids
            .into_iter()
            .filter_map(|uuid| Some(self.machine.ledger.board(uuid)?.index))
            .collect();
        indexes.sort();
        indexes
    }

    /// The value of `CUDA_VISIBLE_DEVICES` for these boards.
    pub fn devices(self, uuids: &[Uuid]) -> String {
        let indexes = self.indexes(uuids);
        // CUDA has no number for an instance.
        let by_uuid = self.exports_uuids() || indexes.iter().any(|index| index.is_instance());
        if by_uuid { uuids.join(",") } else { Index::list(&indexes) }
    }

    pub fn queue(self) -> Vec<status::Waiter> {
        let (ledger, calendar) = (&self.machine.ledger, self.calendar);
        let waiters = (1..).zip(ledger.prospects(calendar.now));
        let shown = waiters.map(|(place, (waiter, outlook))| status::Waiter {
            place,
            user: self.names.user(waiter.uid),
            uid: waiter.uid,
            pid: waiter.client.pid,
            since: calendar.show(waiter.hold.since),
            waited_seconds: calendar.now.since(waiter.hold.since).as_secs(),
            count: waiter.job.count,
            among: waiter.job.among.as_ref().map(|among| self.indexes(among)),
            stalled: outlook == Outlook::Stalled,
            limited: outlook == Outlook::Limited,
            command: waiter.command.clone(),
        });
        shown.collect()
    }

    /// Whether `CUDA_VISIBLE_DEVICES` must name boards by UUID. CUDA counts only the boards that
    /// it can use whole, in the order of the PCI bus.
    pub fn exports_uuids(self) -> bool {
        let Machine { inventory, ledger, .. } = self.machine;
        let whole =
            || inventory.slots().filter(|(index, _)| !index.is_instance()).map(|(_, slot)| slot);
        let miscounted =
            |slot: &Slot| slot.sample.as_ref().is_none_or(|it| it.readings.mig == Some(true));
        let lost = |(_, it): (_, &ledger::Board)| !it.index.is_instance() && it.usage().is_none();
        let addresses = whole().filter_map(|slot| slot.facts.as_ref()?.pci_bus_id.as_ref());
        match self.machine.config.boards.export {
            // Under the filter it counts only those that the user owns.
            _ if self.machine.config.enforce.mode == Mode::Deny || self.machine.denying => true,
            Export::Auto => {
                whole().any(miscounted) || ledger.boards().any(lost) || !addresses.is_sorted()
            }
            Export::Index => false,
            Export::Uuid => true,
        }
    }

    fn board_statuses(self) -> Vec<status::Board> {
        let kept = self.machine.ledger.kept(self.calendar.now);
        self.boards().map(|board| board.status_with(kept.as_ref())).collect()
    }

    pub fn traces(self) -> Vec<common::report::Trace> {
        self.boards().map(|board| board.slot.trace(board.index, self.calendar.now)).collect()
    }

    pub fn host(self) -> String {
        common::text::escape(nix::unistd::gethostname().unwrap_or_default().as_encoded_bytes())
    }

    pub fn status(self) -> Status {
        let oldest = self.boards().filter_map(|board| Some(board.sample()?.started)).min();

        Status {
            version: FORMAT_VERSION,
            host: self.host(),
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
                .chain(self.unfiltered())
                .collect(),
            boards: self.board_statuses(),
            queue: self.queue(),
            counters: self.counters.lock().clone(),
            enforcement: self.machine.enforcement(),
            enforcement_error: self.machine.warnings.get(ENFORCE).cloned(),
        }
    }

    /// Boards for which the filter does less than it should.
    fn unfiltered(self) -> impl Iterator<Item = String> {
        let seen =
            self.boards().filter(move |board| self.machine.denying && board.sample().is_some());
        seen.filter_map(move |BoardView { index, .. }| match self.machine.nodes(index).len() {
0 => Some(format!("GPU {index} has no known device node, so its owner cannot open it")),
1 if index.is_instance() => Some(format!("GPU {index} is not in /proc/driver/nvidia-caps/mig-minors, so the filter cannot tell it from its board's other instances")),
_ => None,
})
    }

    /// A slip in `login.groups` leaves everyone's login untouched, and one in `limits` lifts a limit.
    fn unknown_groups(self) -> impl Iterator<Item = String> {
        let unknown =
            self.machine.config.groups().filter(move |(_, group)| self.names.lacks_group(group));
        unknown
            .map(|(key, group)| format!("{key}: there is no group {}", common::text::escape(group)))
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
        let whole = self.view.machine.inventory.get(self.index.whole());
        let settings =
            whole.and_then(Slot::uuid).and_then(|uuid| self.view.machine.settings.get(uuid));
        settings.copied().unwrap_or_default()
    }

    pub fn readings(self) -> Readings {
        let Some(sample) = self.sample() else { return Readings::default() };
        let settings = self.settings();
        let by_locks = settings.app_clocks.filter(|_| settings.app_clocks_by_locks);
        Readings { app_clocks: by_locks.or(sample.readings.app_clocks), ..sample.readings.clone() }
    }

    pub fn hold_count(self) -> usize {
        self.entry.map_or(0, |entry| entry.holds().len())
    }

    pub fn script_lock(self) -> Option<Uid> {
        self.entry?.script_lock
    }

    pub fn holds(self) -> Vec<status::Hold> {
        let (calendar, user) = (self.view.calendar, self.owner_name().unwrap_or_default());
        let shown = |hold: &ledger::Hold| status::Hold {
            kind: hold.term.kind(),
            user: user.clone(),
            since: calendar.show(hold.since),
            pid: hold.term.process().map(|process| process.pid),
            until: self
                .owner()
                .and_then(|owner| self.view.machine.ledger.end_of(owner, hold))
                .map(|end| calendar.show(end)),
            program: hold.program(),
        };
        self.entry.iter().flat_map(|entry| entry.holds()).map(shown).collect()
    }

    pub fn processes(self) -> Option<Vec<Process>> {
        let watched = self.view.machine.ledger.policy.notes_intruders
            && self.sample()?.readings.mig != Some(true);
        let tenure = self.entry?.tenure.as_ref().filter(|_| watched);
        let named = |process: &Process| Process {
            intruder: !process.ignored
                && tenure.zip(process.uid).is_some_and(|(tenure, uid)| tenure.is_intruder(uid)),
            user: process.uid.map(|uid| self.view.names.user(uid)),
            ..process.clone()
        };
        Some(self.sample()?.processes.as_ref()?.iter().map(named).collect())
    }

    pub fn is_awaited(self) -> bool {
        self.entry.is_none_or(|entry| matches!(entry.sight, Sight::Awaited { .. }))
    }

    pub fn is_unanswered(self) -> bool {
        self.entry.is_some_and(|entry| entry.unanswered)
    }

    /// Who has blocked it, and when.
    pub fn block(self) -> Option<&'a Block> {
        self.view.machine.blocked.get(self.slot.uuid()?)?.as_ref()
    }

    pub fn status(self) -> status::Board {
        self.status_with(self.view.machine.ledger.kept(self.view.calendar.now).as_ref())
    }

    fn links(self) -> Vec<(Index, Link)> {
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
            blocked_by: self.block().map(|block| self.view.names.user(block.uid)),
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
            script_lock: self.script_lock().map(|uid| self.view.names.user(uid)),
            links: self.links(),
        }
    }
}
