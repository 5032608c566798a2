//! The programs that have started CUDA: their exits, and stopping those that are idle.

use std::time::Duration;

use common::Uid;

use super::expiry::notice_of;
use crate::effect::News;
use crate::ledger::Ledger;
use crate::model::*;
use crate::schedule::Standing;
use crate::stored::Change;

/// A program that is stopped for being idle is a job with this bit and its pid for a token.
const IDLE_TOKEN: u64 = 1 << 62;

impl Ledger {
    pub(crate) fn programs_on(
        &self,
        uuid: &str,
        user: Uid,
    ) -> impl Iterator<Item = (&ProcessId, &SteeredProgram)> {
        self.programs.iter().filter(move |(_, it)| it.user == user && it.has(uuid))
    }

    /// Forgets programs that have exited. Their holds pass to others that have the same boards.
    pub(super) fn forget_programs(&mut self, processes: &[ProcessId]) {
        let gone = Vec::from_iter(processes.iter().filter_map(|it| self.programs.remove_entry(it)));
        self.outbox.changes.extend(gone.iter().map(|(id, _)| Change::Program(*id, None)));
        let is_left = |hold: &Hold| hold.steered && gone.iter().any(|it| hold.job() == Some(it.0));
        let with_heir = |hold: &Hold| {
            let (id, heir) =
                self.programs_on(&hold.board, hold.user).find(|it| !it.1.is_in_job())?;
            Some((hold.clone(), Term::Process(*id), Some(heir.name.clone())))
        };
        let left = self.holds().filter(|hold| is_left(hold));
        for (hold, term, program) in Vec::from_iter(left.filter_map(with_heir)) {
            self.edit(&hold.board, |board, log| {
                let pass_on = |it: &mut Hold| (it.term, it.program) = (term, program.clone());
                let own = board.ownership_mut(hold.user).into_iter();
                own.for_each(|own| own.holds.amend(|it| it.id == hold.id, pass_on, log));
            });
        }
    }

    /// Undoes the steering of a program that has given up on the answer.
    pub fn withdraw_program(&mut self, process: ProcessId) {
        self.forget_programs(&[process]);
        self.queue.leave(|it| it.client == Some(process), Departure::Withdrawn, &mut self.outbox);
        let is_its = |hold: &Hold| hold.steered && hold.job() == Some(process);
        self.edit_all(|board, log| board.end_holds(is_its, EndReason::Withdrawn, log));
        self.outbox.let_go.insert(process);
    }

    /// Warns the owners of idle programs that keep a waiter from starting, and later stops those.
    pub(crate) fn stop_idle_programs(&mut self) {
        let Some(span) = self.policy.stop_after else { return };
        let (now, notice) = (self.now(), notice_of(span));
        let in_the_way = self.idle_in_the_way(span);
        for (uuid, board) in &mut self.boards {
            let warnings =
                board.ownerships.iter_mut().map(|own| &mut own.presence.warned_of_stop_at);
            warnings.filter(|_| !in_the_way.contains(uuid)).for_each(|it| *it = None);
        }
        let is_due = |uuid: &Uuid| {
            let presence = &self.boards[uuid].ownerships[0].presence;
            presence.warned_of_stop_at.is_some_and(|at| presence.checked_at >= Some(at + notice))
        };
        let are_all_due = in_the_way.iter().all(is_due);
        for uuid in &in_the_way {
            let user = self.boards[uuid].ownerships[0].user;
            if are_all_due {
                self.stop_programs(uuid, user);
                continue;
            }
            self.edit(uuid, |board, log| {
                let own = &mut board.ownerships[0];
                match own.presence.warned_of_stop_at.map(|at| at + notice) {
                    None => {
                        own.presence.warned_of_stop_at = Some(now);
                        log.notify(user, News::IdleEnding { at: now + notice });
                    }
                    // One more look comes between the warning's end and the stop.
                    Some(end) if end <= now && own.presence.asked_at < Some(end) => {
                        own.ask_for_presence(log)
                    }
                    Some(_) => {}
                }
            });
        }
    }

    /// Returns the boards whose idle programs are all that keeps the next waiter from starting.
    fn idle_in_the_way(&self, span: Duration) -> Vec<Uuid> {
        // What is being stopped may be enough.
        if self.jobs.0.values().any(|job| job.stopping.is_some() && !job.is_stuck(self.now())) {
            return Vec::new();
        }
        let boards = self.boards_by_index();
        let mut waiters = self.plan.order.iter().flat_map(|user| self.queue.firm_fronts(*user));
        let enough = waiters.find_map(|Waiter { id, boards: wanted, hold, .. }| {
            let is_head = self.plan.head.as_ref().is_some_and(|head| head.id == *id);
            let standing = if is_head { Standing::First } else { Standing::Behind };
            let context = self.context(&boards, hold, standing);
            let open = wanted.eligible(&context).filter(|it| context.keep_clear(it).is_ok());
            let (mut soon, mut idle): (Vec<_>, Vec<_>) =
                open.partition(|board| wanted.can_have_soon(&context, board));
            idle.retain(|it| !it.is_owned_by(id.user) && self.has_only_idle_programs(it, span));
            idle.sort_by_key(|board| board.idle_since());
            let lacking = idle.get(..(wanted.count as usize).checked_sub(soon.len())?)?;
            soon.extend(lacking);
            (!lacking.is_empty() && context.affords(&soon) && !self.queue.absent.contains(id))
                .then(|| lacking.iter().map(|board| board.uuid.clone()).collect())
        });
        enough.unwrap_or_default()
    }

    /// Returns whether the board would be free once its one owner's idle programs were stopped.
    fn has_only_idle_programs(&self, board: &Board, span: Duration) -> bool {
        let ([own], Some(usage)) = (&board.ownerships[..], board.usage()) else { return false };
        let programs = Vec::from_iter(self.programs_on(&board.uuid, own.user));
        let is_known = |(pid, _): &(u32, Uid)| programs.iter().any(|(it, _)| it.pid == *pid);
        let yields = |hold: &Hold| hold.steered || self.policy.reclaim.contains(&hold.kind());
        board.is_in_service()
            && own.program_idle_since().is_some_and(|since| since + span <= self.now())
            && own.holds.iter().all(|hold| yields(hold) && hold.since + span <= self.now())
            && own.has_steered_hold()
            && !usage.users.contains(&None)
            && usage.processes.iter().all(is_known)
            // A program may be at work on another of its boards.
            && programs.iter().flat_map(|(_, it)| &it.boards).all(|(_, other)| {
                let own = self.boards.get(other).and_then(|other| other.ownership(own.user));
                own.is_none_or(|it| it.program_idle_since().is_some_and(|at| at + span <= self.now()))
            })
    }

    fn stop_programs(&mut self, uuid: &str, user: Uid) {
        let job = |(process, it): (&ProcessId, &SteeredProgram)| Job {
            process: *process,
            program: Some(it.name.clone()),
            boards: vec![uuid.into()],
            since: self.now(),
            ..Job::default()
        };
        for job in Vec::from_iter(self.programs_on(uuid, user).map(job)) {
            let id = RequestId { user, token: IDLE_TOKEN | u64::from(job.process.pid) };
            self.add_and_stop(id, job, StopReason::Idle);
        }
        self.evict(uuid, user, EndReason::Reclaimed);
    }
}
