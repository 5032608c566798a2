//! Bookings and drains. The server's day begins at 08:00 UTC.

use common::Uid;
use common::protocol::Selectors;
use ledger::*;

use crate::server::*;
use crate::verbs::*;

impl Server {
    fn book_boards(
        &mut self,
        user: Uid,
        selectors: Selectors,
        from_now: u64,
        length: u64,
    ) -> Result<u64, Refusal> {
        let start =
            jiff::Timestamp::from_second(self.clock.wall.as_second() + from_now as i64).unwrap();
        let booked =
            self.command(|ledger| ledger.book(user, &selectors, (start, seconds(length)), None));
        self.serve();
        booked
    }

    fn book(&mut self, user: Uid, count: u32, from_now: u64, length: u64) -> Result<u64, Refusal> {
        self.book_boards(
            user,
            Selectors { count: Some(count), ..Selectors::default() },
            from_now,
            length,
        )
    }

    fn states_of_bookings(&self) -> Vec<&'static str> {
        self.view().bookings().iter().map(|booking| booking.state.word()).collect()
    }

    fn set_clock(&mut self, by: i64) {
        self.clock.wall += jiff::SignedDuration::from_secs(by);
        self.pass(5);
    }
}

#[test]
fn a_booking_that_does_not_fit_is_told_the_next_time_that_would() {
    let mut server = Server::new(2, defaults());
    server.command(|ledger| ledger.set_zone(jiff::tz::TimeZone::posix("CET-1").unwrap()));
    assert_eq!(
        [server.book(ALICE, 1, HOUR, 2 * HOUR), server.book(BOB, 1, 2 * HOUR, 2 * HOUR)],
        [Ok(1), Ok(2)]
    );
    assert_eq!(
        server.book(CAROL, 2, HOUR, HOUR),
        Err(Refusal::FullyBooked { next: Some("2026-03-02 13:00 CET".into()) })
    );
    // alice's booking is moved to make room for one that names its board.
    assert_eq!(
        server.book_boards(
            CAROL,
            Selectors { boards: vec!["1".into()], ..Selectors::default() },
            HOUR,
            HOUR
        ),
        Ok(3)
    );
    assert_eq!(server.book(CAROL, 2, 4 * HOUR, HOUR), Ok(4));
}

#[test]
fn limits_apply_to_a_users_bookings_together() {
    let everyone = LimitRule { boards: Some(Bound::At(2)), ..LimitRule::default() };
    let mut server = Server::new(
        4,
        Policy { limits: LimitRules { everyone, ..LimitRules::default() }, ..defaults() },
    );
    server.book(ALICE, 2, HOUR, HOUR).unwrap();
    assert!(matches!(server.book(ALICE, 1, 90 * MINUTE, HOUR), Err(Refusal::OverLimit { .. })));
    assert!(matches!(
        server.book(BOB, 1, 31 * 24 * HOUR, HOUR),
        Err(Refusal::BookingLimit { key: "bookings.max_ahead", .. })
    ));
    assert!(matches!(
        server.book(BOB, 1, HOUR, 8 * 24 * HOUR),
        Err(Refusal::BookingLimit { key: "bookings.max_length", .. })
    ));
    (2..=100).for_each(|hour| _ = server.book(ALICE, 2, hour * HOUR, HOUR).unwrap());
    assert!(matches!(
        server.book(ALICE, 1, 200 * HOUR, HOUR),
        Err(Refusal::TooMany { most: 100, .. })
    ));

    // Her login's board is one of the two, since a third would be past her limit.
    server.login(ALICE, 1).unwrap();
    server.typing.insert(ALICE);
    server.pass(HOUR + 5);
    assert_eq!(
        (server.states_of_bookings()[0], server.holders().matches("alice").count()),
        ("active", 2)
    );
}

#[test]
fn work_that_would_run_into_a_booking_is_kept_off_and_the_rest_is_let_on() {
    let mut server = Server::new(1, defaults());
    server.book(ALICE, 1, 13 * HOUR, HOUR).unwrap();
    assert_eq!(
        [server.timed_job(BOB, 1, 11, 13 * HOUR), server.job(BOB, 1, 12)],
        [vec![], vec![0]]
    );
    server.exit(11);
    server.pass(2 * HOUR);
    assert_eq!([server.end(BOB, 12), server.job(BOB, 1, 13)], [WAITS; 2]);
    assert_eq!(
        server.why(BOB, 13),
        "GPU 0 is booked by alice from 2026-03-02 21:00 UTC. It starts by 2026-03-02 22:00 UTC, in 11h59m, \
         unless others have to be let past. With --time 10h59m or less, or --preemptible, you start now."
    );
    server.exit(13);
    assert!(matches!(server.lock(BOB, 0, None), Err(Refusal::Booked { by: Some(ALICE), .. })));
    assert_eq!(server.lock(BOB, 0, Some(HOUR)), Ok(vec![0]));
    let extend =
        server.ledger.propose_extension(RequestId { user: BOB, token: 9 }, &[], seconds(11 * HOUR));
    assert!(matches!(extend, Err(Refusal::Booked { .. })));
    assert_eq!(server.job(BOB, 1, 14), [0]);
}

#[test]
fn at_its_time_it_becomes_a_timed_hold_and_borrowers_give_way() {
    let mut server = Server::new(2, defaults());
    server.book(ALICE, 2, 5 * MINUTE, HOUR).unwrap();
    assert!(server.login(BOB, 11).is_err());
    assert_eq!(server.preemptible_job(CAROL, 1, 21), [0]);
    server.pass(5 * MINUTE - 35);
    assert_eq!(server.being_stopped(), WAITS);
    server.pass(10);
    assert_eq!([server.being_stopped(), server.end(CAROL, 21)], [vec![21], vec![]]);
    server.pass(45);
    assert_eq!(
        (server.holders(), server.states_of_bookings()),
        ("0 alice, 1 alice".into(), vec!["active"])
    );
    assert_eq!(server.status().boards[0].holds[0].until.as_deref(), Some("2026-03-02T09:05:00Z"));
    server.log_out(BOB, 11);
    server.pass(HOUR);
    assert_eq!((server.holders(), server.states_of_bookings()), ("0 free, 1 free".into(), vec![]));
}

#[test]
fn work_that_runs_over_is_left_alone_both_are_told_and_another_board_is_used() {
    let mut server = Server::new(2, defaults());
    [(BOB, 11), (CAROL, 21)].into_iter().for_each(|(user, pid)| _ = server.job(user, 1, pid));
    server.book(ALICE, 1, MINUTE, HOUR).unwrap();
    server.job(BOB, 1, 12);
    server.pass(5 * MINUTE);
    assert_eq!(server.notices(), ["carol running_over", "alice booking_late"]);
    assert_eq!((server.being_stopped(), server.states_of_bookings()), (vec![], vec!["late"]));
    assert_eq!((server.end(BOB, 11), server.holders()), (vec![], "0 alice, 1 carol".into()));
}

#[test]
fn a_booking_yields_to_a_waiter_only_if_it_was_never_used() {
    for is_used in [false, true] {
        let mut server = Server::new(1, defaults());
        server.book(ALICE, 1, 0, 2 * HOUR).unwrap();
        is_used.then(|| (server.job(ALICE, 1, 1), server.end(ALICE, 1)));
        server.job(BOB, 1, 11);
        server.pass(29 * MINUTE);
        server.crash();
        assert_eq!(server.holders(), "0 alice");
        server.pass(2 * MINUTE);
        assert_eq!(server.holders(), if is_used { "0 alice" } else { "0 bob" });
        assert_eq!(server.notices().contains(&"alice no_show".into()), !is_used);
    }
}

#[test]
fn a_booking_that_prolongs_an_idle_lock_has_its_whole_time_to_be_used() {
    let mut server = Server::new(1, defaults());
    server.lock(ALICE, 0, Some(2 * HOUR)).unwrap();
    server.book(ALICE, 1, HOUR, 8 * HOUR).unwrap();
    assert_eq!(server.job(BOB, 1, 1), WAITS);
    server.pass(HOUR + 29 * MINUTE);
    assert_eq!(server.holders(), "0 alice");
    server.pass(2 * MINUTE);
    assert_eq!(server.holders(), "0 bob");
}

#[test]
fn a_booking_that_is_unlocked_or_unbooked_does_not_come_back() {
    let mut server = Server::new(2, defaults());
    let id = server.book(ALICE, 2, 0, HOUR).unwrap();
    let alice = Releaser { user: ALICE, is_root: false, process: None, terminal: None };
    server.command(|ledger| ledger.release(&uuid(0), alice, Scope::Usual)).unwrap();
    server.crash();
    server.pass(10);
    assert_eq!(server.holders(), "0 free, 1 alice");
    assert_eq!(
        server.command(|ledger| ledger.unbook(id, BOB, false)),
        Err(Refusal::NotYourBooking { id })
    );
    server.command(|ledger| ledger.unbook(id, ALICE, false)).unwrap();
    server.pass(10);
    assert_eq!((server.holders(), server.states_of_bookings()), ("0 free, 1 free".into(), vec![]));
}

#[test]
fn a_booking_outlasts_reboots_before_it_and_during_it() {
    let mut server = Server::new(1, defaults());
    server.book(ALICE, 1, HOUR, HOUR).unwrap();
    for (down, holders) in
        [(30 * MINUTE, "0 booked"), (40 * MINUTE, "0 alice"), (40 * MINUTE, "0 alice")]
    {
        server.reboot(down);
        server.pass(5);
        assert_eq!(server.holders(), holders);
    }
    server.pass(10 * MINUTE);
    assert_eq!(server.holders(), "0 free");
}

#[test]
fn a_booking_goes_by_the_clock_until_it_begins_and_a_wrong_clock_loses_none() {
    let (mut server, hour) = (Server::new(1, defaults()), HOUR as i64);
    server.book(ALICE, 1, 2 * HOUR, HOUR).unwrap();
    server.set_clock(1000 * hour);
    assert_eq!((server.holders(), server.states_of_bookings()), ("0 free".into(), vec![]));
    server.set_clock(-1000 * hour);
    assert_eq!(server.states_of_bookings(), ["booked"]);
    server.set_clock(2 * hour);
    for jump in [-5 * hour, 10 * hour] {
        server.set_clock(jump);
        assert_eq!(
            (server.holders(), server.states_of_bookings()),
            ("0 alice".into(), vec!["active"])
        );
    }
    server.pass(HOUR);
    assert_eq!((server.holders(), server.states_of_bookings()), ("0 free".into(), vec![]));
}

#[test]
fn a_drain_keeps_new_work_off_says_why_and_moves_bookings() {
    let mut server = Server::new(3, defaults());
    server.job(ALICE, 1, 1);
    server.book(CAROL, 1, 2 * HOUR, HOUR).unwrap();
    let start = Some(server.clock.wall + seconds(HOUR));
    server
        .command(|ledger| ledger.drain(0, &["0".into(), "2".into()], start, Some("new fans")))
        .unwrap();
    assert_eq!(
        (server.started(), server.notices()),
        (vec![], vec!["alice drained".into(), "carol drained".into()])
    );
    assert_eq!(server.view().bookings()[1].boards, [1.into()]);
    assert_eq!(
        [server.timed_job(BOB, 2, 11, HOUR), server.timed_job(BOB, 2, 12, 50 * MINUTE)],
        [vec![], vec![1, 2]]
    );
    assert!(
        server
            .why(BOB, 11)
            .contains("GPU 0,2 is to be drained from 2026-03-02 09:00 UTC (new fans).")
    );
    server.end(BOB, 12);
    server.pass(HOUR);
    server.set_clock(-2 * HOUR as i64);
    assert_eq!((server.being_stopped(), server.end(ALICE, 1)), (vec![], vec![]));
    assert_eq!(server.status().boards[2].reason.as_deref(), Some("it is drained (new fans)"));
    assert_eq!(server.command(|ledger| ledger.undrain(0, &["2".into()])), Ok(vec![2.into()]));
    assert_eq!((server.started(), server.holders()), (vec![11], "0 drained, 1 bob, 2 bob".into()));
}

#[test]
fn a_booking_at_short_notice_does_not_take_what_a_waiter_has_gathered() {
    let mut server = Server::new(4, defaults());
    server.timed_job(ALICE, 1, 1, HOUR);
    server.job(BOB, 4, 11);
    let next = Some("2026-03-02 20:01 UTC".into());
    assert_eq!(server.book(CAROL, 3, 0, HOUR), Err(Refusal::FullyBooked { next }));
    server.book(CAROL, 3, 13 * HOUR, HOUR).unwrap();
    assert_eq!(server.end(ALICE, 1), [11]);
}

#[test]
fn a_booker_who_waits_for_a_late_board_is_no_no_show() {
    let mut server = Server::new(2, defaults());
    server.job(BOB, 1, 11);
    server.book(ALICE, 2, MINUTE, 8 * HOUR).unwrap();
    server.pass(2 * MINUTE);
    assert_eq!([server.job(ALICE, 2, 1), server.job(CAROL, 1, 21)], [WAITS; 2]);
    server.pass(HOUR);
    assert_eq!(server.end(BOB, 11), [1]);
}

#[test]
fn the_boards_of_a_no_show_are_lent_to_preemptible_jobs_until_the_booker_comes() {
    let mut server = Server::new(1, defaults());
    server.book(ALICE, 1, MINUTE, 8 * HOUR).unwrap();
    server.pass(2 * MINUTE);
    server.preemptible_job(BOB, 1, 11);
    server.pass(25 * MINUTE);
    assert_eq!(server.queue(), [11]);
    server.pass(10 * MINUTE);
    server.work.insert(11, (0, BOB));
    server.pass(HOUR);
    assert_eq!([server.queue(), server.being_stopped()], [WAITS; 2]);
    assert_eq!([server.job(ALICE, 1, 1), server.being_stopped()], [vec![], vec![11]]);
    assert_eq!(server.end(BOB, 11), [1]);
}
