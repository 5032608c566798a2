//! The way in for every request: it is granted, queued, asked to wait a moment, or refused.

use std::time::Duration;

use common::protocol::Lock;

use super::{Proposal, Rank};
use crate::ledger::Ledger;
use crate::model::*;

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
        let ask = self.ask(&boards, hold, Rank::Behind);
        let decision = ask.decide(want);
        let awaits_driver = !matches!(want, Want::Board(_)) && self.is_starting(now);
        let is_short = decision.boards.is_err() || !decision.victims.is_empty();
        if now < deadline
            && (decision.is_provisional() || awaits_driver || (is_short && self.is_job_ending()))
        {
            self.look_again(&decision.doubtful());
            return Ok(Admission::AskAgain);
        }
        let count = if let Want::Any(wanted) = want { wanted.count } else { 1 };
        let slots = self.inventory.slots().count() as u32;
        match (decision.boards.clone(), self.driver_fault()) {
            (Ok(_), _) => Ok(Admission::Accepted(ask.propose(want, hold, decision))),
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

    /// Returns the command's request as it queues, unless it is to be answered at once. One that would not wait
    /// does so all the same for a preemptible job, which spares it a start beside one that has yet to stop.
    pub fn to_queue(&self, lock: &Lock, waiter: &Waiter) -> Option<Waiter> {
        if lock.wait {
            return Some(waiter.clone());
        }
        self.jobs.0.values().find(|job| job.preemptible)?;
        let boards = self.boards_by_index();
        let ask = self.ask(&boards, &waiter.hold, Rank::Behind);
        let gives_up_at =
            Some(waiter.hold.arrived + self.policy.schedule.grace + 3 * HAND_OVER_TIMEOUT);
        let preempts = ask.decide(&Want::Any(waiter.boards.clone())).stops_jobs();
        preempts.then(|| Waiter { gives_up_at, ..waiter.clone() })
    }

    /// Proposes to give a caller that would queue its boards at once, or else a place. Serve the
    /// queue first: what is then free is of no use to anyone who waits.
    pub fn enqueue(&mut self, waiter: &Waiter) -> Result<Proposal, Refusal> {
        if let Some(proposal) = self.propose_step(waiter) {
            return Ok(proposal);
        }
        self.meet();
        let boards = self.boards_by_index();
        let ask = self.ask_for(&boards, waiter, Rank::Behind);
        let decision = ask.place(&ask.offers(), &waiter.boards);
        let is_brief = decision.is_provisional() && decision.victims.is_empty();
        match decision.boards.clone() {
            Ok(_)
                if !decision.is_provisional()
                    && decision.victims.is_empty()
                    && self.is_ready_to_serve() =>
            {
                Ok(ask.propose_turn(waiter, decision))
            }
            Err(refusal @ Refusal::TooMany { .. }) => Err(refusal),
            _ if self.queue.count(waiter.id.user) >= MAX_HOLDS => Err(Refusal::too_many("waits")),
            _ => {
                self.check_limits(&waiter.boards, &waiter.hold)?;
                Ok(Proposal::join(waiter.clone(), is_brief || self.is_job_ending()))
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
