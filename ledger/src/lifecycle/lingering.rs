//! Lingering: after a user's last hold has ended, a board stays theirs while what they left running
//! goes on working.

use std::collections::BTreeMap;
use std::time::Duration;

use common::Uid;

use crate::ledger::Ledger;
use crate::model::*;

/// An ownership remembers this many ended sessions.
const MAX_ENDED_SESSIONS: usize = 256;

/// What a user may have left running for one board, and must be looked for among the processes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Leftovers {
    pub board: Uuid,
    pub sessions: Vec<Session>,
    /// These are the pids of the user's work on the board.
    pub on_board: Vec<u32>,
    /// These are the user's preemptible jobs, whose processes are no login's or terminal's work.
    pub preemptible: Vec<ProcessId>,
    /// If the board lingers, this is when that ends unless some work is seen.
    pub lingers_until: Option<Tick>,
}

/// What a look for a board's [`Leftovers`] has found.
#[derive(Debug, Clone, Default)]
pub struct Findings {
    /// These sessions have no process left.
    pub gone: Vec<Session>,
    /// These pids were on the board, and have exited.
    pub exited: Vec<u32>,
    /// A living process on the board belongs to no preemptible job.
    pub is_on_board: bool,
    /// Each living process has used this many hundredths of a second on the CPU.
    pub cpu_times: BTreeMap<ProcessId, u64>,
    /// This is the busiest of them that is a program.
    pub program: Option<Program>,
}

impl Ledger {
    /// Returns an entry for each of the user's boards that lingers, or has ended sessions.
    pub fn leftovers(&self, user: Uid) -> Vec<Leftovers> {
        let of_board = |board: &Board| {
            let own = board.ownership(user)?;
            (own.is_lingering() || !own.ended_sessions.is_empty()).then(|| Leftovers {
                board: board.uuid.clone(),
                sessions: own.ended_sessions.clone(),
                // Beside shares that are still held, what is on the board may be theirs.
                on_board: if own.holds.has_share() {
                    Vec::new()
                } else {
                    own.activity.on_board.clone()
                },
                preemptible: self.preemptible_jobs(user).map(|job| job.process).collect(),
                lingers_until: match own.is_lingering() {
                    true => Some(own.activity.active_at),
                    false => own.surplus().map(|ended| own.last_use_of(ended)).min(),
                }
                .map(|active_at| active_at + self.policy.linger),
            })
        };
        self.boards.values().filter_map(of_board).collect()
    }

    fn preemptible_jobs(&self, user: Uid) -> impl Iterator<Item = &Job> {
        self.jobs.of(user).map(|(_, job)| job).filter(|job| job.preemptible)
    }

    pub fn surveyed(
        &mut self,
        uuid: &str,
        user: Uid,
        Findings { mut gone, exited, is_on_board, cpu_times, program }: Findings,
    ) {
        let linger = self.policy.linger;
        self.edit(uuid, |board, log| {
            log.outbox.replan |= board.is_changing_hands(log.now);
            // Under preemptible jobs a board lingers just as it would without them. Then it is only borrowed.
            if let Some(own) = board.ownership_mut(user).filter(|own| own.lingers_under_borrowing())
            {
                if is_on_board {
                    own.activity.active_at = log.now;
                    gone.clear();
                } else if log.now >= own.activity.active_at + linger {
                    own.forget_ended(|_| true);
                    own.class = Class::Preemptible;
                }
                log.outbox.replan = true;
            }
            if let Some(own) = board.ownership_mut(user) {
                let is_in_grace = |ended_at: &Tick| log.now < *ended_at + RELEASE_GRACE;
                log.outbox.replan |= own.has_shares() && !gone.is_empty();
                own.forget_ended(|session| session.is_some_and(|it| gone.contains(&it)));
                let Ownership { ended_sessions, activity, .. } = &mut *own;
                activity.just_ended.retain(|(it, at)| is_in_grace(at) && !gone.contains(it));
                activity.on_board.retain(|pid| !exited.contains(pid));
                activity.surveyed = true;
                activity.lives_on = ended_sessions.len() > activity.just_ended.len();
                if activity.cpu.read(cpu_times, linger, log.now) {
                    (activity.active_at, activity.computed_at) = (log.now, Some(log.now));
                }
                activity.program = program;
                log.outbox.replan |= own.shed_idle_surplus(linger, log.now);
            }
            board.ownership_mut(user).into_iter().for_each(Ownership::review_class);
            board.review_lingering(linger, log);
        });
    }
}

impl Ownership {
    /// Keeps what lingering needs to know of holds that have just ended.
    pub(super) fn remember(&mut self, ended: &[Hold], why: EndReason, now: Tick) {
        if matches!(why, EndReason::Logout | EndReason::Exited | EndReason::Expired) {
            for hold in ended {
                self.add_ended(EndedPart {
                    session: hold.term.session(),
                    part: hold.part(),
                    since: now,
                });
                self.activity.just_ended.extend(hold.term.session().map(|session| (session, now)));
            }
            self.activity.surveyed &= why == EndReason::Expired;
        }
        // Preemptible jobs on a board that lingers must not keep it lingering.
        if self.class != Class::Firm || ended.iter().any(|hold| !hold.preemptible) {
            self.activity.active_at = now;
        }
        self.activity.lives_on = false;
        self.review_class();
        self.youngest_ended = self.youngest_ended.max(ended.iter().map(|hold| hold.since).max());
        if self.ended_sessions.len() > MAX_ENDED_SESSIONS {
            self.forget_older_sessions();
        }
    }

    fn last_use_of(&self, ended: &EndedPart) -> Tick {
        ended
            .since
            .max(self.activity.overflowed_at)
            .max(self.activity.computed_at.unwrap_or_default())
    }

    /// Beside its user's other shares, what an ended hold has left idle lingers no longer than it would
    /// alone. Returns whether any has stopped.
    fn shed_idle_surplus(&mut self, linger: Duration, now: Tick) -> bool {
        let idle = self
            .surplus()
            .filter(|ended| now >= self.last_use_of(ended) + linger.max(RELEASE_GRACE));
        let idle = Vec::from_iter(idle.filter_map(|ended| ended.session));
        self.forget_ended(|session| session.is_some_and(|it| idle.contains(&it)));
        !idle.is_empty()
    }

    /// What the older half have left keeps the board only by being on it, or by having started CUDA.
    fn forget_older_sessions(&mut self) {
        let older =
            self.ended_sessions[..self.ended_sessions.len() - MAX_ENDED_SESSIONS / 2].to_vec();
        self.forget_ended(|session| session.is_some_and(|it| older.contains(&it)));
        self.activity.just_ended.retain(|(session, _)| self.ended_sessions.contains(session));
    }
}

impl Board {
    /// Ends each lingering whose work is gone, or has been idle for `linger`.
    pub(super) fn review_lingering(&mut self, linger: Duration, log: &mut BoardLog<'_>) {
        let now = log.now;
        let lingering = self.ownerships.iter().filter(|it| it.is_lingering());
        let over: Vec<Uid> = lingering
            .filter(|it| self.is_lingering_over(it, linger, now))
            .map(|it| it.user)
            .collect();
        self.vacate(|ownership| over.contains(&ownership.user), log);
        if self.is_sampled_afresh() && !self.had_hold_within(RELEASE_GRACE, now) {
            for ownership in self.ownerships.iter_mut().filter(|it| it.is_lingering()) {
                if !std::mem::replace(&mut ownership.activity.lingering_announced, true) {
                    log.announce(Some(ownership.user), Event::Lingering);
                }
            }
        }
    }

    fn is_lingering_over(&self, ownership: &Ownership, linger: Duration, now: Tick) -> bool {
        let Ownership { user, ended_sessions, activity, .. } = ownership;
        match &self.sample {
            // No sample may ever come, so the user's processes alone decide. If the board comes back
            // with something still on it, that makes it busy.
            SampleState::Lost => ended_sessions.is_empty() && activity.on_board.is_empty(),
            // A share stays its user's while they have a process in it, as a board would be busy.
            SampleState::Seen { usage, .. }
                if self.is_shared() && usage.users.contains(&Some(*user)) =>
            {
                false
            }
            SampleState::Seen { usage, .. } if self.is_sampled_afresh() => {
                // One container of root's must not keep every share that ever lay beside it.
                let is_on_board = !self.is_shared() && usage.includes_work_of(*user);
                let lives_on = is_on_board || !ended_sessions.is_empty();
                // Even with no time to linger, a login that goes on under mosh must first be looked for.
                let looked_for = activity.surveyed
                    || ended_sessions.is_empty()
                    || !self.had_hold_within(RELEASE_GRACE, now);
                !lives_on || (looked_for && now >= activity.active_at + linger)
            }
            SampleState::Seen { .. } | SampleState::Awaited { .. } => false,
        }
    }
}
