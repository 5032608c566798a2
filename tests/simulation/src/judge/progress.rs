//! No board stays free while a waiter fits, nobody is passed for ever, and the queue drains.

use std::collections::BTreeMap;

use common::status::{BoardStatus, Hold, HoldKind, State, Status, Waiter};
use common::{Index, Uid};

use super::events::{Books, Event, WaiterKey, time_of, waiter_key};
use super::safety::{CONTEXT, capacity, limits_of};
use super::{SLACK, Scene};
use crate::machine::{Process, Role, Time};
use crate::scenario::Scenario;

#[derive(Default)]
pub struct Progress {
    /// Since when each waiter would have fitted on boards that are free, or that are only kept.
    fitting: BTreeMap<WaiterKey, Time>,
    kept_off: BTreeMap<WaiterKey, Time>,
    /// Since when the first waiter would have fitted, had other waiters' idle logins yielded.
    owed: BTreeMap<WaiterKey, Time>,
    /// When a firm job last ended on each board, which closes it to preemptible waiters for a while.
    job_ended_at: BTreeMap<u32, Time>,
    /// So many pauses have interrupted the present reservation.
    pauses: u32,
    is_reserved: bool,
    had_known_start: bool,
    /// When a waiter of each user's was last served, or they began to wait.
    served_at: BTreeMap<Uid, Time>,
    /// Since when each of these users has been overdue, with a waiter that could reserve.
    overdue: BTreeMap<Uid, Time>,
    /// This user has reserved since the last look.
    reserver: Option<Uid>,
}

impl Progress {
    pub fn excuse(&mut self) {
        (self.fitting, self.kept_off, self.owed, self.overdue) = Default::default();
    }

    pub fn allowed_waste(&self, scenario: &Scenario) -> Time {
        scenario.policy.schedule.reserve_for * 2_u32.pow(self.pauses) * u32::from(self.is_reserved)
    }

    pub fn hear(&mut self, event: &Event, books: &Books, Scene { now, .. }: Scene<'_>) {
        match (event.event.as_str(), event.why.as_str()) {
            ("reserved", _) => {
                (self.pauses, self.kept_off, self.reserver) = (0, BTreeMap::new(), event.uid)
            }
            ("reserving_paused", _) => {
                (self.pauses, self.kept_off) = (self.pauses + 1, BTreeMap::new())
            }
            ("hold_ended", _)
                if event.kind == Some(HoldKind::Process) && !books.ended_by(event).borrowed =>
            {
                self.job_ended_at.insert(event.board(), now);
            }
            ("wait_began", _) if !books.is_waiting(event.user()) => {
                self.served_at.insert(event.user(), now);
            }
            ("wait_ended" | "evicting", _) => {
                self.served_at.insert(event.user(), now);
                self.overdue.remove(&event.user());
            }
            _ => {}
        }
    }

    pub fn look(&mut self, status: &Status, books: &Books, scene: Scene<'_>) {
        let Scene { scenario, machine, now, .. } = scene;
        if !books.is_sound(now) {
            return self.excuse();
        }
        let schedule = &scenario.policy.schedule;
        let is_booked = |index: Index| status.bookings.iter().any(|it| it.boards.contains(&index));
        let follow = |earlier: &BTreeMap<WaiterKey, Time>,
                      suits: &dyn Fn(&Waiter, &BoardStatus) -> bool| {
            let fits = |waiter: &&Waiter| {
                let boards = status.boards.iter().filter(|it| would_do(waiter, it, scenario));
                let boards = boards.filter(|it| !is_booked(it.index) && suits(waiter, it));
                boards.count() >= waiter.count as usize && has_room(waiter, 0, status, scenario)
            };
            let keys = status.queue.iter().filter(|it| !it.stopped).filter(fits);
            let keys = keys.map(|waiter| waiter_key(waiter.pid, waiter.job));
            BTreeMap::from_iter(keys.map(|key| (key, *earlier.get(&key).unwrap_or(&now))))
        };
        let is_free = |waiter: &Waiter, board: &BoardStatus| {
            // A user has one timed share of a board.
            let is_alike = |it: &Hold| it.kind == HoldKind::Timed && it.user == waiter.user;
            let is_repeat = waiter.job.is_none() && board.holds.iter().any(is_alike);
            let has_room = board.state == State::Shared
                && waiter.share.is_some()
                && waiter.share <= board.room
                && !is_repeat;
            status.free.contains(&board.index) || (has_room && status.queue.len() == 1)
        };
        self.fitting = follow(&self.fitting, &is_free);
        let is_old = |since: &Time| *since + schedule.grace + SLACK < now;
        let unexcused = follow(&self.fitting, &|waiter, board| {
            let is_open = self.job_ended_at.get(&board.index.board).is_none_or(is_old);
            is_free(waiter, board) && (is_open || !waiter.preemptible)
        });
        let late = unexcused.iter().find(|(_, since)| is_old(since));
        assert!(late.is_none(), "a board stays free while this waiter fits: {late:?}");

        let head = status.reservation.as_ref();
        self.owed = follow(&self.owed, &|waiter, board| {
            let is_at_work = |it: &Process| {
                it.role != Role::Login
                    && it.job.is_none()
                    && it.began.is_some()
                    && board.is_owned_by(it.user)
            };
            let yields = |it: &Hold| {
                it.kind == HoldKind::Login && it.share.is_none() && only_waits(&it.user, status)
            };
            let is_given_up = board.state == State::Held
                && board.holds.iter().all(yields)
                && board.processes.as_ref().is_some_and(Vec::is_empty)
                && !machine.processes.values().any(is_at_work);
            let is_head = waiter.place == 1 && head.is_some_and(|it| it.user == waiter.user);
            is_head && !waiter.preemptible && (board.state == State::Free || is_given_up)
        });
        let late = self.owed.iter().find(|(_, since)| is_old(since));
        assert!(late.is_none(), "waiters' idle logins do not yield to this one: {late:?}");

        self.kept_off = follow(&self.kept_off, &|waiter, board| {
            board.state == State::Free && head.is_some_and(|head| head.user != waiter.user)
        });
        // No pause begins if the start would come before its end.
        self.had_known_start |= head.is_some_and(|head| head.latest_start.is_some());
        self.is_reserved = head.is_some();
        self.had_known_start &= self.is_reserved;
        let times = if self.had_known_start { 4 } else { 1 };
        let bound = self.allowed_waste(scenario) * times + schedule.grace + SLACK;
        let late = self.kept_off.iter().find(|(_, since)| **since + bound < now);
        assert!(
            late.is_none(),
            "boards are kept past the bound on waste from this waiter: {late:?}"
        );

        // A waiter that a coming drain leaves too few boards cannot reserve.
        match status.bookings.iter().any(|it| it.end.is_none()) {
            true => (self.overdue, self.reserver) = Default::default(),
            false => self.judge_order(status, schedule.half_life, now),
        }
    }

    /// Whoever has waited for a half-life reserves before all who have not.
    fn judge_order(&mut self, status: &Status, half_life: Time, now: Time) {
        let has_waited = |waiter: &&Waiter| time_of(&waiter.since) + half_life < now;
        let firm =
            || status.queue.iter().filter(|it| !it.preemptible && !it.stopped).filter(has_waited);
        let can_reserve = firm().filter(|it| !it.stalled && !it.limited);
        let users = can_reserve.map(|it| it.uid).filter(|it| self.served_at[it] + half_life < now);
        self.overdue = users.map(|user| (user, *self.overdue.get(&user).unwrap_or(&now))).collect();
        if let Some(reserver) = self.reserver.take().filter(|user| firm().all(|it| it.uid != *user))
        {
            let passed = self.overdue.iter().find(|(_, since)| **since + SLACK < now);
            let is_head =
                status.reservation.as_ref().is_some_and(|it| it.user == reserver.to_string());
            assert!(passed.is_none() || !is_head, "{reserver} reserves ahead of {passed:?}");
        }
    }
}

fn would_do(waiter: &Waiter, board: &BoardStatus, scenario: &Scenario) -> bool {
    waiter.among.as_ref().is_none_or(|among| among.contains(&board.index))
        && waiter.share.is_none_or(|it| it + CONTEXT <= capacity(scenario, board.index.board))
        && (!board.slurm || waiter.preemptible)
        && !matches!(board.state, State::Blocked | State::Lost)
}

/// Returns whether the waiter is surely within its limits, if it can use so many boards that its user has.
fn has_room(waiter: &Waiter, own: u32, status: &Status, scenario: &Scenario) -> bool {
    let is_within = |(most, users): (u32, Vec<Uid>)| {
        let has = |board: &&BoardStatus| {
            let is_there = board
                .processes
                .iter()
                .flatten()
                .any(|it| it.uid.is_some_and(|it| users.contains(&it)));
            is_there
                || board.script_lock.is_some()
                || users.iter().any(|user| board.is_owned_by(*user))
        };
        // The room that the first of a group's waiters needs is kept too.
        let ahead =
            status.queue.iter().filter(|it| it.place < waiter.place && users.contains(&it.uid));
        let ahead: u32 = ahead.map(|it| it.count).max().filter(|_| own == 0).unwrap_or(0);
        status.boards.iter().filter(has).count() as u32 + ahead + waiter.count.saturating_sub(own)
            <= most
    };
    waiter.preemptible || limits_of(waiter.uid, scenario).into_iter().all(is_within)
}

/// Returns whether the user waits, and for more boards than they have.
fn only_waits(user: &String, status: &Status) -> bool {
    let has = |board: &&BoardStatus| board.holds.iter().any(|hold| hold.user == *user);
    let had = status.boards.iter().filter(has).count() as u32;
    let mut own = status.queue.iter().filter(|it| it.user == *user && !it.preemptible).peekable();
    own.peek().is_some() && own.all(|it| it.count > had && !it.stopped)
}

/// All work has ended, and every login has been idle for long. No waiter may be left that could be served.
pub fn conclude(status: &Status, scenario: &Scenario) {
    let policy = &scenario.policy;
    for waiter in &status.queue {
        let is_named = waiter.among.as_ref().is_some_and(|it| it.len() == waiter.count as usize);
        let may_reclaim = !is_named || status.boards.iter().all(|it| it.state != State::Free);
        let gives_way = |kind: HoldKind, user: &String| match waiter.preemptible {
            true => {
                let is_waiting = status.queue.iter().any(|it| it.user == *user);
                kind == HoldKind::Login && policy.schedule.lend_after.is_some() && !is_waiting
            }
            false => {
                policy.reclaim.contains(&kind)
                    || (kind == HoldKind::Login && waiter.place == 1 && only_waits(user, status))
            }
        };
        let is_open = |board: &&BoardStatus| {
            let has_shares = board.holds.iter().any(|hold| hold.share.is_some());
            would_do(waiter, board, scenario)
                && status.bookings.iter().all(|it| !it.boards.contains(&board.index))
                && board.holds.iter().all(|hold| match hold.user == waiter.user {
                    true => !has_shares,
                    false => {
                        may_reclaim
                            && gives_way(hold.kind, &hold.user)
                            && !(has_shares && waiter.preemptible)
                    }
                })
        };
        let open = Vec::from_iter(status.boards.iter().filter(is_open));
        let own = open.iter().filter(|board| board.owner_uid == Some(waiter.uid)).count() as u32;
        assert!(
            open.len() < waiter.count as usize || !has_room(waiter, own, status, scenario),
            "this waiter could be served, and never is: {waiter:?}"
        );
    }
}
