//! Which boards are set aside for a booking.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use crate::ledger::Ledger;
use crate::model::*;
use crate::schedule::{Offer, Rank, closest};

type Bookings = BTreeMap<BookingId, Booking>;

/// The times for which each board is taken. A drain's has the last time that there is for its end.
struct Timetable(BTreeMap<Uuid, Vec<(Timestamp, Timestamp)>>);

impl Timetable {
    fn add<'a>(
        &mut self,
        boards: impl IntoIterator<Item = &'a Uuid>,
        span: (Timestamp, Timestamp),
    ) {
        boards.into_iter().for_each(|uuid| self.0.entry(uuid.clone()).or_default().push(span));
    }

    fn is_open(&self, uuid: &Uuid, (start, end): (Timestamp, Timestamp)) -> bool {
        self.0.get(uuid).is_none_or(|taken| taken.iter().all(|it| it.1 <= start || end <= it.0))
    }
}

impl Booking {
    fn span(&self) -> (Timestamp, Timestamp) {
        (self.start, self.end)
    }
}

impl Ledger {
    /// Enters the drains, and the open bookings that `counts` picks.
    fn timetable(&self, counts: impl Fn(BookingId) -> bool) -> Timetable {
        let mut table = Timetable(BTreeMap::new());
        for drain in self.calendar.drains.values() {
            table.add(
                self.drained_by(drain).map(|board| &board.uuid),
                (drain.start, Timestamp::MAX),
            );
        }
        self.open_bookings()
            .filter(|(id, _)| counts(*id))
            .for_each(|(_, it)| table.add(&it.boards, it.span()));
        table
    }

    /// Returns the boards that would do for a booking. At short notice it gets none that another user's
    /// waiter has gathered or been promised, or booking would be a way past the queue.
    fn bookable<'a>(&'a self, booking: &'a Booking) -> impl Iterator<Item = &'a Board> {
        let is_near = self.clock.tick(booking.start) < self.now() + self.policy.schedule.lead;
        let head = self
            .plan
            .reserving()
            .filter(|it| is_near && it.has_gathered && it.id.user != booking.user);
        let is_gathered = move |board: &Board| {
            let mut promises = self.schedule.promises.iter().filter(|_| is_near);
            promises.any(|it| it.waiter.user != booking.user && it.boards.contains(&board.uuid))
                || head.is_some_and(|it| {
                    it.boards.contains(&board.index) && !it.awaited.contains(&board.index)
                })
        };
        self.possible(&booking.wanted)
            .filter(move |board| booking.boards.contains(&board.uuid) || !is_gathered(board))
    }

    /// Returns the open bookings with this one among them. If it does not fit as they are, those that have
    /// not started are placed anew: those that name their boards first, and then from the earliest.
    /// One that has started can only keep its own.
    pub(super) fn fit(&self, id: BookingId, new: &Booking) -> Option<Bookings> {
        let mut all: Bookings = self.open_bookings().map(|(id, it)| (id, it.clone())).collect();
        let (has_started, taken) =
            (|id| self.schedule.started.contains_key(&id), self.timetable(|_| true));
        let keeps_own =
            |table: &Timetable| new.boards.iter().all(|it| table.is_open(it, new.span()));
        let boards = match has_started(id) {
            true => keeps_own(&taken).then(|| new.boards.clone()),
            false => self.choose_for(new, &taken),
        };
        if let Some(boards) = boards {
            all.insert(id, Booking { boards, ..new.clone() });
            return Some(all);
        }
        all.insert(id, new.clone());
        let mut table = self.timetable(has_started);
        if has_started(id) {
            keeps_own(&table).then(|| table.add(&new.boards, new.span()))?;
        }
        let mut movable: Vec<&mut Booking> =
            all.iter_mut().filter(|(id, _)| !has_started(**id)).map(|(_, it)| it).collect();
        movable.sort_by_key(|booking| {
            (!booking.wanted.named, booking.wanted.among.is_none(), booking.start)
        });
        for booking in movable {
            let open = self.bookable(booking).filter(|it| table.is_open(&it.uuid, booking.span()));
            let open: Vec<Uuid> = open.map(|board| board.uuid.clone()).collect();
            booking.boards = open.get(..booking.wanted.count as usize)?.iter().cloned().collect();
            table.add(&booking.boards, booking.span());
        }
        Some(all)
    }

    /// Returns the first later start at which the booking would fit, within `bookings.max_ahead`.
    pub(super) fn next_fit(&self, booking: &Booking) -> Option<Timestamp> {
        let (table, length) = (self.timetable(|_| true), booking.end.duration_since(booking.start));
        let latest = self.clock.timestamp(self.now() + self.policy.schedule.max_ahead);
        // A minute more leaves the time to ask again.
        let far = self.now() + self.policy.schedule.lead + Duration::from_secs(60);
        let ends =
            self.open_bookings().map(|(_, other)| other.end).chain([self.clock.timestamp(far)]);
        let starts: BTreeSet<Timestamp> =
            ends.filter(|end| booking.start < *end && *end <= latest).collect();
        starts.into_iter().find(|start| {
            let later = Booking { start: *start, end: *start + length, ..booking.clone() };
            let mut open = self.bookable(&later).filter(|it| table.is_open(&it.uuid, later.span()));
            open.nth(booking.wanted.count as usize - 1).is_some()
        })
    }

    /// Chooses boards that nothing else has at that time: those that it has and that will be clear, then
    /// others that will be, and then the rest. Logins take the lowest indexes, so this takes the highest.
    fn choose_for(&self, booking: &Booking, table: &Timetable) -> Option<BTreeSet<Uuid>> {
        let mut open: Vec<&Board> =
            self.bookable(booking).filter(|it| table.is_open(&it.uuid, booking.span())).collect();
        open.sort_by_key(|board| Reverse(board.index));
        let clear = self.clear_for(booking, &open);
        let rank = |board: &Board| match (
            clear.contains(&board.uuid),
            booking.boards.contains(&board.uuid),
        ) {
            (true, true) => 0,
            (true, false) if !board.is_owned() => 1,
            (true, false) => 2,
            (false, true) => 3,
            (false, false) if board.is_in_service() => 4,
            (false, false) => 5,
        };
        let count = booking.wanted.count as usize;
        let ranked = |wanted| open.iter().copied().filter(|board| rank(board) == wanted).collect();
        let chosen = (0..=5).fold(Vec::new(), |chosen, rank| closest(chosen, ranked(rank), count));
        (chosen.len() == count)
            .then(|| chosen.into_iter().map(|board| board.uuid.clone()).collect())
    }

    /// Returns those of the boards that the booking is sure to be able to have at its start.
    pub(crate) fn clear_for(&self, booking: &Booking, candidates: &[&Board]) -> BTreeSet<Uuid> {
        let (boards, hold) = (self.boards_by_index(), self.hold_of(booking));
        let ask = self.ask(&boards, &hold, Rank::First).unhindered();
        let start = self.clock.tick(booking.start).max(self.now());
        let is_clear = |offer: &Offer<'_>| {
            offer.is_at_hand()
                || ask.expected(offer, start).is_some_and(|it| it.is_known && it.at <= start)
        };
        let mut offers = Vec::from_iter(candidates.iter().map(|it| ask.offer(it)).filter(is_clear));
        offers.sort_by_key(|it| {
            (!it.is_at_hand(), it.stops_jobs(), !booking.boards.contains(&it.board.uuid))
        });
        let clear = Vec::from_iter(&offers);
        // Its user may have given boards back by a later start.
        let clear = if start > self.now() { clear } else { ask.cheapest(clear) };
        clear.into_iter().map(|offer| offer.board.uuid.clone()).collect()
    }

    /// Gives each booking that is near, and has boards that will not be clear, others that will.
    pub(super) fn exchange_boards(&mut self) {
        let near = self.clock.timestamp(self.now() + self.policy.schedule.lead);
        let ids =
            self.open_bookings().filter(|(_, booking)| booking.start <= near).map(|(id, _)| id);
        for id in ids.collect::<Vec<_>>() {
            let booking = &self.calendar.bookings[&id];
            let given =
                self.schedule.started.get(&id).map(|it| it.given.clone()).unwrap_or_default();
            let count = (booking.wanted.count as usize).saturating_sub(given.len());
            let drained = self.timetable(|_| false);
            let pending = booking
                .boards
                .difference(&given)
                .filter(|uuid| drained.is_open(uuid, booking.span()));
            let pending: Vec<&Board> = pending.filter_map(|uuid| self.boards.get(uuid)).collect();
            if self.clear_for(booking, &pending).len() < count {
                let mut table = self.timetable(|other| other != id);
                table.add(&given, booking.span());
                let wanted = BoardRequest { count: count as u32, ..booking.wanted.clone() };
                let rest = self.choose_for(&Booking { wanted, ..booking.clone() }, &table);
                if let Some((rest, booking)) = rest.zip(self.calendar.bookings.get_mut(&id)) {
                    booking.boards = &given | &rest;
                }
            }
        }
    }
}
