//! The ledger's state. Its commands are in `schedule`, `calendar` and `lifecycle`, beside their rules.

use std::collections::{BTreeMap, BTreeSet};

use common::jobs::{HostSize, JobId};
use common::protocol::Prefs;
use common::slurm::SlurmJob;
use common::status::Driver;
use common::{Index, Uid};
use jiff::tz::TimeZone;

use crate::model::*;

#[derive(Default)]
pub struct Ledger {
    /// The time of the present command.
    pub(crate) clock: Clock,
    pub(crate) policy: Policy,

    pub(crate) boards: BTreeMap<Uuid, Board>,
    pub(crate) inventory: Inventory,
    pub(crate) driver: Driver,
    /// When the driver last said how many boards there are.
    pub(crate) counted_at: Option<Tick>,
    pub(crate) settings: BTreeMap<Uuid, Settings>,
    pub(crate) blocks: Blocks,
    pub(crate) filter: FilterState,
    /// On each of these boards the driver keeps this user to their shares.
    pub(crate) driver_limits: BTreeSet<(Uuid, Uid)>,

    pub(crate) host_size: HostSize,

    pub(crate) queue: Queue,
    pub(crate) boardless: BoardlessLogins,
    pub(crate) jobs: Jobs,
    /// Each of those whose command has exited has an entry.
    pub(crate) remains: BTreeMap<RequestId, Remains>,
    pub(crate) programs: BTreeMap<ProcessId, SteeredProgram>,
    /// This is the path of the library that steers them, if it is installed.
    pub(crate) library: Option<String>,
    pub(crate) calendar: Calendar,
    /// Times of day are shown in this zone, or else in UTC.
    pub(crate) zone: Option<TimeZone>,
    pub(crate) recent_use: RecentUse,
    pub(crate) schedule: ScheduleRecord,
    pub(crate) plan: Plan,
    pub(crate) next_hold: HoldId,
    pub(crate) last_job: JobId,
    /// These are the jobs for which Slurm has run the prolog, and not yet the epilog.
    pub(crate) slurm_jobs: Vec<SlurmJob>,
    pub(crate) limits: LimitTable,
    /// Each booker's name, or `None` if the user database has no such account.
    pub(crate) accounts: BTreeMap<Uid, Option<String>>,
    pub(crate) prefs: BTreeMap<Uid, Prefs>,

    pub(crate) outbox: Outbox,
    pub(crate) quiet_periods: QuietPeriods,
    /// The sum of all the changes that have been handed out to be stored.
    pub(crate) stored: Snapshot,
    /// This says why the last of them could not be.
    pub(crate) storage_fault: Option<String>,
}

impl Ledger {
    /// Sets the time, and does what has come due: holds and jobs run out, silent boards are lost, and
    /// waiters give up.
    pub fn advance(&mut self, clock: Clock) {
        self.clock = clock;
        self.drop_overdue_waiters();
        self.expire_holds();
        self.stop_overdue_jobs();
        self.lose_silent_boards();
    }

    /// Returns the time at which [`advance`](Self::advance) or [`next_turn`](Self::next_turn) will next
    /// have something to do.
    pub fn next_deadline(&self) -> Option<Tick> {
        self.boards.values().filter_map(Board::lost_at).chain(self.next_scheduled()).min()
    }

    /// This is the same, for as long as the boards go on being sampled.
    pub fn next_scheduled(&self) -> Option<Tick> {
        let due =
            [self.next_expiry(), self.next_job_deadline(), self.queue.next_timeout, self.plan.due];
        due.into_iter().flatten().min()
    }

    /// Notes why the state cannot be stored, or that it can. No rule goes by this; waiters are told.
    pub fn set_storage_fault(&mut self, why: Option<String>) {
        self.plan.changes += u64::from(self.storage_fault != why);
        self.storage_fault = why;
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Returns the processes whose exit would end a hold or a wait, each with its user.
    pub fn watched_processes(&self) -> impl Iterator<Item = (Uid, ProcessId)> {
        let holders = self.holds().filter(|hold| !hold.is_for_cgroup());
        let holders = holders.filter_map(|hold| Some((hold.user, hold.term.process()?)));
        let logins =
            self.boardless.0.iter().filter_map(|(id, it)| Some((id.user, it.hold.term.process()?)));
        let waiters =
            self.queue.waiters().flat_map(|it| it.processes().map(|process| (it.id.user, process)));
        let running = self.jobs.0.iter().filter(|(_, job)| !job.has_exited());
        let running = running.map(|(id, job)| (id.user, job.process));
        let programs = self.programs.iter().map(|(process, it)| (it.user, *process));
        holders.chain(logins).chain(waiters).chain(running).chain(programs)
    }

    /// Returns the users who own a board, wait for one or have booked one.
    pub fn users(&self) -> BTreeSet<Uid> {
        let owners = self.boards.values().flat_map(Board::owners);
        let logins = self.boardless.0.keys().map(|id| id.user);
        let bookers = self.calendar.bookings.values().map(|booking| booking.user);
        owners.chain(logins).chain(self.queue.users()).chain(bookers).collect()
    }

    /// Returns the indexes of these boards, in order.
    pub fn indexes<'u>(&self, uuids: impl IntoIterator<Item = &'u Uuid>) -> Vec<Index> {
        let boards = uuids.into_iter().filter_map(|uuid| self.boards.get(uuid));
        let mut indexes: Vec<_> = boards.map(|board| board.index).collect();
        indexes.sort();
        indexes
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
