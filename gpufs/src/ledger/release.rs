//! How holds end, and how a board lingers after the last of them.

use std::collections::BTreeSet;
use std::time::Duration;

use common::Uid;
use common::status::HoldKind;
use serde::Serialize;

use super::board::ECHO;
use super::{Board, Departure, Hold, Ledger, Log, ProcessId, Sight, Tenure, Term, Trail, What};
use crate::clock::Tick;
use crate::refusal::Refusal;

const MOST_TRAILS: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Logout,
    Exited,
    Expired,
    /// A timed hold was given a new end.
    Replaced,
    /// The caller had given up waiting, and never learned of its boards.
    Withdrawn,
    Released,
    Forced,
    /// It was idle, and someone needed the board.
    Reclaimed,
    /// By `limits.max_hold`.
    Limit,
}

/// Which of a user's holds a release is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Those made from the releaser's terminal or, if there are none, all but a running job's.
    Written,
    /// Those made from the releaser's terminal, but for jobs that it has started.
    Terminal,
    /// Terminal, timed and hog holds, wherever they were made.
    Locks,
    /// The process hold of this pid.
    Process(u32),
    /// Those that the old scripts' calls make.
    Scripts,
}

/// Who lets go.
#[derive(Debug, Clone, Copy)]
pub struct Releaser {
    pub uid: Uid,
    pub process: Option<ProcessId>,
    pub terminal: Option<ProcessId>,
}

impl Ledger {
    pub fn exited(&mut self, processes: &[ProcessId], now: Tick) {
        let gone = BTreeSet::from_iter(processes);
        self.leave(Departure::Exited, |waiter| waiter.processes().any(|own| gone.contains(&own)));
        let ends = |hold: &Hold| hold.term.process().is_some_and(|own| gone.contains(&own));
        self.update_all(|board, log| board.end_holds(ends, Ending::Exited, now, log));
    }

    /// Ends the holds that a login or a command took.
    pub fn end_request(&mut self, uid: Uid, token: u64, why: Ending, now: Tick) {
        self.update_all(|board, log| {
            if board.owner() == Some(uid) {
                board.end_holds(|hold| hold.answers(token), why, now, log);
            }
        });
    }

    /// The token of the newest login that this process has opened for the user.
    pub fn newest_login_by(&self, pid: u32, uid: Uid) -> Option<u64> {
        let owned = self.boards().filter(|(_, board)| board.owner() == Some(uid));
        let logins =
            owned.flat_map(|(_, board)| board.holds()).filter_map(|hold| match hold.term {
                Term::Login { process, token, .. } if process.pid == pid => {
                    Some((hold.since, token))
                }
                _ => None,
            });
        logins.max().map(|(_, token)| token)
    }

    /// Says whether anything was released.
    pub fn release(
        &mut self,
        uuid: &str,
        by: Releaser,
        scope: Scope,
        now: Tick,
    ) -> Result<bool, Refusal> {
        let Some((board, owner)) = self.board(uuid).and_then(|b| Some((b, b.owner()?))) else {
            return Ok(false);
        };
        if owner != by.uid {
            return Err(Refusal::NotOwner { board: board.index, owner });
        }
        let job =
            |hold: &Hold| hold.term.process().filter(|_| hold.term.kind() == HoldKind::Process);
        let from_here = |hold: &Hold| {
            (job(hold).is_some() && job(hold) == by.process)
                || (hold.terminal.is_some() && hold.terminal == by.terminal)
        };
        let everything = scope == Scope::Written && !board.holds().iter().any(from_here);
        let ends = |hold: &Hold| match (scope, hold.term.kind()) {
            _ if everything => job(hold).is_none(),
            (Scope::Written, _) => from_here(hold),
            (Scope::Terminal, _) => {
                from_here(hold) && job(hold).is_none_or(|job| Some(job) == by.terminal)
            }
            (Scope::Locks, kind) => !matches!(kind, HoldKind::Login | HoldKind::Process),
            (Scope::Process(pid), _) => job(hold).is_some_and(|job| job.pid == pid),
            // The hold of a `gpulock run` is made from no terminal.
            (Scope::Scripts, kind) => {
                kind == HoldKind::Hog || (job(hold).is_some() && hold.terminal.is_some())
            }
        };
        if !board.holds().iter().any(ends) {
            match board.holds().iter().find_map(job) {
                Some(job) if everything => {
                    return Err(Refusal::JobRunning { board: board.index, pid: job.pid });
                }
                _ if everything => {}
                _ => return Ok(false),
            }
        }
        self.update(uuid, |board, log| {
            board.end_holds(ends, Ending::Released, now, log);
            // A script that locks and unlocks has not spoken for what an earlier login left running.
            let others_live_on =
                board.tenure.as_ref().is_some_and(|tenure| !tenure.trails.is_empty());
            if board.holds().is_empty() && (everything || !others_live_on) {
                board.vacate(log);
            }
        });
        Ok(true)
    }

    /// Ends every hold on a board, whoever owns it.
    pub fn force(&mut self, uuid: &str, now: Tick) {
        self.update(uuid, |board, log| {
            board.end_holds(|_| true, Ending::Forced, now, log);
            board.vacate(log);
        });
    }
}

impl Tenure {
    /// The older half become one trail, which takes in whatever the owner has detached since.
    fn bound_trails(&mut self) {
        if self.trails.len() > MOST_TRAILS {
            let origin = |trail| match trail {
                Trail::Login { process, .. } | Trail::Terminal { leader: process, .. } => process,
            };
            let oldest = self
                .trails
                .drain(..self.trails.len() - MOST_TRAILS / 2)
                .map(origin)
                .min_by_key(|it| it.start);
            self.trails.splice(..0, oldest.map(|process| Trail::Login { process, audit: None }));
            self.watch.new_trails.retain(|(trail, _)| self.trails.contains(trail));
        }
    }
}

impl Board {
    pub(super) fn end_holds(
        &mut self,
        ends: impl Fn(&Hold) -> bool,
        why: Ending,
        now: Tick,
        log: &mut Log,
    ) {
        let Some(tenure) = &mut self.tenure else { return };
        let before = tenure.holds.len();
        for hold in tenure.holds.extract_if(.., |hold| ends(hold)) {
            log.push((Some(tenure.uid), What::Ended(hold, why)));
            if matches!(why, Ending::Logout | Ending::Exited) {
                tenure.watch.surveyed = false;
                tenure.trails.extend(hold.term.trail());
                tenure.watch.new_trails.extend(hold.term.trail().map(|trail| (trail, now)));
            }
            (tenure.watch.active_at, tenure.watch.lives_on) = (now, false);
            tenure.youngest = tenure.youngest.max(Some(hold.since));
            self.ended_at = Some(now);
        }
        if tenure.holds.len() < before {
            tenure.summarize();
            tenure.bound_trails();
        }
    }

    /// Frees a board without holds once its owner's work is gone, or has been idle for `linger`.
    pub(super) fn review_lingering(&mut self, linger: Duration, now: Tick, log: &mut Log) {
        let Some(tenure) = self.tenure.as_ref().filter(|tenure| tenure.holds.is_empty()) else {
            return;
        };
        if self.sight == Sight::Lost {
            // No sample may ever come, so its owner's processes alone decide. Should the board come
            // back with something still on it, that makes it busy.
            if tenure.trails.is_empty() && tenure.watch.on_board.is_empty() {
                self.vacate(log);
            }
            return;
        }
        let Some(usage) = self.usage().filter(|_| self.sampled_afresh()) else { return };
        let lives_on = usage.includes_work_of(tenure.uid) || !tenure.trails.is_empty();
        let settled = self.ended_at.is_none_or(|end| now >= end + ECHO);
        // Even with no time to linger, a login that goes on under mosh must first be looked for.
        let looked_at = tenure.watch.surveyed || tenure.trails.is_empty() || settled;
        if !lives_on || (looked_at && now >= tenure.watch.active_at + linger) {
            self.vacate(log);
        } else if settled
            && let Some(tenure) =
                self.tenure.as_mut().filter(|tenure| !tenure.watch.lingering_announced)
        {
            tenure.watch.lingering_announced = true;
            log.push((Some(tenure.uid), What::Lingering));
        }
    }

    pub(super) fn vacate(&mut self, log: &mut Log) {
        log.extend(self.tenure.take().map(|tenure| (Some(tenure.uid), What::Vacated)));
    }
}
