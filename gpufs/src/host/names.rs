//! User and group names. A lookup can stall for minutes on LDAP, so each runs on a thread of its
//! own, and callers either take what is known or wait until a deadline.

use std::collections::HashMap;
use std::ffi::CString;
use std::hash::Hash;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use common::Uid;
use common::text::escape;
use ledger::{Directory, Identity, Tick};
use nix::unistd::{Gid, Group, User, getgrouplist};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::clock;

/// How long a caller waits for its groups when an earlier answer could serve.
const FRESH_GROUPS: Duration = Duration::from_millis(50);
const KEEP: Duration = Duration::from_secs(60);
const MAX_AT_ONCE: usize = 64;
const MAX_KEPT: usize = 8192;

/// A user, and the groups that are asked about.
type InGroups = (Uid, Vec<String>);

pub struct Names {
    /// So many times a uid has stood in for a name that was being looked up.
    misses: AtomicU64,
    users: Arc<Lookups<Uid, Option<String>>>,
    gids: Arc<Lookups<String, Option<u32>>>,
    members: Arc<Lookups<InGroups, Answers>>,
    /// An identity is `None` until the user database has answered once.
    identities: Arc<Lookups<InGroups, Option<Identity>>>,
}

impl Default for Names {
    fn default() -> Self {
        Names {
            misses: AtomicU64::new(0),
            // A failed lookup looks like an unknown user, so a name once known is kept.
            users: Lookups::new(|uid, known| {
                if *uid == common::container::UNKNOWN_MAKER {
                    return Some("(container)".into());
                }
                let user = uzers::get_user_by_uid(*uid);
                user.map(|user| escape(user.name().as_bytes())).or(known.flatten())
            }),
            gids: Lookups::new(|group, known| {
                gid_of(group).map_or(known.flatten(), |gid| gid.map(Gid::as_raw))
            }),
            members: Lookups::new(|(uid, groups), known: Option<Answers>| {
                let now = membership(*uid, groups);
                match now {
                    Some(Membership::Member(member)) => Answers { now, last: Some(member) },
                    _ => Answers { now, last: known.and_then(|known| known.last) },
                }
            }),
            identities: Lookups::new(|(uid, groups), known: Option<Option<Identity>>| {
                let (now, known) = (identity(*uid, groups), known.flatten());
                if now.as_ref().is_some_and(|now| now.name.is_some()) { now } else { known.or(now) }
            }),
        }
    }
}

impl Names {
    /// Returns the user's name, and never waits: the uid stands in while the name is unknown.
    pub fn user(&self, uid: Uid) -> String {
        let known = self.users.known(&uid);
        self.misses.fetch_add(known.is_none().into(), Relaxed);
        known.flatten().unwrap_or_else(|| uid.to_string())
    }

    /// Makes something that has users' names in it. If one was not known yet, it waits for that until the
    /// deadline, and makes it again.
    pub fn with_all<T>(&self, deadline: Tick, mut make: impl FnMut() -> T) -> T {
        let (misses, first) = (self.misses.load(Relaxed), make());
        if self.misses.load(Relaxed) == misses {
            return first;
        }
        let is_sought =
            |all: &mut Entries<_, _>| all.values().any(|it| it.running && it.answer.is_none());
        let left = deadline.since(clock::now());
        self.users.answered.wait_while_for(&mut self.users.entries.lock(), is_sought, left);
        make()
    }

    /// Returns whether the user database has said that there is no such account. This never waits.
    pub fn lacks_user(&self, uid: Uid) -> bool {
        self.users.known(&uid) == Some(None)
    }

    /// Waits for a name that has never been looked up, so that what follows can show it.
    pub fn prepare(&self, uid: Uid, deadline: Tick) {
        if self.users.known(&uid).is_none() {
            self.users.fresh(&uid, deadline);
        }
    }

    /// Waits like [`prepare`](Self::prepare), but only one caller ever waits for a lookup that stalls.
    pub fn prepare_once(&self, uid: Uid, deadline: Tick) {
        let new = !self.users.entries.lock().contains_key(&uid);
        if new {
            self.users.fresh(&uid, deadline);
        }
    }

    pub fn learn(&self, uid: Uid, name: &str) {
        let name = common::text::shorten(&escape(name), 256);
        self.users.entries.lock().entry(uid).or_default().answer = Some((clock::now(), Some(name)));
    }

    /// Returns the group's id if it is known. This never waits.
    pub fn gid(&self, group: &str) -> Option<u32> {
        self.gids.known(&group.to_owned()).flatten()
    }

    /// Starts looking up the groups that a configuration names.
    pub fn prepare_groups<'a>(&self, groups: impl Iterator<Item = (&'static str, &'a String)>) {
        for (_, group) in groups {
            self.gid(group);
        }
    }

    /// Asks the user database whether there is such an account. No answer by the deadline is a no.
    pub fn exists(&self, uid: Uid, deadline: Tick) -> bool {
        self.users.known(&uid).flatten().or_else(|| self.users.fresh(&uid, deadline)?).is_some()
    }

    /// Asks the user database now. Returns `None` if it fails, or has not answered by the deadline.
    pub fn membership(&self, uid: Uid, groups: &[String], deadline: Tick) -> Option<Membership> {
        self.members.fresh(&(uid, groups.to_vec()), deadline)?.now
    }

    /// Returns the user's identity if it is known. This never waits.
    pub fn identity(&self, uid: Uid, groups: Vec<String>) -> Option<Identity> {
        self.identities.known(&(uid, groups)).flatten()
    }

    /// Asks the user database again, and waits only briefly if an earlier answer could serve.
    pub fn prepare_identity(&self, uid: Uid, groups: Vec<String>, deadline: Tick) {
        let key = (uid, groups);
        let known = self
            .identities
            .entries
            .lock()
            .get(&key)
            .is_some_and(|entry| matches!(entry.answer, Some((_, Some(_)))));
        self.identities
            .fresh(&key, if known { deadline.min(clock::now() + FRESH_GROUPS) } else { deadline });
    }

    /// Returns whether a user who is logging in is in any of these groups. If the user database fails,
    /// its last yes or no serves, however old. Without one, the answer is `None`.
    pub fn is_member(&self, uid: Uid, groups: &[String], deadline: Tick) -> Option<bool> {
        let key = (uid, groups.to_vec());
        let earlier = self.members.entries.lock().get(&key).and_then(|entry| entry.answer?.1.last);
        let deadline = earlier.map_or(deadline, |_| deadline.min(clock::now() + FRESH_GROUPS));
        // Someone who is logging in exists, so "no such user" is the database's failure too, and so may
        // "no such group" be. Taken for a no, either would leave the login untouched.
        match self.membership(uid, groups, deadline) {
            Some(Membership::Member(is_member)) => Some(is_member),
            _ => earlier,
        }
    }
}

impl Directory for Names {
    fn user(&self, uid: Uid) -> String {
        Names::user(self, uid)
    }

    fn lacks_group(&self, group: &str) -> bool {
        self.gids.known(&group.to_owned()) == Some(None)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Membership {
    Member(bool),
    NoSuchUser,
    /// None of the groups exists, as a directory that is down also says.
    NoSuchGroup,
}

#[derive(Clone, Copy)]
struct Answers {
    now: Option<Membership>,
    last: Option<bool>,
}

/// Asks the user database on this thread. Unlike uzers, nix tells a failure from an unknown name.
pub fn gid_of(group: &str) -> nix::Result<Option<Gid>> {
    Ok(Group::from_name(group)?.map(|group| group.gid))
}

fn gids_of(user: &User) -> Option<Vec<Gid>> {
    getgrouplist(&CString::new(user.name.as_str()).ok()?, user.gid).ok()
}

fn membership(uid: Uid, groups: &[String]) -> Option<Membership> {
    let Some(user) = User::from_uid(uid.into()).ok()? else { return Some(Membership::NoSuchUser) };
    let gids = gids_of(&user)?;
    let wanted: Vec<_> = groups.iter().map(|group| gid_of(group)).collect();
    if wanted.iter().all(|gid| *gid == Ok(None)) {
        return Some(Membership::NoSuchGroup);
    }
    let member = wanted.iter().flatten().flatten().any(|gid| gids.contains(gid));
    (member || wanted.iter().all(Result::is_ok)).then_some(Membership::Member(member))
}

fn identity(uid: Uid, groups: &[String]) -> Option<Identity> {
    let Some(user) = User::from_uid(uid.into()).ok()? else { return Some(Identity::default()) };
    let gids = if groups.is_empty() { Vec::new() } else { gids_of(&user)? };
    let mut identity = Identity { name: Some(user.name), groups: Vec::new() };
    for group in groups {
        if gid_of(group).ok()?.is_some_and(|gid| gids.contains(&gid)) {
            identity.groups.push(group.clone());
        }
    }
    Some(identity)
}

struct Entry<V> {
    /// The last answer, with the time at which it was asked for.
    answer: Option<(Tick, V)>,
    running: bool,
}

impl<V> Default for Entry<V> {
    fn default() -> Self {
        Entry { answer: None, running: false }
    }
}

type Entries<K, V> = HashMap<K, Entry<V>>;

struct Lookups<K, V> {
    /// This function makes a lookup, and is given the last answer too.
    look_up: fn(&K, Option<V>) -> V,
    entries: Mutex<Entries<K, V>>,
    answered: Condvar,
}

impl<K: Clone + Eq + Hash + Send + 'static, V: Clone + Send + 'static> Lookups<K, V> {
    fn new(look_up: fn(&K, Option<V>) -> V) -> Arc<Self> {
        Arc::new(Lookups { look_up, entries: Mutex::default(), answered: Condvar::new() })
    }

    /// Returns the last answer. If that is old or missing, a new one is sought for next time.
    fn known(self: &Arc<Self>, key: &K) -> Option<V> {
        let mut entries = self.entries.lock();
        let answer = entries.get(key).and_then(|entry| entry.answer.clone());
        if answer.as_ref().is_none_or(|(asked, _)| clock::now().since(*asked) > KEEP) {
            self.start(&mut entries, key);
        }
        answer.map(|(_, value)| value)
    }

    /// Returns an answer that was sought after this call began, or `None` at the deadline.
    fn fresh(self: &Arc<Self>, key: &K, deadline: Tick) -> Option<V> {
        let called = clock::now();
        let mut entries = self.entries.lock();
        loop {
            match entries.get(key).and_then(|entry| entry.answer.as_ref()) {
                Some((asked, value)) if *asked >= called => return Some(value.clone()),
                _ => self.start(&mut entries, key),
            }
            if self.answered.wait_for(&mut entries, deadline.since(clock::now())).timed_out() {
                return None;
            }
        }
    }

    fn start(self: &Arc<Self>, entries: &mut MutexGuard<'_, Entries<K, V>>, key: &K) {
        // Each running lookup holds one reference.
        if Arc::strong_count(self) > MAX_AT_ONCE {
            return;
        }
        if entries.len() >= MAX_KEPT {
            entries.retain(|_, entry| entry.running);
        }
        let entry = entries.entry(key.clone()).or_default();
        if entry.running {
            return;
        }
        let (this, key, last) = (Arc::clone(self), key.clone(), entry.answer.clone());
        let run = move || {
            let answer = (clock::now(), (this.look_up)(&key, last.map(|(_, value)| value)));
            this.entries.lock().insert(key, Entry { answer: Some(answer), running: false });
            this.answered.notify_all();
        };
        entry.running = thread::Builder::new().name("lookup".into()).spawn(run).is_ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn within(seconds: f64) -> Tick {
        clock::now() + Duration::from_secs_f64(seconds)
    }

    #[test]
    fn a_stalled_lookup_holds_up_only_those_who_need_it() {
        let lookups = Lookups::new(|key: &u32, _| {
            if *key == 1 {
                thread::sleep(Duration::MAX);
            }
            key * 10
        });
        assert_eq!(lookups.known(&1), None);
        assert_eq!(lookups.fresh(&1, within(0.02)), None);
        assert_eq!(lookups.fresh(&2, within(60.0)), Some(20));
        assert_eq!(lookups.known(&2), Some(20));
    }

    #[test]
    fn a_uid_without_a_name_is_shown_as_a_number() {
        let names = Names::default();
        for (uid, shown) in [(0, "root"), (3_999_999, "3999999")] {
            names.prepare(uid, within(60.0));
            assert_eq!(names.user(uid), shown);
        }
    }
}
