//! Keeping the stored state up with the ledger. What it gives is stored first; what it takes away,
//! straight after.

use std::collections::BTreeMap;
use std::io;

use common::Uid;

use super::{Core, Daemon};
use crate::clock::Tick;
use crate::ledger::{Action, Ending, Grant, Term, Uuid, What};
use crate::refusal::Refusal;
use crate::store::{Change, Edit};

/// In what the stored state is behind.
#[derive(Default)]
pub struct Unsaved {
    /// In something for which there is no [`Change`].
    pub all: bool,
    /// The holds that have ended on each board, or `None` if more has happened to its holds.
    boards: BTreeMap<Uuid, Option<Vec<Term>>>,
    pub left: Vec<(Uid, Option<u64>)>,
}

impl Unsaved {
    pub fn any(&self) -> bool {
        self.all || !self.boards.is_empty() || !self.left.is_empty()
    }

    /// Something of its tenure has changed, other than the holds.
    pub fn touch(&mut self, uuid: &str) -> Option<&mut Vec<Term>> {
        self.boards.entry(uuid.into()).or_insert(Some(Vec::new())).as_mut()
    }

    /// The beginning of a hold is not among them: that is stored ahead.
    pub fn note(&mut self, Action { board, what, .. }: &Action) {
        match what {
            What::Ended(_, Ending::Replaced) | What::Vacated | What::Nearing { .. } => {
                drop(self.boards.insert(board.clone(), None))
            }
            What::Ended(hold, _) => {
                self.touch(board).into_iter().for_each(|ended| ended.push(hold.term))
            }
            What::Intrusion { .. } => drop(self.touch(board)),
            _ => {}
        }
    }
}

impl Daemon {
    pub fn save_whole(&'static self) {
        self.update(|core, _| core.unsaved.all = true);
    }

    pub(super) fn save_grant(
        &self,
        core: &mut Core,
        grant: &Grant,
        now: Tick,
    ) -> Result<(), Refusal> {
        let (ledger, mut change) = (&core.machine.ledger, Change::default());
        for uuid in grant.boards().iter().cloned() {
            match ledger.preview(grant, &uuid, now) {
                (Some(tenure), true) => change.edits.push(Edit { uuid, tenure, ended: Vec::new() }),
                (tenure, _) => change.tenures.push((uuid, tenure)),
            }
        }
        change.left.extend(
            ledger.queue().find(grant.uid(), grant.token()).map(|it| (it.uid, it.hold.token)),
        );
        self.save_ahead(core, &change)
    }

    /// Stores what the ledger is about to do.
    pub(super) fn save_ahead(&self, core: &mut Core, change: &Change) -> Result<(), Refusal> {
        let saved = self.save(core).and_then(|()| self.store.save_change(change));
        // The warning then stands until the state can be written whole.
        core.unsaved.all |= saved.is_err();
        note(core, &saved);
        saved.map_err(|error| Refusal::trouble("store the hold", error))
    }

    pub(super) fn save(&self, core: &mut Core) -> io::Result<()> {
        if !core.unsaved.any() {
            return Ok(());
        }
        let Unsaved { all, boards, left } = std::mem::take(&mut core.unsaved);
        let all = core.machine.forget_unlisted() || all;
        let ledger = &core.machine.ledger;
        let rotation = (!left.is_empty()).then(|| ledger.queue().users().to_vec());
        let mut change = Change { left, rotation, ..Change::default() };
        for (uuid, ended) in boards {
            match (ledger.board(&uuid).and_then(|board| board.tenure.as_ref()), ended) {
                (Some(tenure), Some(ended)) => {
                    change.edits.push(Edit { uuid, tenure: tenure.with_holds(Vec::new()), ended })
                }
                (tenure, _) => change.tenures.push((uuid, tenure.cloned())),
            }
        }

        let mut saved = if change.is_empty() { Ok(()) } else { self.store.save_change(&change) };
        if all || saved.is_err() || self.store.is_long() {
            saved = self.store.save_state(&core.machine.state());
        }
        core.unsaved.all = saved.is_err();
        note(core, &saved);
        saved
    }
}

fn note(core: &mut Core, saved: &io::Result<()>) {
    let warning = |error| format!("holds cannot be stored, so none are given out: {error}");
    core.machine.warn("storage", saved.as_ref().err().map(warning));
}
