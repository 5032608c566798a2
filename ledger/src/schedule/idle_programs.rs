//! `idle.stop_after`: programs that stand idle give way to a waiter, after a warning.

use std::time::Duration;

use common::Uid;

use super::{Decision, Offer, Proposal};
use crate::ledger::Ledger;
use crate::model::*;

/// A program that is stopped for being idle is a job with this bit and its pid for a token.
const IDLE_TOKEN: u64 = 1 << 62;

impl Ledger {
    /// Warns the owners of the idle programs that keep a waiter from starting, and later proposes to stop those.
    pub(super) fn stop_idle_programs(&mut self) -> Option<Proposal> {
        let span = self.policy.stop_after?;
        let (now, notice) = (self.now(), notice_of(span));
        let (in_the_way, proposal) = self.idle_in_the_way(span).unwrap_or_default();
        for (uuid, board) in &mut self.boards {
            let warnings =
                board.ownerships.iter_mut().map(|own| &mut own.presence.warned_of_stop_at);
            warnings.filter(|_| !in_the_way.contains(uuid)).for_each(|it| *it = None);
        }
        let is_due = |uuid: &Uuid| {
            let presence = &self.boards[uuid].ownerships[0].presence;
            presence.warned_of_stop_at.is_some_and(|at| presence.checked_at >= Some(at + notice))
        };
        if in_the_way.iter().all(is_due) {
            return proposal;
        }
        for uuid in &in_the_way {
            self.edit(uuid, |board, log| {
                let own = &mut board.ownerships[0];
                match own.presence.warned_of_stop_at.map(|at| at + notice) {
                    None => {
                        own.presence.warned_of_stop_at = Some(now);
                        log.notify(own.user, News::IdleEnding { at: now + notice });
                    }
                    // One more look comes between the warning's end and the stop.
                    Some(end) if end <= now && own.presence.asked_at < Some(end) => {
                        own.ask_for_presence(log)
                    }
                    Some(_) => {}
                }
            });
        }
        None
    }

    /// Returns the boards whose idle programs are all that keeps the next waiter from starting, and the promise
    /// of those boards if that waiter's others are sure.
    fn idle_in_the_way(&self, span: Duration) -> Option<(Vec<Uuid>, Option<Proposal>)> {
        let boards = self.boards_by_index();
        let waiters = self.plan.order.iter().flat_map(|user| self.queue.firm_fronts(*user));
        let mut waiters =
            waiters.filter(|it| self.is_contending(it) && !self.queue.absent.contains(&it.id));
        waiters.find_map(|waiter @ Waiter { id, boards: wanted, .. }| {
            let ask = self.ask_for(&boards, waiter, self.rank(*id));
            let offers = ask.offers();
            let open = offers.eligible(wanted).filter(|offer| ask.is_open(offer));
            let (soon, mut idle): (Vec<_>, Vec<_>) = open.partition(|it| it.is_at_hand());
            idle.retain(|it| !ask.owns(it.board) && self.has_only_idle_programs(it.board, span));
            idle.sort_by_key(|offer| offer.board.idle_since());
            let lacking = idle.get(..(wanted.count as usize).checked_sub(soon.len())?)?;
            let chosen = [&soon[..], lacking].concat();
            (!lacking.is_empty() && ask.within_limits(&chosen)).then_some(())?;
            let victims = chosen
                .iter()
                .flat_map(|it| self.victims_on(it).into_iter().map(|victim| (it.board, victim)));
            let boards = Ok(chosen.iter().map(|offer| offer.board).collect());
            let decision = Decision { victims: victims.collect(), ..Decision::of(boards) };
            let promise =
                soon.iter().all(|it| it.is_sure()).then(|| ask.propose_turn(waiter, decision));
            Some((lacking.iter().map(|offer| offer.board.uuid.clone()).collect(), promise))
        })
    }

    fn victims_on(&self, offer: &Offer<'_>) -> Vec<Victim> {
        let Some(user) = offer.board.owners().next().filter(|_| !offer.is_at_hand()) else {
            return offer.victims().into();
        };
        let stop = |(process, _): (&ProcessId, _)| {
            Victim::Program(
                RequestId { user, token: IDLE_TOKEN | u64::from(process.pid) },
                *process,
            )
        };
        let programs = self.programs_on(&offer.board.uuid, user).map(stop);
        programs.chain([Victim::Owner(user, EndReason::Reclaimed)]).collect()
    }

    /// Returns whether the board would be free once its one owner's idle programs were stopped.
    fn has_only_idle_programs(&self, board: &Board, span: Duration) -> bool {
        let ([own], Some(usage)) = (&board.ownerships[..], board.usage()) else { return false };
        let programs = Vec::from_iter(self.programs_on(&board.uuid, own.user));
        let is_known = |(pid, _): &(u32, Uid)| programs.iter().any(|(it, _)| it.pid == *pid);
        let yields =
            |hold: &Hold| hold.is_for_programs() || self.policy.reclaim.contains(&hold.kind());
        board.is_in_service()
            && own.program_idle_since().is_some_and(|since| since + span <= self.now())
            && own.holds.iter().all(|hold| yields(hold) && hold.since + span <= self.now())
            && own.has_steered_hold()
            && !programs.iter().any(|(process, _)| self.queue.encloses_waiter(process))
            && !usage.users.contains(&None)
            && usage.processes.iter().all(is_known)
            // A program may be at work on another of its boards.
            && programs.iter().flat_map(|(_, it)| &it.boards).all(|(_, other)| {
                let own = self.boards.get(other).and_then(|other| other.ownership(own.user));
                own.is_none_or(|it| it.program_idle_since().is_some_and(|at| at + span <= self.now()))
            })
    }
}
