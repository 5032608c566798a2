//! The latest events, as a stream of JSON lines that only grows at its end.

use std::collections::{HashMap, VecDeque};

use common::protocol::{self, Cursor};
use common::status::{DriverState, HoldKind, Mode, Recovery};
use common::{Index, Uid};
use serde::Serialize;

use crate::ledger::{Departure, Ending};

/// How many a new reader sees.
const SHOWN: usize = 256;
/// How many are kept, for readers that have fallen behind.
const KEPT: usize = 1024;

#[derive(Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    Started {
        simulated: bool,
    },
    Reloaded,
    Driver {
        state: DriverState,
        error: Option<String>,
    },
    HoldBegan {
        kind: HoldKind,
        pid: Option<u32>,
        until: Option<String>,
        program: Option<String>,
    },
    HoldEnded {
        kind: HoldKind,
        pid: Option<u32>,
        why: Ending,
        program: Option<String>,
    },
    /// An administrator has taken the board from its owner, or has waived its use.
    Forced {
        by: String,
        by_uid: Uid,
    },
    /// Without an action, the driver has ceased to ask for one.
    Recovery {
        action: Option<Recovery>,
    },
    /// Without a kind, it is the lingering that is about to end.
    HoldEnding {
        kind: Option<HoldKind>,
        at: String,
        why: Ending,
    },
    Intrusion {
        pid: u32,
        name: Option<String>,
        intruder: String,
        intruder_uid: Uid,
    },
    Xid {
        code: u64,
    },
    Enforcement {
        mode: Mode,
        error: Option<String>,
    },
    WaitBegan {
        pid: u32,
        count: u32,
    },
    WaitEnded {
        pid: u32,
        why: Departure,
    },
    Lingering,
    Vacated,
    Lost,
    Found,
    Set {
        file: &'static str,
        value: String,
    },
}

#[derive(Debug, Serialize)]
pub struct Record {
    pub time: String,
    #[serde(flatten)]
    pub event: Event,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub board: Option<Index>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<Uid>,
}

/// Positions count the bytes since the daemon started.
#[derive(Default)]
pub struct Events {
    /// Each line with its position.
    lines: VecDeque<(u64, String)>,
    end: u64,
    /// By open file.
    waiting: HashMap<u64, Box<dyn FnOnce() + Send>>,
}

impl Events {
    pub fn push(&mut self, record: &Record) {
        let line = serde_json::to_string(record).expect("a record has only string keys");
        log::info!("{line}");
        if self.lines.len() == KEPT {
            self.lines.pop_front();
        }
        let position = self.end;
        self.end += line.len() as u64 + 1;
        self.lines.push_back((position, line + "\n"));
        self.waiting.drain().for_each(|(_, wake)| wake());
    }

    /// Where a new reader starts.
    pub fn recent(&self) -> u64 {
        self.position(self.lines.len().saturating_sub(SHOWN))
    }

    /// The earliest position that can still be read.
    pub fn start(&self) -> u64 {
        self.position(0)
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    fn position(&self, line: usize) -> u64 {
        self.lines.get(line).map_or(self.end, |(position, _)| *position)
    }

    pub fn read(&self, from: u64, size: usize) -> Vec<u8> {
        let first = self.lines.partition_point(|(position, _)| *position <= from).saturating_sub(1);
        let bytes = self.lines.range(first..).flat_map(|(_, line)| line.bytes());
        bytes.skip(from.saturating_sub(self.position(first)) as usize).take(size).collect()
    }

    /// What came after a cursor or, without one, the recent events.
    pub fn since(&self, after: Option<Cursor>) -> protocol::Events {
        let daemon = std::process::id();
        let from = match after {
            None => self.recent(),
            Some(cursor) if cursor.daemon == daemon => cursor.position,
            Some(_) => 0,
        };
        let new = self.lines.iter().filter(|(position, _)| *position >= from);
        let lines = new.map(|(_, line)| line.trim_end().to_owned()).collect();
        protocol::Events { lines, cursor: Cursor { daemon, position: self.end } }
    }

    /// Calls `wake` at the next event.
    pub fn wait(&mut self, reader: u64, wake: Box<dyn FnOnce() + Send>) {
        self.waiting.insert(reader, wake);
    }

    pub fn stop_waiting(&mut self, reader: u64) {
        self.waiting.remove(&reader);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_range_reads_like_the_whole_stream() {
        let mut events = Events::default();
        let mut stream = String::new();
        for board in 0..KEPT as u32 + 10 {
            let (time, event) = ("T".into(), Event::Lost);
            events.push(&Record {
                time,
                event,
                board: Some(board.into()),
                uuid: None,
                user: None,
                uid: None,
            });
            stream += &format!("{{\"time\":\"T\",\"event\":\"lost\",\"board\":{board}}}\n");
        }
        assert_eq!(stream[events.recent() as usize..].lines().count(), SHOWN);
        assert_eq!(stream[events.start() as usize..].lines().count(), KEPT);
        for from in (events.start() as usize..=stream.len()).step_by(97).chain([stream.len()]) {
            let expected = &stream.as_bytes()[from..stream.len().min(from + 100)];
            assert_eq!(events.read(from as u64, 100), expected);
        }
    }
}
