//! Ordinary habits, none of which may put two people on one board.

use std::time::Duration;

use common::jobs::Selection;
use common::protocol::Welcome;
use common::status::HoldKind;
use ledger::*;

use crate::server::*;

const HOUR: u64 = 3600;
/// The boards are reclaimed after this many seconds.
const IDLE: u64 = 120;

fn lab(boards: u32) -> Server {
    let policy = Policy {
        max_login_boards: 2,
        linger: Duration::from_secs(60),
        reclaim: vec![HoldKind::Login],
        reclaim_after: Duration::from_secs(IDLE),
        ..Policy::default()
    };
    Server::new(boards, policy)
}

fn login_id(user: u32, pid: u32) -> RequestId {
    RequestId { user, token: pid.into() }
}

fn welcome(server: &Server, user: u32, pid: u32) -> (String, String) {
    let Welcome::Export { devices, message, .. } = server.view().welcome(login_id(user, pid))
    else {
        panic!()
    };
    (devices, message)
}

fn notices(server: &mut Server) -> Vec<&'static str> {
    let name =
        |effect| if let Effect::Notify(notice) = effect { Some(notice.news.name()) } else { None };
    std::mem::take(&mut server.effects).into_iter().filter_map(name).collect()
}

fn reserve(server: &mut Server, count: u32, hours: u64) {
    let term = Term::Timed { until: server.clock.now + Duration::from_secs(hours * HOUR) };
    server
        .request(
            Want::Any(BoardRequest::any(count)),
            HoldRequest::new(ALICE, term, server.clock.now),
        )
        .unwrap();
}

#[test]
fn what_a_job_leaves_running_keeps_its_boards_until_it_has_been_idle() {
    let mut server = lab(3);
    server.run(ALICE, 2, 1).unwrap();
    server.leave(1, 10);
    server.pass(10);
    assert_eq!(server.run(ALICE, 1, 2), Ok(vec![2]), "her next job keeps off them too");
    assert!(server.login(BOB, 3).is_err());
    server.pass(60);
    assert_eq!(server.view().holders(), "0 bob, 1 free, 2 alice");
}

#[test]
fn a_load_keeps_a_job_running_and_what_is_idle_on_its_board_keeps_only_that() {
    let (mut server, id) = (lab(1), RequestId { user: ALICE, token: 1 });
    server.run_with(ALICE, 1, 1, |lock| lock.command_line = Some("train".into())).unwrap();
    server.work.insert(10, (0, ALICE));
    server.leave(1, 10);
    server.pass(600);
    assert!(server.ledger.is_known_to_run(id));

    server.idle.insert(10);
    server.pass(70);
    assert_eq!((server.ledger.is_known_to_run(id), server.holders()), (false, "0 alice".into()));
    assert_eq!(server.being_stopped(), [0; 0]);
    assert_eq!(server.command(|it| it.cancel_remains(Selection::whole(1))), 1);
    assert_eq!(server.being_stopped(), [1]);
}

#[test]
fn a_job_that_has_finished_while_the_daemon_was_down_does_not_reach_its_time_limit() {
    let mut server = lab(1);
    server.run_with(ALICE, 1, 1, |lock| lock.time_ms = Some(60_000)).unwrap();
    server.move_clock(Duration::from_secs(600));
    server.restart();
    server.ledger.exited(&[process(1)]);
    server.find_nothing_left(ALICE);
    assert_eq!(server.notices(), [""; 0]);
}

#[test]
fn someone_who_types_is_not_idle_and_a_prompt_yields_before_a_program() {
    let mut server = lab(3);
    [(ALICE, 1), (BOB, 2), (CAROL, 3)]
        .into_iter()
        .for_each(|(user, pid)| _ = server.login(user, pid));
    server.typing.insert(ALICE);
    server.with_program.insert(BOB);
    server.pass(IDLE + 10);
    let given = [4, 5, 6].map(|pid| {
        let hold = HoldRequest::new(0, Term::Process(process(pid)), server.clock.now);
        server.request(Want::Any(BoardRequest::any(1)), hold).ok()
    });
    assert_eq!(given, [Some(vec![2]), Some(vec![1]), None]);
}

#[test]
fn someone_who_comes_back_just_before_the_reclaim_keeps_the_board() {
    let mut server = lab(1);
    server.login(ALICE, 1).unwrap();
    server.pass(IDLE + 10);
    server.typing.insert(ALICE);
    assert!(server.login(BOB, 2).is_err());
}

#[test]
fn a_login_gets_its_old_board_back_as_idle_as_it_was_and_is_told_only_once() {
    let mut server = lab(2);
    server.run(CAROL, 1, 9).unwrap();
    server.login(ALICE, 1).unwrap();
    server.pass(IDLE + 10);
    assert_eq!(server.login(BOB, 2), Ok(vec![1]));
    server.restart();
    server.start_driver();
    server.finish(CAROL, 9);
    server.finish(BOB, 2);
    server.pass(1);
    assert_eq!(
        server.view().holders(),
        "0 free, 1 free",
        "a script's next job would still find one"
    );
    server.pass(5);
    assert_eq!(
        (server.view().holders(), notices(&mut server)),
        ("0 free, 1 alice".into(), vec!["reclaimed"])
    );

    server.run(CAROL, 1, 10).unwrap();
    assert_eq!((server.login(BOB, 3), notices(&mut server)), (Ok(vec![1]), vec![]));
}

#[test]
fn a_login_without_a_board_comes_after_every_waiter_and_is_forgotten_at_logout() {
    let mut server = lab(1);
    server.run(ALICE, 1, 1).unwrap();
    assert!(server.login(BOB, 2).is_err() && server.login(CAROL, 3).is_err());
    server.run(ALICE, 1, 4).unwrap();
    server.finish(ALICE, 1);
    server.pass(10);
    assert_eq!(server.view().holders(), "0 alice");
    server.command(|ledger| ledger.logout(login_id(BOB, 2)));
    server.finish(ALICE, 4);
    server.pass(10);
    assert_eq!(server.view().holders(), "0 carol");
    assert!(server.disk.boardless.is_empty());
}

#[test]
fn a_job_passes_over_a_login_board_where_work_is_starting_if_a_free_one_would_do() {
    for (boards, is_starting, expected) in [(2, false, 0), (2, true, 1), (1, true, 0)] {
        let mut server = lab(boards);
        server.login(ALICE, 1).unwrap();
        assert_eq!(server.ledger.has_choice_of_board(ALICE), boards > 1);
        server.check_presence(ALICE, is_starting);
        assert_eq!(server.run(ALICE, 1, 2), Ok(vec![expected]));
    }
}

#[test]
fn a_login_gets_the_boards_that_its_user_has_reserved_and_an_extension_moves_their_end() {
    let mut server = lab(5);
    reserve(&mut server, 4, 20);
    assert_eq!(server.login(ALICE, 1), Ok(vec![0]));
    let told =
        "gpulock: this login has GPU 0,1,2,3, which you have locked until 2026-03-03 04:00 UTC.";
    assert_eq!(welcome(&server, ALICE, 1), ("0,1,2,3".into(), told.into()));

    // The second time, it is the same request again.
    for _ in 0..2 {
        let proposal =
            server.ledger.propose_extension(login_id(ALICE, 7), &[], Duration::from_secs(4 * HOUR));
        assert_eq!(server.commit(proposal.unwrap(), None), [0, 1, 2, 3]);
        assert!(welcome(&server, ALICE, 1).1.ends_with("08:00 UTC."));
    }
    server.command(|ledger| ledger.withdraw(login_id(ALICE, 7)));
    assert_eq!(welcome(&server, ALICE, 1).1, told);
    let refused = server.ledger.propose_extension(login_id(BOB, 8), &[], Duration::from_secs(1));
    assert_eq!(refused.unwrap_err(), Refusal::NothingToExtend { board: None });
}

#[test]
fn a_login_keeps_off_its_users_running_job_where_it_may_and_is_otherwise_told_of_it() {
    for (boards, expected) in [(3, 1), (2, 0)] {
        let mut server = lab(boards);
        server.login(ALICE, 1).unwrap();
        server.work.insert(5, (0, ALICE));
        server.exit(1);
        server.pass(5);
        assert_eq!(server.login(ALICE, 2), Ok(vec![expected]));
        let names_job =
            welcome(&server, ALICE, 2).1.ends_with("shared with your other work: python (pid 5).");
        assert_eq!(names_job, expected == 0);
    }
}
