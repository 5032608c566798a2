//! Changing a job that the ledger knows: its time limit, and its place among its user's.

use std::time::Duration;

use common::Uid;
use common::jobs::{JobId, Length, Selection};

use super::Rank;
use crate::ledger::Ledger;
use crate::model::*;

impl Ledger {
    /// Returns the selected tasks that run, or the job of `gpulock run` if that does.
    pub fn running_jobs(&self, selection: Selection) -> Vec<RequestId> {
        self.jobs
            .ids(|_, job| !job.has_ended() && job.task.is_some_and(|it| selection.includes(it)))
    }

    /// Gives these running jobs new time limits, which count from their starts: all of them, or none.
    pub fn set_time_limits(
        &mut self,
        jobs: &[RequestId],
        length: Length,
    ) -> Result<Vec<Duration>, Refusal> {
        self.meet();
        let limits = jobs.iter().map(|id| self.new_time_limit(*id, length));
        let limits = limits.collect::<Result<Vec<_>, _>>()?;
        for (id, time) in jobs.iter().zip(&limits) {
            self.move_deadline(*id, self.jobs.0[id].since + *time);
        }
        Ok(limits)
    }

    fn allowed_time(
        &self,
        user: Uid,
        old: Option<Duration>,
        length: Length,
    ) -> Result<Duration, Refusal> {
        let new = length.from(old.map(|time| time.as_millis() as u64)).map(Duration::from_millis);
        match (new, self.limits.of(user).max_time) {
            (None, _) => Err(Refusal::Invalid(Invalid::NoLimit)),
            (Some(Duration::ZERO), _) => Err(Refusal::Invalid(Invalid::NoTime)),
            (Some(new), Some(most)) if most < new && old.is_some_and(|old| old < new) => {
                Err(Refusal::OverTime { most })
            }
            (Some(new), _) => Ok(new),
        }
    }

    /// A job may run on for as long as one could that started on its boards now. The first waiter has a promise
    /// once boards are kept for it, or it has been told by when it starts.
    fn new_time_limit(&self, id: RequestId, length: Length) -> Result<Duration, Refusal> {
        let job = self.job(id).ok_or(Refusal::NoSuchJob)?;
        let time =
            self.allowed_time(id.user, job.deadline.map(|it| it.since(job.since)), length)?;
        let (end, ran) = (job.since + time, self.now().since(job.since));
        if job.stopping.is_some() {
            return Err(Refusal::JobIsStopping);
        } else if end <= self.now() {
            return Err(Refusal::Invalid(Invalid::AlreadyRun(ran)));
        }
        let Some(old) = job.deadline.filter(|old| *old < end) else { return Ok(time) };
        let boards = self.boards_by_index();
        let head = self
            .plan
            .reserving()
            .filter(|it| (it.has_gathered || it.latest_start.is_some()) && it.id.user != id.user);
        for board in job.boards.iter().filter_map(|uuid| self.boards.get(uuid)) {
            let mut holds = board.holds_of(id.user).iter();
            let Some(held) = holds.find(|it| it.request_id() == Some(id)) else { continue };
            let rest = HoldRequest { time: Some(end.since(self.now())), ..held.request.clone() };
            let ask = self.ask(&boards, &rest, Rank::First);
            let ask = super::Ask { head, ..ask };
            ask.keep_clear(board).map_err(|refusal| Refusal::NoLonger {
                refusal: refusal.into(),
                most: Some(ran + ask.board_window(board).longest)
                    .filter(|most| old + Duration::from_secs(60) <= job.since + *most),
            })?;
        }
        Ok(time)
    }

    /// The job's steps and containers have been given its deadline, and so go with it.
    fn move_deadline(&mut self, id: RequestId, end: Tick) {
        let Job { deadline, boards, .. } = self.jobs.0[&id].clone();
        let goes_with_it = |hold: &Hold| {
            hold.token == Some(id.token)
                || hold.label.as_ref().is_some_and(|it| it.inside.contains(&id.token))
                || (deadline.is_some() && hold.deadline() == deadline && hold.task().is_none())
        };
        let mut moved = vec![id];
        for uuid in &boards {
            self.edit(uuid, |board, log| {
                let Some(own) = board.ownership_mut(id.user) else { return };
                let holds = own.holds.iter().filter(|it| goes_with_it(it));
                moved.extend(holds.filter_map(|it| it.request_id()));
                own.holds.amend(goes_with_it, |it| it.time = Some(end.since(it.since)), log);
            });
        }
        for id in moved {
            self.jobs.edit(id, &mut self.outbox, |job| {
                let is_later = job.deadline.is_some_and(|old| old < end);
                (job.deadline, job.warned) = (Some(end), false);
                job.signalled &= !is_later;
            });
        }
        self.outbox.replan = true;
    }

    /// Changes a job of `gpulock run` that waits.
    pub fn update_waiter(
        &mut self,
        id: RequestId,
        length: Option<Length>,
        first: bool,
    ) -> Result<(), Refusal> {
        let mut waiter = self.queue.find(id).ok_or(Refusal::NoSuchJob)?.clone();
        if let Some(length) = length {
            waiter.hold.time = Some(self.allowed_time(id.user, waiter.hold.time, length)?);
            // What it has been promised may not stay clear for that long.
            self.schedule.promises.retain(|promise| promise.waiter != id);
        }
        if let Some(label) = waiter.hold.label.as_mut().filter(|_| first) {
            label.terms.first = self.clock.wall.as_microsecond().unsigned_abs();
        }
        self.queue.replace(waiter, &mut self.outbox);
        self.pass_reservation_to(id);
        Ok(())
    }

    /// Takes back the places and the boards of a submitted job's tasks that have yet to start, so that they ask anew.
    pub fn withdraw_tasks(&mut self, job: JobId) {
        let is_its = |it: &Waiter| it.hold.task().is_some_and(|id| id.job == job);
        self.queue.leave(is_its, Departure::Withdrawn, &mut self.outbox);
        let granted = self.tasks_to_start().into_iter().filter(|(_, task)| task.job == job);
        granted.for_each(|(id, _)| self.withdraw(id));
    }

    /// Ends the reservation of a waiter of the same user's that this one goes before.
    pub(crate) fn pass_reservation_to(&mut self, id: RequestId) {
        let head = self.schedule.reservation.as_ref().map(|it| it.waiter);
        let order = |id| Some(self.queue.find(id)?.hold.terms().precedence());
        let is_passed = head.filter(|head| head.user == id.user && !self.is_stopped(id));
        if is_passed.is_some_and(|head| order(id).is_some_and(|it| Some(it) < order(head))) {
            (self.schedule.reservation, self.outbox.replan) = (None, true);
        }
    }
}
