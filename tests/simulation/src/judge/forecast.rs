//! A forecast is right if nothing new happens.

use std::collections::BTreeMap;
use std::time::Duration;

use common::status::{HoldKind, Waiter};

use super::cause::Causes;
use super::events::{Books, Event, Hold, WaiterKey, time_of, waiter_key};
use super::{SLACK, Scene, Tally};
use crate::daemon::MOMENT;
use crate::machine::{Pid, Process, Role, Time};

/// Times are shown in whole seconds.
const ROUNDING: Duration = Duration::from_millis(1500);

/// A program counts as starting other work for this long.
const STARTING: Duration = Duration::from_secs(300);

/// A new forecast is read no more often than this.
const PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Forecast {
    /// These are the waiters' expected starts, as they were shown after the last news.
    starts: Option<BTreeMap<WaiterKey, Option<Time>>>,
    /// These waiters have just started.
    served: Vec<(WaiterKey, Time)>,
    read_at: Time,
    /// When a hold last ended on each board.
    ended_at: BTreeMap<u32, Time>,
    /// These are on the boards outside any job. A change among them is news.
    programs: Vec<Pid>,
}

impl Forecast {
    pub fn is_wanted(&self, now: Time) -> bool {
        self.starts.is_none() && self.read_at + PERIOD <= now
    }

    pub fn forget(&mut self) {
        (self.starts, self.served) = Default::default();
    }

    pub fn read(&mut self, queue: &[Waiter], books: &Books, scene: Scene<'_>) {
        assert!(
            queue.iter().all(|it| it.reason.as_ref().is_some_and(|it| !it.is_empty())),
            "{queue:?}"
        );
        let start =
            |it: &Waiter| (waiter_key(it.pid, it.job), it.expected_start.as_deref().map(time_of));
        self.starts = (!is_overrun(books, scene)).then(|| queue.iter().map(start).collect());
        (self.served, self.read_at) = (Vec::new(), scene.now);
    }

    pub fn hear(&mut self, event: &Event, books: &Books, Scene { machine, now, .. }: Scene<'_>) {
        let is_foreseen = match (event.event.as_str(), event.why.as_str()) {
            ("wait_ended", "served") => {
                self.served.push((event.waiter(), now));
                true
            }
            ("hold_ended", "exited" | "expired") => {
                self.ended_at.insert(event.board(), now);
                // A timed hold's work is supposed to end with it, although a login stays.
                let goes_on =
                    |(_, it): (Pid, &Process)| it.user == event.user() && it.job.is_none();
                books.ended_by(event).until.is_some_and(|end| end.abs_diff(now) <= ROUNDING)
                    && !(event.why == "expired" && machine.on(event.board()).any(goes_on))
            }
            ("vacated", _) => {
                self.ended_at.get(&event.board()).is_some_and(|at| now <= *at + ROUNDING)
            }
            // That an owner has been found idle, so that their share or their board is lent, is news.
            ("hold_began", _)
                if books.on(event.board()).any(|it| {
                    it.user == event.user() && it.share.is_some() && it.kind != HoldKind::Process
                }) && event.share.is_some() =>
            {
                false
            }
            ("hold_began", _) if event.borrowed => books
                .on(event.board())
                .all(|it| it.borrowed || it.user == event.user() || it.share.is_some()),
            ("hold_began", _) => event.kind != Some(HoldKind::Login),
            ("job_stopping", why) => why == "time_limit",
            (
                "hold_ending" | "reserved" | "backfilled" | "reserving_paused" | "booking_began",
                _,
            ) => true,
            _ => false,
        };
        if !is_foreseen {
            self.forget();
        }
    }

    pub fn watch(&mut self, books: &Books, causes: &Causes, scene: Scene<'_>, tally: &mut Tally) {
        let arrivals = scene.scenario.boards().flat_map(|board| scene.machine.on(board));
        let arrivals = Vec::from_iter(arrivals.filter(|it| it.1.job.is_none()).map(|it| it.0));
        // That an owner has stayed idle until their board could be taken is news.
        let policy = &scene.scenario.policy;
        let spans = [
            policy.reclaim_after,
            policy.schedule.no_show,
            policy.schedule.lend_after.unwrap_or_default(),
        ];
        let is_due = |since: Time| {
            spans.iter().any(|span| (self.read_at..scene.now + ROUNDING).contains(&(since + *span)))
        };
        let mut idle = books.holds.iter().filter(|it| {
            it.is_booked || it.kind == HoldKind::Login || it.kind == HoldKind::Terminal
        });
        if is_overrun(books, scene)
            || (self.starts.is_some()
                && idle.any(|hold| causes.last_seen(hold, scene).is_some_and(is_due)))
            || std::mem::replace(&mut self.programs, arrivals.clone()) != arrivals
        {
            self.forget();
        }
        let Some(starts) = &mut self.starts else { return };
        for (waiter, at) in self.served.drain(..) {
            let expected = starts.remove(&waiter).flatten();
            let is_right = expected.is_some_and(|it| it.abs_diff(at) <= SLACK);
            assert!(is_right, "{waiter:?} was expected to start at {expected:?}");
            tally.count("starts as forecast");
        }
        let missed =
            starts.iter().find(|(_, start)| start.is_some_and(|at| at + SLACK < scene.now));
        assert!(missed.is_none(), "this waiter has not started as expected: {missed:?}");
    }
}

/// Returns whether work goes on past its known end, or is being stopped and may, or a waiter is at work
/// besides. That is news too.
fn is_overrun(books: &Books, Scene { machine, scenario, now, .. }: Scene<'_>) -> bool {
    let is_slow = |(pid, it): (&Pid, &Process)| {
        books.stopping.contains_key(&it.job.unwrap_or(*pid))
            && it.killed_at.is_none_or(|at| now + MOMENT < at)
    };
    let is_left = |board: u32| {
        let is_its = |hold: &Hold, it: &Process| {
            hold.user == it.user && (it.job.is_none() || it.job == hold.pid())
        };
        machine.on(board).any(|(_, it)| !books.on(board).any(|hold| is_its(hold, it)))
    };
    let is_logged_out =
        |it: &Process| it.login.is_some_and(|login| !machine.processes.contains_key(&login));
    // A waiter's login is supposed to be idle, and to yield its board. So is one that has ended.
    let is_beside_waiter = |it: &Process| {
        let is_young = it.role != Role::Login && it.began.is_some_and(|at| now < at + STARTING);
        let is_kept = |hold: &Hold| {
            hold.user == it.user && hold.kind == HoldKind::Login && !it.is_on(hold.board, now)
        };
        let is_on_none = it.computes(now) && !scenario.boards().any(|board| it.is_on(board, now));
        it.job.is_none()
            && books.is_waiting(it.user)
            && (is_on_none
                || (is_young && is_logged_out(it))
                || ((it.computes(now) || is_young) && books.holds.iter().any(is_kept)))
    };
    // No event tells of the end of a lingering under its own user's share or preemptible job.
    let lingers_unseen = |it: &Process| {
        it.job.is_none()
            && is_logged_out(it)
            && books
                .holds
                .iter()
                .any(|hold| (hold.borrowed || hold.share.is_some()) && hold.user == it.user)
    };
    machine.processes.values().any(|it| is_beside_waiter(it) || lingers_unseen(it))
        || books.holds.iter().any(|hold| hold.until.is_some_and(|end| end + ROUNDING < now))
        || machine.processes.iter().any(is_slow)
        || scenario.boards().any(is_left)
}
