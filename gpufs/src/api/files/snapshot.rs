//! What a file says at one moment, to one reader.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use common::Uid;
use ledger::Tick;

use super::render;
use super::table::Reads;
use super::tree::FileAt;
use crate::engine::Engine;
use crate::engine::jobs::listing;
use crate::host::clock;
use crate::throttle::Work;

/// How old a snapshot may be for a reader who has had their share of the daemon's time.
const MAX_AGE: Duration = Duration::from_secs(1);
/// The file `jobs` has at most this many lines.
const MAX_JOBS: usize = 20_000;

#[derive(Clone, PartialEq, Eq)]
pub enum Snapshot {
    Text(Arc<str>),
    /// The events from this position on, those to come included.
    Events(u64),
}

impl Snapshot {
    pub fn take(engine: &Engine, at: FileAt, reader: Uid) -> Snapshot {
        let text = match at.file().reads {
            Reads::Value(read) => engine.read(|view| Some(read(view.board(at.board?)?) + "\n")),
            Reads::Board(read) => engine.read(|view| view.board(at.board?).map(read)),
            Reads::Machine(read) => Some(engine.read(read)),
            Reads::Status(read) => Some(read(&engine.status())),
            Reads::Jobs => Some(render::jobs(listing::unfinished(engine, MAX_JOBS))),
            Reads::Events => return Snapshot::Events(engine.diagnostics.events().recent()),
            Reads::LastError => Some(engine.diagnostics.last_error(reader) + "\n"),
            Reads::Answer => None,
        };
        Snapshot::Text(text.unwrap_or_default().into())
    }

    pub fn size(&self, engine: &Engine) -> u64 {
        match self {
            Snapshot::Text(text) => text.len() as u64,
            Snapshot::Events(from) => engine.diagnostics.events().end() - from,
        }
    }

    /// Returns the bytes that the snapshot keeps in memory, and at least 1.
    pub fn weight(&self) -> usize {
        if let Snapshot::Text(text) = self { text.len() + 1 } else { 1 }
    }
}

/// The cache spares the daemon a flood of reads of the long files. A reader cannot be made to wait
/// instead: the kernel holds up every other lookup of that name meanwhile.
#[derive(Default)]
pub struct SnapshotCache(HashMap<FileAt, (Tick, Snapshot)>);

impl SnapshotCache {
    pub fn take(&mut self, engine: &Engine, at: FileAt, reader: Uid) -> Snapshot {
        if !matches!(at.file().reads, Reads::Board(_) | Reads::Status(_) | Reads::Jobs) {
            return Snapshot::take(engine, at, reader);
        }
        let now = clock::now();
        self.0.retain(|_, (taken, _)| now.since(*taken) < MAX_AGE);
        let fresh = || {
            let _charge = engine.throttle.budgets.charge(reader, Work::Reads);
            Snapshot::take(engine, at, reader)
        };
        match reader == 0 || engine.throttle.budgets.debt(reader, Work::Reads).is_zero() {
            true => fresh(),
            false => self.0.entry(at).or_insert_with(|| (now, fresh())).1.clone(),
        }
    }
}
