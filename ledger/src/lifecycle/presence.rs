//! Telling whether someone who holds a board without using it is at work all the same: typing, or
//! computing on the CPU.
//!
//! That takes a look at the user's processes, so it is asked for only where it decides something: now
//! and then on a board that could come to be reclaimed or whose program may be idle, once more before it
//! is taken, and before a job is put on it.

use std::collections::BTreeMap;
use std::time::Duration;

use common::Uid;
use common::status::{HoldKind, State};

use crate::ledger::Ledger;
use crate::model::*;

/// A board that could come to be reclaimed is checked this many times in `idle.reclaim_after`.
const CHECKS: u32 = 12;
const MAX_CHECK_PERIOD: Duration = Duration::from_secs(300);

/// The sessions whose processes speak for a user on one board.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BoardSessions {
    pub board: Uuid,
    pub sessions: Vec<Session>,
    /// These are the first processes of the jobs that hold the board.
    pub jobs: Vec<ProcessId>,
    /// The user's processes that are in no board's sessions count here, as an old tmux's panes do. This
    /// is the board of their newest login, which is the one that such a pane is given, even once that has ended.
    pub takes_strays: bool,
}

/// A program that is younger than this may still be loading its libraries and its data.
const STARTING_TIME: Duration = Duration::from_secs(300);

/// One of a user's processes, other than a helper.
#[derive(Debug, Clone, Default)]
pub struct SeenProcess {
    pub id: ProcessId,
    pub is_program: bool,
    pub age: Duration,
    /// It has used this many hundredths of a second on the CPU, and is on one at this moment.
    pub cpu_time: u64,
    pub is_running: bool,
    /// Its terminal last had input this long ago.
    pub input_ago: Option<Duration>,
    /// It is in these of the boards' sessions, and in the job with this first process.
    pub sessions: Vec<Session>,
    pub job: Option<ProcessId>,
    /// It asks for a board, or waits for a command of gpulock's, and so starts nothing meanwhile.
    pub is_waiting: bool,
}

/// What the processes that speak for a user on one board add up to.
#[derive(Debug, Clone, Default)]
pub struct PresenceReport {
    pub started: Tick,
    /// Each process has used this many hundredths of a second on the CPU.
    pub cpu_times: BTreeMap<ProcessId, u64>,
    /// A program is on a CPU at this moment.
    pub is_computing: bool,
    /// One of their terminals last had input this long ago.
    pub input_ago: Option<Duration>,
    pub has_program: bool,
    /// A program has just started or is computing, and may be about to use the board.
    pub is_starting_work: bool,
}

impl Ledger {
    pub fn sessions_of(&self, user: Uid) -> Vec<BoardSessions> {
        let logins =
            self.holds().filter(|hold| hold.user == user && hold.kind() == HoldKind::Login);
        let last_login = |board: &Board| {
            let ended = board.ownership(user)?.ended_sessions.iter();
            let logins = ended.filter(|it| matches!(it, Session::Login { .. }));
            logins.map(|it| (it.origin().start, it.origin().pid)).max()
        };
        let lingering = self.boards.values().filter_map(|it| Some((last_login(it)?, &it.uuid)));
        let newest = (logins.max_by_key(|hold| hold.id).map(|hold| &hold.board))
            .or(lingering.max().map(|(_, uuid)| uuid));
        let of_board = |board: &Board| {
            let own = board.ownership(user)?;
            let open = own.holds.iter().filter_map(|hold| hold.term.session());
            let of_program = |(process, it): (&ProcessId, &SteeredProgram)| match it.session {
                SessionId::Audit(audit) => Some(Session::Login { process: *process, audit }),
                SessionId::Job(_) => None,
            };
            let programs = self.programs_on(&board.uuid, user).filter_map(of_program);
            Some(BoardSessions {
                board: board.uuid.clone(),
                sessions: open.chain(own.ended_sessions.iter().copied()).chain(programs).collect(),
                jobs: own
                    .holds
                    .iter()
                    .filter(|it| it.is_for_cgroup())
                    .filter_map(|hold| hold.job())
                    .collect(),
                takes_strays: newest == Some(&board.uuid),
            })
        };
        self.boards.values().filter_map(of_board).collect()
    }

    /// Takes in a look at a user's processes, which began then with these of [their boards](Self::sessions_of).
    /// A job's processes speak only for the job's own boards.
    pub fn processes_seen(
        &mut self,
        user: Uid,
        started: Tick,
        boards: &[BoardSessions],
        processes: &[SeenProcess],
    ) {
        let is_in_job = |board: &BoardSessions, it: &SeenProcess| {
            it.job.is_some_and(|job| board.jobs.contains(&job))
        };
        let is_in_shell = |board: &BoardSessions, it: &SeenProcess| {
            it.sessions.iter().any(|it| board.sessions.contains(it))
        };
        for board in boards {
            let speaks = |it: &&SeenProcess| match boards.iter().any(|any| is_in_job(any, it)) {
                true => is_in_job(board, it),
                false => {
                    is_in_shell(board, it)
                        || (board.takes_strays && !boards.iter().any(|any| is_in_shell(any, it)))
                }
            };
            let own = Vec::from_iter(processes.iter().filter(speaks));
            let programs = || own.iter().filter(|it| it.is_program);
            let report = PresenceReport {
                started,
                cpu_times: own.iter().map(|it| (it.id, it.cpu_time)).collect(),
                is_computing: programs().any(|it| it.is_running),
                input_ago: own.iter().filter_map(|it| it.input_ago).min(),
                has_program: programs().next().is_some(),
                is_starting_work: programs().any(|it| {
                    !it.is_waiting && it.job.is_none() && (it.is_running || it.age < STARTING_TIME)
                }),
            };
            self.presence_checked(&board.board, user, report);
        }
    }

    pub fn presence_checked(&mut self, uuid: &str, user: Uid, report: PresenceReport) {
        let reclaim_after = self.policy.reclaim_after;
        self.edit(uuid, |board, log| {
            log.outbox.replan |= board.reclaim_pending_since.is_some();
            let Some(Ownership { presence, .. }) = board.ownership_mut(user) else { return };
            // The first reading has none to be compared with, and may be the one that decides.
            let works_now = report.is_computing && !presence.cpu.has_baseline();
            let has_worked = presence.cpu.read(report.cpu_times, reclaim_after, log.now);
            let worked_at = (works_now || has_worked).then_some(log.now);
            let seen_at = worked_at.max(report.input_ago.map(|ago| log.now.before(ago)));
            presence.seen_at = presence.seen_at.max(seen_at);
            presence.knows_of_reclaim &= seen_at.is_none_or(|at| log.now >= at + reclaim_after);
            presence.checked_at = presence.checked_at.max(Some(report.started));
            presence.has_program = report.has_program;
            presence.starting_work_at = report.is_starting_work.then_some(log.now);
        });
    }

    /// Returns whether this user's next job could go either on a board that a shell of theirs has, or on
    /// a free one. Which is better then depends on what else they are starting.
    pub fn has_choice_of_board(&self, user: Uid) -> bool {
        let is_idle_in_shell = |board: &Board| {
            board.ownership(user).is_some_and(|own| own.has_shell() && own.idle_since.is_some())
                && board.oldest_hold(HoldKind::Process).is_none()
        };
        let has_other = |board: &Board| board.state() == State::Free || board.is_shared();
        let is_idle_share = |board: &Board| {
            board.is_idle_share_of(user) && board.ownership(user).is_some_and(Ownership::has_shell)
        };
        self.boards.values().any(|board| is_idle_in_shell(board) || is_idle_share(board))
            && self.boards.values().any(has_other)
    }
}

impl Ownership {
    /// Returns whether a login or a terminal, open or ended, has the board.
    pub(crate) fn has_shell(&self) -> bool {
        self.holds.kinds().any(|kind| KindRules::of(kind).is_shell)
            || !self.ended_sessions.is_empty()
    }

    pub(crate) fn ask_for_presence(&mut self, log: &mut BoardLog<'_>) {
        if self.has_shell() || self.has_program() {
            self.presence.asked_at = Some(log.now);
            log.outbox.effects.push(Effect::CheckPresence(self.user));
        }
    }

    pub(super) fn ask_for_presence_if_due(&mut self, policy: &Policy, log: &mut BoardLog<'_>) {
        let span = policy.stop_after.unwrap_or(Duration::MAX).min(policy.reclaim_after);
        let due =
            self.presence.asked_at.unwrap_or(self.since) + (span / CHECKS).min(MAX_CHECK_PERIOD);
        let may_be_idle = (self.idle_since.is_some() && self.has_only_holds_that_yield(policy))
            || (self.activity.unloaded_since.is_some() && self.has_program());
        if may_be_idle && log.now >= due {
            self.ask_for_presence(log);
        }
    }
}
