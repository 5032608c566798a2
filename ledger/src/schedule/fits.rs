//! Could this asker have this board? `fits` says so as if some tenants had gone, and `access` takes them
//! away one by one until it does. Nothing else answers that question.

use common::Uid;
use common::status::{HoldKind, State};

use super::tenants::{Leaves, Tenant};
use super::{Ask, Manner};
use crate::model::*;

/// When a request could have a board, were that neither reserved nor booked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Access {
    Now,
    /// The board is changing hands.
    Soon,
    /// These give way, and none of them could be spared.
    Evict(Vec<Victim>),
    /// What is in the way ends by this time.
    At(Tick),
    /// Some of it has no known end. The rest ends by this time.
    Later(Option<Tick>),
    /// That would take someone's choosing to unlock the board, or a repair.
    Never,
}

/// The tenants that are taken to have gone, and the rest.
#[derive(Clone, Copy)]
struct Supposing<'t, 'b> {
    gone: &'t [Tenant<'b>],
    staying: &'t [Tenant<'b>],
    /// Whatever the last sample shows is taken to have gone too.
    is_quiet: bool,
}

impl<'t, 'b> Supposing<'t, 'b> {
    fn first(count: usize, tenants: &'t [Tenant<'b>], is_quiet: bool) -> Self {
        let (gone, staying) = tenants.split_at(count);
        Supposing { gone, staying, is_quiet }
    }

    fn stays(self, user: Uid, part: &Part) -> bool {
        let is_alike = |it: &Tenant<'_>| {
            let are_whole = it.part.size.is_whole() && part.size.is_whole();
            it.user == user
                && (it.part == *part || (are_whole && it.part.preemptible == part.preemptible))
        };
        self.gone.is_empty() || self.staying.iter().any(is_alike)
    }
}

impl Ask<'_> {
    /// Says why the request could not have the board at once, whatever is reserved or booked.
    pub fn fits_now(&self, board: &Board) -> Result<(), Refusal> {
        let part = board.part_for(self.hold);
        self.fits(board, part, Supposing::first(0, &self.tenants(board, part), false))
    }

    fn fits(&self, board: &Board, part: Part, case: Supposing<'_, '_>) -> Result<(), Refusal> {
        let (user, index) = (self.user(), board.index);
        if board.usage().is_none() && !case.is_quiet {
            return Err(Refusal::Lost { board: index });
        }
        let has_room = match part.size {
            Size::Whole => case.staying.iter().all(|tenant| tenant.user == user),
            _ => board.has_room_for(user, part, &|own, part| case.stays(own.user, part)),
        };
        if !has_room {
            return Err(board.lack_of_room(user, part));
        }
        if !case.is_quiet {
            board.check_service()?;
            self.check_use(board, part, case)?;
        }
        let mut own = case.staying.iter().filter(|tenant| tenant.user == user);
        own.find_map(|tenant| self.clash(board, tenant, part)).map_or(Ok(()), Err)
    }

    /// Refuses a board for what the last sample shows, or for the lack of one since a hold ended.
    fn check_use(&self, board: &Board, part: Part, case: Supposing<'_, '_>) -> Result<(), Refusal> {
        let (user, own, index) = (self.user(), board.ownership(self.user()), board.index);
        let Some(usage) = board.usage() else { return Ok(()) };
        let joins = self.manner != Manner::Apart;
        if let Some(holder) =
            board.script_lock.filter(|it| !joins || (own.is_none() && *it != user))
        {
            return Err(Refusal::InUse { board: index, users: vec![holder] });
        }
        // Every board lingers for a moment after its job. If its owner could take it again in that moment,
        // a sweep would never let go of it. Nor may a preemptible job, which comes last, have it.
        let is_owed = board.state() == State::Lingering
            && (board.is_changing_hands(self.now) || self.hold.preemptible)
            && self.ledger.queue.others_want(user, board);
        if case.gone.is_empty() && (is_owed || (own.is_none() && !board.is_sampled_afresh())) {
            return Err(Refusal::Unanswered { board: index });
        }
        let goes = |who: &Option<Uid>| {
            (joins && *who == Some(user))
                || case.gone.iter().any(|tenant| counts_as_owners(*who, tenant.user))
        };
        // What was there before a user's preemptible jobs does not go with them.
        let has_other_work = |own: &Ownership| {
            own.work_besides_preemptible().next().is_some()
                && !(joins && own.user == user)
                && case.gone.iter().all(|it| it.user != own.user || it.part.preemptible.is_some())
        };
        let would_linger = |own: &Ownership| {
            own.is_borrower()
                && case.gone.iter().any(|it| it.user == own.user)
                && has_other_work(own)
        };
        let is_share = !part.size.is_whole();
        let is_clear = match own {
            _ if board.ownerships.iter().any(would_linger) => false,
            // What is in use of a shared board only leaves less room there.
            _ if !usage.occupied || (is_share && board.is_shared() && !case.staying.is_empty()) => {
                true
            }
            // Nothing but its being on the board tells of this work, and a share would make the board less its.
            Some(own) if is_share && case.gone.is_empty() && own.lingers_whole() => false,
            Some(_) if joins && case.gone.iter().all(|tenant| tenant.user == user) => true,
            Some(own)
                if is_share
                    && own.holds.has_share()
                    && usage.memory_of(user) <= own.shares().footprint() =>
            {
                true
            }
            _ => {
                !usage.users.is_empty()
                    && usage.users.iter().all(goes)
                    && !board.ownerships.iter().any(has_other_work)
            }
        };
        let users = || usage.users.iter().flatten().copied().collect();
        if is_clear { Ok(()) } else { Err(Refusal::InUse { board: index, users: users() }) }
    }

    /// Says why one of the asker's own holds keeps this request off the board, if it does.
    pub(super) fn clash(&self, board: &Board, tenant: &Tenant<'_>, asked: Part) -> Option<Refusal> {
        let (held, board, kind) = (tenant.hold?, board.index, self.kind());
        let are_shares = !held.size.is_whole() && !asked.size.is_whole();
        if self.is_exclusive && (held.is_job() || held.kind() == HoldKind::Hog) {
            return Some(Refusal::AlreadyLocked { board });
        }
        let clashes = match self.manner {
            Manner::Apart if are_shares => held.term.repeats(self.hold.term),
            Manner::Apart => held.is_job() || held.kind() == kind,
            Manner::Named => {
                KindRules::of(kind).refuses_second
                    && held.kind() == kind
                    && !(are_shares || held.is_for_programs() || held.term.repeats(self.hold.term))
            }
            Manner::Beside => false,
        };
        clashes.then(|| Refusal::Doubled { board, kind: held.kind(), pid: held.pid() })
    }

    pub(super) fn access(&self, board: &Board, part: Part) -> Access {
        let Some(job) = board.sole_job().filter(|_| self.manner == Manner::Apart) else {
            return self.access_past_tenants(board, part);
        };
        // This is a short cut for most boards of a busy server.
        let access = match self.end_of(job) {
            Leaves::At(end) => Access::At(end),
            _ if self.ledger.queue.has_waiter_inside(board) => Access::Never,
            _ => Access::Later(None),
        };
        debug_assert_eq!(access, self.access_past_tenants(board, part));
        access
    }

    fn access_past_tenants(&self, board: &Board, part: Part) -> Access {
        let mut tenants = self.tenants(board, part);
        let fits_without = |count, tenants: &[Tenant<'_>], is_quiet| {
            self.fits(board, part, Supposing::first(count, tenants, is_quiet)).is_ok()
        };
        let up_to = |last: Leaves| tenants.partition_point(|tenant| tenant.leaves <= last);
        let is_changing_hands = board.is_changing_hands(self.now);
        if board.is_slurms && (!self.hold.preemptible || self.ledger.slurm_job_on(board).is_some())
        {
            return Access::Never;
        } else if fits_without(0, &tenants, false) {
            return Access::Now;
        } else if is_changing_hands && fits_without(up_to(Leaves::Now), &tenants, true) {
            return Access::Soon;
        } else if !board.is_in_service() {
            return Access::Never;
        }
        let counts = Vec::from_iter(1..=up_to(Leaves::Never));
        let fewest = |is_quiet| {
            counts.get(counts.partition_point(|it| !fits_without(*it, &tenants, is_quiet))).copied()
        };
        let access = match fewest(is_changing_hands).map(|count| (count, tenants[count - 1].leaves))
        {
            Some((count, Leaves::Yields(..))) => {
                return Access::Evict(self.victims(board, part, &mut tenants, count));
            }
            // An idle owner may be back by then.
            Some((count, Leaves::At(end)))
                if !tenants[..count].iter().any(Tenant::is_idle_owner) =>
            {
                Access::At(end)
            }
            Some((_, Leaves::Never)) => Access::Never,
            Some((count, _)) => Access::Later(tenants[..count].iter().rev().find_map(Tenant::end)),
            // Work that has no hold is in the way.
            None if fits_without(up_to(Leaves::Sometime), &tenants, true) => Access::Later(None),
            None if up_to(Leaves::Sometime) < counts.len() => Access::Never,
            None => Access::Later(None),
        };
        // A job that is itself waiting, through a command inside it, cannot be waited for.
        let is_endless =
            matches!(access, Access::Later(_)) && self.ledger.queue.has_waiter_inside(board);
        if is_endless { Access::Never } else { access }
    }

    /// The request fits without the first `count` tenants. This puts back as many of them as still fit, those
    /// first that would lose most, and returns the victims that are left.
    fn victims(
        &self,
        board: &Board,
        part: Part,
        tenants: &mut [Tenant<'_>],
        mut count: usize,
    ) -> Vec<Victim> {
        let victim = |it: &Tenant<'_>| {
            if let Leaves::Yields(_, victim) = it.leaves { Some(victim) } else { None }
        };
        // An owner goes with all their holds.
        count +=
            tenants[count..].iter().take_while(|it| it.leaves == tenants[count - 1].leaves).count();
        let mut victims = Vec::from_iter(tenants[..count].iter().filter_map(victim));
        victims.dedup();
        for spared in victims.clone().into_iter().rev() {
            tenants[..count].sort_by_key(|tenant| victim(tenant) == Some(spared));
            let fewer = tenants[..count].partition_point(|tenant| victim(tenant) != Some(spared));
            let case = Supposing::first(fewer, tenants, board.is_changing_hands(self.now));
            if victims.len() > 1 && self.fits(board, part, case).is_ok() {
                victims.retain(|it| *it != spared);
                count = fewer;
            }
        }
        victims
    }
}
