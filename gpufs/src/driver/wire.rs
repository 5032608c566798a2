//! What the daemon and its driver process say to each other, as lines of JSON. Both are the same
//! executable, so this has no version.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use common::protocol::Fault;
use common::status::{ClockRange, Clocks, Link};
use ledger::{DriverError, Facts, Instance, Sample, Settings, Tick, Uuid, Xid};
use serde::{Deserialize, Serialize};

/// The daemon's first line.
#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    /// The settings that the child is to apply again.
    pub settings: BTreeMap<Uuid, Settings>,
    /// A board to leave alone for a while, because it may be what hung the last child.
    pub quarantine: Option<(u32, Duration)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// The child is to take a full sample, which takes nothing over from an earlier one.
    Sample {
        index: u32,
    },
    Set {
        index: u32,
        request: SetRequest,
    },
    Limit {
        index: u32,
        limit: Limit,
    },
}

/// What a cgroup may have of a board's memory.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    pub uuid: Uuid,
    pub cgroup: PathBuf,
    /// `None` lifts the limit.
    pub mebibytes: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum LimitOutcome {
    /// The limit reads back as it was asked for. The driver counts this many bytes against it.
    InForce {
        used: u64,
    },
    /// The driver or the board has no such limits.
    Unsupported,
    Failed(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SetRequest {
    pub id: u64,
    pub uuid: Uuid,
    pub change: Change,
    /// At this time the writer is told that the change has failed, so it must not be begun any later.
    pub deadline: Tick,
}

/// One write to a settings file. `None` is `default`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    AppClocks(Option<Clocks>),
    LockedClocks(Option<ClockRange>),
    /// The limit is in mW.
    PowerLimit(Option<u32>),
    Persistence(bool),
    Autoboost(bool),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Started {
        version: Option<String>,
        count: u32,
    },
    /// The driver has failed, and the child exits after this report.
    Failed {
        why: DriverError,
    },
    Identified {
        index: u32,
        facts: Facts,
    },
    Sampled {
        uuid: Uuid,
        sample: Sample,
        /// All the instances that the board has, if it is in MIG mode.
        instances: Vec<Instance>,
    },
    Xid {
        index: u32,
        xid: Xid,
    },
    Lost {
        index: u32,
        why: DriverError,
    },
    /// A sample has failed, in a way that may pass.
    Unanswered {
        index: u32,
        why: DriverError,
    },
    /// The links between the boards that have given their UUIDs.
    Linked(Vec<([Uuid; 2], Link)>),
    /// The board's settings are now these, whether or not the change was taken.
    Set {
        id: u64,
        uuid: Uuid,
        change: Change,
        settings: Settings,
        outcome: Result<(), Rejection>,
    },
    Limited(Limit, LimitOutcome),
    /// A stored setting was not taken again, and is dropped.
    NotRestored {
        uuid: Uuid,
        settings: Settings,
        why: String,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejection {
    pub fault: Fault,
    pub why: String,
}

impl Change {
    /// Returns the file that asks for the change, and the value as that file shows it.
    pub fn describe(self) -> (&'static str, String) {
        fn or_default(value: Option<impl ToString>) -> String {
            value.map_or_else(|| "default".into(), |value| value.to_string())
        }
        match self {
            Change::AppClocks(clocks) => ("app_clocks", or_default(clocks)),
            Change::LockedClocks(range) => ("locked_clocks", or_default(range)),
            Change::PowerLimit(milliwatts) => ("power_limit", or_default(milliwatts.map(watts))),
            Change::Persistence(on) => ("persistence_mode", u8::from(on).to_string()),
            Change::Autoboost(on) => ("autoboost", u8::from(on).to_string()),
        }
    }
}

pub fn watts(milliwatts: u32) -> f64 {
    f64::from(milliwatts) / 1000.0
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("messages have only string keys");
    line.push(b'\n');
    line
}
