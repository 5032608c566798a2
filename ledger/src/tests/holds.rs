//! Logins, hand-over, lingering and withdrawal.

use common::status::{HoldKind, State};

use super::*;

impl Lab {
    fn would_wait(&mut self, user: Uid, want: Want) -> bool {
        self.is_told_to_wait(&self.ask(user, want, Term::Process(process(99))))
    }

    /// This is `gpulock lock 0 --for`, by Alice.
    fn lock_for(&mut self, hours: u64, token: u64) {
        let until = Tick::default() + Duration::from_secs(hours * 3600);
        let mut request = self.ask(ALICE, Want::Board(uuid(0)), Term::Timed { until });
        request.hold.token = Some(token);
        self.take(request).unwrap();
    }

    /// Returns the hour at which board 0's timed hold ends afterwards.
    fn withdraw(&mut self, token: u64) -> Option<u64> {
        self.ledger.withdraw(RequestId { user: ALICE, token });
        let until = self.board(0).oldest_hold(HoldKind::Timed)?.term.until()?;
        Some(until.since(Tick::default()).as_secs() / 3600)
    }
}

#[test]
fn a_withdrawal_gives_a_timed_hold_its_earlier_end_back_in_whatever_order() {
    for (order, ends) in
        [([3, 2, 1], [Some(4), Some(2), None]), ([2, 3, 1], [Some(6), Some(2), None])]
    {
        let mut lab = Lab::with_boards(1);
        (1..=3).for_each(|token| lab.lock_for(2 * token, token));
        assert_eq!(order.map(|token| lab.withdraw(token)), ends);
    }
}

#[test]
fn a_withdrawal_after_a_restart_leaves_the_hold() {
    let mut lab = Lab::with_boards(1);
    (1..=2).for_each(|token| lab.lock_for(token, token));
    lab.restart();
    assert_eq!(lab.withdraw(2), Some(2));
}

#[test]
fn a_withdrawal_brings_back_no_hold_that_was_released() {
    let mut lab = Lab::with_boards(1);
    lab.login(ALICE, 1);
    (1..=2).for_each(|token| lab.lock_for(token, 10 + token));
    let by = crate::Releaser { user: ALICE, is_root: false, process: None, terminal: None };
    lab.ledger.release(&uuid(0), by, crate::Scope::Locks).unwrap();
    lab.lock_for(3, 13);
    assert_eq!(lab.withdraw(13), None);
}

#[test]
fn a_board_that_is_hung_from_the_start_is_waited_for_only_until_it_is_overdue() {
    let mut lab = Lab::with_boards(1);
    lab.ledger.driver_started(None, 2);
    assert!(lab.ledger.is_starting(lab.now()));
    assert!(!lab.ledger.is_starting(lab.now() + LOST_AFTER));
}

#[test]
fn logins_spread_to_max_boards_and_then_share_them_evenly() {
    let mut lab = Lab::with_boards(4);
    assert_eq!([1, 2, 3].map(|pid| lab.login(ALICE, pid)), [Some(0), Some(1), Some(0)]);
    lab.exit(1);
    assert_eq!(lab.login(ALICE, 4), Some(1), "login 2 is now the oldest");
    (5..=31).for_each(|pid| _ = lab.login(ALICE, pid));
    assert_eq!([0, 1, 2].map(|board| lab.board(board).hold_count()), [15, 15, 0]);
}

#[test]
fn the_last_free_board_is_left_for_someone_who_has_none() {
    let mut lab = Lab::with_boards(2);
    assert_eq!([lab.login(ALICE, 1), lab.login(ALICE, 2)], [Some(0), Some(0)]);
    assert_eq!([lab.login(BOB, 3), lab.login(1002, 4)], [Some(1), None]);
}

#[test]
fn a_lost_board_does_not_count_as_having_one() {
    let mut lab = Lab::with_boards(2);
    lab.login(ALICE, 1);
    lab.ledger.edit(&uuid(0), Board::lose);
    assert_eq!(lab.login(ALICE, 2), Some(1));
    assert_eq!(lab.board(0).hold_count(), 1);
}

#[test]
fn a_retried_login_takes_no_second_hold() {
    let mut lab = Lab::with_boards(4);
    assert_eq!([lab.login(ALICE, 1), lab.login(ALICE, 1)], [Some(0), Some(0)]);
    assert_eq!(lab.board(0).hold_count(), 1);
}

#[test]
fn a_board_changes_hands_only_on_a_sample_started_after_its_last_hold() {
    let mut lab = Lab::with_boards(1);
    lab.job(ALICE, 1, 1).unwrap();
    let under_way = lab.step();
    lab.exit(1);
    lab.step();
    lab.ledger.observe(&uuid(0), under_way, Usage::default());
    assert!(lab.job(BOB, 1, 2).is_err());
    for want in [Want::Any(BoardRequest::any(1)), Want::Board(uuid(0)), Want::Login] {
        assert!(lab.would_wait(BOB, want));
    }
    lab.sample(0, Usage::default());
    assert!(!lab.would_wait(BOB, Want::Any(BoardRequest::any(1))));
    assert_eq!(lab.job(BOB, 1, 2), Ok(vec![0]));
}

#[test]
fn a_request_waits_out_a_stale_load_but_not_a_live_process() {
    let mut lab = Lab::with_boards(1);
    lab.job(ALICE, 1, 1).unwrap();
    lab.exit(1);
    lab.sample(0, used_by(&[ALICE]));
    assert!(!lab.would_wait(BOB, Want::Any(BoardRequest::any(1))));
    lab.sample(0, Usage { occupied: true, ..Usage::default() });
    assert!(lab.would_wait(BOB, Want::Any(BoardRequest::any(1))));
    lab.skip(RELEASE_GRACE);
    assert!(!lab.would_wait(BOB, Want::Any(BoardRequest::any(1))));
}

#[test]
fn nobody_waits_for_a_board_that_an_old_nohup_keeps_however_many_jobs_end_on_it() {
    let mut lab = Lab::with_boards(1);
    let settle = |lab: &mut Lab| {
        lab.sample(0, Usage::default());
        lab.survey(0, ALICE, &[], true);
    };
    lab.login(ALICE, 1);
    lab.exit(1);
    settle(&mut lab);
    assert!(lab.would_wait(BOB, Want::Login), "her shell may yet die");
    lab.skip(RELEASE_GRACE);
    lab.job(ALICE, 1, 2).unwrap();
    lab.exit(2);
    settle(&mut lab);
    assert!(!lab.would_wait(BOB, Want::Login));
}

#[test]
fn the_next_job_waits_for_its_owners_board_rather_than_spill() {
    let mut lab = Lab::with_boards(2);
    lab.login(ALICE, 1);
    assert_eq!(lab.job(ALICE, 1, 2), Ok(vec![0]));
    lab.sample(0, used_by(&[ALICE]));
    lab.exit(2);
    assert!(lab.would_wait(ALICE, Want::Any(BoardRequest::any(1))));
    lab.sample(0, Usage::default());
    assert_eq!(lab.job(ALICE, 1, 3), Ok(vec![0]));
}

#[test]
fn what_an_earlier_login_left_running_keeps_a_shared_board() {
    let mut lab = Lab::with_boards(1);
    let session = |pid| Session::Login { process: process(pid), audit: None };
    lab.login(ALICE, 1);
    lab.login(ALICE, 2);
    lab.exit(1);
    lab.exit(2);
    lab.sample(0, Usage::default());
    lab.survey(0, ALICE, &[session(2)], false);
    assert_eq!(lab.board(0).state(), State::Lingering);
    lab.survey(0, ALICE, &[session(1)], false);
    assert_eq!(lab.board(0).state(), State::Free);
}

#[test]
fn work_of_either_kind_prolongs_lingering_and_idleness_ends_it() {
    let mut lab = Lab::with_boards(1);
    let almost = LINGER - Duration::from_secs(1);
    lab.job(ALICE, 1, 1).unwrap();
    lab.exit(1);
    lab.skip(almost);
    lab.sample(0, Usage { working: true, ..used_by(&[0]) });
    lab.skip(almost);
    lab.survey(0, ALICE, &[], true);
    lab.skip(almost);
    lab.sample(0, used_by(&[0]));
    assert_eq!(lab.board(0).state(), State::Lingering);
    lab.skip(Duration::from_secs(1));
    lab.sample(0, used_by(&[0]));
    assert_eq!(lab.board(0).state(), State::Busy);
}

#[test]
fn time_out_of_sight_is_not_idle_time() {
    let mut lab = Lab::with_boards(1);
    lab.login(ALICE, 1);
    lab.exit(1);
    lab.ledger.edit(&uuid(0), Board::lose);
    lab.skip(2 * LINGER);
    lab.survey(0, ALICE, &[], false);
    lab.sample(0, Usage::default());
    assert_eq!(lab.board(0).state(), State::Lingering);
}

#[test]
fn a_sample_that_hung_for_ten_seconds_finds_no_board() {
    let mut lab = Lab::with_boards(1);
    let started = lab.step();
    lab.skip(LOST_AFTER);
    assert!(lab.ledger.next_deadline() <= Some(lab.now()));
    lab.advance();
    lab.ledger.observe(&uuid(0), started, Usage::default());
    assert_eq!(lab.board(0).state(), State::Lost);
}

#[test]
fn a_user_has_at_most_2048_holds() {
    let mut lab = Lab::with_boards(2);
    for pid in 1..=MAX_HOLDS as u32 {
        assert_eq!(lab.login(ALICE, pid), Some(0));
    }
    assert_eq!(lab.job(ALICE, 1, 9999), Err(Refusal::too_many("holds")));
    assert_eq!(lab.login(ALICE, 1), Some(0), "a retry is no new hold");
    assert_eq!(lab.login(BOB, 9999), Some(1));
}
