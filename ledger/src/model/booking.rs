//! Bookings and drains. They go by the date and the time of day, and outlast a reboot.

use std::collections::{BTreeMap, BTreeSet};

use common::Uid;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{BoardRequest, BookingId, Uuid};

/// The JSON of this is a stored format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Calendar {
    pub last_id: BookingId,
    pub bookings: BTreeMap<BookingId, Booking>,
    pub drains: BTreeMap<BookingId, Drain>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Booking {
    pub user: Uid,
    /// The account's name, by which one that is given the same uid later is told from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub wanted: BoardRequest,
    /// These boards are set aside for it. No other booking has them at the same time.
    pub boards: BTreeSet<Uuid>,
    pub start: Timestamp,
    pub end: Timestamp,
    pub note: Option<String>,
}

/// A booking for nobody, with no end.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drain {
    pub by: Uid,
    /// This is `None` for all boards, those that appear later too.
    pub boards: Option<BTreeSet<Uuid>>,
    pub start: Timestamp,
    /// Its time has come. It then stays in force even if the clock is set back.
    pub begun: bool,
    pub reason: Option<String>,
}

/// How far a booking has got since its time came. A reboot forgets this, with the holds.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// Each board is given once, so that one which its user unlocks does not come back.
    pub given: BTreeSet<Uuid>,
    /// Its user has worked on one of the boards, so it is no no-show.
    pub used: bool,
    /// Its user has been told that it lacks boards.
    pub told_late: bool,
}

impl Calendar {
    pub(crate) fn is_empty(&self) -> bool {
        self.bookings.is_empty() && self.drains.is_empty()
    }
}

impl Booking {
    pub(crate) fn overlaps(&self, other: &Booking) -> bool {
        self.start < other.end && other.start < self.end
    }
}
