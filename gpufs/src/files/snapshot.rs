//! What a file says at one moment, to one reader.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use common::Uid;

use super::table::Reads;
use super::tree::FileAt;
use crate::budget::Work;
use crate::clock::Tick;
use crate::daemon::Daemon;

/// How old a snapshot may be for a reader who has had their share of the daemon's time.
const LEFT_OVER: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq)]
pub enum Snapshot {
    Text(Arc<str>),
    /// The events from this position on, those to come included.
    Events(u64),
}

impl Snapshot {
    pub fn take(daemon: &Daemon, at: FileAt, reader: Uid) -> Snapshot {
        let text = match at.file().reads {
            Reads::Value(read) => daemon.read(|view| Some(read(view.board(at.board?)?) + "\n")),
            Reads::Board(read) => daemon.read(|view| view.board(at.board?).map(read)),
            Reads::Machine(read) => Some(daemon.read(|view| read(view, reader))),
            Reads::Status(read) => Some(read(&daemon.read(|view| view.status()))),
            Reads::Events => {
                return Snapshot::Events(daemon.read(|view| view.machine.events.recent()));
            }
            Reads::Answer => None,
        };
        Snapshot::Text(text.unwrap_or_default().into())
    }

    pub fn size(&self, daemon: &Daemon) -> u64 {
        match self {
            Snapshot::Text(text) => text.len() as u64,
            Snapshot::Events(from) => daemon.read(|view| view.machine.events.end()) - from,
        }
    }

    /// The bytes that it keeps in memory, and never none.
    pub fn weight(&self) -> usize {
        if let Snapshot::Text(text) = self { text.len() + 1 } else { 1 }
    }
}

/// Spares the daemon a flood of reads of the long files. A reader cannot be made to wait instead:
/// the kernel holds up every other lookup of that name meanwhile.
#[derive(Default)]
pub struct Rations(HashMap<FileAt, (Tick, Snapshot)>);

impl Rations {
    pub fn take(&mut self, daemon: &Daemon, at: FileAt, reader: Uid) -> Snapshot {
        if !matches!(at.file().reads, Reads::Board(_) | Reads::Status(_)) {
            return Snapshot::take(daemon, at, reader);
        }
        let now = Tick::now();
        self.0.retain(|_, (taken, _)| now.since(*taken) < LEFT_OVER);
        let fresh = || {
            let _charge = daemon.budgets.charge(reader, Work::Reads);
            Snapshot::take(daemon, at, reader)
        };
        match reader == 0 || daemon.budgets.debt(reader, Work::Reads).is_zero() {
            true => fresh(),
            false => self.0.entry(at).or_insert_with(|| (now, fresh())).1.clone(),
        }
    }
}
