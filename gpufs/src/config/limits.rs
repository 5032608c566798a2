//! The `[limits]` section as it is written. The ledger's `LimitRules` say which limits are whose.

use std::collections::BTreeMap;
use std::time::Duration;

use ledger::{Bound, LimitRule, LimitRules};
use serde::{Deserialize, Serialize};

use super::words::Word;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [limits] section")]
pub struct Limits {
    boards_per_user: Option<Word<Bound<u32>>>,
    max_hold: Option<Word<Bound<Duration>>>,
    /// The key is a user's name or uid.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub user: BTreeMap<String, Section>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub group: BTreeMap<String, Section>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section such as [limits.user.NAME]")]
pub struct Section {
    boards_per_user: Option<Word<Bound<u32>>>,
    max_hold: Option<Word<Bound<Duration>>>,
}

impl From<Section> for LimitRule {
    fn from(Section { boards_per_user, max_hold }: Section) -> Self {
        LimitRule { boards: boards_per_user.map(|it| it.0), max_hold: max_hold.map(|it| it.0) }
    }
}

impl From<Limits> for LimitRules {
    fn from(Limits { boards_per_user, max_hold, user, group }: Limits) -> Self {
        let rules = |sections: BTreeMap<String, Section>| {
            sections.into_iter().map(|(name, section)| (name, section.into())).collect()
        };
        let everyone = Section { boards_per_user, max_hold }.into();
        LimitRules { everyone, users: rules(user), groups: rules(group) }
    }
}
