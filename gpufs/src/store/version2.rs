//! The migration from versions 1 and 2 of the state. These types are those formats, and never change.
//!
//! In version 1 the file is one JSON document. In version 2 it is a [journal](super::journal): that
//! same document on one line, and then a line for each change since.
//!
//! Their `rotation`, the order in which users took turns, is not read. The order now follows from the holds.

use std::collections::BTreeMap;

use common::{Index, Uid};
use ledger::{
    BoardRecord, BoardRequest, Class, HoldId, HoldRequest, Intruder, Node, OwnershipRecord,
    ProcessId, RequestId, Session, Settings, Size, Snapshot, Term, Tick, Uuid, Waiver,
};
use serde::Deserialize;

use super::{Damage, journal};

#[derive(Deserialize)]
struct Document {
    boot_id: String,
    state: State,
}

#[derive(Deserialize)]
struct State {
    boards: Vec<StoredBoard>,
    settings: BTreeMap<Uuid, Settings>,
    #[serde(default)]
    paused: bool,
    #[serde(default)]
    queue: Queue,
}

#[derive(Deserialize)]
struct StoredBoard {
    uuid: Uuid,
    index: Index,
    name: Option<String>,
    #[serde(default)]
    nodes: Vec<Node>,
    tenure: Option<Tenure>,
    waiver: Option<Waiver>,
}

#[derive(Deserialize)]
struct Tenure {
    uid: Uid,
    since: Tick,
    holds: Vec<Hold>,
    trails: Vec<Session>,
    idle_since: Option<Tick>,
    youngest: Option<Tick>,
    warned_at: Option<Tick>,
    #[serde(default)]
    intruders: Vec<Intruder>,
}

#[derive(Deserialize)]
struct Hold {
    term: Term,
    since: Tick,
    terminal: Option<ProcessId>,
    token: Option<u64>,
    warned_at: Option<Tick>,
    program: Option<String>,
}

#[derive(Default, Deserialize)]
struct Queue {
    waiters: Vec<Waiter>,
}

#[derive(Deserialize)]
struct Waiter {
    uid: Uid,
    client: ProcessId,
    job: BoardRequest,
    hold: Hold,
    command: String,
    enclosing: Vec<ProcessId>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Change {
    /// Each takes the place of the board's last.
    tenures: Vec<(Uuid, Option<Tenure>)>,
    edits: Vec<Edit>,
    joined: Option<Waiter>,
    /// These waiters have left, by uid and token.
    left: Vec<(Uid, Option<u64>)>,
}

/// A change to a tenure that goes on. The tenure has only the holds that are new.
#[derive(Deserialize)]
struct Edit {
    uuid: Uuid,
    tenure: Tenure,
    ended: Vec<Term>,
}

pub(super) fn parse(version: u32, bytes: &[u8]) -> Result<(String, Snapshot), Damage> {
    let lines: Vec<&[u8]> =
        if version == 1 { vec![bytes] } else { journal::lines(bytes)?.collect() };
    let (first, changes) = lines.split_first().ok_or(Damage::CutShort)?;
    let Document { boot_id, mut state } = serde_json::from_slice(first)?;
    for line in changes {
        state.apply(serde_json::from_slice(line)?);
    }
    Ok((boot_id, state.into_snapshot()))
}

impl State {
    fn tenure(&mut self, uuid: &str) -> Option<&mut Option<Tenure>> {
        self.boards.iter_mut().find(|board| board.uuid == uuid).map(|board| &mut board.tenure)
    }

    fn apply(&mut self, Change { tenures, edits, joined, left }: Change) {
        for (uuid, tenure) in tenures {
            if let Some(stored) = self.tenure(&uuid) {
                *stored = tenure;
            }
        }
        for Edit { uuid, tenure, ended } in edits {
            if let Some(Some(stored)) = self.tenure(&uuid) {
                let older = std::mem::replace(stored, tenure).holds;
                stored.holds.splice(..0, older.into_iter().filter(|it| !ended.contains(&it.term)));
            }
        }
        let queue = &mut self.queue;
        queue.waiters.retain(|waiter| !left.contains(&(waiter.uid, waiter.hold.token)));
        queue.waiters.extend(joined);
    }

    fn into_snapshot(self) -> Snapshot {
        let State { boards, settings, paused, queue } = self;
        let mut snapshot = Snapshot { settings, paused, ..Default::default() };
        let mut holds = Vec::new();
        for StoredBoard { uuid, index, name, nodes, tenure, waiver } in boards {
            let mut record = BoardRecord { index, name, nodes, waiver, ..BoardRecord::default() };
            if let Some(tenure) = tenure {
                record.ownerships.push(OwnershipRecord {
                    user: tenure.uid,
                    since: tenure.since,
                    class: Class::Firm,
                    lingering_size: Size::Whole,
                    ended_parts: Vec::new(),
                    ended_sessions: tenure.trails,
                    idle_since: tenure.idle_since,
                    youngest_ended: tenure.youngest,
                    warned_at: tenure.warned_at,
                });
                record.intruders = tenure.intruders;
                holds.extend(tenure.holds.into_iter().map(|hold| (tenure.uid, uuid.clone(), hold)));
            }
            snapshot.boards.insert(uuid, record);
        }

        holds.sort_by_key(|(.., hold)| hold.since);
        let ids = std::iter::successors(Some(HoldId::default()), |id| Some(id.next()));
        for (id, (user, board, old)) in ids.zip(holds) {
            let Hold { term, since, terminal, token, warned_at, program } = old;
            let request =
                HoldRequest { terminal, token, program, ..HoldRequest::new(user, term, since) };
            let hold = ledger::Hold { id, board, since, warned_at, request };
            snapshot.holds.insert(id, hold);
        }

        for Waiter { uid, client, job, hold, command, enclosing } in queue.waiters {
            let Hold { term, since, terminal, token, program, .. } = hold;
            let id = RequestId { user: uid, token: token.unwrap_or_default() };
            let hold =
                HoldRequest { terminal, token, program, ..HoldRequest::new(uid, term, since) };
            snapshot.waiters.insert(
                id,
                ledger::Waiter {
                    id,
                    client: Some(client),
                    boards: job,
                    hold,
                    command,
                    enclosing,
                    gives_up_at: None,
                },
            );
        }
        snapshot
    }
}
