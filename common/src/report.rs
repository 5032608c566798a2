//! Accounts and recent history, as they are asked for and answered.

use serde::{Deserialize, Serialize};

use crate::Index;

pub const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Query {
    /// `since` and `until` are each a duration, for that long ago, or a date, for its start in the
    /// server's time zone.
    pub since: String,
    pub until: Option<String>,
    pub by: By,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum By {
    User,
    Board,
    Day,
}

/// The JSON of `gpulock report --json`. Within a format version keys are only added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub version: u32,
    pub host: String,
    pub simulated: bool,
    /// Accounts are kept by the hour, so `since` and `until` are what was asked for, rounded outwards.
    pub since: String,
    pub until: String,
    pub by: By,
    pub rows: Vec<Row>,
    pub total: Figures,
    /// Why the accounts are behind, if they are.
    pub warning: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// A user, an index or a date. It is `None` in the row for what is no user's, or no board's.
    pub name: Option<String>,
    /// The board's UUID, if the row is a board's.
    pub uuid: Option<String>,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    pub held_hours: f64,
    pub used_hours: f64,
    /// The mean over the time held, in percent.
    pub mean_utilization: Option<f64>,
    pub energy_kwh: f64,
    pub waiting_hours: f64,
    pub unheld_hours: f64,
    /// Boards stood unused for this long while someone waited.
    #[serde(default)]
    pub idle_hours: f64,
}

/// The last minutes of one board, in percent, oldest first. The last step ends now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trace {
    pub index: Index,
    pub utilization: Vec<Option<u8>>,
    pub memory: Vec<Option<u8>>,
}

impl Trace {
    pub const STEPS: usize = 120;
    pub const STEP_SECONDS: u64 = 5;
}
