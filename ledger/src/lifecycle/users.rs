//! What the ledger knows of users: their preferences, their limits, and whether their logins are served.

use std::collections::{BTreeMap, BTreeSet};

use common::Uid;
use common::protocol::{Prefs, PrefsChange};

use crate::ledger::Ledger;
use crate::model::*;

/// Whether a user's logins get a board.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LoginRule {
    Served,
    /// They do if the user is in one of these groups.
    ServedInGroups(Vec<String>),
    /// They get no board, and see none.
    Cpu,
    /// They are left alone, for this reason.
    Untouched(Exemption),
}

impl Ledger {
    pub fn login_rule(&self, user: Uid) -> LoginRule {
        let prefs = self.prefs_of(user);
        if prefs.cpu {
            LoginRule::Cpu
        } else if !prefs.login {
            LoginRule::Untouched(Exemption::Off)
        } else if user < self.policy.min_login_uid {
            LoginRule::Untouched(Exemption::System)
        } else if self.policy.login_groups.is_empty() {
            LoginRule::Served
        } else {
            LoginRule::ServedInGroups(self.policy.login_groups.clone())
        }
    }

    /// Works out these users' limits. Everyone else is a stranger until the next call.
    pub fn set_identities(&mut self, identities: impl IntoIterator<Item = (Uid, Identity)>) {
        let (rules, table) = (&self.policy.limits, &mut self.limits);
        let earlier = std::mem::take(&mut table.known);
        table.members.clear();
        for (user, identity) in identities {
            let limits = rules.of(user, &identity);
            self.outbox.replan |= earlier.get(&user) != Some(&limits) && self.queue.count(user) > 0;
            table.known.insert(user, limits);
            for group in identity.groups.into_iter().filter(|it| rules.totals.contains_key(it)) {
                table.members.entry(group).or_default().insert(user);
            }
        }
    }

    /// Returns each of the user's groups that has a total, with that total and its members.
    pub(crate) fn totals_of(
        &self,
        user: Uid,
    ) -> impl Iterator<Item = (&String, u32, &BTreeSet<Uid>)> {
        let groups = self.limits.members.iter().filter(move |(_, members)| members.contains(&user));
        groups.map(|(group, members)| (group, self.policy.limits.totals[group], members))
    }

    pub fn prefs_of(&self, user: Uid) -> Prefs {
        self.prefs.get(&user).cloned().unwrap_or_default()
    }

    /// Returns everyone's preferences as they would be with these of the user's changed, unless that
    /// changes nothing. An empty address is none. Preferences outlast a reboot: store them, and then
    /// call [`change_prefs`](Self::change_prefs).
    pub fn propose_prefs(
        &self,
        user: Uid,
        PrefsChange { login, cpu, email, notify }: PrefsChange,
    ) -> Result<Option<BTreeMap<Uid, Prefs>>, Refusal> {
        let old = self.prefs_of(user);
        let email = match email {
            None => old.email.clone(),
            Some(text) if text.is_empty() => None,
            Some(text) if is_address(&text) => Some(text),
            Some(text) => return Err(Refusal::NotAnAddress { text }),
        };
        let notify = notify.or(old.notify.clone()).filter(|program| !program.is_empty());
        let is_path =
            |it: &String| it.starts_with('/') && it.len() < 4096 && !it.contains(char::is_control);
        if !notify.as_ref().is_none_or(is_path) {
            return Err(Refusal::Invalid(Invalid::NoProgram));
        }
        let (login, cpu) = login.map_or((old.login, old.cpu), |login| (login, cpu && !login));
        let new = Prefs { login, cpu, email, notify };
        Ok((new != old).then(|| {
            without_defaults(self.prefs.clone().into_iter().chain([(user, new)]).collect())
        }))
    }

    /// Takes up the preferences that were proposed for this user.
    pub fn change_prefs(&mut self, prefs: BTreeMap<Uid, Prefs>, user: Uid, by: Uid) {
        let before = self.prefs_of(user);
        self.set_prefs(prefs);
        let after = self.prefs_of(user);
        let login = Some(after.login_word()).filter(|word| *word != before.login_word());
        let (email, notify) = (before.email != after.email, before.notify != after.notify);
        self.outbox.announce(Some(user), Event::Prefs { login, email, notify, by });
    }

    pub fn set_prefs(&mut self, prefs: BTreeMap<Uid, Prefs>) {
        self.prefs = without_defaults(prefs);
        let unwilling = self.boardless.0.keys().filter(|id| !self.prefs_of(id.user).login);
        for id in unwilling.copied().collect::<Vec<_>>() {
            self.boardless.remove(id, &mut self.outbox);
        }
    }
}

fn without_defaults(mut prefs: BTreeMap<Uid, Prefs>) -> BTreeMap<Uid, Prefs> {
    prefs.retain(|_, own| *own != Prefs::default());
    prefs
}

/// Returns whether this is one plain address, which a mail program can take for nothing else: no
/// option, list, pipe or header.
pub(crate) fn is_address(text: &str) -> bool {
    let part = |part: &str, also: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || also.contains(c))
    };
    text.len() <= 254
        && text.split_once('@').is_some_and(|(name, host)| part(name, "._+-='") && part(host, ".-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_plain_address_is_an_address() {
        assert!(is_address("o'neil+gpu@mail.example.org") && is_address("a@localhost"));
        for text in
            ["alice", "@x", "a@", "-oQ@x", "a@x,b@y", "a@x\nBcc: b@y", "|cat@x", "A <a@x>", "a@b@c"]
        {
            assert!(!is_address(text), "{text}");
        }
    }
}
