//! Having the driver hold each user to their shares, where it can.
//!
//! A user's limit on a board is set on their slice. A login's own scope would not do: the user's logins
//! have one share between them, and the kernel lets no cgroup that has processes hand down a controller.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{fs, io, thread};

use common::Uid;
use ledger::{SharesInUse, Tick, Uuid};

use super::Engine;
use super::diagnostics::Subject;
use super::pending::Limiter;
use super::transaction::Transaction;
use crate::driver::wire::{Limit, LimitOutcome, Order};
use crate::host::cgroup;
use crate::host::clock;

/// Shares also shrink without an event, and processes come and go.
const REVIEW_PERIOD: Duration = Duration::from_secs(1);
/// A limit is read back this often, since a reload of the driver drops it.
const CHECK_PERIOD: Duration = Duration::from_secs(10);
const UNSUPPORTED_CHECK_PERIOD: Duration = Duration::from_secs(300);
/// This folder of the runtime directory has a link to each cgroup that may have a limit, named by the board
/// and the user. By that the next daemon lifts what this one could not.
const RECORDS: &str = "limits";

impl Limiter {
    fn start(&mut self, engine: &'static Engine) {
        let (poke, pokes) = mpsc::sync_channel(1);
        match thread::Builder::new().name("limits".into()).spawn(move || keep(engine, &pokes)) {
            Ok(_) => self.poke = Some(poke),
            Err(error) => log::error!("cannot start a thread for the limits on memory: {error}"),
        }
    }
}

impl Transaction {
    pub(super) fn review_memory_limits(&mut self) {
        let engine = self.engine;
        match &self.pending.limiter.poke {
            Some(poke) => drop(poke.try_send(())),
            None if self.ledger.has_shared_board() => self.pending.limiter.start(engine),
            None => {}
        }
    }
}

/// Takes up the limits that an earlier daemon has left.
pub fn resume(engine: &'static Engine) {
    let has_records = !recorded(engine).is_empty();
    let limiter = &mut engine.core.lock().pending.limiter;
    if has_records && limiter.poke.is_none() {
        limiter.start(engine);
    }
}

/// One user's limit on one board.
struct Entry {
    /// This is what the driver was last asked for, and when.
    asked: Limit,
    asked_at: Tick,
    outcome: Option<LimitOutcome>,
}

type Entries = BTreeMap<(Uuid, Uid), Entry>;

fn record_of(engine: &Engine, (uuid, user): &(Uuid, Uid)) -> PathBuf {
    engine.launch.runtime_dir.join(RECORDS).join(format!("{uuid}.{user}"))
}

fn recorded(engine: &Engine) -> Entries {
    let entry = |file: fs::DirEntry| {
        let name = file.file_name().into_string().ok()?;
        let (uuid, user) = name.rsplit_once('.')?;
        let asked =
            Limit { uuid: uuid.into(), cgroup: fs::read_link(file.path()).ok()?, mebibytes: None };
        Some((
            (uuid.into(), user.parse().ok()?),
            Entry { asked, asked_at: Tick::default(), outcome: None },
        ))
    };
    let files = fs::read_dir(engine.launch.runtime_dir.join(RECORDS)).into_iter().flatten();
    files.flatten().filter_map(entry).collect()
}

fn keep(engine: &'static Engine, pokes: &Receiver<()>) {
    let mut entries = recorded(engine);
    loop {
        let mut core = engine.core.lock();
        let shares = core.ledger.shares_in_use();
        if shares.is_empty() && entries.is_empty() {
            core.pending.limiter = Limiter::default();
            return;
        }
        let answers = std::mem::take(&mut core.pending.limiter.answers);
        drop(core);
        for (limit, outcome) in answers {
            let entry = entries.values_mut().find(|entry| entry.asked == limit);
            entry.into_iter().for_each(|entry| entry.outcome = Some(outcome.clone()));
        }
        let shares =
            BTreeMap::from_iter(shares.into_iter().map(|it| ((it.board.1.clone(), it.user), it)));
        entries.retain(|key, entry| {
            let is_lifted = entry.asked.mebibytes.is_none()
                && matches!(
                    entry.outcome,
                    Some(LimitOutcome::InForce { .. } | LimitOutcome::Unsupported)
                );
            // The driver drops a limit with its cgroup.
            let is_over = is_lifted || !entry.asked.cgroup.exists();
            let _ = is_over.then(|| fs::remove_file(record_of(engine, key)));
            !is_over
        });
        let unrecorded = add_new(engine, &mut entries, &shares).err();
        entries.iter_mut().for_each(|(key, entry)| entry.ask_if_due(engine, shares.get(key)));
        publish(engine, &entries, &shares, unrecorded);
        let _ = pokes.recv_timeout(REVIEW_PERIOD);
    }
}

fn add_new(
    engine: &Engine,
    entries: &mut Entries,
    shares: &BTreeMap<(Uuid, Uid), SharesInUse>,
) -> io::Result<()> {
    for (key, share) in
        shares.iter().filter(|(key, _)| !entries.contains_key(key)).collect::<Vec<_>>()
    {
        let pids = share.holder.into_iter().chain(share.on_board.iter().copied());
        let Some(cgroup) = cgroup::slice_of(share.user, pids) else { continue };
        fs::create_dir_all(engine.launch.runtime_dir.join(RECORDS))?;
        symlink(&cgroup, record_of(engine, key))?;
        let asked = Limit { uuid: key.0.clone(), cgroup, mebibytes: None };
        entries.insert(key.clone(), Entry { asked, asked_at: Tick::default(), outcome: None });
    }
    Ok(())
}

impl Entry {
    fn ask_if_due(&mut self, engine: &Engine, share: Option<&SharesInUse>) {
        let (wanted, now) = (share.map(|share| share.allowed), clock::now());
        let has_work = share.is_some_and(|share| !share.on_board.is_empty());
        let period = match self.outcome {
            Some(LimitOutcome::Unsupported) => UNSUPPORTED_CHECK_PERIOD,
            Some(LimitOutcome::InForce { used: 0 }) if has_work => REVIEW_PERIOD,
            Some(_) => CHECK_PERIOD,
            None => REVIEW_PERIOD,
        };
        if wanted != self.asked.mebibytes {
            (self.asked.mebibytes, self.outcome) = (wanted, None);
        } else if now < self.asked_at + period {
            return;
        }
        self.asked_at = now;
        if let Some(index) = engine.read(|view| Some(view.board_by_uuid(&self.asked.uuid)?.index)) {
            engine.driver.send(&Order::Limit { index: index.board, limit: self.asked.clone() });
        }
    }

    /// Returns whether the driver has confirmed the limit, and counts the user's processes against it.
    fn covers(&self, share: &SharesInUse) -> bool {
        let is_inside = |pid: &u32| {
            cgroup::of_process(*pid).ok().is_none_or(|it| it.starts_with(&self.asked.cgroup))
        };
        matches!(self.outcome, Some(LimitOutcome::InForce { used }) if used > 0 || share.on_board.is_empty())
            && share.on_board.iter().all(is_inside)
    }
}

fn publish(
    engine: &Engine,
    entries: &Entries,
    shares: &BTreeMap<(Uuid, Uid), SharesInUse>,
    unrecorded: Option<io::Error>,
) {
    let covered =
        shares.iter().filter(|(key, share)| entries.get(key).is_some_and(|it| it.covers(share)));
    let covered = BTreeSet::from_iter(covered.map(|(key, _)| key.clone()));
    engine.core.lock().ledger.set_driver_limits(covered);

    let failure = entries.values().find_map(|Entry { asked, outcome, .. }| {
        let Some(LimitOutcome::Failed(why)) = outcome else { return None };
        let cgroup = asked.cgroup.display();
        Some(match asked.mebibytes {
            Some(_) => format!(
                "the memory of {cgroup} cannot be limited, so its shares are only watched: {why}"
            ),
            None => format!("the limit on the memory of {cgroup} cannot be lifted: {why}"),
        })
    });
    let unrecorded = unrecorded.map(|error| {
        format!("limits on memory cannot be recorded, so shares are only watched: {error}")
    });
    engine.diagnostics.warn(Subject::MemoryLimits, failure.or(unrecorded));
}
