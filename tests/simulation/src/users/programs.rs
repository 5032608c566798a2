//! Programs that start CUDA, and containers.

use common::container::{self, Gpus};
use common::steering::Steer;
use ledger::{
    ContainerRequest, HAND_OVER_TIMEOUT, HoldRequest, RequestId, Shell, Starter, Steering, Term,
};

use crate::daemon::{id, number};
use crate::judge::Act;
use crate::lab::Lab;
use crate::machine::{Process, Role};

/// Beside the others of its share, it takes no more than their contexts' allowance leaves.
const MEMORY: u64 = 20;
const MAX_STEPS: u32 = 100;

impl Lab {
    /// Returns a new process below a login, a running job or a script, or else one of cron's.
    fn child(&mut self, role: Role) -> Process {
        let runs = |it: &Process| {
            matches!(it.role, Role::Login | Role::Job | Role::Script)
                && it.began.is_some()
                && it.killed_at.is_none()
                && (it.job.is_none() || it.role == Role::Job)
        };
        let parent = self.any(runs).filter(|_| self.rng.f64() < 0.85);
        let child = Process::new(self.someone(), role, self.work(MEMORY));
        match parent {
            Some((_, Process { user, login, job, want, .. })) => {
                Process { user, login, job, want, ..child }
            }
            None => child,
        }
    }

    /// Its variable is gpulock's own, or is missing, or names any boards.
    pub(super) fn start_program(&mut self) {
        let program @ Process { user, login, job, .. } = self.child(Role::Program);
        let pid = self.machine.spawn(program);
        let (count, is_ours) = (self.rng.usize(1..=2), self.rng.bool());
        let named = self.rng.choose_multiple(self.scenario.boards(), count);
        let asked = Steer {
            token: pid.into(),
            names: (!is_ours || self.rng.bool())
                .then(|| named.iter().map(u32::to_string).collect()),
            is_ours,
            from_login: login.is_some(),
            wait_ms: if self.rng.f64() < 0.15 { self.span().as_millis() as u64 } else { 0 },
        };
        let ancestors = job.into_iter().chain(login).collect();
        let shell = Shell { user, audit: login, ancestors, terminal: login.map(id) };
        let (jobs, size) = (Vec::from_iter(job.map(id)), self.scenario.policy.shares.login);
        self.note(|| format!("{user} starts program {pid} in {login:?}, {job:?}: {asked:?}"));
        self.steer(Starter { process: id(pid), name: "train".into(), shell, jobs, size, asked });
    }

    /// A program that gets no answer exits, since what the library does then is no rule of the ledger's.
    pub(super) fn steer(&mut self, starter: Starter) {
        let (pid, user) = (starter.process.pid, starter.shell.user);
        if !self.machine.processes.contains_key(&pid) {
            return;
        }
        let deadline = self.clock().now + HAND_OVER_TIMEOUT;
        self.with_judge(|judge, _| judge.note_asker(Some(user)));
        let mut steps = 0..MAX_STEPS;
        let answer = loop {
            assert!(steps.next().is_some(), "program {pid} is never answered");
            self.daemon.watched.insert(pid);
            self.serve_queue();
            match self.give(|ledger| ledger.steer(&starter, deadline)) {
                Ok(Steering::AskAgain) => self.wait_a_moment(),
                Ok(Steering::Grant(proposal)) => {
                    if self.commit(proposal, None).is_none() {
                        break None;
                    }
                }
                Ok(Steering::Done(course)) => break Some(self.view().steered(&starter, &course)),
                Ok(Steering::Untouched) | Err(_) => break None,
            }
        };
        self.with_judge(|judge, _| judge.note_asker(None));
        self.note(|| format!("Program {pid}: {answer:?}"));
        match answer {
            Some(answer) if answer.waits => drop(self.starters.insert(pid, starter)),
            Some(answer) => {
                self.starters.remove(&pid);
                self.machine.begin(pid, answer.uuids.iter().map(|it| number(it)).collect());
            }
            None => {
                self.act = Act::Withdraw { user };
                self.give(|ledger| ledger.withdraw_program(id(pid)));
                self.end(pid);
            }
        }
    }

    /// The container's first process stands in for the proxy too.
    pub(super) fn start_container(&mut self) {
        let process @ Process { user, job, .. } = self.child(Role::Container);
        let pid = self.machine.spawn(Process { login: None, ..process });
        let (name, token) = (pid.to_string(), u64::from(pid));
        let hold = HoldRequest::new(user, Term::Starting { proxy: id(pid) }, self.clock().now);
        let request = ContainerRequest {
            gpus: match self.rng.u32(0..4) {
                0 => Gpus::All,
                1 => Gpus::Count(self.rng.u32(1..=2)),
                2 => Gpus::Preferred(Vec::from_iter(
                    [(); 2].map(|()| self.rng.u32(self.scenario.boards()).to_string()),
                )),
                _ => Gpus::Named(vec![self.rng.u32(self.scenario.boards()).to_string()]),
            },
            hold: HoldRequest {
                token: Some(token),
                size: self.scenario.policy.shares.login,
                ..hold.for_program(&container::shown(&name))
            },
            needs_size: false,
            lineage: Vec::from_iter(job),
        };
        self.note(|| format!("{user} starts container {pid} in {job:?}: {:?}", request.gpus));
        let admitted = self.give(|ledger| ledger.plan_container(&request)).ok().and_then(|plan| {
            plan.lacking.as_ref().map(|lacking| self.request(lacking)).transpose().ok()?;
            let proposal = self.daemon.ledger.propose_container(&plan).ok()?;
            proposal.map_or(Some(()), |it| self.commit(it, Some(pid)).map(drop))
        });
        if admitted.is_some() && self.give(|it| it.start_container(token, id(pid), &name)).is_ok() {
            self.daemon.watched.insert(pid);
            let boards = self.daemon.ledger.container_boards(&request.hold);
            self.machine.begin(pid, boards.iter().map(|it| number(it)).collect());
        } else {
            self.act = Act::Withdraw { user };
            self.give(|ledger| ledger.withdraw(RequestId { user, token }));
            self.end(pid);
        }
    }
}
