//! The backlog beside the ledger, driven as the daemon drives them.

use std::collections::BTreeMap;

use common::Uid;
use common::jobs::{Dependency, Exit, JobId, JobState, Selection, Submission, TaskId};
use common::slurm::SlurmJob;
use common::status::HoldKind;
use ledger::batch::{Backlog, Batch, Record, Run, Submitter, Task};
use ledger::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::server::*;
use crate::verbs::*;

struct Lab {
    server: Server,
    backlog: Backlog,
    /// This is what a crash would leave of the jobs.
    disk: BTreeMap<JobId, (Record, BTreeMap<u32, Task>)>,
    started: Vec<TaskId>,
    ended: Vec<JobId>,
    last_token: u64,
    /// Slurm has one more board, the last, and runs this on it.
    slurm: Option<SlurmJob>,
}

impl Lab {
    fn new(boards: u32) -> Lab {
        let (backlog, disk, started, ended, slurm) = Default::default();
        let policy = Policy { slurm: vec![BoardName::Uuid(uuid(boards))], ..defaults() };
        let server = Server::new(boards + 1, policy);
        Lab { server, backlog, disk, started, ended, last_token: 1000, slurm }
    }

    fn stored(&self, id: JobId) -> Batch {
        let (record, tasks) = self.disk[&id].clone();
        Batch::new(record, tasks)
    }

    fn submit(&mut self, uid: Uid, asked: Submission) {
        let (id, since) = (self.server.command(Ledger::new_job_id), self.server.clock.wall);
        let needed = Vec::from_iter(asked.after.iter().map(|it| it.on.job));
        let by = Submitter { uid, ..Submitter::default() };
        self.disk
            .insert(id, (Record { id, by, since, asked, ..Record::default() }, BTreeMap::new()));
        needed.into_iter().chain([id]).for_each(|id| self.backlog.bring_in(self.stored(id), since));
        self.dispatch();
    }

    /// Stores the changes, and starts all that can start. A task's pid is its token.
    fn dispatch(&mut self) {
        loop {
            for (batch, indexes) in self.backlog.unsaved() {
                let tasks =
                    indexes.iter().map(|index| (*index, batch.task(*index).unwrap().clone()));
                self.disk.get_mut(&batch.record.id).unwrap().1.extend(tasks);
            }
            for ending in self.backlog.saved() {
                self.ended.push(ending.job);
                self.server.command(|ledger| ledger.announce_ending(ending));
            }
            for (id, task, state) in self.backlog.running().filter(|(.., it)| it.stop.is_some()) {
                let run = state.run.as_ref().unwrap();
                self.server.command(|ledger| ledger.cancel_task(id, task, run));
                assert!(self.server.being_stopped().contains(&run.process.pid));
            }
            self.server.command(|it| it.set_slurm_jobs(Vec::from_iter(self.slurm.clone())));
            let next = self.backlog.candidates(self.server.ledger.places_for_tasks());
            for user in [ALICE, BOB, CAROL] {
                let mut token = || {
                    self.last_token += 1;
                    self.last_token
                };
                let tasks = next.get(&user).map_or(&[][..], Vec::as_slice);
                assert!(
                    self.server
                        .command(|ledger| ledger.line_up(user, tasks, &mut token))
                        .is_empty()
                );
            }
            self.server.pass(1);
            let granted = self.server.ledger.tasks_to_start();
            if granted.is_empty() {
                return;
            }
            for (id, task) in granted {
                assert!(self.backlog.may_start(id.user, task), "{task} has boards");
                let run =
                    Run { token: id.token, process: process(id.token as u32), ..Run::default() };
                self.server.command(|it| it.start_task(id, run.process, run.supervisor)).unwrap();
                assert!(
                    self.server
                        .command(|it| it.start_task(id, process(1), run.supervisor))
                        .is_err()
                );
                self.backlog.start(task, &run, &[], self.server.clock.wall);
                self.started.push(task);
            }
        }
    }

    /// Ends one of the running tasks, and returns whether there was one.
    fn end(&mut self, which: usize, code: u8) -> bool {
        let running = Vec::from_iter(self.backlog.running().map(|(id, ..)| id));
        let Some(id) = running.get(which % running.len().max(1)) else { return false };
        self.server.finish(id.user, id.token as u32);
        self.server.command(|ledger| ledger.job_stopped(*id));
        self.backlog.end(*id, Some(Exit { code, ..Exit::default() }), self.server.clock.wall);
        self.dispatch();
        true
    }

    fn crash(&mut self) {
        self.server.crash();
        self.server.ledger.skip_job_ids(self.disk.len() as u64);
        self.backlog = Backlog::default();
        for batch in Vec::from_iter(
            self.disk.keys().map(|id| self.stored(*id)).filter(|it| it.unfinished() > 0),
        ) {
            self.backlog.bring_in(batch, self.server.clock.wall);
        }
        self.dispatch();
    }

    fn order(&self) -> String {
        self.started.iter().map(TaskId::to_string).collect::<Vec<_>>().join(" ")
    }
}

fn array(range: &str) -> Submission {
    Submission { array: range.parse().ok(), ..Submission::default() }
}

#[test]
fn tasks_start_in_the_order_of_their_ids_however_the_wall_clock_is_set() {
    let mut lab = Lab::new(1);
    lab.submit(ALICE, array("1-5"));
    lab.server.clock.wall -= seconds(3600);
    lab.submit(ALICE, array("1-2"));
    while lab.end(0, 0) {
        lab.server.clock.wall += seconds(1000);
    }
    assert_eq!(lab.order(), "1.1 1.2 1.3 1.4 1.5 2.1 2.2");
}

#[test]
fn an_array_that_is_days_old_does_not_go_before_a_colleague_who_has_less() {
    let mut lab = Lab::new(2);
    lab.submit(ALICE, array("1-9%2"));
    lab.server.move_clock(seconds(4 * 86_400));
    lab.submit(BOB, array("1-3"));
    let alices = lab.backlog.running().position(|(id, ..)| id.user == ALICE).unwrap();
    lab.end(alices, 0);
    assert_eq!(lab.order(), "1.1 1.2 2.1");
}

#[test]
fn tasks_that_name_their_users_own_board_take_turns_on_it() {
    let (mut lab, mut asked) = (Lab::new(2), array("1-3"));
    lab.server.lock(ALICE, 1, None).unwrap();
    asked.wish.selectors.boards = vec!["1".into()];
    lab.submit(ALICE, asked);
    assert_eq!(lab.order(), "1.1");
    lab.end(0, 0);
    assert_eq!(lab.order(), "1.1 1.2");
}

/// Returns a lab in which alice's one task has been granted both boards, and has no process yet.
fn with_a_task_about_to_start() -> Lab {
    let (mut lab, mut asked) = (Lab::new(2), Submission::default());
    asked.wish.selectors.count = Some(2);
    let (by, since) = (Submitter { uid: ALICE, ..Submitter::default() }, lab.server.clock.wall);
    lab.backlog.bring_in(
        Batch::new(Record { id: 1, by, since, asked, ..Record::default() }, BTreeMap::new()),
        since,
    );
    let next = lab.backlog.candidates(1);
    lab.server.command(|ledger| ledger.line_up(ALICE, &next[&ALICE], || 1));
    lab.server.pass(1);
    assert_eq!(lab.server.ledger.tasks_to_start().len(), 1);
    lab
}

#[test]
fn a_task_that_is_about_to_start_keeps_its_users_other_jobs_off_its_boards() {
    let Lab { mut server, .. } = with_a_task_about_to_start();
    let hold = HoldRequest::new(ALICE, Term::Process(process(7)), server.clock.now);
    assert_eq!(
        server.request(Want::Board(uuid(0)), hold),
        Err(Refusal::Doubled { board: 0.into(), kind: HoldKind::Process, pid: None })
    );
    let named = server.run_with(ALICE, 1, 8, |lock| lock.selectors.boards = vec!["1".into()]);
    assert_eq!((named, server.queue().len()), (Ok(vec![]), 1));
}

#[test]
fn a_release_takes_no_board_from_a_task_that_is_about_to_start() {
    let Lab { mut server, .. } = with_a_task_about_to_start();
    let by = Releaser { user: ALICE, is_root: false, process: None, terminal: None };
    assert_eq!(
        server.command(|ledger| ledger.release(&uuid(0), by, Scope::Usual)),
        Err(Refusal::JobRunning {
            board: 0.into(),
            pid: None,
            job: Some(TaskId { job: 1, index: None })
        })
    );
    let id = RequestId { user: ALICE, token: 1 };
    let (_, boards) =
        server.command(|ledger| ledger.start_task(id, process(7), process(6))).unwrap();
    assert_eq!(boards, [uuid(0), uuid(1)]);
}

#[derive(Debug, Clone)]
enum Step {
    Submit {
        user: Uid,
        tasks: u32,
        at_once: u32,
        count: u32,
        retries: u32,
        after: Option<(u64, bool)>,
    },
    End(usize, u8),
    Cancel(u64, u32),
    Slurm(Option<Uid>),
    Crash,
}

fn step() -> impl Strategy<Value = Step> {
    let job =
        (ALICE..=CAROL, 1..12_u32, 1..5_u32, 1..=3_u32, 0..2_u32, any::<Option<(u64, bool)>>());
    prop_oneof![
        3 => job.prop_map(|(user, tasks, at_once, count, retries, after)| Step::Submit { user, tasks, at_once, count, retries, after }),
        8 => (0..3_usize, prop_oneof![4 => Just(0), 1 => Just(1)]).prop_map(|(which, code)| Step::End(which, code)),
        1 => (any::<u64>(), 1..12_u32).prop_map(|(job, from)| Step::Cancel(job, from)),
        1 => prop::option::of(ALICE..=CAROL).prop_map(Step::Slurm),
        1 => Just(Step::Crash),
    ]
}

impl Lab {
    fn take(&mut self, step: Step) {
        let jobs = self.disk.len() as u64;
        let earlier = |number: u64| Some(Selection::whole(number.checked_rem(jobs)? + 1));
        match step {
            Step::Submit { user, tasks, at_once, count, retries, after } => {
                let after = after.and_then(|(job, needs_success)| {
                    Some(Dependency { on: earlier(job)?, needs_success, needs_failure: false })
                });
                let mut asked = Submission {
                    retries,
                    after: Vec::from_iter(after),
                    ..array(&format!("1-{tasks}%{at_once}"))
                };
                asked.wish.selectors.count = Some(count);
                self.submit(user, asked);
            }
            Step::End(which, code) => drop(self.end(which, code)),
            Step::Cancel(job, from) => {
                let selection =
                    earlier(job).map(|whole| Selection { range: Some((from, 99)), ..whole });
                let _ = selection.map(|it| self.backlog.cancel(it, 0, self.server.clock.wall));
                self.dispatch();
            }
            Step::Slurm(user) => {
                let last = self.slurm.take();
                self.dispatch();
                last.into_iter().for_each(|job| self.server.find_nothing_left(job.user));
                self.slurm =
                    user.map(|user| SlurmJob { id: 70, user, numbers: vec![0], by_bus: false });
                self.dispatch();
            }
            Step::Crash => self.crash(),
        }
    }

    fn check(&self) {
        let slurms = self.server.status().boards.pop().unwrap();
        assert_eq!(slurms.owner_uid, self.slurm.as_ref().map(|job| job.user));
        for (id, (record, tasks)) in &self.disk {
            let (asked, counts) = (&record.asked, self.stored(*id).overview(0..=99).counts);
            assert!(
                counts.get(&JobState::Running).copied() <= asked.array.as_ref().unwrap().at_once
            );
            for (index, task) in tasks {
                let starts =
                    self.started.iter().filter(|it| **it == record.task_id(*index)).count();
                assert!(starts == task.tries as usize && task.tries <= 1 + asked.retries);
            }
            for Dependency { on, needs_success, .. } in
                asked.after.iter().filter(|_| tasks.values().any(|it| it.tries > 0))
            {
                let states = self.stored(on.job).overview(0..=99).counts.into_keys();
                states.for_each(|it| {
                    assert!(it == JobState::Done || (it.is_finished() && !needs_success))
                });
            }
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(2015), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_task_ends_within_its_jobs_terms_and_no_try_starts_twice(steps in prop::collection::vec(step(), 1..60)) {
        let mut lab = Lab::new(3);
        for step in steps {
            lab.take(step);
            lab.check();
        }
        while lab.end(0, 0) {}
        lab.check();
        assert!(lab.backlog.is_empty() && lab.disk.keys().all(|id| lab.stored(*id).unfinished() == 0));
        lab.ended.sort();
        assert!(lab.ended.iter().eq(lab.disk.keys()), "each job is announced once: {:?}", lab.ended);
        assert_eq!((lab.server.status().free.len(), lab.backlog.totals().waiting), (3, 0));
    }
}
