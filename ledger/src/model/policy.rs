//! The part of the configuration that the rules go by. `docs/configuration.md` explains each key.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use common::status::{HoldKind, Mode, OnExcess};
use common::{Index, Uid, text};
use serde::{Deserialize, Serialize};

use super::{LimitRules, Size};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Policy {
    pub min_login_uid: Uid,
    pub login_groups: Vec<String>,
    /// One user's logins may spread over this many boards.
    pub max_login_boards: u32,
    pub linger: Duration,
    pub exclude: Vec<BoardName>,
    /// Only Slurm gives these out.
    pub slurm: Vec<BoardName>,
    pub export: Export,
    pub busy_memory: BusyMemory,
    pub ignore_processes: Vec<String>,
    pub limits: LimitRules,
    /// These kinds of hold yield when their board is idle and needed.
    pub reclaim: Vec<HoldKind>,
    pub reclaim_after: Duration,
    /// A program that has been idle for this long is stopped, if that lets a waiter start.
    pub stop_after: Option<Duration>,
    pub enforcement: Mode,
    pub schedule: SchedulePolicy,
    pub shares: SharePolicy,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct SharePolicy {
    /// This is what a login gets, unless its user is in one of `login_groups`.
    pub login: Size,
    pub login_groups: BTreeMap<String, Size>,
    pub on_excess: OnExcess,
}

impl SharePolicy {
    /// A member of several groups gets the most that any of them does.
    pub fn of_login(&self, groups: &[String]) -> Size {
        let sizes = groups.iter().filter_map(|group| self.login_groups.get(group));
        sizes.copied().max().unwrap_or(self.login)
    }
}

/// The default is what a server has that configures nothing.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct SchedulePolicy {
    pub half_life: Duration,
    pub backfill: Duration,
    pub reserve_for: Duration,
    /// This is `None` if logins' boards are never lent.
    pub lend_after: Option<Duration>,
    pub grace: Duration,
    pub lead: Duration,
    pub no_show: Duration,
    pub max_ahead: Duration,
    pub max_length: Duration,
}

impl Default for SchedulePolicy {
    fn default() -> Self {
        let minutes = |count: u64| Duration::from_secs(count * 60);
        let (hours, days) = (|count: u64| minutes(count * 60), |count: u64| minutes(count * 1440));
        SchedulePolicy {
            half_life: days(3),
            backfill: hours(2),
            reserve_for: hours(1),
            lend_after: Some(minutes(10)),
            grace: Duration::from_secs(30),
            lead: hours(12),
            no_show: minutes(30),
            max_ahead: days(30),
            max_length: days(7),
        }
    }
}

/// How `CUDA_VISIBLE_DEVICES` names boards.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Export {
    #[default]
    Auto,
    Index,
    Uuid,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum BoardName {
    Index(Index),
    Uuid(String),
}

/// How much memory that no process explains makes a board busy.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum BusyMemory {
    Percent(f64),
    Mebibytes(u64),
    Never,
}

/// What has become of the device filter that `deny` mode needs.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub(crate) struct FilterState {
    /// The filter is attached, and knows each board's owners.
    pub in_force: bool,
    pub error: Option<String>,
}

impl Policy {
    pub(crate) fn excludes(&self, index: Index, uuid: &str) -> bool {
        self.exclude.iter().any(|name| name.names(index, uuid))
    }

    /// Returns the groups that decide something for their members, each with the key that names it.
    pub(crate) fn groups(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let logins = self.login_groups.iter().map(|group| ("login.groups", group));
        let shares = self.shares.login_groups.keys().map(|group| ("login.group", group));
        logins.chain(shares).chain(self.limits.groups.keys().map(|group| ("limits.group", group)))
    }
}

impl BoardName {
    pub(crate) fn names(&self, index: Index, uuid: &str) -> bool {
        match self {
            BoardName::Index(named) => *named == index,
            BoardName::Uuid(named) => named.eq_ignore_ascii_case(uuid),
        }
    }
}

impl fmt::Display for BoardName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            BoardName::Index(index) => index.fmt(f),
            BoardName::Uuid(uuid) => f.write_str(&text::escape(uuid)),
        }
    }
}

impl Default for BusyMemory {
    fn default() -> Self {
        BusyMemory::Percent(5.0)
    }
}

impl BusyMemory {
    /// Both sizes are in MiB.
    pub(crate) fn is_reached(self, used: u64, total: u64) -> bool {
        match self {
            BusyMemory::Percent(percent) => {
                total > 0 && used as f64 * 100.0 >= total as f64 * percent
            }
            BusyMemory::Mebibytes(least) => used >= least,
            BusyMemory::Never => false,
        }
    }
}

/// Why a user's logins are left alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exemption {
    Off,
    System,
    NoGroup,
}
