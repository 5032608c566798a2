//! The latest events, as a stream of JSON lines that only grows at its end.

use std::collections::{HashMap, VecDeque};

use common::protocol::{self, Cursor};

/// A new reader sees this many events.
const SHOWN: usize = 256;
/// This many are kept, for readers that have fallen behind.
const KEPT: usize = 1024;

/// Positions count the bytes since the daemon started.
#[derive(Default)]
pub struct EventLog {
    /// Each line comes with its position.
    lines: VecDeque<(u64, String)>,
    end: u64,
    /// These wake the readers that wait for the next event, by their open file.
    waiting: HashMap<u64, Box<dyn FnOnce() + Send>>,
}

impl EventLog {
    pub(super) fn push(&mut self, line: String) {
        log::info!("{line}");
        if self.lines.len() == KEPT {
            self.lines.pop_front();
        }
        let position = self.end;
        self.end += line.len() as u64 + 1;
        self.lines.push_back((position, line + "\n"));
        self.waiting.drain().for_each(|(_, wake)| wake());
    }

    /// Returns where a new reader starts.
    pub fn recent(&self) -> u64 {
        self.position(self.lines.len().saturating_sub(SHOWN))
    }

    /// Returns the earliest position that can still be read.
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

    /// Returns what came after a cursor or, without one, the recent events.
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
        let mut events = EventLog::default();
        let mut stream = String::new();
        for board in 0..KEPT as u32 + 10 {
            let line = format!("{{\"event\":\"lost\",\"board\":{board}}}");
            stream += &format!("{line}\n");
            events.push(line);
        }
        assert_eq!(stream[events.recent() as usize..].lines().count(), SHOWN);
        assert_eq!(stream[events.start() as usize..].lines().count(), KEPT);
        for from in (events.start() as usize..=stream.len()).step_by(97).chain([stream.len()]) {
            let expected = &stream.as_bytes()[from..stream.len().min(from + 100)];
            assert_eq!(events.read(from as u64, 100), expected);
        }
    }
}
