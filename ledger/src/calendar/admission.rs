//! The commands that make and remove bookings and drains.

use std::collections::BTreeSet;
use std::time::Duration;

use common::jobs::Length;
use common::protocol::Selectors;
use common::text::escape;
use common::{Index, Uid};
use jiff::Timestamp;

use crate::ledger::Ledger;
use crate::model::*;

/// One user can have this many bookings, and there can be as many drains.
const MAX_BOOKINGS: usize = 100;
/// A note or a reason has at most this many characters.
const MAX_NOTE: usize = 200;

fn as_note(text: Option<&str>) -> Result<Option<String>, Refusal> {
    match text.map(str::trim).filter(|text| !text.is_empty()) {
        Some(text) if text.chars().count() > MAX_NOTE => {
            Err(Refusal::Invalid(Invalid::LongNote { most: MAX_NOTE }))
        }
        text => Ok(text.map(escape)),
    }
}

impl Ledger {
    pub fn book(
        &mut self,
        user: Uid,
        selectors: &Selectors,
        (start, length): (Timestamp, Duration),
        note: Option<&str>,
    ) -> Result<BookingId, Refusal> {
        let wanted = BoardRequest {
            least_used: false,
            share: None,
            ..self.select(selectors, false, false)?
        };
        if self.open_bookings().filter(|(_, it)| it.user == user).count() >= MAX_BOOKINGS {
            return Err(Refusal::TooMany { things: "bookings", most: MAX_BOOKINGS });
        }
        self.check_booking(user, &wanted, start, length)?;
        let end = start.checked_add(length).map_err(Refusal::bad_value)?;
        let (name, note) = (self.accounts.get(&user).cloned().flatten(), as_note(note)?);
        let booking = Booking { user, name, wanted, boards: BTreeSet::new(), start, end, note };
        let (id, count) = (self.calendar.last_id + 1, booking.wanted.count);
        self.enter(id, &booking)?;
        self.calendar.last_id = id;
        self.announce_booking(id, user, BookingStep::Booked { count, start, end });
        Ok(id)
    }

    fn enter(&mut self, id: BookingId, booking: &Booking) -> Result<(), Refusal> {
        self.check_overlaps(booking)?;
        let has_begun = self.schedule.started.contains_key(&id);
        self.calendar.bookings = self.fit(id, booking).ok_or_else(|| Refusal::FullyBooked {
            next: self.next_fit(booking).filter(|_| !has_begun).map(|time| self.local(time)),
        })?;
        Ok(())
    }

    /// Moves a booking, or changes its length. One that has begun keeps its start and its boards.
    pub fn rebook(
        &mut self,
        id: BookingId,
        (by, is_admin): (Uid, bool),
        start: Option<Timestamp>,
        length: Option<Length>,
    ) -> Result<(), Refusal> {
        let old = self.open_bookings().find(|(it, _)| *it == id).map(|(_, it)| it.clone());
        let old = old.ok_or(Refusal::NoSuchBooking { id })?;
        if old.user != by && !is_admin {
            return Err(Refusal::NotYourBooking { id });
        } else if start.is_some() && self.schedule.started.contains_key(&id) {
            return Err(Refusal::Invalid(Invalid::BookingBegun));
        }
        let before = old.end.duration_since(old.start).unsigned_abs();
        let length = length.and_then(|it| it.from(Some(before.as_millis() as u64)));
        let (start, length) =
            (start.unwrap_or(old.start), length.map_or(before, Duration::from_millis));
        self.check_booking(old.user, &old.wanted, start, length)?;
        let end = start.checked_add(length).map_err(Refusal::bad_value)?;
        if end <= self.clock.wall {
            return Err(Refusal::Invalid(Invalid::BookingBegun));
        }
        // At another time its boards may be ones that a waiter has gathered.
        let boards = if start == old.start { old.boards.clone() } else { BTreeSet::new() };
        self.calendar.bookings.remove(&id);
        if let Err(refusal) = self.enter(id, &Booking { start, end, boards, ..old.clone() }) {
            self.calendar.bookings.insert(id, old);
            return Err(refusal);
        }
        let term = Term::Timed { until: self.clock.tick(end) };
        self.edit_all(|board, log| {
            let Some(own) = board.ownership_mut(old.user) else { return };
            let move_end = |hold: &mut Hold| (hold.term, hold.warned_at) = (term, None);
            own.holds.amend(|hold| hold.booking() == Some(id), move_end, log);
        });
        self.announce_booking(id, old.user, BookingStep::Rebooked { start, end, by });
        Ok(())
    }

    fn check_booking(
        &self,
        user: Uid,
        wanted: &BoardRequest,
        start: Timestamp,
        length: Duration,
    ) -> Result<(), Refusal> {
        let (limits, SchedulePolicy { max_ahead, max_length, .. }) =
            (self.limits.of(user), self.policy.schedule);
        let bounds = [
            ("bookings.max_ahead", self.clock.tick(start).since(self.now()), Some(max_ahead)),
            ("bookings.max_length", length, Some(max_length)),
            ("your limit on how long a hold may last", length, limits.max_hold),
        ];
        for (key, span, most) in bounds {
            most.filter(|most| span > *most)
                .map_or(Ok(()), |most| Err(Refusal::BookingLimit { key, most }))?;
        }
        if length.is_zero() {
            return Err(Refusal::Invalid(Invalid::EmptyBooking));
        } else if limits.guessed && limits.boards.is_some() {
            return Err(Refusal::LookupStalled);
        }
        self.check_limits(wanted, &HoldRequest::new(user, Term::Hog, self.now()))
    }

    /// Refuses a booking that would pass a limit together with others at the same time.
    fn check_overlaps(&self, new: &Booking) -> Result<(), Refusal> {
        let peak = |is_whose: &dyn Fn(Uid) -> bool| {
            let others = self
                .open_bookings()
                .map(|(_, it)| it)
                .filter(|it| is_whose(it.user) && it.overlaps(new));
            let all: Vec<&Booking> = others.chain([new]).collect();
            let at = |time| {
                all.iter()
                    .filter(|it| it.start <= time && time < it.end)
                    .map(|it| it.wanted.count)
                    .sum()
            };
            all.iter().map(|it| at(it.start.max(new.start))).max().unwrap_or(0_u32)
        };
        if let Some(limit) =
            self.limits.of(new.user).boards.filter(|limit| peak(&|it| it == new.user) > *limit)
        {
            return Err(Refusal::OverLimit { limit, owned: Vec::new() });
        }
        let over = self
            .totals_of(new.user)
            .find(|(_, total, members)| peak(&|it| members.contains(&it)) > *total);
        over.map_or(Ok(()), |(group, total, _)| {
            Err(Refusal::OverGroupLimit { group: group.clone(), total })
        })
    }

    /// Removes a booking with the holds that it has made or, for an administrator, a drain.
    pub fn unbook(&mut self, id: BookingId, by: Uid, is_admin: bool) -> Result<(), Refusal> {
        let user = self.open_bookings().find(|(it, _)| *it == id).map(|(_, booking)| booking.user);
        if user.is_none() && !self.calendar.drains.contains_key(&id) {
            return Err(Refusal::NoSuchBooking { id });
        } else if user != Some(by) && !is_admin {
            return Err(Refusal::NotYourBooking { id });
        }
        self.calendar.drains.remove(&id);
        self.calendar.bookings.remove(&id);
        self.edit_all(|board, log| {
            board.end_holds(|it| it.booking() == Some(id), EndReason::Released, log)
        });
        let step =
            if user.is_some() { BookingStep::Unbooked { by } } else { BookingStep::Undrained };
        self.announce_booking(id, user.unwrap_or(by), step);
        if let Some(user) = user.filter(|user| *user != by) {
            self.outbox.notify(user, Vec::new(), News::Unbooked { id, by });
        }
        Ok(())
    }

    /// Takes the listed boards, or else all, out of service at that time, or else now.
    pub fn drain(
        &mut self,
        by: Uid,
        names: &[String],
        start: Option<Timestamp>,
        reason: Option<&str>,
    ) -> Result<BookingId, Refusal> {
        if self.calendar.drains.len() >= MAX_BOOKINGS {
            return Err(Refusal::TooMany { things: "drains", most: MAX_BOOKINGS });
        }
        let boards =
            Some(BTreeSet::from_iter(self.find_boards(names)?)).filter(|it| !it.is_empty());
        let (begun, start, reason) =
            (start.is_none(), start.unwrap_or(self.clock.wall), as_note(reason)?);
        let (id, drain) =
            (self.calendar.last_id + 1, Drain { by, boards, start, begun, reason: reason.clone() });
        let holders =
            self.drained_by(&drain).flat_map(|it| it.owners().map(|user| (user, it.uuid.clone())));
        let bookers = self.open_bookings().filter(|(_, booking)| start < booking.end).flat_map(
            |(_, booking)| {
                let taken =
                    self.drained_by(&drain).filter(|board| booking.boards.contains(&board.uuid));
                taken.map(|board| (booking.user, board.uuid.clone()))
            },
        );
        let concerned: BTreeSet<(Uid, Uuid)> =
            holders.chain(bookers).filter(|(it, _)| *it != by).collect();
        for user in BTreeSet::from_iter(concerned.iter().map(|(user, _)| *user)) {
            let boards =
                self.indexes(concerned.iter().filter(|(it, _)| *it == user).map(|(_, uuid)| uuid));
            self.outbox.notify(user, boards, News::Drained { id });
        }
        self.calendar.last_id = id;
        self.calendar.drains.insert(id, drain);
        self.announce_booking(id, by, BookingStep::Drained { start, reason });
        Ok(id)
    }

    /// Takes the listed boards, or else all, out of every drain. Returns those that were in one.
    pub fn undrain(&mut self, by: Uid, names: &[String]) -> Result<Vec<Index>, Refusal> {
        let listed = self.find_boards(names)?;
        let is_listed = |it: &Board| listed.is_empty() || listed.contains(&it.uuid);
        let mut freed = BTreeSet::new();
        for (id, drain) in self.calendar.drains.clone() {
            let (leaving, staying): (Vec<&Board>, Vec<_>) =
                self.drained_by(&drain).partition(|board| {
                    is_listed(board) || self.parent_of(board.index).is_some_and(is_listed)
                });
            if leaving.is_empty() && !listed.is_empty() {
                continue;
            }
            freed.extend(leaving.iter().map(|board| board.index));
            // A board that is missing just now stays drained.
            let missing = drain
                .boards
                .iter()
                .flatten()
                .filter(|it| !listed.is_empty() && !self.boards.contains_key(*it));
            let rest: BTreeSet<Uuid> =
                staying.iter().map(|it| &it.uuid).chain(missing).cloned().collect();
            match rest.is_empty() {
                true => self.calendar.drains.remove(&id),
                false => self.calendar.drains.insert(id, Drain { boards: Some(rest), ..drain }),
            };
            self.announce_booking(id, by, BookingStep::Undrained);
        }
        Ok(freed.into_iter().collect())
    }

    pub(super) fn announce_booking(&mut self, id: BookingId, user: Uid, step: BookingStep) {
        self.outbox.announce(Some(user), Event::Booking { id, step });
    }
}
