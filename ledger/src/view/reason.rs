//! Why a board cannot be had, in words.

use common::status::{Process, State};

use super::BoardView;
use crate::model::{Cause, LOST_AFTER, SampleState};

/// Beyond this many processes, a reason only counts the rest.
const MAX_NAMED: usize = 3;

impl BoardView<'_> {
    pub(super) fn reason(self) -> Option<String> {
        match self.state() {
            State::Busy => self.why_busy(),
            State::Blocked => Some(self.why_blocked()),
            State::Lost => Some(self.why_lost()),
            State::Free if self.is_slurms() => Some("only Slurm gives it out".into()),
            State::Free => self.error().filter(|_| self.is_unanswered()),
            State::Held | State::Shared | State::Lingering => None,
        }
    }

    fn why_busy(self) -> Option<String> {
        let cure = format!(
            "If that is nobody's, an administrator can 'gpulock unlock --force {}'",
            self.index
        );
        let by_use = self.slot.tracker.cause.map(|cause| match cause {
            Cause::Processes => format!("it is in use without a hold, by {}", self.workers()),
            Cause::Memory(size) => {
                format!("{size} MiB are in use that no process explains. {cure}")
            }
            Cause::Load => format!("it has a load that no process explains. {cure}"),
        });
        let locker = self.script_lock().map(|uid| self.view.names.user(uid));
        locker.map(|user| format!("it is locked by {user}, with an old script")).or(by_use)
    }

    /// Names the processes that count, as in `alice's python (pid 4021), pid 4022 and 3 more`.
    fn workers(self) -> String {
        let describe = |Process { pid, user, name, .. }: Process| match (user, name) {
            (Some(user), Some(name)) => format!("{user}'s {name} (pid {pid})"),
            (_, Some(name)) => format!("{name} (pid {pid})"),
            (_, None) => format!("pid {pid}, which cannot be seen from here"),
        };
        let mut counted = self.processes().into_iter().flatten().filter(|it| !it.ignored);
        let named: Vec<String> = counted.by_ref().take(MAX_NAMED).map(describe).collect();
        match counted.count() {
            0 => named.join(", "),
            more => format!("{} and {more} more", named.join(", ")),
        }
    }

    fn why_blocked(self) -> String {
        let (ledger, uuid) = (self.view.ledger, self.uuid().map_or("", String::as_str));
        if let Some(action) = self.readings().recovery {
            return action.reason().into();
        }
        if let Some(id) = self.board.and_then(|board| board.drained.filter(|_| !board.blocked)) {
            return format!("it is {}", self.view.booked_for(id));
        }
        let by = self.block().map(|it| {
            let time = it.time.parse().map_or(it.time.clone(), |time| ledger.minute(time));
            format!(" ({}, {time})", self.view.names.user(it.uid))
        });
        match ledger.parent_of(self.index) {
            _ if ledger.policy.excludes(self.index, uuid) => "it is in boards.exclude".into(),
            _ if ledger.blocks.contains_key(uuid) => {
                format!("an administrator took it out of service{}", by.unwrap_or_default())
            }
            Some(whole) if whole.blocked => format!("GPU {} is blocked", whole.index),
            Some(whole) => format!("GPU {} is still held as a whole", whole.index),
            None => "it is in MIG mode".into(),
        }
    }

    fn why_lost(self) -> String {
        let ledger = self.view.ledger;
        let is_awaited =
            self.board.is_none_or(|it| matches!(it.sample, SampleState::Awaited { .. }));
        match self.error().or_else(|| ledger.driver.error.clone()) {
            _ if !ledger.inventory.is_listed(self.index) => "the driver no longer lists it".into(),
            Some(why) => why,
            None if is_awaited => "the driver has yet to answer about it".into(),
            None => format!("the driver has not answered for {} s", LOST_AFTER.as_secs()),
        }
    }

    fn error(self) -> Option<String> {
        self.slot.error.as_ref().map(ToString::to_string)
    }
}
