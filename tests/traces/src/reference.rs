//! Small models of the policies that ours is set beside. None of them preempts.

use std::collections::BTreeMap;

use crate::play::{Decision, Policy};
use crate::trace::{BOARDS, Job};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rule {
    /// Users take turns, and boards are kept for the job whose turn it is.
    InTurn,
    FirstComeFirstServed,
    /// The first job has a reservation. Others pass it if their limits show that they cannot delay it.
    Easy,
}

pub struct Reference {
    rule: Rule,
    queue: Vec<(usize, Job)>,
    /// The users who wait, in the order of their turns.
    turns: Vec<u32>,
    /// Each running job's latest end, and its count of boards.
    running: BTreeMap<usize, (u64, u32)>,
}

impl Reference {
    pub fn new(rule: Rule) -> Reference {
        Reference { rule, queue: Vec::new(), turns: Vec::new(), running: BTreeMap::new() }
    }

    /// Returns the place of a job that fits on the idle boards and does not delay the first.
    fn backfill(&self, idle: u32, now: u64) -> Option<usize> {
        let needed = self.queue[0].1.count;
        let free_by = |time: u64| {
            idle + self.running.values().filter(|it| it.0 <= time).map(|it| it.1).sum::<u32>()
        };
        let start =
            self.running.values().map(|it| it.0).filter(|end| free_by(*end) >= needed).min()?;
        let spare = free_by(start) - needed;
        self.queue.iter().position(|(_, job)| {
            job.count <= idle && (now + job.limit <= start || job.count <= spare)
        })
    }
}

impl Policy for Reference {
    fn submit(&mut self, id: usize, job: Job) {
        self.queue.push((id, job));
        if !self.turns.contains(&job.user) {
            self.turns.push(job.user);
        }
    }

    fn finish(&mut self, id: usize) {
        self.running.remove(&id);
    }

    fn decide(&mut self, now: u64) -> Option<Decision> {
        let idle = BOARDS - self.running.values().map(|(_, count)| count).sum::<u32>();
        let is_next = |job: &Job| self.rule != Rule::InTurn || job.user == self.turns[0];
        let first = self.queue.iter().position(|(_, job)| is_next(job))?;
        let place = match self.rule {
            _ if self.queue[first].1.count <= idle => first,
            Rule::Easy => self.backfill(idle, now)?,
            Rule::InTurn | Rule::FirstComeFirstServed => return None,
        };
        let (id, job) = self.queue.remove(place);
        self.running.insert(id, (now + job.limit, job.count));
        self.turns.retain(|user| *user != job.user);
        self.turns
            .extend(self.queue.iter().any(|(_, other)| other.user == job.user).then_some(job.user));
        Some(Decision::Start(id))
    }
}
