//! The way in for every request: it is granted, queued, asked to wait a moment, or refused.

use std::time::Duration;

use super::Proposal;
use crate::ledger::Ledger;
use crate::model::*;
use crate::refusal::Refusal;

/// A caller that does not queue still waits this long for a board that is changing hands.
pub const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub enum Admission {
    Accepted(Proposal),
    /// A board is changing hands or being reclaimed, or the driver is starting.
    AskAgain,
}

impl Ledger {
    /// Decides on a caller that does not queue, and so comes after all who do. Until the deadline it
    /// may be told to ask again.
    pub fn request(&mut self, request: &Request, deadline: Tick) -> Result<Admission, Refusal> {
        let now = self.now();
        let (boards, reservation) = (self.boards_by_index(), self.reservation(now));
        let context = self.context(&boards, &request.hold, reservation.as_ref(), now);
        let decision = context.decide(&request.want);
        if now < deadline {
            let awaits_driver = !matches!(request.want, Want::Board(_)) && self.is_starting(now);
            if decision.provisional || awaits_driver {
                return Ok(Admission::AskAgain);
            }
            let idle = context.boards_to_reclaim(&request.want, &decision);
            if !idle.is_empty() {
                self.reclaim(&idle);
                return Ok(Admission::AskAgain);
            }
        }
        let count = self.inventory.slots().count() as u32;
        match (decision.boards, self.driver_fault(), &request.want) {
            (Ok(boards), ..) => Ok(Admission::Accepted(self.propose_grant(&request.hold, boards))),
            (Err(_), Some(why), _) => Err(Refusal::NoDriver(why)),
            (Err(_), _, Want::Any(wanted)) if wanted.count > count => {
                Err(Refusal::MoreThanExist { wanted: wanted.count, boards: count })
            }
            (Err(refusal), ..) => Err(refusal),
        }
    }

    /// Proposes to give a caller that would queue its boards at once, or else a place. Serve the
    /// queue first: what is then free is of no use to anyone who waits.
    pub fn enqueue(&self, waiter: &Waiter) -> Result<Proposal, Refusal> {
        let now = self.now();
        let (boards, reservation) = (self.boards_by_index(), self.reservation(now));
        let context = self.context(&boards, &waiter.hold, reservation.as_ref(), now);
        let decision = context.decide_any(&waiter.boards);
        match decision.boards {
            Ok(boards) if !decision.provisional => {
                Ok(self.propose_grant(&waiter.hold_at(now), boards))
            }
            Err(refusal @ Refusal::TooMany { .. }) => Err(refusal),
            Err(Refusal::OverLimit { limit, .. }) if waiter.boards.count > limit => {
                Err(Refusal::OverLimit { limit, owned: Vec::new() })
            }
            _ if self.queue.count(waiter.id.user) >= MAX_HOLDS => Err(Refusal::too_many("waits")),
            _ => Ok(Proposal::join(waiter.clone(), decision.provisional)),
        }
    }

    /// Gives a waiter that asks again its place back. Returns whether it has one.
    pub fn rejoin(&mut self, id: RequestId) -> bool {
        self.queue.absent.remove(&id);
        self.queue.brief.remove(&id);
        self.queue.find(id).is_some()
    }

    /// Proposes a login hold for a process that carries on an ended login, as `mosh-server` does,
    /// unless that process has a hold already.
    pub fn carry_on(&self, uuid: &str, ended: Session, hold: &HoldRequest) -> Option<Proposal> {
        let board = self.boards.get(uuid)?;
        let is_its_own = board.ownership(hold.user)?.ended_sessions.contains(&ended);
        let is_new = self.watched_processes().all(|(_, it)| Some(it) != hold.term.process());
        (is_its_own && is_new).then(|| self.propose_grant(hold, vec![board]))
    }
}
