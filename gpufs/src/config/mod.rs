//! The configuration file.

pub mod check;
mod limits;
mod schedule;
mod shares;
#[cfg(test)]
mod tests;
mod values;
mod words;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use common::Uid;
use common::status::{HoldKind, Mode};
use formats::config::{DEFAULT_PATH, LoadError};
use formats::lab::{Fleet, Serve};
use ledger::{BoardName, BusyMemory, Export, Policy, SchedulePolicy, SharePolicy, Size};
use limits::Limits;
use schedule::{Bookings, Jobs, Queue};
use serde::{Deserialize, Serialize};
use shares::{LoginGroup, Shares};
use values::{
    absolute_path, command, duration, name, names, reclaimable, retention, show_duration,
};
use words::{OrNever, Word};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "name")]
    pub admin_group: String,
    pub login: Login,
    pub boards: Boards,
    pub limits: Limits,
    pub idle: Idle,
    pub queue: Queue,
    pub bookings: Bookings,
    pub jobs: Jobs,
    pub shares: Shares,
    pub enforce: Enforce,
    pub notify: Notify,
    pub legacy: Legacy,
    pub accounts: Accounts,
    pub serve: Serve,
    pub fleet: Fleet,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [accounts] section")]
pub struct Accounts {
    #[serde(deserialize_with = "retention", serialize_with = "show_duration")]
    pub retention: Duration,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [idle] section")]
pub struct Idle {
    #[serde(deserialize_with = "reclaimable")]
    pub reclaim: Vec<HoldKind>,
    #[serde(deserialize_with = "duration", serialize_with = "show_duration")]
    pub reclaim_after: Duration,
    pub lend_after: Word<OrNever>,
    pub stop_after: Word<OrNever>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [enforce] section")]
pub struct Enforce {
    pub mode: Mode,
    /// The cgroup that the filter goes on. The default is the root of the cgroup v2 hierarchy.
    #[serde(deserialize_with = "absolute_path")]
    pub cgroup: Option<PathBuf>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [notify] section")]
pub struct Notify {
    #[serde(deserialize_with = "command")]
    pub command: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [legacy] section")]
pub struct Legacy {
    pub publish_locks: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [login] section")]
pub struct Login {
    pub min_uid: Uid,
    #[serde(deserialize_with = "names")]
    pub groups: Vec<String>,
    pub max_boards: u32,
    #[serde(deserialize_with = "duration", serialize_with = "show_duration")]
    pub linger: Duration,
    pub share: Word<Size>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub group: BTreeMap<String, LoginGroup>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [boards] section")]
pub struct Boards {
    pub exclude: Vec<Word<BoardName>>,
    pub slurm: Vec<Word<BoardName>>,
    pub export: Export,
    pub busy_memory: Word<BusyMemory>,
    #[serde(deserialize_with = "names")]
    pub ignore_processes: Vec<String>,
}

impl Default for Config {
    fn default() -> Self {
        Config {
            admin_group: "gpuadmin".into(),
            login: Login::default(),
            boards: Boards::default(),
            limits: Limits::default(),
            idle: Idle::default(),
            queue: Queue::default(),
            bookings: Bookings::default(),
            jobs: Jobs::default(),
            shares: Shares::default(),
            enforce: Enforce::default(),
            notify: Notify::default(),
            legacy: Legacy::default(),
            accounts: Accounts::default(),
            serve: Serve::default(),
            fleet: Fleet::default(),
        }
    }
}

impl Default for Accounts {
    fn default() -> Self {
        Accounts { retention: Duration::from_secs(730 * 86_400) }
    }
}

impl Default for Idle {
    fn default() -> Self {
        Idle {
            reclaim: vec![HoldKind::Login],
            reclaim_after: Duration::from_secs(3600),
            lend_after: Word(OrNever(SchedulePolicy::default().lend_after)),
            stop_after: Word(OrNever(None)),
        }
    }
}

impl Default for Login {
    fn default() -> Self {
        Login {
            min_uid: 1000,
            groups: vec![],
            max_boards: 2,
            linger: Duration::from_secs(15 * 60),
            share: Word(Size::Whole),
            group: BTreeMap::new(),
        }
    }
}

impl Config {
    /// Reads the named file, which must exist, or else the default one, which need not.
    pub fn load(named: Option<&Path>) -> Result<Self, LoadError> {
        named.map_or_else(
            || formats::config::load_or_default(DEFAULT_PATH.as_ref()),
            formats::config::load,
        )
    }

    /// Returns the part that the ledger goes by.
    pub fn policy(&self) -> Policy {
        let Config { login, boards, limits, idle, queue, bookings, jobs, shares, enforce, .. } =
            self.clone();
        Policy {
            min_login_uid: login.min_uid,
            login_groups: login.groups,
            max_login_boards: login.max_boards,
            linger: login.linger,
            exclude: boards.exclude.into_iter().map(|name| name.0).collect(),
            slurm: boards.slurm.into_iter().map(|name| name.0).collect(),
            export: boards.export,
            busy_memory: boards.busy_memory.0,
            ignore_processes: boards.ignore_processes,
            limits: limits.into(),
            reclaim: idle.reclaim,
            reclaim_after: idle.reclaim_after,
            stop_after: idle.stop_after.0.0,
            enforcement: enforce.mode,
            schedule: SchedulePolicy {
                half_life: queue.half_life,
                backfill: queue.backfill,
                reserve_for: queue.reserve_for,
                lend_after: idle.lend_after.0.0,
                grace: jobs.grace,
                lead: bookings.lead,
                no_show: bookings.no_show,
                max_ahead: bookings.max_ahead,
                max_length: bookings.max_length,
            },
            shares: SharePolicy {
                login: login.share.0,
                login_groups: login
                    .group
                    .into_iter()
                    .map(|(name, it)| (name, it.share.0))
                    .collect(),
                on_excess: shares.on_excess,
            },
        }
    }

    /// Returns every group that is named, each with the key that names it.
    pub fn groups(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let logins = self.login.groups.iter().map(|group| ("login.groups", group));
        let limits = self.limits.group.keys().map(|group| ("limits.group", group));
        let shares = self.login.group.keys().map(|group| ("login.group", group));
        [("admin_group", &self.admin_group)].into_iter().chain(logins).chain(shares).chain(limits)
    }
}
