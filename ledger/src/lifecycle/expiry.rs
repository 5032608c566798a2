//! Holds that end at a time, their own or that of `limits.max_hold`, and the warning before it.

use std::time::Duration;

use common::Uid;
use common::jobs::TaskId;
use common::status::HoldKind;

use crate::ledger::Ledger;
use crate::model::*;

/// How long a hold, or a board's lingering, may go on.
#[derive(Clone, Copy)]
struct Lease {
    kind: Option<HoldKind>,
    why: EndReason,
    /// The warning comes this long before `due`.
    notice: Duration,
    warn_at: Tick,
    due: Tick,
    warned_at: Option<Tick>,
}

impl Lease {
    fn of_hold(hold: &Hold, max_hold: Option<Duration>) -> Option<Lease> {
        Lease::as_if_warned(hold, max_hold, hold.warned_at)
    }

    fn as_if_warned(hold: &Hold, max_hold: Option<Duration>, at: Option<Tick>) -> Option<Lease> {
        let lease = |span, why| Lease::new(Some(hold.kind()), hold.since, span, why, at);
        let timed =
            hold.term.until().map(|until| lease(until.since(hold.since), EndReason::Expired));
        let limited =
            max_hold.filter(|_| hold.is_limited()).map(|span| lease(span, EndReason::Limit));
        timed.into_iter().chain(limited).min_by_key(|lease| lease.end())
    }

    fn of_lingering(ownership: &Ownership, max_hold: Option<Duration>) -> Option<Lease> {
        let since = ownership
            .youngest_ended
            .filter(|_| ownership.is_lingering() && !ownership.is_borrower())?;
        Some(Lease::new(None, since, max_hold?, EndReason::Limit, ownership.warned_at))
    }

    fn new(
        kind: Option<HoldKind>,
        since: Tick,
        span: Duration,
        why: EndReason,
        warned_at: Option<Tick>,
    ) -> Lease {
        let notice = notice_of(span);
        Lease { kind, why, notice, warn_at: since + (span - notice), due: since + span, warned_at }
    }

    /// A limit that has been lowered finds holds that are already past it. They get the whole notice.
    fn end(self) -> Tick {
        let warned_at = self.warned_at.filter(|_| self.why == EndReason::Limit);
        warned_at.map_or(self.due, |at| self.due.max(at + self.notice))
    }
}

/// Gives the warning if it is due, and returns when it was given. A warning that is no longer true,
/// because the end has moved, is forgotten.
fn warn(
    (user, job): (Uid, Option<TaskId>),
    warned_at: Option<Tick>,
    lease: impl Fn(Option<Tick>) -> Option<Lease>,
    log: &mut BoardLog<'_>,
) -> Option<Tick> {
    lease(warned_at).filter(|lease| lease.warn_at <= log.now)?;
    // The warning can itself move the end.
    let ahead = lease(Some(log.now)).filter(|lease| warned_at.is_none() && log.now < lease.end());
    if let Some(lease) = ahead {
        let expiry = Expiry { kind: lease.kind, at: lease.end(), why: lease.why };
        log.announce(Some(user), Event::HoldEnding(expiry, job));
    }
    warned_at.or(Some(log.now))
}

impl Ownership {
    /// Returns when the next warning or end is due, and whether any warning stands.
    fn next_expiry(&self, max_hold: Option<Duration>) -> (Option<Tick>, bool) {
        // Holds reach the limit in order, so those after the first that has no warning can wait.
        let is_limited = |hold: &&Hold| hold.term.until().is_none() && hold.is_limited();
        let untimed = || self.holds.iter().filter(is_limited);
        let warned = untimed().take_while(|hold| hold.warned_at.is_some()).count();
        let holds = untimed().take(warned + 1).chain(self.holds.timed());
        let leases = holds.map(|hold| (Lease::of_hold(hold, max_hold), hold.warned_at));
        let leases = leases.chain([(Lease::of_lingering(self, max_hold), self.warned_at)]);
        leases.fold((None, false), |(due, standing), (lease, warned_at)| {
            let next = lease.map(|it| if warned_at.is_some() { it.end() } else { it.warn_at });
            (due.into_iter().chain(next).min(), standing || warned_at.is_some())
        })
    }
}

impl Board {
    fn expire(&mut self, user: Uid, max_hold: Option<Duration>, log: &mut BoardLog<'_>) {
        let Some(ownership) = self.ownership_mut(user) else { return };
        let lingering = Lease::of_lingering(ownership, max_hold);
        let lease = |warned_at| Some(Lease { warned_at, ..lingering? });
        ownership.warned_at = warn((user, None), ownership.warned_at, lease, log);
        ownership.holds.set_warnings(log, |hold, log| {
            let job = hold.label.as_ref().map(|label| label.id);
            warn((user, job), hold.warned_at, |at| Lease::as_if_warned(hold, max_hold, at), log)
        });

        let now = log.now;
        let is_over =
            |lease: Option<Lease>, why| lease.is_some_and(|it| it.end() <= now && it.why == why);
        let ends =
            |hold: &Hold, why| hold.user == user && is_over(Lease::of_hold(hold, max_hold), why);
        let at_limit = is_over(Lease::of_lingering(ownership, max_hold), EndReason::Limit)
            || ownership.holds.iter().any(|hold| ends(hold, EndReason::Limit));
        for why in [EndReason::Expired, EndReason::Limit] {
            self.end_holds(|hold| ends(hold, why), why, log);
        }
        if at_limit {
            log.notify(user, News::ReachedLimit);
            if self.holds_of(user).is_empty() {
                self.hold_ended_at = Some(now);
                log.order_sample();
                self.vacate(|ownership| ownership.user == user, log);
            }
        }
    }
}

impl Ledger {
    pub(crate) fn expire_holds(&mut self) {
        let mut due = Vec::new();
        for board in self.boards.values() {
            for ownership in &board.ownerships {
                let max_hold = self.limits.of(ownership.user).max_hold;
                let (next, warning_stands) = ownership.next_expiry(max_hold);
                if warning_stands || next.is_some_and(|next| next <= self.now()) {
                    due.push((board.uuid.clone(), ownership.user, max_hold));
                }
            }
        }
        for (uuid, user, max_hold) in due {
            self.edit(&uuid, |board, log| board.expire(user, max_hold, log));
        }
    }

    pub(crate) fn next_expiry(&self) -> Option<Tick> {
        let ownerships = self.boards.values().flat_map(|board| &board.ownerships);
        ownerships.filter_map(|it| it.next_expiry(self.limits.of(it.user).max_hold).0).min()
    }

    /// This is [`end_of`](Self::end_of), or the time at which the hold's job is stopped if that is sooner.
    pub(crate) fn known_end_of(&self, hold: &Hold) -> Option<Tick> {
        self.end_of(hold).into_iter().chain(hold.deadline()).min()
    }

    /// Returns when a hold will be ended if it lasts, or `None` if its end is open.
    pub(crate) fn end_of(&self, hold: &Hold) -> Option<Tick> {
        Lease::of_hold(hold, self.limits.of(hold.user).max_hold).map(Lease::end)
    }
}
