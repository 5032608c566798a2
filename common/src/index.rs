//! The index by which a board is shown, which is also the name of its directory.

use std::fmt;
use std::str::FromStr;

use serde::de::{self, Deserializer, Visitor};
use serde::{Deserialize, Serialize, Serializer};

/// `1` for a board, by its index in `nvidia-smi`, and `1/mig/2` for a MIG instance of it. In JSON
/// the first is a number and the second a string.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Index {
    pub board: u32,
    pub instance: Option<u32>,
}

impl Index {
    /// Returns the index of the whole board: this one, or the one that this instance is a part of.
    pub fn whole(self) -> Index {
        self.board.into()
    }

    pub fn is_instance(self) -> bool {
        self.instance.is_some()
    }

    /// Joins the indexes with commas.
    pub fn list(indexes: &[Index]) -> String {
        indexes.iter().map(Index::to_string).collect::<Vec<_>>().join(",")
    }
}

impl From<u32> for Index {
    fn from(board: u32) -> Self {
        Index { board, instance: None }
    }
}

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.instance {
            None => self.board.fmt(f),
            Some(instance) => f.pad(&format!("{}/mig/{instance}", self.board)),
        }
    }
}

/// Parsing also takes `1:2`, as NVIDIA's container tools write an instance.
impl FromStr for Index {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once("/mig/").or(text.split_once(':')) {
            Some((board, it)) => Ok(Index { board: board.parse()?, instance: Some(it.parse()?) }),
            None => text.parse().map(|board: u32| board.into()),
        }
    }
}

impl Serialize for Index {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        if self.is_instance() { output.collect_str(self) } else { output.serialize_u32(self.board) }
    }
}

impl<'de> Deserialize<'de> for Index {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Either;

        impl Visitor<'_> for Either {
            type Value = Index;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an index, such as 1 or \"1/mig/2\"")
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Index, E> {
                u32::try_from(number).map(Index::from).map_err(E::custom)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Index, E> {
                text.parse().map_err(E::custom)
            }
        }
        input.deserialize_any(Either)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_sorts_after_its_board_and_is_a_string_in_json() {
        let mut indexes = ["2", "1:10", "1/mig/2", "1"].map(|text| text.parse::<Index>().unwrap());
        indexes.sort();
        let json = serde_json::to_string(&indexes).unwrap();
        assert_eq!(json, r#"[1,"1/mig/2","1/mig/10",2]"#);
        assert_eq!(serde_json::from_str::<Vec<Index>>(&json).unwrap(), indexes);
        assert!(
            ["", "1/2", "1:", "1/mig/", "-1"].iter().all(|text| text.parse::<Index>().is_err())
        );
    }
}
