//! What administrators, other schedulers and faults do, and how each of those ends.

use common::slurm::SlurmJob;

use crate::daemon::uuid;
use crate::judge::Act;
use crate::lab::Lab;
use crate::scenario::{Upset, minutes};

impl Upset {
    /// Returns whether it may keep the rules from working while it lasts.
    pub fn is_fault(self) -> bool {
        use Upset::*;
        matches!(self, LostBoard | SilentBoard | Pause | FullDisk | Restart)
    }
}

impl Lab {
    pub fn has(&self, upset: Upset) -> bool {
        self.upsets.iter().any(|it| it.0 == upset)
    }

    pub fn upset(&mut self, upset: Upset) {
        if !self.daemon.is_up || self.has(upset) {
            return;
        }
        let board = self.rng.u32(self.scenario.boards());
        let longest = if upset.is_fault() { minutes(1) } else { self.scenario.length * 2 };
        let span = longest.mul_f64(self.rng.f64());
        match upset {
            Upset::Slurm if self.scenario.policy.slurm.is_empty() => return,
            Upset::OldScript if !self.view().free().contains(&board.into()) => return,
            _ => self.upsets.push((upset, board, self.now() + span)),
        }
        self.with_judge(|judge, scene| judge.note_upset(upset, scene));
        match upset {
            Upset::Force => {
                self.act = Act::Force { board };
                self.command(|ledger| ledger.force(&uuid(board), 0));
            }
            Upset::Block => self.block(board, true),
            Upset::Drain => {
                let start = self.rng.bool().then(|| self.clock().wall + span / 2);
                self.command(|ledger| ledger.drain(0, &[uuid(board)], start, None))
                    .expect("any board can be drained");
            }
            Upset::Slurm => {
                let (id, user) = (self.machine.new_pid().into(), self.someone());
                self.set_slurm_jobs(vec![SlurmJob { id, user, numbers: vec![0], by_bus: false }]);
            }
            Upset::OldScript => {
                let user = self.scenario.users[0];
                self.command(|ledger| ledger.set_script_lock(&uuid(board), Some(user)));
            }
            Upset::Pause => self.command(|ledger| ledger.pause(0)),
            Upset::Restart => self.daemon.is_up = false,
            Upset::LostBoard | Upset::SilentBoard | Upset::FullDisk => {}
        }
    }

    pub fn mend_upsets(&mut self) {
        let now = self.now();
        let can_end = |it: &(Upset, u32, _)| self.daemon.is_up || it.0 == Upset::Restart;
        let Some(at) = self.upsets.iter().position(|it| it.2 <= now && can_end(it)) else { return };
        let (upset, board, _) = self.upsets.remove(at);
        self.note(|| format!("{upset:?} ends."));
        self.judge.note_news();
        match upset {
            Upset::Block => self.block(board, false),
            Upset::Drain => _ = self.command(|ledger| ledger.undrain(0, &[])),
            Upset::Slurm => self.set_slurm_jobs(Vec::new()),
            Upset::OldScript => _ = self.command(|it| it.set_script_lock(&uuid(board), None)),
            Upset::Pause => {
                self.give(|ledger| ledger.resume(0));
                self.start_driver();
            }
            Upset::Restart => {
                self.start_daemon();
                self.rejoin();
            }
            Upset::Force | Upset::LostBoard | Upset::SilentBoard | Upset::FullDisk => {}
        }
        self.act = Act::None;
    }

    fn block(&mut self, board: u32, on: bool) {
        let proposed = self.daemon.ledger.propose_block((board.into(), &uuid(board)), on, 0);
        if let Some(blocks) = proposed.expect("no board is excluded") {
            self.daemon.blocks = blocks.clone();
            self.command(|ledger| ledger.block(blocks, &uuid(board), 0));
        }
    }

    fn set_slurm_jobs(&mut self, jobs: Vec<SlurmJob>) {
        (self.act, self.daemon.slurm_jobs) = (Act::Slurm, jobs.clone());
        self.command(|ledger| ledger.set_slurm_jobs(jobs));
    }
}
