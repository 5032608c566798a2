//! What a seed draws before the first step: the server, its configuration, and how often each step comes.

use std::time::Duration;

use common::Uid;
use common::status::{HoldKind, Mode, OnExcess};
use fastrand::Rng;
use ledger::{BoardName, Bound, LimitRule, LimitRules, Policy, SchedulePolicy, SharePolicy, Size};

/// The driver keeps this many MiB of each board.
pub const RESERVED: u64 = 400;
/// The first two users are in this group.
pub const GROUP: &str = "students";
pub const FIRST_USER: Uid = 1000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Step {
    Login,
    Type,
    Script,
    Program,
    Run,
    RunInside,
    Submit,
    Container,
    Lock,
    Extend,
    Unlock,
    Book,
    Unbook,
    Cancel,
    Interrupt,
    Suspend,
    Upset(Upset),
}

/// What an administrator, another scheduler or a fault does.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Upset {
    Force,
    Block,
    Drain,
    Slurm,
    OldScript,
    LostBoard,
    SilentBoard,
    Pause,
    FullDisk,
    Restart,
}

/// Each step has this weight, until a seed doubles it or leaves it out.
const STEPS: [(Step, u32); 26] = [
    (Step::Login, 30),
    (Step::Type, 10),
    (Step::Script, 8),
    (Step::Program, 30),
    (Step::Run, 50),
    (Step::RunInside, 4),
    (Step::Submit, 15),
    (Step::Container, 10),
    (Step::Lock, 12),
    (Step::Extend, 3),
    (Step::Unlock, 12),
    (Step::Book, 4),
    (Step::Unbook, 1),
    (Step::Cancel, 4),
    (Step::Interrupt, 6),
    (Step::Suspend, 2),
    (Step::Upset(Upset::Force), 1),
    (Step::Upset(Upset::Block), 1),
    (Step::Upset(Upset::Drain), 1),
    (Step::Upset(Upset::Slurm), 6),
    (Step::Upset(Upset::OldScript), 2),
    (Step::Upset(Upset::LostBoard), 1),
    (Step::Upset(Upset::SilentBoard), 1),
    (Step::Upset(Upset::Pause), 1),
    (Step::Upset(Upset::FullDisk), 2),
    (Step::Upset(Upset::Restart), 3),
];

#[derive(Debug)]
pub struct Scenario {
    /// Each board has this many MiB.
    pub memory: Vec<u64>,
    pub users: Vec<Uid>,
    pub policy: Policy,
    /// Work takes up to this long, and a step comes about once in `pace`.
    pub length: Duration,
    pub pace: Duration,
    /// These parts of all jobs give `--time`, are preemptible and ask for a share.
    pub timed: f64,
    pub preemptible: f64,
    pub shares: f64,
    /// A job with a time limit runs into it, and then exits at once, as a forecast supposes.
    pub is_punctual: bool,
    steps: Vec<Step>,
}

pub fn one_of<T: Clone>(rng: &mut Rng, all: &[T]) -> T {
    all[rng.usize(..all.len())].clone()
}

pub fn minutes(count: u64) -> Duration {
    Duration::from_secs(count * 60)
}

impl Scenario {
    pub fn draw(rng: &mut Rng) -> Scenario {
        let sizes = one_of(rng, &[&[16_000][..], &[16_000], &[16_000, 40_000]]);
        let memory = Vec::from_iter((0..rng.u32(1..=6)).map(|_| one_of(rng, sizes)));
        let length = minutes(one_of(rng, &[3, 10, 30]));
        let mut steps = Vec::new();
        for (step, weight) in STEPS {
            steps.extend((0..weight * one_of(rng, &[0, 1, 1, 2])).map(|_| step));
        }
        steps.push(Step::Run);
        Scenario {
            users: (FIRST_USER..FIRST_USER + rng.u32(2..=5)).collect(),
            policy: draw_policy(rng, memory.len() as u32, length),
            pace: length / (memory.len() as u32 * one_of(rng, &[2, 4, 8])),
            memory,
            length,
            timed: one_of(rng, &[0.0, 0.5, 1.0]),
            preemptible: one_of(rng, &[0.0, 0.2, 0.5]),
            shares: one_of(rng, &[0.0, 0.0, 0.3, 0.8]),
            is_punctual: rng.f64() < 0.3,
            steps,
        }
    }

    pub fn step(&self, rng: &mut Rng) -> Step {
        one_of(rng, &self.steps)
    }

    pub fn boards(&self) -> std::ops::Range<u32> {
        0..self.memory.len() as u32
    }

    pub fn is_in_group(user: Uid) -> bool {
        user < FIRST_USER + 2
    }
}

/// Half of all seeds keep the default times. The others shorten them, so that they run out more often.
fn draw_policy(rng: &mut Rng, boards: u32, length: Duration) -> Policy {
    let is_default = rng.bool();
    let mut time = |default: u64, short: &[u64]| {
        // With round times, a rule's would often end in the very microsecond in which a job's does.
        if is_default {
            minutes(default)
        } else {
            minutes(one_of(rng, short)) + Duration::from_secs(7)
        }
    };
    let (linger, reclaim_after) = (time(15, &[1, 5]), time(60, &[3, 10]));
    let schedule = SchedulePolicy {
        half_life: time(3 * 1440, &[20, 120]),
        backfill: time(120, &[2, 15]),
        reserve_for: time(60, &[2, 10]),
        lend_after: Some(time(10, &[1, 2])),
        lead: time(720, &[5, 30]),
        no_show: time(30, &[2, 5]),
        ..SchedulePolicy::default()
    };
    let mut sometimes = |bound| (rng.f64() < 0.2).then_some(Bound::At(bound));
    let (max_hold, max_time) = (sometimes(length * 2), sometimes(length));
    let most = (rng.f64() < 0.3).then(|| Bound::At(rng.u32(1..=boards)));
    let total = (rng.f64() < 0.2).then(|| (GROUP.to_owned(), rng.u32(1..=boards)));
    let logins = [HoldKind::Login];
    Policy {
        max_login_boards: one_of(rng, &[1, 2, 2]),
        linger,
        reclaim: one_of(rng, &[&logins[..], &logins, &[HoldKind::Login, HoldKind::Terminal], &[]])
            .to_vec(),
        reclaim_after,
        stop_after: (rng.f64() < 0.3).then_some(minutes(5)),
        slurm: Vec::from_iter(
            (boards > 2 && rng.f64() < 0.2).then(|| BoardName::Index((boards - 1).into())),
        ),
        limits: LimitRules {
            everyone: LimitRule { boards: most, max_hold, max_time },
            groups: total.iter().map(|(name, _)| (name.clone(), LimitRule::default())).collect(),
            totals: total.into_iter().collect(),
            ..LimitRules::default()
        },
        enforcement: Mode::Steer,
        schedule: SchedulePolicy {
            lend_after: schedule.lend_after.filter(|_| rng.f64() < 0.8),
            ..schedule
        },
        shares: SharePolicy {
            login: Size::of((rng.f64() < 0.15).then_some(4000)),
            on_excess: one_of(rng, &[OnExcess::Protect, OnExcess::Protect, OnExcess::Stop]),
            ..SharePolicy::default()
        },
        ..Policy::default()
    }
}
