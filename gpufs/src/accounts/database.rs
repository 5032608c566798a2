//! Writing the accounts' database.

use std::fmt;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use common::Uid;
use jiff::Timestamp;
use ledger::Tick;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, params};

use super::meter::{Dates, Key, Meter, Sums};

pub const VERSION: u32 = 1;
pub const NOBODY: i64 = -1;
/// This is rusqlite's default.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub enum Error {
    Newer(u32),
    Sqlite(rusqlite::Error),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Error::Sqlite(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Newer(version) => {
                write!(f, "it has format {version}, from a newer gpulock; this one reads {VERSION}")
            }
            Error::Sqlite(error) => error.fmt(f),
        }
    }
}

impl Error {
    pub fn is_damage(&self) -> bool {
        let code = if let Error::Sqlite(error) = self { error.sqlite_error_code() } else { None };
        matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
    }
}

/// Returns the database's format version, which is zero while it is still empty.
pub fn version(connection: &Connection) -> Result<u32, Error> {
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        newer if newer > VERSION => Err(Error::Newer(newer)),
        known => Ok(known),
    }
}

/// Writes the accounts as of one moment into an empty file.
pub fn copy(from: &Path, to: &Path) -> rusqlite::Result<()> {
    let to = to.to_str().ok_or_else(|| rusqlite::Error::InvalidPath(to.into()))?;
    let connection = Connection::open_with_flags(from, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    connection.execute("VACUUM INTO ?", [to]).map(drop)
}

pub struct Database(Connection);

impl Database {
    pub fn open(path: &Path) -> Result<Self, Error> {
        // SQLite would make the file readable by all, and whoever can read it can lock it against us.
        let _ = File::options().write(true).create_new(true).mode(0o600).open(path);
        let mut connection = Connection::open(path)?;
        let version = version(&connection)?;
        // With a write-ahead log a report never holds up the writer.
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -256",
        )?;
        if version == 0 {
            let all = connection.transaction()?;
            all.execute_batch(include_str!("schema.sql"))?;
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
            let Sums { held, used, measured, waiting, unheld, utilization, joules } = sums;
            all.execute(
                "INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT DO UPDATE SET
                 held = held + ?4, used = used + ?5, measured = measured + ?6, waiting = waiting + ?7,
                 unheld = unheld + ?8, utilization = utilization + ?9, joules = joules + ?10",
                params![hour, uid, board, held, used, measured, waiting, unheld, utilization, joules],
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
