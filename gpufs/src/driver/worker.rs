//! The thread that makes every call about one board, so that a board that hangs stops only it.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, Sender};

use common::protocol::Fault;

use super::child::Outbox;
use super::gpu::{Gpu, Library, Result, Xids};
use super::mig::Instances;
use super::sample::{self, Sampler};
use super::settings::Setter;
use super::wire::{Facts, Rejection, Report, SetRequest, Settings};
use crate::clock::Tick;
use crate::ledger::Uuid;

/// For one sample. A board that storms must still be sampled.
const MOST_XIDS: usize = 8;

/// Every job ends with a sample.
pub enum Job {
    /// Dropping the sender tells whoever waits that the sample has been sent.
    Sample {
        _done: Option<Sender<()>>,
    },
    Set(SetRequest),
}

pub struct Worker<'a> {
    library: &'a dyn Library,
    outbox: &'a Outbox,
    index: u32,
    /// By UUID, since which board has this index is not known until it answers.
    settings: BTreeMap<Uuid, Settings>,
    /// `None` until the board answers, and again while it is lost.
    facts: Option<Facts>,
    sampler: Sampler,
    instances: Instances,
    /// `None` for a board that does not report them.
    xids: Option<Xids<'a>>,
}

impl<'a> Worker<'a> {
    pub fn new(
        library: &'a dyn Library,
        outbox: &'a Outbox,
        index: u32,
        settings: BTreeMap<Uuid, Settings>,
    ) -> Self {
        let (facts, sampler, instances, xids) = Default::default();
        Worker { library, outbox, index, settings, facts, sampler, instances, xids }
    }

    pub fn run(mut self, jobs: Receiver<Job>) {
        while let Ok(first) = jobs.recv() {
            // One sample serves all that was asked for before it started.
            let batch: Vec<Job> = [first].into_iter().chain(jobs.try_iter()).collect();
            let outcomes: Vec<Report> = (batch.iter())
                .filter_map(
                    |job| if let Job::Set(request) = job { self.set(request) } else { None },
                )
                .collect();
            self.report_xids();
            // The sample goes first, so that a writer who reads back sees the new value.
            match self.sample() {
                Ok(report) => self.outbox.send(&report),
                Err(code) if code.loses_driver() => self.outbox.fail(code.to_string()),
                Err(code) => {
                    self.facts = None;
                    self.outbox.send(&Report::Lost { index: self.index, why: code.to_string() });
                }
            }
            outcomes.iter().for_each(|outcome| self.outbox.send(outcome));
        }
    }

    fn report_xids(&mut self) {
        let Some(next) = &mut self.xids else { return };
        let xids = std::iter::from_fn(|| next().ok()).take(MOST_XIDS);
        xids.for_each(|xid| self.outbox.send(&Report::Xid { index: self.index, xid }));
    }

    /// A new handle each time: on some boards a change of persistence mode voids the old one.
    fn open(&mut self) -> Result<(Box<dyn Gpu + 'a>, Facts)> {
        let mut gpu = self.library.gpu(self.index)?;
        let uuid = sample::uuid(&*gpu)?;
        if let Some(facts) = self.facts.take().filter(|facts| facts.uuid == uuid) {
            return Ok((gpu, facts));
        }
        let facts = sample::facts(&*gpu)?;
        self.xids = self.library.xids(self.index).ok();
        self.outbox.send(&Report::Identified { index: self.index, facts: facts.clone() });
        let settings = self.settings.entry(uuid.clone()).or_default();
        for Rejection { why, .. } in (Setter { gpu: &mut *gpu, facts: &facts, settings }).restore()
        {
            self.outbox.send(&Report::NotRestored { uuid: uuid.clone(), settings: *settings, why });
        }
        Ok((gpu, facts))
    }

    fn sample(&mut self) -> Result<Report> {
        let (gpu, facts) = self.open()?;
        let facts = self.facts.insert(facts);
        let sample = self.sampler.take(&*gpu, facts)?;
        let instances = self.instances.take(&*gpu, facts, &sample)?;
        Ok(Report::Sampled { uuid: facts.uuid.clone(), sample, instances })
    }

    fn set(&mut self, request: &SetRequest) -> Option<Report> {
        let opened = self.open().map(|(gpu, facts)| (gpu, &*self.facts.insert(facts)));
        if Tick::now() >= request.deadline {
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
