//! Running the backlog of submitted jobs beside the ledger.
//!
//! The locks are taken in this order: the records', the forecast's, the backlog's, the core's. Only the first is
//! held while the disk writes, and a login takes only the last.

mod adoption;
pub mod commands;
mod desk;
mod dispatcher;
pub mod listing;
pub mod sessions;
pub mod setbacks;
mod stops;
pub mod tasks;

use std::path::Path;

use common::jobs::{TaskId, Totals};
use common::{Index, Uid};
use desk::Records;
pub use dispatcher::dispatch;
use jiff::Timestamp;
use ledger::batch::Backlog;
use ledger::{Announcement, Event, Ledger, ProcessId, RequestId, StopReason};
use parking_lot::{Condvar, Mutex};

use crate::jobs::{LaunchError, Launcher};

/// While the disk hangs, Xids and notes beyond this many are dropped.
const MAX_POSTED: usize = 1000;

pub struct Jobs {
    records: Mutex<Records>,
    backlog: Mutex<Backlog>,
    /// No other lock is taken under these two.
    inbox: Mutex<Inbox>,
    totals: Mutex<Totals>,
    rung: Condvar,
    launcher: Launcher,
    sessions: sessions::Sessions,
    stops: stops::Stops,
}

/// What has happened under the core's lock, or on a launcher's thread, and has yet to reach the backlog.
#[derive(Default)]
struct Inbox {
    /// The dispatcher has something to do.
    is_rung: bool,
    stops: Vec<(RequestId, StopReason)>,
    /// Each is for the record of the job with that first process.
    notes: Vec<(ProcessId, String)>,
    intrusions: Vec<(u32, Index)>,
    xids: Vec<(Timestamp, Index, u64)>,
    launches: Vec<(RequestId, TaskId, Result<(), LaunchError>)>,
}

impl Jobs {
    /// Has the ledger number new jobs after those on record. The records themselves are read later.
    pub(super) fn new(runtime_dir: &Path, data_dir: &Path, ledger: &mut Ledger) -> Jobs {
        let records = Records::new(data_dir);
        ledger.skip_job_ids(records.last_id());
        let (backlog, inbox, totals, rung) = Default::default();
        Jobs {
            records: records.into(),
            backlog,
            inbox,
            totals,
            rung,
            launcher: Launcher::new(runtime_dir, data_dir),
            sessions: Default::default(),
            stops: stops::Stops::new(runtime_dir),
        }
    }

    pub(super) fn totals(&self) -> Totals {
        *self.totals.lock()
    }

    pub(super) fn with_backlog<T>(&self, look: impl FnOnce(&Backlog) -> T) -> T {
        look(&self.backlog.lock())
    }

    fn post(&self, add: impl FnOnce(&mut Inbox)) {
        let mut inbox = self.inbox.lock();
        add(&mut inbox);
        inbox.is_rung = true;
        self.rung.notify_one();
    }

    /// Notes what an event means for submitted jobs. This never waits.
    pub(super) fn note(&self, Announcement { event, board, .. }: &Announcement) {
        match (event, board) {
            (Event::HoldBegan(hold) | Event::HoldEnded(hold, _), _) if hold.task().is_some() => {
                self.post(|_| ())
            }
            (Event::Reloaded | Event::Driver { .. } | Event::Found, _) => self.post(|_| ()),
            (Event::Xid { code }, Some((board, _))) => self.post(|inbox| {
                inbox.xids.truncate(MAX_POSTED);
                inbox.xids.push((Timestamp::now(), *board, *code));
            }),
            (Event::Intrusion { pid, .. }, Some((board, _))) => self.post(|inbox| {
                inbox.intrusions.truncate(MAX_POSTED);
                inbox.intrusions.push((*pid, *board));
            }),
            _ => {}
        }
    }

    pub(super) fn add_note(&self, job: ProcessId, note: &str) {
        self.post(|inbox| {
            inbox.notes.truncate(MAX_POSTED);
            inbox.notes.push((job, note.into()));
        });
    }

    /// Notes why the ledger stops a user's jobs. It may have forgotten that by the time that they have ended.
    pub(super) fn note_stops(&self, ledger: &Ledger, user: Uid) {
        let living =
            ledger.stopping(user).into_iter().filter(|(id, _)| ledger.is_known_to_run(*id));
        let mut stops = Vec::new();
        for (id, is_task, why) in
            living.filter_map(|(id, job)| Some((id, job.supervisor.is_some(), job.stopping?.why)))
        {
            if is_task {
                self.stops.note(id, why);
            }
            stops.push((id, why));
        }
        self.post(|inbox| inbox.stops.extend(stops));
    }
}
