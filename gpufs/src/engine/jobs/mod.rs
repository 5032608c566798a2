//! Running the backlog of submitted jobs beside the ledger.
//!
//! The locks are taken in this order: the records', the forecast's, the backlog's, the core's. Only the first is
//! held while the disk writes, and a login takes only the last.

mod adoption;
pub mod commands;
mod desk;
mod dispatcher;
pub mod joining;
pub mod listing;
mod readings;
pub mod sessions;
pub mod setbacks;
mod stops;
pub mod tasks;
pub mod update;

use std::path::{Path, PathBuf};

use common::jobs::{HostSize, TaskId, Totals};
use common::{Index, Uid};
use desk::{Desk, Records};
pub use dispatcher::dispatch;
use jiff::Timestamp;
use ledger::batch::{Backlog, Runs};
use ledger::{Ledger, ProcessId, Refusal, RequestId, StopReason};
use parking_lot::{Condvar, Mutex};

use super::Engine;
use crate::host::job_cgroups;
use crate::jobs::{LaunchError, Launcher};

/// While the disk hangs, Xids and notes beyond this many are dropped.
const MAX_POSTED: usize = 1000;

pub struct Jobs {
    records: Mutex<Records>,
    backlog: Mutex<Backlog>,
    /// Only the inbox's lock is taken under this, and none under the next two.
    runs: Mutex<Runs>,
    inbox: Mutex<Inbox>,
    totals: Mutex<Totals>,
    rung: Condvar,
    pub(super) launcher: Launcher,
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
    last_looks: Vec<(RequestId, readings::LastLook)>,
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
            runs: Runs::of(ledger).into(),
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
            self.runs.lock().task(id).into_iter().for_each(|task| task.stop = Some(why));
            stops.push((id, why));
        }
        self.post(|inbox| inbox.stops.extend(stops));
    }
}

/// Starts the unit that keeps a job of `gpulock run` to its size, and returns that unit's cgroup. A job inside another
/// stays under that one's limits.
pub(super) fn unit_for_run(
    engine: &Engine,
    user: Uid,
    process: ProcessId,
    size: HostSize,
) -> Result<Option<PathBuf>, Refusal> {
    if size.is_none() || !job_cgroups::jobs_around(process.pid).is_empty() {
        return Ok(None);
    }
    let unit = engine.jobs.launcher.start_limits(user, process.pid, size);
    unit.map_err(|why| Refusal::trouble("set the job's limits", why))
}

/// A daemon whose disk hangs must still stop.
pub(super) fn save_runs(engine: &'static Engine) {
    if let Some(records) = engine.jobs.records.try_lock_for(std::time::Duration::from_secs(1)) {
        Desk { engine, records }.save_runs();
    }
}
