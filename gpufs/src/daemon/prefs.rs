//! Users' own preferences.

use common::Uid;
use common::protocol::Prefs;
use common::text::quote;

use super::Daemon;
use crate::refusal::Refusal;

impl Daemon {
    /// Changes what is given, and returns them all. An empty address is none.
    pub fn prefs(
        &'static self,
        uid: Uid,
        login: Option<bool>,
        email: Option<String>,
    ) -> Result<Prefs, Refusal> {
        if let Some(bad) = email.as_ref().filter(|email| !email.is_empty() && !is_address(email)) {
            return Err(Refusal::BadValue(format!(
                "{} is not an address such as name@example.org",
                quote(bad)
            )));
        }
        let _in_order = self.blocking.lock();
        let mut all = self.read(|view| view.machine.prefs.clone());
        let old = all.get(&uid).cloned().unwrap_or_default();
        let email = email.map_or(old.email.clone(), |email| (!email.is_empty()).then_some(email));
        let new = Prefs { login: login.unwrap_or(old.login), email };
        if new != old {
            all.insert(uid, new.clone());
            self.store.save_prefs(&all).map_err(|error| Refusal::trouble("store them", error))?;
            self.update(|core, _| {
                core.machine.prefs = all;
                core.stamps.mark();
            });
        }
        Ok(new)
    }
}

/// One plain address, which can be nothing else to a mail program: no option, list, pipe or header.
fn is_address(text: &str) -> bool {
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
