//! The ledger's own kinds of value, as they are written in the configuration.

use std::time::Duration;

use common::duration::DurationError;
use common::size::{self, SizeError};
use common::text::quote;
use ledger::{BoardName, Bound, BusyMemory, Size};
use serde::de::{Deserializer, Error as _};
use serde::{Deserialize, Serialize, Serializer};

use super::values::{scalar, show_duration};

const NONE: &str = "none";
const NEVER: &str = "never";

/// A value that is written as a string, or as a number without its quotes.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Word<T>(pub T);

pub trait Spelled: Sized {
    fn parse(text: &str) -> Result<Self, WordError>;
    fn write<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error>;
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum WordError {
    #[error("{} is neither an index nor a UUID (GPU-…)", quote(.0))]
    Board(String),
    #[error("{} is not a percentage such as 5%, a size such as 2G, or \"{NONE}\"", quote(.0))]
    Memory(String),
    #[error("every board would be busy; to go by processes alone, write \"{NONE}\"")]
    NoMemory,
    #[error("{} is neither a count nor \"{NONE}\"", quote(.0))]
    Count(String),
    #[error(transparent)]
    Duration(#[from] DurationError),
    #[error("no hold could last; for no limit, write \"{NONE}\"")]
    NoTime,
    #[error("it cannot be no time; to turn it off, write \"{NEVER}\"")]
    AtOnce,
    #[error("{0}; for a whole board, write \"{NONE}\"")]
    Share(#[from] SizeError),
}

impl<'de, T: Spelled> Deserialize<'de> for Word<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        T::parse(&scalar(input)?).map(Word).map_err(D::Error::custom)
    }
}

impl<T: Spelled> Serialize for Word<T> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        self.0.write(output)
    }
}

impl Spelled for BoardName {
    fn parse(text: &str) -> Result<Self, WordError> {
        if ["GPU-", "MIG-"].iter().any(|start| text.to_ascii_uppercase().starts_with(start)) {
            return Ok(BoardName::Uuid(text.into()));
        }
        text.parse().map(BoardName::Index).map_err(|_| WordError::Board(text.into()))
    }

    fn write<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match self {
            BoardName::Index(index) => index.serialize(output),
            BoardName::Uuid(uuid) => uuid.serialize(output),
        }
    }
}

impl Spelled for BusyMemory {
    fn parse(text: &str) -> Result<Self, WordError> {
        let percent = text.strip_suffix('%').and_then(|number| number.trim_end().parse().ok());
        match (percent, size::parse_mib(text)) {
            _ if text.eq_ignore_ascii_case(NONE) => Ok(BusyMemory::Never),
            (Some(0.0), _) | (_, Ok(0)) => Err(WordError::NoMemory),
            (Some(percent @ 0.0..=100.0), _) => Ok(BusyMemory::Percent(percent)),
            (_, Ok(size)) => Ok(BusyMemory::Mebibytes(size)),
            _ => Err(WordError::Memory(text.into())),
        }
    }

    fn write<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match self {
            BusyMemory::Percent(percent) => output.collect_str(&format_args!("{percent}%")),
            BusyMemory::Mebibytes(size) => output.collect_str(&format_args!("{size}M")),
            BusyMemory::Never => output.serialize_str(NONE),
        }
    }
}

impl<T: Spelled> Spelled for Bound<T> {
    fn parse(text: &str) -> Result<Self, WordError> {
        if text.eq_ignore_ascii_case(NONE) {
            Ok(Bound::Lifted)
        } else {
            T::parse(text).map(Bound::At)
        }
    }

    fn write<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        if let Bound::At(most) = self { most.write(output) } else { output.serialize_str(NONE) }
    }
}

/// This is what a login gets of its board.
impl Spelled for Size {
    fn parse(text: &str) -> Result<Self, WordError> {
        let share = (!text.eq_ignore_ascii_case(NONE)).then(|| size::parse_share(text));
        Ok(Size::of(share.transpose()?))
    }

    fn write<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(&self.share().map_or(NONE.into(), size::exact))
    }
}

/// This is a limit on boards.
impl Spelled for u32 {
    fn parse(text: &str) -> Result<Self, WordError> {
        text.parse().map_err(|_| WordError::Count(text.into()))
    }

    fn write<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_u32(*self)
    }
}

/// This is a limit on how long a hold may last.
impl Spelled for Duration {
    fn parse(text: &str) -> Result<Self, WordError> {
        Some(common::duration::parse(text)?).filter(|span| !span.is_zero()).ok_or(WordError::NoTime)
    }

    fn write<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        show_duration(self, output)
    }
}

/// A time after which something happens, unless it never does.
#[derive(Debug, Clone, PartialEq)]
pub struct OrNever(pub Option<Duration>);

impl Spelled for OrNever {
    fn parse(text: &str) -> Result<Self, WordError> {
        let is_never = [NEVER, NONE].iter().any(|word| text.eq_ignore_ascii_case(word));
        let span = (!is_never).then(|| common::duration::parse(text)).transpose()?;
        if span == Some(Duration::ZERO) { Err(WordError::AtOnce) } else { Ok(OrNever(span)) }
    }

    fn write<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        if let Some(span) = &self.0 {
            show_duration(span, output)
        } else {
            output.serialize_str(NEVER)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_memory_is_read_as_people_type_it_or_refused_by_name() {
        assert_eq!(BusyMemory::parse("7.5 %"), Ok(BusyMemory::Percent(7.5)));
        assert_eq!(BusyMemory::parse("2 GiB"), Ok(BusyMemory::Mebibytes(2048)));
        assert_eq!(BusyMemory::parse("None"), Ok(BusyMemory::Never));
        for text in ["5", "101%", "-1%", "nan%", "5,5%", "%", ""] {
            assert_eq!(BusyMemory::parse(text), Err(WordError::Memory(text.into())));
        }
        for text in ["0%", "0G"] {
            assert_eq!(BusyMemory::parse(text), Err(WordError::NoMemory));
        }
    }
}
