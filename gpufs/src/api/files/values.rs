//! Written values, read as people type them. An error says what would have been right.

use std::time::Duration;

use common::size::{self, SizeError};
use common::status::{ClockRange, Clocks};
use common::text::{self, quote};
use ledger::Size;

use crate::driver::wire::Change;

/// One write may have this many bytes.
pub const MAX_WRITE: usize = 4 << 10;

/// Why a written value is refused. Where a variant has a string, it is what was written.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ValueError {
    #[error("A write may be 4 KiB at most")]
    TooLong,
    #[error("The value is not text")]
    NotText,
    #[error("{} is more than one line; write one value at a time", quote(.0))]
    ManyLines(String),
    #[error("{} is neither 1 nor 0", quote(.0))]
    Switch(String),
    #[error("{} is not a process id", quote(.0))]
    Pid(String),
    #[error(transparent)]
    Duration(#[from] common::duration::DurationError),
    #[error("A hold cannot be for no time; write 0 to release")]
    NoTime,
    #[error("{} is not one of 1, 0, pid, pid 1234, for 2h, hog, share 8G and force", quote(.0))]
    LockWord(String),
    #[error(transparent)]
    Size(#[from] SizeError),
    #[error("{} is not a count of boards, such as 1", quote(.0))]
    Count(String),
    #[error("{} is neither default nor memory,graphics in MHz, as in supported_clocks", quote(.0))]
    AppClocks(String),
    #[error("The minimum comes first, as in {min},{max}")]
    Reversed { min: u32, max: u32 },
    #[error("{} is neither default nor min,max in MHz, such as 900,1200", quote(.0))]
    LockedClocks(String),
    #[error("{} is neither default nor a number of watts, such as 250", quote(.0))]
    Watts(String),
}

impl From<ValueError> for ledger::Refusal {
    fn from(error: ValueError) -> Self {
        ledger::Refusal::bad_value(error)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum LockWord {
    Terminal,
    /// The hold ends with this process. `None` means the writer itself.
    Process(Option<u32>),
    For(Duration),
    Hog,
    Release,
    Force,
}

/// Returns one line in lower case, with single spaces. The other parsers take only this.
pub fn normalize(bytes: &[u8]) -> Result<String, ValueError> {
    if bytes.len() > MAX_WRITE {
        return Err(ValueError::TooLong);
    }
    let text = formats::input::decode(bytes).map_err(|_| ValueError::NotText)?;
    // C programs often write a string's terminator too.
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\0');
    if text.contains('\n') {
        return Err(ValueError::ManyLines(text.into()));
    }
    Ok(text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase())
}

pub fn switch(text: &str) -> Result<bool, ValueError> {
    text::switch(text).ok_or_else(|| ValueError::Switch(text.into()))
}

/// Reads a write to `lock`. `share 8G` may be followed by any word that takes a hold, as in `share 8G for 2h`.
pub fn sized_lock(text: &str) -> Result<(Size, LockWord), ValueError> {
    let Some(rest) = text.strip_prefix("share").filter(|it| it.is_empty() || it.starts_with(' '))
    else {
        return Ok((Size::Whole, lock(text)?));
    };
    let (size, word) = match [" for ", " pid", " hog"].iter().filter_map(|it| rest.find(it)).min() {
        Some(at) => (&rest[..at], lock(&rest[at + 1..])?),
        None => (rest, LockWord::Terminal),
    };
    Ok((Size::Mebibytes(size::parse_share(size.trim())?), word))
}

fn lock(text: &str) -> Result<LockWord, ValueError> {
    if let Ok(on) = switch(text) {
        return Ok(if on { LockWord::Terminal } else { LockWord::Release });
    }
    match text.split_once(' ').unwrap_or((text, "")) {
        ("hog", "") => Ok(LockWord::Hog),
        ("force", "") => Ok(LockWord::Force),
        ("pid", "") => Ok(LockWord::Process(None)),
        ("pid", pid) => match positive(pid) {
            Some(pid) => Ok(LockWord::Process(Some(pid))),
            None => Err(ValueError::Pid(pid.into())),
        },
        ("for", span) => match common::duration::parse(span)? {
            Duration::ZERO => Err(ValueError::NoTime),
            span => Ok(LockWord::For(span)),
        },
        _ => Err(ValueError::LockWord(text.into())),
    }
}

pub fn count(text: &str) -> Result<u32, ValueError> {
    positive(text).ok_or_else(|| ValueError::Count(text.into()))
}

pub fn app_clocks(text: &str) -> Result<Change, ValueError> {
    match megahertz(text).as_deref() {
        Some(&[memory, graphics]) => Ok(Change::AppClocks(Some(Clocks { memory, graphics }))),
        _ if text == "default" => Ok(Change::AppClocks(None)),
        _ => Err(ValueError::AppClocks(text.into())),
    }
}

pub fn locked_clocks(text: &str) -> Result<Change, ValueError> {
    let range = |min, max| Ok(Change::LockedClocks(Some(ClockRange { min, max })));
    match megahertz(text).as_deref() {
        Some(&[min, max]) if min <= max => range(min, max),
        Some(&[max, min]) => Err(ValueError::Reversed { min, max }),
        Some(&[clock]) => range(clock, clock),
        _ if text == "default" => Ok(Change::LockedClocks(None)),
        _ => Err(ValueError::LockedClocks(text.into())),
    }
}

pub fn power_limit(text: &str) -> Result<Change, ValueError> {
    if text == "default" {
        return Ok(Change::PowerLimit(None));
    }
    let number = ["watts", "watt", "w"].iter().find_map(|unit| text.strip_suffix(unit));
    let number = number.unwrap_or(text).trim_end();
    let plain = number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    match number.parse::<f64>() {
        Ok(watts) if plain && watts < 1e6 => {
            Ok(Change::PowerLimit(Some((watts * 1000.0).round() as u32)))
        }
        _ => Err(ValueError::Watts(text.into())),
    }
}

fn positive(text: &str) -> Option<u32> {
    text.parse().ok().filter(|number| *number > 0)
}

/// Reads numbers between commas or spaces, each with or without its unit.
fn megahertz(text: &str) -> Option<Vec<u32>> {
    let bare = text.replace("mhz", " ");
    match bare.contains(',') {
        true => bare.split(',').map(|number| positive(number.trim())).collect(),
        false => bare.split_whitespace().map(positive).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read<T>(parse: fn(&str) -> Result<T, ValueError>, typed: &str) -> Result<T, ValueError> {
        parse(&normalize(typed.as_bytes())?)
    }

    #[test]
    fn lock_words_as_typed() {
        for typed in ["1", "1\n", " 1 \r\n", "\u{feff}1", "ON", "True\n", "yes", "1\0"] {
            assert_eq!(read(lock, typed), Ok(LockWord::Terminal), "{typed:?}");
        }
        assert_eq!(read(lock, "Off"), Ok(LockWord::Release));
        assert_eq!(read(lock, "PID\t 12\n"), Ok(LockWord::Process(Some(12))));
        assert_eq!(read(lock, "For 1 H"), Ok(LockWord::For(Duration::from_secs(3600))));
        for typed in ["", "2", "pid 0", "pid -1", "pid x", "for", "for 2", "for 0", "hog 1", "1\n0"]
        {
            assert!(read(lock, typed).is_err(), "{typed:?}");
        }
    }

    #[test]
    fn shares_as_typed() {
        let eight = Size::Mebibytes(8192);
        for typed in ["share 8G", "Share  8 GiB\r\n", "SHARE 8192m"] {
            assert_eq!(read(sized_lock, typed), Ok((eight, LockWord::Terminal)), "{typed:?}");
        }
        assert_eq!(read(sized_lock, "share 8 GB pid 7"), Ok((eight, LockWord::Process(Some(7)))));
        assert_eq!(read(sized_lock, "share 8G hog"), Ok((eight, LockWord::Hog)));
        assert_eq!(read(sized_lock, "hog"), Ok((Size::Whole, LockWord::Hog)));
        for typed in [
            "share",
            "share 8",
            "share 0G",
            "share 8G 0",
            "share 8G force",
            "share for 2h",
            "shares 8G",
        ] {
            assert!(read(sized_lock, typed).is_err(), "{typed:?}");
        }
    }

    #[test]
    fn clocks_as_typed() {
        let pair = Ok(Change::AppClocks(Some(Clocks { memory: 3505, graphics: 1002 })));
        for typed in ["3505,1002", "3505 MHz, 1002 MHz\r\n", "3505mhz,1002MHZ", "3505 1002"] {
            assert_eq!(read(app_clocks, typed), pair, "{typed:?}");
        }
        assert_eq!(read(app_clocks, "Default\n"), Ok(Change::AppClocks(None)));
        for typed in ["3505", "3505,", "3,505,1,002", "3.5 GHz, 1 GHz", "3505,-1", "35 05,1002"] {
            assert!(read(app_clocks, typed).is_err(), "{typed:?}");
        }
        assert!(read(locked_clocks, "1200,900").unwrap_err().to_string().contains("900,1200"));
        assert_eq!(read(locked_clocks, "900"), read(locked_clocks, "900,900"));
    }

    #[test]
    fn watts_as_typed() {
        for typed in ["200.5", "200.50 W", "200.5watts"] {
            assert_eq!(
                read(power_limit, typed),
                Ok(Change::PowerLimit(Some(200_500))),
                "{typed:?}"
            );
        }
        for typed in ["200,5", "nan", "inf", "-1", "2e2", "200 mW", "9999999999"] {
            assert!(read(power_limit, typed).is_err(), "{typed:?}");
        }
    }

    #[test]
    fn the_limit_on_a_write_is_exact() {
        assert_eq!(read(switch, &format!("{:<4096}", 1)), Ok(true));
        assert!(read(switch, &format!("{:<4097}", 1)).unwrap_err().to_string().contains("4 KiB"));
    }
}
