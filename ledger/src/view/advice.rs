//! What a waiter could ask for that would start now.

use common::duration::in_sentence;
use common::jobs::HostSize;
use common::status::HoldKind;
use common::{Index, Uid, size};

use super::View;
use crate::model::*;
use crate::schedule::{Access, Offer, Rank};

/// Nobody is advised to ask for a share of fewer MiB.
const LEAST_ADVISED: u64 = 1024;

const NOTHING: &str = "Nothing would start now.";

impl View<'_> {
    pub(super) fn advice(
        self,
        waiter @ Waiter { id, boards: wanted, hold, .. }: &Waiter,
    ) -> String {
        let (ledger, boards) = (self.ledger, self.ledger.boards_by_index());
        let ask = ledger.ask_for(&boards, waiter, ledger.rank(*id));
        let is_other = |index: &Index| {
            self.board(*index).and_then(|it| it.board).is_some_and(|it| !wanted.would_do(it))
        };
        if self.why_none_is_served().is_some() {
            return NOTHING.into();
        } else if ledger.promise_to(*id).is_some() {
            let grace = in_sentence(ledger.policy.schedule.grace.as_secs());
            return format!("You start once that has gone, for which it has {grace}.");
        } else if ask.available(&ask.offers(), wanted, hold.span()) >= wanted.count as usize {
            return "You start in a moment.".into();
        }
        self.ways_to_start(waiter).unwrap_or_else(|| match self.free() {
            free if free.iter().any(is_other) => {
                format!("GPU {} is free, if that would do.", Index::list(&free))
            }
            _ => NOTHING.into(),
        })
    }

    /// Says, after a space, with which options a `gpulock run` for this many boards would start now.
    pub(super) fn advice_for_job(self, user: Uid, count: usize) -> String {
        let hold = HoldRequest::new(user, Term::Process(ProcessId::default()), self.clock.now);
        let (client, command, enclosing, gives_up_at) = Default::default();
        let (id, boards) = (RequestId { user, token: 0 }, BoardRequest::any(count as u32));
        let ways = self.ways_to_start(&Waiter {
            id,
            client,
            boards,
            hold,
            command,
            enclosing,
            gives_up_at,
        });
        ways.map(|ways| format!(" {ways}")).unwrap_or_default()
    }

    /// An owner who seems idle is looked at only once their board is asked for.
    fn ways_to_start(self, waiter: &Waiter) -> Option<String> {
        let sure = self
            .ways(waiter, |offer| offer.is_sure())
            .map(|it| format!("With {it}, you start now."));
        let hopeful =
            |ways| format!("With {ways}, you start now unless an idle board's owner is back.");
        sure.or_else(|| self.ways(waiter, |offer| offer.access != Access::Soon).map(hopeful))
    }

    /// Whoever follows advice gives up their place and asks anew, so each way is tried from behind the queue
    /// as it would then be.
    fn ways(
        self,
        Waiter { id, boards: wanted, hold, .. }: &Waiter,
        is_sure: fn(&Offer<'_>) -> bool,
    ) -> Option<String> {
        let (ledger, boards, count) =
            (self.ledger, self.ledger.boards_by_index(), wanted.count as usize);
        let is_head = ledger.rank(*id) == Rank::First;
        // Those whom its reservation keeps off would be quicker.
        (!(is_head && ledger.plan.is_anyone_kept_off)).then_some(())?;
        let next = is_head.then(|| ledger.first_to_reserve(&boards, Some(*id))).flatten();
        let head =
            if is_head { next.as_ref().map(|(head, _)| head) } else { ledger.plan.head.as_ref() };
        let head = head.filter(|head| head.reserves);
        let available = |wanted: &BoardRequest, hold: &HoldRequest| {
            let ask = ledger.ask_behind(head, &boards, hold).wanting(wanted);
            ask.available(&ask.offers().counting_on(is_sure), wanted, hold.span())
        };
        let (kind, now) = (hold.term.kind(), available(wanted, hold));
        (now < count).then_some(())?;

        // A lock gets an end by becoming a timed one.
        let timed = HoldRequest { term: Term::Timed { until: hold.arrived }, ..hold.clone() };
        let limited = if kind == HoldKind::Terminal { &timed } else { hold };
        let ask = ledger.ask_behind(head, &boards, limited).wanting(wanted);
        let shorter = ask.longest(&ask.offers().counting_on(is_sure), wanted).and_then(|longest| {
            // A window that ends at a fixed time shrinks while the advice is followed.
            let moment = u64::from(longest != ledger.policy.schedule.backfill);
            let time = in_sentence(longest.as_secs().checked_sub(moment).filter(|it| *it > 0)?);
            match limited.term.kind() {
                HoldKind::Process => Some(format!("--time {time} or less")),
                HoldKind::Timed => Some(format!("--for {time} or less")),
                _ => None,
            }
        });
        let may_borrow = kind == HoldKind::Process && !hold.preemptible && {
            let wanted = BoardRequest { borrows: true, ..wanted.clone() };
            available(&wanted, &HoldRequest { preemptible: true, ..hold.clone() }) >= count
        };
        let fewer = (now > 0 && !wanted.named).then(|| format!("-n {now}"));
        let shared = boards.iter().filter(|board| board.is_shared() && wanted.would_do(board));
        let mut rooms = Vec::from_iter(shared.map(|board| board.room()));
        rooms.sort_by(|one, other| other.cmp(one));
        let smaller = rooms
            .into_iter()
            .filter(|it| *it >= LEAST_ADVISED && !wanted.least_used)
            .find(|&room| {
                let hold = HoldRequest { size: Size::Mebibytes(room), ..hold.clone() };
                available(&BoardRequest { share: Some(room), ..wanted.clone() }, &hold) >= count
            });
        let (asked, room) = (hold.terms().host, ledger.ask_behind(head, &boards, hold).host_room());
        let lighter = (!asked.fits_in(room)).then(|| {
            let mut hold = hold.clone();
            let (memory, cpus) = (asked.memory.min(room.memory), asked.cpus.min(room.cpus));
            hold.label.as_mut()?.terms.host = HostSize { memory, cpus };
            let less = [
                (
                    memory < asked.memory,
                    memory >= LEAST_ADVISED,
                    format!("--mem {}", size::at_most(memory)),
                ),
                (cpus < asked.cpus, cpus > 0, format!("--cpus {cpus}")),
            ];
            let less = less.into_iter().filter(|(is_less, ..)| *is_less);
            let less: Vec<_> =
                less.map(|(_, is_some, way)| is_some.then_some(way)).collect::<Option<_>>()?;
            (available(wanted, &hold) >= count).then(|| format!("{} or less", less.join(" ")))
        });
        let ways = (shorter.into_iter())
            .chain(lighter.flatten())
            .chain(may_borrow.then(|| "--preemptible".into()))
            .chain(fewer)
            .chain(smaller.map(|it| format!("--gpu-memory {} or less", size::at_most(it))));
        ways.reduce(|all, way| format!("{all}, or {way}"))
    }
}
