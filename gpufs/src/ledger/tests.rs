//! The ledger's rules, one story each. `model_test` mixes them at random.

use common::status::State;

use super::*;
use crate::limits::PER_USER;
use crate::refusal::Refusal;

pub const ALICE: Uid = 1000;
pub const BOB: Uid = 1001;
pub const LINGER: Duration = Duration::from_secs(60);

pub fn process(pid: u32) -> ProcessId {
    ProcessId { pid, start: 1 }
}

pub fn uuid(index: u32) -> Uuid {
    // In the reverse order of the indexes, which is not what "lowest" goes by.
    format!("GPU-{}", 9 - index)
}

pub fn used_by(users: &[Uid]) -> Usage {
    Usage {
        users: users.iter().copied().map(Some).collect(),
        occupied: !users.is_empty(),
        ..Usage::default()
    }
}

pub struct Lab {
    pub ledger: Ledger,
    pub now: Tick,
}

impl Lab {
    pub fn with_boards(count: u32) -> Lab {
        let ledger = Ledger::new(Policy { max_boards: 2, linger: LINGER, ..Policy::default() });
        let mut lab = Lab { ledger, now: Tick::default() };
        for index in 0..count {
            lab.ledger.place(&uuid(index), index.into(), lab.now);
            lab.sample(index, Usage::default());
        }
        lab
    }

    /// No two things happen in the same nanosecond.
    pub fn step(&mut self) -> Tick {
        self.now = self.now + Duration::from_nanos(1);
        self.now
    }

    pub fn sample(&mut self, index: u32, usage: Usage) {
        let now = self.step();
        self.ledger.observe(&uuid(index), now, usage, now);
    }

    pub fn board(&self, index: u32) -> &Board {
        self.ledger.board(&uuid(index)).unwrap()
    }

    pub fn ask(&self, uid: Uid, want: Want, term: Term) -> Ask {
        Ask { uid, want, hold: Hold::new(term, self.now, None) }
    }

    pub fn take(&mut self, ask: Ask) -> Result<Vec<u32>, Refusal> {
        let now = self.step();
        let grant = self.ledger.decide(&ask, now).answer?;
        self.ledger.commit(&grant, now);
        Ok(grant.boards().iter().map(|uuid| self.ledger.board(uuid).unwrap().index.board).collect())
    }

    pub fn login(&mut self, uid: Uid, pid: u32) -> Option<u32> {
        let term = Term::Login { process: process(pid), token: pid.into(), audit: None };
        self.take(self.ask(uid, Want::Login, term)).ok().map(|boards| boards[0])
    }

    pub fn job(&mut self, uid: Uid, count: u32, pid: u32) -> Result<Vec<u32>, Refusal> {
        self.take(self.ask(uid, Want::Any(Job::any(count)), Term::Process(process(pid))))
    }

    pub fn exit(&mut self, pid: u32) {
        let now = self.step();
        self.ledger.exited(&[process(pid)], now);
    }

    fn would_wait(&self, uid: Uid, want: Want) -> bool {
        self.ledger.decide(&self.ask(uid, want, Term::Process(process(99))), self.now).provisional
    }
}

#[test]
fn logins_spread_to_max_boards_and_then_share_the_oldest() {
    let mut lab = Lab::with_boards(4);
    assert_eq!([1, 2, 3].map(|pid| lab.login(ALICE, pid)), [Some(0), Some(1), Some(0)]);
    lab.exit(1);
    assert_eq!(lab.login(ALICE, 4), Some(1), "login 2 is now the oldest");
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
    lab.ledger.lose(&uuid(0));
    assert_eq!(lab.login(ALICE, 2), Some(1));
    assert_eq!(lab.board(0).holds().len(), 1);
}

#[test]
fn a_retried_login_takes_no_second_hold() {
    let mut lab = Lab::with_boards(4);
    assert_eq!([lab.login(ALICE, 1), lab.login(ALICE, 1)], [Some(0), Some(0)]);
    assert_eq!(lab.board(0).holds().len(), 1);
}

#[test]
fn a_board_changes_hands_only_on_a_sample_started_after_its_last_hold() {
    let mut lab = Lab::with_boards(1);
    lab.job(ALICE, 1, 1).unwrap();
    let under_way = lab.step();
    lab.exit(1);
    let now = lab.step();
    lab.ledger.observe(&uuid(0), under_way, Usage::default(), now);
    assert!(lab.job(BOB, 1, 2).is_err());
    for want in [Want::Any(Job::any(1)), Want::Board(uuid(0)), Want::Login] {
        assert!(lab.would_wait(BOB, want));
    }
    lab.sample(0, Usage::default());
    assert!(!lab.would_wait(BOB, Want::Any(Job::any(1))));
    assert_eq!(lab.job(BOB, 1, 2), Ok(vec![0]));
}

#[test]
fn a_request_waits_out_an_echo_but_not_a_live_process() {
    let mut lab = Lab::with_boards(1);
    lab.job(ALICE, 1, 1).unwrap();
    lab.exit(1);
    lab.sample(0, used_by(&[ALICE]));
    assert!(!lab.would_wait(BOB, Want::Any(Job::any(1))));
    lab.sample(0, Usage { occupied: true, ..Usage::default() });
    assert!(lab.would_wait(BOB, Want::Any(Job::any(1))));
    lab.now = lab.now + ECHO;
    assert!(!lab.would_wait(BOB, Want::Any(Job::any(1))));
}

#[test]
fn nobody_waits_for_a_board_that_an_old_nohup_keeps_however_many_jobs_end_on_it() {
    let mut lab = Lab::with_boards(1);
    let settle = |lab: &mut Lab| {
        lab.sample(0, Usage::default());
        lab.ledger.surveyed(&uuid(0), ALICE, &[], true, lab.now);
    };
    lab.login(ALICE, 1);
    lab.exit(1);
    settle(&mut lab);
    assert!(lab.would_wait(BOB, Want::Login), "her shell may yet die");
    lab.now = lab.now + ECHO;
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
    assert!(lab.would_wait(ALICE, Want::Any(Job::any(1))));
    lab.sample(0, Usage::default());
    assert_eq!(lab.job(ALICE, 1, 3), Ok(vec![0]));
}

#[test]
fn what_an_earlier_login_left_running_keeps_a_shared_board() {
    let mut lab = Lab::with_boards(1);
    let trail = |pid| Trail::Login { process: process(pid), audit: None };
    lab.login(ALICE, 1);
    lab.login(ALICE, 2);
    lab.exit(1);
    lab.exit(2);
    lab.sample(0, Usage::default());
    lab.ledger.surveyed(&uuid(0), ALICE, &[trail(2)], false, lab.now);
    assert_eq!(lab.board(0).state(), State::Lingering);
    lab.ledger.surveyed(&uuid(0), ALICE, &[trail(1)], false, lab.now);
    assert_eq!(lab.board(0).state(), State::Free);
}

#[test]
fn work_of_either_kind_prolongs_lingering_and_idleness_ends_it() {
    let mut lab = Lab::with_boards(1);
    let almost = LINGER - Duration::from_secs(1);
    lab.job(ALICE, 1, 1).unwrap();
    lab.exit(1);
    lab.now = lab.now + almost;
    lab.sample(0, Usage { working: true, ..used_by(&[0]) });
    lab.now = lab.now + almost;
    lab.ledger.surveyed(&uuid(0), ALICE, &[], true, lab.now);
    lab.now = lab.now + almost;
    lab.sample(0, used_by(&[0]));
    assert_eq!(lab.board(0).state(), State::Lingering);
    lab.now = lab.now + Duration::from_secs(1);
    lab.sample(0, used_by(&[0]));
    assert_eq!(lab.board(0).state(), State::Busy);
}

#[test]
fn time_out_of_sight_is_not_idle_time() {
    let mut lab = Lab::with_boards(1);
    lab.login(ALICE, 1);
    lab.exit(1);
    lab.ledger.lose(&uuid(0));
    lab.now = lab.now + 2 * LINGER;
    lab.ledger.surveyed(&uuid(0), ALICE, &[], false, lab.now);
    lab.sample(0, Usage::default());
    assert_eq!(lab.board(0).state(), State::Lingering);
}

#[test]
fn a_sample_that_hung_for_ten_seconds_finds_no_board() {
    let mut lab = Lab::with_boards(1);
    let started = lab.step();
    lab.now = lab.now + LOST_AFTER;
    assert!(lab.ledger.next_deadline() <= Some(lab.now));
    lab.ledger.advance(lab.now);
    lab.ledger.observe(&uuid(0), started, Usage::default(), lab.now);
    assert_eq!(lab.board(0).state(), State::Lost);
}

#[test]
fn a_user_has_at_most_2048_holds() {
    let mut lab = Lab::with_boards(2);
    for pid in 1..=PER_USER as u32 {
        assert_eq!(lab.login(ALICE, pid), Some(0));
    }
    assert_eq!(lab.job(ALICE, 1, 9999), Err(Refusal::TooMany("holds")));
    assert_eq!(lab.login(ALICE, 1), Some(0), "a retry is no new hold");
    assert_eq!(lab.login(BOB, 9999), Some(1));
}
