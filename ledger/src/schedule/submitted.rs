//! Submitted jobs in the queue.
//!
//! Only each user's next few tasks have a place, so that a backlog of any length costs a decision no
//! more than a short one. A task that is granted boards holds them with no process, until one starts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use common::Uid;
use common::jobs::{JobId, TaskId, Terms, Wish};
use common::protocol::{Lock, Until};

use crate::batch::Candidate;
use crate::ledger::Ledger;
use crate::model::*;

fn lock_for(wish: &Wish) -> Lock {
    let Wish { selectors, time_ms, preemptible, terms } = wish.clone();
    Lock { time_ms, preemptible, terms, ..Lock::new(selectors, Until::Job, 0, "") }
}

impl Ledger {
    /// Returns the id for a new job, of either kind.
    pub fn new_job_id(&mut self) -> JobId {
        self.last_job += 1;
        self.last_job
    }

    /// Has new jobs numbered after this one.
    pub fn skip_job_ids(&mut self, last: JobId) {
        self.last_job = self.last_job.max(last);
    }

    /// Refuses a wish that no wait could meet. Otherwise it returns the wish with its time limit for
    /// good, which is `limits.max_time` as of now if it has none.
    pub fn check_wish(&self, user: Uid, wish: &Wish) -> Result<Wish, Refusal> {
        let time = self.time_of(&lock_for(wish), user)?;
        let wish = Wish { time_ms: time.map(|it| it.as_millis() as u64), ..wish.clone() };
        self.waiter_for(user, &wish).map(|_| wish)
    }

    /// Refuses to put a job in a booking that is not its user's, or has too few boards for it.
    pub fn check_booked(&self, user: Uid, wish: &Wish) -> Result<(), Refusal> {
        let Some(id) = wish.terms.booking else { return Ok(()) };
        let booking = self.open_bookings().find(|(it, _)| *it == id);
        let (_, booking) = booking.ok_or(Refusal::NoSuchBooking { id })?;
        if booking.user != user {
            Err(Refusal::NotYourBooking { id })
        } else if booking.wanted.count < self.waiter_for(user, wish)?.boards.count {
            Err(Refusal::Invalid(Invalid::SmallBooking(booking.wanted.count)))
        } else {
            Ok(())
        }
    }

    /// Refuses to run a job again for longer than its user could ask for now.
    pub fn check_retry(&self, user: Uid, wish: &Wish) -> Result<(), Refusal> {
        match self.limits.of(user).max_time {
            Some(most) if wish.time_ms.is_none_or(|it| Duration::from_millis(it) > most) => {
                Err(Refusal::OverTime { most })
            }
            _ => Ok(()),
        }
    }

    fn waiter_for(&self, user: Uid, wish: &Wish) -> Result<Waiter, Refusal> {
        let hold = HoldRequest::new(user, Term::Submitted, self.now());
        let terms = Terms { warning: None, ..wish.terms };
        let mut waiter =
            self.interpret(&Lock { time_ms: None, terms, ..lock_for(wish) }, hold, None, &[])?;
        waiter.hold.time = wish.time_ms.map(Duration::from_millis);
        // An owner may take a named board while their other work is on it. A task waits for that to end.
        waiter.boards.named = false;
        self.check_limits(&waiter.boards, &waiter.hold).map(|()| waiter)
    }

    /// Returns how many tasks that ask for the same should have a place, to fill every board twice.
    pub fn places_for_tasks(&self) -> usize {
        2 * self.boards.len().max(1)
    }

    /// Returns the users who have a submitted task in the queue.
    pub fn users_with_tasks(&self) -> BTreeSet<Uid> {
        let is_submitted = |line: &Line| line[0].client.is_none();
        self.queue.users().filter(|user| self.queue.lines(*user).iter().any(is_submitted)).collect()
    }

    /// Gives each of these tasks a place unless it has one or has boards, and takes the user's other
    /// tasks out of the queue. Returns the jobs that no wait could meet any more.
    pub fn line_up(
        &mut self,
        user: Uid,
        next: &[Candidate],
        mut new_token: impl FnMut() -> u64,
    ) -> BTreeMap<JobId, Refusal> {
        let mut missing: BTreeSet<TaskId> = next.iter().map(|it| it.id).collect();
        let (mut arrivals, mut unwanted) = (BTreeMap::new(), BTreeSet::new());
        for waiter in self.queue.lines(user).iter().flatten() {
            match waiter.job().filter(|_| waiter.client.is_none()) {
                Some(id) if missing.remove(&id) => drop(arrivals.insert(id, waiter.hold.arrived)),
                Some(_) => drop(unwanted.insert(waiter.id)),
                None => {}
            }
        }
        if !unwanted.is_empty() {
            self.queue.leave(
                |it| unwanted.contains(&it.id),
                Departure::Withdrawn,
                &mut self.outbox,
            );
        }
        // A task does not start again while anything of its last try has yet to be stopped.
        let is_live = |id| self.jobs.0.get(&id).is_none_or(|job| !job.has_ended());
        let holds = self.boards.values().flat_map(|board| board.holds_of(user));
        let holds = holds.filter(|hold| hold.request_id().is_some_and(is_live));
        let stopping = self.jobs.of(user).filter_map(|(_, job)| job.stopping.and(job.task));
        holds.filter_map(|hold| hold.task()).chain(stopping).for_each(|id| _ = missing.remove(&id));

        let (mut refused, mut waiters) = (BTreeMap::new(), BTreeMap::new());
        let can_decide = self.limits.is_known(user, &self.policy.limits);
        for Candidate { id, wish, name, since } in
            next.iter().filter(|it| can_decide && missing.contains(&it.id))
        {
            let like = waiters.entry(wish).or_insert_with(|| self.waiter_for(user, wish));
            let like = match like {
                Ok(like) => like.clone(),
                Err(refusal) => {
                    // A board that is missing while the driver is away may come back with it.
                    refused.extend(self.knows_its_boards().then(|| (id.job, refusal.clone())));
                    continue;
                }
            };
            let (token, label) = (new_token(), Some(JobLabel::new(*id, None, wish.terms)));
            // The two clocks drift, and one can be set, so the ids have the last word on the order.
            let earliest = arrivals.range(..id).next_back().map(|(_, at)| *at).unwrap_or_default();
            let latest = arrivals.range(id..).next().map_or(self.now(), |(_, at)| *at);
            let arrived = self.clock.tick(*since).max(earliest).min(latest);
            arrivals.insert(*id, arrived);
            // Time for which the job's own terms have held it back does not make its user overdue.
            if self.queue.count(user) == 0 {
                self.queue.advanced_at.insert(user, self.clock.now);
            }
            let hold = HoldRequest { token: Some(token), arrived, label, ..like.hold };
            let (id, hold) = (RequestId { user, token }, hold.for_program(name));
            self.queue.join(Waiter { id, hold, command: name.clone(), ..like }, &mut self.outbox);
            if wish.terms.first > 0 && wish.terms.booking.is_none() {
                self.pass_reservation_to(id);
            }
        }
        refused
    }

    /// Returns the tasks that have been granted boards and have no process yet.
    pub fn tasks_to_start(&self) -> BTreeMap<RequestId, TaskId> {
        let holds = self.holds().filter(|hold| hold.term == Term::Submitted);
        holds.filter_map(|hold| hold.request_id().zip(hold.task())).collect()
    }

    /// Returns the boards on which a request has a hold, in the order of their indexes.
    pub fn boards_of(&self, id: RequestId) -> Vec<Uuid> {
        let holds = self.boards_by_index().into_iter().flat_map(|board| board.holds_of(id.user));
        holds.filter(|hold| hold.request_id() == Some(id)).map(|hold| hold.board.clone()).collect()
    }

    /// Returns whether a request has a hold.
    pub fn has_boards(&self, id: RequestId) -> bool {
        let mut holds = self.boards.values().flat_map(|board| board.holds_of(id.user));
        holds.any(|hold| hold.request_id() == Some(id))
    }

    /// Makes a process the holder of what a task has been granted, and returns the task and its boards.
    /// The same process may ask again, and no other.
    pub fn start_task(
        &mut self,
        id: RequestId,
        process: ProcessId,
        supervisor: ProcessId,
    ) -> Result<(TaskId, Vec<Uuid>), Refusal> {
        let is_its = |hold: &Hold| {
            hold.request_id() == Some(id)
                && [Term::Submitted, Term::Process(process)].contains(&hold.term)
        };
        let own = |ledger: &Ledger| -> Vec<Hold> {
            let holds = ledger.boards_by_index().into_iter().flat_map(Board::holds);
            holds.filter(|hold| is_its(hold)).cloned().collect()
        };
        let task = own(self).first().and_then(|hold| hold.task()).ok_or(Refusal::NoSuchJob)?;
        self.edit_all(|board, log| {
            let bind = |hold: &mut Hold| {
                (hold.term, hold.purpose) = (Term::Process(process), Purpose::Job)
            };
            board
                .ownership_mut(id.user)
                .into_iter()
                .for_each(|it| it.holds.amend(is_its, bind, log));
        });
        let holds = own(self);
        if let Some(job) = Job::of_holds(&holds) {
            self.jobs.add(id, Job { supervisor: Some(supervisor), ..job }, &mut self.outbox);
        }
        self.outbox.replan = true;
        Ok((task, holds.into_iter().map(|hold| hold.board).collect()))
    }
}
