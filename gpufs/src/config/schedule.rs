//! The scheduler's sections as they are written. The ledger has their defaults.

use std::time::Duration;

use ledger::SchedulePolicy;
use serde::{Deserialize, Serialize};

use super::values::{duration, show_duration, some_time};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [queue] section")]
pub struct Queue {
    #[serde(deserialize_with = "some_time", serialize_with = "show_duration")]
    pub half_life: Duration,
    #[serde(deserialize_with = "duration", serialize_with = "show_duration")]
    pub backfill: Duration,
    #[serde(deserialize_with = "some_time", serialize_with = "show_duration")]
    pub reserve_for: Duration,
}

impl Default for Queue {
    fn default() -> Self {
        let SchedulePolicy { half_life, backfill, reserve_for, .. } = SchedulePolicy::default();
        Queue { half_life, backfill, reserve_for }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [bookings] section")]
pub struct Bookings {
    #[serde(deserialize_with = "duration", serialize_with = "show_duration")]
    pub lead: Duration,
    #[serde(deserialize_with = "duration", serialize_with = "show_duration")]
    pub no_show: Duration,
    #[serde(deserialize_with = "duration", serialize_with = "show_duration")]
    pub max_ahead: Duration,
    #[serde(deserialize_with = "duration", serialize_with = "show_duration")]
    pub max_length: Duration,
}

impl Default for Bookings {
    fn default() -> Self {
        let SchedulePolicy { lead, no_show, max_ahead, max_length, .. } = SchedulePolicy::default();
        Bookings { lead, no_show, max_ahead, max_length }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [jobs] section")]
pub struct Jobs {
    #[serde(deserialize_with = "duration", serialize_with = "show_duration")]
    pub grace: Duration,
    #[serde(deserialize_with = "some_time", serialize_with = "show_duration")]
    pub keep: Duration,
    #[serde(deserialize_with = "duration", serialize_with = "show_duration")]
    pub keep_environment: Duration,
}

impl Default for Jobs {
    fn default() -> Self {
        let SchedulePolicy { grace, .. } = SchedulePolicy::default();
        let days = |count: u64| Duration::from_secs(count * 86_400);
        Jobs { grace, keep: days(30), keep_environment: days(7) }
    }
}
