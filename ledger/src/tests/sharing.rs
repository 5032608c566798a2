//! Limits and reclaim: stories, and then random days.

use common::status::{HoldKind, State};

use super::*;
use crate::Event;

const HOUR: u64 = 3600;

impl Lab {
    fn reclaiming(boards: u32) -> Lab {
        let mut lab = Lab::with_boards(boards);
        lab.ledger.policy.reclaim = vec![HoldKind::Login];
        lab.ledger.policy.reclaim_after = Duration::from_secs(HOUR);
        lab
    }

    /// Each board is then as it was.
    fn resample(&mut self) {
        self.find_nobody_present();
        for index in 0..self.ledger.boards.len() as u32 {
            self.sample(index, self.board(index).usage().unwrap().clone());
        }
    }

    fn pass(&mut self, seconds: u64) {
        self.skip(Duration::from_secs(seconds));
        self.resample();
        self.advance();
    }

    /// As the daemon does for a caller that does not wait.
    fn insist(&mut self, uid: Uid, count: u32, pid: u32) -> Option<Vec<u32>> {
        let ask = self.ask(uid, Want::Any(BoardRequest::any(count)), Term::Process(process(pid)));
        for _ in 0..3 {
            self.is_told_to_wait(&ask).then(|| self.resample());
        }
        self.job(uid, count, pid).ok()
    }

    /// Serves the queue with time for a reclaim, and returns the pids that start.
    fn serve_with_reclaim(&mut self) -> Vec<u32> {
        let mut started = Vec::new();
        for _ in 0..8 {
            // A login that gets a board back is as idle as it was, which these tests do not follow.
            self.ledger.boardless.0.clear();
            started.extend(self.serve());
            self.ledger.boardless.0.clear();
            self.resample();
            started.extend(self.serve());
        }
        started
    }

    fn owners(&self) -> Vec<Option<Uid>> {
        self.ledger.boards_by_index().iter().map(|board| board.owners().next()).collect()
    }
}

#[test]
fn second_login_boards_go_first_and_then_the_longest_idle() {
    let mut lab = Lab::reclaiming(5);
    for (uid, pid) in [(BOB, 1), (ALICE, 2), (CAROL, 3), (ALICE, 4), (1003, 5)] {
        lab.login(uid, pid);
        lab.pass(60);
    }
    lab.sample(0, used_by(&[BOB]));
    lab.sample(0, Usage::default());
    assert_eq!(lab.insist(2000, 1, 10), None);
    lab.pass(HOUR);
    let order: Vec<_> = (10..15).flat_map(|pid| lab.insist(2000, 1, pid).unwrap()).collect();
    assert_eq!(order, [3, 1, 2, 4, 0]);
}

#[test]
fn nothing_is_reclaimed_for_a_request_that_it_would_not_satisfy() {
    let mut lab = Lab::reclaiming(3);
    lab.login(ALICE, 1);
    lab.job(BOB, 1, 2).unwrap();
    lab.pass(HOUR);
    assert_eq!(lab.insist(CAROL, 3, 3), None);
    lab.wait(CAROL, 3, 3);
    assert_eq!(lab.serve_with_reclaim(), [0; 0]);
    // The waiter counts on her board, which a later caller would take for nothing.
    assert_eq!(lab.insist(1003, 1, 4), None);
    assert_eq!(lab.owners(), [Some(ALICE), Some(BOB), None]);

    lab.exit(2);
    lab.resample();
    assert_eq!(lab.serve_with_reclaim(), [3]);
}

#[test]
fn a_reclaimed_board_goes_to_the_asker_although_its_loss_lets_its_owner_reserve_it() {
    for is_queued in [false, true] {
        let mut lab = Lab::reclaiming(3);
        lab.ledger.limits.strangers.boards = Some(2);
        lab.login(ALICE, 1);
        lab.take(lab.ask(ALICE, Want::Board(uuid(1)), Term::Process(process(2)))).unwrap();
        lab.job(BOB, 1, 3).unwrap();
        lab.pass(HOUR);
        lab.wait(ALICE, 2, 4);
        assert_eq!(lab.serve_with_reclaim(), [0; 0]);
        if is_queued {
            lab.wait(BOB, 1, 5);
            assert_eq!(lab.serve_with_reclaim(), [5]);
        } else {
            assert_eq!(lab.insist(BOB, 1, 5), Some(vec![0]));
        }
        assert_eq!(lab.owners(), [Some(BOB), Some(ALICE), Some(BOB)]);
    }
}

#[test]
fn nothing_is_reclaimed_on_the_hope_of_a_board_whose_login_may_have_left_work_behind() {
    let mut lab = Lab::reclaiming(2);
    lab.login(ALICE, 1);
    lab.pass(HOUR);
    lab.login(BOB, 2);
    lab.wait(CAROL, 2, 3);
    lab.exit(2);
    lab.resample();
    assert_eq!(lab.serve_with_reclaim(), [0; 0]);
    assert!(lab.board(1).is_changing_hands(lab.now()));
    assert_eq!(lab.owners(), [Some(ALICE), Some(BOB)]);
}

#[test]
fn no_more_is_reclaimed_for_a_users_waiters_than_their_limit_lets_start() {
    let mut lab = Lab::reclaiming(4);
    lab.ledger.limits.strangers.boards = Some(2);
    (1..=4).for_each(|pid| assert!(lab.login(2000 + pid, pid).is_some()));
    lab.pass(HOUR);
    (5..=8).for_each(|pid| lab.wait(BOB, 1, pid));
    assert_eq!(lab.serve_with_reclaim(), [5, 6]);
    assert_eq!(lab.owners(), [Some(BOB), Some(BOB), Some(2003), Some(2004)]);
}

#[test]
fn a_new_login_on_an_idle_board_gets_its_hour() {
    let mut lab = Lab::reclaiming(1);
    lab.login(ALICE, 1);
    lab.pass(2 * HOUR);
    lab.login(ALICE, 2);
    lab.pass(HOUR - 1);
    assert_eq!(lab.insist(BOB, 1, 3), None);
    lab.pass(1);
    assert_eq!(lab.insist(BOB, 1, 3), Some(vec![0]));
}

#[test]
fn a_limit_that_is_lowered_still_gives_its_warning_and_one_that_is_raised_takes_it_back() {
    let mut lab = Lab::with_boards(1);
    let limit = |lab: &mut Lab, hours: u64, seconds| {
        lab.ledger.limits.strangers.max_hold = Some(Duration::from_secs(hours * HOUR));
        lab.announcements();
        lab.pass(seconds);
        let warned = |it: &Announcement| matches!(it.event, Event::HoldEnding(..));
        (lab.announcements().iter().any(warned), lab.board(0).state())
    };
    lab.login(ALICE, 1);
    lab.pass(10 * HOUR);
    assert_eq!(limit(&mut lab, 1, 0), (true, State::Held));
    assert_eq!(limit(&mut lab, 1, 359), (false, State::Held));
    assert_eq!(limit(&mut lab, 20, 1), (false, State::Held));
    assert_eq!(limit(&mut lab, 1, 0), (true, State::Held));
    assert_eq!(limit(&mut lab, 1, 360), (false, State::Free));
}

#[test]
fn work_that_goes_on_without_a_hold_still_counts_against_the_limit() {
    let mut lab = Lab::with_boards(3);
    lab.ledger.limits.strangers.boards = Some(1);
    lab.sample(0, used_by(&[ALICE]));
    lab.ledger.set_script_lock(&uuid(1), Some(BOB));
    assert_eq!((lab.job(ALICE, 1, 1).ok(), lab.job(BOB, 1, 2).ok()), (None, None));
    assert_eq!(lab.login(ALICE, 3), Some(0));
}

#[test]
fn one_who_is_held_back_by_a_guessed_limit_reclaims_nothing() {
    let mut lab = Lab::reclaiming(2);
    lab.login(ALICE, 1);
    lab.pass(HOUR);
    lab.ledger.limits.strangers =
        UserLimits { boards: Some(0), max_hold: None, max_time: None, guessed: true };
    for want in [Want::Login, Want::Any(BoardRequest::any(2))] {
        assert!(!lab.is_told_to_wait(&lab.ask(BOB, want, Term::Hog)));
    }
}

#[test]
fn a_list_of_boards_reclaims_unless_a_board_outside_it_is_free() {
    let mut lab = Lab::reclaiming(2);
    lab.login(ALICE, 1);
    lab.pass(HOUR);
    let reclaims = [1, 2].map(|count| {
        let job = BoardRequest {
            among: Some((0..count).map(uuid).collect()),
            named: true,
            ..BoardRequest::any(count)
        };
        lab.is_told_to_wait(&lab.ask(BOB, Want::Any(job), Term::Hog))
    });
    assert_eq!(reclaims, [false, true]);
}
