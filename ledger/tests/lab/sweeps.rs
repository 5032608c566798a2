//! Random streams of jobs and logins, held against the scheduler's promises.

use std::collections::BTreeMap;

use common::Uid;
use ledger::*;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use crate::server::*;
use crate::verbs::*;

const BOARDS: u32 = 4;
const STEP: u64 = 5;
const GRACE: u64 = 10;
/// No job runs for longer than this.
const LONGEST: u64 = 8 * STEP;

#[derive(Debug, Clone, Copy)]
struct Wish {
    user: Uid,
    count: u32,
    length: u64,
    time: Option<u64>,
    preemptible: bool,
}

fn wish(gives_time: f64) -> impl Strategy<Value = Wish> {
    let steps = || (1..=LONGEST / STEP).prop_map(|steps| steps * STEP);
    let parts = (select(&[ALICE, BOB, CAROL][..]), select(&[1, 1, 1, 2, 3, 4][..]), steps());
    (parts, prop::option::weighted(gives_time, steps()), prop::bool::weighted(0.2)).prop_map(
        |((user, count, length), time, preemptible)| Wish {
            user,
            count,
            length,
            time,
            preemptible,
        },
    )
}

/// Jobs run for their length or until SIGKILL, since none heeds SIGTERM.
struct Lab {
    server: Server,
    now: u64,
    wishes: Vec<Wish>,
    starts: BTreeMap<u32, u64>,
    ends: BTreeMap<u32, u64>,
}

impl Lab {
    fn new(reserve_for: u64) -> Lab {
        let (mut policy, [half_life, backfill, reserve_for, grace]) =
            (defaults(), [100, 20, reserve_for, GRACE].map(seconds));
        policy.schedule =
            SchedulePolicy { half_life, backfill, reserve_for, grace, ..policy.schedule };
        let (wishes, starts, ends) = Default::default();
        Lab { server: Server::new(BOARDS, policy), now: 0, wishes, starts, ends }
    }

    fn submit(&mut self, wish @ Wish { user, count, time, preemptible, .. }: Wish) -> u32 {
        let pid = self.wishes.len() as u32;
        self.wishes.push(wish);
        let adjust = |it: &mut common::protocol::Lock| {
            (it.time_ms, it.preemptible) = (time.map(|it| it * 1000), preemptible)
        };
        self.server.run_with(user, count, pid, adjust).unwrap();
        self.follow();
        pid
    }

    /// Serves the queue, and notes what starts and what is stopped.
    fn follow(&mut self) {
        self.server.started();
        for effect in std::mem::take(&mut self.server.effects) {
            let Effect::Announce(Announcement { event, .. }) = effect else { continue };
            match event {
                Event::HoldBegan(Hold {
                    request: HoldRequest { term: Term::Process(ProcessId { pid, .. }), .. },
                    ..
                }) => {
                    self.starts.insert(pid, self.now);
                    self.ends.insert(pid, self.now + self.wishes[pid as usize].length);
                }
                Event::JobStopping { pid, why, .. } => {
                    let wish = self.wishes[pid as usize];
                    let has_consented = match why {
                        StopReason::OverShare | StopReason::OverMemory | StopReason::Idle => false,
                        StopReason::Preempted => wish.preemptible,
                        StopReason::Cancelled => false,
                        StopReason::TimeLimit => {
                            wish.time.is_some_and(|it| self.starts[&pid] + it <= self.now)
                        }
                    };
                    assert!(has_consented, "{wish:?} was stopped: {why:?}");
                    self.ends.entry(pid).and_modify(|end| *end = (self.now + GRACE).min(*end));
                }
                _ => {}
            }
        }
    }

    fn step(&mut self) {
        self.now += STEP;
        self.server.move_clock(seconds(STEP));
        let over: BTreeMap<u32, u64>;
        (over, self.ends) = self.ends.iter().partition(|(_, end)| **end <= self.now);
        for pid in over.into_keys() {
            let user = self.wishes[pid as usize].user;
            self.server.finish(user, pid);
            self.server.command(|ledger| ledger.job_stopped(RequestId { user, token: pid.into() }));
        }
        self.follow();
    }
}

proptest! {
    #![proptest_config(Config { cases: 40, rng_seed: RngSeed::Fixed(2015), failure_persistence: None, ..Config::default() })]

    /// The others never let up: each has two waiters at all times, and keeps logging in and out.
    #[test]
    fn no_stream_of_jobs_and_logins_starves_a_waiter(
        stream in prop::collection::vec(wish(0.5), 1..12),
        victim in wish(0.5),
        has_a_hog in any::<bool>(),
    ) {
        let (mut lab, mut stream) = (Lab::new(20), stream.into_iter().cycle());
        let user = victim.user;
        // A board that is always the victim's, and always in use, puts that user last in the order.
        if has_a_hog {
            lab.server.lock(user, 0, None).unwrap();
            lab.server.work.insert(9999, (0, user));
        }
        let most = BOARDS - u32::from(has_a_hog);
        let mut pid = None;
        while pid.is_none_or(|pid| !lab.starts.contains_key(&pid)) {
            for other in [ALICE, BOB, CAROL].into_iter().filter(|other| *other != user) {
                while lab.server.disk.waiters.keys().filter(|id| id.user == other).count() < 2 {
                    let wish = stream.next().unwrap();
                    lab.submit(Wish { user: other, count: wish.count.min(most), ..wish });
                }
                let _ = lab.server.login(other, 10_000 + other);
                lab.server.log_out(other, 10_000 + other);
            }
            lab.step();
            pid = pid.or_else(|| Some(lab.submit(Wish { count: victim.count.min(most), preemptible: false, ..victim })));
            prop_assert!(lab.now < 20 * LONGEST, "it still waits");
        }
    }

    /// A preemptible job on the waiter's boards is stopped only at that start, and so may add its grace.
    #[test]
    fn backfill_never_delays_a_known_start_and_only_those_who_agreed_are_stopped(
        arrivals in prop::collection::vec(prop::option::weighted(0.7, wish(0.8)), 1..40),
    ) {
        let (mut lab, mut promised) = (Lab::new(HOUR), BTreeMap::<u32, u64>::new());
        let begun = lab.server.clock.wall;
        let mut arrivals = arrivals.into_iter();
        while arrivals.len() > 0 || lab.starts.len() < lab.wishes.len() {
            arrivals.next().flatten().map(|wish| lab.submit(wish));
            if let Some(reservation) = lab.server.status().reservation
                && let Some(latest) = reservation.latest_start
            {
                let latest = latest.parse::<jiff::Timestamp>().unwrap().as_second() - begun.as_second();
                promised.entry(reservation.pid).or_insert(latest as u64);
            }
            lab.step();
            prop_assert!(lab.now < HOUR, "the queue is stuck");
        }
        let slack = if lab.wishes.iter().any(|wish| wish.preemptible) { GRACE } else { 0 };
        for (pid, latest) in promised {
            prop_assert!(lab.starts[&pid] <= latest + slack, "{} was promised {}", pid, latest);
        }
    }
}
