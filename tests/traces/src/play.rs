//! Playing a run in simulated time, and measuring it. The policies differ only in whom they start.

use std::collections::{BTreeMap, BTreeSet};

use crate::trace::{BOARDS, Job, WHOLE};

/// A job is known by its position in its run.
pub trait Policy {
    /// Moves the time on. This comes before the other calls for that moment.
    fn advance(&mut self, _now: u64) {}
    fn submit(&mut self, id: usize, job: Job);
    fn finish(&mut self, id: usize);
    fn decide(&mut self, now: u64) -> Option<Decision>;
    /// Returns whether a job that needs part of a board gets only that.
    fn shares(&self) -> bool {
        false
    }
    /// Returns when the policy wants to decide again, even if no job comes or ends.
    fn next_review(&self) -> Option<u64> {
        None
    }
}

pub enum Decision {
    Start(usize),
    /// The job exits at once, and is submitted again for what is left of it.
    Preempt(usize),
}

/// The times are in thousandths of board-seconds.
#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    pub time: u64,
    pub used: u64,
    /// Boards stood idle for this long while some waiter would have fitted on them.
    pub wasted: u64,
    /// Each job that has finished, with all the seconds that it has spent in the queue.
    pub waits: Vec<(u32, bool, u64)>,
    pub unfinished: usize,
}

impl Outcome {
    pub fn add(mut self, other: Outcome) -> Outcome {
        self.waits.extend(other.waits);
        let (time, used) = (self.time + other.time, self.used + other.used);
        Outcome {
            time,
            used,
            wasted: self.wasted + other.wasted,
            unfinished: self.unfinished + other.unfinished,
            ..self
        }
    }
}

pub fn play(jobs: &[Job], policy: &mut dyn Policy) -> Outcome {
    let (mut now, mut arrived, mut outcome) = (jobs[0].arrival, 0, Outcome::default());
    let (mut waiting, mut ends) = (BTreeSet::new(), BTreeMap::<usize, u64>::new());
    let mut left: Vec<u64> = jobs.iter().map(|job| job.length).collect();
    loop {
        policy.advance(now);
        let over: BTreeMap<usize, u64>;
        (over, ends) = ends.iter().partition(|(_, end)| **end == now);
        for id in over.into_keys() {
            let job = jobs[id];
            outcome.waits.push((job.count, job.preemptible, now - job.arrival - job.length));
            policy.finish(id);
        }
        while jobs.get(arrived).is_some_and(|job| job.arrival == now) {
            waiting.insert(arrived);
            policy.submit(arrived, jobs[arrived]);
            arrived += 1;
        }
        while let Some(decision) = policy.decide(now) {
            match decision {
                Decision::Start(id) => {
                    assert!(waiting.remove(&id) && ends.insert(id, now + left[id]).is_none())
                }
                Decision::Preempt(id) => {
                    assert!(jobs[id].preemptible && waiting.insert(id));
                    left[id] = ends.remove(&id).expect("it runs") - now;
                    policy.finish(id);
                    policy.submit(id, jobs[id]);
                }
            }
        }

        let size = |id: &usize| {
            jobs[*id].count * if policy.shares() { jobs[*id].thousandths } else { WHOLE }
        };
        let busy: u32 = ends.keys().map(size).sum();
        let idle = (BOARDS * WHOLE).checked_sub(busy).expect("the jobs fit on the boards");
        let review = policy.next_review().filter(|_| !waiting.is_empty());
        let Some(next) = ends
            .values()
            .copied()
            .chain(jobs.get(arrived).map(|it| it.arrival))
            .chain(review)
            .min()
        else {
            return Outcome { unfinished: waiting.len(), ..outcome };
        };
        let would_fit = waiting.iter().any(|id| size(id) <= idle);
        outcome.time += u64::from(BOARDS * WHOLE) * (next - now);
        outcome.used += u64::from(busy) * (next - now);
        outcome.wasted += u64::from(if would_fit { idle } else { 0 }) * (next - now);
        now = next;
    }
}
