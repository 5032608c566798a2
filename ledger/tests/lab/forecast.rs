//! When waiters are expected to start.

use common::jobs::{Dependency, Selection, Submission, Wish};
use common::protocol::Selectors;
use ledger::batch::{Backlog, Batch, Record, Submitter};
use ledger::*;

use crate::server::*;
use crate::verbs::*;

impl Server {
    fn forecast(&self, backlog: &Backlog) -> Forecast {
        let rehearsal = self.ledger.rehearse(!backlog.is_empty());
        rehearsal.map(|it| it.with_backlog(backlog.clone()).run()).unwrap_or_default()
    }

    fn minutes_until(&self, start: Option<String>) -> Option<i64> {
        let start: jiff::Timestamp = start?.parse().unwrap();
        Some((start.duration_since(self.clock.wall).as_secs() + 30) / 60)
    }

    /// Returns each waiter's pid with the minutes until its start, and its reason.
    fn feasibility(&self) -> Vec<((u32, Option<i64>), String)> {
        let queue = View { forecast: &self.forecast(&Backlog::default()), ..self.view() }.queue();
        let show = |it: common::status::Waiter| {
            ((it.pid, self.minutes_until(it.expected_start)), it.reason.unwrap())
        };
        queue.into_iter().map(show).collect()
    }

    fn starts(&self) -> Vec<(u32, Option<i64>)> {
        self.feasibility().into_iter().map(|(start, _)| start).collect()
    }
}

#[test]
fn each_waiter_has_a_start_where_the_ends_before_it_are_known() {
    let mut server = Server::new(4, defaults());
    for (board, minutes) in (0..).zip([20, 60, 120, 180]) {
        server.lock(ALICE, board, Some(minutes * MINUTE)).unwrap();
    }
    (1..=3).for_each(|pid| assert_eq!(server.timed_job(BOB, 1, pid, 30 * MINUTE), WAITS));
    assert_eq!(server.starts(), [(1, Some(20)), (2, Some(50)), (3, Some(60))]);
    assert_eq!(
        server.feasibility()[1].1,
        "It is expected to start at 2026-03-02 08:50 UTC, in 50m. Its user's earlier requests are ahead."
    );
}

#[test]
fn no_end_is_overlooked_however_closely_it_follows_another() {
    for gap in (460..510).chain(960..1010) {
        let mut server = Server::new(2, defaults());
        server.timed_job(ALICE, 1, 1, HOUR);
        server.move_clock(seconds(gap) / 1_000_000);
        server.timed_job(ALICE, 1, 2, HOUR);
        (11..=12).for_each(|pid| _ = server.timed_job(BOB, 1, pid, HOUR));
        assert_eq!(server.starts(), [(11, Some(60)), (12, Some(60))], "{gap} µs");
    }
}

#[test]
fn work_with_no_time_limit_is_named_whether_it_runs_or_is_next() {
    let mut server = Server::new(2, defaults());
    server.job(ALICE, 1, 1);
    server.timed_job(ALICE, 1, 2, HOUR);
    server.job(BOB, 1, 3);
    server.timed_job(CAROL, 1, 4, HOUR);
    assert_eq!(server.starts(), [(3, Some(60)), (4, None)]);
    let reason = &server.feasibility()[1].1;
    assert!(
        reason
            .starts_with("It waits for work with no time limit (GPU 0 alice; next on GPU 1 bob)."),
        "{reason}"
    );
}

#[test]
fn the_forecast_knows_of_bookings_limits_and_backfill() {
    let everyone = LimitRule { boards: Some(Bound::At(2)), ..LimitRule::default() };
    let mut server = Server::new(
        2,
        Policy { limits: LimitRules { everyone, ..LimitRules::default() }, ..defaults() },
    );
    server.timed_job(ALICE, 1, 1, HOUR);
    let (at, first) = (
        server.clock.wall + seconds(2 * HOUR),
        Selectors { boards: vec!["0".into()], ..Selectors::default() },
    );
    server.command(|ledger| ledger.book(CAROL, &first, (at, seconds(HOUR)), None)).unwrap();
    server.timed_job(BOB, 2, 2, 2 * HOUR);
    assert_eq!(server.timed_job(ALICE, 1, 3, 10 * MINUTE), [1]);
    server.timed_job(ALICE, 1, 4, 10 * MINUTE);
    assert_eq!(server.starts(), [(2, Some(180)), (4, Some(10))]);
}

#[test]
fn a_job_behind_a_sweep_or_a_dependency_has_a_start_too() {
    let (mut server, mut backlog) = (Server::new(2, defaults()), Backlog::default());
    (0..2).for_each(|board| _ = server.lock(BOB, board, Some(HOUR)).unwrap());
    let wish = Wish { time_ms: Some(10 * MINUTE * 1000), ..Wish::default() };
    let after =
        vec![Dependency { on: Selection::whole(2), needs_success: true, needs_failure: false }];
    let jobs = [(Some("1-100"), vec![]), (None, vec![]), (None, after)];
    for (id, (array, after)) in (1..).zip(jobs) {
        let array = array.map(|it| it.parse().unwrap());
        let asked = Submission { wish: wish.clone(), array, after, ..Submission::default() };
        let (by, since) = (Submitter { uid: ALICE, ..Submitter::default() }, server.clock.wall);
        backlog.bring_in(
            Batch::new(Record { id, by, since, asked, ..Record::default() }, [].into()),
            since,
        );
    }
    let forecast = server.forecast(&backlog);
    let view = View { forecast: &forecast, ..server.view() };
    let starts =
        [1, 2, 3].map(|id| server.minutes_until(view.expected_start(Selection::whole(id))));
    assert_eq!(starts, [Some(60), Some(560), Some(570)]);
    let why = view.why_job_waits(Selection::whole(2), false).unwrap();
    assert!(why.ends_with("in 9h20m. Its user's earlier requests are ahead."), "{why}");
}

#[test]
fn a_waiter_that_will_time_out_is_told_so_and_delays_nobody() {
    let mut server = Server::new(1, defaults());
    server.lock(ALICE, 0, Some(20 * MINUTE)).unwrap();
    let impatient = server.run_with(BOB, 1, 1, |lock| lock.timeout_ms = Some(5 * MINUTE * 1000));
    assert_eq!((impatient.unwrap(), server.timed_job(CAROL, 1, 2, HOUR)), (vec![], vec![]));
    assert_eq!(server.starts(), [(1, None), (2, Some(20))]);
    let reason = &server.feasibility()[0].1;
    assert!(reason.starts_with("Its --timeout passes at 2026-03-02 08:05 UTC"), "{reason}");
    assert!(!reason.contains("starts by"), "{reason}");
}

#[test]
fn a_start_that_comes_of_a_pause_in_reserving_says_so() {
    let mut server = Server::new(2, defaults());
    server.job(ALICE, 1, 1);
    assert_eq!([server.job(BOB, 2, 2), server.job(CAROL, 1, 3)], [WAITS, WAITS]);
    assert_eq!(server.starts(), [(2, None), (3, Some(60))]);
    let reason = &server.feasibility()[1].1;
    assert!(
        reason.contains("in 1h00m, when reserving pauses, unless work ends sooner."),
        "{reason}"
    );
}

#[test]
fn no_start_is_foretold_while_holds_cannot_be_stored() {
    let mut server = Server::new(1, defaults());
    server.lock(ALICE, 0, Some(MINUTE)).unwrap();
    server.job(BOB, 1, 1);
    server.ledger.set_storage_fault(Some("the disk is full".into()));
    let reason = "No board can be given out just now: the disk is full.";
    assert_eq!(server.feasibility(), [((1, None), reason.into())]);
}
