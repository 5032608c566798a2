//! One spell with the records: read what is needed, change the backlog, store it, and bring the queue
//! in line with it.

use std::collections::BTreeMap;
use std::mem::take;
use std::path::{Path, PathBuf};

use common::Uid;
use common::client::new_token;
use common::jobs::JobId;
use jiff::Timestamp;
use ledger::batch::{Backlog, Batch, Overview, Record};
use ledger::{Asker, Refusal, Tick};
use parking_lot::MutexGuard;

use crate::engine::Engine;
use crate::engine::diagnostics::Subject;
use crate::engine::transaction::Transaction;
use crate::host::clock;
use crate::jobs::{Changes, Database, FILE, LaunchError};
use crate::store::sqlite::{self, Error};

#[derive(Default)]
pub(super) struct Records {
    path: PathBuf,
    /// There is none until the first job is submitted.
    database: Option<Database>,
    /// The backlog has every unfinished job of the database.
    is_loaded: bool,
    /// The last save has failed. No task starts meanwhile, since its start could not be stored.
    is_behind: bool,
    /// Jobs of so many bytes have ended since the records were last pruned.
    pub ended_bytes: u64,
    pub setbacks: BTreeMap<Uid, Setback>,
}

/// Why a user's tasks cannot be started just now.
pub(super) struct Setback {
    pub why: LaunchError,
    pub since: Tick,
    pub until: Tick,
}

impl Setback {
    /// What lies with the account is asked about without a launch, for which boards would be cleared in vain.
    pub fn is_accounts(&self) -> bool {
        matches!(self.why, LaunchError::NoAccount | LaunchError::Denied(_))
    }

    pub fn holds_back(&self, now: Tick) -> bool {
        self.is_accounts() || now < self.until
    }
}

pub(super) struct Desk {
    pub engine: &'static Engine,
    pub records: MutexGuard<'static, Records>,
}

impl Records {
    pub fn new(data_dir: &Path) -> Records {
        Records { path: data_dir.join(FILE), ..Records::default() }
    }

    /// Whatever keeps this from being read is reported when the records are loaded.
    pub fn last_id(&self) -> JobId {
        let database = self.path.exists().then(|| Database::open(&self.path).ok()).flatten();
        database.and_then(|database| database.last_id().ok()).unwrap_or_default()
    }
}

impl Desk {
    /// Opens the desk, with all the unfinished jobs in the backlog.
    pub fn open(engine: &'static Engine) -> Result<Desk, Refusal> {
        let mut desk = Desk::unloaded(engine);
        desk.load().map(|()| desk)
    }

    pub fn unloaded(engine: &'static Engine) -> Desk {
        Desk { engine, records: engine.jobs.records.lock() }
    }

    pub fn load(&mut self) -> Result<(), Refusal> {
        let engine = self.engine;
        if !self.records.is_loaded {
            let read = self.read(|database| Ok((database.last_id()?, database.backlog()?)));
            let warning =
                read.as_ref().err().map(|it| format!("no submitted job can start: {}", why(it)));
            engine.diagnostics.warn(Subject::Jobs, warning);
            let (last, jobs) = read?;
            engine.update(|ledger| ledger.skip_job_ids(last));
            jobs.into_iter().for_each(|batch| self.take_up(batch));
            self.adopt_running()?;
            let running = Vec::from_iter(self.backlog().running().map(|(id, ..)| id));
            let stops = running.into_iter().filter_map(|id| Some((id, engine.jobs.stops.why(id)?)));
            engine.jobs.inbox.lock().stops.extend(stops);
            self.records.is_loaded = true;
        }
        let notes = take(&mut engine.jobs.inbox.lock().notes);
        notes.into_iter().for_each(|(job, it)| self.backlog().add_note(job, &it, Timestamp::now()));
        let stops = take(&mut engine.jobs.inbox.lock().stops);
        stops.into_iter().for_each(|(id, why)| self.backlog().note_stop(id, why, Timestamp::now()));
        let looks = take(&mut engine.jobs.inbox.lock().last_looks);
        looks.into_iter().for_each(|(id, look)| self.edit_running(id, |task| look.add_to(task)));
        Ok(())
    }

    /// Puts a job in the backlog as it is stored.
    pub fn take_up(&self, batch: Batch) {
        let (id, clock, mut backlog) = (batch.record.id, clock::read(), self.backlog());
        let timeout = batch.record.gives_up_at(clock, &self.engine.launch.boot_id);
        backlog.bring_in(batch, clock.wall);
        timeout.into_iter().for_each(|at| backlog.set_timeout(id, at));
    }

    pub fn backlog(&self) -> MutexGuard<'static, Backlog> {
        self.engine.jobs.backlog.lock()
    }

    /// Uses the database if there is one. Without it, the answer is the default.
    pub fn read<T: Default>(
        &mut self,
        work: impl FnOnce(&mut Database) -> Result<T, Error>,
    ) -> Result<T, Refusal> {
        let is_absent =
            self.records.database.is_none() && matches!(self.records.path.try_exists(), Ok(false));
        if is_absent { Ok(T::default()) } else { self.write(work) }
    }

    /// Uses the database, and makes it if need be. Do not hold the backlog's lock.
    pub fn write<T>(
        &mut self,
        work: impl FnOnce(&mut Database) -> Result<T, Error>,
    ) -> Result<T, Refusal> {
        let Records { path, database, is_loaded, .. } = &mut *self.records;
        let opened = database.take().map_or_else(|| Database::open(path), Ok);
        // After a failure it is opened anew, which also finds a file that has been put back from a backup.
        let outcome = opened.and_then(|mut opened| Ok((work(&mut opened)?, opened)));
        let error = match outcome {
            Ok((value, opened)) => {
                *database = Some(opened);
                return Ok(value);
            }
            Err(error) => error,
        };
        if let Some(damage) = sqlite::set_aside(path, &error) {
            self.engine.diagnostics.warn(Subject::DamagedJobs, Some(damage));
            *self.engine.jobs.backlog.lock() = Backlog::default();
            *is_loaded = false;
        }
        Err(Refusal::trouble("use the jobs' records", format!("{}: {error}", path.display())))
    }

    /// Returns a finished job, unless the backlog has it and so knows better.
    pub fn finished(&mut self, id: JobId) -> Result<Option<(Record, Overview)>, Refusal> {
        if self.backlog().get(id).is_some() {
            return Ok(None);
        }
        Ok(self.read(|database| database.finished(id..=id, None))?.pop())
    }

    /// Puts a finished job in the backlog, where it stays until the next save.
    pub fn bring_in(&mut self, id: JobId) -> Result<(), Refusal> {
        if let Some((record, _)) = self.finished(id)? {
            let batch = self.write(|database| database.with_tasks(record, 0..=u32::MAX))?;
            self.take_up(batch);
        }
        Ok(())
    }

    /// Stores the backlog's changes, and then tells of the jobs that have ended. A change that cannot be
    /// stored stays in force, and is tried again with the next.
    pub fn save(&mut self) -> Result<(), Refusal> {
        let changes = Changes::of(&self.backlog());
        if !changes.is_empty() || self.records.is_behind {
            let saved = self.read(|database| database.save(&changes, Timestamp::now()));
            self.records.is_behind = saved.is_err();
            let warning = |it| {
                format!("no submitted job starts until their records can be stored: {}", why(it))
            };
            self.engine.diagnostics.warn(Subject::Jobs, saved.as_ref().err().map(warning));
            saved?;
        }
        self.records.ended_bytes += changes.ended_bytes;
        let endings = self.backlog().saved();
        if !endings.is_empty() {
            self.engine
                .update(|ledger| endings.into_iter().for_each(|it| ledger.announce_ending(it)));
        }
        Ok(())
    }

    /// Ends a spell that has changed the backlog.
    pub fn finish(&mut self) -> Result<(), Refusal> {
        let saved = self.save();
        self.line_up();
        self.engine.jobs.post(|_| ());
        saved
    }

    /// Says why a user's tasks that could start have no place in the queue, if that is our own trouble.
    pub fn why_stalled(&self, user: Uid) -> Option<String> {
        let setback = self.records.setbacks.get(&user);
        let full = self.records.is_behind.then(|| "the jobs' records cannot be stored".to_owned());
        let why = full.or(setback.map(|it| it.why.to_string()))?;
        Some(format!("It cannot be started just now, and is tried again: {why}."))
    }

    /// Gives each user's next tasks their places in the queue, and takes all others out of it.
    pub fn line_up(&mut self) {
        let (engine, now, mut backlog) = (self.engine, clock::now(), self.backlog());
        let (places, queued) =
            engine.read(|view| (view.ledger.places_for_tasks(), view.ledger.users_with_tasks()));
        let Records { is_behind, setbacks, .. } = &*self.records;
        backlog.wake(Timestamp::now());
        let mut next = backlog.candidates(places);
        next.retain(|user, _| {
            !is_behind && setbacks.get(user).is_none_or(|it| !it.holds_back(now))
        });
        queued.into_iter().for_each(|user| _ = next.entry(user).or_default());

        let mut impossible = BTreeMap::new();
        if !next.is_empty() {
            // One transaction has all of them, or the first user's would be served before the rest came.
            let (mut transaction, mut token) =
                (Transaction::begin(engine, next.keys().copied()), 0);
            for (user, tasks) in &next {
                let mut fresh = || {
                    token = new_token().max(token + 1);
                    token
                };
                impossible.extend(transaction.ledger.line_up(*user, tasks, &mut fresh));
            }
            transaction.finish();
        }
        for (job, refusal) in impossible {
            backlog.fail(job, &engine.explain(&refusal, Asker::Run), Timestamp::now());
        }
        *engine.jobs.totals.lock() = backlog.totals();
    }
}

/// Returns the cause of trouble with the records.
pub(super) fn why(refusal: &Refusal) -> &str {
    if let Refusal::Trouble { why, .. } = refusal { why } else { "" }
}
