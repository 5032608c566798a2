//! Following Slurm: the boards that it has given to a job become that job's user's.

use common::slurm::SlurmJob;
use common::status::HoldKind;

use super::Proposal;
use crate::ledger::Ledger;
use crate::model::*;

fn term_of(job: &SlurmJob) -> Term {
    Term::Slurm { job: job.id }
}

impl Board {
    fn is_held_for(&self, job: &SlurmJob) -> bool {
        self.oldest_hold(HoldKind::Slurm).is_some_and(|hold| hold.term == term_of(job))
    }
}

impl Ledger {
    /// Takes up the jobs that Slurm runs now, and ends the holds of all others.
    pub fn set_slurm_jobs(&mut self, jobs: Vec<SlurmJob>) {
        let is_over = |hold: &Hold| {
            hold.kind() == HoldKind::Slurm && jobs.iter().all(|job| term_of(job) != hold.term)
        };
        self.edit_all(|board, log| board.end_holds(is_over, EndReason::Exited, log));
        self.outbox.replan |= self.slurm_jobs != jobs;
        self.slurm_jobs = jobs;
    }

    pub fn slurm_jobs(&self) -> &[SlurmJob] {
        &self.slurm_jobs
    }

    /// Returns a job's boards in Slurm's order, and whether it has them to itself yet.
    pub fn slurm_boards(&self, id: u64) -> (Vec<Uuid>, bool) {
        let Some(job) = self.slurm_jobs.iter().find(|job| job.id == id) else {
            return (Vec::new(), true);
        };
        let boards = self.boards_of_slurm_job(job);
        let is_clear = |it: &&Board| it.is_held_for(job) && it.preemptible_users().next().is_none();
        let is_ready =
            boards.iter().all(is_clear) && (self.knows_its_boards() || !boards.is_empty());
        (boards.iter().map(|board| board.uuid.clone()).collect(), is_ready)
    }

    pub(crate) fn slurm_job_on(&self, board: &Board) -> Option<&SlurmJob> {
        let is_there =
            |job: &&SlurmJob| self.boards_of_slurm_job(job).iter().any(|it| it.uuid == board.uuid);
        self.slurm_jobs.iter().find(is_there)
    }

    /// A job keeps the boards that it has got, whatever becomes of `boards.slurm`.
    fn boards_of_slurm_job(&self, job: &SlurmJob) -> Vec<&Board> {
        let mut boards = self.boards_by_index();
        boards.sort_by_key(|board| {
            let facts = self.inventory.facts(board.index)?;
            Some((facts.pci_bus_id.as_ref().filter(|_| job.by_bus), facts.minor))
        });
        if boards.iter().any(|board| board.is_held_for(job)) || !self.knows_its_boards() {
            boards.retain(|board| board.is_held_for(job));
            return boards;
        }
        boards.retain(|board| board.is_slurms && !board.index.is_instance());
        job.numbers.iter().filter_map(|number| boards.get(*number).copied()).collect()
    }

    /// Stops the preemptible jobs that are in the way of Slurm's. Proposes a hold for the first of those
    /// that lacks one, unless someone still has a board from before it was Slurm's.
    pub(super) fn next_for_slurm(&mut self) -> Option<Proposal> {
        let wanted = self.slurm_jobs.iter().flat_map(|job| self.boards_of_slurm_job(job));
        for uuid in Vec::from_iter(wanted.map(|board| board.uuid.clone())) {
            self.preempt(&uuid);
        }
        self.slurm_jobs.iter().find_map(|job| {
            let boards = self.boards_of_slurm_job(job);
            let is_open = |board: &&Board| {
                board.oldest_hold(HoldKind::Slurm).is_none()
                    && board.script_lock.is_none()
                    && board.ownerships.iter().all(|own| own.user == job.user || own.is_borrower())
            };
            let hold = HoldRequest::new(job.user, term_of(job), self.now());
            let hold = hold.for_program(&format!("Slurm's job {}", job.id));
            (!boards.is_empty() && boards.iter().all(is_open))
                .then(|| self.propose_grant(&hold, boards))
        })
    }
}
