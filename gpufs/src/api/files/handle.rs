//! An open file: the snapshot that it reads, and what its writes have done.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use common::{Index, Uid};
use ledger::Asker;
use ledger::Refusal;
use ledger::Tick;
use ledger::{ProcessId, Uuid};
use parking_lot::Mutex;

use super::snapshot::Snapshot;
use super::table::{Accepts, Reads};
use super::tree::FileAt;
use super::values;
use super::write::Write;
use crate::engine::Engine;
use crate::host::caller::Caller;
use crate::host::clock;
use crate::throttle::Lane;
use crate::throttle::Permit;

/// Python writes a refused value again as it closes the file, and raises the first error even if
/// that works. So for this long the same value on the same descriptor gets the same refusal.
const REFUSAL_STANDS: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct Writer {
    pub uid: Uid,
    pub thread: u32,
    pub arrived: Tick,
}

pub struct Handle {
    at: FileAt,
    board: Option<(Index, Option<Uuid>)>,
    opener: Uid,
    opening_process: Option<ProcessId>,
    progress: Mutex<Progress>,
    /// Where the last write to `request` ended. A reader that goes by offsets finds the answer there.
    answer_offset: AtomicU64,
    _permits: [Permit; 2],
}

struct Progress {
    snapshot: Snapshot,
    /// Where the last read ended.
    cursor: u64,
    /// The last value that was written, if it was accepted.
    taken: Option<String>,
    refused: Option<(String, Tick, Refusal)>,
}

impl Handle {
    pub fn new(
        engine: &Engine,
        at: FileAt,
        snapshot: Snapshot,
        opener: Uid,
        _permits: [Permit; 2],
    ) -> Self {
        let uuid = |index| engine.read(|view| view.board(index)?.uuid().cloned());
        let writable = !matches!(at.file().accepts, Accepts::Nothing);
        Handle {
            at,
            board: at.board.filter(|_| writable).map(|index| (index, uuid(index))),
            opener,
            opening_process: None,
            progress: Mutex::new(Progress { snapshot, cursor: 0, taken: None, refused: None }),
            answer_offset: AtomicU64::new(0),
            _permits,
        }
    }

    /// Records the process that opens `request`, whose holds belong to the opener. Call this on the
    /// opener's lane.
    pub fn opened_by(self, thread: u32) -> Self {
        Handle { opening_process: Caller::identify(self.opener, thread).process, ..self }
    }

    /// Returns the lane on which this user's writes to the file are served.
    pub fn lane(&self, writer: Uid) -> Lane {
        match (self.at.file().accepts, self.at.board) {
            (Accepts::Setting(_), Some(board)) => Lane::Settings(writer, board),
            _ => Lane::Requests(writer),
        }
    }

    pub fn is_request(&self) -> bool {
        matches!(self.at.file().reads, Reads::Answer)
    }

    pub fn size(&self, engine: &Engine) -> u64 {
        self.progress.lock().snapshot.size(engine) + self.answer_offset.load(Relaxed)
    }

    pub fn read(&self, engine: &Engine, offset: u64, size: usize) -> Vec<u8> {
        let mut progress = self.progress.lock();
        // After a write to `request` the read comes at the offset where that ended, or at 0 from
        // those who rewind. Either way it is for the start of the answer.
        let offset = if self.is_request() && offset != 0 { progress.cursor } else { offset };
        let bytes = match &mut progress.snapshot {
            Snapshot::Text(text) => text.bytes().skip(offset as usize).take(size).collect(),
            Snapshot::Events(from) => {
                let events = engine.diagnostics.events();
                // A reader that has fallen too far behind goes on from the oldest that is kept.
                *from = (*from).max(events.start().saturating_sub(offset));
                events.read(from.saturating_add(offset), size)
            }
        };
        progress.cursor = offset.saturating_add(bytes.len() as u64);
        bytes
    }

    /// Serves a read for the page cache, through which `sendfile` and `splice` read by offset alone.
    pub fn read_page(&self, engine: &Engine, offset: u64, size: usize) -> Vec<u8> {
        if !self.is_request() {
            return self.read(engine, offset, size);
        }
        let written = self.answer_offset.load(Relaxed);
        let padding = std::iter::repeat_n(b'\n', written.saturating_sub(offset) as usize);
        let answer = self.read(engine, 0, usize::MAX).into_iter();
        padding.chain(answer.skip(offset.saturating_sub(written) as usize)).take(size).collect()
    }

    /// Returns whether a read would get something new. If not, `wake` is called when it would.
    pub fn poll(&self, engine: &Engine, id: u64, wake: Box<dyn FnOnce() + Send>) -> bool {
        let progress = self.progress.lock();
        let Snapshot::Events(from) = progress.snapshot else { return true };
        let mut events = engine.diagnostics.events();
        events.wait(id, wake);
        from.saturating_add(progress.cursor) < events.end()
    }

    pub fn close(&self, engine: &Engine, id: u64) {
        if matches!(self.at.file().reads, Reads::Events) {
            engine.diagnostics.events().stop_waiting(id);
        }
    }

    /// Carries out a write, or fails and leaves the reason in `last_error`. Call this on the
    /// writer's lane.
    pub fn write(
        &self,
        engine: &'static Engine,
        by: Writer,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), Refusal> {
        if self.is_request() {
            self.answer_offset.store(offset.saturating_add(bytes.len() as u64), Relaxed);
        }
        let charge = engine.throttle.budgets.admit(by.uid, by.arrived);
        let caller = Caller::identify(by.uid, by.thread);
        let outcome = match values::normalize(bytes) {
            _ if charge.is_err() => Err(Refusal::Flood),
            // Otherwise `passwd > lock`, say, would write its complaints as root.
            _ if by.uid != self.opener => Err(Refusal::NotOpener),
            Ok(text) => match self.repeated_outcome(&text, by.arrived) {
                Some(Ok(())) => return Ok(()),
                Some(refused) => refused,
                None => self.attempt(engine, caller, by.arrived, text),
            },
            Err(why) => Err(why.into()),
        };
        let sentence = outcome.as_ref().err().map(|refusal| engine.explain(refusal, Asker::Other));
        for uid in [caller.uid, caller.user, self.opener] {
            engine.diagnostics.set_last_error(uid, sentence.clone());
        }
        outcome
    }

    /// Returns the outcome of a write that only repeats an earlier one on this descriptor.
    fn repeated_outcome(&self, text: &str, now: Tick) -> Option<Result<(), Refusal>> {
        let progress = self.progress.lock();
        if let Some((refused, when, refusal)) = &progress.refused {
            // A newline that comes apart from its refused value must not replace the reason.
            if text.is_empty() || (refused == text && now.since(*when) < REFUSAL_STANDS) {
                return Some(Err(refusal.clone()));
            }
        }
        let taken = progress.taken.as_ref()?;
        // bash and unbuffered Python write a newline apart from what goes before it. And the same
        // count again, with the answer still unread, is a retry, which takes no second hold.
        let retry = self.is_request() && taken == text && progress.cursor == 0;
        (text.is_empty() || retry).then_some(Ok(()))
    }

    fn attempt(
        &self,
        engine: &'static Engine,
        caller: Caller,
        arrived: Tick,
        text: String,
    ) -> Result<(), Refusal> {
        let write = Write {
            engine,
            board: self.board.as_ref(),
            opener: self.opening_process,
            caller,
            arrived,
        };
        let outcome = write.perform(self.at.file().accepts, &text);
        // A descriptor reads back what it has written, and a refused request has no answer.
        let snapshot = match &outcome {
            Ok(Some(answer)) => Snapshot::Text(answer.as_str().into()),
            _ => Snapshot::take(engine, self.at, self.opener),
        };
        let (taken, refused) = match &outcome {
            Ok(_) => (Some(text), None),
            Err(refusal) => (None, Some((text, clock::now(), refusal.clone()))),
        };
        *self.progress.lock() = Progress { snapshot, cursor: 0, taken, refused };
        outcome.map(drop)
    }
}
