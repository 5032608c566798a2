//! Each board's time to come: until when it is held, and what is planned and booked after that.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use common::Index;
use common::duration::brief;
use common::outlook::{Outlook, Planned};
use common::schedule::{Booking, BookingState};
use common::status::{BoardStatus, Hold, State, Status};
use jiff::Timestamp;
use serde::Serialize;

/// The timeline is the shortest of these many hours that has all that is known of the next day. What comes later is
/// only put in words.
const HORIZONS: [u64; 3] = [4, 12, 24];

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
    /// The forecast has a waiter there.
    Planned,
    Booked,
    /// The board is out of service.
    Closed,
}

/// Returns the seconds from the status to a time, or zero if that has passed.
pub fn seconds_until(status: &Status, time: &str) -> Option<u64> {
    seconds_between(&status.time, time)
}

pub fn seconds_between(from: &str, to: &str) -> Option<u64> {
    let second = |time: &str| time.parse().ok().map(Timestamp::as_second);
    Some((second(to)? - second(from)?).try_into().unwrap_or(0))
}

/// Returns when the last of these holds ends, if each has a known end.
fn held_for<'a>(status: &Status, holds: impl Iterator<Item = &'a Hold>) -> Option<u64> {
    let ends = holds.map(|hold| seconds_until(status, hold.until.as_ref()?));
    ends.collect::<Option<Vec<_>>>()?.into_iter().max()
}

fn ending(left: Option<u64>) -> String {
    left.map_or("no known end".into(), |left| format!("ends in {}", brief(left)))
}

/// Says since when and until when each user has their part of the board, as in `for 12m, ends in 3h00m`.
pub fn tenures<'a>(status: &Status, board: &'a BoardStatus) -> BTreeMap<&'a str, String> {
    let tenure = |user: &str| {
        let own = || board.holds.iter().filter(|hold| hold.user == user);
        let age = own().filter_map(|hold| seconds_between(&hold.since, &status.time)).max();
        format!("for {}, {}", brief(age.unwrap_or(0)), ending(held_for(status, own())))
    };
    let users = BTreeSet::from_iter(board.holds.iter().map(|hold| hold.user.as_str()));
    users.into_iter().map(|user| (user, tenure(user))).collect()
}

pub fn of(status: &Status, outlook: &Outlook) -> Timeline {
    let row = |board: &BoardStatus| {
        let bookings = status.bookings.iter().filter(|it| it.boards.contains(&board.index));
        let waiters = outlook.planned.iter().filter(|it| it.board == board.index).map(planned);
        let mut coming =
            Vec::from_iter(waiters.chain(bookings.filter_map(|it| booked(status, it))));
        coming.sort_by_key(|span| span.from);
        let present = closed(board).into_iter().chain(held(status, board));
        Row {
            index: board.index,
            spans: present.chain(reserved(status, board)).chain(coming).collect(),
        }
    };
    let is_split =
        |board: &&BoardStatus| crate::status::state(board) == "split" && board.holds.is_empty();
    let rows = Vec::from_iter(status.boards.iter().filter(|board| !is_split(board)).map(row));
    let [.., day] = HORIZONS;
    let spans = rows.iter().flat_map(|row| &row.spans);
    let last =
        spans.flat_map(|it| it.to.into_iter().chain([it.from])).filter(|it| *it < day * 3600).max();
    let hours = HORIZONS.into_iter().find(|hours| Some(hours * 3600) > last).unwrap_or(day);
    let tick = |quarter: usize| match hours * quarter as u64 / 4 {
        0 => "now".into(),
        later => format!("+{later}h"),
    };
    Timeline { seconds: hours * 3600, ticks: std::array::from_fn(tick), rows }
}

fn closed(board: &BoardStatus) -> Option<Span> {
    let is_closed = board.blocked || matches!(board.state, State::Blocked | State::Lost);
    let is_slurms = board.slurm && board.state == State::Free;
    let words = crate::status::state(board);
    (is_closed || is_slurms).then_some(Span { kind: Kind::Closed, from: 0, to: None, words })
}

/// Users whose holds end together share a span. The longest comes first, so that the others lie over it.
fn held(status: &Status, board: &BoardStatus) -> Vec<Span> {
    let span = |who: String, to| Span {
        kind: Kind::Held,
        from: 0,
        to,
        words: format!("{who}, {}", ending(to)),
    };
    let mut by_end = BTreeMap::<_, BTreeSet<&str>>::new();
    for user in BTreeSet::from_iter(board.holds.iter().map(|hold| hold.user.as_str())) {
        let end = held_for(status, board.holds.iter().filter(|it| it.user == user));
        by_end.entry((end.is_some(), Reverse(end))).or_default().insert(user);
    }
    if by_end.is_empty() {
        let busy = (board.state == State::Busy).then(|| "in use without a hold".into());
        let who = busy.or(board.owner.as_ref().map(|owner| format!("lingers for {owner}")));
        return Vec::from_iter(who.map(|who| span(who, None)));
    }
    let who = |users: BTreeSet<&str>| match users.len() {
        ..=3 => Vec::from_iter(users).join(", "),
        count => format!("{count} users"),
    };
    by_end.into_iter().map(|((_, Reverse(end)), users)| span(who(users), end)).collect()
}

fn reserved(status: &Status, board: &BoardStatus) -> Option<Span> {
    let reservation = status.reservation.as_ref().filter(|it| it.boards.contains(&board.index))?;
    let to = reservation.latest_start.as_ref().and_then(|start| seconds_until(status, start));
    let start = to.map(|left| format!(", who starts within {}", brief(left))).unwrap_or_default();
    let words = format!("reserved for {}{start}", reservation.user);
    Some(Span { kind: Kind::Reserved, from: 0, to, words })
}

fn planned(Planned { user, job, starts, from, to, .. }: &Planned) -> Span {
    let what = match (job, starts) {
        (None, 1) => user.clone(),
        (None, _) => format!("{starts} more jobs"),
        (Some(job), 1) => format!("{user}'s job {job}"),
        (Some(job), _) => format!("{starts} tasks of {user}'s job {job}"),
    };
    let words = format!("{what}, starting in {}, {}", brief(*from), ending(*to));
    Span { kind: Kind::Planned, from: *from, to: *to, words }
}

/// A drain that has begun is shown as its board's state.
fn booked(status: &Status, booking: &Booking) -> Option<Span> {
    let from = seconds_until(status, &booking.start)?;
    let to = booking.end.as_ref().and_then(|end| seconds_until(status, end));
    let kind = if booking.user.is_some() { Kind::Booked } else { Kind::Closed };
    let is_shown = kind == Kind::Booked || booking.state != BookingState::Active;
    is_shown.then(|| Span { kind, from, to, words: crate::schedule::terms(booking) })
}
