//! The whole machine as it is shown.

use common::Index;
use common::report::Trace;
use common::status::{self, Counters, DriverState, FORMAT_VERSION, State, Status};
use common::text::escape;

use super::{BoardView, View};
use crate::schedule::{Outlook, Reservation};

/// The part of the status that is the daemon's own, and that the ledger cannot know.
#[derive(Debug, Default)]
pub struct DaemonStatus {
    pub host: String,
    pub warnings: Vec<String>,
    pub counters: Counters,
}

impl View<'_> {
    pub fn status(self, DaemonStatus { host, mut warnings, counters }: DaemonStatus) -> Status {
        let (ledger, clock, reservation) = (self.ledger, self.clock, self.reservation());
        let oldest = self.boards().filter_map(|board| Some(board.sample()?.started)).min();
        warnings.extend(ledger.filter.error.clone());
        warnings
            .extend(self.idle_exclusions().chain(self.unknown_groups()).chain(self.unfiltered()));
        Status {
            version: FORMAT_VERSION,
            host,
            time: clock.show(clock.now),
            simulated: self.simulated,
            driver: ledger.driver.clone(),
            sample_age: oldest.map(|then| clock.now.since(then).as_millis() as f64 / 1000.0),
            free: self.free(),
            warnings,
            boards: self.boards().map(|board| board.status_behind(reservation.as_ref())).collect(),
            queue: self.queue(),
            counters,
            enforcement: ledger.enforcement(),
            enforcement_error: ledger.filter.error.clone(),
        }
    }

    /// Returns the boards that anyone can have. Those that are reserved or fail to answer are not among them.
    pub fn free(self) -> Vec<Index> {
        let reservation = self.reservation();
        let is_open = |board: &BoardView<'_>| {
            board.state() == State::Free
                && !board.is_unanswered()
                && board.reserved_for(reservation.as_ref()).is_none()
        };
        self.boards().filter(is_open).map(|board| board.index).collect()
    }

    pub fn queue(self) -> Vec<status::Waiter> {
        let View { ledger, names, clock, .. } = self;
        let waiters = (1..).zip(ledger.waiters_in_order(clock.now));
        let shown = waiters.map(|(place, (waiter, outlook))| status::Waiter {
            place,
            user: names.user(waiter.id.user),
            uid: waiter.id.user,
            pid: waiter.client.pid,
            since: clock.show(waiter.hold.arrived),
            waited_seconds: clock.now.since(waiter.hold.arrived).as_secs(),
            count: waiter.boards.count,
            among: waiter.boards.among.as_ref().map(|among| ledger.indexes(among)),
            stalled: outlook == Outlook::Stalled,
            limited: outlook == Outlook::Limited,
            command: waiter.command.clone(),
        });
        shown.collect()
    }

    pub fn traces(self) -> Vec<Trace> {
        self.boards().map(|board| board.slot.trace(board.index, self.clock.now)).collect()
    }

    pub(super) fn reservation(self) -> Option<Reservation> {
        self.ledger.reservation(self.clock.now)
    }

    /// Warns of the boards for which the filter does less than it should.
    fn unfiltered(self) -> impl Iterator<Item = String> {
        let seen =
            self.boards().filter(move |it| self.ledger.filter.in_force && it.sample().is_some());
        seen.filter_map(move |BoardView { index, .. }| match self.ledger.inventory.nodes(index) {
            [] => {
                Some(format!("GPU {index} has no known device node, so its owner cannot open it"))
            }
            [_] if index.is_instance() => Some(format!(
                "GPU {index} is not in /proc/driver/nvidia-caps/mig-minors, so the filter cannot \
                 tell it from its board's other instances"
            )),
            _ => None,
        })
    }

    /// A slip in `login.groups` leaves logins without boards, and one in `limits` lifts a limit.
    fn unknown_groups(self) -> impl Iterator<Item = String> {
        let unknown =
            self.ledger.policy.groups().filter(move |(_, group)| self.names.lacks_group(group));
        unknown.map(|(key, group)| format!("{key}: there is no group {}", escape(group)))
    }

    /// A slip in `boards.exclude` leaves the board that was meant in service.
    fn idle_exclusions(self) -> impl Iterator<Item = String> {
        let all_known = self.boards().all(|board| board.facts().is_some())
            && self.ledger.driver.state == DriverState::Ready;
        let idle = self.ledger.policy.exclude.iter().filter(move |name| {
            all_known
                && !self.ledger.boards.values().any(|board| name.names(board.index, &board.uuid))
        });
        idle.map(|name| format!("boards.exclude names {name}, which this machine does not have"))
    }
}
