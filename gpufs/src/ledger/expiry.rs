//! Holds that end at a time, their own or that of `limits.max_hold`, and the warning before it.

use std::time::Duration;

use common::status::HoldKind;

use super::{Board, Ending, Hold, Ledger, Log, Tenure, What, apply};
use crate::clock::Tick;

/// The warning comes a tenth of the hold's length before its end, and no earlier than this.
const LONGEST_LEAD: Duration = Duration::from_secs(3600);

/// How long a hold, or a board's lingering, may go on.
#[derive(Clone, Copy)]
struct Lease {
    warn_at: Tick,
    end: Tick,
    why: Ending,
}

impl Lease {
    fn new(
        since: Tick,
        until: Option<Tick>,
        max_hold: Option<Duration>,
        warned_at: Option<Tick>,
    ) -> Option<Lease> {
        let lead = |span: Duration| (span / 10).min(LONGEST_LEAD);
        let lease =
            |span, why| Lease { warn_at: since + (span - lead(span)), end: since + span, why };
        let timed = until.map(|until| lease(until.since(since), Ending::Expired));
        let limited = max_hold.map(|span| {
            // A limit that has been lowered finds holds that are past it. They get the whole warning.
            let lease = lease(span, Ending::Limit);
            Lease { end: warned_at.map_or(lease.end, |at| lease.end.max(at + lead(span))), ..lease }
        });
        timed.into_iter().chain(limited).min_by_key(|lease| lease.end)
    }

    fn of(hold: &Hold, max_hold: Option<Duration>) -> Option<Lease> {
        Lease::new(hold.since, hold.term.until(), max_hold, hold.warned_at)
    }

    fn of_lingering(tenure: &Tenure, max_hold: Option<Duration>) -> Option<Lease> {
        let since = tenure.youngest.filter(|_| tenure.holds.is_empty())?;
        Lease::new(since, None, max_hold, tenure.warned_at)
    }
}

/// Says whether the warning is due just now. One that is no longer true is forgotten.
fn warn(lease: Option<Lease>, warned_at: &mut Option<Tick>, now: Tick) -> bool {
    let before = *warned_at;
    *warned_at = before.or(Some(now)).filter(|_| lease.is_some_and(|lease| lease.warn_at <= now));
    before.is_none() && warned_at.is_some()
}

impl Tenure {
    /// When [`Board::expire`] will next have something to do, and whether any warning stands.
    fn next_expiry(&self, max_hold: Option<Duration>) -> (Option<Tick>, bool) {
        // Holds reach the limit in order, so those after the first that has no warning can wait.
        let untimed = || self.holds.iter().filter(|hold| hold.term.until().is_none());
        let warned = untimed().take_while(|hold| hold.warned_at.is_some()).count();
        let holds = untimed().take(warned + 1).chain(self.hold_of_kind(HoldKind::Timed));
        let leases = holds.map(|hold| (Lease::of(hold, max_hold), hold.warned_at));
        let leases = leases.chain([(Lease::of_lingering(self, max_hold), self.warned_at)]);
        leases.fold((None, false), |(due, standing), (lease, warned_at)| {
            let next =
                lease.map(|lease| if warned_at.is_some() { lease.end } else { lease.warn_at });
            (due.into_iter().chain(next).min(), standing || warned_at.is_some())
        })
    }
}

impl Board {
    fn expire(&mut self, max_hold: Option<Duration>, now: Tick, log: &mut Log) {
        let Some(tenure) = &mut self.tenure else { return };
        let (due, warning_stands) = tenure.next_expiry(max_hold);
        if !warning_stands && due.is_none_or(|due| now < due) {
            return;
        }
        let owner = Some(tenure.uid);
        let mut announce = |kind: Option<HoldKind>, lease: Option<Lease>| {
            let ahead = lease.filter(|lease| now < lease.end);
            log.extend(
                ahead.map(|Lease { end, why, .. }| (owner, What::Nearing { kind, at: end, why })),
            );
        };
        for hold in &mut tenure.holds {
            if warn(Lease::of(hold, max_hold), &mut hold.warned_at, now) {
                announce(Some(hold.term.kind()), Lease::of(hold, max_hold));
            }
        }
        if warn(Lease::of_lingering(tenure, max_hold), &mut tenure.warned_at, now) {
            announce(None, Lease::of_lingering(tenure, max_hold));
        }

        let over =
            |lease: Option<Lease>, why| lease.is_some_and(|it| it.end <= now && it.why == why);
        let limited = over(Lease::of_lingering(tenure, max_hold), Ending::Limit)
            || tenure.holds.iter().any(|hold| over(Lease::of(hold, max_hold), Ending::Limit));
        for why in [Ending::Expired, Ending::Limit] {
            self.end_holds(|hold| over(Lease::of(hold, max_hold), why), why, now, log);
        }
        if limited {
            log.push((owner, What::Taken(Ending::Limit)));
            if self.holds().is_empty() {
                self.ended_at = Some(now);
                self.vacate(log);
            }
        }
    }
}

impl Ledger {
    pub(super) fn expire(&mut self, now: Tick) {
        for (uuid, board) in &mut self.boards {
            let limits = board.owner().and_then(|uid| self.limits.get(&uid));
            let max_hold = limits.unwrap_or(&self.policy.limits).max_hold;
            apply(uuid, board, &mut self.actions, |board, log| board.expire(max_hold, now, log));
        }
    }

    pub(super) fn next_expiry(&self) -> Option<Tick> {
        let tenures = self.boards.values().filter_map(|board| board.tenure.as_ref());
        tenures.filter_map(|tenure| tenure.next_expiry(self.limits(tenure.uid).max_hold).0).min()
    }

    /// When one of this user's holds will be ended, if it lasts.
    pub fn end_of(&self, owner: common::Uid, hold: &Hold) -> Option<Tick> {
        Lease::of(hold, self.limits(owner).max_hold).map(|lease| lease.end)
    }
}
