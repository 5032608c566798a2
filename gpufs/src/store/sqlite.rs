//! What the two SQLite databases have in common: their rights, their versions, and damage.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rusqlite::{Connection, ErrorCode, OpenFlags};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it has format {found}, from a newer gpulock; this one reads {known}")]
    Newer { found: u32, known: u32 },
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("a row cannot be read: {0}")]
    Row(#[from] serde_json::Error),
}

impl Error {
    fn is_damage(&self) -> bool {
        match self {
            Error::Newer { .. } => false,
            Error::Row(_) => true,
            Error::Sqlite(error) => matches!(
                error.sqlite_error_code(),
                Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
            ),
        }
    }
}

/// Returns the database's format version, which is zero while it is still empty.
pub fn version(connection: &Connection, known: u32) -> Result<u32, Error> {
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        found if found > known => Err(Error::Newer { found, known }),
        found => Ok(found),
    }
}

/// Opens a database of at most the `known` version, with a write-ahead log. A new one gets the schema.
pub fn open(path: &Path, known: u32, pragmas: &str, schema: &str) -> Result<Connection, Error> {
    // SQLite would make the file readable by all, and whoever can read it can lock it against us.
    let _ = File::options().write(true).create_new(true).mode(0o600).open(path);
    let mut connection = Connection::open(path)?;
    let version = version(&connection, known)?;
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA cache_size = -256")?;
    connection.execute_batch(pragmas)?;
    if version == 0 {
        let all = connection.transaction()?;
        all.execute_batch(schema)?;
        all.commit()?;
    }
    Ok(connection)
}

/// Moves a closed database out of the way if the error says that it is damaged, and returns the warning.
pub fn set_aside(path: &Path, error: &Error) -> Option<String> {
    let aside = path.with_extension("damaged");
    if !error.is_damage() || fs::rename(path, &aside).is_err() {
        return None;
    }
    for log in ["sqlite-wal", "sqlite-shm"] {
        let _ = fs::remove_file(path.with_extension(log));
    }
    Some(format!(
        "{} was damaged ({error}) and is set aside as {}",
        path.display(),
        aside.display()
    ))
}

/// Writes a database as of one moment into an empty file.
pub fn copy(from: &Path, to: &Path) -> rusqlite::Result<()> {
    let to = to.to_str().ok_or_else(|| rusqlite::Error::InvalidPath(to.into()))?;
    let connection = Connection::open_with_flags(from, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    connection.execute("VACUUM INTO ?", [to]).map(drop)
}
