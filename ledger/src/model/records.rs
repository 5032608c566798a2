//! What must outlast the daemon, as records.
//!
//! A [`Change`] puts one record or removes it, so reading them back needs none of the rules. No
//! command says what it has changed: the containers of holds, waiters, jobs and logins write their own changes, and
//! the other records are few enough to be compared with what was last stored.
//!
//! The JSON of these types is a stored format. See "Stored formats" in `docs/dev/architecture.md`.

use std::collections::BTreeMap;

use common::Index;
use serde::{Deserialize, Serialize};

use super::*;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Board(Uuid, Option<BoardRecord>),
    Hold(HoldId, Option<Hold>),
    Waiter(RequestId, Option<Waiter>),
    BoardlessLogin(RequestId, Option<BoardlessLogin>),
    Job(RequestId, Option<Job>),
    Program(ProcessId, Option<SteeredProgram>),
    Schedule(ScheduleRecord),
    Settings(BTreeMap<Uuid, Settings>),
    Paused(bool),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BoardRecord {
    pub index: Index,
    pub name: Option<String>,
    /// The device filter needs these before the driver has answered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<Node>,
    /// Only a shared board has this, so that the accounts know each user's fraction of it from the start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Memory>,
    /// Their holds are records of their own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ownerships: Vec<OwnershipRecord>,
    /// These are stored so that a restart tells nobody twice.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub intruders: Vec<Intruder>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiver: Option<Waiver>,
}

/// All the records at one moment.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Snapshot {
    pub boards: BTreeMap<Uuid, BoardRecord>,
    pub holds: BTreeMap<HoldId, Hold>,
    pub waiters: BTreeMap<RequestId, Waiter>,
    pub boardless: BTreeMap<RequestId, BoardlessLogin>,
    pub jobs: BTreeMap<RequestId, Job>,
    pub programs: BTreeMap<ProcessId, SteeredProgram>,
    pub schedule: ScheduleRecord,
    pub settings: BTreeMap<Uuid, Settings>,
    pub paused: bool,
}

impl Snapshot {
    /// Applies a change, and returns whether it made a difference.
    pub fn apply(&mut self, change: &Change) -> bool {
        fn put<K: Ord + Clone, V: PartialEq + Clone>(
            records: &mut BTreeMap<K, V>,
            key: &K,
            record: &Option<V>,
        ) -> bool {
            match record {
                _ if records.get(key) == record.as_ref() => return false,
                Some(record) => records.insert(key.clone(), record.clone()),
                None => records.remove(key),
            };
            true
        }
        fn set<V: PartialEq + Clone>(old: &mut V, new: &V) -> bool {
            std::mem::replace(old, new.clone()) != *new
        }
        match change {
            Change::Board(uuid, record) => put(&mut self.boards, uuid, record),
            Change::Hold(id, hold) => put(&mut self.holds, id, hold),
            Change::Waiter(id, waiter) => put(&mut self.waiters, id, waiter),
            Change::BoardlessLogin(id, login) => put(&mut self.boardless, id, login),
            Change::Job(id, job) => put(&mut self.jobs, id, job),
            Change::Program(id, program) => put(&mut self.programs, id, program),
            Change::Schedule(schedule) => set(&mut self.schedule, schedule),
            Change::Settings(settings) => set(&mut self.settings, settings),
            Change::Paused(paused) => set(&mut self.paused, paused),
        }
    }

    /// Returns the changes that make this snapshot out of an empty one.
    pub fn changes(&self) -> Vec<Change> {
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
        } = self.clone();
        (boards.into_iter().map(|(uuid, record)| Change::Board(uuid, Some(record))))
            .chain(holds.into_iter().map(|(id, hold)| Change::Hold(id, Some(hold))))
            .chain(waiters.into_iter().map(|(id, waiter)| Change::Waiter(id, Some(waiter))))
            .chain(boardless.into_iter().map(|(id, login)| Change::BoardlessLogin(id, Some(login))))
            .chain(jobs.into_iter().map(|(id, job)| Change::Job(id, Some(job))))
            .chain(programs.into_iter().map(|(id, program)| Change::Program(id, Some(program))))
            .chain([Change::Schedule(schedule), Change::Settings(settings), Change::Paused(paused)])
            .collect()
    }
}
