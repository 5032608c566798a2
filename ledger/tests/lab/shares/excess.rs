//! Users who go over their shares.

use common::status::OnExcess;

use super::*;

fn sharing(on_excess: OnExcess) -> Server {
    let shares = SharePolicy { on_excess, ..SharePolicy::default() };
    let mut server = Server::new(1, Policy { shares, ..defaults() });
    for (user, pid) in [(ALICE, 1), (ALICE, 2), (BOB, 3)] {
        server.share(user, SHARE, pid);
        server.compute(user, 0, pid, SHARE + CONTEXT);
    }
    server
}

fn found(server: &Server) -> Vec<(Uid, Vec<u32>)> {
    let found = |effect: &Effect| match effect {
        Effect::FindExcess { user, pids, .. } => Some((*user, pids.clone())),
        _ => None,
    };
    server.effects.iter().filter_map(found).collect()
}

fn over(server: &Server) -> Vec<bool> {
    server.status().boards[0].shares.iter().map(|share| share.over).collect()
}

#[test]
fn the_user_and_their_neighbours_are_told_once_and_nothing_is_stopped() {
    let mut server = sharing(OnExcess::Warn);
    assert_eq!((over(&server), server.notices()), (vec![false, false], vec![]));
    for _ in 0..2 {
        server.compute(ALICE, 0, 10, 1);
        assert_eq!(over(&server), [true, false]);
        server.pass(2 * MINUTE);
        server.exit(10);
        server.sample_all();
        assert_eq!(over(&server), [false, false]);
    }
    assert_eq!(found(&server), []);
    assert_eq!(server.notices(), ["alice over_share", "bob neighbour_over_share"]);
}

#[test]
fn after_the_grace_the_process_that_fits_no_share_is_stopped_although_another_has_grown_since() {
    let mut server = sharing(OnExcess::Stop);
    server.compute(ALICE, 0, 2, 100);
    server.compute(ALICE, 0, 1, 8000);
    server.compute(ALICE, 0, 2, 2000);
    server.pass(25);
    assert_eq!(found(&server), []);
    server.pass(10);
    assert_eq!(found(&server), [(ALICE, vec![1])]);

    for (user, pid) in [(ALICE, 1), (BOB, 3)] {
        server.command(|ledger| ledger.stop_excess(&uuid(0), user, process(pid), "python".into()));
    }
    assert_eq!(server.being_stopped(), [1]);
    assert_eq!(
        server.notices(),
        ["alice over_share", "bob neighbour_over_share", "alice stopped_for_excess"]
    );
}

#[test]
fn a_user_who_comes_back_within_their_shares_in_time_is_warned_afresh() {
    let mut server = sharing(OnExcess::Stop);
    for _ in 0..3 {
        server.compute(BOB, 0, 10, 1);
        server.pass(20);
        server.exit(10);
        server.sample_all();
    }
    assert_eq!(found(&server), []);
    assert_eq!(server.notices().iter().filter(|it| *it == "bob over_share").count(), 3);
}

#[test]
fn a_job_that_has_just_ended_does_not_put_its_user_over() {
    let mut server = sharing(OnExcess::Stop);
    server.finish(ALICE, 1);
    assert_eq!(over(&server), [false, false]);
    server.sample_all();
    assert_eq!(server.notices(), [""; 0]);
}

#[test]
fn someone_who_has_the_whole_board_is_never_over() {
    let shares = SharePolicy { on_excess: OnExcess::Stop, ..SharePolicy::default() };
    let mut server = Server::new(1, Policy { shares, ..defaults() });
    server.login(ALICE, 1).unwrap();
    server.share(ALICE, SHARE, 2);
    server.compute(ALICE, 0, 2, 15_000);
    server.pass(2 * MINUTE);
    assert_eq!((found(&server), server.notices()), (vec![], vec![]));
}

#[test]
fn a_change_from_warning_to_stopping_begins_with_a_new_warning() {
    let mut server = sharing(OnExcess::Warn);
    server.compute(BOB, 0, 10, 1);
    server.pass(2 * MINUTE);
    server.notices();
    let policy = sharing(OnExcess::Stop).ledger.policy().clone();
    server.command(|ledger| ledger.reconfigure(policy));
    server.pass(25);
    assert_eq!((found(&server), server.notices()), (vec![], vec!["bob over_share".into()]));
    server.pass(15);
    assert_eq!(found(&server), [(BOB, vec![10])]);
}

#[test]
fn protect_stops_a_chosen_size_only_once_it_grows_into_what_is_promised_to_another() {
    let protecting = |login| {
        let shares = SharePolicy { on_excess: OnExcess::Protect, login, ..SharePolicy::default() };
        Server::new(1, Policy { shares, ..defaults() })
    };
    let grow = |server: &mut Server, pid: u32, user, size: u64| {
        _ = (server.work.insert(pid, (0, user)), server.memory.insert(pid, size));
        server.effects.clear();
        server.pass(HOUR);
        server.effects.iter().any(|effect| matches!(effect, Effect::FindExcess { .. }))
    };
    let mut server = protecting(Size::Mebibytes(2000));
    server.run_with(ALICE, 1, 1, |lock| lock.selectors.share = Some(2000)).unwrap();
    assert!(!grow(&mut server, 1, ALICE, 15_000), "nobody else is there");
    assert!(!grow(&mut server, 1, ALICE, 10_000));
    assert_eq!([server.login(BOB, 11), server.login(CAROL, 21)], [Ok(vec![0]), Ok(vec![0])]);
    assert!(!grow(&mut server, 1, ALICE, 10_200), "the newcomers still have their room");
    assert!(!grow(&mut server, 12, BOB, 4000), "a login's share is only warned of");
    assert!(!grow(&mut server, 12, BOB, 100));
    assert!(grow(&mut server, 1, ALICE, 12_000));
}
