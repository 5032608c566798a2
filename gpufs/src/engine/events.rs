//! The latest events, as a stream of JSON lines that only grows at its end, and their copy on the disk.

use std::collections::{HashMap, VecDeque};

use common::Uid;
use common::protocol::{self, Cursor};

use super::Engine;

/// A new reader sees this many events.
const SHOWN: usize = 256;
/// This many are kept, for readers that have fallen behind or that ask for one user's.
const KEPT: usize = 2048;

/// Events come in bursts, and those of this span are written together.
const PAUSE: std::time::Duration = std::time::Duration::from_millis(20);

/// Positions count the bytes from the oldest event that the daemon found at its start.
#[derive(Default)]
pub struct EventLog {
    /// Each line comes with its position.
    lines: VecDeque<(u64, String)>,
    end: u64,
    /// The events before this position are earlier daemons'.
    own: u64,
    /// Those before this one are on the disk.
    saved: u64,
    /// These wake the readers that wait for the next event, by their open file.
    waiting: HashMap<u64, Box<dyn FnOnce() + Send>>,
}

impl EventLog {
    pub(super) fn restore(&mut self, lines: Vec<String>) {
        lines.into_iter().for_each(|line| self.push(line));
        (self.own, self.saved) = (self.end, self.end);
    }

    pub(super) fn push(&mut self, line: String) {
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

    /// Returns what came after a cursor or, without one, the recent events: everyone's, or those in which
    /// a user has a part.
    pub fn since(&self, after: Option<Cursor>, user: Option<Uid>) -> protocol::Events {
        let daemon = std::process::id();
        let (from, most) = match after {
            None => (0, SHOWN),
            Some(cursor) if cursor.daemon == daemon => (cursor.position, KEPT),
            Some(_) => (self.own, KEPT),
        };
        // A quote in a value is escaped, so these can only be the ends of keys.
        let keys = user.map(|uid| [',', '}'].map(|end| format!("uid\":{uid}{end}")));
        let is_theirs =
            |line: &&String| keys.as_ref().is_none_or(|it| it.iter().any(|key| line.contains(key)));
        let new = self.lines.iter().rev().take_while(|(position, _)| *position >= from);
        let mut lines = Vec::from_iter(
            new.map(|(_, line)| line)
                .filter(is_theirs)
                .take(most)
                .map(|it| it.trim_end().to_owned()),
        );
        lines.reverse();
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

/// Writes each event to the disk, outside every lock that a login takes.
pub fn keep(engine: &Engine) -> ! {
    loop {
        engine.diagnostics.await_events(|log| log.saved < log.end);
        save(engine);
        std::thread::sleep(PAUSE);
    }
}

/// What a full disk does not take is lost at the next restart, and is in the daemon's log all the same.
pub(super) fn save(engine: &Engine) {
    let mut file = engine.event_file.lock();
    let mut log = engine.diagnostics.events();
    let from = if file.is_long() { log.start() } else { log.saved.max(log.start()) };
    let text = log.read(from, usize::MAX);
    log.saved = log.end;
    drop(log);
    let _ = file.write(&text);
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
