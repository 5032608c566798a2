//! Random days of logins, jobs and programs. The judge knows only what each program was told.

use std::collections::{BTreeMap, BTreeSet};

use common::Uid;
use ledger::*;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use crate::server::*;
use crate::verbs::*;

const BOARDS: u32 = 4;

#[derive(Debug, Clone)]
enum Step {
    Login(Uid),
    Job(Uid, u32, bool),
    /// A program starts below one of the earlier processes, with these names or with gpulock's own value.
    Cuda(Index, Vec<u32>, bool),
    Exit(Index),
    Pass(u64),
    Crash,
}

fn step() -> impl Strategy<Value = Step> {
    let (user, yes) = (|| select(&[ALICE, BOB, CAROL][..]), any::<bool>);
    let names = prop::collection::vec(0..BOARDS, 1..3);
    prop_oneof![
        3 => user().prop_map(Step::Login),
        3 => (user(), 1..3_u32, yes()).prop_map(|(user, count, yields)| Step::Job(user, count, yields)),
        8 => (any::<Index>(), names, yes()).prop_map(|(parent, names, is_ours)| Step::Cuda(parent, names, is_ours)),
        5 => any::<Index>().prop_map(Step::Exit),
        2 => select(&[5, 700, 4000][..]).prop_map(Step::Pass),
        1 => Just(Step::Crash),
    ]
}

#[derive(Default)]
struct Day {
    /// Each process has its user, and those above it.
    processes: BTreeMap<u32, (Uid, Vec<u32>)>,
    jobs: BTreeSet<u32>,
    /// The living programs have been sent to these boards.
    programs: BTreeMap<u32, Vec<u32>>,
}

impl Day {
    fn end(&mut self, server: &mut Server, pid: u32) {
        let is_in_job = |above: &[u32]| self.jobs.contains(&pid) && above.contains(&pid);
        let ending =
            self.processes.iter().filter(|(it, (_, above))| **it == pid || is_in_job(above));
        for (pid, user) in Vec::from_iter(ending.map(|(pid, (user, _))| (*pid, *user))) {
            _ = (self.processes.remove(&pid), self.programs.remove(&pid));
            server.end(user, pid);
        }
    }

    fn start(&mut self, server: &mut Server, pid: u32, parent: u32, names: &[u32], is_ours: bool) {
        let (user, above) = self.processes[&parent].clone();
        let (above, value) =
            ([vec![parent], above].concat(), Vec::from_iter(names.iter().map(u32::to_string)));
        let first = above[above.len() - 1];
        let is_waiting = server.status().queue.iter().any(|waiter| waiter.pid == first);
        let mut starter = server.starter(user, pid, first, Some(&value.join(",")));
        (starter.shell.ancestors, starter.asked.is_ours) = (above.clone(), is_ours);
        starter.asked.from_login = true;
        if !is_waiting {
            self.processes.insert(pid, (user, above));
            while server.steer(&starter).unwrap().waits {
                server.being_stopped().into_iter().for_each(|pid| self.end(server, pid));
            }
            self.programs.insert(pid, server.boards_of(&starter));
        }
    }

    /// A preemptible job's programs may be on a board that is lent, where its owner's have no memory.
    fn judge(&self, server: &Server, preemptible: &BTreeSet<u32>) {
        let status = server.status();
        for (pid, boards) in &self.programs {
            let (user, above) = &self.processes[pid];
            assert_eq!(BTreeSet::from_iter(boards).len(), boards.len(), "{pid} has a board twice");
            for board in boards.iter().map(|board| &status.boards[*board as usize]) {
                let borrows = above.iter().any(|it| preemptible.contains(it));
                let is_its =
                    board.is_owned_by(*user) || (borrows && board.borrower_uid == Some(*user));
                assert!(is_its, "{pid} is on {}, which is {:?}'s", board.index, board.owner);
            }
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(2015), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_program_is_ever_on_anothers_board_and_all_are_free_at_the_end(
        steps in prop::collection::vec(step(), 1..60),
        share in prop::option::weighted(0.25, Just(4000)),
    ) {
        let shares = SharePolicy { login: Size::of(share), ..SharePolicy::default() };
        let mut server = Server::new(BOARDS, Policy { shares, ..defaults() });
        let (mut day, mut preemptible) = (Day::default(), BTreeSet::new());
        for (pid, step) in (1..).zip(steps) {
            let pids = Vec::from_iter(day.processes.keys().copied());
            match step {
                Step::Login(user) => {
                    _ = (server.login(user, pid), day.processes.insert(pid, (user, Vec::new())))
                }
                Step::Job(user, count, yields) => {
                    server.run_with(user, count, pid, |lock| lock.preemptible = yields).unwrap();
                    _ = (day.processes.insert(pid, (user, Vec::new())), day.jobs.insert(pid));
                    preemptible.extend(yields.then_some(pid));
                }
                Step::Cuda(parent, names, is_ours) if !pids.is_empty() => {
                    day.start(&mut server, pid, *parent.get(&pids), &names, is_ours)
                }
                Step::Exit(which) if !pids.is_empty() => day.end(&mut server, *which.get(&pids)),
                Step::Pass(seconds) => server.pass(seconds),
                Step::Crash => server.crash(),
                Step::Cuda(..) | Step::Exit(_) => {}
            }
            server.serve();
            server.being_stopped().into_iter().for_each(|pid| day.end(&mut server, pid));
            day.judge(&server, &preemptible);
        }
        while let Some((&pid, _)) = day.processes.last_key_value() {
            day.end(&mut server, pid);
        }
        server.pass(10);
        assert_eq!((server.status().free.len(), server.ledger.watched_processes().count()), (4, 0));
    }
}
