//! Time limits, preemptible jobs and lending.

use ledger::*;

use crate::server::*;
use crate::verbs::*;

fn limited(rule: LimitRule) -> Policy {
    Policy { limits: LimitRules { everyone: rule, ..LimitRules::default() }, ..defaults() }
}

/// alice's login has been idle for long enough, and bob's preemptible job works on her board.
fn lent() -> Server {
    let mut server = Server::new(1, defaults());
    server.login(ALICE, 1).unwrap();
    server.preemptible_job(BOB, 1, 11);
    server.pass(10 * MINUTE - 10);
    assert_eq!(server.queue(), [11]);
    server.pass(25);
    server.work.insert(11, (0, BOB));
    server.pass(MINUTE);
    let board = &server.status().boards[0];
    assert_eq!((board.owner_uid, board.borrower_uid), (Some(ALICE), Some(BOB)));
    assert_eq!((server.being_stopped(), server.notices()), (vec![], vec![]));
    server
}

#[test]
fn a_job_is_warned_and_then_stopped_even_after_a_crash_or_its_first_processs_exit() {
    let mut server = Server::new(1, defaults());
    server.timed_job(ALICE, 1, 1, 100);
    server.leave(1, 10);
    server.pass(85);
    server.crash();
    assert_eq!(server.notices(), [""; 0]);
    server.pass(10);
    assert_eq!(
        (server.notices(), server.being_stopped()),
        (vec!["alice job_ending".into()], vec![])
    );
    server.pass(10);
    assert_eq!(
        (server.notices(), server.being_stopped()),
        (vec!["alice timed_out".into()], vec![1])
    );
    server.crash();
    assert!(server.effects.contains(&Effect::Stop(ALICE)));
}

#[test]
fn a_job_that_has_ended_in_time_is_forgotten() {
    let mut server = Server::new(1, defaults());
    server.timed_job(ALICE, 1, 1, 100);
    server.finish(ALICE, 1);
    server.pass(200);
    assert_eq!((server.notices(), server.disk.jobs.len()), (vec![], 0));
}

#[test]
fn max_time_is_a_jobs_limit_if_it_gives_none_and_the_most_that_it_may_give() {
    let mut server = Server::new(
        1,
        limited(LimitRule { max_time: Some(Bound::At(seconds(100))), ..LimitRule::default() }),
    );
    let refusal = server.run_with(ALICE, 1, 1, |lock| lock.time_ms = Some(100_001));
    assert_eq!(refusal, Err(Refusal::OverTime { most: seconds(100) }));
    server.job(ALICE, 1, 2);
    server.pass(101);
    assert_eq!(server.being_stopped(), [2]);
}

#[test]
fn preemptible_jobs_come_last_count_for_nothing_and_the_youngest_is_stopped_first() {
    let mut server =
        Server::new(3, limited(LimitRule { boards: Some(Bound::At(1)), ..LimitRule::default() }));
    assert_eq!([1, 2, 3, 4].map(|pid| server.preemptible_job(ALICE, 1, pid).len()), [1, 1, 1, 0]);
    server.pass(MINUTE);
    assert_eq!(server.ledger.recent_use(), [].into());
    assert_eq!(
        [server.job(BOB, 1, 11), server.being_stopped(), server.queue()],
        [vec![], vec![3], vec![11, 4]]
    );
    assert_eq!([server.job(ALICE, 1, 5), server.being_stopped()], [vec![], vec![2, 3]]);
    assert_eq!([server.end(ALICE, 3), server.end(ALICE, 2)], [[11], [5]]);
}

#[test]
fn on_reserved_boards_they_run_until_the_waiter_can_start() {
    let mut server = Server::new(3, defaults());
    server.job(ALICE, 1, 1);
    server.job(BOB, 3, 11);
    assert_eq!([21, 22, 23].map(|pid| server.preemptible_job(CAROL, 1, pid).len()), [1, 1, 0]);
    assert_eq!(
        [server.being_stopped(), server.end(ALICE, 1), server.being_stopped()],
        [vec![], vec![], vec![21, 22]]
    );
    assert_eq!([server.end(CAROL, 21), server.end(CAROL, 22)], [vec![], vec![11]]);
}

#[test]
fn a_write_stops_a_preemptible_job_at_once_and_a_login_only_becomes_its_boards_owner() {
    let mut server = Server::new(3, defaults());
    [1, 2].into_iter().for_each(|pid| _ = server.preemptible_job(ALICE, 1, pid));
    assert_eq!((server.login(BOB, 11), server.being_stopped()), (Ok(vec![2]), vec![]));
    assert_eq!([server.login(CAROL, 21), server.lock(BOB, 0, None)], [Ok(vec![1]), Ok(vec![0])]);
    server.pass(MINUTE);
    assert_eq!(
        (server.being_stopped(), server.holders()),
        (vec![1], "0 bob, 1 carol, 2 bob".into())
    );
}

#[test]
fn only_its_owners_use_recalls_a_lent_board() {
    let uses: [fn(&mut Server); 4] = [
        |server| assert_eq!(server.cuda(ALICE, 2, 1, None), [0]),
        |server| assert_eq!(server.job(ALICE, 1, 2), WAITS),
        |server| assert_eq!(server.lock(ALICE, 0, None), Ok(vec![0])),
        |server| _ = server.work.insert(2, (0, ALICE)),
    ];
    for owners_use in uses {
        let mut server = lent();
        server.typing.insert(ALICE);
        assert_eq!(server.login(ALICE, 3), Ok(vec![0]));
        server.pass(MINUTE);
        assert_eq!(server.being_stopped(), [0; 0]);
        owners_use(&mut server);
        server.pass(3);
        assert_eq!(
            (server.being_stopped(), server.notices()),
            (vec![11], vec!["bob preempted".into()])
        );
        server.end(BOB, 11);
        assert_eq!([server.preemptible_job(BOB, 1, 12), server.started()], [WAITS; 2]);
    }
}

#[test]
fn a_borrowers_work_leaves_the_owner_idle_so_the_board_is_lent_again_or_reclaimed() {
    let mut server = lent();
    server.crash();
    server.preemptible_job(BOB, 1, 12);
    assert_eq!(server.end(BOB, 11), [12]);
    server.work.insert(12, (0, BOB));
    server.pass(HOUR);
    assert_eq!(
        [server.job(CAROL, 1, 21), server.started(), server.being_stopped()],
        [vec![], vec![], vec![12]]
    );
    assert_eq!(server.end(BOB, 12), [21]);
}

#[test]
fn nothing_is_lent_where_that_is_turned_off_or_the_owner_has_locked_the_board() {
    let mut never = defaults();
    never.schedule.lend_after = None;
    for (policy, locks) in [(never, false), (defaults(), true)] {
        let mut server = Server::new(1, policy);
        server.login(ALICE, 1).unwrap();
        locks.then(|| server.lock(ALICE, 0, Some(9 * HOUR)).unwrap());
        server.preemptible_job(BOB, 1, 11);
        server.pass(2 * HOUR);
        assert_eq!(server.queue(), [11]);
    }
}

#[test]
fn a_small_job_is_spared_if_a_large_one_must_be_stopped_anyway() {
    let mut server = Server::new(4, defaults());
    server.preemptible_job(ALICE, 3, 1);
    server.pass(MINUTE);
    server.preemptible_job(CAROL, 1, 21);
    assert_eq!(
        [server.job(BOB, 2, 11), server.started(), server.being_stopped()],
        [vec![], vec![], vec![1]]
    );
}

#[test]
fn a_preemptible_job_does_not_prolong_the_lingering_of_the_login_that_started_it() {
    let mut server = Server::new(1, defaults());
    server.login(ALICE, 1).unwrap();
    server.preemptible_job(ALICE, 1, 2);
    server.work.insert(2, (0, ALICE));
    server.command(|ledger| ledger.logout(RequestId { user: ALICE, token: 1 }));
    server.job(BOB, 1, 11);
    let mut stopped_after = |minutes, is_on_board| {
        server.pass(minutes * MINUTE);
        let findings = Findings { is_on_board, ..Findings::default() };
        server.command(|ledger| ledger.surveyed(&uuid(0), ALICE, findings));
        server.started();
        server.being_stopped()
    };
    assert_eq!(
        [stopped_after(20, true), stopped_after(14, false), stopped_after(2, false)],
        [vec![], vec![], vec![2]]
    );
}

#[test]
fn a_loop_of_preemptible_jobs_on_a_lingering_board_gives_way_between_two_jobs() {
    let mut server = Server::new(1, defaults());
    server.login(ALICE, 1).unwrap();
    server.command(|ledger| ledger.logout(RequestId { user: ALICE, token: 1 }));
    server.job(BOB, 1, 11);
    server.pass(MINUTE);
    assert_eq!([server.preemptible_job(ALICE, 1, 2), server.started()], [vec![], vec![11]]);
}

#[test]
fn a_process_cannot_change_its_terms_by_locking_its_board_again() {
    let mut server = Server::new(1, defaults());
    let mut lock = |token, time_ms, preemptible| {
        server.run_with(ALICE, 1, 1, |lock| {
            (lock.token, lock.time_ms, lock.preemptible) = (token, time_ms, preemptible);
            lock.selectors.boards = vec!["0".into()];
        })
    };
    assert_eq!(
        [lock(1, Some(5000), false), lock(2, Some(5000), false)],
        [Ok(vec![0]), Ok(vec![0])]
    );
    for refused in [lock(3, Some(9000), false), lock(4, None, false), lock(5, Some(5000), true)] {
        assert_eq!(refused.unwrap_err(), Refusal::Invalid(Invalid::OtherTerms(0.into())));
    }
}

#[test]
fn what_a_borrowers_job_leaves_behind_gives_way_as_the_job_would() {
    let mut server = lent();
    server.leave(11, 12);
    assert_eq!((server.ledger.leftovers(BOB), server.being_stopped()), (vec![], vec![]));
    server.cuda(ALICE, 2, 1, None);
    assert_eq!(server.being_stopped(), [11]);
}

#[test]
fn a_preemptible_waiter_does_not_start_between_two_jobs_of_a_script() {
    let mut server = Server::new(1, defaults());
    server.job(ALICE, 1, 1);
    assert_eq!((server.preemptible_job(BOB, 1, 11), server.end(ALICE, 1)), (vec![], vec![]));
    assert_eq!((server.job(ALICE, 1, 2), server.end(ALICE, 2)), (vec![0], vec![]));
    server.move_clock(seconds(4));
    assert_eq!(server.started(), [11]);

    // This script's pauses turn out to be longer.
    server.pass(2);
    assert_eq!((server.job(ALICE, 1, 3), server.end(BOB, 11)), (vec![], vec![3]));
    assert_eq!((server.preemptible_job(BOB, 1, 12), server.end(ALICE, 3)), (vec![], vec![]));
    server.move_clock(seconds(6));
    assert_eq!(server.started(), WAITS);
    server.move_clock(seconds(5));
    assert_eq!(server.started(), [12]);
}

#[test]
fn boards_that_have_come_free_together_open_together_to_preemptible_waiters() {
    let mut server = Server::new(2, defaults());
    (1..=2).for_each(|pid| _ = server.job(ALICE, 1, pid));
    assert_eq!(
        [server.preemptible_job(BOB, 2, 11), server.preemptible_job(BOB, 1, 12)],
        [WAITS; 2]
    );
    let (moment, mut started) = (seconds(1) / 10, Vec::new());
    for pid in 1..=2 {
        server.move_clock(moment);
        started.extend(server.end(ALICE, pid));
    }
    for _ in 0..40 {
        server.move_clock(moment);
        started.extend(server.started());
    }
    assert_eq!(started, [11]);
}

#[test]
fn later_preemptible_jobs_give_way_to_one_that_has_waited_for_a_half_life() {
    let schedule = SchedulePolicy { half_life: seconds(HOUR), ..SchedulePolicy::default() };
    let mut server = Server::new(2, Policy { schedule, ..defaults() });
    let mut run = |user, count, pid| {
        let boards = server.run_with(user, count, pid, |lock| {
            (lock.preemptible, lock.command_line) = (true, Some("train".into()));
        });
        boards.unwrap()
    };
    assert_eq!([run(ALICE, 1, 1), run(BOB, 2, 11), run(CAROL, 1, 21)], [vec![0], vec![], vec![1]]);
    server.end(ALICE, 1);
    server.pass(HOUR - 10);
    assert_eq!(server.being_stopped(), WAITS);
    server.pass(15);
    assert_eq!((server.being_stopped(), server.end(CAROL, 21)), (vec![21], vec![11]));
}

#[test]
fn no_job_is_stopped_for_a_waiter_whose_other_board_is_booked_before_it_could_be_done() {
    for (time, stopped) in [(HOUR - 45, vec![]), (HOUR - 65, vec![1])] {
        let mut server = Server::new(2, defaults());
        let second = common::protocol::Selectors { boards: vec!["1".into()], ..Default::default() };
        server.preemptible_job(ALICE, 1, 1);
        let at = server.clock.wall + seconds(HOUR);
        server.command(|ledger| ledger.book(CAROL, &second, (at, seconds(HOUR)), None)).unwrap();
        server.timed_job(BOB, 2, 2, time);
        assert_eq!(server.being_stopped(), stopped);
    }
}

#[test]
fn no_job_is_stopped_until_the_promise_of_its_board_is_stored() {
    let mut server = Server::new(1, defaults());
    server.preemptible_job(ALICE, 1, 1);
    assert_eq!(server.run(BOB, 1, 11), Ok(vec![]));
    for _ in 0..3 {
        assert!(server.command(Ledger::next_turn).is_some());
    }
    assert_eq!(server.being_stopped(), WAITS);
    server.serve();
    server.crash();
    assert_eq!((server.job(CAROL, 1, 21), server.being_stopped()), (vec![], vec![1]));
    assert_eq!(server.end(ALICE, 1), [11]);
}

#[test]
fn a_stored_state_with_two_owners_of_a_board_is_not_taken_up() {
    let mut server = Server::new(2, defaults());
    server.lock(ALICE, 0, None).and(server.lock(BOB, 1, None)).unwrap();
    let mut disk = server.disk.clone();
    assert_eq!(disk.mend(), []);
    disk.holds.values_mut().for_each(|hold| hold.board = uuid(0));
    let bobs = disk.boards.get_mut(&uuid(1)).unwrap().ownerships.remove(0);
    disk.boards.get_mut(&uuid(0)).unwrap().ownerships.push(bobs);
    assert_eq!(disk.mend(), [(uuid(0), BOB)]);
    server.disk = disk;
    server.crash();
    assert_eq!(server.holders(), "0 alice, 1 free");
}

#[test]
fn a_board_is_promised_once_although_its_victim_leaves_work_on_it() {
    let mut server = Server::new(1, defaults());
    server.preemptible_job(BOB, 1, 11);
    server.work.extend([(11, (0, BOB)), (12, (0, BOB))]);
    server.sample_all();
    assert_eq!((server.job(ALICE, 1, 1), server.being_stopped()), (vec![], vec![11]));
    server.finish(BOB, 11);
    server.pass(10);
    server.work.clear();
    assert_eq!(server.end(BOB, 11), [1]);
}
