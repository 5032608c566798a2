//! From the calendar to the plan: keeping boards clear for a booking, and making it a hold at its time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use common::{Index, Uid};

use crate::ledger::Ledger;
use crate::model::*;
use crate::schedule::{Proposal, Rank};

/// A booking is late if it lacks a board for this long, and none is about to be let go.
const LATE_AFTER: Duration = Duration::from_secs(2);
/// Fewer than this many are given up before the calendar is next stored.
const MAX_GIVEN_UP: usize = 32;

impl Ledger {
    pub(crate) fn review_calendar(&mut self) {
        self.apply_drains();
        let (given_up, wall) = (&mut self.schedule.given_up, self.clock.wall);
        given_up.retain(|(_, end)| wall < *end);
        self.calendar.bookings.retain(|id, booking| !given_up.contains(&(*id, booking.end)));
        let open = Vec::from_iter(self.open_bookings().map(|(id, _)| id));
        self.schedule.started.retain(|id, _| open.contains(id));
        open.into_iter().for_each(|id| self.follow_booking(id));
        self.review_booked_jobs();
        if self.knows_its_boards() {
            self.exchange_boards();
        }
        self.plan.booked = self.booked_spans();
        // From its lead on, a booking may exchange its boards.
        let lead = self.policy.schedule.lead;
        let starts = self
            .plan
            .booked
            .values()
            .flatten()
            .flat_map(|span| span.end.into_iter().chain([span.start.before(lead), span.start]));
        starts
            .filter(|start| self.now() < *start)
            .min()
            .into_iter()
            .for_each(|start| self.replan_at(start));
    }

    /// A job that was submitted into a booking is passed over until that begins, or is gone.
    fn review_booked_jobs(&mut self) {
        let lines = self.queue.users().flat_map(|user| {
            self.queue.lines(user).iter().take_while(|it| it[0].hold.terms().booking.is_some())
        });
        let jobs = lines.flatten().map(|it| (it.id, self.awaited_booking(it).is_some()));
        for (id, waits) in Vec::from_iter(jobs) {
            if waits {
                self.queue.stopped.insert(id);
            } else if self.queue.stopped.remove(&id) {
                self.pass_reservation_to(id);
            }
        }
    }

    pub(crate) fn awaited_booking(&self, waiter: &Waiter) -> Option<BookingId> {
        waiter.hold.terms().booking.filter(|id| {
            self.open_bookings().any(|(it, _)| it == *id) && !self.schedule.started.contains_key(id)
        })
    }

    fn apply_drains(&mut self) {
        let wall = self.clock.wall;
        self.calendar.drains.values_mut().for_each(|drain| drain.begun |= drain.start <= wall);
        let begun = self.calendar.drains.iter().filter(|(_, drain)| drain.begun);
        let drained: BTreeMap<Index, BookingId> = begun
            .flat_map(|(id, drain)| self.drained_by(drain).map(|board| (board.index, *id)))
            .collect();
        self.boards
            .values_mut()
            .for_each(|board| board.drained = drained.get(&board.index).copied());
    }

    /// Notes which boards a booking whose time has come has been given, and ends it with their holds.
    fn follow_booking(&mut self, id: BookingId) {
        let (booking, wall) = (&self.calendar.bookings[&id], self.clock.wall);
        let mut progress = self.schedule.started.remove(&id).unwrap_or_default();
        // The clock may have been set back.
        if wall < booking.start && progress.given.is_empty() {
            return;
        }
        let (user, end, was_given) = (booking.user, booking.end, progress.given.len());
        let mut held = 0;
        for board in booking.boards.iter().filter_map(|uuid| self.boards.get(uuid)) {
            let Some(own) = board.ownership(user) else { continue };
            let timed = own.holds.whole_timed();
            // A hold of the user's own that outlasts the booking is left as it is.
            let serves = |hold: &Hold| {
                hold.booking() == Some(id) || hold.term.until() >= Some(self.clock.tick(end))
            };
            if timed.is_some_and(|hold| serves(hold) || progress.given.contains(&board.uuid)) {
                progress.given.insert(board.uuid.clone());
                progress.used |= own.idle_since.is_none() || own.has_firm_job();
                held += 1;
            }
        }
        let is_over = match progress.given.len() {
            0 => end <= wall,
            given => held == 0 || (end <= wall && given < booking.wanted.count as usize),
        };
        if is_over {
            self.calendar.bookings.remove(&id);
            let given_up = &mut self.schedule.given_up;
            given_up.extend((wall < end).then_some((id, end)));
            given_up.drain(..given_up.len().saturating_sub(MAX_GIVEN_UP));
            return;
        }
        if was_given < progress.given.len() {
            let boards = self.indexes(&progress.given);
            self.outbox.notify(user, boards, News::BookingBegan { id, end });
            if was_given == 0 {
                self.announce_booking(id, user, BookingStep::Began);
            }
        }
        self.schedule.started.insert(id, progress);
    }

    /// Returns the boards that a booking has yet to be given.
    fn pending_boards<'a>(
        &'a self,
        id: BookingId,
        booking: &'a Booking,
    ) -> impl Iterator<Item = &'a Board> {
        let given = self.schedule.started.get(&id).map(|progress| &progress.given);
        let pending =
            booking.boards.iter().filter(move |uuid| given.is_none_or(|it| !it.contains(*uuid)));
        pending.filter_map(|uuid| self.boards.get(uuid))
    }

    fn booked_spans(&self) -> BTreeMap<Index, Vec<BookedSpan>> {
        let mut spans = BTreeMap::<Index, Vec<BookedSpan>>::new();
        for (id, booking) in self.open_bookings() {
            let (start, end) = (self.clock.tick(booking.start), Some(self.clock.tick(booking.end)));
            let span = BookedSpan { id, user: Some(booking.user), start, end };
            self.pending_boards(id, booking)
                .for_each(|it| spans.entry(it.index).or_default().push(span));
        }
        for (&id, drain) in &self.calendar.drains {
            let start = if drain.begun { Tick::default() } else { self.clock.tick(drain.start) };
            let span = BookedSpan { id, user: None, start, end: None };
            self.drained_by(drain).for_each(|it| spans.entry(it.index).or_default().push(span));
        }
        spans.values_mut().for_each(|spans| spans.sort_by_key(|span| span.start));
        spans
    }

    pub(super) fn hold_of(&self, booking: &Booking) -> HoldRequest {
        let length = booking.end.duration_since(booking.start).unsigned_abs();
        let until = self.clock.tick(booking.end).min(self.now() + length);
        HoldRequest::new(booking.user, Term::Timed { until }, self.now())
    }

    /// Proposes to give a booking whose time has come those of its boards that it can have. If there is
    /// none, those who are in the way are told.
    pub(crate) fn next_for_bookings(&mut self) -> Option<Proposal> {
        for id in Vec::from_iter(self.schedule.started.keys().copied()) {
            let booking = &self.calendar.bookings[&id];
            let (boards, hold) = (
                self.boards_by_index(),
                HoldRequest { purpose: Purpose::Booking(id), ..self.hold_of(booking) },
            );
            let ask = self.ask(&boards, &hold, Rank::First).unhindered();
            let pending: Vec<&Board> = self.pending_boards(id, booking).collect();
            let offers = Vec::from_iter(pending.iter().map(|board| ask.offer(board)));
            let (mut open, mut doubtful) = (Vec::new(), Vec::new());
            for offer in ask.cheapest(offers.iter().filter(|it| it.is_at_hand()).collect()) {
                let decision = ask.take(&[offer], Refusal::NONE_FREE);
                doubtful.extend(decision.doubtful());
                open.extend(decision.boards.is_ok().then_some(offer));
            }
            if !open.is_empty() {
                return Some(ask.propose(
                    &Want::Any(booking.wanted.clone()),
                    &hold,
                    ask.take(&open, Refusal::NONE_FREE),
                ));
            }
            let clear = self.clear_for(booking, &pending);
            let late = Vec::from_iter(
                pending.iter().map(|it| it.uuid.clone()).filter(|it| !clear.contains(it)),
            );
            let late_at = self.clock.tick(booking.start) + LATE_AFTER;
            self.look_again(&doubtful);
            if !late.is_empty() && late_at <= self.now() && self.knows_its_boards() {
                self.tell_of_lateness(id, hold.user, &late);
            }
        }
        None
    }

    fn tell_of_lateness(&mut self, id: BookingId, booker: Uid, late: &[Uuid]) {
        let progress = self.schedule.started.entry(id).or_default();
        if std::mem::replace(&mut progress.told_late, true) {
            return;
        }
        let users_of = |uuid: &Uuid| {
            let board = &self.boards[uuid];
            let unheld =
                board.usage().into_iter().flat_map(|it| it.users.iter().flatten().copied());
            BTreeSet::from_iter(board.owners().chain(unheld.filter(|_| !board.is_owned())))
        };
        let users: BTreeSet<Uid> =
            late.iter().flat_map(users_of).filter(|it| *it != booker).collect();
        let told = users.iter().map(|user| {
            (*user, self.indexes(late.iter().filter(|it| users_of(it).contains(user))))
        });
        for (user, boards) in told.collect::<Vec<_>>() {
            self.outbox.notify(user, boards, News::RunningOver { booker });
        }
        let boards = self.indexes(late);
        self.outbox.notify(
            booker,
            boards,
            News::BookingLate { id, users: users.into_iter().collect() },
        );
        self.announce_booking(id, booker, BookingStep::Late);
    }

    /// Returns whether the owner has the board only by a booking that they have not come for.
    pub(crate) fn is_no_show(&self, own: &Ownership) -> bool {
        let booking = own.holds.whole_timed().and_then(|hold| hold.booking());
        // A lock that the booking has prolonged is older than the booking.
        let start = booking
            .and_then(|id| self.calendar.bookings.get(&id))
            .map(|it| self.clock.tick(it.start));
        booking.and_then(|id| self.schedule.started.get(&id)).is_some_and(|progress| !progress.used)
            && start.is_some_and(|start| self.now() >= start + self.policy.schedule.no_show)
            && own.holds.len() == own.holds.logins() + 1
            && self.queue.firm_fronts(own.user).next().is_none()
            && own.has_been_idle_for(self.policy.schedule.no_show, self.now())
    }
}
