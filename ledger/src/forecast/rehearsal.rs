//! Running a copy of the ledger forward.

use std::collections::BTreeSet;
use std::time::Duration;

use common::jobs::Exit;
use common::{Index, Uid};

use super::{Forecast, NEWCOMER, Start};
use crate::batch::{Backlog, Run};
use crate::ledger::Ledger;
use crate::model::*;
use crate::schedule::{Proposal, Rank};

/// A sample or a start comes this long after the last, which keeps their order.
const MOMENT: Duration = Duration::from_micros(1);
/// What has reached its end takes this long to go. So what ends within half of that goes with it.
const GOING: Duration = Duration::from_millis(1);

/// An end that is further off than this is as good as none.
const HORIZON: Duration = Duration::from_secs(10 * 365 * 86_400);

pub struct Rehearsal {
    ledger: Ledger,
    backlog: Backlog,
    forecast: Forecast,
    last_token: u64,
    /// The pause in reserving that had begun already ends then.
    paused_until: Option<Tick>,
}

impl Ledger {
    /// Returns a copy to make a forecast on, unless nobody waits or no end is known.
    pub fn rehearse(&self, has_backlog: bool) -> Option<Rehearsal> {
        (has_backlog || !self.queue.is_empty()).then_some(())?;
        let is_leaving = |board: &Board| board.is_changing_hands(self.now());
        let has_news = has_backlog
            || self.next_end(self.now()).or(self.plan.due).or(self.next_shift()).is_some()
            || self.boards.values().any(is_leaving)
            || self.jobs.0.values().any(|job| job.stopping.is_some() || job.has_exited())
            || !self.tasks_to_start().is_empty();
        (has_news && self.knows_its_boards() && self.storage_fault.is_none()).then_some(())?;
        let mut ledger = Ledger {
            clock: self.clock,
            policy: Policy { linger: Duration::MAX, stop_after: None, ..self.policy.clone() },
            boards: self.boards.clone(),
            inventory: self.inventory.without_history(),
            driver: self.driver.clone(),
            host_size: self.host_size,
            queue: self.queue.clone(),
            boardless: self.boardless.clone(),
            jobs: self.jobs.clone(),
            remains: self.remains.clone(),
            calendar: self.calendar.clone(),
            recent_use: self.recent_use.clone(),
            schedule: self.schedule.clone(),
            plan: self.plan.clone(),
            next_hold: self.next_hold,
            slurm_jobs: self.slurm_jobs.clone(),
            limits: self.limits.clone(),
            outbox: Outbox { is_ignored: true, ..Outbox::default() },
            ..Ledger::default()
        };
        ledger.queue.absent.clear();
        let (backlog, forecast, last_token) = Default::default();
        let paused_until = self.schedule.paused_until;
        Some(Rehearsal { ledger, backlog, forecast, last_token, paused_until })
    }

    /// Returns a newcomer's `gpulock run` without options.
    pub(crate) fn newcomer(&self) -> Waiter {
        let hold = HoldRequest::new(NEWCOMER.user, Term::Process(ProcessId::default()), self.now());
        let time = self.limits.of(NEWCOMER.user).max_time;
        let hold = HoldRequest { token: Some(NEWCOMER.token), time, ..hold };
        let (client, command, enclosing, gives_up_at) = Default::default();
        let (id, boards) = (NEWCOMER, BoardRequest::any(1));
        Waiter { id, client, boards, hold, command, enclosing, gives_up_at }
    }

    /// Returns when a hold will first end after that moment, or a waiter give up.
    fn next_end(&self, after: Tick) -> Option<Tick> {
        let changing = self.boards.values().filter(|board| board.is_changing_hands(self.now()));
        let settled = changing.filter_map(|board| Some(board.hold_ended_at? + RELEASE_GRACE));
        let ends = self.holds().filter_map(Hold::end).chain(settled).filter(|end| after < *end);
        ends.chain(self.queue.next_timeout).min()
    }

    /// Returns when the head may next count on other boards by time alone. Work with no known end is always
    /// expected `queue.backfill` ahead, and so passes the known ends and the bookings one by one.
    fn next_shift(&self) -> Option<Tick> {
        let head = self.plan.reserving().filter(|head| head.has_gathered)?;
        let SchedulePolicy { backfill, grace, .. } = self.policy.schedule;
        let needed = self.queue.find(head.id)?.hold.needs_clear_for(&self.policy);
        let booked = self.plan.booked.values().flatten();
        // A board that it would not have to wait for stays open to it for one grace more.
        let closes = |start: Tick| [start.before(needed), (start + grace).before(needed)];
        let booked = booked.flat_map(|it| it.end.into_iter().chain(closes(it.start)));
        let ends = self.holds().filter_map(|it| it.deadline().map(|end| end + grace).or(it.end()));
        let times = booked.chain(ends).flat_map(|time| [time, time.before(backfill + grace)]);
        times.chain(head.promised).filter(|time| self.now() < *time).min()
    }
}

impl Rehearsal {
    /// A forecast has no more starts than this, and takes no more steps than four for each.
    pub const MAX_STARTS: usize = 2048;

    /// Without this, only those submitted tasks are played that have a place in the queue.
    pub fn with_backlog(self, backlog: Backlog) -> Rehearsal {
        Rehearsal { backlog, ..self }
    }

    /// Has a newcomer ask for any one board now. The forecast then ends with their start.
    pub fn with_newcomer(mut self) -> Rehearsal {
        let waiter = self.ledger.newcomer();
        self.ledger.apply(Proposal::join(waiter, false));
        self
    }

    pub fn run(mut self) -> Forecast {
        let horizon = self.ledger.now() + HORIZON;
        self.start_tasks();
        for _ in 0..4 * Self::MAX_STARTS {
            let due = self.ledger.now().before(GOING / 2);
            self.time_out();
            self.end_what_is_due(due);
            self.line_up();
            self.serve();
            let Rehearsal { ledger, backlog, forecast, .. } = &self;
            let is_leaving = |job: &Job| job.stopping.is_some() && !job.is_stuck(ledger.now());
            let is_unsettled = ledger.jobs.0.values().any(is_leaving)
                || ledger.boards.values().any(|board| board.awaits_look(ledger.now()));
            let begin = backlog.next_begin().map(|time| ledger.clock.tick(time));
            let ends = [ledger.next_end(due), ledger.next_shift(), backlog.next_timeout(), begin];
            let gone = ends.into_iter().flatten().map(|end| end.max(ledger.now()) + GOING);
            // A plan that is due is made before a job whose limit is at the same moment has gone.
            match gone.chain(ledger.plan.due).min() {
                _ if (ledger.queue.is_empty() && backlog.totals().waiting == 0)
                    || forecast.start_of(NEWCOMER).is_some() =>
                {
                    return self.forecast;
                }
                _ if forecast.starts() >= Self::MAX_STARTS => break,
                _ if is_unsettled => {}
                Some(end) if end < horizon => self.pass(end.since(ledger.now())),
                _ => return self.forecast,
            }
        }
        Forecast { is_cut_short: true, ..self.forecast }
    }

    fn pass(&mut self, span: Duration) {
        let Ledger { clock, policy, outbox, .. } = &mut self.ledger;
        *clock = Clock { now: clock.now + span, wall: clock.timestamp(clock.now + span) };
        let SchedulePolicy { lend_after, no_show, .. } = &mut policy.schedule;
        for idle_time in [&mut policy.reclaim_after, no_show].into_iter().chain(lend_after) {
            *idle_time = idle_time.saturating_add(span);
        }
        outbox.discard();
    }

    fn time_out(&mut self) {
        let Rehearsal { ledger, backlog, forecast, .. } = self;
        let next = ledger.queue.next_timeout.into_iter().chain(backlog.next_timeout()).min();
        if let Some(due) = next.filter(|due| *due <= ledger.now()) {
            let was_waiting = |it: &&Waiter| it.job().is_some_and(|id| backlog.is_waiting(id));
            let tasks = Vec::from_iter(ledger.queue.waiters().filter(was_waiting));
            backlog.time_out(&BTreeSet::new(), ledger.clock);
            let failed =
                tasks.into_iter().filter(|it| !it.job().is_some_and(|id| backlog.is_waiting(id)));
            let is_late = |it: &&Waiter| it.gives_up_at.is_some_and(|at| at <= ledger.now());
            let late = ledger.queue.waiters().filter(is_late).chain(failed);
            forecast.timeouts.extend(late.map(|waiter| (waiter.id, due)));
        }
        ledger.drop_overdue_waiters();
    }

    fn end_what_is_due(&mut self, due: Tick) {
        let (now, ledger) = (self.ledger.now(), &mut self.ledger);
        let is_over = |id, job: &Job| {
            let has_exited = !job.has_ended() && !ledger.is_known_to_run(id);
            let is_due = job.deadline.is_some_and(|end| end <= due);
            (has_exited || is_due || job.stopping.is_some()) && !job.is_stuck(now)
        };
        let over = Vec::from_iter(ledger.jobs.ids(is_over));
        let ends = |hold: &Hold| match hold.request_id() {
            Some(id) if over.contains(&id) => true,
            id => {
                hold.end().is_some_and(|end| end <= due)
                    && id.and_then(|id| ledger.job(id)).is_none()
            }
        };
        let ended = Vec::from_iter(ledger.holds().filter(|hold| ends(hold)).map(|hold| hold.id));
        let mut leavers = Vec::<(Index, Uid)>::new();
        for board in ledger.boards.values() {
            let is_leaving = |own: &&Ownership| {
                // What runs beside a lock that ends is taken to belong to the holds that stay.
                let goes = |it: &&Hold| ended.contains(&it.id);
                let keeps_job = || own.holds.iter().any(|it| it.is_job() && !goes(&it));
                own.holds.iter().filter(goes).any(|hold| hold.is_job() || !keeps_job())
                    || (own.is_lingering() && board.is_changing_hands(now))
            };
            leavers.extend(
                board.ownerships.iter().filter(is_leaving).map(|own| (board.index, own.user)),
            );
        }
        for id in &over {
            let boards = ledger.jobs.0[id].boards.iter().filter_map(|uuid| ledger.boards.get(uuid));
            leavers.extend(boards.map(|board| (board.index, id.user)));
        }
        ledger.edit_all(|board, log| {
            board.end_holds(|hold| ended.contains(&hold.id), EndReason::Exited, log)
        });
        for id in over {
            let stop = ledger.jobs.0.remove(&id).and_then(|job| job.stopping);
            ledger.remains.remove(&id);
            if let Some(Stopping {
                why: why @ (StopReason::Preempted | StopReason::Cancelled),
                ..
            }) = stop
            {
                self.backlog.note_stop(id, why, ledger.clock.wall);
            }
        }
        let gone = self.backlog.running().map(|(id, ..)| id).filter(|id| ledger.job(*id).is_none());
        for id in Vec::from_iter(gone) {
            self.backlog.end(id, Some(Exit::default()), ledger.clock.wall);
        }
        self.pass(MOMENT);
        // No waiter starts before the sample, but a booking may exchange its boards.
        if !self.ledger.calendar.is_empty() {
            self.serve();
        }
        self.sample(&leavers);
    }

    /// Shows each board that is waiting to be looked at as it was, but for the work of those who are leaving it.
    fn sample(&mut self, leavers: &[(Index, Uid)]) {
        let now = self.ledger.now();
        let leaving = |index| leavers.iter().filter(move |it| it.0 == index).map(|it| it.1);
        let unsettled = self.ledger.boards.values();
        let unsettled = unsettled.filter(|it| {
            leaving(it.index).next().is_some() || it.is_changing_hands(now) || it.awaits_look(now)
        });
        let unsettled =
            unsettled.filter_map(|board| Some((board.uuid.clone(), board.usage()?.clone())));
        for (uuid, mut usage) in Vec::from_iter(unsettled) {
            self.ledger.edit(&uuid, |board, _| {
                let (index, is_picked) = (board.index, board.awaits_look(now));
                let has_run = board.job_ended_at.is_some_and(|at| now < at + GOING);
                leaving(index).for_each(|user| usage.remove_work_of(user));
                for own in &mut board.ownerships {
                    own.presence.checked_at = Some(now);
                    own.presence.seen_at = own.presence.seen_at.max(is_picked.then_some(now));
                    if leavers.contains(&(index, own.user)) {
                        own.idle_since = own.idle_since.filter(|_| !has_run);
                        let ended = std::mem::take(&mut own.activity.just_ended);
                        own.forget_ended(|it| {
                            it.is_none_or(|it| ended.iter().any(|end| end.0 == it))
                        });
                        own.review_class();
                    }
                }
            });
            self.ledger.observe(&uuid, now, usage);
        }
    }

    fn line_up(&mut self) {
        if self.backlog.is_empty() {
            return;
        }
        self.backlog.wake(self.ledger.clock.wall);
        let mut next = self.backlog.candidates(self.ledger.places_for_tasks());
        self.ledger
            .users_with_tasks()
            .into_iter()
            .for_each(|user| _ = next.entry(user).or_default());
        for (user, tasks) in next {
            self.ledger.line_up(user, &tasks, || {
                self.last_token += 1;
                u64::MAX - self.last_token
            });
        }
    }

    fn serve(&mut self) {
        while !self.ledger.skip_plan_if_full()
            && let Some(proposal) = self.ledger.next_turn()
        {
            let waiter = proposal.request_id().and_then(|id| self.ledger.queue.find(id));
            if let Some(waiter) = waiter.filter(|_| !proposal.boards().is_empty()) {
                let (at, boards) = (self.ledger.now(), self.ledger.indexes(proposal.boards()));
                let start = Start {
                    user: waiter.id.user,
                    at,
                    boards,
                    span: waiter.hold.span(),
                    job: waiter.job(),
                    is_preemptible: waiter.hold.preemptible,
                    is_let_past: self.ledger.schedule.paused_until > self.paused_until
                        && self.ledger.rank(waiter.id) == Rank::Behind,
                };
                self.forecast.waiters.insert(waiter.id, start);
                waiter
                    .job()
                    .into_iter()
                    .for_each(|id| _ = self.forecast.tasks.entry(id).or_insert(at));
            }
            let is_task = waiter.is_some_and(|it| it.hold.task().is_some());
            self.ledger.apply(proposal);
            self.pass(MOMENT);
            if is_task && self.start_tasks() && self.forecast.starts() < Self::MAX_STARTS {
                self.line_up();
            }
        }
    }

    /// Starts the submitted tasks that have boards, and returns whether there were any.
    fn start_tasks(&mut self) -> bool {
        let (granted, Clock { now, wall }) = (self.ledger.tasks_to_start(), self.ledger.clock);
        for (&id, &task) in &granted {
            let process = ProcessId { pid: 0, start: id.token };
            let _ = self.ledger.start_task(id, process, process);
            self.forecast.tasks.entry(task).or_insert(now);
            if self.backlog.may_start(id.user, task) {
                self.backlog.start(task, &Run { token: id.token, ..Run::default() }, &[], wall);
            }
        }
        !granted.is_empty()
    }
}
