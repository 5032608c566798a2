//! Each board's time to come: until when it is held, and what is reserved and booked after that.

use std::collections::BTreeSet;

use common::Index;
use common::duration::brief;
use common::schedule::{Booking, BookingState};
use common::status::{BoardStatus, State, Status};
use jiff::Timestamp;
use serde::Serialize;

/// The timeline is the shortest of these many hours that has all that is known, or else the longest.
const HORIZONS: [u64; 5] = [4, 12, 24, 96, 192];

#[derive(Debug, Serialize)]
pub struct Timeline {
    pub seconds: u64,
    /// These label the start and each quarter.
    pub ticks: [String; 5],
    pub rows: Vec<Row>,
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub index: Index,
    pub spans: Vec<Span>,
}

/// The times are seconds from now.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Span {
    pub kind: Kind,
    pub from: u64,
    /// This is `None` if no end is known.
    pub to: Option<u64>,
    pub words: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Held,
    Reserved,
    Booked,
    /// The board is out of service.
    Closed,
}

/// Returns the seconds from the status to a time, or zero if that has passed.
pub fn seconds_until(status: &Status, time: &str) -> Option<u64> {
    let second = |time: &str| time.parse().ok().map(Timestamp::as_second);
    Some((second(time)? - second(&status.time)?).try_into().unwrap_or(0))
}

/// Returns when the board's last hold ends, if each has a known end.
pub fn held_for(status: &Status, board: &BoardStatus) -> Option<u64> {
    let ends = board.holds.iter().map(|hold| seconds_until(status, hold.until.as_ref()?));
    ends.collect::<Option<Vec<_>>>()?.into_iter().max()
}

pub fn of(status: &Status) -> Timeline {
    let row = |board: &BoardStatus| {
        let bookings = status.bookings.iter().filter(|it| it.boards.contains(&board.index));
        let present =
            [closed(board), held(status, board), reserved(status, board)].into_iter().flatten();
        Row {
            index: board.index,
            spans: present.chain(bookings.filter_map(|it| booked(status, it))).collect(),
        }
    };
    let is_split =
        |board: &&BoardStatus| crate::status::state(board) == "split" && board.holds.is_empty();
    let rows = Vec::from_iter(status.boards.iter().filter(|board| !is_split(board)).map(row));
    let last =
        rows.iter().flat_map(|row| &row.spans).map(|span| span.to.unwrap_or(span.from)).max();
    let hours = HORIZONS
        .into_iter()
        .find(|hours| Some(hours * 3600) > last)
        .unwrap_or(HORIZONS[HORIZONS.len() - 1]);
    let tick = |quarter: usize| match hours * quarter as u64 / 4 {
        0 => "now".into(),
        later if hours > 24 => format!("+{}d", later / 24),
        later => format!("+{later}h"),
    };
    Timeline { seconds: hours * 3600, ticks: std::array::from_fn(tick), rows }
}

fn closed(board: &BoardStatus) -> Option<Span> {
    let is_closed = board.blocked || matches!(board.state, State::Blocked | State::Lost);
    is_closed.then(|| Span {
        kind: Kind::Closed,
        from: 0,
        to: None,
        words: crate::status::state(board),
    })
}

fn held(status: &Status, board: &BoardStatus) -> Option<Span> {
    let users = BTreeSet::from_iter(board.holds.iter().map(|hold| hold.user.as_str()));
    let who = match users.len() {
        0 if board.state == State::Busy => "in use without a hold".into(),
        0 => format!("lingers for {}", board.owner.as_ref()?),
        1..=3 => Vec::from_iter(users).join(", "),
        count => format!("{count} users"),
    };
    let to = held_for(status, board);
    let end = to.map_or("no known end".into(), |left| format!("ends in {}", brief(left)));
    Some(Span { kind: Kind::Held, from: 0, to, words: format!("{who}, {end}") })
}

fn reserved(status: &Status, board: &BoardStatus) -> Option<Span> {
    let reservation = status.reservation.as_ref()?;
    let from = match reservation.boards.contains(&board.index) {
        true => 0,
        false if reservation.awaited.contains(&board.index) => held_for(status, board).unwrap_or(0),
        false => return None,
    };
    let start = reservation.latest_start.as_ref().and_then(|start| seconds_until(status, start));
    let waiter = status.queue.iter().find(|waiter| waiter.latest_start.is_some());
    let to =
        start.zip(waiter.and_then(|waiter| waiter.time_seconds)).map(|(start, time)| start + time);
    let start =
        start.map(|left| format!(", who starts within {}", brief(left))).unwrap_or_default();
    Some(Span {
        kind: Kind::Reserved,
        from,
        to,
        words: format!("reserved for {}{start}", reservation.user),
    })
}

/// A booking that has begun is shown as its hold, and a drain that has as its board's state.
fn booked(status: &Status, booking: &Booking) -> Option<Span> {
    let from =
        seconds_until(status, &booking.start).filter(|_| booking.state != BookingState::Active)?;
    let to = booking.end.as_ref().and_then(|end| seconds_until(status, end));
    let start = &booking.local_start;
    Some(match (&booking.user, &booking.local_end) {
        (Some(user), Some(end)) => Span {
            kind: Kind::Booked,
            from,
            to,
            words: format!("booked by {user} from {start} to {end}"),
        },
        _ => Span { kind: Kind::Closed, from, to, words: format!("drained from {start}") },
    })
}
