//! The rules, one story each, with a hand in the ledger's insides.
//! The crate's `tests` folder uses only its public commands.

mod holds;
mod queue;
mod sharing;

use std::time::Duration;

use common::Uid;

use crate::model::*;
use crate::{Admission, Announcement, Effect, Findings, Ledger, PresenceReport, Refusal};

const ALICE: Uid = 1000;
const BOB: Uid = 1001;
const CAROL: Uid = 1002;
const LINGER: Duration = Duration::from_secs(60);

fn process(pid: u32) -> ProcessId {
    ProcessId { pid, start: 1 }
}

/// UUIDs are in the reverse order of the indexes, so that no rule can go by the wrong one unnoticed.
fn uuid(index: u32) -> Uuid {
    format!("GPU-{}", 9 - index)
}

fn used_by(users: &[Uid]) -> Usage {
    Usage {
        users: users.iter().copied().map(Some).collect(),
        occupied: !users.is_empty(),
        ..Usage::default()
    }
}

fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(2015);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}

/// A ledger whose time passes without anything coming due, unless a test calls `advance`.
struct Lab {
    ledger: Ledger,
}

impl Lab {
    fn with_boards(count: u32) -> Lab {
        let policy = Policy { max_login_boards: 2, linger: LINGER, ..Policy::default() };
        let mut lab = Lab { ledger: Ledger::restore(policy, Default::default(), Clock::default()) };
        for index in 0..count {
            lab.ledger.identify(index.into(), Facts { uuid: uuid(index), ..Facts::default() });
            lab.ledger.sampled(&uuid(index), Sample::default(), Vec::new());
        }
        lab
    }

    fn now(&self) -> Tick {
        self.ledger.now()
    }

    fn skip(&mut self, span: Duration) {
        self.ledger.clock.now = self.now() + span;
    }

    /// No two things happen in the same nanosecond.
    fn step(&mut self) -> Tick {
        self.skip(Duration::from_nanos(1));
        self.now()
    }

    fn advance(&mut self) {
        self.ledger.advance(self.ledger.clock);
    }

    fn restart(&mut self) {
        self.ledger.take_effects();
        let Ledger { policy, stored, clock, blocks, driver, .. } = std::mem::take(&mut self.ledger);
        self.ledger = Ledger { driver, ..Ledger::restore(policy, stored, clock) };
        self.ledger.set_blocks(blocks);
    }

    fn announcements(&mut self) -> Vec<Announcement> {
        let announced = |effect| if let Effect::Announce(it) = effect { Some(it) } else { None };
        self.ledger.take_effects().into_iter().filter_map(announced).collect()
    }

    fn sample(&mut self, index: u32, usage: Usage) {
        let now = self.step();
        let heard = Sample { started: now, readings: Default::default(), processes: None };
        self.ledger.inventory.get_mut(index.into()).unwrap().sample = Some(heard);
        self.ledger.observe(&uuid(index), now, usage);
    }

    /// Reports that these of the user's sessions are gone, and whether the rest use the CPU.
    fn survey(&mut self, index: u32, user: Uid, gone: &[Session], working: bool) {
        // The meter has had an earlier reading, with no time on it.
        let (linger, now) = (self.ledger.policy.linger, self.now());
        self.ledger.edit(&uuid(index), |board, _| {
            board.ownership_mut(user).map(|own| own.activity.cpu.read([].into(), linger, now));
        });
        let cpu_times = [(process(0), u64::from(working) * 10_000)].into();
        self.ledger.surveyed(
            &uuid(index),
            user,
            Findings { gone: gone.into(), cpu_times, ..Findings::default() },
        );
    }

    /// Reports that the owner of each board has only a prompt, and has not typed.
    fn find_nobody_present(&mut self) {
        let started = self.step();
        let owners = self
            .ledger
            .boards
            .values()
            .flat_map(|it| it.owners().map(|user| (it.uuid.clone(), user)));
        for (uuid, user) in owners.collect::<Vec<_>>() {
            self.ledger.presence_checked(
                &uuid,
                user,
                PresenceReport { started, ..Default::default() },
            );
        }
    }

    fn board(&self, index: u32) -> &Board {
        &self.ledger.boards[&uuid(index)]
    }

    fn ask(&self, user: Uid, want: Want, term: Term) -> Request {
        Request { want, hold: HoldRequest::new(user, term, self.now()) }
    }

    /// Asks with no time to wait.
    fn take(&mut self, request: Request) -> Result<Vec<u32>, Refusal> {
        let now = self.step();
        let Admission::Accepted(proposal) = self.ledger.request(&request, now)? else {
            panic!("the deadline has passed");
        };
        let boards = self.ledger.indexes(proposal.boards());
        self.ledger.commit(proposal);
        Ok(boards.into_iter().map(|index| index.board).collect())
    }

    /// Asks with time to wait, and returns whether the caller would be told to.
    fn is_told_to_wait(&mut self, request: &Request) -> bool {
        matches!(self.ledger.request(request, self.now() + LINGER), Ok(Admission::AskAgain))
    }

    fn login(&mut self, user: Uid, pid: u32) -> Option<u32> {
        let term = Term::Login { process: process(pid), token: pid.into(), audit: None };
        self.take(self.ask(user, Want::Login, term)).ok().map(|boards| boards[0])
    }

    fn job(&mut self, user: Uid, count: u32, pid: u32) -> Result<Vec<u32>, Refusal> {
        self.take(self.ask(user, Want::Any(BoardRequest::any(count)), Term::Process(process(pid))))
    }

    fn exit(&mut self, pid: u32) {
        self.step();
        self.ledger.exited(&[process(pid)]);
    }
}
