//! The records of submitted jobs. A write is on the disk when its call returns.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;

use common::jobs::{JobId, PAGE};
use common::{Index, Uid};
use jiff::Timestamp;
use ledger::batch::{Backlog, Batch, MAX_STORED, Overview, Record, Retention, Task};
use rusqlite::{Connection, OptionalExtension, Params, params};
use serde::de::DeserializeOwned;

use crate::store::sqlite::{self, Error};

pub const FILE: &str = "jobs.sqlite";
const VERSION: u32 = 2;
/// Version 2 has jobs of `gpulock run` in it, with a state that a reader of version 1 would take for damage.
const FROM_VERSION_1: &str = "CREATE INDEX IF NOT EXISTS failed_tasks ON tasks (job, number)
    WHERE task ->> 'state' IN ('failed', 'timed_out', 'interrupted'); PRAGMA user_version = 2";
/// An environment often has secrets, so what is deleted is overwritten.
const PRAGMAS: &str =
    "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;
    PRAGMA journal_size_limit = 4194304";
/// Rows are deleted so many at a time, since each goes through the log first.
const DELETED_AT_ONCE: usize = 200;
/// An Xid that is reported this many seconds after a task's end may still be what ended it.
const XID_DELAY: i64 = 1;

pub struct Database(Connection);

/// What has changed in a backlog, copied out so that its lock is not held while the disk writes.
#[derive(Default)]
pub struct Changes {
    tasks: Vec<(JobId, u32, String)>,
    /// Each of these has been updated, and has its size and its record.
    records: Vec<(JobId, u64, String)>,
    /// Each job has an overview if it has ended.
    jobs: Vec<(JobId, Option<String>)>,
    /// The bytes that those which have ended count as.
    pub ended_bytes: u64,
}

impl Changes {
    pub fn of(backlog: &Backlog) -> Changes {
        let updated =
            backlog.unsaved_records().map(|it| (it.record.id, it.size(), json(&it.record)));
        let mut changes = Changes { records: updated.collect(), ..Changes::default() };
        for (batch, indexes) in backlog.unsaved() {
            let (id, has_ended) = (batch.record.id, batch.unfinished() == 0);
            changes
                .tasks
                .extend(indexes.iter().filter_map(|it| Some((id, *it, json(batch.task(*it)?)))));
            changes.jobs.push((id, has_ended.then(|| json(&batch.overview(0..=u32::MAX)))));
            changes.ended_bytes += if has_ended { batch.size() } else { 0 };
        }
        changes
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("a record has only text for keys")
}

/// SQLite's integers are signed.
fn signed(number: u64) -> i64 {
    number.cast_signed()
}

impl Database {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let connection = sqlite::open(path, VERSION, PRAGMAS, include_str!("schema.sql"))?;
        if sqlite::version(&connection, VERSION)? == 1 {
            connection.execute_batch(FROM_VERSION_1)?;
        }
        Ok(Database(connection))
    }

    /// Returns the highest id that a job has had, even if that job is no longer kept.
    pub fn last_id(&self) -> Result<JobId, Error> {
        let last: i64 =
            self.0.query_row("SELECT ifnull(max(seq), 0) FROM sqlite_sequence", [], |row| {
                row.get(0)
            })?;
        Ok(last.cast_unsigned())
    }

    /// Returns the job that an earlier request with this token has made.
    pub fn submitted(&self, user: Uid, token: u64) -> Result<Option<JobId>, Error> {
        let query = "SELECT id FROM jobs WHERE uid = ? AND token = ?";
        let id = self.0.query_row(query, params![user, signed(token)], |row| row.get(0));
        Ok(id.optional()?.map(i64::cast_unsigned))
    }

    pub fn add(&mut self, batch: &Batch, payload: &[u8]) -> Result<(), Error> {
        let (record, all) = (&batch.record, self.0.transaction()?);
        let (id, token) = (signed(record.id), signed(record.asked.token));
        all.execute(
            "INSERT INTO jobs (id, uid, token, size, record) VALUES (?, ?, ?, ?, ?)",
            params![id, record.user(), token, signed(batch.size()), json(record)],
        )?;
        all.execute("INSERT INTO payloads VALUES (?, ?)", params![id, payload])?;
        Ok(all.commit()?)
    }

    /// Adds jobs of one task that have ended. One whose id is taken, as after a backup was restored, is left out.
    pub fn add_ended(&mut self, batches: &[Batch], now: Timestamp) -> Result<(), Error> {
        let all = self.0.transaction()?;
        {
            let mut put = all.prepare("INSERT OR IGNORE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?)")?;
            let mut add_task = all.prepare("INSERT INTO tasks VALUES (?, 0, ?)")?;
            for batch @ Batch { record, .. } in batches {
                let [id, token, size] = [record.id, record.asked.token, batch.size()].map(signed);
                let (user, overview) = (record.user(), json(&batch.overview(0..=0)));
                let values =
                    params![id, user, token, size, now.as_second(), json(record), overview];
                if put.execute(values)? > 0 {
                    add_task.execute(params![id, json(&batch.task(0))])?;
                }
            }
        }
        Ok(all.commit()?)
    }

    /// Writes all of the changes, or none.
    pub fn save(&mut self, changes: &Changes, now: Timestamp) -> Result<(), Error> {
        let all = self.0.transaction()?;
        {
            let mut put = all.prepare("REPLACE INTO tasks VALUES (?, ?, ?)")?;
            for (job, index, task) in &changes.tasks {
                put.execute(params![signed(*job), index, task])?;
            }
            for (job, size, record) in &changes.records {
                let values = params![signed(*size), record, signed(*job)];
                all.execute("UPDATE jobs SET size = ?, record = ? WHERE id = ?", values)?;
            }
            let mut sum_up = all.prepare("UPDATE jobs SET ended = ?, overview = ? WHERE id = ?")?;
            for (job, overview) in &changes.jobs {
                sum_up.execute(params![
                    overview.as_ref().map(|_| now.as_second()),
                    overview,
                    signed(*job)
                ])?;
            }
        }
        Ok(all.commit()?)
    }

    /// This is empty once it is no longer kept.
    pub fn payload(&self, id: JobId) -> Result<Vec<u8>, Error> {
        let query = "SELECT bytes FROM payloads WHERE job = ?";
        Ok(self.0.query_row(query, [signed(id)], |row| row.get(0)).optional()?.unwrap_or_default())
    }

    /// Runs a query whose rows are a number and some JSON.
    fn rows<T: DeserializeOwned>(
        &self,
        query: &str,
        values: impl Params,
    ) -> Result<Vec<(i64, T)>, Error> {
        let mut statement = self.0.prepare(query)?;
        let read = |row: &rusqlite::Row<'_>| {
            Ok((row.get(0)?, serde_json::from_str(&row.get::<_, String>(1)?)?))
        };
        statement.query_and_then(values, read)?.collect()
    }

    /// Returns the unfinished jobs and those that they depend on, in the order of their ids. A kill can
    /// come between a job's record and the verdict on its dependencies.
    pub fn backlog(&self) -> Result<Vec<Batch>, Error> {
        let query = "SELECT id, record FROM jobs WHERE ended IS NULL OR id IN (
                SELECT CAST(dependency.value ->> 'on' AS INTEGER)
                FROM jobs, json_each(record, '$.asked.after') AS dependency WHERE ended IS NULL
            ) ORDER BY id";
        let records = self.rows(query, [])?;
        records.into_iter().map(|(_, record)| self.with_tasks(record, 0..=u32::MAX)).collect()
    }

    /// Returns a job that is right about its tasks in this range, and only about those.
    pub fn with_tasks(&self, record: Record, range: RangeInclusive<u32>) -> Result<Batch, Error> {
        let tasks = self.tasks(record.id, range, u32::MAX as usize)?;
        Ok(Batch::new(record, tasks))
    }

    /// Returns the first `most` tasks in a range that have ever started or ended.
    pub fn tasks(
        &self,
        id: JobId,
        range: RangeInclusive<u32>,
        most: usize,
    ) -> Result<BTreeMap<u32, Task>, Error> {
        self.tasks_from("tasks WHERE", id, range, most)
    }

    /// This is the same for those that have failed.
    pub fn failed(
        &self,
        id: JobId,
        range: RangeInclusive<u32>,
        most: usize,
    ) -> Result<BTreeMap<u32, Task>, Error> {
        let from = "tasks INDEXED BY failed_tasks
            WHERE task ->> 'state' IN ('failed', 'timed_out', 'interrupted') AND";
        self.tasks_from(from, id, range, most)
    }

    fn tasks_from(
        &self,
        from: &str,
        id: JobId,
        range: RangeInclusive<u32>,
        most: usize,
    ) -> Result<BTreeMap<u32, Task>, Error> {
        let query = format!(
            "SELECT number, task FROM {from} job = ? AND number BETWEEN ? AND ? ORDER BY number LIMIT ?"
        );
        let rows =
            self.rows(&query, params![signed(id), range.start(), range.end(), most as i64])?;
        Ok(rows.into_iter().map(|(index, task)| (index as u32, task)).collect())
    }

    /// Returns a page of the finished jobs in a range of ids: those of two users, or else everyone's.
    pub fn finished(
        &self,
        ids: RangeInclusive<JobId>,
        users: Option<[Uid; 2]>,
    ) -> Result<Vec<(Record, Overview)>, Error> {
        let query = "SELECT id, '[' || record || ',' || overview || ']' FROM jobs NOT INDEXED
            WHERE id BETWEEN ?1 AND ?2 AND ended NOT NULL AND (?3 IS NULL OR uid IN (?3, ?4))
            ORDER BY id LIMIT ?5";
        let [first, last] =
            [ids.start(), ids.end()].map(|id| i64::try_from(*id).unwrap_or(i64::MAX));
        let values =
            params![first, last, users.map(|it| it[0]), users.map(|it| it[1]), PAGE as i64];
        Ok(self.rows(query, values)?.into_iter().map(|(_, job)| job).collect())
    }

    /// Returns the newest ten.
    pub fn arrays_ended_since(&self, second: i64) -> Result<Vec<(Record, Overview)>, Error> {
        let query = "SELECT id, '[' || record || ',' || overview || ']' FROM jobs
            WHERE ended >= ? AND record ->> '$.asked.array' NOT NULL ORDER BY ended DESC LIMIT 10";
        Ok(self.rows(query, params![second])?.into_iter().map(|(_, job)| job).collect())
    }

    pub fn add_xids(&mut self, xids: &[(Timestamp, Index, u64)]) -> Result<(), Error> {
        let all = self.0.transaction()?;
        for (time, board, code) in xids {
            let values = params![time.as_second(), board.to_string(), signed(*code)];
            all.execute("INSERT OR IGNORE INTO xids VALUES (?, ?, ?)", values)?;
        }
        Ok(all.commit()?)
    }

    /// Returns the codes of the Xids that a task's boards have had during its last try.
    pub fn xids(&self, task: &Task) -> Result<Vec<u64>, Error> {
        let Some(from) = task.started else { return Ok(Vec::new()) };
        let to = task.ended.map_or(i64::MAX, |end| end.as_second() + XID_DELAY);
        let query = "SELECT DISTINCT code FROM xids WHERE time BETWEEN ? AND ?
            AND instr(?, ',' || board || ',') ORDER BY code";
        let values = params![from.as_second(), to, format!(",{},", Index::list(&task.boards))];
        let mut statement = self.0.prepare(query)?;
        let codes = statement.query_map(values, |row| row.get(0).map(i64::cast_unsigned))?;
        Ok(codes.collect::<Result<_, _>>()?)
    }

    /// Drops what is old, and each user's oldest finished jobs past [`MAX_STORED`]. The file shrinks with that.
    pub fn prune(&mut self, kept: Retention) -> Result<(), Error> {
        let old = "SELECT id FROM jobs WHERE ended <= ?";
        let too_much = "SELECT id FROM (
                SELECT id, sum(size) OVER (PARTITION BY uid ORDER BY id DESC) AS total
                FROM jobs WHERE ended NOT NULL
            ) WHERE total > ?";
        let spent = "SELECT id FROM payloads CROSS JOIN jobs ON id = job
            WHERE ended <= ? OR (ended <= ? AND overview ->> '$.task.state' = 'done')";
        let times = [kept.payload, kept.payload_if_done].map(Timestamp::as_second);
        let dropped = self.delete("jobs", old, [kept.record.as_second()])?
            + self.delete("jobs", too_much, [signed(MAX_STORED)])?
            + self.delete("payloads", spent, times)?;
        // A file takes up this setting only by being written anew.
        let shrinks: bool = self.0.pragma_query_value(None, "auto_vacuum", |row| row.get(0))?;
        if !shrinks {
            self.0.execute_batch("PRAGMA auto_vacuum = FULL; VACUUM")?;
        }
        if dropped > 0 || !shrinks {
            self.0.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
        }
        // An Xid stays for as long as any job that was there before it.
        self.0.execute(
            "DELETE FROM xids WHERE time < ifnull(
                 (SELECT unixepoch(record ->> 'since') FROM jobs ORDER BY id LIMIT 1), time + 1)",
            [],
        )?;
        Ok(())
    }

    /// Deletes the rows of the jobs that a query picks, and returns their number.
    fn delete(&mut self, table: &str, query: &str, values: impl Params) -> Result<usize, Error> {
        let ids: Vec<i64> = self
            .0
            .prepare(query)?
            .query_map(values, |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        for some in ids.chunks(DELETED_AT_ONCE) {
            let delete =
                format!("DELETE FROM {table} WHERE rowid IN (SELECT value FROM json_each(?))");
            self.0.execute(&delete, [json(&some)])?;
        }
        Ok(ids.len())
    }
}
