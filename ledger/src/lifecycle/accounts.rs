//! A board as the accounts see it.

use crate::ledger::Ledger;
use crate::model::{BoardUse, Fraction, Ownership, Payer};

impl Ledger {
    pub(crate) fn board_use(&self, uuid: &str) -> Option<BoardUse> {
        let board = self.boards.get(uuid)?;
        let sample = self.inventory.get(board.index).and_then(|slot| slot.sample.as_ref());
        let readings = sample.filter(|_| board.usage().is_some()).map(|sample| &sample.readings);
        // The work on a board in MIG mode is its instances', and the power is its own.
        let usage = board.usage().filter(|usage| usage.occupied && !usage.mig);
        let users = usage.iter().flat_map(|usage| usage.users.iter().flatten().copied());
        // While a board is lent, it is the borrower's time and work.
        let is_lent = board.is_lent();
        let charged = board.ownerships.iter().filter(|own| own.is_borrower() || !is_lent);
        let payer = |own: &Ownership| Payer {
            user: own.user,
            since: own.since,
            fraction: if is_lent { Fraction::ONE } else { board.fraction(own.size()) },
            works: usage.is_some_and(|usage| match board.is_shared() {
                true => usage.users.contains(&Some(own.user)),
                false => usage.users.is_empty() || usage.includes_work_of(own.user),
            }),
        };
        let most = if board.is_shared() { usize::MAX } else { 1 };
        Some(BoardUse {
            index: board.index,
            payers: charged.take(most).map(payer).collect(),
            unheld: users.filter(|user| !board.is_owned() || board.is_intruder(*user)).collect(),
            is_idle_while_wanted: board.is_in_service()
                && usage.is_none()
                && self.queue.wants(board),
            utilization: readings.and_then(|readings| readings.utilization),
            watts: readings
                .and_then(|readings| readings.power)
                .filter(|_| !board.index.is_instance()),
        })
    }
}
