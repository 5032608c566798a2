//! Why a waiter waits, until when, and what would start now.

use common::duration::{brief, in_sentence};
use common::protocol::Turn;
use common::status::{self, HoldKind, State};
use common::{Index, Uid, schedule, size};

use super::View;
use crate::model::*;
use crate::refusal::Refusal;
use crate::schedule::{Head, Outlook, Prospects, Standing};

/// The queue gives a reason for this many of each user's different requests.
const REASONS_GIVEN: usize = 3;
/// Nobody is advised to ask for a share of fewer MiB.
const LEAST_ADVISED: u64 = 1024;

fn gpus(count: usize) -> String {
    if count == 1 { "1 GPU is".into() } else { format!("{count} GPUs are") }
}

impl<'a> View<'a> {
    /// Returns the answer to a command that is in the queue.
    pub fn waiting(self, id: RequestId) -> Option<Turn> {
        let (waiter, (place, outlook)) = (self.ledger.queue.find(id)?, self.ledger.place_of(id)?);
        Some(Turn::Waiting {
            place: place as u32,
            stalled: outlook == Outlook::Stalled,
            limited: outlook == Outlook::Limited,
            holders: self.holders(),
            why: format!("{} {}", self.reason(waiter, outlook, true), self.advice(waiter)),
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
        let show = |(place, (waiter, outlook)): (u32, (&Waiter, Outlook))| {
            let head = ledger.plan.reserving().filter(|head| head.id == waiter.id);
            let mut lines = ledger.queue.lines(waiter.id.user).iter().take(REASONS_GIVEN);
            let is_explained = head.is_some() || lines.any(|line| line[0].id == waiter.id);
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
                stalled: outlook == Outlook::Stalled,
                limited: outlook == Outlook::Limited,
                command: waiter.command.clone(),
                stopped: ledger.is_stopped(waiter.id),
                preemptible: waiter.hold.borrowed,
                time_seconds: waiter.hold.time.map(|time| time.as_secs()),
                latest_start: head
                    .and_then(|head| head.latest_start)
                    .map(|start| clock.show(start)),
                reason: is_explained.then(|| self.reason(waiter, outlook, false)),
            }
        };
        (1..).zip(ledger.waiters_in_order()).map(show).collect()
    }

    pub(super) fn reservation(self) -> Option<schedule::Reservation> {
        let head = self.ledger.plan.reserving().filter(|head| head.has_gathered)?;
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

    fn standing(self, waiter: &Waiter) -> Standing {
        let is_head = self.ledger.plan.head.as_ref().is_some_and(|head| head.id == waiter.id);
        if is_head { Standing::First } else { Standing::Behind }
    }

    /// `is_reader` says that the sentences are for the waiter's own user.
    pub(super) fn reason(self, waiter: &Waiter, outlook: Outlook, is_reader: bool) -> String {
        if let Some(why) = self.why_none_is_served() {
            return why;
        }
        let (ledger, user) = (self.ledger, self.names.user(waiter.id.user));
        let eligible = || ledger.possible(&waiter.boards);
        let mut sentences = match outlook {
            _ if ledger.is_stopped(waiter.id) => {
                return "Its process is stopped, so it is passed over until that goes on.".into();
            }
            _ if ledger.driver_fault().is_some() => return "It waits for the driver.".into(),
            Outlook::Limited => return self.say_limited(waiter, &user, is_reader),
            Outlook::Stalled => {
                let boards = ledger.boards_by_index();
                let context = ledger.context(&boards, &waiter.hold, Standing::First).unhindered();
                let out =
                    eligible().filter(|board| waiter.boards.expected(&context, board).is_none());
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
            Outlook::Satisfiable => Vec::new(),
        };
        sentences.extend(self.what_is_kept(waiter));
        match ledger.plan.head.as_ref().filter(|head| head.id == waiter.id) {
            Some(head) => sentences.extend(self.say_prospects(head)),
            None if sentences.is_empty() => {
                let last =
                    if waiter.hold.borrowed { "all others come first" } else { "others are ahead" };
                let lack = if waiter.boards.share.is_some() { "have room" } else { "are free" };
                sentences.push(format!("Too few boards {lack}, and {last}."));
            }
            None => {}
        }
        sentences.join(" ")
    }

    fn say_limited(self, waiter: &Waiter, user: &str, is_reader: bool) -> String {
        let boards = self.ledger.boards_by_index();
        let mut own = boards.iter().filter_map(|board| board.ownership(waiter.id.user));
        let has_login_share = own.any(|own| own.holds.logins() > 0 && !own.is_whole());
        match self.ledger.context(&boards, &waiter.hold, Standing::First).over_limit().boards {
            Err(Refusal::OverGroupLimit { group, total }) => {
                format!(
                    "The group {} may have {total} boards in all, and has too many for it.",
                    common::text::escape(group)
                )
            }
            _ if is_reader && has_login_share && waiter.boards.share.is_none() => {
                "Your login's share counts against your limit on boards. `gpulock unlock --login` gives it \
                 back, and a job with --gpu-memory can use it."
                    .into()
            }
            _ if is_reader => "You have as many boards as your limit allows.".into(),
            _ => format!("{user} has as many boards as their limit allows."),
        }
    }

    fn say_prospects(self, head: &Head) -> Vec<String> {
        let (ledger, now) = (self.ledger, self.clock.now);
        let from_now = |time: Tick| {
            format!("{}, in {}", self.clock.show(time), brief(time.since(now).as_secs()))
        };
        let held =
            self.by_holder(head.awaited.iter().filter_map(|index| self.board(*index)?.board));
        let start = match (ledger.schedule.paused_until, head.latest_start) {
            _ if held.is_none() => "Its boards are changing hands.".into(),
            (Some(until), _) => format!(
                "Reserved boards stood idle for too long, so none are reserved until {}.",
                from_now(until)
            ),
            (None, Some(latest)) if ledger.is_start_sure() => {
                format!("It starts by {}, at the latest.", from_now(latest))
            }
            (None, Some(latest)) => {
                format!("It starts by {}, unless others have to be let past.", from_now(latest))
            }
            (None, None) => {
                format!("It waits for work with no time limit ({}).", held.unwrap_or_default())
            }
        };
        self.say_reserved(head, |_| true).into_iter().chain([start]).collect()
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
        let context = ledger.context(&boards, &waiter.hold, Standing::First);
        let eligible = || waiter.boards.eligible(&context);
        let head =
            ledger.plan.reserving().filter(|head| head.id != waiter.id && !waiter.hold.borrowed);
        let reserved = head.map(|it| self.say_reserved(it, |board| waiter.boards.would_do(board)));
        let booked = eligible()
            .filter(|board| board.drained.is_some() || context.keep_clear(board).is_err());
        let booked = booked.filter_map(|it| {
            Some((it.index, it.drained.or(context.bookings_on(it).next().map(|span| span.id))?))
        });
        reserved.into_iter().flatten().chain(self.say_booked(booked)).collect()
    }

    pub(super) fn advice(self, waiter @ Waiter { boards: wanted, hold, .. }: &Waiter) -> String {
        let (ledger, standing, count) = (self.ledger, self.standing(waiter), wanted.count as usize);
        let boards = ledger.boards_by_index();
        let prospects = Prospects::new(ledger, &boards, wanted, hold);
        let available = prospects.available(wanted, hold.span(), standing);
        let (is_job, is_timed) =
            (hold.term.kind() == HoldKind::Process, hold.term.kind() == HoldKind::Timed);
        let longest = prospects.longest(wanted, standing).map(|span| span.as_secs());
        let shorter =
            longest.filter(|seconds| *seconds > 0 && available < count && (is_job || is_timed));
        let shorter = shorter.map(|it| {
            format!("{} {} or less", if is_job { "--time" } else { "--for" }, in_sentence(it))
        });
        let may_borrow = is_job && !hold.borrowed && {
            let hold = HoldRequest { borrowed: true, ..hold.clone() };
            Prospects::new(ledger, &boards, wanted, &hold).available(
                wanted,
                hold.span(),
                Standing::Behind,
            ) >= count
        };
        let fewer = (0 < available && available < count && !wanted.named)
            .then(|| format!("-n {available}"));
        let ways: Vec<String> = shorter
            .into_iter()
            .chain(may_borrow.then(|| "--preemptible".into()))
            .chain(fewer)
            .chain(
                self.smaller_share(waiter)
                    .map(|it| format!("--gpu-memory {} or less", size::at_most(it))),
            )
            .collect();
        let any_other = || {
            self.free().iter().any(|it| {
                self.board(*it).and_then(|it| it.board).is_some_and(|it| !wanted.would_do(it))
            })
        };
        match ways.as_slice() {
            _ if available >= count => "You start in a moment.".into(),
            [] if any_other() => {
                format!("GPU {} is free, if that would do.", Index::list(&self.free()))
            }
            [] => "Nothing would start now.".into(),
            [only] => format!("With {only}, you start now."),
            ways => format!("With {}, you start now.", ways.join(", or ")),
        }
    }

    /// Returns the largest share with which the request would start now, on boards that are shared already.
    fn smaller_share(self, waiter @ Waiter { boards: wanted, hold, .. }: &Waiter) -> Option<u64> {
        let boards = self.ledger.boards_by_index();
        let shared = boards.iter().filter(|board| board.is_shared() && wanted.would_do(board));
        let mut rooms = Vec::from_iter(shared.map(|board| board.room()));
        rooms.sort_by(|one, other| other.cmp(one));
        rooms.into_iter().filter(|it| *it >= LEAST_ADVISED && !wanted.least_used).find(|&room| {
            let hold = HoldRequest { size: Size::Mebibytes(room), ..hold.clone() };
            let context = self.ledger.context(&boards, &hold, self.standing(waiter));
            context.decide_any(&BoardRequest { share: Some(room), ..wanted.clone() }).boards.is_ok()
        })
    }

    /// Says, after a space, with which options a `gpulock run` for this many boards would start now.
    pub(super) fn advice_for_job(self, user: Uid, count: usize) -> String {
        let hold = HoldRequest::new(user, Term::Process(ProcessId::default()), self.clock.now);
        let (client, command, enclosing, gives_up_at) = Default::default();
        let (id, boards) = (RequestId { user, token: 0 }, BoardRequest::any(count as u32));
        let advice =
            self.advice(&Waiter { id, client, boards, hold, command, enclosing, gives_up_at });
        if advice.starts_with("With ") { format!(" {advice}") } else { String::new() }
    }

    /// Says which boards are drained, or are free and yet booked, for a login that has got none.
    pub(super) fn say_closed(self) -> Vec<String> {
        let closed = self.boards().filter(|it| matches!(it.state(), State::Free | State::Blocked));
        self.say_booked(closed.filter_map(|board| Some((board.index, board.near_booking()?))))
    }
}
