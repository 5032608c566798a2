//! The order, the reservation, backfill and the bound on waste, one story each.

use ledger::*;

use crate::server::*;
use crate::verbs::*;

/// alice's job has one of four boards, and bob waits for all of them.
fn behind_a_big_job(time: Option<u64>) -> Server {
    let mut server = Server::new(4, defaults());
    assert_eq!(server.start(ALICE, 1, 1, time, false), [0]);
    assert_eq!(server.job(BOB, 4, 11), WAITS);
    server
}

#[test]
fn fewer_boards_go_first_and_then_less_recent_use_which_outlasts_a_reboot() {
    let mut server = Server::new(2, defaults());
    [(ALICE, 1), (BOB, 11)].into_iter().for_each(|(user, pid)| _ = server.job(user, 1, pid));
    server.pass(HOUR);
    assert_eq!(server.end(BOB, 11), WAITS);
    server.job(ALICE, 1, 2);
    [(ALICE, 3), (BOB, 12), (CAROL, 21)]
        .into_iter()
        .for_each(|(user, pid)| _ = server.job(user, 1, pid));
    assert_eq!(server.queue(), [21, 12, 3]);

    server.pass(MINUTE);
    server.reboot(HOUR);
    server.lock(0, 0, None).and(server.lock(0, 1, None)).unwrap();
    [(ALICE, 4), (BOB, 13), (CAROL, 22)]
        .into_iter()
        .for_each(|(user, pid)| _ = server.job(user, 1, pid));
    assert_eq!(server.queue(), [22, 13, 4]);
}

#[test]
fn one_idle_login_board_does_not_count_in_the_order() {
    let mut server = Server::new(3, defaults());
    server.login(ALICE, 1).and(server.login(BOB, 11)).and(server.lock(0, 2, None)).unwrap();
    server.work.insert(2, (0, ALICE));
    server.pass(5);
    for (user, pid) in [(ALICE, 3), (BOB, 12), (CAROL, 21)] {
        server.run_with(user, 1, pid, |lock| lock.selectors.boards = vec!["2".into()]).unwrap();
    }
    server.serve();
    assert_eq!(server.queue(), [12, 21, 3]);
}

#[test]
fn a_user_who_always_has_a_board_comes_first_after_a_half_life() {
    let mut policy = defaults();
    policy.schedule.half_life = seconds(10 * MINUTE);
    let mut server = Server::new(2, policy);
    server.lock(ALICE, 0, None).unwrap();
    server.job(ALICE, 1, 1);
    let mut running = (BOB, 10);
    server.job(BOB, 1, 10);
    assert_eq!(server.job(ALICE, 1, 2), WAITS);
    for minute in 1..=10 {
        server.job(BOB, 1, 10 + minute);
        server.pass(MINUTE);
        let next = server.end(running.0, running.1);
        assert_eq!(next, [if minute < 10 { 10 + minute } else { 2 }]);
        running = (BOB, next[0]);
    }
}

#[test]
fn before_a_known_start_whatever_ends_in_time_is_backfilled() {
    let mut server = behind_a_big_job(Some(3 * HOUR));
    assert_eq!(
        server.why(BOB, 11),
        "3 GPUs are reserved for bob. It starts by 2026-03-02 11:00 UTC, in 3h00m, at the latest. With -n 3, you start now."
    );
    assert_eq!(server.timed_job(CAROL, 1, 21, 3 * HOUR + 1), WAITS);
    assert_eq!(
        server.why(CAROL, 21),
        "3 GPUs are reserved for bob. With --time 2h59m or less, or --preemptible, you start now."
    );
    assert_eq!(server.timed_job(CAROL, 3, 22, 3 * HOUR - 1), [1, 2, 3]);
    assert_eq!(
        [server.end(CAROL, 22), server.end(ALICE, 1), server.end(BOB, 11)],
        [vec![], vec![11], vec![21]]
    );
}

#[test]
fn two_half_hours_are_backfilled_beside_an_hour_although_the_board_takes_a_moment_to_change_hands()
{
    let mut server = Server::new(2, defaults());
    server.timed_job(ALICE, 1, 1, HOUR);
    assert_eq!(
        [server.job(BOB, 2, 11), server.timed_job(CAROL, 1, 21, HOUR / 2)],
        [vec![], vec![1]]
    );
    assert_eq!(server.timed_job(CAROL, 1, 22, HOUR / 2), WAITS);
    server.pass(HOUR / 2);
    server.move_clock(seconds(1) / 5);
    assert_eq!(server.end(CAROL, 21), [22]);
}

#[test]
fn free_boards_that_the_waiter_will_not_need_are_not_reserved() {
    let mut server = Server::new(4, defaults());
    server.timed_job(ALICE, 2, 1, HOUR);
    assert_eq!(server.job(BOB, 3, 11), WAITS);
    assert_eq!([server.job(CAROL, 1, 21).len(), server.job(CAROL, 1, 22).len()], [1, 0]);
    assert_eq!(server.end(ALICE, 1), [11]);
}

#[test]
fn before_an_unknown_start_short_jobs_are_backfilled_until_the_first_obstacles_have_gone() {
    let mut server = behind_a_big_job(None);
    assert_eq!(server.job(CAROL, 1, 21), WAITS);
    assert_eq!(
        server.why(CAROL, 21),
        "It waits for work with no time limit (GPU 0 alice). 3 GPUs are reserved for bob. With --time 2h or \
         less, or --preemptible, you start now."
    );
    assert_eq!(
        [server.timed_job(CAROL, 1, 22, 2 * HOUR + 1), server.timed_job(CAROL, 1, 23, 2 * HOUR)],
        [vec![], vec![1]]
    );
    server.pass(30 * MINUTE);
    server.end(ALICE, 1);
    assert_eq!(
        [server.timed_job(CAROL, 1, 24, 2 * HOUR), server.timed_job(CAROL, 1, 25, HOUR)],
        [vec![], vec![0]]
    );
    assert_eq!([server.end(CAROL, 23), server.end(CAROL, 25)], [vec![], vec![11]]);
}

#[test]
fn behind_a_timed_lock_the_start_is_known_even_while_its_owner_is_logged_in() {
    let mut server = Server::new(2, defaults());
    server.lock(ALICE, 0, Some(30 * 24 * HOUR)).and(server.login(ALICE, 1)).unwrap();
    server.job(BOB, 2, 11);
    assert_eq!(server.timed_job(CAROL, 1, 21, 29 * 24 * HOUR), [1]);
}

#[test]
fn a_login_gets_no_reserved_board_and_is_told_what_would_start() {
    let mut server = behind_a_big_job(None);
    assert!(server.login(CAROL, 21).is_err());
    let welcome = format!("{:?}", server.view().welcome(RequestId { user: CAROL, token: 21 }));
    assert!(welcome.contains("With --time 2h or less, or --preemptible, you start"), "{welcome}");
    assert_eq!(server.end(ALICE, 1), [11]);
}

#[test]
fn neither_logins_nor_a_change_of_order_nor_a_crash_undo_what_a_waiter_has_gathered() {
    let mut server = Server::new(4, defaults());
    server.job(BOB, 1, 10);
    (1..=9).for_each(|pid| _ = server.job(ALICE, 1, pid));
    server.job(BOB, 3, 11);
    assert_eq!(server.end(ALICE, 1), WAITS);
    server.job(CAROL, 1, 21);
    for pid in 2..=3 {
        assert!(server.login(CAROL, 100 + pid).is_err());
        server.crash();
        server.log_out(CAROL, 100 + pid);
        assert_eq!(server.end(ALICE, pid), if pid == 3 { vec![11] } else { vec![] });
    }
}

#[test]
fn idle_reserved_boards_bring_a_pause_and_then_twice_the_patience() {
    let mut server = behind_a_big_job(None);
    // Nobody is kept off, so this is no waste.
    server.pass(2 * HOUR);
    for (pid, patience) in [(21, HOUR), (22, 2 * HOUR)] {
        assert_eq!(server.job(CAROL, 1, pid), WAITS);
        server.pass(patience - 10);
        server.crash();
        assert_eq!(server.queue(), [11, pid]);
        server.pass(15);
        assert_eq!((server.queue(), server.end(CAROL, pid)), (vec![11], vec![]));
        server.pass(3 * patience - 30);
        assert_eq!(server.status().free.len(), 3);
        server.pass(30);
        assert_eq!(server.status().free.len(), 0);
    }
    assert_eq!(server.end(ALICE, 1), [11]);
}

#[test]
fn no_pause_begins_that_would_outlast_a_known_start() {
    let mut server = behind_a_big_job(Some(3 * HOUR));
    server.job(CAROL, 1, 21);
    server.pass(3 * HOUR - 10);
    assert_eq!(server.end(ALICE, 1), [11]);
}

#[test]
fn no_pause_begins_while_a_board_changes_hands_before_a_known_start() {
    let mut server = Server::new(3, defaults());
    (1..=2).for_each(|pid| _ = server.timed_job(ALICE, 1, pid, 4 * HOUR - 27));
    assert_eq!([server.job(BOB, 3, 11), server.job(CAROL, 1, 21)], [WAITS, WAITS]);
    // The waste reaches its bound just as the start comes near.
    server.pass(HOUR - 5);
    server.move_clock(seconds(4));
    server.sample_all();
    server.pass(2 * HOUR);
    server.finish(ALICE, 2);
    assert_eq!((server.started(), server.end(ALICE, 1)), (vec![], vec![11]));
}

#[test]
fn a_waiter_that_needs_a_hog_reserves_nothing_and_the_idle_hogs_owner_is_told_once() {
    let mut server = Server::new(2, defaults());
    server.lock(ALICE, 0, None).unwrap();
    assert_eq!([server.job(BOB, 2, 11), server.job(CAROL, 1, 21)], [vec![], vec![1]]);
    assert_eq!(
        server.why(BOB, 11),
        "It needs a board whose holder has set no end (GPU 0 alice). Nothing would start now."
    );
    server.pass(9 * MINUTE);
    assert!(server.notices().is_empty() && server.status().boards[0].idle_while_wanted);
    server.pass(HOUR);
    assert_eq!(server.notices(), ["alice idle"]);
}

#[test]
fn two_logins_that_each_want_every_board_are_served_in_turn() {
    let mut server = Server::new(3, defaults());
    server.login(ALICE, 1).and(server.login(BOB, 11)).unwrap();
    assert_eq!([server.job(ALICE, 3, 2), server.started()], [WAITS; 2]);
    assert_eq!([server.job(BOB, 3, 12), server.started()], [WAITS; 2]);
    server.move_clock(HAND_OVER_TIMEOUT);
    assert_eq!(server.started(), [2]);
    assert_eq!([server.end(ALICE, 2), server.end(BOB, 12)], [vec![12], vec![]]);
    server.pass(5);
    assert_eq!(server.holders(), "0 alice, 1 bob, 2 free");
}

#[test]
fn a_waiters_login_yields_to_one_who_names_boards_although_another_is_free() {
    let mut server = Server::new(3, defaults());
    assert_eq!([server.login(ALICE, 1), server.login(BOB, 11)], [Ok(vec![0]), Ok(vec![1])]);
    let named = |lock: &mut common::protocol::Lock| {
        (lock.selectors.count, lock.selectors.boards) = (None, vec!["0".into(), "1".into()]);
    };
    assert_eq!(server.run_with(ALICE, 2, 2, named).unwrap(), WAITS);
    assert_eq!([server.job(BOB, 3, 12), server.started()], [WAITS; 2]);
    server.move_clock(HAND_OVER_TIMEOUT);
    assert_eq!(server.started(), [2]);
}

#[test]
fn a_login_keeps_its_board_while_its_own_sweep_needs_it_or_other_work_is_starting() {
    let mut server = Server::new(1, defaults());
    server.login(ALICE, 1).unwrap();
    assert_eq!(
        [server.job(ALICE, 1, 2), server.job(BOB, 1, 11), server.job(ALICE, 1, 3)],
        [vec![0], vec![], vec![]]
    );
    assert_eq!(server.end(ALICE, 2), [3]);

    let mut server = Server::new(2, defaults());
    server.login(ALICE, 1).and(server.login(BOB, 11)).unwrap();
    server.starting_work.insert(BOB);
    [(ALICE, 2), (BOB, 12)].into_iter().for_each(|(user, pid)| _ = server.job(user, 2, pid));
    server.pass(MINUTE);
    assert_eq!(server.holders(), "0 alice, 1 bob");
    server.starting_work.clear();
    server.pass(20);
    assert_eq!(server.holders(), "0 alice, 1 alice");
}

#[test]
fn a_loop_of_jobs_that_a_login_has_left_gives_way_between_two_jobs() {
    let mut server = Server::new(1, defaults());
    server.login(ALICE, 1).unwrap();
    server.job(ALICE, 1, 2);
    server.command(|ledger| ledger.logout(RequestId { user: ALICE, token: 1 }));
    server.job(BOB, 1, 11);
    server.pass(MINUTE);
    server.exit(2);
    server.command(|it| it.job_surveyed(RequestId { user: ALICE, token: 2 }, Default::default()));
    server.command(|ledger| ledger.surveyed(&uuid(0), ALICE, Findings::default()));
    assert_eq!((server.started(), server.holders()), (vec![], "0 alice".into()));
    assert_eq!([server.job(ALICE, 1, 3), server.started()], [vec![], vec![11]]);
}

#[test]
fn a_stopped_waiter_keeps_its_place_reserves_nothing_and_leaves_at_its_timeout() {
    let mut server = behind_a_big_job(None);
    server.run_with(BOB, 4, 12, |lock| lock.timeout_ms = Some(60_000)).unwrap();
    let stop = |server: &mut Server, token, on| {
        server.command(|it| it.set_stopped(RequestId { user: BOB, token }, on))
    };
    [11, 12].into_iter().for_each(|token| stop(&mut server, token, true));
    assert_eq!(
        [server.job(CAROL, 1, 21), server.end(ALICE, 1), server.end(CAROL, 21)],
        [vec![1], vec![], vec![]]
    );
    server.pass(MINUTE + 1);
    assert_eq!(server.queue(), [11]);
    stop(&mut server, 11, false);
    assert_eq!(server.started(), [11]);
}

#[test]
fn selectors_follow_the_boards_and_a_waiter_that_nothing_can_meet_leaves_with_the_reason() {
    let mut server = Server::new(1, defaults());
    let t4 = |board| Facts { uuid: uuid(board), name: Some("Tesla T4".into()), ..Facts::default() };
    server.command(|ledger| ledger.identify(0.into(), t4(0)));
    server.lock(ALICE, 0, None).unwrap();
    [11, 12].into_iter().for_each(|pid| {
        _ = server.run_with(BOB, 1, pid, |it| it.selectors.model = Some("t4".into()))
    });
    server.boards = 2;
    server.command(|ledger| {
        ledger.driver_started(None, 2);
        ledger.identify(1.into(), t4(1));
    });
    assert_eq!(server.started(), [11]);

    // Without a driver no board can be told to be gone.
    server.command(|ledger| ledger.driver_failed(DriverError("it is a test".into())));
    let exclude = vec![BoardName::Index(0.into()), BoardName::Index(1.into())];
    server.command(|ledger| ledger.reconfigure(Policy { exclude, ..defaults() }));
    server.serve();
    assert_eq!(server.queue(), [12]);
    server.started();
    let refused = server
        .effects
        .iter()
        .filter_map(|it| if let Effect::Refuse(_, why) = it { Some(why) } else { None });
    assert!(matches!(Vec::from_iter(refused)[..], [Refusal::NeverEnough { possible: 0, .. }]));
    assert_eq!(server.queue(), WAITS);
}

#[test]
fn a_groups_members_share_its_total_and_its_big_job_is_not_starved_by_its_small_ones() {
    let (groups, totals) =
        ([("lab".into(), LimitRule::default())].into(), [("lab".into(), 2)].into());
    let limits = LimitRules { groups, totals, ..LimitRules::default() };
    let mut server = Server::new(4, Policy { limits, ..defaults() });
    let identity = |user| {
        (
            user,
            Identity {
                name: Some("name".into()),
                groups: Vec::from_iter((user != CAROL).then(|| "lab".into())),
            },
        )
    };
    server.command(|ledger| ledger.set_identities([ALICE, BOB, CAROL].map(identity)));
    assert!(matches!(server.run(BOB, 3, 10), Err(Refusal::OverGroupLimit { total: 2, .. })));
    assert_eq!([1, 2, 3].map(|pid| server.job(ALICE, 1, pid).len()), [1, 1, 0]);
    assert!(matches!(server.login(BOB, 19), Err(Refusal::OverGroupLimit { .. })));
    server.log_out(BOB, 19);
    assert_eq!([server.job(BOB, 2, 11), server.job(CAROL, 2, 21)], [vec![], vec![2, 3]]);
    assert_eq!(
        [server.end(CAROL, 21), server.end(ALICE, 1), server.end(ALICE, 2)],
        [vec![], vec![], vec![11]]
    );
}

#[test]
fn a_login_or_a_lock_that_the_reservation_turns_away_brings_a_pause_as_a_waiter_does() {
    let mut server = behind_a_big_job(None);
    assert!(server.login(CAROL, 21).is_err());
    server.pass(HOUR + MINUTE);
    assert_eq!(server.holders(), "0 alice, 1 carol, 2 free, 3 free");

    let mut server = behind_a_big_job(None);
    let granted = (0..20).position(|_| {
        server.pass(5 * MINUTE);
        server.lock(CAROL, 3, Some(MINUTE)).is_ok()
    });
    assert_eq!(granted, Some(13));
}

#[test]
fn preemptible_jobs_on_reserved_boards_do_not_keep_other_waiters_off_for_ever() {
    let mut server = behind_a_big_job(None);
    (2..=4).for_each(|pid| _ = server.preemptible_job(ALICE, 1, pid));
    server.job(CAROL, 1, 21);
    server.pass(HOUR + 10);
    assert_eq!((server.being_stopped(), server.end(ALICE, 4)), (vec![4], vec![21]));
}

#[test]
fn work_that_outlives_a_timed_hold_is_still_in_the_way_so_jobs_are_backfilled() {
    let mut server = Server::new(2, defaults());
    server.lock(ALICE, 0, Some(MINUTE)).unwrap();
    server.work.insert(1, (0, ALICE));
    server.job(BOB, 2, 11);
    server.pass(MINUTE - 5);
    server.move_clock(seconds(5));
    server.serve();
    server.pass(MINUTE);
    assert_eq!(server.timed_job(CAROL, 1, 21, HOUR), [1]);
}

#[test]
fn a_job_that_outlives_sigkill_keeps_its_own_board_and_no_other_idle() {
    for preemptible in [false, true] {
        let mut server = Server::new(2, defaults());
        server.start(ALICE, 1, 1, (!preemptible).then_some(MINUTE), preemptible);
        server.work.insert(1, (0, ALICE));
        server.job(BOB, 2, 11);
        server.pass(5 * MINUTE);
        assert_eq!(server.job(CAROL, 1, 21), WAITS);
        server.pass(HOUR + 10);
        assert_eq!(server.holders(), "0 alice, 1 carol");
        assert!(server.login(BOB, 12).is_err());
    }
}

#[test]
fn a_waiter_does_not_keep_its_users_smaller_job_off_their_own_board_for_ever() {
    let mut server = Server::new(2, defaults());
    server.login(ALICE, 1).and(server.login(BOB, 11)).unwrap();
    server.work.insert(12, (1, BOB));
    assert_eq!([server.job(ALICE, 2, 2), server.job(ALICE, 1, 3)], [WAITS; 2]);
    server.pass(59 * MINUTE);
    assert_eq!(server.queue(), [2, 3]);
    server.pass(2 * MINUTE);
    assert_eq!(server.queue(), [2]);
}

#[test]
fn a_users_later_job_does_not_take_their_board_before_its_sample_has_come() {
    let limits = LimitRules {
        everyone: LimitRule { boards: Some(Bound::At(1)), ..LimitRule::default() },
        ..LimitRules::default()
    };
    let mut server = Server::new(2, Policy { limits, ..defaults() });
    assert_eq!(server.job(ALICE, 1, 1), [0]);
    server.run_with(ALICE, 1, 2, |lock| lock.selectors.boards = vec!["1".into()]).unwrap();
    assert_eq!(server.job(ALICE, 1, 3), WAITS);
    assert_eq!(server.end(ALICE, 1), [2]);
}
