//! One round of the queue: the head is tried first, then the other waiters in order, and the
//! preemptible ones last.
//!
//! While a board is changing hands, those who could start only claim their boards, for a moment at most. Otherwise the
//! order would depend on when a sample comes, and a later job could take its user's board before anyone else may.

use std::collections::{BTreeMap, BTreeSet};

use common::status::HoldKind;
use common::{Index, Uid};

use super::{Ask, OffersCache, Proposal, Rank};
use crate::ledger::Ledger;
use crate::model::*;

struct Round<'a> {
    ledger: &'a Ledger,
    boards: &'a [&'a Board],
    claims: BTreeMap<Index, Uid>,
    /// These boards are closed to the waiters that have yet to be tried.
    needed: Vec<Index>,
    /// The claims will add this to their users' counts of boards.
    costs: Vec<(Uid, Fraction)>,
    /// The owners of these boards must be looked at again.
    doubtful: Vec<Uuid>,
    /// A waiter would start, were it not for the reservation.
    is_anyone_kept_off: bool,
    /// A board has yet to be sampled since a hold ended there, or a waiter ahead is about to start.
    is_unsettled: bool,
    may_hold_back: bool,
    has_held_back: bool,
}

enum Attempt {
    Starts(Box<Proposal>),
    Claims,
    Waits,
}

impl Attempt {
    fn start(self) -> Option<Proposal> {
        if let Attempt::Starts(proposal) = self { Some(*proposal) } else { None }
    }
}

impl Ledger {
    /// Proposes to serve the first waiter that can have its boards now, or to stop jobs for it.
    pub(super) fn play_round(&mut self) -> Option<Proposal> {
        let boards = self.boards_by_index();
        let (claims, needed, costs, doubtful, is_anyone_kept_off, has_held_back) =
            Default::default();
        let now = self.now();
        let held_back_until = self.plan.held_back_until.unwrap_or(now + RELEASE_GRACE);
        let mut round = Round {
            ledger: self,
            boards: &boards,
            claims,
            needed,
            costs,
            doubtful,
            is_anyone_kept_off,
            is_unsettled: self.awaits_sample(),
            may_hold_back: now < held_back_until,
            has_held_back,
        };
        let start = round.try_head().or_else(|| round.try_all(false));
        if start.is_some() {
            (self.plan.claims, self.plan.is_anyone_kept_off) = Default::default();
            return start;
        }
        // What a preemptible waiter claims is kept only from others like it.
        let claims = round.claims.clone();
        let needed =
            Vec::from_iter(boards.iter().filter_map(|it| Some((it.index, self.needed_until(it)?))));
        // What a board that is changing hands could hold for a firm waiter is yet to be seen.
        let changing =
            boards.iter().filter(|it| it.has_holds() && it.is_changing_hands(self.now()));
        round.needed =
            needed.iter().map(|(board, _)| *board).chain(changing.map(|it| it.index)).collect();
        let start = round.try_old_preemptible().or_else(|| round.try_all(true));
        let Round { doubtful, is_anyone_kept_off, has_held_back, .. } = round;
        let is_anyone_kept_off =
            if self.awaits_sample() { self.plan.is_anyone_kept_off } else { is_anyone_kept_off };
        let is_wasting = is_anyone_kept_off
            || (boards.iter().any(|board| self.is_idle_and_reserved(board))
                && self.is_anyone_turned_away(&boards));
        let was_anyone_kept_off =
            std::mem::replace(&mut self.plan.is_anyone_kept_off, is_anyone_kept_off);
        self.plan.claims = claims;
        if start.is_none() {
            self.plan.held_back_until = has_held_back.then_some(held_back_until);
            self.plan.held_back_until.into_iter().for_each(|until| self.replan_at(until));
            let waits = self
                .queue
                .users()
                .flat_map(|user| self.queue.fronts(user))
                .any(|it| it.hold.preemptible);
            needed.into_iter().filter(|_| waits).for_each(|(_, until)| self.replan_at(until));
            // The head must reserve in earnest, so that the bound on waste holds for it.
            let head = self.plan.reserving().filter(|it| it.lacks_host || !it.awaited.is_empty());
            self.outbox.replan |= is_anyone_kept_off
                && !was_anyone_kept_off
                && head.is_some_and(|head| !head.has_gathered);
            self.review_waste(is_wasting);
            self.look_again(&doubtful);
        }
        start
    }

    /// Returns until when no preemptible waiter starts on the board, because it would be stopped before it had
    /// done anything: a job has just ended there and the next may follow, or the head is about to start.
    /// Boards that have come free together open together, on a whole second.
    fn needed_until(&self, board: &Board) -> Option<Tick> {
        let head = self.plan.reserving().filter(|head| head.boards.contains(&board.index));
        let start = head.and_then(|head| head.latest_start);
        let start = start.filter(|start| *start <= self.now() + 2 * self.policy.schedule.grace);
        start
            .max(board.job_ended_at.map(|end| end + board.script_pause))
            .map(|time| (time + FREE_FOR).ceil())
            .filter(|until| self.now() < *until)
    }

    /// A board that only preemptible jobs use counts as idle, or they would keep all others off for ever.
    /// So does the room on a shared board.
    fn is_idle_and_reserved(&self, board: &Board) -> bool {
        let is_unused = board.usage().is_some_and(|usage| !usage.occupied)
            && board.oldest_hold(HoldKind::Process).is_none();
        self.plan.reserving().is_some_and(|head| head.boards.contains(&board.index))
            && (board.is_shared()
                || ((is_unused || board.has_borrower())
                    && !board.ownerships.iter().any(Ownership::is_settled)))
    }

    /// Returns whether the reservation keeps off someone who is not in the queue: a caller that it has just
    /// turned away, or a login that has never had a board.
    fn is_anyone_turned_away(&self, boards: &[&Board]) -> bool {
        let mut users = BTreeSet::new();
        let mut logins =
            self.boardless.0.values().filter(|it| it.lost.is_none() && users.insert(it.hold.user));
        self.now() < self.plan.turned_away_until
            || logins.any(|login| self.is_kept_off(boards, &Want::Login, &login.hold))
    }

    /// Returns whether a request that has got nothing would have been granted, were nothing reserved.
    pub(super) fn is_kept_off(&self, boards: &[&Board], want: &Want, hold: &HoldRequest) -> bool {
        self.plan.reserving().is_some()
            && self.ask(boards, hold, Rank::First).decide(want).boards.is_ok()
    }

    /// Returns whether the waiter is there to be told, and has not been promised its boards already.
    pub(super) fn is_contending(&self, &Waiter { id, .. }: &Waiter) -> bool {
        !self.queue.stopped.contains(&id) && self.promise_to(id).is_none()
    }
}

impl<'a> Round<'a> {
    fn try_head(&mut self) -> Option<Proposal> {
        let Ledger { plan, queue, .. } = self.ledger;
        let head = plan.head.as_ref().filter(|head| !queue.absent.contains(&head.id))?;
        self.attempt(queue.find(head.id)?, Rank::First, &mut OffersCache::default()).start()
    }

    /// These come before the other preemptible waiters, which they would stop.
    fn try_old_preemptible(&mut self) -> Option<Proposal> {
        let ledger @ Ledger { queue, policy, .. } = self.ledger;
        let mut old = Vec::from_iter(queue.users().map(|user| &queue.lines(user)[0][0]));
        old.retain(|it| {
            it.hold.preemptible
                && it.hold.arrived + policy.schedule.half_life <= ledger.now()
                && ledger.is_contending(it)
                && !queue.absent.contains(&it.id)
        });
        old.sort_by_key(|waiter| waiter.job());
        old.into_iter().find_map(|waiter| {
            self.attempt(waiter, Rank::Behind, &mut OffersCache::default()).start()
        })
    }

    fn try_all(&mut self, preemptible: bool) -> Option<Proposal> {
        let ledger @ Ledger { plan, queue, .. } = self.ledger;
        let head = plan.head.as_ref().map(|head| head.id);
        let is_contending = |it: &&Waiter| {
            Some(it.id) != head && !queue.absent.contains(&it.id) && ledger.is_contending(it)
        };
        for user in &plan.order {
            let (mut cache, mut fitting) = (OffersCache::default(), Vec::new());
            for line in queue.considered(*user).filter(|it| it[0].hold.preemptible == preemptible) {
                let Some(waiter @ Waiter { boards: wanted, .. }) = line.iter().find(is_contending)
                else {
                    continue;
                };
                let ask = Ask { claims: None, ..ledger.ask_for(self.boards, waiter, Rank::Behind) };
                let offers = cache.of(&ask);
                if ask.may_start(offers, wanted) {
                    let is_backfill = ask.available(offers, wanted, None) < wanted.count as usize;
                    fitting.push((waiter.hold.time.filter(|_| is_backfill), line));
                } else if !self.is_anyone_kept_off {
                    let first = ledger.ask_for(self.boards, waiter, Rank::First);
                    self.is_anyone_kept_off = first.has_enough(offers, wanted);
                }
            }
            // Of the jobs that can only be backfilled, the shortest goes first. That cuts the mean wait on
            // the Alibaba trace by an eighth.
            fitting.sort_by_key(|(time, _)| *time);
            for (_, line) in fitting {
                for waiter in line.iter().filter(is_contending) {
                    match self.attempt(waiter, Rank::Behind, &mut cache) {
                        Attempt::Starts(proposal) => return Some(*proposal),
                        Attempt::Claims => {}
                        Attempt::Waits => break,
                    }
                }
            }
        }
        None
    }

    fn attempt(&mut self, waiter: &'a Waiter, rank: Rank, cache: &mut OffersCache<'a>) -> Attempt {
        let ledger = self.ledger;
        let mut ask = ledger.ask_for(self.boards, waiter, rank);
        let offers = cache.of(&ask);
        self.costs.iter().for_each(|(user, cost)| ask.count_in(*user, *cost));
        let ask = Ask { claims: Some(&self.claims), closed: &self.needed, ..ask };
        let mut decision = ask.place(offers, &waiter.boards);
        match &decision.boards {
            Ok(_) if !(decision.is_provisional() || (self.is_unsettled && self.may_hold_back)) => {
                return Attempt::Starts(ask.propose_turn(waiter, decision).into());
            }
            Ok(boards) if !decision.is_provisional() => {
                (decision.awaited, self.has_held_back) = (boards.clone(), true)
            }
            Err(refusal) if refusal.is_about_user() || !decision.is_provisional() => {
                return Attempt::Waits;
            }
            _ => self.doubtful.extend(decision.doubtful()),
        }
        // The limits already allow for a head that reserves.
        if ledger.plan.reserving().is_none_or(|head| head.id != waiter.id)
            && !waiter.hold.preemptible
        {
            let cost = decision.awaited.iter().map(|board| board.cost_of(&waiter.hold)).sum();
            self.costs.push((waiter.id.user, cost));
        }
        let claimed = Vec::from_iter(decision.awaited.iter().map(|it| (it.index, waiter.id.user)));
        self.claims.extend(claimed);
        self.is_unsettled = true;
        Attempt::Claims
    }
}
