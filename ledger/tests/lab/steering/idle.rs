//! Programs that have a board and do nothing with it.

use std::time::Duration;

use ledger::*;

use crate::server::*;
use crate::verbs::*;

/// alice's notebook, of pid 2, is idle on the only board.
fn with_notebook(stop_after: Option<u64>) -> Server {
    let stop_after = stop_after.map(Duration::from_secs);
    let mut server = Server::new(1, Policy { stop_after, ..defaults() });
    server.login(ALICE, 1).unwrap();
    assert_eq!(server.cuda(ALICE, 2, 1, None), [0]);
    server.work.insert(2, (0, ALICE));
    server.idle.insert(2);
    server
}

#[test]
fn by_default_it_is_shown_as_idle_and_its_owner_is_told_once_when_someone_waits() {
    let mut server = with_notebook(None);
    server.pass(HOUR);
    assert!(server.status().boards[0].idle_seconds >= Some(HOUR - 10));
    server.job(BOB, 1, 11);
    server.pass(5 * HOUR);
    assert_eq!((server.notices(), server.being_stopped()), (vec!["alice idle".into()], vec![]));
}

#[test]
fn with_stop_after_it_is_warned_and_stopped_only_for_a_waiter_that_then_starts() {
    let mut server = with_notebook(Some(HOUR));
    server.pass(2 * HOUR);
    assert_eq!(server.notices(), [""; 0]);
    server.job(BOB, 1, 11);
    server.pass(5 * MINUTE);
    assert_eq!(server.notices(), ["alice idle", "alice idle_ending"]);
    assert_eq!(server.being_stopped(), [0; 0]);
    server.pass(2 * MINUTE);
    assert_eq!(server.being_stopped(), [2]);
    assert_eq!(server.end(ALICE, 2), [11]);
}

#[test]
fn a_program_that_starts_beside_it_at_the_last_moment_is_not_stopped() {
    let mut server = with_notebook(Some(HOUR));
    server.pass(2 * HOUR);
    server.job(BOB, 1, 11);
    server.pass(5 * MINUTE);
    assert_eq!(server.cuda(ALICE, 3, 1, None), [0]);
    server.pass(10 * MINUTE);
    assert_eq!(server.being_stopped(), [0; 0]);
}

#[test]
fn nothing_is_stopped_that_is_used_is_a_jobs_or_would_free_no_board() {
    let cases: [fn(&mut Server); 5] = [
        |server| _ = server.typing.insert(ALICE),
        |server| server.idle.clear(),
        |server| _ = server.lock(ALICE, 0, None),
        |server| _ = server.run_with(ALICE, 1, 3, |lock| lock.selectors.least_used = true),
        // This one has gone round the library, and would keep the board busy.
        |server| _ = (server.work.insert(3, (0, ALICE)), server.idle.insert(3)),
    ];
    for case in cases {
        let mut server = with_notebook(Some(HOUR));
        case(&mut server);
        server.job(BOB, 1, 11);
        server.pass(3 * HOUR);
        assert_eq!(server.being_stopped(), [0; 0]);
    }
}

#[test]
fn while_it_has_no_memory_its_board_is_lent_and_never_reclaimed() {
    let mut server = with_notebook(None);
    server.work.clear();
    server.pass(2 * HOUR);
    assert_eq!([server.job(CAROL, 1, 21), server.preemptible_job(BOB, 1, 11)], [WAITS; 2]);
    server.pass(MINUTE);
    assert_eq!(server.status().boards[0].borrower.as_deref(), Some("bob"));
    server.work.insert(2, (0, ALICE));
    server.pass(2);
    assert_eq!((server.being_stopped(), server.holders()), (vec![11], "0 alice".into()));
}
