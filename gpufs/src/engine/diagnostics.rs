//! What the daemon keeps about itself, for people to read: events, warnings, counters and last errors.
//! Each has a lock of its own, under which no other is taken.

use std::collections::BTreeMap;
use std::time::Duration;

use common::Uid;
use common::protocol::Fault;
use common::status::{Counters, WAIT_BOUNDS};
use ledger::{Event, StopReason, Tick, Uuid};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::events::EventLog;

/// The last error is kept for this many uids. A user with subordinate uids has 65,536 of them.
const MAX_LAST_ERRORS: usize = 4096;

/// What a warning is about. There is at most one for each subject.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    AccountsBehind,
    Config,
    Containers,
    DataFiles,
    DamagedFiles,
    DamagedAccounts,
    DamagedJobs,
    Jobs,
    MemoryLimits,
    Notify,
    Storage,
}

#[derive(Default)]
pub struct Diagnostics {
    events: Mutex<EventLog>,
    announced: Condvar,
    warnings: Mutex<BTreeMap<Subject, String>>,
    counters: Mutex<Counters>,
    /// These boards have stood unused since then, while someone has waited.
    idle_since: Mutex<BTreeMap<Uuid, Tick>>,
    last_errors: Mutex<BTreeMap<Uid, String>>,
}

impl Diagnostics {
    pub fn events(&self) -> MutexGuard<'_, EventLog> {
        self.events.lock()
    }

    pub(super) fn announce(&self, line: String) {
        log::info!("{line}");
        self.events().push(line);
        self.announced.notify_one();
    }

    pub(super) fn await_events(&self, is_ready: impl Fn(&EventLog) -> bool) {
        self.announced.wait_while(&mut self.events(), |log| !is_ready(log));
    }

    /// Raises or clears a standing warning. It is logged once.
    pub(super) fn warn(&self, subject: Subject, warning: Option<String>) {
        let mut warnings = self.warnings.lock();
        let earlier = warnings.remove(&subject);
        if let Some(warning) = warning {
            if earlier.as_ref() != Some(&warning) {
                log::warn!("{warning}");
            }
            warnings.insert(subject, warning);
        }
    }

    pub(super) fn warning(&self, subject: Subject) -> Option<String> {
        self.warnings.lock().get(&subject).cloned()
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        self.warnings.lock().values().cloned().collect()
    }

    pub(super) fn counters(&self) -> Counters {
        self.counters.lock().clone()
    }

    pub(super) fn count_refusal(&self, fault: Fault) {
        *self.counters.lock().refusals.entry(fault).or_default() += 1;
    }

    pub(super) fn count_event(&self, event: &Event) {
        let counters = &mut *self.counters.lock();
        let counter = match event {
            Event::Backfilled { .. } => &mut counters.backfills,
            Event::JobStopping { why: StopReason::Preempted, .. } => &mut counters.preemptions,
            Event::JobStopping { why: StopReason::TimeLimit, .. } => &mut counters.time_limits,
            Event::ReservingPaused { .. } => &mut counters.reserving_pauses,
            _ => return,
        };
        *counter += 1;
    }

    /// Counts the time since a board was last seen idle, and notes whether it is now.
    pub(super) fn count_idleness(&self, board: &Uuid, is_idle: bool, now: Tick) {
        let mut idle_since = self.idle_since.lock();
        let since =
            if is_idle { idle_since.insert(board.clone(), now) } else { idle_since.remove(board) };
        self.counters.lock().idle_seconds +=
            since.map_or(0.0, |since| now.since(since).as_secs_f64());
    }

    /// Counts a request that has been served from the queue.
    pub(super) fn count_wait(&self, waited: Duration) {
        let mut counters = self.counters.lock();
        for (count, bound) in counters.waits_within.iter_mut().zip(WAIT_BOUNDS) {
            *count += u64::from(waited <= Duration::from_secs(bound.into()));
        }
        counters.waits += 1;
        counters.waited_seconds += waited.as_millis() as f64 / 1000.0;
    }

    pub fn last_error(&self, uid: Uid) -> String {
        self.last_errors.lock().get(&uid).cloned().unwrap_or_default()
    }

    pub fn set_last_error(&self, uid: Uid, sentence: Option<String>) {
        let mut errors = self.last_errors.lock();
        errors.remove(&uid);
        if let Some(sentence) = sentence {
            if errors.len() >= MAX_LAST_ERRORS {
                errors.pop_last();
            }
            errors.insert(uid, sentence);
        }
    }
}
