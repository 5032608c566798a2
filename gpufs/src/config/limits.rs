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
    max_time: Option<Word<Bound<Duration>>>,
    /// The key is a user's name or uid.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub user: BTreeMap<String, Section>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub group: BTreeMap<String, GroupSection>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section such as [limits.user.NAME]")]
pub struct Section {
    boards_per_user: Option<Word<Bound<u32>>>,
    max_hold: Option<Word<Bound<Duration>>>,
    max_time: Option<Word<Bound<Duration>>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section such as [limits.group.NAME]")]
pub struct GroupSection {
    boards_per_user: Option<Word<Bound<u32>>>,
    max_hold: Option<Word<Bound<Duration>>>,
    max_time: Option<Word<Bound<Duration>>>,
    total_boards: Option<Word<Bound<u32>>>,
}

impl From<Section> for LimitRule {
    fn from(Section { boards_per_user, max_hold, max_time }: Section) -> Self {
        let [max_hold, max_time] = [max_hold, max_time].map(|word| word.map(|it| it.0));
        LimitRule { boards: boards_per_user.map(|it| it.0), max_hold, max_time }
    }
}

impl From<Limits> for LimitRules {
    fn from(Limits { boards_per_user, max_hold, max_time, user, group }: Limits) -> Self {
        let mut rules = LimitRules {
            everyone: Section { boards_per_user, max_hold, max_time }.into(),
            users: user.into_iter().map(|(name, section)| (name, section.into())).collect(),
            ..LimitRules::default()
        };
        for (name, GroupSection { boards_per_user, max_hold, max_time, total_boards }) in group {
            if let Some(Word(Bound::At(total))) = total_boards {
                rules.totals.insert(name.clone(), total);
            }
            rules.groups.insert(name, Section { boards_per_user, max_hold, max_time }.into());
        }
        rules
    }
}
