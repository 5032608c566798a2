//! Why a waiter waits, until when, and what would start now.

use std::cell::LazyCell;

use common::protocol::Turn;
use common::status::{self, State};
use common::{Index, schedule, size};

use super::View;
use crate::model::*;
use crate::schedule::{Access, Feasibility, Rank};

/// The queue explains this many of each user's different requests in full.
const REASONS_GIVEN: usize = 3;

pub(super) const BEHIND_OWN: &str = "Its user's earlier requests are ahead.";

fn gpus(count: usize) -> String {
    if count == 1 { "1 GPU is".into() } else { format!("{count} GPUs are") }
}

impl<'a> View<'a> {
    /// Returns the answer to a command that is in the queue.
    pub fn waiting(self, id: RequestId) -> Option<Turn> {
        let (waiter, (place, feasibility)) =
            (self.ledger.queue.find(id)?, self.ledger.place_of(id)?);
        Some(Turn::Waiting {
            place: place as u32,
            stalled: feasibility == Feasibility::Stalled,
            limited: feasibility == Feasibility::Limited,
            holders: self.holders(),
            why: format!("{} {}", self.reason(waiter, feasibility, true), self.advice(waiter)),
        })
    }

    /// Adds to the refusal of a command that would not wait what it would have been told in the queue.
    pub fn advise(self, refusal: Refusal, waiter: &Waiter) -> Refusal {
        let kept = match refusal {
            Refusal::TooFew { .. } => self.what_is_kept(waiter),
            Refusal::Reserved { .. } | Refusal::Booked { .. } => Vec::new(),
            _ => return refusal,
        };
        let advice = [kept, vec![self.advice(waiter)]].concat().join(" ");
        Refusal::Advised { refusal: refusal.into(), advice }
    }

    pub fn queue(self) -> Vec<status::Waiter> {
        let View { ledger, names, clock, .. } = self;
        let unknown = LazyCell::new(|| self.why_no_start_is_known());
        let show = |(place, (waiter, feasibility)): (u32, (&Waiter, Feasibility))| {
            let head = ledger.plan.reserving().filter(|head| head.id == waiter.id);
            let mut lines = ledger.queue.lines(waiter.id.user).iter().take(REASONS_GIVEN);
            let start = self.forecast.start_of(waiter.id).map(|start| start.at);
            let is_special = head.is_some() || ledger.is_stopped(waiter.id);
            let reason = if is_special || lines.any(|line| line[0].id == waiter.id) {
                self.reason(waiter, feasibility, false)
            } else {
                let is_known = start.or(self.forecast.timeout_of(waiter.id)).is_some();
                let start = if is_known { self.say_start_of(waiter) } else { unknown.clone() };
                start.map_or(BEHIND_OWN.into(), |start| format!("{start} {BEHIND_OWN}"))
            };
            status::Waiter {
                place,
                user: names.user(waiter.id.user),
                uid: waiter.id.user,
                pid: waiter.pid(),
                job: waiter.job(),
                since: clock.show(waiter.hold.arrived),
                waited_seconds: clock.now.since(waiter.hold.arrived).as_secs(),
                count: waiter.boards.count,
                share: waiter.boards.share,
                among: waiter.boards.among.as_ref().map(|among| ledger.indexes(among)),
                model: waiter
                    .boards
                    .kind
                    .as_ref()
                    .and_then(|it| it.model.as_ref())
                    .map(common::text::escape),
                min_memory: waiter.boards.kind.as_ref().and_then(|it| it.min_memory),
                stalled: feasibility == Feasibility::Stalled,
                limited: feasibility == Feasibility::Limited,
                command: waiter.command.clone(),
                stopped: ledger.is_stopped(waiter.id) && waiter.client.is_some(),
                preemptible: waiter.hold.preemptible,
                time_seconds: waiter.hold.time.map(|time| time.as_secs()),
                latest_start: head
                    .and_then(|head| head.latest_start)
                    .map(|start| clock.show(start)),
                expected_start: start.map(|start| clock.show(start)),
                reason: Some(reason),
            }
        };
        (1..).zip(ledger.waiters_in_order()).map(show).collect()
    }

    pub(super) fn reservation(self) -> Option<schedule::Reservation> {
        let head = self.ledger.plan.reserving().filter(|it| it.has_gathered && !it.lacks_host)?;
        let waiter = self.ledger.queue.find(head.id)?;
        Some(schedule::Reservation {
            user: self.names.user(head.id.user),
            pid: waiter.pid(),
            count: waiter.boards.count,
            boards: self.gathered(head).collect(),
            awaited: self.blockers(head).map(|board| board.index).collect(),
            latest_start: head.latest_start.map(|start| self.clock.show(start)),
            backfill_seconds: Some(head.backfill(&self.ledger.policy, self.clock.now).as_secs())
                .filter(|it| *it > 0),
        })
    }

    fn gathered(self, head: &Head) -> impl Iterator<Item = Index> {
        let blockers: Vec<Index> = self.blockers(head).map(|board| board.index).collect();
        head.boards.iter().copied().filter(move |index| !blockers.contains(index))
    }

    /// Returns the boards that the head has yet to gather. A backfilled job is on none of them.
    fn blockers(self, head: &Head) -> impl Iterator<Item = &'a Board> {
        let record = self.ledger.schedule.reservation.as_ref();
        let awaited = head.awaited.iter().filter_map(move |index| self.board(*index)?.board);
        awaited.filter(move |board| record.is_none_or(|it| it.blockers.contains(&board.uuid)))
    }

    /// `is_reader` says that the sentences are for the waiter's own user.
    pub(super) fn reason(
        self,
        waiter: &Waiter,
        feasibility: Feasibility,
        is_reader: bool,
    ) -> String {
        if let Some(why) = self.why_none_is_served() {
            return why;
        }
        let (ledger, user) = (self.ledger, self.names.user(waiter.id.user));
        let eligible = || ledger.possible(&waiter.boards);
        let start = self.say_start_of(waiter);
        if let Some(id) = ledger.awaited_booking(waiter) {
            let from = ledger.minute(ledger.calendar.bookings[&id].start);
            return format!("It waits for booking {id}, from {from}.");
        }
        let mut sentences = match feasibility {
            _ if ledger.is_stopped(waiter.id) => {
                return "Its process is stopped, so it is passed over until that goes on.".into();
            }
            _ if ledger.promise_to(waiter.id).is_some() => {
                return "What is on its boards is being stopped for it.".into();
            }
            Feasibility::Limited => {
                let limited = self.say_limited(waiter, &user, is_reader);
                return start.map_or(limited.clone(), |start| format!("{limited} {start}"));
            }
            Feasibility::Stalled => {
                let boards = ledger.boards_by_index();
                let ask = ledger.ask_for(&boards, waiter, Rank::First);
                let out = eligible().filter(|board| ask.offer(board).access == Access::Never);
                let (locked, out): (Vec<_>, Vec<_>) = out.partition(|board| board.is_in_service());
                let locked = self
                    .by_holder(locked.into_iter())
                    .map(|it| format!("It needs a board whose holder has set no end ({it})."));
                let out = self.by_holder(out.into_iter().filter(|board| board.drained.is_none()));
                locked
                    .into_iter()
                    .chain(out.map(|it| format!("It needs a board that is out of service ({it}).")))
                    .collect()
            }
            Feasibility::Satisfiable => Vec::new(),
        };
        sentences.extend(self.what_is_kept(waiter));
        match ledger.plan.head.as_ref().filter(|head| head.id == waiter.id) {
            Some(head) => {
                sentences.extend(self.say_reserved(head, |_| true));
                sentences.push(self.say_prospects(head, start));
                return sentences.join(" ");
            }
            None if sentences.is_empty() && self.is_behind_own(waiter) => {
                sentences.push(BEHIND_OWN.into())
            }
            None if sentences.is_empty() => {
                let last = if waiter.hold.preemptible {
                    "all others come first"
                } else {
                    "others are ahead"
                };
                let lack = if waiter.boards.share.is_some() { "have room" } else { "are free" };
                sentences.push(format!("Too few boards {lack}, and {last}."));
            }
            None => {}
        }
        sentences.splice(..0, start.filter(|_| feasibility == Feasibility::Satisfiable));
        sentences.join(" ")
    }

    fn is_behind_own(self, waiter: &Waiter) -> bool {
        let mut own = self.ledger.queue.fronts(waiter.id.user);
        own.any(|it| {
            let order = |it: &Waiter| (it.hold.terms().precedence(), it.hold.arrived);
            order(it) < order(waiter) && !it.hold.preemptible
        })
    }

    fn say_limited(self, waiter: &Waiter, user: &str, is_reader: bool) -> String {
        let boards = self.ledger.boards_by_index();
        let mut own = boards.iter().filter_map(|board| board.ownership(waiter.id.user));
        let has_login_share = own.any(|own| own.holds.logins() > 0 && !own.is_whole());
        match self.ledger.ask(&boards, &waiter.hold, Rank::First).over_limit() {
            Refusal::OverGroupLimit { group, total } => {
                format!(
                    "The group {} may have {total} boards in all, and has too many for it.",
                    common::text::escape(group)
                )
            }
            _ if is_reader && has_login_share && waiter.boards.share.is_none() => {
                "Your login's share counts against your limit on boards. 'gpulock unlock --login' gives it \
                 back, and a job with --gpu-memory can use it."
                    .into()
            }
            _ if is_reader => "You have as many boards as your limit allows.".into(),
            _ => format!("{user} has as many boards as their limit allows."),
        }
    }

    /// `start` is what the forecast says.
    fn say_prospects(self, head: &Head, start: Option<String>) -> String {
        match (self.ledger.schedule.paused_until, head.latest_start) {
            _ if head.awaited.is_empty() && !head.lacks_host => {
                "Its boards are changing hands.".into()
            }
            (Some(until), _) => format!(
                "Reserved boards stood idle for too long, so none are reserved until {}.{}",
                self.say_time(until),
                start.map(|start| format!(" {start}")).unwrap_or_default()
            ),
            _ if self.forecast.timeout_of(head.id).is_some() => start.unwrap_or_default(),
            (None, Some(latest)) => {
                let expected = self.forecast.start_of(head.id).map(|start| start.at);
                let differs = expected.is_some_and(|at| at + RELEASE_GRACE < latest);
                let start = start.filter(|_| differs).map(|it| it + " ").unwrap_or_default();
                let how = match self.ledger.is_start_sure() {
                    true => "at the latest",
                    false => "unless others have to be let past",
                };
                format!("{start}It starts by {}, {how}.", self.say_time(latest))
            }
            (None, None) => start.unwrap_or_else(|| "It is next.".into()),
        }
    }

    /// Says which of the boards that `counts` picks the head has gathered, and which are drained for it.
    fn say_reserved(self, head: &Head, counts: impl Fn(&Board) -> bool) -> Vec<String> {
        let user = self.names.user(head.id.user);
        let boards = |all: Vec<Index>| {
            let all = all.into_iter().filter_map(move |index| self.board(index)?.board);
            all.filter(|board| head.reserves && head.has_gathered && counts(board))
        };
        let gathered = boards(self.gathered(head).collect()).count();
        let drained = boards(self.blockers(head).map(|board| board.index).collect());
        let drained = Vec::from_iter(drained.filter(|it| it.is_shared()).map(|it| it.index));
        let gathered = (gathered > 0).then(|| format!("{} reserved for {user}.", gpus(gathered)));
        let drained = (!drained.is_empty())
            .then(|| format!("The room on GPU {} is reserved for {user}.", Index::list(&drained)));
        gathered.into_iter().chain(drained).collect()
    }

    /// Says which boards that would do are kept from the request, for a waiter, a booking or a drain.
    fn what_is_kept(self, waiter: &Waiter) -> Vec<String> {
        let (ledger, boards) = (self.ledger, self.ledger.boards_by_index());
        let ask = ledger.ask(&boards, &waiter.hold, Rank::First);
        let eligible = || ask.boards().filter(|board| waiter.boards.would_do(board));
        let head =
            ledger.plan.reserving().filter(|head| head.id != waiter.id && !waiter.hold.preemptible);
        let reserved = head.map(|it| self.say_reserved(it, |board| waiter.boards.would_do(board)));
        let booked =
            eligible().filter(|board| board.drained.is_some() || ask.keep_clear(board).is_err());
        let booked = booked.filter_map(|it| {
            Some((it.index, it.drained.or(ask.bookings_on(it).next().map(|span| span.id))?))
        });
        let host = self.say_host_lacks(waiter).into_iter();
        host.chain(reserved.into_iter().flatten()).chain(self.say_booked(booked)).collect()
    }

    fn say_host_lacks(self, waiter: &Waiter) -> Option<String> {
        let boards = self.ledger.boards_by_index();
        let ask = self.ledger.ask(&boards, &waiter.hold, self.ledger.rank(waiter.id));
        let (asked, room) = (waiter.hold.terms().host, ask.host_room());
        let head = if asked.fits_in(ask.host_left) { " and the first waiter" } else { "" };
        let (asked, room) = match () {
            _ if ask.host_window().admits(waiter.hold.span()) => return None,
            _ if asked.memory > room.memory => (
                format!("{} of the host's memory", size::exact(asked.memory)),
                size::at_most(room.memory),
            ),
            _ => (format!("{} cores", asked.cpus), room.cpus.to_string()),
        };
        Some(format!("It needs {asked}, and other jobs{head} leave {room}."))
    }

    /// Says which boards are drained, or are free and yet booked, for a login that has got none.
    pub(super) fn say_closed(self) -> Vec<String> {
        let closed = self.boards().filter(|it| matches!(it.state(), State::Free | State::Blocked));
        self.say_booked(closed.filter_map(|board| Some((board.index, board.near_booking()?))))
    }
}
