//! The course of a seed: days of steps, and then a calm in which the queue must drain.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use common::jobs::JobId;
use fastrand::Rng;
use ledger::Starter;

use crate::daemon::Daemon;
use crate::judge::{Act, Judge, Scene, Tally, summary};
use crate::machine::{Machine, Pid, Process, Role, Time};
use crate::scenario::{Scenario, Step, Upset, minutes};

const DAY: Duration = Duration::from_secs(8 * 3600);
/// The boards are sampled at least this often.
pub const MAX_TICK: Duration = Duration::from_secs(8);
const MAX_CALM: Duration = Duration::from_secs(30 * 86_400);

pub struct Lab {
    pub rng: Rng,
    pub scenario: Scenario,
    pub machine: Machine,
    pub daemon: Daemon,
    pub judge: Judge,
    /// This is what someone is doing at this moment.
    pub act: Act,
    /// Each of these is put right at its time. The number is a board's, where one is concerned.
    pub upsets: Vec<(Upset, u32, Time)>,
    /// These programs have been told to wait, and ask again.
    pub starters: BTreeMap<Pid, Starter>,
    /// These jobs leave work running when their command exits.
    pub leavers: BTreeSet<Pid>,
    /// When each submitted job was submitted, and the token of each of their tasks that runs.
    pub submitted: BTreeMap<JobId, Time>,
    pub tokens: BTreeMap<Pid, u64>,
    pub is_calm: bool,
    trace: bool,
}

impl Lab {
    pub fn new(seed: u64, trace: bool) -> Lab {
        let mut rng = Rng::with_seed(seed);
        let scenario = Scenario::draw(&mut rng);
        let (machine, judge, act, upsets, starters, leavers, submitted, tokens) =
            Default::default();
        let (daemon, is_calm) = (Daemon::default(), false);
        let mut lab = Lab {
            rng,
            scenario,
            machine,
            daemon,
            judge,
            act,
            upsets,
            starters,
            leavers,
            submitted,
            tokens,
            is_calm,
            trace,
        };
        lab.note(|| format!("{:?}", lab.scenario));
        lab.start_daemon();
        lab
    }

    pub fn play(mut self, days: u32) -> Tally {
        while self.now() < DAY * days {
            let pause = self.scenario.pace.mul_f64(self.rng.f64().powi(3) * 4.0);
            self.pass(pause);
            let step = self.scenario.step(&mut self.rng);
            self.note(|| format!("{step:?}"));
            self.judge.note_news();
            match step {
                Step::Upset(upset) => self.upset(upset),
                _ if self.daemon.is_up => self.take(step),
                _ => {}
            }
            self.act = Act::None;
            self.look();
        }
        self.calm();
        self.judge.tally
    }

    /// Nothing more arrives or fails, and nobody logs out or unlocks a board.
    fn calm(&mut self) {
        self.note(|| "The calm begins.".into());
        self.is_calm = true;
        let policy = &self.scenario.policy;
        let longest_rule = policy.reclaim_after.max(policy.linger) + minutes(5);
        let (began, mut quiet_since) = (self.now(), self.now());
        while self.now() < quiet_since + longest_rule + self.judge.allowed_waste(&self.scenario) {
            assert!(self.now() < began + MAX_CALM, "the lab never comes to rest");
            self.pass(minutes(1));
            let status = self.status();
            let is_at_work = |it: &Process| match it.role {
                Role::Login => it.is_busy(self.now()),
                _ => it.began.is_some() || it.suspended_until.is_some(),
            };
            let is_active = self.machine.processes.values().any(is_at_work)
                || !self.upsets.is_empty()
                || self.judge.has_hold_begun_since(self.now() - minutes(1))
                || status.bookings.iter().any(|it| it.end.is_some())
                || status.boards.iter().flat_map(|it| &it.holds).any(|it| it.until.is_some());
            if is_active {
                quiet_since = self.now();
            } else if status.queue.is_empty() {
                break;
            }
        }
        let status = self.status();
        self.judge.conclude(&status, &self.scenario);
    }

    pub fn now(&self) -> Time {
        self.machine.now
    }

    pub fn note(&self, line: impl FnOnce() -> String) {
        if self.trace {
            println!("{:10.3} {}", self.now().as_secs_f64(), line());
        }
    }

    pub fn with_judge(&mut self, hear: impl FnOnce(&mut Judge, Scene<'_>)) {
        let Lab { machine, scenario, act, .. } = self;
        hear(&mut self.judge, Scene { machine, scenario, act: *act, now: machine.now })
    }

    fn pass(&mut self, span: Duration) {
        let end = self.now() + span;
        while self.now() < end {
            let exits = self.machine.processes.values().filter_map(|it| it.exits_at());
            let due = exits.chain(self.daemon.next_deadline()).filter(|at| *at > self.now());
            self.machine.now = due.fold(end.min(self.now() + MAX_TICK), Time::min);
            self.mend_upsets();
            self.end_processes();
            if self.daemon.is_up {
                self.tick_daemon();
                self.go_on();
            }
            self.look();
        }
    }

    fn look(&mut self) {
        let is_upset = self.upsets.iter().any(|(upset, ..)| upset.is_fault());
        self.with_judge(|judge, scene| judge.watch(scene, is_upset));
        if self.daemon.is_up && self.judge.wants_status(self.now()) {
            let status = self.status();
            self.note(|| summary(&status));
            self.with_judge(|judge, scene| judge.look(&status, scene));
            // An exit that the next sample will show is news.
            let mut listed = status.boards.iter().flat_map(|it| it.processes.iter().flatten());
            if self.scenario.is_punctual
                && !status.queue.is_empty()
                && listed.all(|it| self.machine.processes.contains_key(&it.pid))
                && self.judge.wants_forecast(self.now())
            {
                let queue = self.queue_with_forecast();
                self.with_judge(|judge, scene| judge.read_forecast(&queue, scene));
            }
        }
    }
}
