//! Each end of a hold, a wait or a job has a cause, and no hold outlives its holder.

use std::collections::BTreeMap;
use std::time::Duration;

use common::Uid;
use common::status::{HoldKind, State, Status};
use ledger::Bound;

use super::events::{Books, Event, Hold};
use super::{Act, SLACK, Scene};
use crate::daemon::MOMENT;
use crate::machine::{Pid, Process, Role, Time};

#[derive(Default)]
pub struct Causes {
    /// When each user could last be seen on each board.
    used_at: BTreeMap<(Uid, u32), Time>,
    /// When each login first had a board.
    served_at: BTreeMap<Pid, Time>,
    /// These logins have ended while they had these boards, at these times.
    logged_out: BTreeMap<(u32, Pid), Time>,
    /// Since when each user has had a board with nothing to keep it, by hold or by lingering.
    unkept: BTreeMap<(u32, Option<String>), Time>,
}

fn is_for_longer_than(span: Duration, since: Time, now: Time) -> bool {
    since + span <= now + Duration::from_secs(1)
}

impl Causes {
    pub fn watch(&mut self, books: &Books, Scene { machine, scenario, now, .. }: Scene<'_>) {
        for board in scenario.boards().filter(|_| books.is_sound(now)) {
            // What has come since the sample may be gone before the next.
            let seen = machine.on(board).filter(|(_, it)| it.is_on(board, now - MOMENT.min(now)));
            self.used_at.extend(seen.map(|(_, it)| ((it.user, board), now)));
        }
    }

    pub fn hear(&mut self, event: &Event, books: &Books, scene: Scene<'_>) {
        let has_cause = match event.event.as_str() {
            "hold_began" => {
                self.served_at.extend(
                    event.pid.filter(|it| !self.served_at.contains_key(it)).zip(Some(scene.now)),
                );
                let is_alive = |pid| scene.machine.processes.contains_key(&pid);
                event.kind != Some(HoldKind::Login) || event.pid.is_some_and(is_alive)
            }
            "hold_ended" => self.may_end(books.ended_by(event), &event.why, books, scene),
            "vacated" => self.may_vacate(event.user(), event.board(), books, scene),
            "job_stopping" => may_stop(event, books, scene),
            "wait_ended" => may_leave(event, scene),
            _ => true,
        };
        assert!(has_cause, "this has no cause: {event:?}");
    }

    /// Returns when the hold began, or its user last typed in it or was on its board, unless they still are.
    pub fn last_seen(&self, hold: &Hold, Scene { machine, now, .. }: Scene<'_>) -> Option<Time> {
        let typed = hold.pid().and_then(|pid| machine.processes.get(&pid)?.busy_until());
        let used = self.used_at.get(&(hold.user, hold.board)).copied();
        Some(hold.since).max(typed).max(used).filter(|at| *at < now)
    }

    pub fn read_notice(&mut self, notice: &str, user: Uid, boards: &[u32], scene: Scene<'_>) {
        // What lingers is given up with the board.
        if ["ended", "reclaimed", "no_show", "stopped_idle"].contains(&notice) {
            boards.iter().for_each(|board| self.forget_logins(user, *board, scene));
        }
    }

    fn forget_logins(&mut self, user: Uid, board: u32, Scene { machine, .. }: Scene<'_>) {
        let is_anothers =
            |login| machine.processes.values().any(|it| it.login == Some(login) && it.user != user);
        self.logged_out.retain(|(it, login), _| *it != board || is_anothers(*login));
    }

    fn may_end(&mut self, hold: &Hold, why: &str, books: &Books, scene: Scene<'_>) -> bool {
        let Scene { scenario, act, now, .. } = scene;
        let (policy, &Hold { user, board, kind, .. }) = (&scenario.policy, hold);
        let since = hold
            .pid()
            .and_then(|it| self.served_at.get(&it))
            .map_or(hold.since, |it| hold.since.min(*it));
        let is_unused_for = |span| {
            let used_at = self
                .used_at
                .get(&(user, board))
                .copied()
                .filter(|at| hold.since <= *at)
                .unwrap_or_default();
            is_for_longer_than(span, used_at.max(since), now + SLACK) && is_away(hold, span, scene)
        };
        match why {
            "exited" if kind == HoldKind::Slurm => act == Act::Slurm,
            "logout" | "exited" => {
                self.logged_out.extend(
                    hold.pid().filter(|_| kind == HoldKind::Login).map(|it| ((board, it), now)),
                );
                !is_kept(hold, scene)
            }
            "expired" => hold.until.is_some_and(|until| until <= now),
            // A lock that has been given a new end is as old as before, which no event says.
            "limit" => match policy.limits.everyone.max_hold {
                Some(Bound::At(most)) => hold.until.is_some_and(|it| it <= now) && most <= now,
                _ => false,
            },
            "replaced" => act == Act::Lock { user } || kind == HoldKind::Timed,
            "released" => act == Act::Unlock { user } && kind != HoldKind::Process,
            "withdrawn" => act == Act::Withdraw { user },
            "forced" => act == Act::Force { board },
            // A program that has waited may have been led elsewhere in the end.
            "reclaimed" if hold.is_for_programs() && !is_kept(hold, scene) => true,
            "reclaimed" if has_stopped_program(user, books, scene) => true,
            "reclaimed" => policy.reclaim.contains(&kind) && is_unused_for(policy.reclaim_after),
            "no_show" => {
                let has_booking = books.on(board).any(|it| it.user == user && it.is_booked);
                let is_its_login =
                    kind == HoldKind::Login && books.ended_booking == Some((user, board));
                (has_booking || is_its_login) && is_unused_for(policy.schedule.no_show)
            }
            "yielded" => {
                let is_there =
                    scene.machine.on(board).any(|(_, it)| it.user == user && !it.want.preemptible);
                kind == HoldKind::Login && books.is_waiting(user) && !is_there
            }
            _ => false,
        }
    }

    /// A board lingers for what its logins have left at work.
    fn may_vacate(&mut self, user: Uid, board: u32, books: &Books, scene: Scene<'_>) -> bool {
        let is_left_at_work = |it: &Process| {
            it.user == user
                && it.job.is_none()
                && it.computes(scene.now)
                && it
                    .login
                    .and_then(|login| self.logged_out.get(&(board, login)))
                    .is_some_and(|at| it.began <= Some(*at))
        };
        let is_let_go = [Act::Unlock { user }, Act::Force { board }].contains(&scene.act);
        let may = is_let_go || !scene.machine.processes.values().any(is_left_at_work);
        self.forget_logins(user, board, scene);
        may && books.on(board).all(|hold| hold.user != user)
    }

    pub fn look(&mut self, status: &Status, books: &Books, scene: Scene<'_>) {
        let Scene { machine, now, .. } = scene;
        let holds = books.holds.iter().filter(|hold| has_outlived_holder(hold, scene));
        let lingering = status.boards.iter().filter(|board| {
            board.state == State::Lingering
                && machine.processes.values().all(|it| !board.is_owned_by(it.user))
        });
        let unkept = (holds.map(|hold| (hold.board, hold.program.clone())))
            .chain(lingering.map(|board| (board.index.board, None)))
            .filter(|_| books.is_sound(now));
        let since = |key| self.unkept.get(&key).copied().or(Some(now)).map(|since| (key, since));
        self.unkept = unkept.filter_map(since).collect();
        let old = self.unkept.iter().find(|(_, since)| **since + SLACK < now);
        assert!(old.is_none(), "nothing keeps this: {old:?}");
    }
}

/// Returns whether the hold's process lives, or work goes on that it must be kept for.
fn is_kept(hold: &Hold, Scene { machine, scenario, now, .. }: Scene<'_>) -> bool {
    let mut own = machine.processes.iter().filter(|(_, it)| it.user == hold.user);
    own.any(|(pid, it)| match hold.kind {
        HoldKind::Terminal => false,
        _ if hold.is_for_programs() => {
            it.role == Role::Program && it.job.is_none() && it.boards.contains(&hold.board)
        }
        _ if Some(*pid) == hold.pid() => true,
        _ => {
            let is_lately = |until| now + SLACK < until + scenario.policy.linger;
            it.job == hold.pid()
                && it.role != Role::Container
                && it.busy_until().is_some_and(is_lately)
        }
    })
}

fn has_outlived_holder(hold: &Hold, Scene { machine, now, .. }: Scene<'_>) -> bool {
    let mut own = machine.processes.iter().filter(|(_, it)| it.user == hold.user);
    match hold.kind {
        HoldKind::Timed => hold.until.is_some_and(|until| until < now),
        HoldKind::Hog | HoldKind::Slurm => false,
        HoldKind::Terminal => own.all(|(_, it)| it.role != Role::Login),
        _ if hold.is_for_programs() => own.all(|(_, it)| it.role != Role::Program),
        _ => own.all(|(pid, it)| ![Some(*pid), it.job].contains(&hold.pid())),
    }
}

/// Returns whether nobody has typed in the hold's login for so long, and nothing computes there.
fn is_away(hold: &Hold, span: Duration, Scene { machine, now, .. }: Scene<'_>) -> bool {
    let mut session = machine
        .processes
        .values()
        .filter(|it| it.login.is_some() && it.login == hold.pid() && it.job.is_none());
    session.all(|it| match it.role {
        Role::Login => it.busy_until().is_some_and(|typed| is_for_longer_than(span, typed, now)),
        _ => {
            !it.computes(now)
                || it.began.is_some_and(|at| now < at + SLACK)
                || !it.boards.is_empty()
        }
    })
}

fn has_stopped_program(user: Uid, books: &Books, Scene { machine, now, .. }: Scene<'_>) -> bool {
    books.stopping.iter().any(|(pid, (why, at))| {
        why == "idle"
            && now < *at + SLACK
            && machine.processes.get(pid).is_some_and(|it| it.user == user)
    })
}

fn may_stop(event: &Event, books: &Books, scene: Scene<'_>) -> bool {
    let Scene { machine, scenario, act, now } = scene;
    let pid = event.pid.expect("a job has a process");
    let inside = machine.processes.values().find(|it| it.job == Some(pid));
    let Some(job) = machine.processes.get(&pid).or(inside) else { return true };
    let is_with_its_job =
        job.job.is_some_and(|outer| outer != pid && books.stopping.contains_key(&outer));
    match event.why.as_str() {
        _ if is_with_its_job => true,
        "preempted" => job.want.preemptible,
        "cancelled" => act == Act::Cancel { pid },
        "time_limit" => {
            let mut holds = books.holds.iter().filter(|hold| hold.pid() == Some(pid));
            let has_limit =
                job.want.time.is_some() || scenario.policy.limits.everyone.max_time.is_some();
            has_limit && holds.all(|hold| hold.until.is_some_and(|until| until <= now))
        }
        "over_share" => job.boards.iter().any(|&board| {
            let own = books.on(board).filter(|hold| hold.user == job.user);
            let used: u64 = machine
                .on(board)
                .filter(|it| it.1.user == job.user)
                .map(|it| it.1.work.memory)
                .sum();
            own.filter_map(|hold| hold.share).max().is_none_or(|held| used > held)
        }),
        "idle" => {
            let is_idle =
                |span| job.busy_until().is_some_and(|at| is_for_longer_than(span, at, now));
            books.holds.iter().all(|hold| job.job.is_none() || hold.pid() != job.job)
                && scenario.policy.stop_after.is_some_and(is_idle)
        }
        _ => false,
    }
}

fn may_leave(event: &Event, Scene { machine, .. }: Scene<'_>) -> bool {
    let pid = machine.waiter(event.pid.unwrap_or(0), event.job);
    let Some(process) = pid.and_then(|pid| machine.processes.get(&pid)) else { return true };
    match event.why.as_str() {
        "served" => true,
        "timed_out" => {
            process.want.timeout.is_some() || process.want.no_wait || process.role == Role::Program
        }
        "withdrawn" => process.role == Role::Program || process.task.is_none(),
        _ => false,
    }
}
