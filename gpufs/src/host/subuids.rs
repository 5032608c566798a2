//! Subordinate uids, which a user's rootless containers run under. They are that user's.

use std::ops::Range;
use std::sync::{LazyLock, mpsc};
use std::time::Duration;
use std::{fs, thread};

use common::Uid;
use ledger::Tick;
use nix::unistd::User;
use parking_lot::{Mutex, RwLock};

use super::names::Names;
use super::{clock, procfs};

/// A caller waits this long for the user database.
const LOOKUP_TIMEOUT: Duration = Duration::from_millis(200);
/// An owner who could not be looked up is tried again this often.
const RETRY_PERIOD: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Entry {
    uids: Range<u64>,
    name: String,
    /// This is `None` until the name has been looked up.
    owner: Option<Uid>,
}

/// The entries are in the order of their first uids.
static ENTRIES: RwLock<Vec<Entry>> = RwLock::new(Vec::new());
/// This is the text that they come from, and when their owners were last looked up.
static LOADED: Mutex<Option<(String, Tick)>> = Mutex::new(None);
static ACCOUNTS: LazyLock<Names> = LazyLock::new(Names::default);

pub fn reload() {
    let text = String::from_utf8_lossy(&fs::read("/etc/subuid").unwrap_or_default()).into_owned();
    let (mut loaded, now) = (LOADED.lock(), clock::now());
    let lacks_owner = || ENTRIES.read().iter().any(|entry| entry.owner.is_none());
    match &*loaded {
        Some((known, at))
            if *known == text && !(now.since(*at) > RETRY_PERIOD && lacks_owner()) =>
        {
            return;
        }
        Some((known, _)) if *known == text => {}
        _ => replace(parse(&text)),
    }
    *loaded = Some((text, now));
    let (running, done) = mpsc::channel::<()>();
    let look_up = move || {
        look_up_owners();
        drop(running);
    };
    if lacks_owner() && thread::Builder::new().name("lookup".into()).spawn(look_up).is_ok() {
        let _ = done.recv_timeout(LOOKUP_TIMEOUT);
    }
}

/// A range that is still there keeps its owner, so that adding a user takes nothing from the others.
fn replace(mut new: Vec<Entry>) {
    let mut entries = ENTRIES.write();
    for entry in new.iter_mut().filter(|it| it.owner.is_none()) {
        let known = find(&entries, entry.uids.start).filter(|it| it.name == entry.name);
        entry.owner = known.and_then(|it| it.owner);
    }
    *entries = new;
}

fn look_up_owners() {
    let unknown = Vec::from_iter(
        ENTRIES.read().iter().filter(|it| it.owner.is_none()).map(|it| it.name.clone()),
    );
    for name in unknown {
        let Ok(Some(user)) = User::from_name(&name) else { continue };
        let mut entries = ENTRIES.write();
        entries
            .iter_mut()
            .filter(|it| it.name == name)
            .for_each(|it| it.owner = Some(user.uid.as_raw()));
    }
}

fn find(entries: &[Entry], uid: u64) -> Option<&Entry> {
    let before = entries[..entries.partition_point(|entry| entry.uids.start <= uid)].last();
    before.filter(|entry| entry.uids.contains(&uid))
}

/// Root's ranges are for containers of anyone's, and must not have root's rights or root's lack of a quota.
fn owner_of(uid: Uid) -> Option<Uid> {
    find(&ENTRIES.read(), uid.into())?.owner.filter(|owner| *owner != 0)
}

/// Returns the uid under whose quotas this one is counted: its owner's, or else the first of its range.
pub fn counted_as(uid: Uid) -> Uid {
    let first = || Some(find(&ENTRIES.read(), uid.into())?.uids.start as Uid);
    owner_of(uid).or_else(first).unwrap_or(uid)
}

pub fn is_subordinate(uid: Uid) -> bool {
    find(&ENTRIES.read(), uid.into()).is_some()
}

/// Returns the user of a process that has this uid. A directory's real accounts often lie in the ranges
/// too, and are themselves. This waits a moment for the first lookup of each subordinate uid.
pub fn user_of(pid: u32, uid: Uid) -> Uid {
    let is_no_account = |_: &Uid| {
        ACCOUNTS.prepare_once(uid, clock::now() + LOOKUP_TIMEOUT);
        // A directory that is down knows none of its users, but they have logged in under their own uids.
        ACCOUNTS.lacks_user(uid) && procfs::login_uid(pid) != Some(uid)
    };
    owner_of(uid).filter(is_no_account).unwrap_or(uid)
}

/// Returns whether a process that has this uid is that user's.
pub fn is_users(pid: u32, uid: Uid, user: Uid) -> bool {
    uid == user || (owner_of(uid) == Some(user) && user_of(pid, uid) == user)
}

pub fn ranges_of(owner: Uid) -> Vec<Range<u64>> {
    let entries = ENTRIES.read();
    entries
        .iter()
        .filter(|it| owner != 0 && it.owner == Some(owner))
        .map(|it| it.uids.clone())
        .collect()
}

fn parse(text: &str) -> Vec<Entry> {
    let entry = |line: &str| {
        let mut fields = line.split(':').map(str::trim);
        let name = fields.next().filter(|name| !name.starts_with('#'))?;
        let mut number = || fields.next()?.parse::<Uid>().ok().map(u64::from);
        let (first, count) = (number()?, number()?);
        let uids = first..(first + count).min(Uid::MAX.into());
        // Root has no quota, so no range may be counted as root.
        (first > 0).then(|| Entry { uids, name: name.into(), owner: name.parse().ok() })
    };
    let mut entries: Vec<_> = text.lines().filter_map(entry).collect();
    entries.sort_by_key(|entry| entry.uids.start);
    entries
}
