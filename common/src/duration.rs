//! Durations as people type and read them.

use std::time::Duration;

use crate::text::quote;

const DAY: f64 = 86_400.0;
const LONGEST: f64 = 3650.0 * DAY;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("{} is not a duration such as 90s, 15m, 1h30m or 2d", quote(.0))]
    Malformed(String),
    #[error("{} lacks a unit: write {number}s, {number}m or {number}h", quote(text))]
    NoUnit { text: String, number: String },
    #[error("{0} could begin with hours or with minutes: write {0}:00 or 0:{0}")]
    Ambiguous(String),
    #[error("{} is longer than ten years", quote(.0))]
    TooLong(String),
}

/// Rewrites Slurm's `2:00:00`, `1-12`, `1-12:30` and `1-12:30:00` with units.
fn with_units(text: &str) -> Result<Option<String>, DurationError> {
    let (days, clock) = text.split_once('-').unzip();
    let parts = Vec::from_iter(days.into_iter().chain(clock.unwrap_or(text).split(':')));
    let units = match (days, parts.len()) {
        _ if !parts.iter().all(|it| !it.is_empty() && it.bytes().all(|b| b.is_ascii_digit())) => {
            return Ok(None);
        }
        (Some(_), 2..=4) => "dhms",
        (None, 3) => "hms",
        (None, 2) => return Err(DurationError::Ambiguous(text.into())),
        _ => return Ok(None),
    };
    Ok(Some(parts.iter().zip(units.chars()).map(|(part, unit)| format!("{part}{unit}")).collect()))
}

/// Reads `500ms`, `90m`, `1h30m`, `1.5h`, `2 Hours`, `1:30:00` and the like. A bare number other than 0 is
/// refused: it is seconds to `sleep` and minutes to Slurm.
pub fn parse(text: &str) -> Result<Duration, DurationError> {
    let lower = with_units(text.trim())?.unwrap_or_else(|| text.trim().to_ascii_lowercase());
    if lower == "0" {
        return Ok(Duration::ZERO);
    }
    let malformed = || DurationError::Malformed(text.into());
    let mut rest = lower.as_str();
    let mut seconds = 0.0;
    loop {
        let (number, after) = take(rest, |c| c.is_ascii_digit() || c == '.');
        let (unit, after) = take(after, |c| c.is_ascii_alphabetic());
        let count: f64 = number.parse().map_err(|_| malformed())?;
        let each = match unit {
            "" if after.is_empty() => {
                return Err(DurationError::NoUnit { text: text.into(), number: number.into() });
            }
            "ms" | "msec" | "millisecond" | "milliseconds" => 0.001,
            "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
            "d" | "day" | "days" => DAY,
            "w" | "week" | "weeks" => 7.0 * DAY,
            _ => return Err(malformed()),
        };
        seconds += count * each;
        rest = after;
        if rest.is_empty() {
            break;
        }
    }
    if seconds > LONGEST {
        return Err(DurationError::TooLong(text.into()));
    }
    Ok(Duration::from_millis((seconds * 1000.0).round() as u64))
}

/// Splits off the leading characters that `wanted` accepts, and the spaces after them.
fn take(text: &str, wanted: impl Fn(char) -> bool) -> (&str, &str) {
    let (head, tail) = text.split_at(text.find(|c| !wanted(c)).unwrap_or(text.len()));
    (head, tail.trim_start())
}

/// Is like [`brief`] for a sentence, which needs no second unit of zero: `1h`, `3h05m`.
pub fn in_sentence(seconds: u64) -> String {
    brief(seconds).trim_end_matches("00m").trim_end_matches("00h").into()
}

/// Formats a duration in its largest unit or two: `45s`, `12m`, `3h05m`, `2d04h`.
pub fn brief(seconds: u64) -> String {
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{minutes}m"),
        3600..86_400 => format!("{hours}h{:02}m", minutes % 60),
        _ => format!("{days}d{:02}h", hours % 24),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_ninety_minutes() {
        for text in
            ["90m", "1h30m", "1.5h", " 1 Hour 30 MIN ", "5400s", "5400000ms", "1:30:00", "0-1:30"]
        {
            assert_eq!(parse(text), Ok(Duration::from_secs(5400)), "{text}");
        }
    }

    #[test]
    fn a_bare_number_is_refused_by_name() {
        assert_eq!(
            parse("15").unwrap_err().to_string(),
            "\"15\" lacks a unit: write 15s, 15m or 15h"
        );
        assert!(parse("1h30").unwrap_err().to_string().contains("lacks a unit"));
        assert!(parse("1:30").unwrap_err().to_string().ends_with("write 1:30:00 or 0:1:30"));
        assert_eq!(parse("0"), Ok(Duration::ZERO));
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "h", "-1h", "1,5h", "1.2.3s", "2 fortnights", "1e9d", "99999d", "٣h"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn brief_keeps_the_largest_units() {
        assert_eq!([59, 60, 3900, 187_200].map(brief), ["59s", "1m", "1h05m", "2d04h"]);
    }
}
