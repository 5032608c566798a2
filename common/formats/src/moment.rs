//! The time at which a booking, a drain or a job starts, as people type it.

use common::duration::{self, DurationError};
use common::text::quote;
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time, Weekday};
use jiff::tz::{AmbiguousOffset, TimeZone};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum MomentError {
    #[error(
        "{} is not a time such as 09:00, \"tomorrow 9:00\", \"mon 9:00\", \"2027-01-05 09:00\", \
         2027-01-05T09:00:00Z or +2h",
        quote(.0)
    )]
    Malformed(String),
    #[error("{} lacks a time of day. Put both in quotes, as in \"tomorrow 9:00\"", quote(.0))]
    NoTimeOfDay(String),
    #[error(transparent)]
    Duration(#[from] DurationError),
    #[error(
        "{} is in the past: on this server it is {now}. A later day needs its name or date",
        quote(text)
    )]
    Past { text: String, now: String },
    #[error("{} does not exist on this server, because the clocks go forward then", quote(.0))]
    Skipped(String),
    #[error(
        "{} is ambiguous, because the clocks go back then. Write \"{earlier}\" or \"{later}\"",
        quote(text)
    )]
    Ambiguous { text: String, earlier: String, later: String },
    #[error(
        "{} ends in a word that is not this server's zone at that time. A day comes first, as in \
         \"tomorrow 9:00\", and RFC 3339 can give any offset",
        quote(.0)
    )]
    OtherZone(String),
}

/// Reads a time that is not past, in whole seconds.
pub fn parse(text: &str, now: Timestamp, zone: &TimeZone) -> Result<Timestamp, MomentError> {
    let (text, malformed) = (text.trim(), || MomentError::Malformed(text.trim().into()));
    let time = if text.eq_ignore_ascii_case("now") {
        now
    } else if let Some(span) = text.strip_prefix('+') {
        now.checked_add(duration::parse(span)?).map_err(|_| malformed())?
    } else if let Ok(time) = text.parse() {
        time
    } else {
        in_zone(text, now, zone)?
    };
    if time.as_second() < now.as_second() {
        return Err(MomentError::Past { text: text.into(), now: show(now, zone) });
    }
    Timestamp::from_second(time.as_second()).map_err(|_| malformed())
}

/// Reads the time before which a job is not to start. As in Slurm, that can also be `now+60`, a day alone, or a time
/// of day that is past, which is then tomorrow's. A date that is past is now.
pub fn parse_begin(text: &str, now: Timestamp, zone: &TimeZone) -> Result<Timestamp, MomentError> {
    let lower = text.trim().to_ascii_lowercase();
    let text = match lower.strip_prefix("now").and_then(|it| it.trim_start().strip_prefix('+')) {
        Some(seconds) if seconds.trim().parse::<u32>().is_ok() => format!("+{seconds}s"),
        Some(span) => format!("+{span}"),
        None => text.into(),
    };
    let read = |text: &str| match parse(text, now, zone) {
        Err(MomentError::Past { .. }) => {
            Ok(parse(&format!("tomorrow {text}"), now, zone).unwrap_or(now))
        }
        outcome => outcome,
    };
    match read(&text) {
        Err(MomentError::NoTimeOfDay(day)) => read(&format!("{day} 0:00")),
        outcome => outcome,
    }
}

/// Returns the server's time zone as it is now. `TimeZone::system` would remember it for minutes.
pub fn zone() -> TimeZone {
    let file = std::fs::read("/etc/localtime").ok().filter(|_| std::env::var_os("TZ").is_none());
    file.and_then(|bytes| TimeZone::tzif("Local", &bytes).ok()).unwrap_or_else(TimeZone::system)
}

/// Writes a time as every sentence has it, such as `2027-01-05 09:00 CET`. `--at` takes that.
pub fn local(time: Timestamp) -> String {
    show(time, &zone())
}

/// This is [`local`] for a time from the JSON.
pub fn in_words(time: &str) -> String {
    time.parse().map_or_else(|_| time.into(), local)
}

fn show(time: Timestamp, zone: &TimeZone) -> String {
    time.to_zoned_datetime(zone.clone()).strftime("%F %R %Z").to_string()
}

/// Reads a time of day, with a day before it and the zone's abbreviation after it, if they are given.
fn in_zone(text: &str, now: Timestamp, zone: &TimeZone) -> Result<Timestamp, MomentError> {
    let malformed = || MomentError::Malformed(text.into());
    let (today, upper) = (zone.to_datetime(now).date(), text.to_ascii_uppercase());
    let mut words: Vec<&str> = upper.split_whitespace().collect();
    if let Some((date, time)) =
        words.first().and_then(|word| word.split_once('T')).filter(|it| it.0.contains('-'))
    {
        words.splice(..1, [date, time]);
    }
    let weekday = words.first().and_then(|word| weekday(word));
    let day = words.first().and_then(|word| match *word {
        _ if weekday.is_some() => today.yesterday().ok()?.nth_weekday(1, weekday?).ok(),
        "TODAY" => Some(today),
        "TOMORROW" => today.tomorrow().ok(),
        word => Date::strptime("%F", word).ok(),
    });
    let words = &words[usize::from(day.is_some())..];
    let (time, abbreviation) = match (time_of_day(&words.concat()), words.split_last()) {
        (Some(time), _) => (time, None),
        (None, Some((last, rest))) => {
            (time_of_day(&rest.concat()).ok_or_else(malformed)?, Some(*last))
        }
        (None, None) if day.is_some() => return Err(MomentError::NoTimeOfDay(text.into())),
        (None, None) => return Err(malformed()),
    };
    let day = match weekday {
        Some(weekday) if day == Some(today) && time < zone.to_datetime(now).time() => {
            today.nth_weekday(1, weekday).map_err(|_| malformed())?
        }
        _ => day.unwrap_or(today),
    };
    let local = zone.to_ambiguous_timestamp(DateTime::from_parts(day, time));
    let (earlier, later) = local.earlier().ok().zip(local.later().ok()).ok_or_else(malformed)?;
    let is_named = |time: &Timestamp| {
        abbreviation
            .is_some_and(|it| zone.to_offset_info(*time).abbreviation().eq_ignore_ascii_case(it))
    };
    match (local.offset(), abbreviation) {
        (AmbiguousOffset::Gap { .. }, _) => Err(MomentError::Skipped(text.into())),
        (_, Some(_)) => {
            [earlier, later].into_iter().find(is_named).ok_or(MomentError::OtherZone(text.into()))
        }
        (AmbiguousOffset::Fold { .. }, None) => Err(MomentError::Ambiguous {
            text: text.into(),
            earlier: show(earlier, zone),
            later: show(later, zone),
        }),
        (_, None) => Ok(earlier),
    }
}

/// Reads at least three letters of a day's name, in capitals.
fn weekday(word: &str) -> Option<Weekday> {
    let is_named = |day: &Weekday| format!("{day:?}").to_ascii_uppercase().starts_with(word);
    Weekday::Monday.cycle_forward().take(7).find(is_named).filter(|_| word.len() >= 3)
}

/// A bare number is no time of day, since it could as well be hours from now.
fn time_of_day(text: &str) -> Option<Time> {
    let names = [("MIDNIGHT", "0:00"), ("NOON", "12:00"), ("FIKA", "15:00"), ("TEATIME", "16:00")];
    let text = names.iter().find(|(name, _)| *name == text).map_or(text, |(_, time)| time);
    ["%H:%M", "%H:%M:%S", "%I:%M%p", "%I%p"]
        .into_iter()
        .find_map(|format| Time::strptime(format, text).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In 2027 this zone's clocks go forward on 28 March, and back on 31 October.
    fn at(now: &str, text: &str) -> Result<String, String> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let time = parse(text, now.parse().unwrap(), &zone);
        time.map(|time| time.to_string()).map_err(|error| error.to_string())
    }

    #[test]
    fn spellings_of_nine_tomorrow() {
        for text in [
            "tomorrow 9:00",
            " Tomorrow  09:00:00 ",
            "tomorrow 9am",
            "tue 9:00",
            "Tuesday 9am",
            "tomorrow 9:00 AM",
            "2027-01-05 09:00",
            "2027-01-05T09:00",
            "2027-01-05 09:00 CET",
            "2027-01-05T08:00:00Z",
            "2027-01-05T10:00:00+02:00",
            "+20h",
        ] {
            assert_eq!(
                at("2027-01-04T12:00:00.7Z", text).as_deref(),
                Ok("2027-01-05T08:00:00Z"),
                "{text}"
            );
        }
        assert_eq!(at("2027-01-04T12:00:00Z", "17:30").as_deref(), Ok("2027-01-04T16:30:00Z"));
        assert_eq!(
            at("2027-01-04T23:30:00Z", "tomorrow 0:15").as_deref(),
            Ok("2027-01-05T23:15:00Z")
        );
    }

    #[test]
    fn todays_name_is_next_week_once_the_time_has_passed() {
        let times = ["mon 14:00", "mon 9:00"].map(|text| at("2027-01-04T12:00:00Z", text).unwrap());
        assert_eq!(times, ["2027-01-04T13:00:00Z", "2027-01-11T08:00:00Z"]);
    }

    #[test]
    fn a_job_begins_at_slurms_times_too() {
        for (text, time) in [
            ("now+60", "04T12:01"),
            ("now + 2hours", "04T14:00"),
            ("16:00", "04T16:00"),
            ("09:00", "05T09:00"),
            ("midnight", "05T00:00"),
            ("tomorrow", "05T00:00"),
            ("2027-01-07", "07T00:00"),
            ("2027-01-07T12:34:00", "07T12:34"),
            ("2020-01-01", "04T12:00"),
        ] {
            let begin = parse_begin(text, "2027-01-04T12:00:00Z".parse().unwrap(), &TimeZone::UTC);
            assert_eq!(begin.unwrap().to_string(), format!("2027-01-{time}:00Z"), "{text}");
        }
    }

    #[test]
    fn a_time_of_day_keeps_its_meaning_across_a_change_of_the_clocks() {
        let eve = "2027-03-27T08:00:00Z";
        assert_eq!(at(eve, "tomorrow 9:00").as_deref(), Ok("2027-03-28T07:00:00Z"));
        assert_eq!(at(eve, "+24h").as_deref(), Ok("2027-03-28T08:00:00Z"));
        assert_eq!(at(eve, "2027-10-31 02:30 CEST").as_deref(), Ok("2027-10-31T00:30:00Z"));
        assert_eq!(at(eve, "2027-10-31 02:30 cet").as_deref(), Ok("2027-10-31T01:30:00Z"));
    }

    #[test]
    fn what_is_past_skipped_ambiguous_or_nonsense_is_refused_by_name() {
        for (text, why) in [
            ("08:59", "is in the past: on this server it is 2027-03-27 09:00 CET"),
            ("2020-01-01T00:00:00Z", "is in the past"),
            ("tomorrow 2:30", "the clocks go forward"),
            ("2027-10-31 02:30", "Write \"2027-10-31 02:30 CEST\" or \"2027-10-31 02:30 CET\""),
            ("2027-07-01 09:00 CET", "not this server's zone"),
            ("tomorrow", "lacks a time of day"),
            ("2027-04-01", "lacks a time of day"),
            ("+2", "lacks a unit"),
        ] {
            let error = at("2027-03-27T08:00:00Z", text).unwrap_err();
            assert!(error.contains(why), "{error}");
        }
        for text in [
            "",
            "9",
            "25:00",
            "2027-02-30 09:00",
            "2h",
            "05/01/2027 09:00",
            "9999-12-31 23:59",
            "T",
        ] {
            assert!(
                at("2027-03-27T08:00:00Z", text).unwrap_err().contains("is not a time"),
                "{text}"
            );
        }
    }
}
