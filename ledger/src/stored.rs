//! Taking up what was stored, and finding what has changed since.

use crate::ledger::Ledger;
use crate::model::*;

impl Ledger {
    /// Takes up what an earlier ledger stored. No board is given out before its first sample.
    pub fn restore(policy: Policy, snapshot: Snapshot, clock: Clock) -> Ledger {
        let mut ledger = Ledger { clock, stored: snapshot.clone(), ..Ledger::default() };
        ledger.counted_at = Some(clock.now);
        ledger.set_policy(policy);
        let Snapshot {
            boards,
            holds,
            waiters,
            boardless,
            jobs,
            programs,
            schedule,
            settings,
            paused,
        } = snapshot;
        // A share keeps the id of its first hold after that has ended.
        let ended = boards.values().flat_map(|it| &it.ownerships).flat_map(|it| &it.ended_parts);
        let shares = holds.values().map(Hold::part).chain(ended.map(|it| it.part));
        let first_holds = shares.filter_map(|part| match part.share {
            ShareId::Hold(id) => Some(id),
            ShareId::Logins => None,
        });
        let last = holds.keys().copied().chain(first_holds).max();
        ledger.next_hold = last.map(HoldId::next).unwrap_or_default();
        let waiting = waiters.values().map(|waiter| &waiter.hold.label);
        let labels = holds.values().map(|hold| &hold.label).chain(waiting).flatten();
        ledger.last_job = labels.map(|label| label.id.job).max().unwrap_or_default();
        for (uuid, record) in boards {
            let BoardRecord { index, name, nodes, memory, ownerships, intruders, waiver } = record;
            ledger.identify(index, Facts { uuid: uuid.clone(), name, nodes, ..Facts::default() });
            if let Some(slot) = ledger.inventory.get_mut(index) {
                slot.tracker.waiver = waiver;
            }
            let restore = |record: OwnershipRecord| {
                let own = holds.values().filter(|it| it.board == uuid && it.user == record.user);
                Ownership::restore(own.cloned().collect(), record, clock.now)
            };
            let ownerships = ownerships.into_iter().map(restore).collect();
            ledger.edit(&uuid, |board, _| {
                (board.ownerships, board.intruders, board.memory) = (ownerships, intruders, memory);
            });
            ledger.outbox.metered.insert(uuid);
        }
        ledger.apply_blocks();
        (ledger.settings, ledger.boardless) = (settings, BoardlessLogins(boardless));
        ledger.queue = Queue::restore(waiters.into_values().collect(), clock.now);
        (ledger.jobs, ledger.schedule, ledger.recent_use.at) = (Jobs(jobs), schedule, clock.now);
        ledger.programs = programs;
        ledger.note_exits_of_jobs(|job| job.has_exited());
        let stopping = ledger.jobs.ids(|_, job| job.stopping.is_some());
        ledger.outbox.effects.extend(stopping.into_iter().map(|id| Effect::Stop(id.user)));
        if paused {
            ledger.start_paused();
        }
        let owners = ledger.boards.values().flat_map(Board::owners);
        ledger.outbox.effects.extend(owners.map(Effect::Survey));
        ledger
    }

    /// Announces the daemon's start, ahead of whatever has followed from [`restore`](Self::restore).
    pub fn announce_start(&mut self, simulated: bool) {
        self.announce(Event::Started { simulated });
        self.outbox.effects.rotate_right(1);
    }

    /// Returns the sum of every [`Effect::Store`] and committed proposal so far.
    pub fn snapshot(&self) -> &Snapshot {
        &self.stored
    }

    pub(crate) fn record_of(&self, board: &Board) -> BoardRecord {
        let slot = self.inventory.get(board.index);
        BoardRecord {
            index: board.index,
            name: self.inventory.facts(board.index).and_then(|facts| facts.name.clone()),
            nodes: self.inventory.nodes(board.index).to_vec(),
            memory: board.memory.filter(|_| board.is_shared()),
            ownerships: board.ownerships.iter().map(Ownership::record).collect(),
            intruders: board.intruders.clone(),
            waiver: slot.and_then(|slot| slot.tracker.waiver),
        }
    }

    /// This is asked of every board after every command, so it does not build a record to compare.
    fn is_record_of(&self, board: &Board, record: &BoardRecord) -> bool {
        let BoardRecord { index, name, nodes, memory, ownerships, intruders, waiver } = record;
        let facts = self.inventory.facts(board.index);
        *index == board.index
            && name.as_ref() == facts.and_then(|facts| facts.name.as_ref())
            && nodes == self.inventory.nodes(board.index)
            && *memory == board.memory.filter(|_| board.is_shared())
            && ownerships.len() == board.ownerships.len()
            && ownerships.iter().zip(&board.ownerships).all(|(it, own)| *it == own.record())
            && *intruders == board.intruders
            && *waiver == self.inventory.get(board.index).and_then(|slot| slot.tracker.waiver)
    }

    pub(crate) fn take_changes(&mut self) -> Vec<Change> {
        let mut changes = std::mem::take(&mut self.outbox.changes);
        // Both are in the order of their UUIDs.
        let mut stored = self.stored.boards.iter().peekable();
        for (uuid, board) in &self.boards {
            while let Some((gone, _)) = stored.next_if(|(stored, _)| *stored < uuid) {
                changes.push(Change::Board(gone.clone(), None));
            }
            let record = stored.next_if(|(stored, _)| *stored == uuid);
            if !record.is_some_and(|(_, record)| self.is_record_of(board, record)) {
                changes.push(Change::Board(uuid.clone(), Some(self.record_of(board))));
            }
        }
        changes.extend(stored.map(|(gone, _)| Change::Board(gone.clone(), None)));
        if self.schedule != self.stored.schedule {
            changes.push(Change::Schedule(self.schedule.clone()));
        }
        changes.push(Change::Settings(self.settings.clone()));
        changes.push(Change::Paused(self.is_paused()));
        changes.retain(|change| self.stored.apply(change));
        changes
    }
}
