//! The `[limits]` section, and which of its limits are whose.

use std::collections::BTreeMap;
use std::time::Duration;

use common::{Uid, text};
use serde::de::{Deserializer, Error as _};
use serde::{Deserialize, Serialize, Serializer};

use super::values::{scalar, show_duration};
use crate::ledger::Limits;
use crate::names::Identity;

const NONE: &str = "none";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [limits] section")]
pub struct LimitRules {
    boards_per_user: Option<Bound<u32>>,
    max_hold: Option<Bound<Duration>>,
    /// By name or by uid.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub user: BTreeMap<String, Rule>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub group: BTreeMap<String, Rule>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section such as [limits.user.NAME]")]
pub struct Rule {
    boards_per_user: Option<Bound<u32>>,
    max_hold: Option<Bound<Duration>>,
}

/// From the strictest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Bound<T> {
    At(T),
    Lifted,
}

fn limit<T>(bound: Option<Bound<T>>) -> Option<T> {
    if let Bound::At(most) = bound? { Some(most) } else { None }
}

impl LimitRules {
    /// Whether it matters who is asking.
    pub fn are_personal(&self) -> bool {
        !self.user.is_empty() || !self.group.is_empty()
    }

    /// For each limit: the user's own, or else the highest of their groups', or else everyone's.
    pub fn of(&self, uid: Uid, identity: &Identity) -> Limits {
        let named = identity.name.as_ref().and_then(|name| self.user.get(name));
        let own = named.or_else(|| self.user.get(&uid.to_string())).cloned().unwrap_or_default();
        let groups = || identity.groups.iter().filter_map(|group| self.group.get(group));
        let boards = own.boards_per_user.or(groups().filter_map(|rule| rule.boards_per_user).max());
        let max_hold = own.max_hold.or(groups().filter_map(|rule| rule.max_hold).max());
        // A directory that is down says of everyone that there is no such user.
        let otherwise = match identity.name {
            Some(_) => Limits {
                boards: limit(self.boards_per_user),
                max_hold: limit(self.max_hold),
                guessed: false,
            },
            None => self.of_stranger(),
        };
        Limits {
            boards: boards.map_or(otherwise.boards, |_| limit(boards)),
            max_hold: max_hold.map_or(otherwise.max_hold, |_| limit(max_hold)),
            guessed: otherwise.guessed && boards.is_none(),
        }
    }

    /// For a user of whom the user database has yet to tell. They get no more boards than anyone
    /// might, and no hold of theirs is ended on a guess.
    pub fn of_stranger(&self) -> Limits {
        let rules = || self.user.values().chain(self.group.values());
        let boards = rules().filter_map(|rule| rule.boards_per_user).chain(self.boards_per_user);
        let same_for_all = rules().all(|rule| rule.max_hold.is_none());
        Limits {
            boards: limit(boards.min()),
            max_hold: limit(self.max_hold).filter(|_| same_for_all),
            guessed: self.are_personal(),
        }
    }
}

fn bound<'de, T, D: Deserializer<'de>>(
    input: D,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Bound<T>, D::Error> {
    match scalar(input)? {
        text if text.eq_ignore_ascii_case(NONE) => Ok(Bound::Lifted),
        text => parse(&text).map(Bound::At).map_err(D::Error::custom),
    }
}

impl<'de> Deserialize<'de> for Bound<u32> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        bound(input, |text| {
            text.parse()
                .map_err(|_| format!("{} is neither a count nor \"{NONE}\"", text::quote(text)))
        })
    }
}

impl<'de> Deserialize<'de> for Bound<Duration> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        bound(input, |text| match common::duration::parse(text)? {
            Duration::ZERO => Err(format!("no hold could last; for no limit, write \"{NONE}\"")),
            span => Ok(span),
        })
    }
}

impl Serialize for Bound<u32> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        if let Bound::At(count) = self { count.serialize(output) } else { NONE.serialize(output) }
    }
}

impl Serialize for Bound<Duration> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        if let Bound::At(span) = self {
            show_duration(span, output)
        } else {
            NONE.serialize(output)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: &str = r#"
        boards_per_user = 2
        max_hold = "1h"
        user.alice = { boards_per_user = 1 }
        user.1001 = { max_hold = "none" }
        group.students = { boards_per_user = 0, max_hold = "30m" }
        group.staff = { boards_per_user = 4 }
        group.faculty = { boards_per_user = "none", max_hold = "2h" }"#;

    #[test]
    fn a_users_own_limit_beats_a_groups_and_of_groups_the_highest_counts() {
        let rules: LimitRules = toml::from_str(RULES).unwrap();
        for (uid, name, groups, boards, minutes) in [
            (1002, "carol", &[][..], Some(2), Some(60)),
            (1002, "carol", &["students"], Some(0), Some(30)),
            (1002, "carol", &["students", "staff"], Some(4), Some(30)),
            (1002, "carol", &["students", "faculty", "staff"], None, Some(120)),
            (1000, "alice", &["faculty"], Some(1), Some(120)),
            (1001, "bob", &["students"], Some(0), None),
        ] {
            let groups = groups.iter().map(|group| group.to_string()).collect();
            let limits = rules.of(uid, &Identity { name: Some(name.into()), groups });
            let max_hold = limits.max_hold.map(|span| span.as_secs() / 60);
            assert_eq!((limits.boards, max_hold), (boards, minutes), "{name}");
        }
        assert_eq!(rules.of(1002, &Identity::default()), rules.of_stranger());
        assert_eq!(rules.of_stranger(), Limits { boards: Some(0), max_hold: None, guessed: true });
    }
}
