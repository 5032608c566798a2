//! What is kept until a reboot.
//!
//! In version 1 the file is one JSON document. In version 2 it is a [journal](super::journal): that
//! same document on one line, and then a line for each change since.

use std::collections::{BTreeMap, HashSet};

use common::{Index, Uid};
use serde::{Deserialize, Serialize};

use super::journal;
use crate::driver::wire::{Node, Settings};
use crate::ledger::{StoredQueue, Tenure, Term, Uuid, Waiter};
use crate::usage::Waiver;

pub const VERSION: u32 = 2;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub boards: Vec<StoredBoard>,
    pub settings: BTreeMap<Uuid, Settings>,
    #[serde(default)]
    pub paused: bool,
    #[serde(default)]
    pub queue: StoredQueue,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredBoard {
    pub uuid: Uuid,
    pub index: Index,
    pub name: Option<String>,
    /// For the device filter, before the driver has answered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<Node>,
    pub tenure: Option<Tenure>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiver: Option<Waiver>,
}

#[derive(Serialize, Deserialize)]
pub struct Snapshot<S> {
    pub boot_id: String,
    pub state: S,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Change {
    /// Each takes the place of the board's last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tenures: Vec<(Uuid, Option<Tenure>)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<Edit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub joined: Option<Waiter>,
    /// By uid and token.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left: Vec<(Uid, Option<u64>)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotation: Option<Vec<Uid>>,
}

/// A change to a tenure that goes on, which costs the same however many holds that has.
#[derive(Debug, Serialize, Deserialize)]
pub struct Edit {
    pub uuid: Uuid,
    /// With only the holds that are new.
    pub tenure: Tenure,
    pub ended: Vec<Term>,
}

impl Change {
    pub fn is_empty(&self) -> bool {
        self.tenures.is_empty()
            && self.edits.is_empty()
            && self.joined.is_none()
            && self.left.is_empty()
    }
}

impl State {
    fn tenure(&mut self, uuid: &str) -> Option<&mut Option<Tenure>> {
        self.boards.iter_mut().find(|board| board.uuid == uuid).map(|board| &mut board.tenure)
    }

    fn apply(&mut self, Change { tenures, edits, joined, left, rotation }: Change) {
        for (uuid, tenure) in tenures {
            if let Some(stored) = self.tenure(&uuid) {
                *stored = tenure;
            }
        }
        for Edit { uuid, tenure, ended } in edits {
            if let Some(Some(stored)) = self.tenure(&uuid) {
                let mut holds = std::mem::replace(stored, tenure).holds;
                holds.retain(|hold| !ended.contains(&hold.term));
                holds.append(&mut stored.holds);
                stored.holds = holds;
            }
        }
        let queue = &mut self.queue;
        if !left.is_empty() {
            let left = HashSet::<_>::from_iter(left);
            queue.waiters.retain(|waiter| !left.contains(&(waiter.uid, waiter.hold.token)));
        }
        if let Some(rotation) = rotation {
            queue.rotation = rotation;
        }
        queue
            .rotation
            .extend(joined.as_ref().map(|it| it.uid).filter(|uid| !queue.rotation.contains(uid)));
        queue.waiters.extend(joined);
    }
}

pub fn parse(version: u32, bytes: &[u8]) -> Result<Snapshot<State>, String> {
    let garbled = |error: serde_json::Error| error.to_string();
    if version == 1 {
        return serde_json::from_slice(bytes).map_err(garbled);
    }
    let mut lines = journal::verify(bytes)?.split_inclusive(|byte| *byte == b'\n');
    let mut snapshot: Snapshot<State> =
        serde_json::from_slice(lines.next().unwrap_or_default()).map_err(garbled)?;
    for line in lines {
        snapshot.state.apply(serde_json::from_slice(line).map_err(garbled)?);
    }
    Ok(snapshot)
}
