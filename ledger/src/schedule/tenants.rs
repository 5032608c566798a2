//! What is on a board, and when each of those would leave it for an asker.

use std::cmp::Reverse;
use std::time::Duration;

use common::Uid;
use common::jobs::JobId;

use super::Ask;
use crate::model::*;

/// A hold, or what an ended one has left. Of several that are alike, the last to end stands for all.
pub(super) struct Tenant<'a> {
    pub user: Uid,
    pub part: Part,
    pub hold: Option<&'a Hold>,
    pub leaves: Leaves,
}

/// These are in the order in which tenants are taken away to make room.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Leaves {
    /// Its hold has just ended, and the next sample is likely to show that it has left nothing.
    Now,
    /// It gives way to the asker.
    Yields(Loss, Victim),
    At(Tick),
    /// It ends in the ordinary course of work, at a time that nobody knows.
    Sometime,
    /// It ends only if someone chooses to unlock it.
    Never,
    /// It is a login or a lock of the asker's own that is not in their way. Nobody waits for those.
    Stays,
}

/// What an eviction costs its victim, from the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Loss {
    /// A job that is being stopped anyway loses nothing. Of the rest the last to have come goes first, and of an
    /// array's tasks the last to have started.
    Job {
        runs: bool,
        number: Reverse<JobId>,
        age: Duration,
    },
    Board {
        has_program: bool,
        idle_since: Option<Tick>,
    },
}

impl Loss {
    pub fn of(job: &Job, now: Tick) -> Loss {
        Loss::Job {
            runs: job.stopping.is_none(),
            number: Reverse(job.number()),
            age: now.since(job.since),
        }
    }
}

impl Tenant<'_> {
    pub fn is_idle_owner(&self) -> bool {
        matches!(self.leaves, Leaves::Yields(Loss::Board { .. }, _))
    }

    pub fn end(&self) -> Option<Tick> {
        if let Leaves::At(end) = self.leaves { Some(end) } else { None }
    }
}

impl Ask<'_> {
    /// Returns the tenants in the order of their leaving.
    pub(super) fn tenants<'b>(&self, board: &'b Board, asked: Part) -> Vec<Tenant<'b>> {
        let (mut all, is_changing_hands) = (Vec::new(), board.is_changing_hands(self.now));
        for own @ &Ownership { user, .. } in &board.ownerships {
            let yields = self.owner_yields(board, own);
            for hold in own.holds.distinct() {
                let mut tenant =
                    Tenant { user, part: hold.part(), hold: Some(hold), leaves: self.end_of(hold) };
                // A container that has yet to start goes with the job that it is made in.
                let outer = hold
                    .label
                    .iter()
                    .flat_map(|it| &it.inside)
                    .map(|&token| RequestId { user, token });
                let mut jobs = hold.request_id().into_iter().chain(outer);
                let yields = match hold.preemptible {
                    // It can be stopped as soon as it has started.
                    true if hold.term == Term::Submitted && !self.hold.preemptible => {
                        Some(Leaves::At(self.now + self.policy().schedule.grace))
                    }
                    true => jobs.find_map(|id| self.job_yields(id)),
                    false => yields,
                };
                if user == self.user()
                    && !hold.is_job()
                    && self.clash(board, &tenant, asked).is_none()
                {
                    tenant.leaves = Leaves::Stays;
                }
                all.push(Tenant { leaves: yields.unwrap_or(tenant.leaves), ..tenant });
            }
            // What is left beside a hold of the whole board goes with that, unless a session lives on.
            let outlasts = !own.holds.has_firm_whole() || !own.ended_sessions.is_empty();
            for part in own.left_parts().filter(|_| outlasts) {
                let job =
                    self.ledger.preemptible_jobs_on(&board.uuid).map(|(id, _)| id).find(|id| {
                        id.user == user
                            && part.preemptible.map_or(own.is_borrower(), |it| it == id.token)
                    });
                let leaves = match is_changing_hands && board.is_about_to_go(own, part, self.now) {
                    true => Leaves::Now,
                    false => job
                        .and_then(|id| self.job_yields(id))
                        .or(yields)
                        .unwrap_or(Leaves::Sometime),
                };
                all.push(Tenant { user, part, hold: None, leaves });
            }
        }
        all.sort_by_key(|tenant| tenant.leaves);
        all
    }

    /// A job that has outlived SIGKILL has no known end any more.
    pub(super) fn end_of(&self, hold: &Hold) -> Leaves {
        let grace = hold.grace(self.policy());
        match hold.end().map(|end| end + grace).filter(|end| self.now < *end + STUCK_AFTER) {
            _ if !KindRules::of(hold.kind()).ends_by_itself => Leaves::Never,
            Some(end) => Leaves::At(end),
            None => Leaves::Sometime,
        }
    }
}

impl Board {
    /// Returns whether this is left of a hold that has just ended, on a board that is changing hands.
    fn is_about_to_go(&self, own: &Ownership, part: Part, now: Tick) -> bool {
        let has_just_ended = |ended: &EndedPart| {
            let is_it = |session| own.activity.just_ended.iter().any(|(it, _)| *it == session);
            ended.part == part && ended.session.is_none_or(is_it)
        };
        !self.has_holds() || self.is_leaving(own, now) || own.ended_parts.iter().any(has_just_ended)
    }
}
