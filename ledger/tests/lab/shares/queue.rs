//! Shares in the queue, and taking them back.

use common::protocol::Selectors;

use super::*;

#[test]
fn a_stream_of_small_shares_does_not_starve_a_whole_board_or_a_large_share() {
    for large in [None, Some(12_000)] {
        let mut server = Server::new(2, defaults());
        let mut running = Vec::from_iter((1..=6).map(|pid| (ALICE + pid % 3, pid)));
        running.iter().for_each(|(user, pid)| _ = server.share(*user, SHARE, *pid));
        assert_eq!(server.run_with(DAVE, 1, 100, |lock| lock.selectors.share = large), Ok(vec![]));
        // Each newcomer has had nothing, and so is ahead of the waiter in the order.
        let mut ends = 0;
        while server.queue().contains(&100) {
            let pid = 200 + ends;
            server.share(1100 + ends, SHARE, pid);
            let (user, oldest) = running.remove(0);
            server.pass(MINUTE);
            running.extend(server.end(user, oldest).into_iter().map(|pid| (900 + pid, pid)));
            ends += 1;
            assert!(ends <= 3, "{:?}", server.shares());
        }
    }
}

#[test]
fn one_shared_board_is_drained_for_a_waiter_and_the_others_go_on() {
    let mut server = Server::new(2, defaults());
    (1..=5).for_each(|pid| _ = server.share(ALICE, SHARE, pid));
    assert_eq!(server.job(BOB, 1, 10), WAITS);
    assert!(server.why(BOB, 10).starts_with("The room on GPU 1 is reserved for bob."));
    assert_eq!(server.share(CAROL, SHARE, 11), WAITS);
    assert!(
        server.why(CAROL, 11).contains("With --time 2h or less, or --preemptible"),
        "{}",
        server.why(CAROL, 11)
    );
    assert_eq!(server.end(ALICE, 1), [11]);
    assert_eq!(server.timed_share(CAROL, SHARE, 12, HOUR), [1]);
    assert_eq!([4, 5].map(|pid| server.end(ALICE, pid).len()), [0, 0]);
    assert!(
        server.why(BOB, 10).contains("It starts by 2026-03-02 09:00 UTC"),
        "{}",
        server.why(BOB, 10)
    );
    assert_eq!(server.timed_share(CAROL, SHARE, 13, 2 * HOUR), WAITS);
    assert_eq!(server.end(CAROL, 12), [10]);
}

#[test]
fn a_login_gets_no_reserved_room() {
    let mut server = with_login_shares(1);
    server.share(ALICE, SHARE, 1);
    assert_eq!(server.job(BOB, 1, 2), WAITS);
    assert!(server.login(CAROL, 3).is_err());
    assert_eq!(server.end(ALICE, 1), [2]);
}

#[test]
fn reserved_room_does_not_stand_idle_for_ever() {
    let mut server = Server::new(1, defaults());
    server.share(ALICE, SHARE, 1);
    assert_eq!((server.job(BOB, 1, 2), server.share(CAROL, SHARE, 3)), (vec![], vec![]));
    server.pass(HOUR - 10);
    assert_eq!(server.queue(), [2, 3]);
    server.pass(20);
    assert_eq!(server.queue(), [2]);
}

#[test]
fn the_user_with_the_smaller_fraction_of_the_boards_goes_first() {
    let mut server = Server::new(1, defaults());
    server.share(ALICE, 5000, 1);
    server.share(BOB, 3000, 2);
    server.share(CAROL, 5000, 3);
    assert_eq!((server.share(ALICE, 3000, 4), server.share(BOB, 3000, 5)), (vec![], vec![]));
    assert_eq!(server.end(CAROL, 3), [5]);
    server.pass(HOUR);
    let used = server.ledger.recent_use();
    assert_eq!((used[&ALICE] / used[&BOB] * 600.0).round(), 500.0);
}

#[test]
fn only_as_many_preemptible_shares_are_stopped_as_make_room_the_youngest_first() {
    let mut server = Server::new(1, defaults());
    (1..=3).for_each(|pid| _ = server.preemptible_share(ALICE, SHARE, pid));
    assert_eq!(server.share(BOB, SHARE, 4), WAITS);
    assert_eq!(server.being_stopped(), [3]);
    assert_eq!(server.end(ALICE, 3), [4]);
    server.pass(MINUTE);
    assert_eq!(
        (server.being_stopped(), server.shares()),
        (vec![], vec!["alice 8000, bob 4000".into()])
    );

    // Stopping the others would not free the board.
    assert_eq!((server.job(CAROL, 1, 5), server.being_stopped()), (vec![], vec![]));
    server.end(BOB, 4);
    assert_eq!(server.being_stopped(), [1, 2]);
}

#[test]
fn a_preemptible_jobs_room_goes_to_a_logins_program_and_not_to_the_login() {
    for (size, stopped) in [(None, vec![1]), (Some(LARGEST), vec![1]), (Some(SHARE), vec![])] {
        let mut server = with_login_shares(1);
        server.ledger.set_library(Some("library".into()));
        server
            .run_with(ALICE, 1, 1, |lock| (lock.preemptible, lock.selectors.share) = (true, size))
            .unwrap();
        server.compute(ALICE, 0, 1, size.unwrap_or(15_000));
        assert_eq!(server.login(BOB, 2).is_ok(), stopped.is_empty());
        let welcome = format!("{:?}", server.view().welcome(RequestId { user: BOB, token: 2 }));
        assert!(welcome.contains(r#"devices: "0""#) && server.being_stopped().is_empty());
        assert_eq!((server.cuda(BOB, 3, 2, None), server.being_stopped()), (vec![0], stopped));
    }
}

#[test]
fn a_shared_board_is_not_lent_whole() {
    let mut server = with_login_shares(1);
    server.login(ALICE, 1).unwrap();
    server.pass(20 * MINUTE);
    assert_eq!(server.preemptible_job(BOB, 1, 2), WAITS);
    assert_eq!((server.started(), server.preemptible_share(BOB, SHARE, 3)), (vec![], vec![0]));
    assert_eq!((server.cuda(ALICE, 4, 1, None), server.being_stopped()), (vec![0], vec![]));
}

#[test]
fn the_longest_idle_share_is_reclaimed_beside_a_neighbour_at_work_and_comes_back() {
    let mut server = with_login_shares(1);
    for pid in 0..3 {
        server.login(ALICE + pid, pid).unwrap();
        server.pass(MINUTE);
    }
    server.compute(ALICE, 0, 10, 100);
    server.pass(HOUR);
    assert_eq!(server.login(DAVE, 3), Ok(vec![0]));
    assert_eq!(server.shares(), ["alice 4000, carol 4000, 1003 4000"]);
    assert_eq!(server.notices(), ["bob reclaimed"]);

    // The whole board is not to be had while alice works, so nobody loses a share for it.
    assert_eq!((server.job(1004, 1, 4), server.started()), (vec![], vec![]));
    server.exit(4);
    server.log_out(DAVE, 3);
    server.started();
    assert_eq!(server.shares(), ["alice 4000, carol 4000, bob 4000"]);
}

#[test]
fn a_share_reclaims_an_idle_whole_board_and_a_whole_board_all_idle_shares() {
    let mut server = Server::new(1, defaults());
    server.login(ALICE, 1).unwrap();
    server.pass(HOUR + 5);
    assert_eq!((server.share(BOB, SHARE, 2), server.started()), (vec![], vec![2]));

    let mut server = with_login_shares(1);
    (0..3).for_each(|pid| _ = server.login(ALICE + pid, pid).unwrap());
    server.pass(HOUR + 5);
    assert_eq!((server.job(BOB, 1, 3), server.started()), (vec![], vec![3]));
    assert_eq!(server.notices(), ["alice reclaimed", "carol reclaimed"]);
}

#[test]
fn two_users_whose_logins_share_the_only_board_do_not_keep_each_other_waiting() {
    for size in [None, Some(12_000)] {
        let mut server = with_login_shares(1);
        (0..2).for_each(|pid| _ = server.login(ALICE + pid, pid).unwrap());
        for (user, pid) in [(ALICE, 2), (BOB, 3)] {
            assert_eq!(
                server.run_with(user, 1, pid, |lock| lock.selectors.share = size),
                Ok(vec![])
            );
        }
        server.move_clock(HAND_OVER_TIMEOUT);
        assert_eq!(server.started(), [2]);
        assert_eq!(server.end(ALICE, 2), [3]);
    }
}

#[test]
fn shares_keep_clear_of_a_booking_and_its_users_own_fill_it() {
    let mut server = Server::new(1, defaults());
    let until = server.clock.now + seconds(9 * HOUR);
    server.lock_share(ALICE, 0, Size::Mebibytes(SHARE), Term::Timed { until }).unwrap();
    let span = (server.clock.wall + seconds(HOUR), seconds(HOUR));
    server.command(|ledger| ledger.book(ALICE, &Selectors::default(), span, None)).unwrap();
    assert_eq!(server.share(BOB, SHARE, 1), WAITS);
    assert_eq!(server.timed_share(BOB, SHARE, 2, 30 * MINUTE), [0]);
    server.end(BOB, 2);
    server.pass(HOUR + 5);
    assert_eq!(server.shares(), ["alice"]);
    assert_eq!([3, 4].map(|pid| server.share(ALICE, SHARE, pid).len()), [1, 1]);
    // The share that she had locked for longer than the booking is still hers after it.
    [3, 4].into_iter().for_each(|pid| _ = server.end(ALICE, pid));
    server.pass(HOUR);
    assert_eq!(server.shares(), ["alice 4000, bob 4000"]);
}

#[test]
fn a_waiter_for_a_whole_board_has_its_users_own_preemptible_share_stopped_too() {
    let mut server = Server::new(1, defaults());
    server.preemptible_share(ALICE, SHARE, 1);
    server.preemptible_share(BOB, SHARE, 2);
    assert_eq!((server.job(ALICE, 1, 3), server.being_stopped()), (vec![], vec![1, 2]));
    assert_eq!([server.end(BOB, 2), server.end(ALICE, 1)], [vec![], vec![3]]);
}

#[test]
fn a_share_that_lingers_beside_its_users_preemptible_leftovers_leaves_room_for_a_program() {
    let mut server = with_login_shares(1);
    server.run_with(ALICE, 1, 1, |lock| lock.preemptible = true).unwrap();
    server.exit(1);
    assert_eq!(server.login(ALICE, 2), Ok(vec![0]));
    server.command(|ledger| ledger.withdraw(RequestId { user: ALICE, token: 2 }));
    assert_eq!((server.cuda(BOB, 4, 3, None), server.being_stopped()), (vec![0], vec![1]));
}

#[test]
fn no_job_is_preempted_for_shares_that_together_pass_their_users_limit() {
    let everyone = LimitRule { boards: Some(Bound::At(1)), ..LimitRule::default() };
    let limits = LimitRules { everyone, ..LimitRules::default() };
    let mut server = Server::new(2, Policy { limits, ..defaults() });
    let on_both = |server: &mut Server, pid, size| {
        server.run_with(CAROL, 2, pid, |lock| lock.selectors.share = Some(size)).unwrap()
    };
    assert_eq!(on_both(&mut server, 1, 4500), [0, 1]);
    server.preemptible_share(ALICE, 7000, 2);
    assert_eq!(on_both(&mut server, 3, 4500), WAITS);
    assert_eq!((server.started(), server.being_stopped()), (vec![], vec![]));
}

#[test]
fn a_preemptible_job_on_its_users_shared_board_does_not_stall_a_waiter_for_shares() {
    let mut server = Server::new(2, defaults());
    server.lock_share(ALICE, 0, Size::Mebibytes(SHARE), Term::Hog).unwrap();
    assert_eq!((server.preemptible_job(ALICE, 1, 2), server.job(BOB, 1, 3)), (vec![0], vec![1]));
    server.run_with(CAROL, 2, 4, |lock| lock.selectors.share = Some(SHARE)).unwrap();
    server.started();
    assert!(!server.status().queue[0].stalled);
}

#[test]
fn a_timed_share_that_has_ended_does_not_shield_its_users_preemptible_job() {
    let mut server = Server::new(1, defaults());
    let until = server.clock.now + seconds(MINUTE);
    assert_eq!(
        server.lock_share(ALICE, 0, Size::Mebibytes(SHARE), Term::Timed { until }),
        Ok(vec![0])
    );
    assert_eq!(server.preemptible_job(ALICE, 1, 1), [0]);
    server.compute(ALICE, 0, 1, 9000);
    assert_eq!(server.job(BOB, 1, 11), WAITS);
    server.pass(2 * MINUTE);
    assert_eq!(server.being_stopped(), [1]);
}

#[test]
fn no_job_is_stopped_for_a_lock_on_a_board_that_is_promised_to_its_users_job() {
    let mut server = Server::new(1, defaults());
    server.login(ALICE, 1).unwrap();
    (2..=4).for_each(|pid| assert_eq!(server.preemptible_share(ALICE, SHARE, pid), [0]));
    assert_eq!((server.share(ALICE, SHARE, 5), server.being_stopped()), (vec![], vec![4]));
    let term = Term::Timed { until: server.clock.now + seconds(HOUR) };
    assert!(server.lock_share(ALICE, 0, Size::Mebibytes(LARGEST), term).is_err());
    assert_eq!(server.being_stopped(), [4]);
}
