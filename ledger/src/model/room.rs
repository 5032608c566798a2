//! A board's memory as shares divide it: what a request would take, and whether that is left.

use common::Uid;
use common::status::HoldKind;

use super::{Board, CONTEXT, Fraction, Hold, HoldRequest, Ownership, Part, ShareId, Shares, Size};

/// This says which of the parts on a board are to be counted, as if the others had gone.
pub(crate) type Stays<'a> = &'a dyn Fn(&Ownership, &Part) -> bool;

impl Board {
    /// Returns whether the board has owners, and none of them has it whole.
    pub fn is_shared(&self) -> bool {
        self.is_owned() && !self.ownerships.iter().any(Ownership::is_whole)
    }

    pub fn is_idle_share_of(&self, user: Uid) -> bool {
        self.is_shared() && self.ownership(user).is_some_and(|own| own.idle_since.is_some())
    }

    /// Returns whether the board is large enough for the share, or does not say how large it is.
    pub fn could_hold(&self, share: u64) -> bool {
        self.memory.is_none_or(|memory| share <= memory.largest_share())
    }

    /// A MIG instance is a share already. And where the driver does not tell how much memory there is, or
    /// whose processes have it, nobody could be held to a share.
    pub fn is_divisible(&self) -> bool {
        !self.index.is_instance()
            && self.memory.is_some()
            && self.usage().is_none_or(|usage| !usage.is_unlisted)
    }

    fn share_for(&self, request: &HoldRequest) -> Option<u64> {
        request.size.share().filter(|it| self.is_divisible() && self.could_hold(*it))
    }

    /// Returns the hold that the request only repeats, or gives a new end or size. A timed share and a
    /// timed hold of the whole board have an end each.
    pub fn repeated_by(&self, request: &HoldRequest) -> Option<&Hold> {
        let is_whole = self.share_for(request).is_none();
        self.holds_of(request.user).iter().find(|held| {
            held.term.repeats(request.term)
                && held.is_for_programs() == request.is_for_programs()
                && (held.kind() != HoldKind::Timed || held.size.is_whole() == is_whole)
        })
    }

    /// Returns what the request's hold would keep of this board.
    pub fn part_for(&self, request: &HoldRequest) -> Part {
        let is_login = request.term.kind() == HoldKind::Login;
        let share = request.within.unwrap_or(if is_login { ShareId::Logins } else { ShareId::NEW });
        let asked = self.share_for(request);
        let preemptible = request.token.filter(|_| request.preemptible);
        let new = Part { share, size: Size::of(asked), preemptible };
        let own = self.ownership(request.user).filter(|own| asked.is_some() || own.has_shares());
        let Some(own) = own else { return new };
        if let Some(held) = self.repeated_by(request) {
            // A lock can grow. Nothing shrinks, since its user's work may need what it has.
            let grows = !is_login && !held.is_job() && held.size < new.size;
            return if grows { Part { size: new.size, ..held.part() } } else { held.part() };
        }
        match request.term.kind() {
            _ if request.within == Some(ShareId::NEW) => new,
            _ if request.within.is_some() => Part { size: request.size, ..new },
            // A login gets what its user has locked, or what their other logins have.
            HoldKind::Login if !own.is_borrower() && (asked.is_some() || !own.is_whole()) => {
                let standing = own.holds.iter().filter(|it| it.is_standing()).map(|it| it.part());
                let logins = own
                    .parts()
                    .filter(|it| it.share == ShareId::Logins && it.preemptible.is_none());
                let had = standing.chain(logins).filter(|it| it.size.share() > Some(0));
                had.max_by_key(|it| it.size).map_or(new, |had| Part { preemptible, ..had })
            }
            // A job can lie in a share that its user is not using, as it can on such a board.
            HoldKind::Process if asked.is_some() && self.is_share_unused(own) => {
                let settled = own.holds.iter().map(Hold::part);
                let largest = settled.filter(|it| !it.size.is_whole()).max_by_key(|it| it.size);
                largest.map_or(new, |had| Part { share: had.share, ..new })
            }
            _ => new,
        }
    }

    fn is_share_unused(&self, own: &Ownership) -> bool {
        own.idle_since.is_some()
            && own.holds.oldest(HoldKind::Process).is_none()
            && own.presence.starting_work_at.is_none()
    }

    /// Returns the share that a new hold with this part lies in, unless it has one of its own.
    pub fn share_around(part: Part, kind: HoldKind) -> Option<ShareId> {
        let own = if kind == HoldKind::Login { ShareId::Logins } else { ShareId::NEW };
        Some(part.share).filter(|share| *share != own && !part.size.is_whole())
    }

    /// Returns how many MiB are neither anyone's share nor in use, were only those parts there that
    /// stay. It is `None` if someone other than `user` has the board whole, or its memory is unknown.
    pub fn unclaimed(&self, user: Option<Uid>, stays: Stays<'_>) -> Option<u64> {
        let (usage, memory) = (self.usage()?, self.memory?);
        let mut taken = usage.memory_in_use;
        for own in &self.ownerships {
            let (kept, gone): (Vec<Part>, Vec<Part>) = own.parts().partition(|it| stays(own, it));
            let has_whole = |parts: &[Part]| parts.iter().any(|part| part.size.is_whole());
            if has_whole(&kept) && Some(own.user) != user {
                return None;
            }
            let stops_jobs_only = gone.iter().all(|part| part.preemptible.is_some());
            let is_cleared = kept.is_empty() || has_whole(&gone);
            let (used, held) = (usage.memory_of(own.user), Shares::from_iter(kept).footprint());
            let freed = if is_cleared { used } else { own.shares().footprint() - held };
            let other_work = own.work_besides_preemptible().filter(|_| stops_jobs_only);
            let stays_in_use = other_work.filter_map(|pid| usage.memory_by_pid.get(&pid)).sum();
            taken =
                taken.saturating_sub(used) + held.max(used.saturating_sub(freed)).max(stays_in_use);
        }
        Some(memory.capacity().saturating_sub(taken))
    }

    /// Returns the largest new share that the board has room for.
    pub fn room(&self) -> u64 {
        self.unclaimed(None, &|_, _| true).unwrap_or(0).saturating_sub(CONTEXT)
    }

    /// Returns how many MiB the part would add to the footprint of the user's shares.
    pub fn growth(&self, user: Uid, part: Part, stays: Stays<'_>) -> u64 {
        let own = self.ownership(user).filter(|own| !own.is_borrower()).into_iter();
        let kept = own.flat_map(|own| own.parts().filter(move |it| stays(own, it)));
        // The room of a preemptible job may have been given away already.
        let kept = Vec::from_iter(kept.filter(|it| it.preemptible.is_none()));
        let with_it = Shares::from_iter(kept.iter().copied().chain([part]));
        with_it.footprint() - Shares::from_iter(kept).footprint()
    }

    /// A share goes only where its memory is neither held nor in use.
    pub fn has_room_for(&self, user: Uid, part: Part, stays: Stays<'_>) -> bool {
        let is_there = |own: &&Ownership| own.parts().any(|it| stays(own, &it));
        let is_alone = || self.ownerships.iter().filter(is_there).all(|own| own.user == user);
        let has_it_whole = self.ownership(user).is_some_and(|own| {
            own.parts().any(|it| it.size.is_whole() && it.preemptible.is_none() && stays(own, &it))
        });
        (!has_it_whole || is_alone())
            && (self.unclaimed(Some(user), stays))
                .is_some_and(|left| self.growth(user, part, stays) <= left)
    }

    /// Returns how much of this board that many MiB are.
    pub fn fraction(&self, size: Size) -> Fraction {
        let known = size.share().zip(self.memory);
        known.map_or(Fraction::ONE, |(size, memory)| Fraction::of(size, memory.total))
    }

    /// Returns how much of the board counts against this user's limit, and in the order of the queue.
    pub fn fraction_of(&self, user: Uid) -> Fraction {
        match self.ownership(user) {
            _ if !self.counts_against(user) => Fraction::NONE,
            Some(own) => self.fraction(own.firm_size(None)),
            None => Fraction::ONE,
        }
    }

    /// Returns how much the request would add to that.
    pub fn cost_of(&self, request: &HoldRequest) -> Fraction {
        self.cost_of_part(request.user, self.part_for(request))
    }

    pub fn cost_of_part(&self, user: Uid, part: Part) -> Fraction {
        let own = self.ownership(user).filter(|own| !own.is_borrower());
        let with_it = self.fraction(own.map_or(part.size, |own| own.firm_size(Some(part))));
        with_it.saturating_sub(self.fraction_of(user))
    }
}
