//! The programs that have started CUDA, and their exits.

use common::Uid;

use crate::ledger::Ledger;
use crate::model::*;

impl Ledger {
    pub(crate) fn programs_on(
        &self,
        uuid: &str,
        user: Uid,
    ) -> impl Iterator<Item = (&ProcessId, &SteeredProgram)> {
        self.programs.iter().filter(move |(_, it)| it.user == user && it.has(uuid))
    }

    /// Forgets programs that have exited. Their holds pass to others that have the same boards.
    pub(super) fn forget_programs(&mut self, processes: &[ProcessId]) {
        let gone = Vec::from_iter(processes.iter().filter_map(|it| self.programs.remove_entry(it)));
        self.outbox.changes.extend(gone.iter().map(|(id, _)| Change::Program(*id, None)));
        let is_left =
            |hold: &Hold| hold.is_for_programs() && gone.iter().any(|it| hold.job() == Some(it.0));
        let with_heir = |hold: &Hold| {
            let (id, heir) =
                self.programs_on(&hold.board, hold.user).find(|it| !it.1.is_in_job())?;
            Some((hold.clone(), Term::Process(*id), Some(heir.name.clone())))
        };
        let left = self.holds().filter(|hold| is_left(hold));
        for (hold, term, program) in Vec::from_iter(left.filter_map(with_heir)) {
            self.edit(&hold.board, |board, log| {
                let pass_on = |it: &mut Hold| (it.term, it.program) = (term, program.clone());
                let own = board.ownership_mut(hold.user).into_iter();
                own.for_each(|own| own.holds.amend(|it| it.id == hold.id, pass_on, log));
            });
        }
    }

    /// Undoes the steering of a program that has given up on the answer.
    pub fn withdraw_program(&mut self, process: ProcessId) {
        self.forget_programs(&[process]);
        self.queue.leave(|it| it.client == Some(process), Departure::Withdrawn, &mut self.outbox);
        let is_its = |hold: &Hold| hold.is_for_programs() && hold.job() == Some(process);
        self.edit_all(|board, log| board.end_holds(is_its, EndReason::Withdrawn, log));
        self.outbox.let_go.insert(process);
    }
}
