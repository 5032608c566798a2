//! Changing a job or a booking, and a job's `--signal`.

use common::Uid;
use common::jobs::{Length, Warning};
use common::protocol::Selectors;
use ledger::*;

use crate::server::*;
use crate::verbs::*;

fn id(user: Uid, pid: u32) -> RequestId {
    RequestId { user, token: pid.into() }
}

fn more(time: u64) -> Length {
    Length::More(time * 1000)
}

impl Server {
    fn prolong(&mut self, user: Uid, pid: u32, time: u64) -> Result<u64, String> {
        let limits = self.command(|ledger| ledger.set_time_limits(&[id(user, pid)], more(time)));
        limits
            .map(|it| it[0].as_secs())
            .map_err(|no| no.sentence(&|it| it.to_string(), Asker::Other))
    }

    fn book_in(&mut self, user: Uid, from_now: u64, length: u64) -> u64 {
        let span = (self.clock.wall + seconds(from_now), seconds(length));
        let id = self.command(|ledger| ledger.book(user, &Selectors::default(), span, None));
        self.serve();
        id.unwrap()
    }

    fn signals(&self) -> usize {
        self.effects.iter().filter(|effect| matches!(effect, Effect::Signal(_))).count()
    }
}

#[test]
fn a_running_job_gets_more_time_unless_a_waiter_counts_on_its_end_and_keeps_it_through_a_crash() {
    let mut server = Server::new(2, defaults());
    server.timed_job(ALICE, 1, 1, 100);
    server.timed_job(CAROL, 1, 21, 50);
    assert_eq!(server.job(BOB, 1, 11), WAITS);
    assert!(server.prolong(CAROL, 21, HOUR).unwrap_err().starts_with("GPU 1 is promised to"));
    assert_eq!(server.prolong(ALICE, 1, 100), Ok(200));
    assert_eq!(server.end(CAROL, 21), [11]);
    server.crash();
    server.pass(190);
    assert_eq!(server.being_stopped(), [0; 0]);
    server.pass(11);
    assert_eq!(server.being_stopped(), [1]);
}

#[test]
fn no_more_time_is_given_than_a_booking_a_reservation_or_a_limit_leaves() {
    let mut server = Server::new(1, defaults());
    server.timed_job(ALICE, 1, 1, HOUR);
    server.book_in(BOB, 2 * HOUR, HOUR);
    let refusal = server.prolong(ALICE, 1, 2 * HOUR).unwrap_err();
    assert!(refusal.ends_with("The job can have --time 119m at most."), "{refusal}");
    assert_eq!(server.prolong(ALICE, 1, 59 * MINUTE), Ok(119 * MINUTE));

    let mut server = Server::new(2, defaults());
    server.timed_job(ALICE, 1, 1, HOUR);
    server.job(BOB, 2, 11);
    assert_eq!(server.timed_job(CAROL, 1, 21, 10 * MINUTE), [1]);
    assert!(
        server.prolong(ALICE, 1, HOUR).unwrap_err().ends_with("The job can have no more time.")
    );
    assert!(server.prolong(CAROL, 21, HOUR).unwrap_err().starts_with("GPU 1 is promised to"));
    assert_eq!(server.prolong(CAROL, 21, 30 * MINUTE), Ok(40 * MINUTE));

    let everyone = LimitRule { max_time: Some(Bound::At(seconds(HOUR))), ..LimitRule::default() };
    let limits = LimitRules { everyone, ..LimitRules::default() };
    let mut server = Server::new(1, Policy { limits, ..defaults() });
    server.timed_job(ALICE, 1, 1, 50 * MINUTE);
    assert!(
        server.prolong(ALICE, 1, 11 * MINUTE).is_err() && server.prolong(ALICE, 1, MINUTE).is_ok()
    );
}

#[test]
fn a_job_that_is_put_first_takes_what_its_users_earlier_one_has_gathered() {
    let mut server = Server::new(2, defaults());
    server.job(BOB, 1, 11);
    server.job(ALICE, 2, 1);
    let labelled = |lock: &mut common::protocol::Lock| lock.command_line = Some("urgent".into());
    assert_eq!([server.run_with(ALICE, 1, 2, labelled).unwrap(), server.started()], [WAITS; 2]);
    server.command(|ledger| ledger.update_waiter(id(ALICE, 2), None, true)).unwrap();
    assert_eq!(server.started(), [2]);
}

#[test]
fn the_signal_comes_once_before_each_limit_and_before_a_preemptions_sigterm() {
    let mut server = Server::new(1, defaults());
    let warned = |lock: &mut common::protocol::Lock| {
        (lock.command_line, lock.time_ms, lock.preemptible) =
            (Some("x".into()), Some(100_000), true);
        lock.terms.warning = Some(Warning { signal: 10, seconds: 60, to_steps: false });
    };
    server.run_with(ALICE, 1, 1, warned).unwrap();
    let after = [35, 5, 20].map(|seconds| (server.pass(seconds), server.signals()).1);
    assert_eq!(after, [0, 1, 1]);
    server.prolong(ALICE, 1, 100).unwrap();
    assert_eq!([75, 5].map(|seconds| (server.pass(seconds), server.signals()).1), [1, 2]);

    server.job(BOB, 1, 11);
    let (job, grace) = (server.ledger.job(id(ALICE, 1)).unwrap(), seconds(30));
    let until_sigterm = job.terminate_at(grace).unwrap().since(server.clock.now);
    assert_eq!((server.signals(), until_sigterm.as_secs_f64().round()), (3, 25.0));
}

#[test]
fn a_booking_moves_and_grows_where_there_is_room_and_stays_as_it_was_otherwise() {
    let mut server = Server::new(1, defaults());
    let (hers, _) = (server.book_in(ALICE, HOUR, HOUR), server.book_in(BOB, 3 * HOUR, HOUR));
    let mut rebook = |by, start: Option<u64>, length| {
        let start = start.map(|it| server.clock.wall + seconds(it));
        let outcome = server.command(|ledger| ledger.rebook(hers, (by, false), start, length));
        server.pass(2);
        (outcome, server.view().bookings()[0].local_end.clone().unwrap()[11..16].to_owned())
    };
    let (refused, end) = rebook(ALICE, None, Some(more(2 * HOUR)));
    assert!(
        matches!(refused, Err(Refusal::FullyBooked { .. })) && end == "10:00",
        "{refused:?} {end}"
    );
    assert_eq!(rebook(BOB, Some(0), None).0, Err(Refusal::NotYourBooking { id: hers }));
    assert_eq!(rebook(ALICE, Some(0), None), (Ok(()), "09:00".into()));
    assert_eq!(rebook(ALICE, Some(HOUR), None).0, Err(Refusal::Invalid(Invalid::BookingBegun)));
    assert!(rebook(ALICE, None, Some(more(3 * HOUR))).0.is_err());
    assert_eq!(rebook(ALICE, None, Some(more(HOUR))), (Ok(()), "10:00".into()));
    assert!(server.status().boards[0].holds[0].until.as_ref().unwrap().contains("T10:00:"));
}

#[test]
fn a_booking_that_was_given_up_does_not_come_back_with_a_calendar_from_before() {
    let mut server = Server::new(1, defaults());
    server.book_in(ALICE, 0, HOUR);
    assert_eq!(server.holders(), "0 alice");
    let stored = server.ledger.calendar().clone();
    let alice = Releaser { user: ALICE, is_root: false, process: None, terminal: None };
    server.command(|ledger| ledger.release(&uuid(0), alice, Scope::Usual)).unwrap();
    server.pass(2);
    server.crash();
    server.command(|ledger| ledger.set_calendar(stored));
    server.pass(2);
    assert_eq!(server.holders(), "0 free");
}
