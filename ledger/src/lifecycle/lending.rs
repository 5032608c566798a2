//! Loans: a preemptible job has the board of a login that is not using it.

use common::status::HoldKind;

use crate::ledger::Ledger;
use crate::model::*;

impl Ledger {
    /// Stops the jobs that have borrowed the board from its owner.
    pub(crate) fn recall(&mut self, uuid: &str) {
        let lent = self.boards.get(uuid).filter(|board| board.is_lent());
        let borrowers = lent.iter().flat_map(|it| &it.ownerships).filter(|it| it.is_borrower());
        let borrowers = Vec::from_iter(borrowers.map(|own| own.user));
        self.preempt_if(uuid, |user| borrowers.contains(&user));
    }

    /// Stops the preemptible jobs on boards whose owners need them, and on those whose booking is due.
    pub(crate) fn review_loans(&mut self) {
        let borrowed =
            self.boards.values().filter(|board| board.preemptible_users().next().is_some());
        let borrowed: Vec<_> = borrowed.map(|board| (board.uuid.clone(), board.index)).collect();
        for (uuid, index) in borrowed {
            if self.boards[&uuid].is_needed_back() {
                self.recall(&uuid);
            }
            if let Some(next) =
                self.plan.booked.get(&index).and_then(|spans| spans.first()).copied()
            {
                let due = next.start.before(self.policy.schedule.grace);
                self.replan_at(due);
                if due <= self.now() && (next.user.is_none() || self.boards[&uuid].is_in_service())
                {
                    self.preempt_if(&uuid, |user| Some(user) != next.user);
                }
            }
        }
    }
}

impl Board {
    /// Returns whether the owner has a process on the board, or has asked for the board since it was lent.
    fn is_needed_back(&self) -> bool {
        let loan = self.holds().filter(|hold| hold.preemptible).map(|hold| hold.id).min();
        let asks = |hold: &Hold| hold.kind() != HoldKind::Login && Some(hold.id) > loan;
        self.principals().any(|own| own.idle_since.is_none() || own.holds.iter().any(asks))
    }
}
