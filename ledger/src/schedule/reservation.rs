//! The reservation: boards are kept for the first waiter until it has enough, but not idle for ever.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use common::Index;

use super::context::least_cost;
use super::expectation::Expected;
use super::{Outlook, ProspectsCache, Standing};
use crate::effect::Event;
use crate::ledger::Ledger;
use crate::model::*;

/// A pause is this many times as long as the waste that has brought it about.
const PAUSE_PER_WASTE: u32 = 3;

/// The first waiter that can be served although nobody unlocks a board.
#[derive(Debug)]
pub(crate) struct Head {
    pub id: RequestId,
    /// It counts on these boards. Where ends are unknown they are more than it needs, since any of them
    /// may be the first to come free.
    pub boards: BTreeSet<Index>,
    /// Those of them that it could not have in a moment.
    pub awaited: BTreeSet<Index>,
    /// This is false during a pause.
    pub reserves: bool,
    /// It has gathered a board, and so no change of order displaces it.
    pub has_gathered: bool,
    /// It still waits for something that was in its way when it reserved.
    pub is_held_up: bool,
    /// It cannot be expected to start before this. It is `None` while that depends on an open end.
    expected_start: Option<Tick>,
    pub latest_start: Option<Tick>,
    /// It needs this many boards beyond those that its user has.
    pub needs: Fraction,
}

impl Head {
    /// Returns the longest time limit with which a job may start on a reserved board.
    pub fn backfill(&self, policy: &Policy, now: Tick) -> Duration {
        let until = |start: Tick| start.since(now + policy.schedule.grace);
        let open = if self.is_held_up { policy.schedule.backfill } else { Duration::ZERO };
        let longest = self.expected_start.map_or(open, until);
        self.latest_start.map_or(longest, |latest| longest.min(until(latest)))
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
        let waiter = waiter.filter(|it| !self.queue.stopped.contains(&it.id));
        let kept =
            waiter.and_then(|it| self.as_head(&boards, it, earlier, &mut Default::default()));
        if kept.is_none() && waiter.is_some() && !self.knows_its_boards() {
            // The waiter's boards cannot be told, so all are kept until they can.
            self.plan.head = waiter.map(|waiter| self.as_head_of_all(waiter));
            return;
        }
        // A reclaim must not be in vain, so no new reservation comes between it and its grant. The loss may
        // bring an owner under a limit, for one, and their waiter would then reserve what the asker needs.
        let is_reclaiming = self.is_reclaiming();
        let present = self.plan.head.as_ref().map(|head| head.id);
        let first = kept.or_else(|| {
            self.plan.order.iter().find_map(|user| {
                let mut cache = ProspectsCache::default();
                self.queue
                    .firm_fronts(*user)
                    .filter(|it| !is_reclaiming || Some(it.id) == present)
                    .find_map(|it| self.as_head(&boards, it, None, &mut cache))
            })
        });
        let (head, record) = first.unzip();
        let record = record.filter(|_| head.as_ref().is_some_and(|head| head.has_gathered));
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

    /// Returns what the waiter would reserve, unless it cannot count on enough boards.
    fn as_head<'a>(
        &'a self,
        boards: &[&'a Board],
        waiter: &Waiter,
        earlier: Option<&Reservation>,
        cache: &mut ProspectsCache<'a>,
    ) -> Option<(Head, Reservation)> {
        (cache.of(self, boards, waiter).outlook(waiter) == Outlook::Satisfiable).then_some(())?;
        let (context, wanted) =
            (self.context(boards, &waiter.hold, Standing::First), &waiter.boards);
        let (count, now) = (wanted.count as usize, self.now());
        let expect = |board| Some((wanted.expected(&context, board)?, board));
        let is_reservable = |it: &&Board| {
            !it.is_just_reclaimed(now) || it.reclaimed.is_some_and(|(_, by)| by == Some(waiter.id))
        };
        let mut reach: Vec<(Expected, &Board)> =
            wanted.eligible(&context).filter(is_reservable).filter_map(expect).collect();
        reach.sort_by_key(|(expected, board)| (expected.at, !expected.is_known, board.is_owned()));
        let mut room = 0..context.room;
        reach.retain(|(_, it)| {
            context.already_has(it) || context.frees_room(it) || room.next().is_some()
        });
        let last = reach.get(count - 1)?.0;
        let mut known = reach.iter().filter(|(expected, _)| expected.is_known);
        let latest_start = known.nth(count - 1).map(|(expected, _)| expected.at);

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
                .filter(|(it, board)| board.is_shared() && !it.is_known)
                .map(|(_, board)| *board),
        );
        shared.sort_by_cached_key(|board| {
            let open_ended =
                board.holds().filter(|it| !it.borrowed && self.known_end_of(it).is_none());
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
            let mut others = board.ownerships.iter().filter(|own| own.claim == Claim::Firm);
            others.any(|own| own.holds.first().map_or(own.since, |hold| hold.since) <= since)
        };
        let was_in_the_way = |board: &Board| {
            (!reserves || earlier.is_none_or(|it| it.blockers.contains(&board.uuid)))
                && (!board.is_shared() || has_earlier_share(board))
        };
        // A board that only seemed about to come free, and has its owner still, is in the way as before.
        let stays = |board: &Board| {
            earlier.is_some() && board.ownerships.iter().any(|it| it.claim == Claim::Firm)
        };
        let in_the_way = reach.iter().filter(|(_, board)| was_in_the_way(board));
        let held = in_the_way.clone().filter(|(it, _)| it.at > now).count();
        let blockers = in_the_way.filter(|(it, board)| it.at > now || stays(board));
        let blockers: BTreeSet<Uuid> = blockers.map(|(_, board)| board.uuid.clone()).collect();
        let is_own =
            |board: &Board| board.ownership(waiter.id.user).is_some_and(Ownership::is_settled);
        // Room is gathered bit by bit where smaller shares would take it.
        let has_smaller =
            |board: &Board| board.is_shared() && board.holds().any(|it| it.size < waiter.hold.size);
        let had = needed.iter().filter(|(_, board)| context.already_has(board)).count();
        // A booking that comes first keeps its board clear enough.
        let is_booked_first = |(expected, board): &(Expected, &Board)| {
            context
                .bookings_on(board)
                .any(|booked| booked.end.is_some_and(|end| end <= expected.at))
        };
        let head = Head {
            id: waiter.id,
            boards: needed
                .iter()
                .filter(|it| !is_booked_first(it))
                .map(|(_, board)| board.index)
                .collect(),
            awaited: awaited.iter().map(|(_, board)| board.index).collect(),
            reserves,
            has_gathered: earlier.is_some()
                || (last.at > now && ready.iter().any(|(_, it)| !is_own(it)))
                || (last.at > now && awaited.iter().any(|(_, it)| has_smaller(it))),
            is_held_up: reach.len() - held < count,
            expected_start: (last != context.open_end()).then_some(last.at),
            latest_start,
            needs: least_cost(boards, &waiter.hold).times(count.saturating_sub(had)),
        };
        let (pauses, wasted, wasting_since) =
            earlier.map(|it| (it.pauses, it.wasted, it.wasting_since)).unwrap_or_default();
        Some((
            head,
            Reservation {
                waiter: waiter.id,
                blockers,
                since: Some(since),
                pauses,
                wasted,
                wasting_since,
            },
        ))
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
            needs: Fraction::NONE,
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

    /// Returns whether neither a change of order nor a pause can come before the head's latest start.
    pub(crate) fn is_start_sure(&self) -> bool {
        let left = |it: &Reservation| {
            it.allowed_waste(&self.policy).saturating_sub(it.wasted_by(self.now()))
        };
        self.schedule.paused_until.is_none()
            && self.schedule.reservation.as_ref().is_some_and(|it| self.is_start_near(left(it)))
    }

    /// Notes whether the reservation keeps someone off an idle board, and begins a pause when it has done
    /// so for long enough.
    pub(super) fn review_waste(&mut self, is_wasting: bool) {
        let now = self.now();
        let is_wasting = is_wasting && !self.is_start_near(Duration::ZERO);
        let Some(reservation) = &mut self.schedule.reservation else { return };
        let allowed = reservation.allowed_waste(&self.policy);
        let wasted = reservation.wasted_by(now);
        if is_wasting != reservation.wasting_since.is_some() {
            (reservation.wasted, reservation.wasting_since) = (wasted, is_wasting.then_some(now));
        }
        if is_wasting && wasted < allowed {
            self.replan_at(now + (allowed - wasted));
        } else if is_wasting {
            let (user, until) =
                (reservation.waiter.user, now + allowed.saturating_mul(PAUSE_PER_WASTE));
            (reservation.wasted, reservation.wasting_since) = (Duration::ZERO, None);
            reservation.pauses += 1;
            self.schedule.paused_until = Some(until);
            self.outbox.announce(Some(user), Event::ReservingPaused { until });
        }
    }
}
