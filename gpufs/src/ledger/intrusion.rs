//! Processes on someone else's board.

use std::time::Duration;

use common::Uid;
use serde::{Deserialize, Serialize};

use super::{Log, Tenure, Usage, What};
use crate::clock::Tick;

/// A user who has kept off a board for this long is news when they come back.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);

/// Stored, so that a restart tells nobody twice: see `store`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Intruder {
    uid: Uid,
    pids: Vec<u32>,
    /// Since when they have had no process on the board.
    gone_since: Option<Tick>,
}

impl Tenure {
    /// Root's processes count as the owner's.
    pub fn is_intruder(&self, uid: Uid) -> bool {
        uid != self.uid && uid != 0
    }

    pub(super) fn note_intruders(&mut self, usage: &Usage, now: Tick, log: &mut Log) {
        for intruder in &mut self.intruders {
            intruder.pids.retain(|pid| usage.processes.contains(&(*pid, intruder.uid)));
            intruder.gone_since =
                intruder.gone_since.or(Some(now)).filter(|_| intruder.pids.is_empty());
        }
        self.intruders.retain(|it| it.gone_since.is_none_or(|since| now < since + FORGOTTEN_AFTER));
        for &(pid, uid) in &usage.processes {
            let outsider = self.is_intruder(uid);
            let first = match self.intruders.iter_mut().find(|known| known.uid == uid) {
                Some(known) if !known.pids.contains(&pid) => {
                    known.pids.push(pid);
                    false
                }
                None if outsider => {
                    self.intruders.push(Intruder { uid, pids: vec![pid], gone_since: None });
                    true
                }
                _ => continue,
            };
            log.push((Some(self.uid), What::Intrusion { pid, uid, first }));
        }
    }
}
