//! Who has used the boards, and how well.
//!
//! Under the engine's lock, entries are only put in a list. One thread adds them up and writes the
//! database, so a disk that is slow or full costs history and nothing else.

mod database;
mod meter;
mod query;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use common::Uid;
use common::report::{Figures, Query, Row};
use database::Database;
use jiff::Timestamp;
use ledger::Refusal;
use ledger::Tick;
pub use meter::Entry;
use meter::{Dates, Meter};
use parking_lot::{Condvar, Mutex};

use crate::host::clock;
use crate::store::sqlite::{self, Error};

pub const FILE: &str = "accounts.sqlite";
/// The sums are written this often, so a daemon that is killed can lose this much of the use.
const PERIOD: Duration = Duration::from_secs(10);
/// How long a report, or a daemon that is stopping, waits for the latest entries to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// While the disk hangs, entries beyond this many are dropped.
const MAX_WAITING: usize = 100_000;

pub struct Accounts {
    path: PathBuf,
    inbox: Mutex<Inbox>,
    changed: Condvar,
}

#[derive(Default)]
struct Inbox {
    entries: Vec<(Tick, Entry)>,
    hurry: bool,
    /// When the writer's last finished round took its entries.
    done: Tick,
}

impl Accounts {
    pub fn new(data_dir: &Path) -> Self {
        Accounts { path: data_dir.join(FILE), inbox: Mutex::default(), changed: Condvar::new() }
    }

    /// Queues an entry for the writer. This never waits for the disk.
    pub fn note(&self, entry: Entry) {
        let mut inbox = self.inbox.lock();
        if inbox.entries.len() < MAX_WAITING {
            inbox.entries.push((clock::now(), entry));
        }
    }

    /// Hurries the writer and waits for it. Returns whether it has been through all that was noted
    /// before this call.
    pub fn flush(&self) -> bool {
        let (mut inbox, called) = (self.inbox.lock(), clock::now());
        inbox.hurry = true;
        self.changed.notify_all();
        !self
            .changed
            .wait_while_for(&mut inbox, |inbox| inbox.done < called, FLUSH_TIMEOUT)
            .timed_out()
    }

    /// Runs the writer for good. `round_ended` is told of any trouble, and gives the retention for
    /// the next round.
    pub fn keep(
        &self,
        boot_id: String,
        name: &dyn Fn(Uid) -> String,
        round_ended: impl Fn(Trouble) -> Duration,
    ) -> ! {
        let mut writer = Writer::new(self.path.clone(), boot_id);
        let mut retention = None;
        loop {
            let mut inbox = self.inbox.lock();
            let (entries, now) =
                (std::mem::take(&mut inbox.entries), (clock::now(), Timestamp::now()));
            inbox.hurry = false;
            drop(inbox);
            let dates = Dates { now: now.0, wall: now.1, ..Dates::now() };
            retention = Some(round_ended(writer.round(entries, &dates, retention, name)));

            let mut inbox = self.inbox.lock();
            inbox.done = dates.now;
            self.changed.notify_all();
            self.changed.wait_while_for(&mut inbox, |inbox| !inbox.hurry, PERIOD);
        }
    }

    /// Returns the period, the rows and their total.
    pub fn report(&self, query: &Query) -> Result<([String; 2], Vec<Row>, Figures), Refusal> {
        let dates = Dates::now();
        let period = query::period(query, &dates).map_err(Refusal::bad_value)?;
        let (rows, total) = query::rows(&self.path, period, query.by)
            .map_err(|why| Refusal::NoAccounts(why.to_string()))?;
        let show = |time: Timestamp| {
            time.to_zoned_datetime(dates.zone.clone()).strftime("%Y-%m-%dT%H:%M:%S%:z").to_string()
        };
        Ok((period.map(show), rows, total))
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Trouble {
    /// Why nothing can be written just now.
    pub behind: Option<String>,
    /// The warning that a damaged database has just been given up.
    pub damage: Option<String>,
}

/// The writer's own state.
struct Writer {
    path: PathBuf,
    boot_id: String,
    database: Option<Database>,
    meter: Meter,
    /// When old hours were first dropped, by both clocks.
    pruned: Option<(Tick, Timestamp)>,
}

impl Writer {
    fn new(path: PathBuf, boot_id: String) -> Self {
        Writer { path, boot_id, database: None, meter: Meter::default(), pruned: None }
    }

    fn round(
        &mut self,
        entries: Vec<(Tick, Entry)>,
        dates: &Dates,
        retention: Option<Duration>,
        name: &dyn Fn(Uid) -> String,
    ) -> Trouble {
        let opened = self.open();
        entries.into_iter().for_each(|(at, entry)| self.meter.note(at, entry, dates));
        self.meter.close(dates);
        // Sums that cannot be written stay, and take a few bytes an hour.
        let Err(error) = opened.and_then(|database| self.write(database, dates, retention, name))
        else {
            return Trouble::default();
        };
        let shown = self.path.display();
        if let Some(damage) = sqlite::set_aside(&self.path, &error) {
            return Trouble {
                damage: Some(damage),
                ..self.round(Vec::new(), dates, retention, name)
            };
        }
        Trouble {
            behind: Some(format!("the accounts are not being written to {shown}: {error}")),
            damage: None,
        }
    }

    fn open(&mut self) -> Result<Database, Error> {
        self.database.take().map_or_else(
            || {
                let database = Database::open(&self.path)?;
                self.meter.stored_until = database.stored_until(&self.boot_id)?;
                Ok(database)
            },
            Ok,
        )
    }

    fn write(
        &mut self,
        mut database: Database,
        dates: &Dates,
        retention: Option<Duration>,
        name: &dyn Fn(Uid) -> String,
    ) -> Result<(), Error> {
        database.add(&self.meter, dates, &self.boot_id, name)?;
        self.meter.sums.clear();
        if let Some(retention) = retention {
            // A wall clock that jumps ahead must not take the history with it.
            let (then, wall) = *self.pruned.get_or_insert((dates.now, dates.wall));
            let steady = wall.saturating_add(dates.now.since(then)).unwrap_or(wall).min(dates.wall);
            database.prune(steady.saturating_sub(retention).unwrap_or(Timestamp::MIN))?;
        }
        database.checkpoint();
        self.database = Some(database);
        Ok(())
    }
}
