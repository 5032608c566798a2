//! The whole machine as it is shown.

use common::Index;
use common::jobs::Totals;
use common::report::Trace;
use common::status::{Counters, DriverState, FORMAT_VERSION, OnExcess, State, Status};
use common::text::escape;

use super::{BoardView, HostReadings, View};
use crate::model::Policy;

/// The part of the status that is the daemon's own, and that the ledger cannot know.
#[derive(Debug, Default)]
pub struct DaemonStatus {
    pub host: String,
    pub warnings: Vec<String>,
    pub counters: Counters,
    pub submitted: Totals,
    pub host_readings: HostReadings,
}

impl View<'_> {
    pub fn status(
        self,
        DaemonStatus { host, mut warnings, counters, submitted, host_readings }: DaemonStatus,
    ) -> Status {
        let (ledger, clock) = (self.ledger, self.clock);
        let oldest = self.boards().filter_map(|board| Some(board.sample()?.started)).min();
        warnings.extend(ledger.filter.error.clone());
        warnings
            .extend(self.idle_exclusions().chain(self.unknown_groups()).chain(self.unfiltered()));
        let protects_shares = ledger.policy.shares.on_excess == OnExcess::Protect;
        Status {
            version: FORMAT_VERSION,
            host,
            time: clock.show(clock.now),
            simulated: self.simulated,
            driver: ledger.driver.clone(),
            sample_age: oldest.map(|then| clock.now.since(then).as_millis() as f64 / 1000.0),
            free: self.free(),
            warnings,
            boards: self.boards().map(BoardView::status).collect(),
            queue: self.queue(),
            counters,
            enforcement: ledger.enforcement(),
            steering: ledger.steers(),
            on_excess: if protects_shares {
                OnExcess::Warn
            } else {
                ledger.policy.shares.on_excess
            },
            protects_shares,
            enforcement_error: ledger.filter.error.clone(),
            reservation: self.reservation(),
            reserving_paused_until: ledger.schedule.paused_until.map(|until| clock.show(until)),
            bookings: self.bookings(),
            submitted,
            host_size: ledger.host_size,
            host_use: self.host_use(&host_readings),
        }
    }

    /// Returns the boards that anyone can have. Those that are reserved, booked, Slurm's or fail to answer are not among them.
    pub fn free(self) -> Vec<Index> {
        let is_open = |board: &BoardView<'_>| {
            board.state() == State::Free
                && !board.is_unanswered()
                && board.reserved_for().is_none()
                && board.near_booking().is_none()
                && !board.is_slurms()
        };
        self.boards().filter(is_open).map(|board| board.index).collect()
    }

    pub fn traces(self) -> Vec<Trace> {
        self.boards().map(|board| board.slot.trace(board.index, self.clock.now)).collect()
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

    /// A slip in `boards.exclude` or `boards.slurm` leaves the board that was meant open to all.
    fn idle_exclusions(self) -> impl Iterator<Item = String> {
        let all_known = self.boards().all(|board| board.facts().is_some())
            && self.ledger.driver.state == DriverState::Ready;
        let Policy { exclude, slurm, .. } = &self.ledger.policy;
        let lists = [("exclude", exclude), ("slurm", slurm)].into_iter();
        let named = lists.flat_map(|(key, names)| names.iter().map(move |name| (key, name)));
        let idle = named.filter(move |(_, name)| {
            all_known
                && !self.ledger.boards.values().any(|board| name.names(board.index, &board.uuid))
        });
        idle.map(|(key, name)| {
            format!("boards.{key} names {name}, which this machine does not have")
        })
    }
}
