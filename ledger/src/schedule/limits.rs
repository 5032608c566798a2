//! Whether a user may have some boards: one sum, for their own limit and for each of their groups' totals.

use common::Uid;
use common::status::HoldKind;

use super::ask::Budget;
use super::{Ask, Offer};
use crate::ledger::Ledger;
use crate::model::*;

impl Budget<'_> {
    fn binds(&self, asker: Uid, user: Uid) -> bool {
        self.group.map_or(asker == user, |(.., members)| members.contains(&user))
    }

    fn spend(&mut self, cost: Fraction) {
        self.left = self.left.map(|left| left.saturating_sub(cost));
    }

    /// A whole board counts once for a group, whichever of its members has it.
    fn cost_of(&self, offer: &Offer<'_>) -> Fraction {
        match self.group.filter(|_| offer.part.size.is_whole()) {
            Some((.., members)) => {
                Fraction::ONE.saturating_sub(offer.board.fraction_of_all(members))
            }
            None => offer.cost,
        }
    }
}

/// Returns what the request counts as on the board where that is least, which for a share is the largest.
pub(super) fn least_cost(boards: &[&Board], hold: &HoldRequest) -> Fraction {
    let divisible = boards.iter().filter(|board| !hold.size.is_whole() && board.is_divisible());
    divisible.map(|board| board.fraction(hold.size)).min().unwrap_or(Fraction::ONE)
}

impl Ledger {
    /// What is promised to a waiter counts as had, and so does what the head needs, except against a login.
    pub(super) fn budgets<'a>(
        &'a self,
        boards: &[&Board],
        hold: &HoldRequest,
        head: Option<&Head>,
    ) -> Vec<Budget<'a>> {
        let user = hold.user;
        let left = |most: u32, counts: &dyn Fn(&Board) -> Fraction| {
            Fraction::ONE.times(most as usize).checked_sub(boards.iter().map(|it| counts(it)).sum())
        };
        let own = self.limits.of(user).boards.into_iter();
        let own =
            own.map(|most| Budget { left: left(most, &|it| it.fraction_of(user)), group: None });
        let totals = self.totals_of(user).map(|group @ (_, most, members)| Budget {
            left: left(most, &|board| board.fraction_of_all(members)),
            group: Some(group),
        });
        let mut budgets = Vec::from_iter(own.chain(totals).filter(|_| !hold.preemptible));
        let head = head.filter(|_| hold.term.kind() != HoldKind::Login);
        for budget in &mut budgets {
            let promised =
                self.schedule.promises.iter().filter(|it| Some(it.waiter) != hold.request_id());
            let promised = promised.filter_map(|promise| {
                let hold =
                    Some(&self.queue.find(promise.waiter)?.hold).filter(|it| !it.preemptible)?;
                let boards = promise.boards.iter().filter_map(|uuid| self.boards.get(uuid));
                Some((hold.user, boards.map(|board| board.cost_of(hold)).sum()))
            });
            for (other, cost) in promised.chain(head.map(|head| (head.id.user, head.needs))) {
                if budget.binds(user, other) {
                    budget.spend(cost);
                }
            }
        }
        budgets
    }
}

impl<'a> Ask<'a> {
    pub fn within_limits(&self, offers: &[&Offer<'_>]) -> bool {
        self.budgets.iter().all(|budget| {
            let cost: Fraction = offers.iter().map(|offer| budget.cost_of(offer)).sum();
            cost <= budget.left.unwrap_or_default()
                && (budget.left.is_some() || offers.iter().all(|offer| self.owns(offer.board)))
        })
    }

    /// Returns `chosen`, and each of `more` in turn that the limits allow beside those before it.
    pub fn affordable<'o, 'b>(
        &self,
        mut chosen: Vec<&'o Offer<'b>>,
        more: impl IntoIterator<Item = &'o Offer<'b>>,
    ) -> Vec<&'o Offer<'b>> {
        for offer in more {
            chosen.push(offer);
            if !self.within_limits(&chosen) {
                chosen.pop();
            }
        }
        chosen
    }

    /// Returns as many of the offers as the limits allow.
    pub fn cheapest<'o, 'b>(&self, mut offers: Vec<&'o Offer<'b>>) -> Vec<&'o Offer<'b>> {
        if self.budgets.is_empty() {
            return offers;
        }
        offers.sort_by_cached_key(|it| {
            self.budgets.iter().map(|budget| budget.cost_of(it)).sum::<Fraction>()
        });
        self.affordable(Vec::new(), offers)
    }

    /// Counts what a waiter that is ahead is about to have.
    pub(super) fn count_in(&mut self, user: Uid, cost: Fraction) {
        let asker = self.user();
        self.budgets.iter_mut().filter(|it| it.binds(asker, user)).for_each(|it| it.spend(cost));
    }

    /// Returns how many more boards that nobody has the limits allow.
    pub fn room(&self) -> usize {
        let left = self.budgets.iter().map(|budget| budget.left.unwrap_or_default()).min();
        left.map_or(usize::MAX, |left| left.holds(least_cost(self.boards, self.hold)))
    }

    pub fn over_limit(&self) -> Refusal {
        let own = self.boards().filter(|board| board.counts_against(self.user()));
        let tightest = self.budgets.iter().min_by_key(|budget| budget.left);
        match (tightest.and_then(|it| it.group), self.ledger.limits.of(self.user())) {
            (Some((group, total, _)), _) => Refusal::OverGroupLimit { group: group.clone(), total },
            (_, UserLimits { boards: Some(limit), guessed: false, .. }) => {
                Refusal::OverLimit { limit, owned: own.map(|board| board.index).collect() }
            }
            _ => Refusal::LookupStalled,
        }
    }
}
