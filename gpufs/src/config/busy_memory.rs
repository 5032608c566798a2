//! `boards.busy_memory`.

use common::text::quote;
use serde::de::{Deserializer, Error as _};
use serde::{Deserialize, Serialize, Serializer};

use super::values::scalar;

/// How much memory that no process explains makes a board busy.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum BusyMemory {
    Percent(f64),
    Mebibytes(u64),
    Never,
}

impl Default for BusyMemory {
    fn default() -> Self {
        BusyMemory::Percent(5.0)
    }
}

impl BusyMemory {
    /// Both are in MiB.
    pub fn is_reached(self, used: u64, total: u64) -> bool {
        match self {
            BusyMemory::Percent(percent) => {
                total > 0 && used as f64 * 100.0 >= total as f64 * percent
            }
            BusyMemory::Mebibytes(least) => used >= least,
            BusyMemory::Never => false,
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let percent = text.strip_suffix('%').and_then(|number| number.trim_end().parse().ok());
        match (percent, common::size::parse_mib(text)) {
            _ if text.eq_ignore_ascii_case("none") => Ok(BusyMemory::Never),
            (Some(0.0), _) | (_, Ok(0)) => {
                Err("every board would be busy; to go by processes alone, write \"none\"".into())
            }
            (Some(percent @ 0.0..=100.0), _) => Ok(BusyMemory::Percent(percent)),
            (_, Ok(size)) => Ok(BusyMemory::Mebibytes(size)),
            _ => Err(format!(
                "{} is not a share such as 5%, a size such as 2G, or \"none\"",
                quote(text)
            )),
        }
    }
}

impl<'de> Deserialize<'de> for BusyMemory {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        BusyMemory::parse(&scalar(input)?).map_err(D::Error::custom)
    }
}

impl Serialize for BusyMemory {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match self {
            BusyMemory::Percent(percent) => output.collect_str(&format_args!("{percent}%")),
            BusyMemory::Mebibytes(size) => output.collect_str(&format_args!("{size}M")),
            BusyMemory::Never => output.serialize_str("none"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_read_as_people_type_it_or_refused_by_name() {
        assert_eq!(BusyMemory::parse("7.5 %"), Ok(BusyMemory::Percent(7.5)));
        assert_eq!(BusyMemory::parse("2 GiB"), Ok(BusyMemory::Mebibytes(2048)));
        assert_eq!(BusyMemory::parse("None"), Ok(BusyMemory::Never));
        for text in ["5", "101%", "-1%", "nan%", "5,5%", "%", ""] {
            assert!(BusyMemory::parse(text).unwrap_err().contains("is not a share"), "{text}");
        }
        for text in ["0%", "0G"] {
            assert!(BusyMemory::parse(text).unwrap_err().contains("every board"), "{text}");
        }
    }
}
