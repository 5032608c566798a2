//! Where a share goes, and for how long it stays.

use common::status::{Readings, State};

use super::*;

fn terminal(pid: u32) -> Term {
    Term::Terminal { leader: process(pid), audit: None }
}

#[test]
fn jobs_fill_the_fullest_board_that_has_room_before_a_free_one_is_broken_up() {
    let mut server = Server::new(3, defaults());
    assert_eq!(server.share(ALICE, 8000, 1), [0]);
    assert_eq!(server.share(BOB, 10_000, 2), [1]);
    assert_eq!(server.share(CAROL, 4000, 3), [1]);
    assert_eq!(server.share(CAROL, 4000, 4), [0]);
    assert_eq!(server.shares(), ["alice 8000, carol 4000", "bob 10000, carol 4000", "free"]);
    let board = &server.status().boards[0];
    assert_eq!((board.state, board.owner.as_deref()), (State::Shared, Some("alice,carol")));
    assert_eq!(board.room, Some(LARGEST - 12_000 - 2 * CONTEXT));
    assert_eq!(server.job(DAVE, 1, 5), [2]);
    assert_eq!(server.share(ALICE, 4000, 6), WAITS);
}

#[test]
fn a_share_that_no_board_could_hold_is_refused_with_the_largest_that_would_do() {
    let mut server = Server::new(1, defaults());
    let too_large = server.run_with(ALICE, 1, 1, |lock| lock.selectors.share = Some(LARGEST + 1));
    let refusal = Refusal::ShareTooLarge { wanted: LARGEST + 1, most: LARGEST };
    assert_eq!(too_large, Err(refusal.clone()));
    assert_eq!(server.lock_share(ALICE, 0, Size::Mebibytes(LARGEST + 1), Term::Hog), Err(refusal));
    assert_eq!(server.share(ALICE, LARGEST, 2), [0]);
}

#[test]
fn logins_spread_over_the_shared_boards_and_one_users_have_one_share() {
    let mut server = with_login_shares(3);
    let boards = [ALICE, BOB, ALICE, CAROL, DAVE]
        .map(|user| server.login(user, server.disk.holds.len() as u32));
    assert_eq!(boards.map(|it| it.unwrap()[0]), [0, 0, 0, 0, 1]);
    server.log_out(BOB, 1);
    server.log_out(CAROL, 3);
    server.sample_all();
    assert_eq!([5, 6, 7].map(|pid| server.login(ALICE + pid, pid).unwrap()[0]), [0, 1, 0]);
    assert_eq!(
        server.shares(),
        ["alice 4000, 1005 4000, 1007 4000", "1003 4000, 1006 4000", "free"]
    );
}

#[test]
fn a_login_that_found_no_room_gets_a_share_when_there_is_some() {
    let mut server = with_login_shares(1);
    (0..3).for_each(|pid| _ = server.login(ALICE + pid, pid).unwrap());
    assert!(server.login(DAVE, 3).is_err());
    server.log_out(BOB, 1);
    server.started();
    assert_eq!(server.shares(), ["alice 4000, carol 4000, 1003 4000"]);
}

#[test]
fn a_whole_board_is_never_shared_but_its_owners_shares_fill_it_while_it_is_idle() {
    let mut server = Server::new(1, defaults());
    server.login(ALICE, 1).unwrap();
    assert_eq!(server.share(BOB, SHARE, 2), WAITS);
    server.exit(2);
    server.compute(ALICE, 0, 10, 100);
    assert_eq!(server.share(ALICE, SHARE, 3), WAITS);
    server.exit(10);
    assert_eq!(server.started(), [3]);
    server.compute(ALICE, 0, 3, SHARE);
    assert_eq!([4, 5, 6].map(|pid| server.share(ALICE, SHARE, pid).len()), [1, 1, 0]);
    assert_eq!(server.shares(), ["alice"]);

    // What the login leaves running has had the whole board, and keeps it.
    server.exit(6);
    server.finish(ALICE, 5);
    server.exit(1);
    server.sample_all();
    assert_eq!((server.share(BOB, SHARE, 7), server.shares()), (vec![], vec!["alice".into()]));
    server.find_nothing_left(ALICE);
    assert_eq!(server.started(), [7]);
    assert_eq!(server.shares(), ["alice 8000, bob 4000"]);
}

#[test]
fn a_job_lies_in_its_users_unused_share_only_if_it_can_have_none_of_its_own() {
    let mut server = with_login_shares(1);
    (0..3).for_each(|pid| _ = server.login(ALICE + pid, pid).unwrap());
    assert_eq!(server.share(ALICE, SHARE + 1000, 3), [0]);
    assert_eq!(server.shares(), ["alice 5000, bob 4000, carol 4000"]);
    assert_eq!(server.share(ALICE, SHARE, 4), WAITS);
    server.exit(4);
    server.compute(BOB, 0, 10, 1000);
    assert_eq!(server.share(BOB, SHARE, 5), WAITS);
    server.log_out(CAROL, 2);
    assert_eq!(server.started(), [5]);
    assert_eq!(server.shares(), ["alice 5000, bob 8000"]);
    assert_eq!(server.notices(), ["alice share_in_use"]);
    server.end(BOB, 5);
    server.end(ALICE, 3);
    assert_eq!(server.share(ALICE, SHARE, 6), [0]);
    assert_eq!(server.shares(), ["alice 8000, bob 4000"]);
}

#[test]
fn a_share_is_not_placed_where_the_memory_is_in_fact_not_free() {
    // The memory is taken by a user who is over their share, by a stranger, or by root.
    for taker in [ALICE, CAROL, 0] {
        let mut server = Server::new(1, defaults());
        server.share(ALICE, SHARE, 1);
        server.compute(taker, 0, 10, if taker == ALICE { 12_000 } else { 7360 });
        assert_eq!(server.status().boards[0].room, Some(2960));
        assert_eq!(server.share(BOB, SHARE, 2), WAITS);
        assert!(server.why(BOB, 2).ends_with("With --gpu-memory 2.8G or less, you start now."));
        server.exit(10);
        assert_eq!(server.started(), [2]);
    }
}

#[test]
fn a_busy_board_is_not_shared_with_its_user() {
    let mut server = with_login_shares(1);
    server.compute(ALICE, 0, 10, 100);
    assert_eq!(server.share(BOB, SHARE, 1), WAITS);
    assert!(server.login(CAROL, 2).is_err());
}

#[test]
fn what_a_job_leaves_running_keeps_that_jobs_share_and_no_other() {
    let mut server = Server::new(1, defaults());
    (1..=3).for_each(|pid| _ = server.share(ALICE, SHARE, pid));
    server.finish(ALICE, 1);
    server.exit(2);
    server.pass(5);
    assert_eq!(server.shares(), ["alice 8000"]);
    server.crash();
    assert_eq!((server.share(BOB, SHARE, 4), server.share(BOB, SHARE, 5)), (vec![0], vec![]));
    server.find_nothing_left(ALICE);
    assert_eq!(server.started(), [5]);
}

#[test]
fn a_share_lingers_while_its_user_has_a_process_in_it_and_not_for_a_neighbours() {
    let mut server = with_login_shares(1);
    (0..3).for_each(|pid| _ = server.login(ALICE + pid, pid).unwrap());
    server.compute(ALICE, 0, 10, 1000);
    server.compute(0, 0, 11, 100);
    server.log_out(ALICE, 0);
    server.exit(1);
    server.pass(20 * MINUTE);
    assert_eq!(server.shares(), ["alice 4000, carol 4000"]);
    server.exit(10);
    server.sample_all();
    assert_eq!(server.shares(), ["carol 4000"]);
}

#[test]
fn work_that_outlasts_a_timed_lock_keeps_what_the_lock_had() {
    for (size, kept) in [(Size::Whole, "alice"), (Size::Mebibytes(6000), "alice 10000")] {
        let mut server = with_login_shares(1);
        server.login(ALICE, 1).unwrap();
        let until = server.clock.now + seconds(10);
        server.lock_share(ALICE, 0, size, Term::Timed { until }).unwrap();
        server.compute(ALICE, 0, 10, 9000);
        server.pass(20);
        assert_eq!(server.shares(), [kept]);
        server.compute(ALICE, 0, 10, 100);
        assert_eq!(server.shares(), ["alice 4000"]);
    }
}

#[test]
fn a_lock_grows_if_there_is_room_and_never_shrinks() {
    let mut server = Server::new(1, defaults());
    let mut lock = |user, size| {
        server.lock_share(user, 0, Size::of(size), terminal(user)).map(|_| server.shares())
    };
    lock(ALICE, Some(4000)).unwrap();
    lock(BOB, Some(4000)).unwrap();
    assert_eq!(lock(ALICE, Some(9000)).unwrap(), ["alice 9000, bob 4000"]);
    assert_eq!(lock(ALICE, Some(100)).unwrap(), ["alice 9000, bob 4000"]);
    assert_eq!(
        lock(BOB, Some(6000)),
        Err(Refusal::NoRoom { board: 0.into(), wanted: 6000, left: 5320 })
    );
    assert_eq!(lock(BOB, None), Err(Refusal::Shared { board: 0.into(), users: vec![ALICE] }));
}

#[test]
fn a_login_gets_the_share_that_its_user_has_locked() {
    let mut server = Server::new(2, defaults());
    server.share(BOB, SHARE, 1);
    server.lock_share(ALICE, 0, Size::Mebibytes(6000), Term::Hog).unwrap();
    assert_eq!(server.login(ALICE, 2), Ok(vec![0]));
    assert_eq!(server.shares(), ["bob 4000, alice 6000", "free"]);
    assert_eq!(server.ledger.share_in_shell(ALICE, &[uuid(0)]), Some(6000));
}

#[test]
fn a_board_that_does_not_tell_its_memory_or_its_processes_goes_whole() {
    let mut server = Server::new(2, defaults());
    let started = server.clock.now;
    server.command(|ledger| {
        ledger.identify(0.into(), Facts { uuid: uuid(0), ..Facts::default() });
        ledger.sampled(
            &uuid(1),
            Sample { started, readings: Readings::default(), processes: None },
            vec![],
        );
    });
    assert_eq!([1, 2, 3].map(|pid| server.share(ALICE + pid % 2, SHARE, pid).len()), [1, 1, 0]);
    assert_eq!(server.shares(), ["alice", "bob"]);
}

#[test]
fn shares_count_as_fractions_against_a_limit() {
    let everyone = LimitRule { boards: Some(Bound::At(1)), ..LimitRule::default() };
    let limits = LimitRules { everyone, ..LimitRules::default() };
    let mut server = Server::new(3, Policy { limits, ..defaults() });
    assert_eq!([1, 2, 3, 4, 5].map(|pid| server.share(ALICE, SHARE, pid).len()), [1, 1, 1, 1, 0]);
    assert!(server.why(ALICE, 5).starts_with("You have as many boards as your limit allows."));
    assert_eq!(server.job(ALICE, 1, 6), WAITS);
    assert_eq!(server.end(ALICE, 1), [5]);

    let spread = |lock: &mut common::protocol::Lock| lock.selectors.share = Some(6000);
    assert!(matches!(server.run_with(BOB, 3, 7, spread), Err(Refusal::OverLimit { .. })));
    assert_eq!(server.run_with(BOB, 2, 8, spread), Ok(vec![1, 2]));
}

#[test]
fn someone_whose_login_share_keeps_them_from_a_whole_board_is_told_how_to_get_one() {
    let mut server = with_login_shares(2);
    let mut policy = server.ledger.policy().clone();
    policy.limits.everyone.boards = Some(Bound::At(1));
    server.command(|ledger| ledger.reconfigure(policy));
    (0..2).for_each(|pid| _ = server.login(ALICE + pid, pid).unwrap());
    assert_eq!(server.job(ALICE, 1, 2), WAITS);
    assert!(server.why(ALICE, 2).contains("'gpulock unlock --login'"));
    let shell = Shell { user: ALICE, ancestors: vec![0], ..Shell::default() };
    server.command(|ledger| ledger.give_up_login(&shell));
    assert_eq!(server.started(), [2]);
}

#[test]
fn beside_another_hold_an_idle_leftover_keeps_its_part_only_as_long_as_it_would_linger() {
    for (size, kept) in [(None, "alice"), (Some(7000), "alice 11000")] {
        let mut server = with_login_shares(1);
        server.login(ALICE, 1).unwrap();
        let term = Term::Terminal { leader: process(2), audit: None };
        let lock =
            HoldRequest { size: Size::of(size), ..HoldRequest::new(ALICE, term, server.clock.now) };
        server.request(Want::Board(uuid(0)), lock).unwrap();
        server.exit(2);
        let pass = |server: &mut Server, minutes| {
            server.pass(minutes * MINUTE);
            server.command(|ledger| ledger.surveyed(&uuid(0), ALICE, Findings::default()));
            (server.shares(), server.status().boards[0].lingering_users.len())
        };
        server.compute(ALICE, 0, 10, 6000);
        assert_eq!(pass(&mut server, 20), (vec![kept.into()], 1));
        server.compute(ALICE, 0, 10, 1000);
        assert_eq!(pass(&mut server, 14), (vec![kept.into()], 1));
        assert_eq!(pass(&mut server, 2), (vec!["alice 4000".into()], 0));
    }
}

#[test]
fn a_locks_share_is_not_counted_twice_once_only_a_preemptible_job_lies_in_it() {
    let mut server = Server::new(1, defaults());
    server.lock_share(ALICE, 0, Size::Mebibytes(11_000), terminal(1)).unwrap();
    server.preemptible_share(ALICE, SHARE, 2);
    server.container(ALICE, common::container::Gpus::All, 3, Some(2)).unwrap();
    assert_eq!(server.shares(), ["alice 11000"]);
    [3, 1].into_iter().for_each(|pid| server.exit(pid));
    server.find_nothing_left(ALICE);
    assert_eq!(server.shares(), ["alice 4000"]);
}

#[test]
fn a_shell_that_has_a_whole_board_beside_its_share_keeps_the_variables_of_the_share() {
    let mut server = with_login_shares(2);
    server.login(ALICE, 1).unwrap();
    server.lock_share(ALICE, 1, Size::Whole, terminal(2)).unwrap();
    assert_eq!(server.ledger.share_in_shell(ALICE, &[uuid(0), uuid(1)]), Some(SHARE));
    assert_eq!(server.ledger.share_in_shell(ALICE, &[uuid(1)]), None);
}

#[test]
fn a_lock_whose_growth_is_withdrawn_stays_whole_if_its_share_no_longer_fits() {
    let mut server = with_login_shares(1);
    server.lock_share(ALICE, 0, Size::Mebibytes(LARGEST), terminal(1)).unwrap();
    let grown =
        HoldRequest { token: Some(2), ..HoldRequest::new(ALICE, terminal(1), server.clock.now) };
    server.request(Want::Board(uuid(0)), grown).unwrap();
    server.login(ALICE, 3).unwrap();
    server.command(|ledger| ledger.withdraw(RequestId { user: ALICE, token: 2 }));
    assert_eq!(server.shares(), ["alice"]);
}

#[test]
fn a_jobs_share_leaves_a_board_at_full_load_alone_while_nobody_waits_and_another_board_stays_free()
{
    let mut server = Server::new(3, defaults());
    server.load = 100;
    let mut start = |user, pid| {
        let boards = server.share(user, 2000, pid);
        server.compute(user, boards[0], pid, 2000);
        boards
    };
    assert_eq!([start(ALICE, 1), start(BOB, 2), start(CAROL, 3)], [[0], [1], [0]]);

    let shares = SharePolicy { login: Size::Mebibytes(2000), ..SharePolicy::default() };
    let mut server = Server::new(3, Policy { shares, ..defaults() });
    server.load = 100;
    assert_eq!(server.share(ALICE, 2000, 1), [0]);
    server.compute(ALICE, 0, 1, 2000);
    assert_eq!(server.login(BOB, 2), Ok(vec![0]));
}

#[test]
fn a_program_is_not_steered_to_a_logins_share_that_only_a_preemptible_job_has_kept() {
    let mut server = with_login_shares(1);
    server.login(ALICE, 1).unwrap();
    assert_eq!(server.share(BOB, 2 * SHARE, 11), [0]);
    assert_eq!(server.preemptible_share(ALICE, SHARE, 2), [0]);
    server.log_out(ALICE, 1);
    server.pass(HOUR);
    let boards = server.cuda(ALICE, 3, 9, None);
    let has_hold = server.status().boards[0].holds.iter().any(|hold| hold.pid == Some(3));
    assert_eq!((boards, has_hold), (vec![0], true));
}
