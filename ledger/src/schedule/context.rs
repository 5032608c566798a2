//! The boards as one asker finds them: with that user's limits, and behind those who wait.

use std::collections::BTreeMap;

use common::status::{HoldKind, State};
use common::{Index, Uid};

use super::{BookedSpan, Head};
use crate::ledger::Ledger;
use crate::model::*;
use crate::refusal::Refusal;

/// Where an asker stands among those who wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    /// It is the head or a booking, for which other waiters' idle logins give way.
    First,
    Behind,
}

#[derive(Clone, Copy)]
pub(crate) struct AllocationContext<'a> {
    pub ledger: &'a Ledger,
    /// The boards are in the order of their indexes.
    pub boards: &'a [&'a Board],
    pub hold: &'a HoldRequest,
    pub standing: Standing,
    /// These three are the parts of the plan that the asker must keep clear of.
    pub head: Option<&'a Head>,
    pub claims: Option<&'a BTreeMap<Index, Uid>>,
    pub booked: Option<&'a BTreeMap<Index, Vec<BookedSpan>>>,
    pub queue: &'a Queue,
    pub policy: &'a Policy,
    pub limits: UserLimits,
    /// The asker may have this many more boards.
    pub room: usize,
    /// This is the same as a fraction, if there is a limit.
    pub left: Option<Fraction>,
    pub is_limited: bool,
    /// This group's total leaves less room than the asker's own limit.
    pub tightest_group: Option<(&'a String, u32)>,
    /// The asker is within the limit, even with the boards that they use without a hold.
    pub within_limit: bool,
    pub now: Tick,
}

/// What the allocator would do now. Deciding changes nothing.
pub(crate) struct Decision<'a> {
    pub boards: Result<Vec<&'a Board>, Refusal>,
    /// A board is changing hands, and asking again in a moment may get a better answer.
    pub provisional: bool,
}

impl<'a> Decision<'a> {
    pub fn give(boards: Vec<&'a Board>) -> Self {
        Decision { boards: Ok(boards), provisional: false }
    }
}

/// Returns what the request counts as on the board where that is least, which for a share is the largest.
pub(super) fn least_cost(boards: &[&Board], hold: &HoldRequest) -> Fraction {
    let divisible = boards.iter().filter(|board| !hold.size.is_whole() && board.is_divisible());
    divisible.map(|board| board.fraction(hold.size)).min().unwrap_or(Fraction::ONE)
}

impl Ledger {
    pub(crate) fn context<'a>(
        &'a self,
        boards: &'a [&'a Board],
        hold: &'a HoldRequest,
        standing: Standing,
    ) -> AllocationContext<'a> {
        self.context_after(&[], boards, hold, standing)
    }

    /// `claimed` is what waiters ahead are about to add to their users' counts of boards.
    pub(super) fn context_after<'a>(
        &'a self,
        claimed: &[(Uid, Fraction)],
        boards: &'a [&'a Board],
        hold: &'a HoldRequest,
        standing: Standing,
    ) -> AllocationContext<'a> {
        let is_behind = standing == Standing::Behind;
        let head = self.plan.reserving().filter(|_| is_behind);
        // What the head needs of a limit that it shares with the asker is reserved too.
        let left =
            |most: u32, shares_it: &dyn Fn(Uid) -> bool, counts: &dyn Fn(&Board) -> Fraction| {
                let head =
                    head.filter(|it| shares_it(it.id.user) && hold.term.kind() != HoldKind::Login);
                let had = boards.iter().map(|board| counts(board)).sum();
                let claimed = claimed.iter().filter(|(user, _)| shares_it(*user)).map(|it| it.1);
                let ahead = claimed.chain(head.map(|it| it.needs)).sum();
                (Fraction::ONE.times(most as usize))
                    .checked_sub(had)
                    .map(|left| left.saturating_sub(ahead))
            };
        let limits = if hold.borrowed { UserLimits::default() } else { self.limits.of(hold.user) };
        let own = limits.boards.map(|most| {
            (left(most, &|user| user == hold.user, &|board| board.fraction_of(hold.user)), None)
        });
        let groups =
            self.totals_of(hold.user).filter(|_| !hold.borrowed).map(|(group, most, members)| {
                let counts = |board: &Board| board.fraction_of_all(members);
                (left(most, &|user| members.contains(&user), &counts), Some((group, most)))
            });
        let tightest = own.into_iter().chain(groups).min_by_key(|(left, _)| *left);
        let left = tightest.map(|(left, _)| left.unwrap_or_default());
        AllocationContext {
            ledger: self,
            boards,
            hold,
            standing,
            head,
            claims: is_behind.then_some(&self.plan.claims),
            booked: Some(&self.plan.booked),
            queue: &self.queue,
            policy: &self.policy,
            limits,
            room: left.map_or(boards.len(), |left| left.holds(least_cost(boards, hold))),
            left,
            is_limited: tightest.is_some(),
            tightest_group: tightest.and_then(|(_, group)| group),
            within_limit: tightest.is_none_or(|(left, _)| left.is_some()),
            now: self.now(),
        }
    }
}

impl<'a> AllocationContext<'a> {
    /// Returns the boards as they would be were nothing reserved or booked.
    pub fn unhindered(&self) -> AllocationContext<'a> {
        AllocationContext { head: None, claims: None, booked: None, ..*self }
    }

    pub fn user(&self) -> Uid {
        self.hold.user
    }

    pub fn kind(&self) -> HoldKind {
        self.hold.term.kind()
    }

    pub fn boards(&self) -> impl Iterator<Item = &'a Board> + use<'a> {
        self.boards.iter().copied()
    }

    pub fn owns(&self, board: &Board) -> bool {
        board.is_owned_by(self.user())
    }

    /// Returns whether a hold on the board would add nothing to the asker's count of boards, or would only
    /// enlarge their share of it within their limit.
    pub fn already_has(&self, board: &Board) -> bool {
        (self.within_limit || self.owns(board))
            && board.counts_against(self.user())
            && (!board.is_shared() || self.affords(&[board]))
    }

    /// Returns whether the asker's limit allows for all that the request would add on these boards.
    pub fn affords(&self, boards: &[&Board]) -> bool {
        let cost = || boards.iter().map(|board| board.cost_of(self.hold)).sum::<Fraction>();
        self.left.is_none_or(|left| cost() <= left)
    }

    /// Returns whether the board, once it is free, makes the room in a group's total that taking it needs.
    pub fn frees_room(&self, board: &Board) -> bool {
        let members = self.tightest_group.map(|(group, _)| &self.ledger.limits.members[group]);
        members.is_some_and(|members| board.fraction_of_all(members) > Fraction::NONE)
    }

    /// Returns whether the asker's limit forbids this many more boards.
    pub fn lacks_room(&self, more: usize) -> bool {
        self.is_limited && more > self.room
    }

    /// Returns whether the asker has a hold on the board that this request only repeats.
    pub fn is_repeat(&self, board: &Board) -> bool {
        board.repeated_by(self.hold).is_some()
    }

    /// This is [`Board::open_to`], and what the queue adds to it.
    pub fn open(&self, board: &Board) -> Result<(), Refusal> {
        if !(self.may_be_lent(board)
            && board.is_confirmed_idle(self.now)
            && board.is_sampled_afresh())
        {
            board.open_to(self.user(), board.part_for(self.hold))?;
        }
        // A share is a larger fraction of a smaller board, which `room` does not allow for.
        if !self.hold.size.is_whole() && self.room > 0 && !self.affords(&[board]) {
            return self.over_limit().boards.map(drop);
        }
        // Every board lingers for a moment after its job. If its owner could take it again in that
        // moment, a sweep would never let go of it. Nor may a preemptible job, which comes last, have it.
        if board.state() == State::Lingering
            && (board.is_changing_hands(self.now) || self.hold.borrowed)
            && self.queue.others_want(self.user(), board)
        {
            return Err(Refusal::Unanswered { board: board.index });
        }
        self.keep_clear(board)
    }

    /// Returns whether the board, which is closed to the asker now, may be open in a moment.
    pub fn may_open_soon(&self, board: &Board) -> bool {
        board.is_changing_hands(self.now)
            && self.open(board).is_err()
            && match self.would_share(board) {
                _ if !board.has_holds() => true,
                true => self.has_room_soon(board),
                false => self.owns(board) && !board.has_others_holds(self.user()),
            }
    }

    /// Refuses for the limit on boards. That is provisional while one of the asker's is changing hands.
    pub fn over_limit(&self) -> Decision<'a> {
        let own = || self.boards().filter(|board| board.counts_against(self.user()));
        let refusal = match (self.tightest_group, self.limits) {
            (Some((group, total)), _) => Refusal::OverGroupLimit { group: group.clone(), total },
            (_, UserLimits { boards: Some(limit), guessed: false, .. }) => {
                Refusal::OverLimit { limit, owned: own().map(|board| board.index).collect() }
            }
            _ => Refusal::LookupStalled,
        };
        Decision {
            boards: Err(refusal),
            provisional: own().any(|it| it.is_changing_hands(self.now)),
        }
    }

    pub fn decide(&self, want: &Want) -> Decision<'a> {
        match want {
            Want::Login if self.hold.size.is_whole() => self.within_hold_cap(self.for_login()),
            Want::Login => self.within_hold_cap(self.for_share_login()),
            Want::Board(uuid) => match self.boards().find(|board| board.uuid == *uuid) {
                Some(board) => self.decide_named(board),
                None => Decision { boards: Err(Refusal::NONE_FREE), provisional: false },
            },
            Want::Any(wanted) => self.decide_any(wanted),
        }
    }

    pub fn decide_named(&self, board: &'a Board) -> Decision<'a> {
        self.within_hold_cap(self.for_named(board))
    }

    pub fn decide_any(&self, wanted: &BoardRequest) -> Decision<'a> {
        self.within_hold_cap(wanted.place(self))
    }

    /// Decides on a board that is asked for by name, as by a write to its `lock`.
    pub fn for_named(&self, board: &'a Board) -> Decision<'a> {
        let kind = self.kind();
        // An owner may name their own board again, but two old scripts must not both get it.
        let has = |kind| board.oldest_hold(kind).is_some();
        if self.hold.script && self.owns(board) && (has(HoldKind::Hog) || has(HoldKind::Process)) {
            return Decision {
                boards: Err(Refusal::AlreadyLocked { board: board.index }),
                provisional: false,
            };
        }
        let part = board.part_for(self.hold);
        let held = board.repeated_by(self.hold);
        if let Some(refusal) = self.refuse_size(board, held) {
            return Decision { boards: Err(refusal), provisional: false };
        }
        // A repeat that only confirms is harmless anywhere. A new end or size needs a board in service.
        if self.hold.term.until().is_none() && held.is_some_and(|held| held.size == part.size) {
            return Decision::give(vec![board]);
        }
        if self.lacks_room(usize::from(!self.already_has(board))) && self.open(board).is_ok() {
            return self.over_limit();
        }
        let is_rival = |other: &&Hold| {
            other.kind() == kind
                && !other.steered
                && Some(other.id) != held.map(|held| held.id)
                && (other.size.is_whole() || part.size.is_whole())
        };
        let rival = board
            .holds_of(self.user())
            .iter()
            .filter(|_| KindRules::of(kind).refuses_second)
            .find(is_rival);
        let boards = self.open(board).and(match rival {
            Some(rival) => Err(Refusal::Doubled { board: board.index, kind, pid: rival.pid() }),
            None => Ok(vec![board]),
        });
        Decision { boards, provisional: self.may_open_soon(board) }
    }

    /// Refuses a share that the board could never hold, and more of it for a process that has a share.
    fn refuse_size(&self, board: &Board, held: Option<&Hold>) -> Option<Refusal> {
        let wanted = self.hold.size.share().filter(|_| self.kind() != HoldKind::Login);
        if let Some((wanted, memory)) = wanted.filter(|it| !board.could_hold(*it)).zip(board.memory)
        {
            return Some(Refusal::ShareTooLarge { wanted, most: memory.largest_share() });
        }
        held.filter(|held| held.is_job() && held.size < self.hold.size).map(|_| {
            Refusal::bad_value(format!(
                "That process already has a share of GPU {}, which cannot be enlarged",
                board.index
            ))
        })
    }

    fn within_hold_cap(&self, decision: Decision<'a>) -> Decision<'a> {
        let boards = decision.boards.and_then(|chosen| {
            let held: usize = self.boards().map(|board| board.holds_of(self.user()).len()).sum();
            let new = chosen.iter().filter(|board| !self.is_repeat(board)).count();
            if held + new > MAX_HOLDS { Err(Refusal::too_many("holds")) } else { Ok(chosen) }
        });
        Decision { boards, ..decision }
    }
}
