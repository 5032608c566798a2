//! A `gpulock run` inside a submitted task uses that task's boards, as Slurm's steps do. Were it to wait
//! for others, a sweep whose script has one would hold every board and wait for ever.

use super::Proposal;
use crate::ledger::Ledger;
use crate::model::*;

impl Ledger {
    /// Returns the enclosing task's holds that the step is to join, if enough have no other step.
    pub(super) fn holds_for_step(
        &self,
        id: RequestId,
        wanted: &BoardRequest,
        enclosing: &[ProcessId],
    ) -> Option<Vec<&Hold>> {
        let is_its_tasks = |hold: &&Hold| {
            hold.task().is_some() && hold.job().is_some_and(|it| enclosing.contains(&it))
        };
        let boards = self.boards_by_index().into_iter().filter(|board| wanted.would_do(board));
        let unused = boards.filter_map(|board| {
            let holds = board.holds_of(id.user).iter().filter(|it| it.token != Some(id.token));
            let jobs = holds.filter(|it| it.is_job());
            let task = jobs.clone().find(is_its_tasks)?;
            // Other tasks may have other shares of the board.
            let mut others = jobs.filter(|it| it.id != task.id);
            let is_taken =
                others.any(|it| task.size.is_whole() || it.part().share == task.part().share);
            (!is_taken && wanted.share.is_none_or(|it| Size::Mebibytes(it) <= task.size))
                .then_some(task)
        });
        let holds = Vec::from_iter(unused.take(wanted.count as usize));
        (holds.len() == wanted.count as usize).then_some(holds)
    }

    /// A step is preemptible if its task is and ends no later, so it needs no reservation's leave.
    pub(super) fn propose_step(&self, waiter: &Waiter) -> Option<Proposal> {
        if waiter.enclosing.is_empty() || waiter.hold.label.is_none() {
            return None;
        }
        let holds = self.holds_for_step(waiter.id, &waiter.boards, &waiter.enclosing)?;
        let left = holds[0].deadline().map(|end| end.since(self.now()));
        let time = left.into_iter().chain(waiter.hold.time).min();
        let mut step =
            HoldRequest { preemptible: holds[0].preemptible, time, ..waiter.hold.clone() };
        // It lies in its task's part of the host.
        step.label.iter_mut().for_each(|label| label.terms.host = Default::default());
        Some(self.propose_beside(&step, &holds))
    }
}
