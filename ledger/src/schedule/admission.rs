//! The way in for every request: it is granted, queued, asked to wait a moment, or refused.

use std::time::Duration;

use super::{Proposal, Standing};
use crate::ledger::Ledger;
use crate::model::*;
use crate::refusal::Refusal;

/// A caller that does not queue still waits this long for a board that is changing hands.
pub const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(2);
/// A caller that is refused because of the reservation counts as waiting for this long.
const TURNED_AWAY_FOR: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub enum Admission {
    Accepted(Proposal),
    /// A board is changing hands or being reclaimed, or the driver is starting.
    AskAgain,
}

impl Ledger {
    /// Decides on a caller that does not queue, and so comes after all who do. Until the deadline it
    /// may be told to ask again. It cannot wait for a preemptible job to stop, and so gets that job's
    /// board at once. A login stops no job.
    pub fn request(
        &mut self,
        Request { want, hold }: &Request,
        deadline: Tick,
    ) -> Result<Admission, Refusal> {
        self.meet();
        let (boards, now) = (self.boards_by_index(), self.now());
        let context = self.context(&boards, hold, Standing::Behind);
        let decision = context.decide(want);
        let awaits_driver = !matches!(want, Want::Board(_)) && self.is_starting(now);
        let awaits_job = decision.boards.is_err() && self.is_job_ending();
        if now < deadline && (decision.provisional || awaits_driver || awaits_job) {
            return Ok(Admission::AskAgain);
        }
        let to_take = context.boards_to_take(want, &decision);
        let mut clearings = Vec::from_iter(to_take.iter().map(|board| context.clearing(board)));
        clearings.iter_mut().filter(|_| *want == Want::Login).for_each(|it| it.jobs.clear());
        let (ready, coming) = match want {
            Want::Any(wanted) => (wanted.ready(&context), wanted.coming(&context)),
            _ => Default::default(),
        };
        let count = if let Want::Any(wanted) = want { wanted.count } else { 1 };
        let slots = self.inventory.slots().count() as u32;
        match (decision.boards, self.driver_fault()) {
            (Ok(chosen), _) => Ok(Admission::Accepted(context.propose(want, hold, chosen))),
            _ if ready.len() + to_take.len() == count as usize
                && to_take.iter().all(|board| context.may_preempt(board))
                && !to_take.is_empty() =>
            {
                let proposal = self.propose_grant(hold, [ready, to_take].concat());
                clearings.iter().for_each(|clearing| self.preempt_jobs(&clearing.jobs));
                Ok(Admission::Accepted(proposal))
            }
            _ if now < deadline && !clearings.is_empty() => {
                self.take_back(&clearings, hold.user, context.taking(&coming));
                Ok(Admission::AskAgain)
            }
            (Err(_), Some(why)) => Err(Refusal::NoDriver(why)),
            (Err(_), _) if count > slots && matches!(want, Want::Any(_)) => {
                Err(Refusal::MoreThanExist { wanted: count, boards: slots })
            }
            (Err(refusal), _) => {
                if self.is_kept_off(&boards, want, hold) {
                    self.plan.turned_away_until = now + TURNED_AWAY_FOR;
                }
                Err(refusal)
            }
        }
    }

    /// Returns for how long a command that would not wait should do so all the same, if it needs the
    /// board of a preemptible job. That spares it a start beside a job that has yet to stop.
    pub fn time_to_preempt(
        &self,
        Waiter { boards: wanted, hold, .. }: &Waiter,
    ) -> Option<Duration> {
        self.jobs.0.values().find(|job| job.preemptible)?;
        let boards = self.boards_by_index();
        let context = self.context(&boards, hold, Standing::Behind);
        let to_take = context.boards_to_take_for(wanted, &context.decide_any(wanted));
        let preempts = to_take.iter().any(|board| board.preemptible_users().next().is_some());
        preempts.then(|| self.policy.schedule.grace + 3 * HAND_OVER_TIMEOUT)
    }

    /// Proposes to give a caller that would queue its boards at once, or else a place. Serve the
    /// queue first: what is then free is of no use to anyone who waits.
    pub fn enqueue(&mut self, waiter: &Waiter) -> Result<Proposal, Refusal> {
        if let Some(proposal) = self.propose_step(waiter) {
            return Ok(proposal);
        }
        self.meet();
        let boards = self.boards_by_index();
        let context = self.context(&boards, &waiter.hold, Standing::Behind);
        let decision = context.decide_any(&waiter.boards);
        match decision.boards {
            Ok(boards) if !decision.provisional && self.is_ready_to_serve() => {
                Ok(context.propose_for(waiter, boards))
            }
            Err(refusal @ Refusal::TooMany { .. }) => Err(refusal),
            _ if self.queue.count(waiter.id.user) >= MAX_HOLDS => Err(Refusal::too_many("waits")),
            _ => {
                self.check_limits(&waiter.boards, &waiter.hold)?;
                Ok(Proposal::join(waiter.clone(), decision.provisional || self.is_job_ending()))
            }
        }
    }

    /// Gets ready to decide on a request.
    pub(super) fn meet(&mut self) {
        // A grant that the caller has yet to ask for is proposed again when it does.
        let _ = self.next_turn();
    }

    /// Proposes a login hold for a process that carries on an ended login, as `mosh-server` does,
    /// unless that process has a hold already, or its user only borrows the board.
    pub fn carry_on(&self, uuid: &str, ended: Session, hold: &HoldRequest) -> Option<Proposal> {
        let board = self.boards.get(uuid)?;
        let own = board.ownership(hold.user).filter(|own| !own.is_borrower())?;
        let is_its_own = own.ended_sessions.contains(&ended);
        let hold = &hold.within(own.part_of(ended));
        let is_new = self.watched_processes().all(|(_, it)| Some(it) != hold.term.process());
        (is_its_own && is_new).then(|| self.propose_grant(hold, vec![board]))
    }
}
