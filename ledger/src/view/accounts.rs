//! A board as the accounts see it.

use crate::ledger::Ledger;
use crate::model::{BoardUse, Usage};

impl Ledger {
    pub(crate) fn board_use(&self, uuid: &str) -> Option<BoardUse> {
        let board = self.boards.get(uuid)?;
        let sample = self.inventory.get(board.index).and_then(|slot| slot.sample.as_ref());
        let readings = sample.filter(|_| board.usage().is_some()).map(|sample| &sample.readings);
        // The work on a board in MIG mode is its instances', and the power is its own.
        let usage = board.usage().filter(|usage| usage.occupied && !usage.mig);
        let users = usage.iter().flat_map(|usage| usage.users.iter().flatten().copied());
        // While a board is lent, it is the borrower's time and work.
        let charged = board.ownerships.iter().min_by_key(|own| !own.is_borrower());
        let owner = charged.map(|ownership| (ownership.user, ownership.since));
        let works = |((user, _), usage): (_, &Usage)| {
            usage.users.is_empty() || usage.includes_work_of(user)
        };
        Some(BoardUse {
            index: board.index,
            owner,
            owner_works: owner.zip(usage).is_some_and(works),
            unheld: users.filter(|user| !board.is_owned() || board.is_intruder(*user)).collect(),
            utilization: readings.and_then(|readings| readings.utilization),
            watts: readings
                .and_then(|readings| readings.power)
                .filter(|_| !board.index.is_instance()),
        })
    }
}
