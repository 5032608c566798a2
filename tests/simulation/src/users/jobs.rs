//! Jobs of `gpulock run` and `submit`.

use std::time::Duration;

use common::duration;
use common::jobs::{TaskId, Wish};
use common::protocol::{Lock, Selectors, Turn, Until};
use common::size::parse_share;
use ledger::batch::{Candidate, Run};
use ledger::{HoldRequest, Refusal, Request, RequestId, Term, Waiter};

use crate::daemon::{BOOT, id, number};
use crate::judge::Act;
use crate::lab::Lab;
use crate::machine::{Pid, Process, Role, Want, Work};
use crate::scenario::{Upset, one_of};

/// A submitted task has one token for each try, above those of the pids.
const TASK_TOKENS: u64 = 1 << 32;

impl Want {
    pub(super) fn selectors(&self) -> Selectors {
        let boards = self.among.iter().map(u32::to_string).collect();
        Selectors { count: Some(self.count), boards, share: self.share, ..Selectors::default() }
    }

    fn wish(&self) -> Wish {
        let time_ms = self.time.map(|time| time.as_millis() as u64);
        Wish {
            selectors: self.selectors(),
            time_ms,
            preemptible: self.preemptible,
            terms: Default::default(),
        }
    }

    /// Returns what one of the options would ask for that the sentences say would start now.
    fn advised(&self, why: &str, pick: usize) -> Option<Want> {
        let (_, ways) = why.strip_suffix(", you start now.")?.rsplit_once("With ")?;
        let ways = Vec::from_iter(ways.split(", or "));
        let want = self.clone();
        Some(match Vec::from_iter(ways[pick % ways.len()].split(' '))[..] {
            ["--time" | "--for", time, ..] => Want { time: duration::parse(time).ok(), ..want },
            ["--preemptible"] => Want { preemptible: true, ..want },
            ["-n", count] => Want { count: count.parse().ok()?, ..want },
            ["--gpu-memory", size, ..] => Want { share: parse_share(size).ok(), ..want },
            _ => panic!("nobody could follow this: {why}"),
        })
    }
}

impl Lab {
    pub(super) fn want(&mut self) -> Want {
        let (scenario, span) = (&self.scenario, self.scenario.length.as_secs());
        let (boards, rng) = (scenario.boards().end, &mut self.rng);
        let count = if rng.f64() < 0.7 { 1 } else { rng.u32(1..=boards) };
        let listed = if rng.f64() < 0.15 { rng.u32(count..=boards) } else { 0 };
        Want {
            count,
            among: rng.choose_multiple(scenario.boards(), listed as usize),
            share: (rng.f64() < scenario.shares).then(|| one_of(rng, &[2000, 4000, 7000, 12_000])),
            time: (rng.f64() < scenario.timed).then(|| Duration::from_secs(rng.u64(20..=span))),
            preemptible: rng.f64() < scenario.preemptible,
            timeout: (rng.f64() < 0.1).then(|| Duration::from_secs(rng.u64(1..span))),
            no_wait: rng.f64() < 0.1,
        }
    }

    /// One in twenty takes far more than its share.
    fn job(&mut self, user: u32, want: Want) -> Process {
        let is_greedy = self.rng.f64() < 0.05;
        let memory = want.share.map_or(9000, |share| if is_greedy { share + 2500 } else { share });
        let mut work = self.work(memory);
        if let Some(time) = want.time.filter(|_| self.scenario.is_punctual) {
            (work.busy, work.saving) = (time * 2, Duration::ZERO);
        }
        Process { want, ..Process::new(user, Role::Job, work) }
    }

    pub(super) fn run_job(&mut self) {
        let (user, want) = (self.someone(), self.want());
        let login = self.any(|it| it.role == Role::Login && it.user == user).map(|(pid, _)| pid);
        let job = Process { login, ..self.job(user, want) };
        self.ask_and_follow_advice(job);
    }

    /// A `gpulock run` inside a submitted task is a step of it.
    pub(super) fn run_inside_job(&mut self) {
        let runs = |it: &Process| it.task.is_some() && it.began.is_some() && it.killed_at.is_none();
        let Some((task, outer)) = self.any(runs) else { return };
        if self.machine.pids(|it| it.job == Some(task)).len() == 1 {
            let want =
                Want { count: 1, among: Vec::new(), timeout: None, no_wait: false, ..outer.want };
            let step = Process {
                want,
                job: Some(task),
                ..Process::new(outer.user, Role::Step, self.work(10))
            };
            let pid = self.machine.spawn(step);
            self.ask(pid);
        }
    }

    pub(super) fn ask_and_follow_advice(&mut self, process: Process) {
        let pid = self.machine.spawn(process.clone());
        self.leavers.extend((self.rng.f64() < 0.15).then_some(pid));
        let advised = self.ask(pid).and_then(|why| process.want.advised(&why, self.rng.usize(..6)));
        if let Some(want) = advised.filter(|_| self.rng.bool()) {
            self.end(pid);
            self.report_exits();
            self.settle();
            let work = Work { memory: want.share.unwrap_or(process.work.memory), ..process.work };
            let want = Want { timeout: None, ..want };
            let pid = self.machine.spawn(Process { want, work, ..process });
            self.with_judge(|judge, scene| judge.note_advice_followed(pid, scene));
            self.ask(pid);
        }
    }

    /// Asks for a process's boards as the command line does. Returns what it is told if it gets none.
    fn ask(&mut self, pid: Pid) -> Option<String> {
        let Process { user, role, want, job, .. } = self.machine.processes[&pid].clone();
        let (now, millis) = (self.clock().now, |span: Duration| span.as_millis() as u64);
        let (name, until, term) = match (role, want.time) {
            (Role::Lock, Some(time)) => {
                ("lock", Until::Milliseconds(millis(time)), Term::Timed { until: now + time })
            }
            _ => ("job", Until::Job, Term::Process(id(pid))),
        };
        let name = format!("{name}-{pid}");
        let lock = Lock {
            wait: !want.no_wait,
            time_ms: want.time.filter(|_| role != Role::Lock).map(millis),
            preemptible: want.preemptible,
            timeout_ms: want.timeout.map(millis),
            command_line: Some(name.clone()),
            ..Lock::new(want.selectors(), until, pid.into(), &name)
        };
        self.note(|| format!("{user} asks for {name}: {want:?}"));
        if self.daemon.ledger.has_choice_of_board(user) {
            self.check_presence(user, Some(pid));
        }
        self.act = Act::Lock { user };
        let hold = HoldRequest::new(user, term, now).for_program(&name);
        let above = Vec::from_iter(job.filter(|_| role == Role::Step));
        let asked = self.give(|ledger| {
            let mut waiter = ledger.interpret(&lock, hold, Some(id(pid)), &above)?;
            waiter.hold.label = ledger.label(&lock);
            Ok::<_, Refusal>(
                ledger.to_queue(&lock, &waiter).map_or((waiter, false), |it| (it, true)),
            )
        });
        let outcome = asked.and_then(|(waiter, waits)| match waits {
            true => self.enqueue(&waiter, pid),
            false => {
                let (want, hold) = (ledger::Want::Any(waiter.boards.clone()), waiter.hold.clone());
                self.request(&Request { want, hold }).map_err(|it| self.view().advise(it, &waiter))
            }
        });
        let asker = RequestId { user, token: pid.into() };
        let told = match outcome {
            Ok(boards) => {
                self.daemon.grants.extend((!boards.is_empty()).then_some((asker, boards)));
                self.settle();
                let Some(Turn::Waiting { why, .. }) = self.view().waiting(asker) else {
                    return None;
                };
                why
            }
            Err(refusal) => {
                self.end(pid);
                let Refusal::Advised { advice, .. } = refusal else { return None };
                advice
            }
        };
        self.note(|| format!("{name} is told: {told}"));
        Some(told)
    }

    fn enqueue(&mut self, waiter: &Waiter, pid: Pid) -> Result<Vec<u32>, Refusal> {
        self.serve_queue();
        let proposal = self.give(|ledger| ledger.enqueue(waiter))?;
        self.commit(proposal, Some(pid)).ok_or(Refusal::Flood)
    }

    /// Tells the commands their boards. One in fifty has given up just before.
    pub fn deliver_grants(&mut self) {
        for (asker, boards) in std::mem::take(&mut self.daemon.grants) {
            let pid = asker.token as Pid;
            let process = self.machine.processes.get(&pid).filter(|_| asker.token < TASK_TOKENS);
            match process.map(|it| it.role) {
                Some(Role::Job | Role::Step | Role::Lock)
                    if !self.is_calm && self.rng.f64() < 0.02 =>
                {
                    let act = std::mem::replace(&mut self.act, Act::Withdraw { user: asker.user });
                    self.give(|ledger| ledger.withdraw(asker));
                    self.act = act;
                    self.end(pid);
                }
                Some(Role::Job | Role::Step) => self.machine.begin(pid, boards),
                Some(Role::Lock) => self.end(pid),
                _ => {}
            }
        }
    }

    pub fn refuse(&mut self, asker: RequestId, why: &Refusal) {
        self.note(|| format!("{} is refused: {why:?}", asker.token));
        if asker.token < TASK_TOKENS {
            self.end(asker.token as Pid);
        }
    }

    pub(super) fn submit(&mut self) {
        let (user, want) = (self.someone(), Want { timeout: None, no_wait: false, ..self.want() });
        let Ok(wish) = self.daemon.ledger.check_wish(user, &want.wish()) else { return };
        let want = Want { time: wish.time_ms.map(Duration::from_millis), ..want };
        self.note(|| format!("{user} submits {want:?}"));
        let job = self.give(|ledger| ledger.new_job_id());
        for index in 0..one_of(&mut self.rng, &[1, 1, 4]) {
            let task = Some(TaskId { job, index: Some(index) });
            let process = Process { task, ..self.job(user, want.clone()) };
            let pid = self.machine.spawn(process);
            self.leavers.extend((self.rng.f64() < 0.15).then_some(pid));
            self.submitted.entry(job).or_insert(self.machine.now);
        }
        self.dispatch();
    }

    /// Gives the submitted tasks their places, and starts those that have got boards.
    pub(super) fn dispatch(&mut self) {
        let waiting = self.machine.pids(|it| it.task.is_some() && it.began.is_none());
        let ledger = &self.daemon.ledger;
        let is_idle = || ledger.users_with_tasks().is_empty() && ledger.tasks_to_start().is_empty();
        if self.has(Upset::FullDisk) || (waiting.is_empty() && is_idle()) {
            return;
        }
        for user in self.scenario.users.clone() {
            let candidate = |pid: &Pid| {
                let process = Some(&self.machine.processes[pid]).filter(|it| it.user == user)?;
                let (id, wish, name) = (process.task?, process.want.wish(), format!("job-{pid}"));
                Some(Candidate { id, wish, name, since: BOOT + self.submitted[&id.job] })
            };
            let mut next = Vec::from_iter(waiting.iter().filter_map(candidate));
            next.sort_by_key(|it| it.id);
            let mut token = TASK_TOKENS + self.now().as_micros() as u64 * 100;
            let fresh = || {
                token += 1;
                token
            };
            let refused = self.report(|ledger| ledger.line_up(user, &next, fresh));
            assert!(refused.is_empty(), "accepted jobs have become impossible: {refused:?}");
        }
        self.settle();
        for (asker, task) in self.daemon.ledger.tasks_to_start() {
            let Some(pid) = self.machine.waiter(0, Some(task)) else {
                self.act = Act::Withdraw { user: asker.user };
                self.give(|ledger| ledger.withdraw(asker));
                continue;
            };
            self.daemon.watched.insert(pid);
            let started = self.give(|ledger| ledger.start_task(asker, id(pid), id(0)));
            let (_, boards) = started.expect("a task that has boards can start");
            self.machine.begin(pid, boards.iter().map(|it| number(it)).collect());
            self.tokens.insert(pid, asker.token);
        }
    }

    /// A preempted task waits again, for as long a try.
    pub(super) fn end_job(&mut self, pid: Pid, job: Process) {
        let leaves = self.leavers.remove(&pid) && job.began.is_some() && job.killed_at.is_none();
        self.tokens.remove(&pid);
        if leaves {
            let boards = if self.rng.bool() { job.boards.clone() } else { Vec::new() };
            let work = Work { prelude: Duration::ZERO, ..self.work(job.work.memory) };
            let left = self.machine.spawn(Process { role: Role::Script, task: None, work, ..job });
            self.machine.begin(left, boards);
        } else if job.task.is_some() && self.judge.was_preempted(pid) {
            self.machine.spawn(Process { began: None, boards: Vec::new(), killed_at: None, ..job });
        }
    }

    pub(super) fn cancel(&mut self) {
        let Some((pid, job)) = self.any(|it| it.role == Role::Job) else { return };
        self.act = Act::Cancel { pid };
        match (job.task, self.tokens.get(&pid)) {
            (None, _) => self.give(|ledger| {
                let mut jobs = ledger.attached_jobs();
                jobs.retain(|_, asker| asker.token == u64::from(pid));
                ledger.cancel_attached(&jobs, job.user);
            }),
            (Some(task), Some(&token)) => {
                let (process, supervisor) = (id(pid), id(0));
                let run = Run { boot_id: String::new(), token, process, supervisor, seen: None };
                self.give(|it| it.cancel_task(RequestId { user: job.user, token }, task, &run));
            }
            (Some(_), None) => {
                self.end(pid);
                self.dispatch();
            }
        }
    }

    /// This is Ctrl-C, for anything but a login or a submitted task.
    pub(super) fn interrupt(&mut self) {
        if let Some((pid, _)) = self.any(|it| it.role != Role::Login && it.task.is_none()) {
            self.end(pid);
            self.report_exits();
        }
    }

    pub(super) fn suspend(&mut self) {
        let waits = |it: &Process| it.role == Role::Job && it.task.is_none() && it.began.is_none();
        if let Some((pid, job)) = self.any(waits) {
            let suspended_until = Some(self.now() + self.span());
            self.machine.processes.insert(pid, Process { suspended_until, ..job });
            self.with_judge(|judge, scene| judge.note_suspended(pid, scene));
            self.give(|it| it.set_stopped(RequestId { user: job.user, token: pid.into() }, true));
        }
    }

    pub(super) fn resume_waiters(&mut self) {
        let now = self.now();
        for pid in self.machine.pids(|it| it.suspended_until.is_some_and(|until| until <= now)) {
            let job = self.machine.processes.get_mut(&pid).expect("it has just been found");
            job.suspended_until = None;
            let asker = RequestId { user: job.user, token: pid.into() };
            self.judge.note_news();
            self.give(|ledger| ledger.rejoin(asker));
        }
    }

    /// Has the commands that wait come back to a new daemon.
    pub fn rejoin(&mut self) {
        let waits =
            |it: &Process| it.began.is_none() && it.task.is_none() && it.role != Role::Program;
        for pid in self.machine.pids(waits) {
            let Process { user, suspended_until, .. } = self.machine.processes[&pid];
            let asker = RequestId { user, token: pid.into() };
            match suspended_until {
                Some(_) => self.give(|ledger| ledger.set_stopped(asker, true)),
                None if self.give(|ledger| ledger.rejoin(asker)) => {}
                None => self.end(pid),
            }
        }
        self.settle();
    }
}
