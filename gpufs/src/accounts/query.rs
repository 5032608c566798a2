//! Reading the accounts.

use std::path::Path;

use common::Index;
use common::report::{By, Figures, Query, Row};
use common::text::quote;
use jiff::Timestamp;
use jiff::civil::Date;
use rusqlite::{Connection, OpenFlags};

use super::database::{self, Error, NOBODY};
use super::meter::Dates;

/// From the start of an hour, to the end of one or to now.
pub fn period(query: &Query, dates: &Dates) -> Result<[Timestamp; 2], String> {
    let moment = |text: &str| match text
        .trim()
        .parse::<Date>()
        .and_then(|day| day.to_zoned_datetime(dates.zone.clone()))
    {
        Ok(midnight) if text.trim().len() == "2026-03-01".len() => Ok(midnight.timestamp()),
        _ if text.contains(['-', '/']) => {
            Err(format!("{} is not a date such as 2026-03-01", quote(text)))
        }
        _ => common::duration::parse(text).map(|ago| dates.before(ago)),
    };
    let (since, until) =
        (moment(&query.since)?, query.until.as_deref().map_or(Ok(dates.wall), moment)?);
    if since > until {
        return Err("The period ends before it begins".into());
    }
    let start = |time| Timestamp::from_second(dates.hour_of(time)).unwrap_or(time);
    let end = until.checked_add(jiff::SignedDuration::new(3599, 999_999_999)).map_or(until, start);
    Ok([start(since), end.min(dates.wall)])
}

/// With their total.
pub fn rows(
    path: &Path,
    [since, until]: [Timestamp; 2],
    by: By,
) -> Result<(Vec<Row>, Figures), Error> {
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    database::version(&connection)?;
    let (key, name) = match by {
        By::User => (
            "uid",
            format!(
                "coalesce((SELECT name FROM users WHERE uid = k), CAST(nullif(k, {NOBODY}) AS TEXT)), NULL"
            ),
        ),
        By::Board => (
            "board",
            "(SELECT last_index FROM boards WHERE id = k), (SELECT uuid FROM boards WHERE id = k)"
                .into(),
        ),
        By::Day => ("day", "k, NULL".into()),
    };
    let tables = if by == By::Day { "hours CROSS JOIN usage USING (hour)" } else { "usage" };
    let mut select = connection.prepare(&format!(
        "SELECT {name}, sums.* FROM (
            SELECT {key} AS k, total(held), total(used), total(measured), total(waiting), total(unheld), total(utilization), total(joules)
            FROM {tables} WHERE hour >= ? AND hour < ? GROUP BY k) AS sums"
    ))?;
    // The present hour has begun even in its first second.
    let end = until.as_second() + i64::from(until.subsec_nanosecond() > 0);
    let mut total = [0.0; 7];
    let read = |row: &rusqlite::Row<'_>| {
        let mut sums = [0.0; 7];
        for (at, sum) in sums.iter_mut().enumerate() {
            *sum = row.get(3 + at)?;
            total[at] += *sum;
        }
        Ok(Row { name: row.get(0)?, uuid: row.get(1)?, figures: figures(sums) })
    };
    let mut rows =
        select.query_map([since.as_second(), end], read)?.collect::<Result<Vec<_>, _>>()?;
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

fn figures([held, used, measured, waiting, unheld, utilization, joules]: [f64; 7]) -> Figures {
    Figures {
        held_hours: held / 3600.0,
        used_hours: used / 3600.0,
        mean_utilization: (measured > 0.0).then(|| utilization / measured),
        energy_kwh: joules / 3.6e6,
        waiting_hours: waiting / 3600.0,
        unheld_hours: unheld / 3600.0,
    }
}
