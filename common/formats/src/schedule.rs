//! The notes under the status table on what is reserved, lent, booked and drained.

use common::Index;
use common::duration::{brief, in_sentence};
use common::schedule::{Booking, BookingState, Reservation};
use common::status::{Hold, HoldKind, Status, or_na};

use crate::moment::in_words;
use crate::timeline::seconds_until;

/// Beyond this many bookings, the status only counts the rest.
const MAX_BOOKINGS: usize = 3;

pub fn notes(status: &Status) -> Vec<String> {
    let mut notes = Vec::new();
    for board in &status.boards {
        let (index, owner) = (board.index, or_na(board.owner.as_ref()));
        if let Some(borrower) = board
            .borrower
            .as_ref()
            .filter(|_| board.borrower_uid != board.owner_uid && !board.is_shared())
        {
            notes.push(format!(
                "GPU {index} is lent to {borrower}'s preemptible job until {owner} uses it."
            ));
        }
        if board.idle_while_wanted && board.shares.len() > 1 {
            notes.push(format!(
                "A share of GPU {index} stands idle under a lock, while others wait."
            ));
        } else if let Some(idle) = board.idle_seconds.filter(|_| board.idle_while_wanted) {
            let idle = brief(idle);
            let is_program = |hold: &Hold| hold.kind == HoldKind::Process;
            let has_program = board.holds.iter().any(is_program)
                || board.processes.iter().flatten().any(|it| !it.ignored);
            let what = if has_program { "program" } else { "lock" };
            notes.push(format!(
                "GPU {index} has stood idle for {idle} under {owner}'s {what}, while others wait."
            ));
        }
    }
    notes.extend(status.reservation.iter().map(|it| reservation(status, it)));
    notes.extend(status.reserving_paused_until.iter().map(|until| {
        format!(
            "Reserved boards stood idle for too long, so none are reserved until {}.",
            in_words(until)
        )
    }));
    // A drain that is in force is given as its boards' reason.
    let mut coming =
        status.bookings.iter().filter(|it| it.user.is_some() || it.state != BookingState::Active);
    notes.extend(coming.by_ref().take(MAX_BOOKINGS).map(booking));
    notes.extend(
        Some(coming.count())
            .filter(|more| *more > 0)
            .map(|more| format!("'gpulock bookings' lists {more} more.")),
    );
    notes
}

fn reservation(
    status: &Status,
    Reservation { user, count, boards, awaited, latest_start, backfill_seconds, .. }: &Reservation,
) -> String {
    let start = latest_start
        .as_ref()
        .map(|start| {
            format!(" and starts within {}", brief(seconds_until(status, start).unwrap_or(0)))
        })
        .unwrap_or_default();
    let backfill =
        backfill_seconds.map(|seconds| format!(" --time {} or less, or", in_sentence(seconds)));
    // Shared boards are reserved while their shares end one by one.
    let boards = if boards.is_empty() { awaited } else { boards };
    format!(
        "GPU {} is reserved for {user}, who waits for {count}{start}. A job with{} --preemptible may use it meanwhile.",
        Index::list(boards),
        backfill.unwrap_or_default()
    )
}

/// Describes a booking or a drain in one sentence.
pub fn booking(booking: &Booking) -> String {
    format!("GPU {} is {}.", Index::list(&booking.boards), terms(booking))
}

/// Says whose it is, when and what for.
pub fn terms(booking: &Booking) -> String {
    let Booking { local_start: start, local_end, state, .. } = booking;
    let what = match (&booking.user, local_end) {
        (Some(user), Some(end)) => format!("booked by {user} from {start} to {end}"),
        _ if *state == BookingState::Active => "drained".into(),
        _ => format!("to be drained from {start}"),
    };
    let note = booking.note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
    let is_late = *state == BookingState::Late && booking.user.is_some();
    format!("{what}{note}{}", if is_late { ", which is late" } else { "" })
}
