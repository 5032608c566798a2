//! The configuration's `[limits]`, and which of them are whose.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use common::Uid;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct LimitRules {
    pub everyone: LimitRule,
    /// The key is a user's name or uid.
    pub users: BTreeMap<String, LimitRule>,
    pub groups: BTreeMap<String, LimitRule>,
    /// The members of each of these groups may have this many boards together. `groups` names it too.
    pub totals: BTreeMap<String, u32>,
}

/// A limit that is `None` is left to a more general rule.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct LimitRule {
    pub boards: Option<Bound<u32>>,
    pub max_hold: Option<Bound<Duration>>,
    pub max_time: Option<Bound<Duration>>,
}

/// Bounds are ordered from the strictest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bound<T> {
    At(T),
    Lifted,
}

/// What the user database says of a user.
#[derive(Debug, Clone, Default)]
pub struct Identity {
    /// This is `None` if the database knows no such user.
    pub name: Option<String>,
    /// The user is in these, of the groups that the rules name.
    pub groups: Vec<String>,
}

/// The limits that apply to one user.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct UserLimits {
    pub boards: Option<u32>,
    pub max_hold: Option<Duration>,
    pub max_time: Option<Duration>,
    /// These limits stand in until it is known who the user is.
    pub guessed: bool,
}

/// The limits of the users whom the ledger is dealing with.
#[derive(Debug, Clone, Default)]
pub(crate) struct LimitTable {
    pub known: BTreeMap<Uid, UserLimits>,
    pub strangers: UserLimits,
    /// These are the known members of each group that has a total.
    pub members: BTreeMap<String, BTreeSet<Uid>>,
}

impl LimitTable {
    pub fn of(&self, user: Uid) -> UserLimits {
        self.known.get(&user).copied().unwrap_or(self.strangers)
    }

    /// Returns whether the user database has answered about the user, if that matters.
    pub fn is_known(&self, user: Uid, rules: &LimitRules) -> bool {
        !rules.are_personal() || self.known.contains_key(&user)
    }
}

fn limit<T>(bound: Option<Bound<T>>) -> Option<T> {
    if let Bound::At(most) = bound? { Some(most) } else { None }
}

impl LimitRules {
    /// Returns whether it matters who is asking.
    pub fn are_personal(&self) -> bool {
        !self.users.is_empty() || !self.groups.is_empty()
    }

    /// Each limit is the user's own, or else the highest of their groups', or else everyone's.
    pub fn of(&self, uid: Uid, identity: &Identity) -> UserLimits {
        let named = identity.name.as_ref().and_then(|name| self.users.get(name));
        let own = named.or_else(|| self.users.get(&uid.to_string())).copied().unwrap_or_default();
        let groups = || identity.groups.iter().filter_map(|group| self.groups.get(group));
        let boards = own.boards.or(groups().filter_map(|rule| rule.boards).max());
        let max_hold = own.max_hold.or(groups().filter_map(|rule| rule.max_hold).max());
        let max_time = own.max_time.or(groups().filter_map(|rule| rule.max_time).max());
        // A directory that is down says of everyone that there is no such user.
        let otherwise = match identity.name {
            Some(_) => UserLimits {
                boards: limit(self.everyone.boards),
                max_hold: limit(self.everyone.max_hold),
                max_time: limit(self.everyone.max_time),
                guessed: false,
            },
            None => self.of_stranger(),
        };
        UserLimits {
            boards: boards.map_or(otherwise.boards, |_| limit(boards)),
            max_hold: max_hold.map_or(otherwise.max_hold, |_| limit(max_hold)),
            max_time: max_time.map_or(otherwise.max_time, |_| limit(max_time)),
            guessed: otherwise.guessed && boards.is_none(),
        }
    }

    /// Returns the limits of a user of whom the user database has yet to tell. Such a user gets no
    /// more boards than anyone might, and no hold or job of theirs is ended on a guess.
    pub(crate) fn of_stranger(&self) -> UserLimits {
        let personal = || self.users.values().chain(self.groups.values());
        let boards = personal().filter_map(|rule| rule.boards).chain(self.everyone.boards);
        let totals = self.totals.values().map(|total| Bound::At(*total));
        let if_same_for_all = |pick: fn(&LimitRule) -> Option<Bound<Duration>>| {
            limit(pick(&self.everyone)).filter(|_| personal().all(|rule| pick(rule).is_none()))
        };
        UserLimits {
            boards: limit(boards.chain(totals).min()),
            max_hold: if_same_for_all(|rule| rule.max_hold),
            max_time: if_same_for_all(|rule| rule.max_time),
            guessed: self.are_personal(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Bound::{At, Lifted};
    use super::*;

    #[test]
    fn a_users_own_limit_beats_a_groups_and_of_groups_the_highest_counts() {
        let minutes = |count: u64| Some(At(Duration::from_secs(count * 60)));
        let rule = |name: &str, boards, max_hold| {
            (name.to_owned(), LimitRule { boards, max_hold, max_time: max_hold })
        };
        let rules = LimitRules {
            everyone: LimitRule {
                boards: Some(At(2)),
                max_hold: minutes(60),
                max_time: minutes(60),
            },
            totals: BTreeMap::new(),
            users: [rule("alice", Some(At(1)), None), rule("1001", None, Some(Lifted))].into(),
            groups: BTreeMap::from([
                rule("students", Some(At(0)), minutes(30)),
                rule("staff", Some(At(4)), None),
                rule("faculty", Some(Lifted), minutes(120)),
            ]),
        };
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
            assert_eq!(limits.max_time, limits.max_hold);
        }
        let strictest =
            UserLimits { boards: Some(0), max_hold: None, max_time: None, guessed: true };
        assert_eq!([rules.of(1002, &Identity::default()), rules.of_stranger()], [strictest; 2]);
    }
}
