//! Bookings and drains as they are shown.

use std::collections::BTreeMap;

use common::Index;
use common::protocol::Booked;
use common::schedule::{self, BookingState};

use super::View;
use crate::model::*;

impl View<'_> {
    /// Returns the bookings and the drains, the earliest first.
    pub fn bookings(self) -> Vec<schedule::Booking> {
        let ledger = self.ledger;
        let ids =
            ledger.open_bookings().map(|(id, _)| id).chain(ledger.calendar.drains.keys().copied());
        let mut all: Vec<_> = ids.filter_map(|id| self.booking(id)).collect();
        all.sort_by(|one, other| (&one.start, one.id).cmp(&(&other.start, other.id)));
        all
    }

    fn booking(self, id: BookingId) -> Option<schedule::Booking> {
        let ledger = self.ledger;
        let (uid, boards, start, end, state, note) = match ledger.calendar.drains.get(&id) {
            Some(drain) => {
                let boards = ledger.indexes(ledger.drained_by(drain).map(|board| &board.uuid));
                let state = if drain.begun { BookingState::Active } else { BookingState::Booked };
                (None, boards, drain.start, None, state, &drain.reason)
            }
            None => {
                let Booking { user, wanted, boards, start, end, note, .. } =
                    ledger.calendar.bookings.get(&id)?;
                let state = match ledger.schedule.started.get(&id) {
                    None => BookingState::Booked,
                    Some(progress) if progress.given.len() < wanted.count as usize => {
                        BookingState::Late
                    }
                    Some(_) => BookingState::Active,
                };
                (Some(*user), ledger.indexes(boards), *start, Some(*end), state, note)
            }
        };
        Some(schedule::Booking {
            id,
            user: uid.map(|uid| self.names.user(uid)),
            uid,
            count: ledger
                .calendar
                .bookings
                .get(&id)
                .map_or(boards.len() as u32, |it| it.wanted.count),
            boards,
            start: format!("{start:.0}"),
            end: end.map(|end| format!("{end:.0}")),
            local_start: ledger.minute(start),
            local_end: end.map(|end| ledger.minute(end)),
            state,
            note: note.clone(),
        })
    }

    /// Returns the answer to `book` or `drain`.
    pub fn booked(self, id: BookingId) -> Option<Booked> {
        let warnings = match self.ledger.calendar.drains.get(&id) {
            Some(drain) => self.in_the_way_of_drain(drain),
            None => self.in_the_way_of(self.ledger.calendar.bookings.get(&id)?),
        };
        Some(Booked { booking: self.booking(id)?, warnings })
    }

    fn in_the_way_of(self, booking: &Booking) -> Vec<String> {
        let ledger = self.ledger;
        let boards: Vec<&Board> =
            booking.boards.iter().filter_map(|it| ledger.boards.get(it)).collect();
        let clear = ledger.clear_for(booking, &boards);
        let doubtful =
            self.by_holder(boards.into_iter().filter(|board| !clear.contains(&board.uuid)));
        Vec::from_iter(doubtful.map(|boards| {
            format!("Some of its boards may not be free by then ({boards}). Nobody's work is stopped for a booking.")
        }))
    }

    fn in_the_way_of_drain(self, drain: &Drain) -> Vec<String> {
        let ledger = self.ledger;
        let held = self.by_holder(ledger.drained_by(drain).filter(|board| board.is_owned()));
        let held = held.map(|boards| format!("The holds that there are run on ({boards})."));
        let crossed = ledger.open_bookings().filter(|(_, booking)| {
            drain.start < booking.end
                && ledger.drained_by(drain).any(|it| booking.boards.contains(&it.uuid))
        });
        let crossed = crossed.map(|(id, booking)| {
            format!(
                "Booking {id}, of {}, gets other boards if there are any.",
                self.names.user(booking.user)
            )
        });
        held.into_iter().chain(crossed).collect()
    }

    /// Says who has these boards, as in `GPU 0,1 alice; GPU 2 lost`, if there are any.
    pub(super) fn by_holder<'b>(self, boards: impl Iterator<Item = &'b Board>) -> Option<String> {
        let mut groups = BTreeMap::<String, Vec<Index>>::new();
        for view in boards.filter_map(|board| self.board(board.index)) {
            groups.entry(view.holder()).or_default().push(view.index);
        }
        let mut groups = Vec::from_iter(groups);
        groups.iter_mut().for_each(|(_, boards)| boards.sort());
        groups.sort_by_key(|(_, boards)| boards[0]);
        let parts = groups.iter().map(|(who, boards)| format!("GPU {} {who}", Index::list(boards)));
        Some(parts.collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty())
    }

    /// Completes `GPU 2 is …` for a booking or a drain.
    pub(super) fn booked_for(self, id: BookingId) -> String {
        let Some(booking) = self.booking(id) else { return "booked".into() };
        let reason = booking.note.map(|note| format!(" ({note})")).unwrap_or_default();
        match booking.user {
            Some(user) => format!("booked by {user} from {}", booking.local_start),
            None if booking.state == BookingState::Active => format!("drained{reason}"),
            None => format!("to be drained from {}{reason}", booking.local_start),
        }
    }

    /// Says which of these boards are booked or drained, in a sentence for each booking or drain.
    pub(super) fn say_booked(
        self,
        boards: impl Iterator<Item = (Index, BookingId)>,
    ) -> Vec<String> {
        let mut groups = BTreeMap::<BookingId, Vec<Index>>::new();
        boards.for_each(|(index, id)| groups.entry(id).or_default().push(index));
        let say = |(id, boards): (&BookingId, &Vec<Index>)| {
            format!("GPU {} is {}.", Index::list(boards), self.booked_for(*id))
        };
        groups.iter().take(3).map(say).collect()
    }
}
