//! The JSON of the reservation and of the bookings. Within a format version keys are only added.

use serde::{Deserialize, Serialize};

use crate::{Index, Uid};

/// The boards that are kept for one waiter.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation {
    pub user: String,
    pub pid: u32,
    /// The waiter has asked for this many boards.
    pub count: u32,
    /// It has gathered these boards, although others may be using them meanwhile.
    pub boards: Vec<Index>,
    /// It waits for the work on these to end.
    pub awaited: Vec<Index>,
    pub latest_start: Option<String>,
    /// A job whose `--time` is no longer than this may use the boards.
    pub backfill_seconds: Option<u64>,
}

/// A booking or, without a user and an end, a drain.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Booking {
    pub id: u64,
    pub user: Option<String>,
    pub uid: Option<Uid>,
    pub count: u32,
    /// Until the booking starts, these can be exchanged for others that would do.
    pub boards: Vec<Index>,
    pub start: String,
    pub end: Option<String>,
    /// The start and the end in the server's time zone, for people.
    pub local_start: String,
    pub local_end: Option<String>,
    pub state: BookingState,
    /// The user's note, or the drain's reason.
    pub note: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BookingState {
    Booked,
    /// Its time has come, and it still lacks some of its boards.
    Late,
    Active,
}

impl BookingState {
    pub fn word(self) -> &'static str {
        match self {
            BookingState::Booked => "booked",
            BookingState::Late => "late",
            BookingState::Active => "active",
        }
    }
}
