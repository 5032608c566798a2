//! Jobs that give `--mem` or `--cpus`, on a host of 64G and 16 cores.

use common::Uid;
use common::jobs::HostSize;
use common::protocol::Lock;
use ledger::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::server::*;
use crate::verbs::*;

const ALL: HostSize = HostSize { memory: 64 << 10, cpus: 16 };

fn server(boards: u32) -> Server {
    let mut server = Server::new(boards, defaults());
    server.command(|ledger| ledger.set_host_size(ALL));
    server
}

impl Server {
    /// Starts a job of so many GiB, and returns whether it runs.
    fn sized(&mut self, user: Uid, pid: u32, size: u64, adjust: impl FnOnce(&mut Lock)) -> bool {
        self.serve();
        let boards = self.run_with(user, 1, pid, |lock| {
            (lock.command_line, lock.terms.host.memory) = (Some("train".into()), size << 10);
            adjust(lock)
        });
        !boards.unwrap().is_empty() || self.started().contains(&pid)
    }
}

fn timed(time: u64) -> impl FnOnce(&mut Lock) {
    move |lock| lock.time_ms = Some(time * 1000)
}

#[test]
fn a_job_that_lacks_memory_waits_and_keeps_no_board_from_those_that_give_no_size() {
    let mut server = server(3);
    assert!(server.sized(ALICE, 1, 40, |_| {}) && !server.sized(ALICE, 2, 40, |_| {}));
    let why = server.why(ALICE, 2);
    assert!(why.contains("It needs 40G of the host's memory, and other jobs leave 24G."), "{why}");
    assert!(why.ends_with("With --mem 24G or less, you start now."), "{why}");
    assert_eq!((server.login(BOB, 11), server.job(CAROL, 1, 21)), (Ok(vec![1]), vec![2]));
    assert_eq!(server.end(ALICE, 1), [2]);
}

#[test]
fn smaller_jobs_pass_the_head_only_if_they_end_before_its_room_comes() {
    let mut server = server(4);
    assert!(server.sized(ALICE, 1, 40, timed(HOUR)) && !server.sized(BOB, 11, 60, |_| {}));
    assert!(!server.sized(ALICE, 2, 20, |_| {}) && !server.sized(ALICE, 3, 20, timed(2 * HOUR)));
    assert!(server.sized(ALICE, 4, 20, timed(30 * MINUTE)), "{}", server.why(ALICE, 4));
    assert!(server.sized(ALICE, 5, 4, |_| {}), "{}", server.why(ALICE, 5));
    assert!(server.why(ALICE, 2).contains("other jobs leave 0M"), "{}", server.why(ALICE, 2));
    assert_eq!([server.end(ALICE, 4), server.end(ALICE, 1)], [vec![], vec![11]]);
}

#[test]
fn behind_an_open_end_later_jobs_share_only_what_the_head_will_not_need() {
    let mut server = server(4);
    assert!(server.sized(ALICE, 1, 40, |_| {}));
    server.pass(5);
    assert!(!server.sized(BOB, 11, 58, |_| {}) && server.sized(ALICE, 2, 4, |_| {}));
    assert!(!server.sized(ALICE, 3, 4, |_| {}));
    assert!(server.why(ALICE, 3).contains("other jobs and the first waiter leave 2G"));
    assert_eq!(server.end(ALICE, 1), [11]);
}

#[test]
fn room_that_is_kept_idle_for_too_long_brings_a_pause() {
    let mut server = server(3);
    assert!(server.sized(ALICE, 1, 40, |_| {}) && !server.sized(BOB, 11, 60, |_| {}));
    assert!(!server.sized(ALICE, 2, 20, |_| {}));
    server.pass(HOUR + 2);
    assert_eq!(server.queue(), [11]);
}

#[test]
fn the_fewest_preemptible_jobs_are_stopped_for_memory_although_boards_are_free() {
    let mut server = server(4);
    for pid in 1..=3 {
        assert!(server.sized(ALICE, pid, 20, |lock| lock.preemptible = true));
    }
    assert!(!server.sized(BOB, 11, 24, |_| {}));
    assert_eq!(server.being_stopped(), [3]);
    assert!(!server.sized(ALICE, 4, 4, |lock| lock.preemptible = true));
    assert_eq!(server.end(ALICE, 3), [11]);
}

#[test]
fn more_than_the_host_has_is_refused() {
    let refusal = server(1).run_with(ALICE, 1, 1, |lock| lock.terms.host.cpus = 17).unwrap_err();
    let said = refusal.sentence(&|_| String::new(), Asker::Run);
    assert_eq!(said, "The job asks for 17 cores, and this server has 16.");
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// Each step ends some running job, or else asks for one.
    #[test]
    fn sizes_never_add_up_to_more_than_the_host_and_every_job_starts(
        steps in prop::collection::vec((0..3_usize, 1..=3_u32, 0..=64_u64, 0..=16_u32, 0..4_u64, any::<Option<u8>>()), 1..40)
    ) {
        let mut server = server(4);
        let running = |server: &Server| {
            let jobs = Vec::from_iter(server.ledger.jobs().filter(|(_, job)| !job.has_ended()));
            let sum = jobs.iter().fold(HostSize::default(), |sum, (_, job)| sum + job.terms.host);
            assert!(sum.fits_in(ALL), "{sum:?}");
            Vec::from_iter(jobs.into_iter().map(|(id, job)| (id.user, job.process.pid)))
        };
        for (pid, (user, count, size, cpus, kind, ends)) in (1..).zip(steps) {
            let jobs = running(&server);
            match ends.filter(|_| !jobs.is_empty()).map(|at| jobs[usize::from(at) % jobs.len()]) {
                Some((user, pid)) => drop(server.end(user, pid)),
                None => drop(server.sized([ALICE, BOB, CAROL][user], pid, size, |lock| {
                    (lock.selectors.count, lock.terms.host.cpus) = (Some(count), cpus);
                    (lock.preemptible, lock.time_ms) = (kind == 0, (kind > 1).then_some(kind * 3_600_000));
                })),
            }
        }
        while !server.queue().is_empty() {
            // A preemptible waiter may wait out a script's pause, which is `jobs.grace` at most.
            server.pass(35);
            let Some(&(user, pid)) = running(&server).first() else {
                panic!("nothing runs while jobs wait: {:?}", server.view().queue())
            };
            server.end(user, pid);
        }
    }
}
