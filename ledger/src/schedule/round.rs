//! One round of the queue: the head is tried first, then the other waiters in order, and the
//! preemptible ones last.

use std::collections::{BTreeMap, BTreeSet};

use common::{Index, Uid};

use super::{AllocationContext, Proposal, ProspectsCache, Standing};
use crate::ledger::Ledger;
use crate::lifecycle::{Clearing, Taking};
use crate::model::*;

struct Round<'a> {
    ledger: &'a Ledger,
    boards: &'a [&'a Board],
    claims: BTreeMap<Index, Uid>,
    /// The claims will add this to their users' counts of boards.
    costs: Vec<(Uid, Fraction)>,
    /// Each of these sets of boards is to be taken back for a user's waiter.
    wanted_back: Vec<(Vec<Clearing>, Uid, Taking)>,
    /// A waiter would start, were it not for the reservation.
    is_anyone_kept_off: bool,
}

enum Attempt {
    Starts(Box<Proposal>),
    Claims,
    Waits,
}

impl Ledger {
    /// Proposes to serve the first waiter that can have its boards now. If there is none, boards are
    /// taken back for those that could then start.
    pub(super) fn play_round(&mut self) -> Option<Proposal> {
        let boards = self.boards_by_index();
        let (claims, costs, wanted_back, is_anyone_kept_off) = Default::default();
        let mut round =
            Round { ledger: self, boards: &boards, claims, costs, wanted_back, is_anyone_kept_off };
        let start = round.try_head().or_else(|| round.try_all(false));
        // What a preemptible waiter claims is kept only from others like it.
        let claims = round.claims.clone();
        let start = start.or_else(|| round.try_all(true));
        let Round { wanted_back, is_anyone_kept_off, .. } = round;
        let is_wasting = boards.iter().any(|board| self.is_idle_and_reserved(board))
            && (is_anyone_kept_off || self.is_anyone_turned_away(&boards));
        self.plan.claims = claims;
        if start.is_none() {
            self.review_waste(is_wasting);
            wanted_back
                .iter()
                .for_each(|(clearings, user, taking)| self.take_back(clearings, *user, *taking));
        }
        start
    }

    /// A board that only preemptible jobs use counts as idle, or they would keep all others off for ever.
    /// So does the room on a shared board.
    fn is_idle_and_reserved(&self, board: &Board) -> bool {
        let is_unused = board.usage().is_some_and(|usage| !usage.occupied)
            && board.oldest_hold(common::status::HoldKind::Process).is_none();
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
            && self.context(boards, hold, Standing::First).decide(want).boards.is_ok()
    }
}

impl Round<'_> {
    fn try_head(&mut self) -> Option<Proposal> {
        let Ledger { plan, queue, .. } = self.ledger;
        let head = plan.head.as_ref().filter(|head| !queue.absent.contains(&head.id))?;
        match self.attempt(queue.find(head.id)?, Standing::First) {
            Attempt::Starts(proposal) => Some(*proposal),
            Attempt::Claims | Attempt::Waits => None,
        }
    }

    fn try_all(&mut self, preemptible: bool) -> Option<Proposal> {
        let ledger @ Ledger { plan, queue, .. } = self.ledger;
        let head = plan.head.as_ref().map(|head| head.id);
        let is_contending = |Waiter { id, .. }: &&Waiter| {
            Some(*id) != head && !queue.absent.contains(id) && !queue.stopped.contains(id)
        };
        for user in &plan.order {
            let (mut cache, mut fitting) = (ProspectsCache::default(), Vec::new());
            for line in queue.considered(*user).filter(|line| line[0].hold.borrowed == preemptible)
            {
                let (prospects, Waiter { boards: wanted, hold, .. }) =
                    (cache.of(ledger, self.boards, &line[0]), &line[0]);
                if prospects.fits(&line[0], Standing::Behind) {
                    let is_backfill =
                        prospects.available(wanted, None, Standing::Behind) < wanted.count as usize;
                    fitting.push((hold.time.filter(|_| is_backfill), line));
                } else if !self.is_anyone_kept_off && prospects.fits(&line[0], Standing::First) {
                    self.is_anyone_kept_off = line.iter().any(|it| is_contending(&it));
                }
            }
            // Of the jobs that can only be backfilled, the shortest goes first. That cuts the mean wait on
            // the Alibaba trace by an eighth.
            fitting.sort_by_key(|(time, _)| *time);
            for (_, line) in fitting {
                for waiter in line.iter().filter(is_contending) {
                    match self.attempt(waiter, Standing::Behind) {
                        Attempt::Starts(proposal) => return Some(*proposal),
                        Attempt::Claims => {}
                        Attempt::Waits => break,
                    }
                }
            }
        }
        None
    }

    fn attempt(&mut self, waiter: &Waiter, standing: Standing) -> Attempt {
        let (ledger, wanted) = (self.ledger, &waiter.boards);
        let context = ledger.context_after(&self.costs, self.boards, &waiter.hold, standing);
        let context = AllocationContext { claims: Some(&self.claims), ..context };
        let decision = context.decide_any(wanted);
        let to_take = context.boards_to_take_for(wanted, &decision);
        let soon = match decision.boards {
            Ok(boards) if !decision.provisional => {
                return Attempt::Starts(context.propose_for(waiter, boards).into());
            }
            Ok(_) => [wanted.coming(&context), wanted.ready(&context)].concat(),
            Err(refusal) if refusal.is_about_user() => return Attempt::Waits,
            Err(_) if !decision.provisional && to_take.is_empty() => return Attempt::Waits,
            Err(_) => [wanted.ready(&context), wanted.coming(&context)].concat(),
        };
        let claimed = to_take.iter().chain(&soon).take(wanted.count as usize);
        // The context already allows for a head that reserves.
        if ledger.plan.reserving().is_none_or(|head| head.id != waiter.id) {
            let cost = claimed.clone().map(|board| board.cost_of(&waiter.hold)).sum();
            self.costs.push((waiter.id.user, cost));
        }
        let claimed: Vec<Index> = claimed.map(|board| board.index).collect();
        let to_take = Vec::from_iter(to_take.iter().map(|board| context.clearing(board)));
        if !to_take.is_empty() {
            let taking = context.taking(&wanted.coming(&context));
            self.wanted_back.push((to_take, waiter.id.user, taking));
        }
        self.claims.extend(claimed.into_iter().map(|index| (index, waiter.id.user)));
        Attempt::Claims
    }
}
