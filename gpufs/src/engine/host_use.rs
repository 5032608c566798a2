//! Reading what each job and login uses of the host's memory and cores.
//!
//! The kernel counts a cgroup's memory only where that has a controller of its own, which a job in a login has not. So
//! this adds up the processes' proportional shares. Those reads can stall, and are made on each user's own lane.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, thread};

use common::Uid;
use ledger::{Group, HostReadings, ProcessId, Tick};
use parking_lot::Mutex;

use super::Engine;
use crate::host::{self, clock, job_cgroups, procfs};
use crate::throttle::Lane;

/// The kernel walks all of a process's pages, so rounds come as far apart as this many times their cost, within these
/// bounds.
const PAUSE_PER_COST: u32 = 300;
const PAUSES: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(60));
/// These are systemd's dynamic users, and `nobody`.
const SERVICES: std::ops::RangeInclusive<Uid> = 61_184..=65_534;

#[derive(Default)]
pub(super) struct Meter(Mutex<BTreeMap<Uid, Reading>>);

#[derive(Default)]
struct Reading {
    groups: BTreeMap<Group, (u64, u32)>,
    at: Tick,
    cpu_times: HashMap<ProcessId, u64>,
    cost: Duration,
    is_under_way: bool,
}

impl Meter {
    pub fn readings(&self) -> HostReadings {
        let all = self.0.lock();
        let each = all.iter().flat_map(|(user, it)| it.groups.iter().map(move |it| (user, it)));
        each.map(|(user, (group, used))| ((*user, *group), *used)).collect()
    }
}

pub fn watch(engine: &'static Engine) -> ! {
    loop {
        let cost: Duration = engine.meter.0.lock().values().map(|it| it.cost).sum();
        let began = clock::thread_time();
        start_round(engine);
        let cost = cost + (clock::thread_time() - began);
        thread::sleep((cost * PAUSE_PER_COST).clamp(PAUSES.0, PAUSES.1));
    }
}

fn start_round(engine: &'static Engine) {
    let (min_uid, with_jobs) = engine
        .read(|view| (view.ledger.policy().min_login_uid, view.ledger.users_with_running_jobs()));
    let mut pids = BTreeMap::<Uid, Vec<u32>>::new();
    for pid in procfs::pids().into_iter().flatten() {
        let Ok(uid) = fs::metadata(format!("/proc/{pid}")).map(|it| it.uid()) else { continue };
        let user = if uid < min_uid { uid } else { host::user_of(pid, uid) };
        if (min_uid <= user && !SERVICES.contains(&user)) || with_jobs.contains(&user) {
            pids.entry(user).or_default().push(pid);
        }
    }
    let mut all = engine.meter.0.lock();
    all.retain(|user, it| it.is_under_way || pids.contains_key(user));
    for (user, pids) in pids {
        let last = all.entry(user).or_default();
        if !std::mem::replace(&mut last.is_under_way, true) {
            let (since, before) = (last.at, std::mem::take(&mut last.cpu_times));
            engine.throttle.run(Lane::Meter(user), move || {
                engine.names.prepare_once(user, clock::now());
                let reading = read(&pids, user < min_uid, since, &before);
                engine.meter.0.lock().insert(user, reading);
            });
        }
    }
}

/// `before` has the processes' times on the CPU as of `since`. Of a system account only the jobs count.
fn read(pids: &[u32], only_jobs: bool, since: Tick, before: &HashMap<ProcessId, u64>) -> Reading {
    let (began, at) = (clock::thread_time(), clock::now());
    let (mut sums, mut cpu_times) = (BTreeMap::<Group, (u64, f64)>::new(), HashMap::new());
    for &pid in pids {
        let group = match job_cgroups::jobs_around(pid).pop() {
            Some(job) => Group::Job(job),
            None if only_jobs => continue,
            None => Group::Session(procfs::audit_session(pid)),
        };
        let Some(stat) = procfs::stat(pid).ok().filter(|stat| !stat.dead) else { continue };
        let (used, span) = match before.get(&stat.id) {
            Some(earlier) => (stat.own_cpu.saturating_sub(*earlier), at.since(since)),
            None => (stat.own_cpu, stat.age().max(PAUSES.0)),
        };
        let sum = sums.entry(group).or_default();
        *sum = (sum.0 + procfs::resident(pid), sum.1 + used as f64 / span.as_secs_f64());
        cpu_times.insert(stat.id, stat.own_cpu);
    }
    let round =
        |(kibibytes, percent): (u64, f64)| (kibibytes.div_ceil(1024), percent.round() as u32);
    let groups = sums.into_iter().map(|(group, sum)| (group, round(sum))).collect();
    Reading { groups, at, cpu_times, cost: clock::thread_time() - began, is_under_way: false }
}
