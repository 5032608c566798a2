//! Writing the accounts' database.

use std::path::Path;
use std::time::Duration;

use common::Uid;
use jiff::Timestamp;
use ledger::Tick;
use rusqlite::{Connection, OptionalExtension, params};

use super::meter::{Dates, Key, Meter, Sums};
use crate::store::sqlite::{self, Error};

pub const VERSION: u32 = 2;
const FROM_VERSION_1: &str =
    "ALTER TABLE usage ADD COLUMN idle REAL NOT NULL DEFAULT 0; PRAGMA user_version = 2";
pub const NOBODY: i64 = -1;
/// This is rusqlite's default.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Database(Connection);

impl Database {
    pub fn open(path: &Path) -> Result<Self, Error> {
        // With a write-ahead log a report never holds up the writer.
        let mut connection =
            sqlite::open(path, VERSION, "PRAGMA synchronous = NORMAL", include_str!("schema.sql"))?;
        if sqlite::version(&connection, VERSION)? == 1 {
            let all = connection.transaction()?;
            all.execute_batch(FROM_VERSION_1)?;
            all.commit()?;
        }
        Ok(Database(connection))
    }

    pub fn stored_until(&self, boot_id: &str) -> Result<Option<Tick>, Error> {
        let tick =
            self.0.query_row("SELECT tick FROM progress WHERE boot_id = ?", [boot_id], |row| {
                row.get::<_, i64>(0)
            });
        Ok(tick
            .optional()?
            .map(|tick| Tick::default() + Duration::from_nanos(tick.cast_unsigned())))
    }

    /// Adds all of the meter's sums, or none.
    pub fn add(
        &mut self,
        meter: &Meter,
        dates: &Dates,
        boot_id: &str,
        name: &dyn Fn(Uid) -> String,
    ) -> Result<(), Error> {
        let all = self.0.transaction()?;
        for (Key { hour, user, board }, sums) in &meter.sums {
            let time = Timestamp::from_second(*hour).unwrap_or_default();
            all.execute(
                "INSERT OR IGNORE INTO hours VALUES (?, ?)",
                params![hour, dates.zone.to_datetime(time).date().to_string()],
            )?;
            // A name is kept after its account has gone.
            if let Some((uid, name)) =
                user.map(|uid| (uid, name(uid))).filter(|(uid, name)| *name != uid.to_string())
            {
                all.execute("REPLACE INTO users VALUES (?, ?)", params![uid, name])?;
            }
            let board_id = |uuid: &String| {
                let upsert = "INSERT INTO boards (uuid, last_index) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET last_index = ?2 RETURNING id";
                all.query_row(
                    upsert,
                    params![uuid, meter.index(uuid).map(|it| it.to_string())],
                    |row| row.get::<_, i64>(0),
                )
            };
            let (uid, board) =
                (user.map_or(NOBODY, i64::from), board.as_ref().map_or(Ok(0), board_id)?);
            let Sums { held, used, measured, waiting, unheld, utilization, joules, idle } = sums;
            all.execute(
                "INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11) ON CONFLICT DO UPDATE SET
                 held = held + ?4, used = used + ?5, measured = measured + ?6, waiting = waiting + ?7,
                 unheld = unheld + ?8, utilization = utilization + ?9, joules = joules + ?10, idle = idle + ?11",
                params![hour, uid, board, held, used, measured, waiting, unheld, utilization, joules, idle],
            )?;
        }
        let tick = dates.now.since(Tick::default()).as_nanos() as i64;
        all.execute("REPLACE INTO progress VALUES (1, ?, ?)", params![boot_id, tick])?;
        Ok(all.commit()?)
    }

    /// Moves the write-ahead log into the database's own file, so that a copy of that file is
    /// whole. While a report is reading, or the disk is full, the log is left for the next time.
    pub fn checkpoint(&self) {
        let _ = self.0.execute_batch("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)");
        let _ = self.0.busy_timeout(BUSY_TIMEOUT);
    }

    /// Drops the hours that had ended by `time`.
    pub fn prune(&mut self, time: Timestamp) -> Result<(), Error> {
        for table in ["usage", "hours"] {
            self.0.execute(
                &format!("DELETE FROM {table} WHERE hour <= ?"),
                [time.as_second() - 3600],
            )?;
        }
        Ok(())
    }
}
