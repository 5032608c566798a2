//! Reading the accounts.

use std::collections::BTreeMap;
use std::path::Path;

use common::Index;
use common::report::{By, Figures, Query, Row};
use common::text::quote;
use jiff::Timestamp;
use jiff::civil::Date;
use rusqlite::{Connection, OpenFlags};

use super::database::{NOBODY, VERSION};
use super::meter::Dates;
use crate::store::sqlite::{self, Error};

/// The sums of the table `usage`, in its order.
type Columns = [f64; 8];

#[derive(Debug, thiserror::Error)]
pub enum PeriodError {
    #[error("{} is not a date such as 2026-03-01", quote(.0))]
    Date(String),
    #[error(transparent)]
    Duration(#[from] common::duration::DurationError),
    #[error("The period ends before it begins")]
    Backwards,
    #[error("The period begins in the future")]
    Future,
}

/// Returns the period, which runs from the start of an hour to the end of one or to now.
pub fn period(query: &Query, dates: &Dates) -> Result<[Timestamp; 2], PeriodError> {
    let moment = |text: &str| match text.trim().parse::<Date>() {
        // The last day that can be written begins after the last moment that can be counted.
        Ok(day) if text.trim().len() == "2026-03-01".len() => Ok(day
            .to_zoned_datetime(dates.zone.clone())
            .map_or(Timestamp::MAX, |it| it.timestamp())),
        _ if text.contains(['-', '/']) => Err(PeriodError::Date(text.into())),
        _ => Ok(dates.before(common::duration::parse(text)?)),
    };
    let (since, until) =
        (moment(&query.since)?, query.until.as_deref().map_or(Ok(dates.wall), moment)?);
    if since > dates.wall {
        return Err(PeriodError::Future);
    }
    if since > until {
        return Err(PeriodError::Backwards);
    }
    let start = |time| Timestamp::from_second(dates.hour_of(time)).unwrap_or(time);
    let end = until.checked_add(jiff::SignedDuration::new(3599, 999_999_999)).map_or(until, start);
    Ok([start(since), end.min(dates.wall)])
}

/// Returns the rows, and their total.
pub fn rows(
    path: &Path,
    [since, until]: [Timestamp; 2],
    by: By,
) -> Result<(Vec<Row>, Figures), Error> {
    let connection = Connection::open_with_flags(
        path,
        OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    // On a full disk the writer may not have brought it up to date.
    let idle = if sqlite::version(&connection, VERSION)? == 1 { "0.0" } else { "idle" };
    let (key, naming) = match by {
        By::User => (
            "uid",
            format!(
                "SELECT coalesce((SELECT name FROM users WHERE uid = ?1), CAST(nullif(?1, {NOBODY}) AS TEXT)), NULL"
            ),
        ),
        By::Board => ("board", "SELECT max(last_index), max(uuid) FROM boards WHERE id = ?".into()),
        By::Day => ("hour", "SELECT max(day), NULL FROM hours WHERE hour = ?".into()),
    };
    // The rows are added up here, because GROUP BY would first sort them all.
    let mut select = connection.prepare(&format!("SELECT {key}, held, used, measured, waiting, unheld, utilization, joules, {idle} FROM usage WHERE hour >= ? AND hour < ?"))?;
    // The present hour has begun even in its first second.
    let mut found = select
        .query([since.as_second(), until.as_second() + i64::from(until.subsec_nanosecond() > 0)])?;
    let mut by_key = BTreeMap::<i64, Columns>::new();
    while let Some(row) = found.next()? {
        for (column, sum) in (1..).zip(by_key.entry(row.get(0)?).or_default()) {
            *sum += row.get::<_, f64>(column)?;
        }
    }

    let (mut naming, mut total) = (connection.prepare(&naming)?, Columns::default());
    let mut by_name = BTreeMap::<(Option<String>, Option<String>), Columns>::new();
    for (key, sums) in by_key {
        let name = naming.query_row([key], |row| Ok((row.get(0)?, row.get(1)?)))?;
        for into in [by_name.entry(name).or_default(), &mut total] {
            into.iter_mut().zip(sums).for_each(|(sum, more)| *sum += more);
        }
    }
    let mut rows: Vec<_> = by_name
        .into_iter()
        .map(|((name, uuid), sums)| Row { name, uuid, figures: figures(sums) })
        .collect();
    match by {
        By::User => rows.sort_by(|a, b| b.figures.held_hours.total_cmp(&a.figures.held_hours)),
        By::Board => {
            rows.sort_by_key(|row| row.name.as_ref().and_then(|it| it.parse::<Index>().ok()))
        }
        By::Day => {}
    }
    rows.sort_by_key(|row| row.name.is_none());
    Ok((rows, figures(total)))
}

fn figures([held, used, measured, waiting, unheld, utilization, joules, idle]: Columns) -> Figures {
    Figures {
        held_hours: held / 3600.0,
        used_hours: used / 3600.0,
        mean_utilization: (measured > 0.0).then(|| utilization / measured),
        energy_kwh: joules / 3.6e6,
        waiting_hours: waiting / 3600.0,
        unheld_hours: unheld / 3600.0,
        idle_hours: idle / 3600.0,
    }
}
