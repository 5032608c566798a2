//! Keeping the stored state up with the ledger. What it gives is stored first; what it takes away,
//! straight after or as soon as there is room.

use std::collections::BTreeSet;
use std::io;

use common::Uid;

use super::{Core, Daemon};
use crate::ledger::Uuid;
use crate::refusal::Refusal;
use crate::store::Change;

/// In what the stored state is behind.
#[derive(Default)]
pub struct Unsaved {
    /// In something for which there is no [`Change`].
    pub all: bool,
    pub tenures: BTreeSet<Uuid>,
    pub left: Vec<(Uid, Option<u64>)>,
}

impl Unsaved {
    pub fn any(&self) -> bool {
        self.all || !self.tenures.is_empty() || !self.left.is_empty()
    }
}

impl Daemon {
    pub fn save_whole(&'static self) {
        self.update(|core, _| core.unsaved.all = true);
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
        let Unsaved { all, tenures, left } = std::mem::take(&mut core.unsaved);
        let all = core.machine.forget_unlisted() || all;
        let ledger = &core.machine.ledger;
        let tenure = |uuid: Uuid| ledger.board(&uuid).map(|board| (uuid, board.tenure.clone()));
        let rotation = (!left.is_empty()).then(|| ledger.queue().users().to_vec());
        let change = Change {
            tenures: tenures.into_iter().filter_map(tenure).collect(),
            joined: None,
            left,
            rotation,
        };

        // Where there is no room for it whole, there may still be for the end of a hold.
        let mut saved = if change.tenures.is_empty() && change.left.is_empty() {
            Ok(())
        } else {
            self.store.save_change(&change)
        };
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
