//! Bookings and drains: making them, finding boards for them, and starting them.
//!
//! They outlast a reboot. After a command here, store [`Ledger::calendar`]. The ledger also changes it by
//! itself, as bookings end or exchange boards, and those changes may be stored a little later.

mod admission;
mod fitting;
mod start;

use std::collections::BTreeSet;

use common::Uid;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::ledger::Ledger;
use crate::model::*;

impl Ledger {
    pub fn calendar(&self) -> &Calendar {
        &self.calendar
    }

    pub fn set_calendar(&mut self, calendar: Calendar) {
        (self.calendar, self.plan.boards_changed, self.outbox.replan) = (calendar, true, true);
    }

    pub fn set_zone(&mut self, zone: TimeZone) {
        self.zone = Some(zone);
    }

    /// Writes a time in the server's zone, as in `2027-01-05 09:00 CET`. `--at` takes that.
    pub(crate) fn local(&self, time: Timestamp) -> String {
        let time = time.to_zoned_datetime(self.zone.clone().unwrap_or(TimeZone::UTC));
        time.strftime(if time.second() == 0 { "%F %R %Z" } else { "%F %T %Z" }).to_string()
    }

    /// This is [`local`](Self::local) without the seconds.
    pub(crate) fn minute(&self, time: Timestamp) -> String {
        let second = time.as_second();
        self.local(Timestamp::from_second(second - second.rem_euclid(60)).unwrap_or(time))
    }

    /// Returns the bookings that are not over. One whose whole time has passed unseen is kept for a while,
    /// since the clock may only have been wrong.
    pub(crate) fn open_bookings(&self) -> impl Iterator<Item = (BookingId, &Booking)> {
        let bookings = self.calendar.bookings.iter().map(|(id, booking)| (*id, booking));
        bookings.filter(|(id, it)| {
            (self.clock.wall < it.end || self.schedule.started.contains_key(id))
                && self.has_its_account(it)
        })
    }

    /// Takes up what the user database says of a booker. A booking counts only while its account exists,
    /// and is kept until its end, since a directory service may only be down.
    pub fn set_account(&mut self, user: Uid, name: Option<String>) {
        let own = self.calendar.bookings.values_mut().filter(|it| it.user == user);
        own.for_each(|booking| booking.name = booking.name.take().or(name.clone()));
        self.outbox.replan |= self.accounts.insert(user, name.clone()) != Some(name);
    }

    fn has_its_account(&self, booking: &Booking) -> bool {
        let account = self.accounts.get(&booking.user);
        account.is_none_or(|name| name.is_some() && *name == booking.name)
    }

    /// Returns the boards that a drain takes. A board's MIG instances go with it.
    pub(crate) fn drained_by(&self, drain: &Drain) -> impl Iterator<Item = &Board> {
        let takes = |listed: &BTreeSet<Uuid>, board: &Board| {
            [board]
                .into_iter()
                .chain(self.parent_of(board.index))
                .any(|it| listed.contains(&it.uuid))
        };
        self.boards
            .values()
            .filter(move |board| drain.boards.as_ref().is_none_or(|it| takes(it, board)))
    }
}
