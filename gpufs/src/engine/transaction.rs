//! One spell under the lock: bring the ledger up to the present, give it commands, and settle up.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use common::Uid;
use common::protocol::Turn;
use ledger::{Ledger, Proposal, Refusal, RequestId, Tick, Uuid};
use parking_lot::MutexGuard;

use super::diagnostics::Subject;
use super::pending::{Client, Pending};
use super::{Engine, remains, waiters};
use crate::config::Config;
use crate::enforce::Access;
use crate::host::clock;
use crate::host::published::PublishedFile;
use crate::host::script_locks::ScriptLocks;
use crate::host::stamps::StampFiles;
use crate::host::watch::{Pinned, Watcher};
use crate::store::StateFile;

/// A state that could not be stored is tried again this often.
const STORE_RETRY: Duration = Duration::from_secs(1);
/// No more steps than this are taken without letting go of the lock, so that no fault of the rules keeps logins out.
const MAX_TURNS: u32 = 4096;

/// The ledger, and all that must change in step with it.
pub(super) struct Core {
    pub ledger: Ledger,
    pub config: Config,
    pub state_file: StateFile,
    pub watcher: Watcher,
    pub script_locks: ScriptLocks,
    pub stamp_files: StampFiles,
    pub published: PublishedFile,
    /// The device filter's map exists from the first time that `deny` mode is asked for.
    pub access: Option<Access>,
    pub pending: Pending,
}

pub(super) struct Transaction {
    pub engine: &'static Engine,
    core: MutexGuard<'static, Core>,
    /// These users' limits are needed, although they may have no hold or place yet.
    askers: Vec<Uid>,
}

impl Deref for Transaction {
    type Target = Core;

    fn deref(&self) -> &Core {
        &self.core
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut Core {
        &mut self.core
    }
}

impl Transaction {
    pub fn run<T>(engine: &'static Engine, change: impl FnOnce(&mut Core) -> T) -> T {
        let mut transaction = Transaction::begin(engine, None);
        let outcome = change(&mut transaction);
        transaction.finish();
        outcome
    }

    pub fn begin(engine: &'static Engine, askers: impl IntoIterator<Item = Uid>) -> Transaction {
        let askers = askers.into_iter().collect();
        let mut transaction = Transaction { engine, core: engine.core.lock(), askers };
        transaction.catch_up();
        transaction
    }

    /// Tells the ledger the time, the users' identities and the exits, so that no decision rests on a
    /// holder that has already gone.
    pub fn catch_up(&mut self) {
        let Core { ledger, watcher, .. } = &mut *self.core;
        let rules = &ledger.policy().limits;
        if rules.are_personal() {
            let groups: Vec<String> = rules.groups.keys().cloned().collect();
            let identity = |user| Some((user, self.engine.names.identity(user, groups.clone())?));
            ledger.set_identities(
                ledger.users().into_iter().chain(self.askers.iter().copied()).filter_map(identity),
            );
        }
        // The clock is read last: a sample counts as fresh only if it was started after the exits.
        let exited = watcher.take_exited();
        ledger.advance(clock::read());
        if !exited.is_empty() {
            ledger.exited(&exited);
            remains::end_if_empty(self.engine, ledger, &exited);
        }
    }

    /// Ends a transaction that has given the ledger a command, and wakes those who wait for a change.
    pub fn finish(&mut self) {
        self.settle();
        self.serve_queue();
        self.engine.changed.notify_all();
    }

    /// Gives boards to each booking, waiter and boardless login that can have them.
    pub fn serve_queue(&mut self) {
        for _ in 0..MAX_TURNS {
            if self.ledger.has_effects() {
                self.settle();
            }
            let Some(proposal) = self.ledger.next_turn() else { break };
            let id = proposal.request_id();
            if id.is_some_and(|id| waiters::pass_over_if_stopped(&mut self.ledger, id)) {
                continue;
            }
            // If it cannot be stored, or an old script was quicker, the next change tries again.
            let Ok(Some(boards)) = self.commit(proposal, &[]) else { break };
            let served = id.filter(|_| !boards.is_empty());
            if let Some((id, client)) = served.and_then(|id| self.pending.clients.remove_entry(&id))
            {
                self.deliver(id, &boards, &client);
            }
        }
        if self.ledger.has_effects() {
            self.settle();
        }
        self.wake_timer_if_late();
    }

    /// Stores a proposal, and only then commits it. The processes are those whose exit would end what it
    /// gives. Returns its boards, or `None` if an old script has just locked or freed one of them and
    /// the request must be decided again.
    pub fn commit(
        &mut self,
        proposal: Proposal,
        processes: &[Pinned],
    ) -> Result<Option<Vec<Uuid>>, Refusal> {
        if self.ledger.has_effects() {
            self.settle();
        }
        let Core { ledger, script_locks, watcher, state_file, .. } = &mut *self.core;
        if !script_locks.claim(ledger, &proposal) {
            return Ok(None);
        }
        // A process that has already exited is reported by the next look, and one whose proposal fails
        // below is watched for nothing until it exits.
        (processes.iter().try_for_each(|process| watcher.add(process)))
            .map_err(|error| Refusal::trouble("watch the process", error))?;
        let saved = state_file.save_ahead(ledger.changes_of(&proposal)?, ledger.snapshot());
        let boards = proposal.boards().to_vec();
        if saved.is_ok() {
            ledger.commit(proposal);
        }
        self.note_storage(&saved);
        self.settle();
        saved.map(|()| Some(boards)).map_err(|error| Refusal::trouble("store the hold", error))
    }

    /// Tells a caller its boards. One that cannot be told does not keep them.
    pub fn deliver(&mut self, id: RequestId, boards: &[Uuid], client: &Client) {
        let granted = Turn::Granted(self.engine.view(&self.ledger).granted(id, boards));
        if client(id, Ok(granted)).is_err() {
            self.ledger.withdraw(id);
            self.settle();
        }
    }

    /// Lets go of the lock until something changes or the deadline passes.
    pub fn wait(&mut self, deadline: Tick) {
        self.settle();
        self.engine.changed.wait_for(&mut self.core, deadline.since(clock::now()));
        self.catch_up();
    }

    pub fn wait_while(&mut self, deadline: Tick, condition: impl Fn(&Ledger) -> bool) {
        while condition(&self.ledger) && clock::now() < deadline {
            self.wait(deadline);
        }
        self.serve_queue();
    }

    /// Returns when the timer's thread must next wake, and notes that it will.
    pub fn set_timer(&mut self) -> Option<Tick> {
        self.pending.timer = self.next_due();
        self.pending.timer
    }

    pub(super) fn wake_timer_if_late(&mut self) {
        if self.next_due().is_some_and(|due| self.pending.timer.is_none_or(|timer| due < timer)) {
            self.set_timer();
            let _ = self.engine.alarm.write(1);
        }
    }

    fn next_due(&self) -> Option<Tick> {
        let retry = self.state_file.is_behind().then(|| clock::now() + STORE_RETRY);
        self.ledger.next_deadline().into_iter().chain(retry).min()
    }

    pub(super) fn note_storage(&mut self, saved: &std::io::Result<()>) {
        let why = |error| format!("holds cannot be stored: {error}");
        self.ledger.set_storage_fault(saved.as_ref().err().map(why));
        let warning = |error| format!("holds cannot be stored, so none are given out: {error}");
        self.engine.diagnostics.warn(Subject::Storage, saved.as_ref().err().map(warning));
    }
}
