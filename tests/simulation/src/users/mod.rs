//! What users do, and how their processes come to an end.

mod jobs;
mod locks;
mod programs;

use std::time::Duration;

use common::Uid;
use ledger::{Admission, HAND_OVER_TIMEOUT, HoldRequest, Refusal, Request, RequestId, Term, Want};

use crate::daemon::id;
use crate::judge::Act;
use crate::lab::Lab;
use crate::machine::{Pid, Process, Role, Work};
use crate::scenario::{Step, one_of};

/// Nobody adds to a queue that is this long, or the calm would take most of the time.
const MAX_QUEUE: usize = 16;

impl Lab {
    pub fn take(&mut self, step: Step) {
        let is_crowded = self.machine.pids(|it| it.began.is_none()).len() >= MAX_QUEUE;
        match step {
            Step::Run | Step::RunInside | Step::Submit | Step::Lock if is_crowded => {}
            Step::Login => self.log_in(),
            Step::Type => self.come_back(),
            Step::Script => self.start_script(),
            Step::Program => self.start_program(),
            Step::Run => self.run_job(),
            Step::RunInside => self.run_inside_job(),
            Step::Submit => self.submit(),
            Step::Container => self.start_container(),
            Step::Lock => self.lock(),
            Step::Extend => self.extend(),
            Step::Unlock => self.unlock(),
            Step::Book => self.book(),
            Step::Unbook => self.unbook(),
            Step::Cancel => self.cancel(),
            Step::Interrupt => self.interrupt(),
            Step::Suspend => self.suspend(),
            Step::Upset(_) => unreachable!("no user takes it"),
        }
        self.settle();
    }

    pub fn someone(&mut self) -> Uid {
        one_of(&mut self.rng, &self.scenario.users)
    }

    /// Picks one of the processes that are like this.
    fn any(&mut self, pick: impl Fn(&Process) -> bool) -> Option<(Pid, Process)> {
        let pid = self.rng.choice(self.machine.pids(pick))?;
        Some((pid, self.machine.processes[&pid].clone()))
    }

    fn span(&mut self) -> Duration {
        Duration::from_secs(self.rng.u64(20..=self.scenario.length.as_secs()))
    }

    /// Returns a span this often, and otherwise no time.
    fn span_sometimes(&mut self, chance: f64) -> Duration {
        if self.rng.f64() < chance { self.span() } else { Duration::ZERO }
    }

    fn work(&mut self, memory: u64) -> Work {
        Work {
            prelude: self.span_sometimes(0.3) / 2,
            busy: self.span(),
            idle: self.span_sometimes(0.15) * 3,
            memory,
            saving: Duration::from_secs(one_of(&mut self.rng, &[0, 3, 20, 100])),
        }
    }

    /// Lets a moment pass for a caller that has been told to ask again.
    fn wait_a_moment(&mut self) {
        if !self.daemon.has_effects() {
            self.machine.now += Duration::from_millis(400);
            self.tick_daemon();
        }
        self.settle();
    }

    /// Asks as a caller that does not queue.
    fn request(&mut self, request: &Request) -> Result<Vec<u32>, Refusal> {
        let deadline = self.clock().now + HAND_OVER_TIMEOUT;
        self.with_judge(|judge, _| judge.note_asker(Some(request.hold.user)));
        let outcome = loop {
            self.serve_queue();
            match self.give(|ledger| ledger.request(request, deadline)) {
                Ok(Admission::AskAgain) => self.wait_a_moment(),
                Ok(Admission::Accepted(proposal)) => {
                    let holder = request.hold.term.process().map(|it| it.pid);
                    break self.commit(proposal, holder).ok_or(Refusal::Flood);
                }
                Err(refusal) => break Err(refusal),
            }
        };
        self.note(|| format!("{:?} of {:?}: {outcome:?}", request.want, request.hold.program));
        self.with_judge(|judge, _| judge.note_asker(None));
        outcome
    }

    fn log_in(&mut self) {
        let work =
            Work { busy: self.span_sometimes(0.7), idle: self.span() * 3, ..Work::default() };
        let user = self.someone();
        let pid = self.machine.spawn(Process::new(user, Role::Login, work));
        self.machine.begin(pid, Vec::new());
        let term = Term::Login { process: id(pid), token: pid.into(), audit: Some(pid) };
        let hold =
            HoldRequest::new(user, term, self.clock().now).for_program(&format!("login-{pid}"));
        let hold = HoldRequest { size: self.scenario.policy.shares.login, ..hold };
        if self.request(&Request { want: Want::Login, hold: hold.clone() }).is_err() {
            let proposal = self.daemon.ledger.propose_boardless(&hold);
            proposal.map(|proposal| self.commit(proposal, Some(pid)));
        }
        let welcome = self.view().welcome(RequestId { user, token: pid.into() });
        self.note(|| format!("{welcome:?}"));
    }

    fn come_back(&mut self) {
        let (now, busy) = (self.now(), self.span());
        if let Some((pid, login)) = self.any(|it| it.role == Role::Login) {
            let work = Work { busy, ..login.work };
            self.machine.processes.insert(pid, Process { began: Some(now), work, ..login });
        }
    }

    /// The script may well outlive its login.
    fn start_script(&mut self) {
        if let Some((login, shell)) = self.any(|it| it.role == Role::Login) {
            let script = Process::new(shell.user, Role::Script, self.work(0));
            let pid = self.machine.spawn(Process { login: Some(login), ..script });
            self.machine.begin(pid, Vec::new());
        }
    }

    pub fn end_processes(&mut self) {
        let (now, is_calm) = (self.now(), self.is_calm);
        let is_due = |it: &Process| {
            it.exits_at().is_some_and(|at| at <= now) && !(is_calm && it.role == Role::Login)
        };
        self.machine.pids(is_due).into_iter().for_each(|pid| self.end(pid));
    }

    fn end(&mut self, pid: Pid) {
        let Some(process) = self.machine.processes.remove(&pid) else { return };
        self.note(|| format!("{:?} {pid} exits.", process.role));
        self.starters.remove(&pid);
        if process.killed_at.is_none() {
            self.judge.note_news();
        }
        match process.role {
            // Half of all logins are closed, and the rest just die.
            Role::Login if self.daemon.is_up && self.rng.bool() => {
                self.give(|it| it.logout(RequestId { user: process.user, token: pid.into() }));
            }
            Role::Job => self.end_job(pid, process),
            _ => {}
        }
    }

    /// Has each client that waits do what it does by itself.
    pub fn go_on(&mut self) {
        // Whoever has lost a board to an administrator or a limit is told, and does not start work there.
        for (user, board) in self.judge.take_warnings() {
            let now = self.now();
            let is_headed_there = |it: &Process| {
                it.user == user && it.boards.contains(&board) && !it.is_on(board, now)
            };
            self.machine.pids(is_headed_there).into_iter().for_each(|pid| self.end(pid));
        }
        self.report_exits();
        self.resume_waiters();
        self.dispatch();
        for starter in Vec::from_iter(self.starters.values().cloned()) {
            self.steer(starter);
        }
        self.act = Act::None;
        self.settle();
    }
}
