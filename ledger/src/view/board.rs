//! One board as it is shown.

use std::collections::BTreeSet;

use common::container::{self, UNKNOWN_MAKER};
use common::status::{self, BoardStatus, FORMAT_VERSION, Link, Mode, Process, Readings, State};
use common::{Index, Uid};

use super::View;
use crate::model::*;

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

    /// A borrower is among these only if the board has no other owner.
    pub fn owners(self) -> impl Iterator<Item = Uid> + use<'a> {
        self.board.into_iter().flat_map(Board::principals).map(|own| own.user)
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
                pid: hold.pid(),
                until: ledger.known_end_of(hold).map(|end| clock.show(end)),
                borrowed: hold.preemptible,
                share: hold.size.share(),
                program: hold.program.clone(),
                job: hold.label.as_ref().map(|label| label.id),
                exited: hold.request_id().is_some_and(|id| ledger.remains.contains_key(&id)),
            })
        };
        self.ownerships().iter().flat_map(of_user).collect()
    }

    /// Returns what each user has of the board in shares. One who has it whole is left out.
    pub fn shares(self) -> Vec<status::Share> {
        let Some(board) = self.board else { return Vec::new() };
        let View { ledger, names, .. } = self.view;
        let of_user = |own: &Ownership| status::Share {
            user: names.user(own.user),
            uid: own.user,
            // The room of a preemptible job that has ended may be another's already.
            held: Shares::from_iter(
                (own.holds.iter().map(Hold::part))
                    .chain(own.left_parts().filter(|it| it.preemptible.is_none())),
            )
            .mebibytes,
            used: board.usage().map(|usage| usage.memory_of(own.user)),
            over: own.excess.since.is_some(),
            limited: ledger.driver_limits.contains(&(board.uuid.clone(), own.user)),
        };
        board.ownerships.iter().filter(|own| !own.is_whole()).map(of_user).collect()
    }

    pub fn processes(self) -> Option<Vec<Process>> {
        let Sample { readings, processes, .. } = self.sample()?;
        let is_watched =
            self.view.ledger.policy.enforcement != Mode::Off && readings.mig != Some(true);
        let is_intruder =
            |uid| is_watched && self.board.is_some_and(|board| board.is_intruder(uid));
        let named = |process: &Process| Process {
            intruder: !process.ignored && process.uid.is_some_and(is_intruder),
            uid: process.uid.filter(|uid| *uid != UNKNOWN_MAKER),
            user: self.user_of(process),
            ..process.clone()
        };
        Some(processes.as_ref()?.iter().map(named).collect())
    }

    fn user_of(self, process: &Process) -> Option<String> {
        match process.uid? {
            UNKNOWN_MAKER => process.container.as_deref().map(container::shown),
            uid => Some(self.view.names.user(uid)),
        }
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
    pub(super) fn reserved_for(self) -> Option<Uid> {
        let plan = &self.view.ledger.plan;
        let head = plan.reserving().filter(|head| head.boards.contains(&self.index));
        let mut promises = self.view.ledger.schedule.promises.iter();
        let promised = promises.find(|it| self.uuid().is_some_and(|uuid| it.boards.contains(uuid)));
        let user = (promised.map(|promise| promise.waiter.user))
            .or(plan.claims.get(&self.index).copied())
            .or(head.map(|head| head.id.user));
        user.filter(|_| self.state() == State::Free)
    }

    /// Returns the booking or drain that keeps work without a time limit off the board.
    pub(super) fn near_booking(self) -> Option<BookingId> {
        let View { ledger, clock, .. } = self.view;
        let next = ledger.plan.booked.get(&self.index).and_then(|spans| spans.first());
        next.filter(|span| span.start <= clock.now + ledger.policy.schedule.lead)
            .map(|span| span.id)
    }

    /// Says in a word or three who has the board, or why nobody can.
    pub(super) fn holder(self) -> String {
        let processes = self.sample().into_iter().flat_map(|it| it.processes.iter().flatten());
        let mut users =
            processes.filter(|process| !process.ignored).filter_map(|it| self.user_of(it));
        let user = || self.script_lock().map(|uid| self.view.names.user(uid)).or(users.next());
        let who = match (self.state(), self.reserved_for()) {
            (_, Some(waiter)) => Some(format!("kept for {}", self.view.names.user(waiter))),
            (State::Held | State::Shared | State::Lingering | State::Busy, _) => {
                self.owner_names().or_else(user)
            }
            (State::Free, _) if self.is_slurms() => Some("Slurm's".into()),
            (State::Free, _) if self.near_booking().is_some() => Some("booked".into()),
            (State::Free, _) => self.is_unanswered().then(|| "not answering".into()),
            (State::Blocked, _) if self.is_drained() => {
                self.owner_names().or(Some("drained".into()))
            }
            (State::Blocked | State::Lost, _) => None,
        };
        who.unwrap_or_else(|| self.state().to_string())
    }

    pub(super) fn is_slurms(self) -> bool {
        self.board.is_some_and(|board| board.is_slurms)
    }

    fn is_drained(self) -> bool {
        self.board.is_some_and(|board| board.drained.is_some())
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
        let borrower = self.board.and_then(|board| board.preemptible_users().next());
        let (first, second) = (self.owners().next(), self.owners().nth(1));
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
            owner_uid: first.filter(|_| second.is_none()),
            owned_seconds: self.ownerships().iter().map(|it| seconds(it.since)).max(),
            idle_seconds: self.sample().and(self.board).and_then(Board::idle_since).map(seconds),
            holds: self.holds(),
            shares: self.shares(),
            lingering_users: (self.ownerships().iter())
                .filter(|own| {
                    own.surplus().next().is_some() || (own.is_lingering() && !own.is_whole())
                })
                .map(|own| name(own.user))
                .collect(),
            room: self.board.filter(|board| board.is_shared()).map(|board| {
                if board.is_in_service() && board.script_lock.is_none() { board.room() } else { 0 }
            }),
            sample_age: self
                .sample()
                .map(|it| self.view.clock.now.since(it.started).as_millis() as f64 / 1000.0),
            readings,
            locked_clocks: self.settings().locked_clocks,
            clock_ratio: clocks.map(|(now, app)| {
                (f64::from(now.graphics) / f64::from(app.graphics) * 1000.0).round() / 1000.0
            }),
            processes: self.processes(),
            kept_for: self.reserved_for().map(name),
            borrower: borrower.map(name),
            borrower_uid: borrower,
            idle_while_wanted: self
                .board
                .and_then(|it| self.view.ledger.idle_while_wanted(it))
                .is_some(),
            drained: self.is_drained(),
            booking: self.near_booking(),
            slurm: self.is_slurms(),
            script_lock: self.script_lock().map(name),
            links: self.links(),
        }
    }
}
