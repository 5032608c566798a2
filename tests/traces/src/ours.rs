//! The ledger itself, with the default configuration, as a policy.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use common::jobs::{JobId, TaskId};
use common::protocol::{Lock, Selectors, Until};
use ledger::*;

use crate::play::{Decision, Policy};
use crate::trace::{BOARDS, Job, WHOLE};

/// Each board has this many MiB, none of which the driver reserves.
const MEMORY: u64 = 80_000;

/// What the jobs say of themselves.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Gives {
    Nothing,
    Time,
    /// They give `--time`, and those that the trace marks are preemptible.
    TimeAndConsent,
}

pub struct Ours {
    ledger: Ledger,
    clock: Clock,
    gives: Gives,
    shares: bool,
    /// A job is a new process each time that it is submitted. The pid is also the request's token.
    ids: Vec<usize>,
    pids: BTreeMap<usize, u32>,
    arrivals: BTreeMap<usize, Tick>,
    decided: VecDeque<Decision>,
}

fn process(pid: u32) -> ProcessId {
    ProcessId { pid, start: 0 }
}

impl Ours {
    pub fn new(gives: Gives) -> Ours {
        let (policy, clock) = (ledger::Policy::default(), Clock::default());
        let mut ledger = Ledger::restore(policy, Snapshot::default(), clock);
        ledger.driver_started(None, BOARDS);
        for board in 0..BOARDS {
            ledger.identify(
                board.into(),
                Facts { uuid: board.to_string(), memory_total: Some(MEMORY), ..Facts::default() },
            );
        }
        let (ids, pids, arrivals, decided) = Default::default();
        Ours { ledger, clock, gives, shares: false, ids, pids, arrivals, decided }
    }

    pub fn with_shares(gives: Gives) -> Ours {
        Ours { shares: true, ..Ours::new(gives) }
    }

    /// Returns the starts in a forecast, and the time that it takes: for the copy, and in all.
    pub fn time_forecast(&self) -> (usize, Duration, Duration) {
        let began = Instant::now();
        let (rehearsal, copied) = (self.ledger.rehearse(false), began.elapsed());
        (rehearsal.map_or(0, |it| it.run().starts()), copied, began.elapsed())
    }

    /// Takes a nanosecond, so that all that happens in one second keeps its order.
    fn sample_all(&mut self) {
        self.clock.now = self.clock.now + Duration::from_nanos(1);
        self.ledger.advance(self.clock);
        for board in 0..BOARDS {
            let sample = Sample {
                started: self.clock.now,
                processes: Some(Vec::new()),
                ..Sample::default()
            };
            self.ledger.sampled(&board.to_string(), sample, Vec::new());
        }
    }

    fn commit(&mut self, proposal: Proposal) {
        let token =
            proposal.request_id().filter(|_| !proposal.boards().is_empty()).map(|id| id.token);
        self.decided.extend(token.map(|token| Decision::Start(self.ids[token as usize])));
        self.ledger.commit(proposal);
    }

    fn serve(&mut self) {
        while let Some(proposal) = self.ledger.next_turn() {
            self.commit(proposal);
        }
        for effect in self.ledger.take_effects() {
            if let Effect::Announce(Announcement {
                event: Event::JobStopping { pid, why, .. },
                ..
            }) = effect
            {
                assert_eq!(why, StopReason::Preempted, "no job outlasts its limit");
                self.decided.push_back(Decision::Preempt(self.ids[pid as usize]));
            }
        }
    }
}

impl Policy for Ours {
    fn advance(&mut self, now: u64) {
        self.clock.now = Tick::default() + Duration::from_secs(now);
    }

    fn submit(&mut self, id: usize, job: Job) {
        self.sample_all();
        self.serve();
        let pid = self.ids.len() as u32;
        self.ids.push(id);
        self.pids.insert(id, pid);
        // A job's part of a board includes its context, so two halves fit on one.
        let part = (MEMORY * u64::from(job.thousandths) / u64::from(WHOLE)).saturating_sub(CONTEXT);
        let share = Some(part.max(1)).filter(|_| self.shares && job.thousandths < WHOLE);
        let selectors = Selectors { count: Some(job.count), share, ..Selectors::default() };
        let lock = Lock {
            wait: true,
            time_ms: (self.gives != Gives::Nothing).then_some(job.limit * 1000 + 1),
            preemptible: self.gives == Gives::TimeAndConsent && job.preemptible,
            ..Lock::new(selectors, Until::Job, pid.into(), "job")
        };
        // A preempted task of `gpulock submit` keeps its id and its time of arrival.
        let arrived = *self.arrivals.entry(id).or_insert(self.clock.now);
        let task = TaskId { job: id as JobId + 1, index: None };
        let label = JobLabel::new(task, Some("job".into()), Default::default());
        let hold = HoldRequest::new(job.user, Term::Process(process(pid)), arrived);
        let hold = HoldRequest { label: Some(label), ..hold };
        let waiter =
            self.ledger.interpret(&lock, hold, Some(process(pid)), &[]).expect("it can be met");
        let proposal = self.ledger.enqueue(&waiter).expect("it can wait");
        self.commit(proposal);
    }

    fn finish(&mut self, id: usize) {
        let pid = self.pids[&id];
        self.ledger.advance(self.clock);
        self.ledger.exited(&[process(pid)]);
        let its = self.ledger.jobs().find(|(_, job)| job.process == process(pid));
        match its.map(|(id, job)| (id, job.stopping)) {
            Some((id, Some(_))) => self.ledger.job_stopped(id),
            Some((id, None)) => self.ledger.job_surveyed(id, Default::default()),
            None => {}
        }
    }

    fn decide(&mut self, _now: u64) -> Option<Decision> {
        if self.decided.is_empty() {
            self.sample_all();
            self.serve();
        }
        self.decided.pop_front()
    }

    fn shares(&self) -> bool {
        self.shares
    }

    fn next_review(&self) -> Option<u64> {
        self.ledger.next_scheduled().map(|due| due.since(Tick::default()).as_secs() + 1)
    }
}
