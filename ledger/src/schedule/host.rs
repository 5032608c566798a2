//! The host's memory and cores, which are counted among the jobs that give `--mem` or `--cpus`.
//!
//! Such a job must fit beside the others, and beside the head. A head that lacks this room for longer than it lacks
//! boards reserves only the room, so that its boards serve others meanwhile.

use std::collections::BTreeMap;

use common::jobs::HostSize;

use super::tenants::{Leaves, Loss};
use super::window::Expected;
use super::{Ask, Decision};
use crate::ledger::Ledger;
use crate::model::*;

/// A job that has some of the host, or has been promised it.
struct HostTenant<'a> {
    id: RequestId,
    size: HostSize,
    /// It has started.
    job: Option<&'a Job>,
    end: Option<Tick>,
}

impl HostTenant<'_> {
    fn yields_to(&self, asker: &HoldRequest, now: Tick) -> bool {
        !asker.preemptible && self.job.is_some_and(|job| job.preemptible && !job.is_stuck(now))
    }
}

impl Ledger {
    pub fn set_host_size(&mut self, size: HostSize) {
        (self.host_size, self.outbox.replan) = (size, true);
    }

    /// Refuses what the whole host is too small for.
    pub(super) fn check_host_size(&self, asked: HostSize) -> Result<(), Refusal> {
        let too_large = Invalid::HostTooSmall { asked, all: self.host_size };
        asked.fits_in(self.host_size).then_some(()).ok_or(Refusal::Invalid(too_large))
    }

    fn host_tenants(&self, asker: &HoldRequest) -> impl Iterator<Item = HostTenant<'_>> {
        let promised = self.schedule.promises.iter().filter_map(|it| self.queue.find(it.waiter));
        let granted = self.holds().filter(|hold| hold.term == Term::Submitted);
        let coming = promised.map(|waiter| &waiter.hold).chain(granted.map(|hold| &hold.request));
        let coming = coming.filter_map(|hold| {
            let (id, end) = (hold.request_id()?, hold.time.map(|time| self.now() + time));
            Some((id, HostTenant { id, size: hold.terms().host, job: None, end }))
        });
        let running = self.jobs().filter(|(_, job)| !job.has_ended()).map(|(id, job)| {
            let end = job.deadline.filter(|_| !job.is_stuck(self.now()));
            HostTenant { id, size: job.terms.host, job: Some(job), end }
        });
        let own = asker.request_id();
        let all = BTreeMap::from_iter(coming).into_values().chain(running);
        all.filter(move |it| !it.size.is_none() && Some(it.id) != own)
    }

    /// Returns what the jobs that would not give way to the request leave of the host.
    pub(crate) fn host_left_for(&self, asker: &HoldRequest) -> HostSize {
        if asker.terms().host.is_none() {
            return self.host_size;
        }
        let staying = self.host_tenants(asker).filter(|it| !it.yields_to(asker, self.now()));
        staying.fold(self.host_size, |left, it| left.less(it.size))
    }
}

impl<'a> Ask<'a> {
    /// Returns the room for a request that has no time limit: what is left now, and will be once the head has started.
    /// Where that start is unknown, the head waits for the jobs from before its arrival, and for no later ones.
    pub fn host_room(&self) -> HostSize {
        let is_counted = !self.hold.preemptible && !self.hold.terms().host.is_none();
        let Some(head) = self.head.filter(|_| is_counted) else { return self.host_left };
        let arrived = self.ledger.queue.find(head.id).map(|it| it.hold.arrived);
        let outlasts = |it: &HostTenant<'_>| match head.expected_start {
            Some(at) => it.end.is_none_or(|end| at < end + self.policy().schedule.grace),
            None => it.job.is_none_or(|job| arrived <= Some(job.since)),
        };
        let staying = self.ledger.host_tenants(self.hold);
        let staying = staying.filter(|it| it.id != head.id && !it.yields_to(self.hold, self.now));
        let spare = self.ledger.host_size.less(head.host);
        let spare = staying.filter(outlasts).fold(spare, |left, it| left.less(it.size));
        // In each of the two sizes, this is the lesser.
        self.host_left.less(self.host_left.less(spare))
    }

    pub fn host_window(&self) -> Window {
        let asked = self.hold.terms().host;
        match self.head {
            _ if asked.fits_in(self.host_room()) => Window::ANY,
            Some(head) if asked.fits_in(self.host_left) => {
                Window { open_ended: false, longest: head.backfill(self.policy(), self.now) }
            }
            _ => Window::NONE,
        }
    }

    /// Returns when the request can expect its room, unless it has that now.
    pub(super) fn host_expected(&self) -> Option<Expected> {
        let asked = self.hold.terms().host;
        (!asked.fits_in(self.host_left)).then_some(())?;
        let grace = self.policy().schedule.grace;
        let staying = self.ledger.host_tenants(self.hold);
        let staying = staying.filter(|it| !it.yields_to(self.hold, self.now));
        let leaves = |it: HostTenant<'_>| {
            (it.end.map_or(Leaves::Sometime, |end| Leaves::At(end + grace)), it.size)
        };
        let mut staying = Vec::from_iter(staying.map(leaves));
        staying.sort();
        // The last to leave are put back for as long as the request still fits.
        let mut left = self.ledger.host_size;
        let last_in_the_way = staying.into_iter().rev().find(|(_, size)| {
            left = left.less(*size);
            !asked.fits_in(left)
        });
        Some(match last_in_the_way {
            Some((Leaves::At(end), _)) => Expected { at: end.max(self.now), is_known: true },
            _ => self.open_end(),
        })
    }

    /// Adds the preemptible jobs that must go for the request's room, on whichever boards they are.
    pub(super) fn with_host_victims(&self, mut decision: Decision<'a>) -> Decision<'a> {
        let asked = self.hold.terms().host;
        if asked.is_none() || decision.boards.is_err() {
            return decision;
        }
        let is_victim = |id| decision.victims.iter().any(|(_, it)| it.job() == Some(id));
        let yielding = self.ledger.host_tenants(self.hold);
        let yielding = yielding.filter(|it| it.yields_to(self.hold, self.now) && !is_victim(it.id));
        let mut yielding = Vec::from_iter(yielding.filter_map(|it| Some((it.id, it.job?))));
        yielding.sort_by_key(|(_, job)| Loss::of(job, self.now));
        let mut left = self.host_left;
        for (id, job) in yielding.into_iter().rev() {
            if asked.fits_in(left.less(job.terms.host)) {
                left = left.less(job.terms.host);
            } else if let Some(board) = self.boards().find(|it| job.boards.contains(&it.uuid)) {
                decision.victims.push((board, Victim::Job(id)));
            }
        }
        decision
    }
}
