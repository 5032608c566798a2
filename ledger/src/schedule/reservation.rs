//! The reservation: boards are kept for the first waiter until it has enough, but not idle for ever.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use common::Index;

use super::limits::least_cost;
use super::window::Expected;
use super::{Ask, Feasibility, Offers, OffersCache, Rank};
use crate::ledger::Ledger;
use crate::model::*;

/// A pause is this many times as long as the waste that has brought it about.
const PAUSE_PER_WASTE: u32 = 3;

impl<'a> Ask<'a> {
    /// Returns the boards that the request can expect and its limits allow, the soonest first.
    fn reach(
        &self,
        offers: &Offers<'a>,
        wanted: &BoardRequest,
        from: Tick,
    ) -> Vec<(Expected, &'a Board)> {
        let mut coming = Vec::with_capacity(offers.all.len());
        coming
            .extend(offers.eligible(wanted).filter_map(|it| Some((self.expected(it, from)?, it))));
        coming.sort_by_key(|(expected, it)| (expected.at, !expected.is_known, it.board.is_owned()));
        if !self.budgets.is_empty() {
            let allowed = self.affordable(Vec::new(), coming.iter().map(|(_, offer)| *offer));
            let mut allowed = allowed.into_iter().peekable();
            coming.retain(|(_, it)| {
                allowed.next_if(|next| next.board.index == it.board.index).is_some()
            });
        }
        coming.into_iter().map(|(expected, offer)| (expected, offer.board)).collect()
    }
}

impl Reservation {
    fn allowed_waste(&self, policy: &Policy) -> Duration {
        policy.schedule.reserve_for.saturating_mul(2_u32.saturating_pow(self.pauses))
    }

    fn wasted_by(&self, now: Tick) -> Duration {
        self.wasted + self.wasting_since.map_or(Duration::ZERO, |since| now.since(since))
    }
}

impl Ledger {
    pub(super) fn review_reservation(&mut self) {
        let now = self.now();
        self.schedule.paused_until.take_if(|until| *until <= now);
        self.schedule.paused_until.into_iter().for_each(|until| self.replan_at(until));

        let boards = self.boards_by_index();
        let earlier = self.schedule.reservation.as_ref();
        let waiter = earlier.and_then(|it| self.queue.find(it.waiter));
        let waiter = waiter.filter(|it| self.is_contending(it));
        let kept =
            waiter.and_then(|it| self.as_head(&boards, it, earlier, &mut Default::default()));
        if kept.is_none() && waiter.is_some() && !self.knows_its_boards() {
            // The waiter's boards cannot be told, so all are kept until they can.
            self.plan.head = waiter.map(|waiter| self.as_head_of_all(waiter));
            return;
        }
        let first = kept.or_else(|| self.first_to_reserve(&boards, None));
        let (head, record) = first.unzip();
        let record = record.flatten();
        let new =
            record.as_ref().filter(|it| earlier.is_none_or(|earlier| earlier.waiter != it.waiter));
        if let Some(waiter @ Waiter { id, boards, .. }) =
            new.and_then(|it| self.queue.find(it.waiter))
        {
            let event =
                Event::Reserved { pid: waiter.pid(), job: waiter.job(), count: boards.count };
            self.outbox.announce(Some(id.user), event);
        }
        (self.plan.head, self.schedule.reservation) = (head, record);
    }

    /// Returns what the first waiter that can reserve would, other than this one.
    pub(crate) fn first_to_reserve(
        &self,
        boards: &[&Board],
        without: Option<RequestId>,
    ) -> Option<(Head, Option<Reservation>)> {
        let can_reserve =
            |it: &&Waiter| !it.hold.preemptible && Some(it.id) != without && self.is_contending(it);
        self.plan.order.iter().find_map(|user| {
            let mut cache = OffersCache::default();
            let mut fronts =
                self.queue.considered(*user).filter_map(|line| line.iter().find(can_reserve));
            fronts.find_map(|waiter| self.as_head(boards, waiter, None, &mut cache))
        })
    }

    /// Returns what the waiter would reserve, unless it cannot count on enough boards.
    fn as_head<'a>(
        &'a self,
        boards: &'a [&'a Board],
        waiter: &'a Waiter,
        earlier: Option<&Reservation>,
        cache: &mut OffersCache<'a>,
    ) -> Option<(Head, Option<Reservation>)> {
        let (ask, wanted) = (self.ask_for(boards, waiter, Rank::First), &waiter.boards);
        let (offers, count, now) = (cache.of(&ask), wanted.count as usize, self.now());
        (ask.feasibility(offers, wanted) == Feasibility::Satisfiable).then_some(())?;
        // A board that would do now may run into a booking by the time that the others have come.
        let (mut from, mut reach) = (now, ask.reach(offers, wanted, now));
        while !self.plan.booked.is_empty() && from < reach.get(count - 1)?.0.at {
            from = reach[count - 1].0.at;
            reach = ask.reach(offers, wanted, from);
        }
        let last = reach.get(count - 1)?.0;
        let room = ask.host_expected();
        if let Some(room) = room.filter(|room| last.at + HAND_OVER < room.at) {
            return Some(self.as_head_for_host(waiter, room, earlier));
        }
        // A board that it expects too late to reserve may yet be kept by its owner, or given away.
        let mut known = reach.iter().filter(|(it, _)| it.is_known && it.at <= last.at);
        let latest_start = known.nth(count - 1).map(|(expected, _)| expected.at);
        let latest_start = latest_start.filter(|_| room.is_none_or(|room| room.is_known));

        // If the last work to end frees more boards than are lacking, as many free ones are left to others.
        let mut needed: Vec<_> =
            reach.iter().filter(|(expected, _)| expected.at <= last.at).collect();
        let mut spare = count..needed.iter().filter(|(expected, _)| expected.is_known).count();
        needed.retain(|(expected, _)| !(expected.is_known && spare.next().is_some()));
        // Any board may be the first to come free, but each shared one that is drained wastes its room.
        // So only as many are as could be needed, those with the fewest holds that have no known end.
        let mut shared = Vec::from_iter(
            needed
                .iter()
                .filter(|(it, board)| board.is_shared() && !it.is_known && now < it.at)
                .map(|(_, board)| *board),
        );
        shared.sort_by_cached_key(|board| {
            let open_ended =
                board.holds().filter(|it| !it.preemptible && self.known_end_of(it).is_none());
            let is_drained =
                self.plan.head.as_ref().is_some_and(|it| it.boards.contains(&board.index));
            (open_ended.count(), !is_drained, Reverse(board.room()))
        });
        let lacking = count.saturating_sub(needed.iter().filter(|(it, _)| it.at <= now).count());
        needed.retain(|(_, board)| shared.iter().skip(lacking).all(|it| it.index != board.index));
        let (ready, awaited): (Vec<_>, Vec<_>) = needed
            .iter()
            .partition::<Vec<&&(Expected, &Board)>, _>(|(expected, _)| expected.at <= now);

        let reserves = self.schedule.paused_until.is_none();
        let since = earlier.filter(|_| reserves).and_then(|it| it.since).unwrap_or(now);
        let has_earlier_share = |board: &Board| {
            let mut others = board.ownerships.iter().filter(|own| own.class == Class::Firm);
            others.any(|own| own.holds.first().map_or(own.since, |hold| hold.since) <= since)
        };
        let was_in_the_way = |board: &Board| {
            (!reserves || earlier.is_none_or(|it| it.blockers.contains(&board.uuid)))
                && (!board.is_shared() || has_earlier_share(board))
        };
        // A board that only seemed about to come free, and has its owner still, is in the way as before.
        let stays = |board: &Board| {
            earlier.is_some() && board.ownerships.iter().any(|it| it.class == Class::Firm)
        };
        let in_the_way = reach.iter().filter(|(_, board)| was_in_the_way(board));
        let held = in_the_way.clone().filter(|(it, _)| it.at > now).count();
        let blockers = in_the_way.filter(|(it, board)| it.at > now || stays(board));
        let is_own =
            |board: &Board| board.ownership(waiter.id.user).is_some_and(Ownership::is_settled);
        // Room is gathered bit by bit where smaller shares would take it.
        let has_smaller =
            |board: &Board| board.is_shared() && board.holds().any(|it| it.size < waiter.hold.size);
        let had = needed
            .iter()
            .filter(|(_, board)| board.cost_of(&waiter.hold) == Fraction::NONE)
            .count();
        // A booking that comes first keeps its board clear enough.
        let is_booked_first = |(expected, board): &(Expected, &Board)| {
            ask.bookings_on(board).any(|booked| booked.end.is_some_and(|end| end <= expected.at))
        };
        let promised = earlier.and_then(|it| it.promised).filter(|at| reserves && now < *at);
        let promised = promised.into_iter().chain(latest_start.filter(|at| now < *at)).min();
        let gathers = ready.iter().any(|(_, it)| !is_own(it))
            || awaited.iter().any(|(_, it)| has_smaller(it))
            || (self.plan.is_anyone_kept_off && self.rank(waiter.id) == Rank::First);
        let head = Head {
            id: waiter.id,
            promised,
            boards: needed
                .iter()
                .filter(|it| !is_booked_first(it))
                .map(|(_, board)| board.index)
                .collect(),
            awaited: awaited.iter().map(|(_, board)| board.index).collect(),
            reserves,
            has_gathered: earlier.is_some() || (last.at > now && gathers && !self.awaits_sample()),
            is_held_up: reach.len() - held < count,
            expected_start: (last != ask.open_end()).then_some(last.at),
            latest_start,
            needs: least_cost(boards, &waiter.hold).times(count.saturating_sub(had)),
            host: waiter.hold.terms().host,
            lacks_host: false,
        };
        let (pauses, wasted, wasting_since) =
            earlier.map(|it| (it.pauses, it.wasted, it.wasting_since)).unwrap_or_default();
        let record = head.has_gathered.then(|| Reservation {
            waiter: waiter.id,
            blockers: blockers.map(|(_, board)| board.uuid.clone()).collect(),
            since: Some(since),
            promised,
            pauses,
            wasted,
            wasting_since,
        });
        Some((head, record))
    }

    /// `room` is when the waiter can expect its part of the host.
    fn as_head_for_host(
        &self,
        waiter: &Waiter,
        room: Expected,
        earlier: Option<&Reservation>,
    ) -> (Head, Option<Reservation>) {
        let keeps_off = self.plan.is_anyone_kept_off && self.rank(waiter.id) == Rank::First;
        let head = Head {
            boards: BTreeSet::new(),
            awaited: BTreeSet::new(),
            has_gathered: earlier.is_some() || keeps_off,
            is_held_up: false,
            expected_start: room.is_known.then_some(room.at),
            lacks_host: true,
            ..self.as_head_of_all(waiter)
        };
        let (pauses, wasted, wasting_since) =
            earlier.map(|it| (it.pauses, it.wasted, it.wasting_since)).unwrap_or_default();
        let record = head.has_gathered.then(|| Reservation {
            waiter: waiter.id,
            blockers: BTreeSet::new(),
            since: Some(self.now())
                .filter(|_| earlier.is_none())
                .or(earlier.and_then(|it| it.since)),
            promised: None,
            pauses,
            wasted,
            wasting_since,
        });
        (head, record)
    }

    fn as_head_of_all(&self, waiter: &Waiter) -> Head {
        let eligible = self.boards.values().filter(|board| waiter.boards.would_do(board));
        let boards: BTreeSet<Index> = eligible.map(|board| board.index).collect();
        Head {
            id: waiter.id,
            awaited: boards.clone(),
            boards,
            reserves: self.schedule.paused_until.is_none(),
            has_gathered: true,
            is_held_up: true,
            expected_start: Some(self.now()),
            latest_start: None,
            promised: None,
            needs: Fraction::NONE,
            host: waiter.hold.terms().host,
            lacks_host: false,
        }
    }

    /// Returns whether the head is sure to start before a pause would end that began after this long. Such
    /// a pause is not begun.
    fn is_start_near(&self, after: Duration) -> bool {
        let start = self.plan.head.as_ref().and_then(|head| head.latest_start);
        start.zip(self.schedule.reservation.as_ref()).is_some_and(|(start, reservation)| {
            start
                <= self.now()
                    + after
                    + reservation.allowed_waste(&self.policy).saturating_mul(PAUSE_PER_WASTE)
        })
    }

    /// Returns whether neither a change of order nor a pause can come before the head's latest start, and no
    /// login can use up a limit that it is under.
    pub(crate) fn is_start_sure(&self) -> bool {
        let left = |it: &Reservation| {
            it.allowed_waste(&self.policy).saturating_sub(it.wasted_by(self.now()))
        };
        let is_limited =
            |user| self.limits.of(user).boards.is_some() || self.totals_of(user).next().is_some();
        self.schedule.paused_until.is_none()
            && self
                .schedule
                .reservation
                .as_ref()
                .is_some_and(|it| self.is_start_near(left(it)) && !is_limited(it.waiter.user))
    }

    /// Notes whether the reservation keeps someone off an idle board, and begins a pause when it has done
    /// so for long enough.
    pub(super) fn review_waste(&mut self, is_wasting: bool) {
        let now = self.now();
        let is_wasting = is_wasting && !self.is_start_near(Duration::ZERO);
        // A known start is in doubt until the sample has come.
        let may_pause = !self.awaits_sample();
        let Some(reservation) = &mut self.schedule.reservation else { return };
        let allowed = reservation.allowed_waste(&self.policy);
        let wasted = reservation.wasted_by(now);
        if is_wasting != reservation.wasting_since.is_some() {
            (reservation.wasted, reservation.wasting_since) = (wasted, is_wasting.then_some(now));
        }
        if is_wasting && wasted < allowed {
            self.replan_at(now + (allowed - wasted));
        } else if is_wasting && may_pause {
            let (user, until) =
                (reservation.waiter.user, now + allowed.saturating_mul(PAUSE_PER_WASTE));
            (reservation.wasted, reservation.wasting_since) = (Duration::ZERO, None);
            reservation.pauses += 1;
            self.schedule.paused_until = Some(until);
            self.outbox.announce(Some(user), Event::ReservingPaused { until });
        }
    }
}
