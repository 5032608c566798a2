//! Sizes of memory as people type and read them.

use crate::text::quote;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SizeError {
    #[error("{} is not a size such as 20G or 512M", quote(.0))]
    Malformed(String),
    #[error("{} lacks a unit: write {number}G or {number}M", quote(text))]
    NoUnit { text: String, number: String },
    #[error("a share cannot be of no memory")]
    Nothing,
    #[error("{} is more than any board has", quote(.0))]
    Huge(String),
}

/// Reads `20G`, `20GiB`, `20 gb`, `1.5T`, `512M` as MiB. All units are binary, as on a board's box.
pub fn parse_mib(text: &str) -> Result<u64, SizeError> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower
        .split_at(lower.find(|c: char| c != '.' && !c.is_ascii_digit()).unwrap_or(lower.len()));
    let malformed = || SizeError::Malformed(text.into());
    let count: f64 = number.parse().map_err(|_| malformed())?;
    let each = match unit.trim_start() {
        "" => return Err(SizeError::NoUnit { text: text.into(), number: number.into() }),
        "m" | "mb" | "mi" | "mib" => 1.0,
        "g" | "gb" | "gi" | "gib" => 1024.0,
        "t" | "tb" | "ti" | "tib" => 1024.0 * 1024.0,
        _ => return Err(malformed()),
    };
    Ok((count * each).ceil() as u64)
}

/// No share is larger than this many MiB, which is 1024T.
pub const MAX_SHARE: u64 = 1 << 30;

/// Reads the size of a share, as MiB.
pub fn parse_share(text: &str) -> Result<u64, SizeError> {
    match if text.trim() == "0" { 0 } else { parse_mib(text)? } {
        0 => Err(SizeError::Nothing),
        size @ 1..=MAX_SHARE => Ok(size),
        _ => Err(SizeError::Huge(text.into())),
    }
}

/// Writes MiB so that they read back the same: `8G`, `1.5G`, `700M`.
pub fn exact(size: u64) -> String {
    match size {
        1024.. if size.is_multiple_of(256) => format!("{}G", size as f64 / 1024.0),
        _ => format!("{size}M"),
    }
}

/// Writes MiB rounded down to a tenth of a GiB, so that asking for that much is not asking for more.
pub fn at_most(size: u64) -> String {
    rounded(size, f64::floor)
}

pub fn at_least(size: u64) -> String {
    rounded(size, f64::ceil)
}

fn rounded(size: u64, round: fn(f64) -> f64) -> String {
    match size {
        1024.. => format!("{}G", round(size as f64 * 10.0 / 1024.0) / 10.0),
        _ => format!("{size}M"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_twenty_gibibytes() {
        for text in ["20G", "20GiB", "20 gb", " 20.0g ", "20480MiB", "20480 M"] {
            assert_eq!(parse_mib(text), Ok(20480), "{text}");
        }
    }

    #[test]
    fn what_is_written_reads_back_as_promised() {
        assert_eq!([8192, 1536, 700, 8193].map(exact), ["8G", "1.5G", "700M", "8193M"]);
        for size in (1..90_000).step_by(7) {
            let [exact, less, more] =
                [exact, at_most, at_least].map(|it| parse_mib(&it(size)).unwrap());
            assert!(exact == size && less <= size && size <= more && more - less <= 103, "{size}");
        }
        assert_eq!(parse_share("0G"), Err(SizeError::Nothing));
        assert!(parse_share("99999999999999999999T").is_err());
    }

    #[test]
    fn a_bare_number_is_refused_by_name() {
        assert_eq!(
            parse_mib("20").unwrap_err().to_string(),
            "\"20\" lacks a unit: write 20G or 20M"
        );
        for text in ["", "G", "-1G", "1,5G", "20 gallons", "2e1G"] {
            assert!(parse_mib(text).is_err(), "{text}");
        }
    }
}
