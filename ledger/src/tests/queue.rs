//! The queue's rules and the choice among boards: stories, and then random sweeps.

use std::collections::BTreeMap;

use common::status::{Link, State};
use proptest::prelude::*;

use super::*;

impl Lab {
    pub(super) fn wait(&mut self, uid: Uid, count: u32, pid: u32) {
        self.wait_for(uid, BoardRequest::any(count), pid, Vec::new());
    }

    fn wait_for(&mut self, uid: Uid, job: BoardRequest, pid: u32, enclosing: Vec<ProcessId>) {
        let id = RequestId { user: uid, token: pid.into() };
        let hold = HoldRequest::new(uid, Term::Process(process(pid)), self.step());
        let (client, hold) = (process(pid), HoldRequest { token: Some(id.token), ..hold });
        let waiter = Waiter {
            id,
            client: Some(client),
            boards: job,
            hold,
            command: String::new(),
            enclosing,
            gives_up_at: None,
        };
        self.ledger.queue.join(waiter, &mut self.ledger.outbox);
    }

    /// Returns the pids that start now.
    pub(super) fn serve(&mut self) -> Vec<u32> {
        for (place, (waiter, feasibility)) in (1..).zip(self.ledger.waiters_in_order()) {
            assert_eq!(self.ledger.place_of(waiter.id), Some((place, feasibility)));
        }
        let turn = || {
            self.step();
            let proposal = self.ledger.next_turn()?;
            let pid = proposal.request_id().map(|id| id.token as u32);
            self.ledger.commit(proposal);
            Some(pid)
        };
        std::iter::from_fn(turn).flatten().collect()
    }

    /// Ends a job, and serves the queue both before the boards are sampled and after.
    fn finish(&mut self, pid: u32) -> Vec<u32> {
        self.skip(Duration::from_millis(pid.into()));
        self.exit(pid);
        let early = self.serve();
        (0..self.ledger.boards.len() as u32).for_each(|index| self.sample(index, Usage::default()));
        [early, self.serve()].concat()
    }

    /// Returns the free boards that are kept for a waiter.
    fn kept(&mut self) -> Vec<u32> {
        assert!(self.ledger.next_turn().is_none());
        let reserved = self.ledger.plan.reserving().into_iter().flat_map(|head| &head.boards);
        reserved.map(|it| it.board).filter(|it| self.board(*it).state() == State::Free).collect()
    }

    fn select(&mut self, uid: Uid, job: BoardRequest, pid: u32) -> Result<Vec<u32>, Refusal> {
        self.take(self.ask(uid, Want::Any(job), Term::Process(process(pid))))
    }
}

#[test]
fn the_user_with_the_least_use_goes_next_and_each_users_jobs_keep_their_order() {
    let mut lab = Lab::with_boards(1);
    (1..=4).for_each(|pid| lab.wait(ALICE, 1, pid));
    let mut started = lab.serve();
    (11..=12).for_each(|pid| lab.wait(BOB, 1, pid));
    lab.wait(CAROL, 1, 21);
    for _ in 0..6 {
        started.extend(lab.finish(*started.last().unwrap()));
    }
    assert_eq!(started, [1, 11, 21, 2, 3, 4, 12]);
}

#[test]
fn freed_boards_are_kept_for_a_big_job_from_waiters_and_locks() {
    let mut lab = Lab::with_boards(3);
    (1..=3).for_each(|pid| lab.wait(ALICE, 1, pid));
    lab.serve();
    lab.wait(BOB, 3, 11);
    lab.wait(ALICE, 1, 4);
    assert_eq!([lab.finish(1), lab.finish(2)], [[0; 0]; 2]);
    let lock = lab.ask(CAROL, Want::Board(uuid(0)), Term::Hog);
    assert_eq!(lab.take(lock), Err(Refusal::Reserved { board: 0.into(), waiter: BOB }));
    assert_eq!(lab.job(CAROL, 1, 22).ok(), None);
    assert_eq!([lab.finish(3), lab.finish(11)], [[11], [4]]);
}

fn among(count: u32, boards: &[u32]) -> BoardRequest {
    BoardRequest {
        among: Some(boards.iter().copied().map(uuid).collect()),
        ..BoardRequest::any(count)
    }
}

#[test]
fn a_request_that_must_go_on_waiting_neither_buries_its_users_other_jobs_nor_loses_its_boards() {
    for carols in [Term::Hog, Term::Process(process(99))] {
        let mut lab = Lab::with_boards(3);
        lab.take(lab.ask(CAROL, Want::Board(uuid(2)), carols)).unwrap();
        lab.wait_for(ALICE, among(2, &[1, 2]), 1, Vec::new());
        (11..=14).for_each(|pid| lab.wait_for(BOB, among(1, &[0]), pid, Vec::new()));
        (2..=3).for_each(|pid| lab.wait_for(ALICE, among(1, &[0]), pid, Vec::new()));
        let mut started = lab.serve();
        for _ in 0..3 {
            started.extend(lab.finish(*started.last().unwrap()));
            assert_eq!(lab.kept() == [1], carols != Term::Hog);
        }
        assert!(started.contains(&2) && started.contains(&11), "{started:?}");
    }
}

#[test]
fn nobody_waits_for_a_job_that_is_itself_waiting() {
    let mut lab = Lab::with_boards(2);
    lab.job(ALICE, 1, 1).unwrap();
    lab.wait(BOB, 2, 11);
    lab.wait_for(ALICE, BoardRequest::any(1), 2, vec![process(1)]);
    assert_eq!([lab.serve(), lab.finish(2), lab.finish(1)], [vec![2], vec![], vec![11]]);
}

#[test]
fn least_used_jobs_do_not_pile_onto_a_board_that_anothers_waiter_counts_on() {
    let mut lab = Lab::with_boards(1);
    let least = || BoardRequest { least_used: true, ..BoardRequest::any(1) };
    assert_eq!(
        [lab.select(ALICE, least(), 1), lab.select(ALICE, least(), 2)],
        [Ok(vec![0]), Ok(vec![0])]
    );
    lab.wait(BOB, 1, 11);
    assert!(lab.select(ALICE, least(), 3).is_err());
    assert_eq!([lab.finish(1), lab.finish(2)], [vec![], vec![11]]);
}

#[test]
fn after_a_restart_a_place_is_kept_for_a_while_and_served_only_when_its_waiter_is_back() {
    let mut lab = Lab::with_boards(1);
    [(ALICE, 1), (BOB, 2), (CAROL, 3)].into_iter().for_each(|(uid, pid)| lab.wait(uid, 1, pid));
    lab.restart();
    lab.sample(0, Usage::default());
    assert!(
        lab.ledger.rejoin(RequestId { user: CAROL, token: 3 })
            && !lab.ledger.rejoin(RequestId { user: CAROL, token: 1 })
    );
    assert_eq!(lab.serve(), [0; 0]);
    assert!(lab.ledger.rejoin(RequestId { user: ALICE, token: 1 }));
    assert_eq!([lab.serve(), lab.finish(1)], [vec![1], vec![]]);
    lab.skip(ABSENCE_TIMEOUT);
    lab.advance();
    assert_eq!(lab.finish(99), [3]);
}

#[test]
fn a_request_that_is_asked_again_gets_the_boards_that_it_already_has() {
    let mut lab = Lab::with_boards(4);
    let mut ask = lab.ask(ALICE, Want::Any(BoardRequest::any(2)), Term::Hog);
    ask.hold.token = Some(7);
    assert_eq!([lab.take(ask.clone()), lab.take(ask.clone())], [Ok(vec![0, 1]), Ok(vec![0, 1])]);
    ask.hold.token = Some(8);
    assert_eq!(lab.take(ask), Ok(vec![2, 3]));
}

#[test]
fn least_used_takes_unused_boards_first_and_then_shares_only_its_owners() {
    let mut lab = Lab::with_boards(4);
    let least = || BoardRequest { least_used: true, ..BoardRequest::any(1) };
    lab.job(BOB, 1, 1).unwrap();
    lab.job(ALICE, 2, 2).unwrap();
    lab.sample(1, Usage { memory_used: 900, ..used_by(&[ALICE]) });
    lab.sample(2, Usage { memory_used: 500, ..used_by(&[ALICE]) });
    assert_eq!(lab.select(ALICE, least(), 3), Ok(vec![3]));
    lab.sample(3, Usage { memory_used: 700, ..used_by(&[ALICE]) });
    assert_eq!(lab.select(ALICE, least(), 4), Ok(vec![2]));
    assert!(lab.select(CAROL, least(), 5).is_err());
}

#[test]
fn several_boards_are_chosen_by_nvlink_then_switch_then_node() {
    let mut lab = Lab::with_boards(8);
    for (a, b, link) in [(6, 7, Link::Nvlink), (3, 5, Link::Switch), (1, 4, Link::Node)] {
        lab.ledger.link([&uuid(a), &uuid(b)], link);
    }
    let pairs = [1, 2, 3, 4].map(|pid| lab.job(ALICE, 2, pid).unwrap());
    assert_eq!(pairs, [[6, 7], [3, 5], [1, 4], [0, 2]]);
}

#[test]
fn the_rest_of_a_jobs_boards_are_the_closest_to_its_owners() {
    let mut lab = Lab::with_boards(4);
    lab.ledger.link([&uuid(0), &uuid(3)], Link::Switch);
    lab.ledger.link([&uuid(1), &uuid(2)], Link::Nvlink);
    lab.login(ALICE, 1);
    assert_eq!(lab.job(ALICE, 2, 2), Ok(vec![0, 3]));
}

proptest! {
    #![proptest_config(seeded(200))]

    /// Jobs of any size arrive while others end in any order.
    #[test]
    fn every_job_runs_once_alone_and_in_its_users_order(
        steps in prop::collection::vec((0..3_u32, 1..=4_u32, any::<bool>(), any::<prop::sample::Index>()), 1..40),
    ) {
        let mut lab = Lab::with_boards(4);
        let (mut running, mut started) = (Vec::new(), Vec::new());
        let mut wishes = BTreeMap::<u32, (Uid, u32)>::new();
        let mut arrivals = (1..).zip(&steps);
        while started.len() < steps.len() {
            let mut new = Vec::new();
            let arrival = arrivals.next();
            if let Some((pid, (user, count, ..))) = arrival {
                wishes.insert(pid, (ALICE + user, *count));
                lab.wait(ALICE + user, *count, pid);
                new = lab.serve();
            }
            if arrival.is_none_or(|(_, step)| step.2) && !running.is_empty() {
                let at = arrival.map_or(0, |(_, step)| step.3.index(running.len()));
                new.extend(lab.finish(running.remove(at)));
            }
            running.extend(&new);
            started.extend(new);
            prop_assert!(arrival.is_some() || !running.is_empty(), "the queue is stuck");
            prop_assert!(lab.ledger.boards.values().all(|board| board.hold_count() <= 1));
        }
        for (position, pid) in started.iter().enumerate() {
            prop_assert!(started[position + 1..].iter().all(|later| wishes[later] != wishes[pid] || later > pid));
        }
    }
}
