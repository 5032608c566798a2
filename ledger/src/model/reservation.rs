//! What the scheduler must remember from one decision to the next. All else it works out afresh.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{BookingId, Progress, Promise, RequestId, Tick, Uuid};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScheduleRecord {
    /// This is there once a waiter has gathered a board. Until then the order can still change.
    pub reservation: Option<Reservation>,
    /// Nobody reserves until then.
    pub paused_until: Option<Tick>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub promises: Vec<Promise>,
    /// These bookings' times have come.
    pub started: BTreeMap<BookingId, Progress>,
    /// These have been given up before their ends. The calendar is stored later, and after a crash may still have them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub given_up: Vec<(BookingId, jiff::Timestamp)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation {
    pub waiter: RequestId,
    /// These boards were in the waiter's way when it reserved, and have not come free since.
    pub blockers: BTreeSet<Uuid>,
    /// When it reserved, or a pause last ended. Only shares from before then are in its way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Tick>,
    /// The waiter has been told that it starts by then, and no backfilled job may end later.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub promised: Option<Tick>,
    /// So many pauses have interrupted it. Each doubles the time for which its boards may stand idle.
    pub pauses: u32,
    /// Its boards have stood idle for this long while others waited, and are doing so since then.
    pub wasted: Duration,
    pub wasting_since: Option<Tick>,
}
