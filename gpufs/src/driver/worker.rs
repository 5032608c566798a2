//! The thread that makes every call about one board, so that a board that hangs stops only it.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use common::protocol::Fault;
use ledger::Tick;
use ledger::{Facts, Settings};
use ledger::{LOST_AFTER, Uuid};

use super::gpu::{Code, Gpu, Library, Result, Xids};
use super::limits;
use super::mig::Instances;
use super::outbox::Outbox;
use super::sample::{self, Sampler};
use super::settings::Setter;
use super::wire::{Limit, Rejection, Report, SetRequest};
use crate::host::clock;

/// The longest time between two full samples.
const FULL_PERIOD: Duration = Duration::from_secs(10);

/// Every job ends with a sample, and the second and third kinds with a full one.
pub enum Job {
    /// Dropping the sender tells whoever waits that the sample has been sent.
    Poll {
        _done: Sender<()>,
    },
    Sample,
    Set(SetRequest),
    Limit(Limit),
}

pub struct Worker<'a> {
    library: &'a dyn Library,
    /// The event set for Xids, or `None` where the driver has no events.
    xids: Option<&'a dyn Xids>,
    outbox: &'a Outbox,
    index: u32,
    /// The settings of all boards by UUID, since which board has this index is not known until it
    /// answers.
    settings: BTreeMap<Uuid, Settings>,
    /// The facts are `None` until the board answers, and again while it is lost.
    facts: Option<Facts>,
    /// The handle of the last full sample, and its time. It is `None` after a failure.
    opened: Option<(Box<dyn Gpu + 'a>, Tick)>,
    answered_at: Tick,
    sampler: Sampler,
    instances: Instances,
}

impl<'a> Worker<'a> {
    pub fn new(
        library: &'a dyn Library,
        xids: Option<&'a dyn Xids>,
        outbox: &'a Outbox,
        index: u32,
        settings: BTreeMap<Uuid, Settings>,
    ) -> Self {
        let (facts, opened, sampler, instances) = Default::default();
        let answered_at = clock::now();
        Worker {
            library,
            xids,
            outbox,
            index,
            settings,
            facts,
            opened,
            answered_at,
            sampler,
            instances,
        }
    }

    pub fn run(mut self, jobs: Receiver<Job>) {
        while let Ok(first) = jobs.recv() {
            // One sample serves all that was asked for before it started.
            let batch: Vec<Job> = [first].into_iter().chain(jobs.try_iter()).collect();
            let carry_out = |job: &Job| match job {
                Job::Set(request) => self.set(request),
                Job::Limit(limit) => self.limit(limit),
                Job::Poll { .. } | Job::Sample => None,
            };
            let outcomes: Vec<Report> = batch.iter().filter_map(carry_out).collect();
            if batch.iter().any(|job| matches!(job, Job::Sample | Job::Set(_))) {
                self.opened = None;
            }
            // The sample goes first, so that a writer who reads back sees the new value.
            let report = self.sample().unwrap_or_else(|code| self.failure(code));
            self.outbox.send(&report);
            outcomes.iter().for_each(|outcome| self.outbox.send(outcome));
        }
    }

    fn failure(&mut self, code: Code) -> Report {
        let (index, why) = (self.index, code.into());
        if code.loses_driver() {
            self.outbox.fail(why);
        }
        if code.loses_board() || clock::now() >= self.answered_at + LOST_AFTER {
            self.facts = None;
            return Report::Lost { index, why };
        }
        Report::Unanswered { index, why }
    }

    /// Opens the board, with a new handle each time: on some boards a change of persistence mode
    /// voids the old one.
    fn open(&mut self) -> Result<(Box<dyn Gpu + 'a>, Facts)> {
        let mut gpu = self.library.gpu(self.index)?;
        let uuid = sample::uuid(&*gpu)?;
        if let Some(facts) = self.facts.take().filter(|facts| facts.uuid == uuid) {
            return Ok((gpu, facts));
        }
        let facts = sample::facts(&*gpu)?;
        self.xids.map(|xids| super::readings::lasting(xids.watch(self.index))).transpose()?;
        self.outbox.send(&Report::Identified { index: self.index, facts: facts.clone() });
        let settings = self.settings.entry(uuid.clone()).or_default();
        for Rejection { why, .. } in (Setter { gpu: &mut *gpu, facts: &facts, settings }).restore()
        {
            self.outbox.send(&Report::NotRestored { uuid: uuid.clone(), settings: *settings, why });
        }
        Ok((gpu, facts))
    }

    fn sample(&mut self) -> Result<Report> {
        let now = clock::now();
        let recent = self.opened.take().filter(|(_, at)| now < *at + FULL_PERIOD);
        let full = recent.is_none();
        let (opened, facts) = match recent.zip(self.facts.as_ref()) {
            Some(known) => known,
            None => self.open().map(|(gpu, facts)| ((gpu, now), &*self.facts.insert(facts)))?,
        };
        let sample = self.sampler.take(&*opened.0, facts, full)?;
        let instances = self.instances.take(&*opened.0, facts, &sample, full)?;
        (self.opened, self.answered_at) = (Some(opened), now);
        Ok(Report::Sampled { uuid: facts.uuid.clone(), sample, instances })
    }

    /// A board that does not answer gets no limit now, and the daemon asks again.
    fn limit(&self, limit: &Limit) -> Option<Report> {
        let is_it = self.facts.as_ref().is_some_and(|facts| facts.uuid == limit.uuid);
        let (gpu, _) = self.opened.as_ref().filter(|_| is_it)?;
        Some(Report::Limited(limit.clone(), limits::apply(&**gpu, limit)))
    }

    fn set(&mut self, request: &SetRequest) -> Option<Report> {
        let opened = self.open().map(|(gpu, facts)| (gpu, &*self.facts.insert(facts)));
        if clock::now() >= request.deadline {
            return None;
        }
        let settings = self.settings.entry(request.uuid.clone()).or_default();
        let lost = |why: String| Err(Rejection { fault: Fault::Lost, why });
        let outcome = match opened {
            Ok((mut gpu, facts)) if facts.uuid == request.uuid => {
                Setter { gpu: &mut *gpu, facts, settings }.apply(request.change)
            }
            Ok(_) => lost("another board has taken its index".into()),
            Err(code) => lost(code.to_string()),
        };
        let SetRequest { id, change, .. } = *request;
        Some(Report::Set { id, uuid: request.uuid.clone(), change, settings: *settings, outcome })
    }
}
