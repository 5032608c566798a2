//! Sizes of memory as people type them.

use crate::text::quote;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SizeError {
    #[error("{} is not a size such as 20G or 512M", quote(.0))]
    Malformed(String),
    #[error("{} lacks a unit: write {number}G or {number}M", quote(text))]
    NoUnit { text: String, number: String },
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
