//! One board, the state that follows from what is known of it, and who may have it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use common::status::{HoldKind, Link, State};
use common::{Index, Uid};
use serde::{Deserialize, Serialize};

use super::{
    BookingId, Fraction, Hold, Memory, Ownership, Part, Refusal, Tick, Usage, Uuid,
    counts_as_owners,
};

/// A board that has not answered for this long is lost.
pub const LOST_AFTER: Duration = Duration::from_secs(10);

/// For this long after a hold ends, what keeps its board from being free may be about to go: a shell
/// that has yet to die of its hang-up, or a load that is averaged over the past second.
pub(crate) const RELEASE_GRACE: Duration = Duration::from_millis(1500);

/// A caller that does not queue still waits this long for a board that is changing hands.
pub const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(2);

/// A login without a board, and a preemptible waiter, get one only when it has been free for this long. They
/// would otherwise take it between two jobs of a script, and lose it again.
pub(crate) const FREE_FOR: Duration = Duration::from_secs(3);

#[derive(Debug, Clone)]
pub(crate) struct Board {
    pub uuid: Uuid,
    pub index: Index,
    pub memory: Option<Memory>,
    /// There is one for each owner. A board that is held whole has one owner, and may have a borrower beside them.
    pub ownerships: Vec<Ownership>,
    pub intruders: Vec<Intruder>,
    pub sample: SampleState,
    /// The last attempt to sample the board has failed, in a way that may pass.
    pub unanswered: bool,
    /// An administrator or the configuration has taken the board out of service.
    pub blocked: bool,
    /// The board is in `boards.slurm`, or is an instance of one that is.
    pub is_slurms: bool,
    /// This drain has taken the board out of service.
    pub drained: Option<BookingId>,
    /// When the board was last seen to have a borrower.
    pub lent_at: Option<Tick>,
    /// The user who has the board by one of the old scripts' locks.
    pub script_lock: Option<Uid>,
    /// How the board is joined to those that are known to be closer than `Link::System`.
    pub links: BTreeMap<Uuid, Link>,
    /// When a hold last ended, and a firm job's.
    pub hold_ended_at: Option<Tick>,
    pub job_ended_at: Option<Tick>,
    /// The last job to be preempted here had started in a pause between two firm ones that was this long.
    pub script_pause: Duration,
    /// When the board was picked to be reclaimed, which it is if the next sample finds it idle too.
    pub reclaim_pending_since: Option<Tick>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum SampleState {
    /// The board has not been sampled since the ledger learned of it, or since a restart.
    Awaited { since: Tick },
    /// The first call to the driver for its last sample was made at `started`.
    Seen { started: Tick, usage: Usage },
    /// The driver cannot reach the board.
    Lost,
}

/// A user who has, or lately had, processes on someone else's board.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Intruder {
    pub uid: Uid,
    pub pids: Vec<u32>,
    /// Since when they have had no process on the board.
    pub gone_since: Option<Tick>,
}

/// The boards that administrators have blocked, each with who did it, where that was recorded.
pub type Blocks = BTreeMap<Uuid, Option<Block>>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub uid: Uid,
    /// The time is written as in `2026-03-01T12:00:00Z`.
    pub time: String,
}

/// Who has a board and who uses it, as the accounts need to know.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct BoardUse {
    pub index: Index,
    pub payers: Vec<Payer>,
    /// The users who are on the board without owning it.
    pub unheld: Vec<Uid>,
    /// Nothing is on the board, although it would do for someone in the queue.
    pub is_idle_while_wanted: bool,
    pub utilization: Option<u32>,
    pub watts: Option<f64>,
}

/// A user who is charged for a board, or for a share of it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Payer {
    pub user: Uid,
    /// When their ownership began.
    pub since: Tick,
    pub fraction: Fraction,
    pub works: bool,
}

impl Board {
    pub fn new(uuid: Uuid, index: Index, now: Tick) -> Board {
        Board {
            uuid,
            index,
            memory: None,
            ownerships: Vec::new(),
            intruders: Vec::new(),
            sample: SampleState::Awaited { since: now },
            unanswered: false,
            blocked: false,
            is_slurms: false,
            drained: None,
            lent_at: None,
            script_lock: None,
            links: BTreeMap::new(),
            hold_ended_at: None,
            job_ended_at: None,
            script_pause: Duration::ZERO,
            reclaim_pending_since: None,
        }
    }

    pub fn state(&self) -> State {
        match self.usage() {
            None => State::Lost,
            Some(_) if !self.is_in_service() => State::Blocked,
            Some(_) if self.has_holds() && self.is_shared() => State::Shared,
            Some(_) if self.has_holds() => State::Held,
            Some(_) if self.is_owned() => State::Lingering,
            Some(usage) if usage.occupied || self.script_lock.is_some() => State::Busy,
            Some(_) => State::Free,
        }
    }

    pub fn usage(&self) -> Option<&Usage> {
        if let SampleState::Seen { usage, .. } = &self.sample { Some(usage) } else { None }
    }

    pub fn is_in_service(&self) -> bool {
        !self.blocked
            && self.drained.is_none()
            && self.usage().is_some_and(|it| !it.is_out_of_service())
    }

    /// Returns whether nothing is on the board, and no old script has it.
    pub fn is_unused(&self) -> bool {
        self.script_lock.is_none()
            && self.usage().is_some_and(|it| !it.occupied && it.users.is_empty())
    }

    /// Returns the ownerships that are shown. A borrower's is only if the board has no other.
    pub fn principals(&self) -> impl Iterator<Item = &Ownership> {
        let is_lent = self.is_lent();
        self.ownerships.iter().filter(move |it| !(is_lent && it.is_borrower()))
    }

    /// Returns whether the board has both an owner and a borrower, other than side by side in shares.
    pub fn is_lent(&self) -> bool {
        self.has_borrower()
            && !self.ownerships.iter().all(Ownership::is_borrower)
            && !self.is_shared()
    }

    pub fn has_borrower(&self) -> bool {
        self.ownerships.iter().any(Ownership::is_borrower)
    }

    /// Returns the users whose preemptible jobs are on the board, even if it is their own.
    pub fn preemptible_users(&self) -> impl Iterator<Item = Uid> {
        let has_job = |it: &&Ownership| it.is_borrower() || it.holds.has_preemptible();
        self.ownerships.iter().filter(has_job).map(|it| it.user)
    }

    /// Returns the users who may use the board, which a borrower may too.
    pub fn owners(&self) -> impl Iterator<Item = Uid> {
        self.ownerships.iter().map(|ownership| ownership.user)
    }

    pub fn is_owned(&self) -> bool {
        !self.ownerships.is_empty()
    }

    pub fn is_owned_by(&self, user: Uid) -> bool {
        self.ownership(user).is_some()
    }

    pub fn ownership(&self, user: Uid) -> Option<&Ownership> {
        self.ownerships.iter().find(|ownership| ownership.user == user)
    }

    pub fn ownership_mut(&mut self, user: Uid) -> Option<&mut Ownership> {
        self.ownerships.iter_mut().find(|ownership| ownership.user == user)
    }

    /// Returns whether a process of this user is on a board that belongs to someone else.
    pub fn is_intruder(&self, user: Uid) -> bool {
        self.is_owned() && !self.owners().any(|owner| counts_as_owners(Some(user), owner))
    }

    pub fn holds(&self) -> impl Iterator<Item = &Hold> {
        self.ownerships.iter().flat_map(|ownership| ownership.holds.iter())
    }

    pub fn holds_of(&self, user: Uid) -> &[Hold] {
        self.ownership(user).map_or(&[], |ownership| &ownership.holds)
    }

    pub fn has_holds(&self) -> bool {
        !self.ownerships.iter().all(Ownership::is_lingering)
    }

    pub fn hold_count(&self) -> usize {
        self.ownerships.iter().map(|ownership| ownership.holds.len()).sum()
    }

    /// Returns the hold of a firm job that has the whole board, if nothing else is the matter with it.
    pub fn sole_job(&self) -> Option<&Hold> {
        let ([own], Some(usage)) = (&self.ownerships[..], self.usage()) else { return None };
        let [job] = &own.holds[..] else { return None };
        let is_plain =
            job.is_job() && job.size.is_whole() && !job.preemptible && !job.is_for_programs();
        let is_alone = own.ended_sessions.is_empty()
            && own.ended_parts.is_empty()
            && self.script_lock.is_none()
            && usage.occupied != usage.users.is_empty()
            && usage.users.iter().all(|user| *user == Some(own.user));
        (is_plain && is_alone && self.is_in_service() && !self.is_slurms).then_some(job)
    }

    pub fn oldest_hold(&self, kind: HoldKind) -> Option<&Hold> {
        self.ownerships.iter().filter_map(|it| it.holds.oldest(kind)).min_by_key(|hold| hold.id)
    }

    /// Returns since when the board has been idle in its owners' hands.
    pub fn idle_since(&self) -> Option<Tick> {
        self.principals().map(|own| own.idle_since.or(own.program_idle_since())).max().flatten()
    }

    /// Returns whether the board counts against this user's limit on boards. It does while their work
    /// goes on, so that giving up a hold makes no room for more.
    pub fn counts_against(&self, user: Uid) -> bool {
        let uses = |it: &Usage| it.occupied && !it.mig && it.users.contains(&Some(user));
        match self.is_owned() {
            // Slurm has limits of its own.
            _ if self.is_slurms => false,
            true => self.ownership(user).is_some_and(|it| !it.is_borrower()),
            false => self.script_lock == Some(user) || self.usage().is_some_and(uses),
        }
    }

    /// Returns how much of the board counts against a limit that these users have together.
    pub fn fraction_of_all(&self, users: &BTreeSet<Uid>) -> Fraction {
        let present =
            self.usage().into_iter().flat_map(|usage| usage.users.iter().flatten().copied());
        let unheld = self.script_lock.into_iter().chain(present).filter(|_| !self.is_owned());
        let members = self.owners().chain(unheld).filter(|user| users.contains(user));
        members.map(|user| self.fraction_of(user)).sum::<Fraction>().min(Fraction::ONE)
    }

    /// Returns whether the last sample was started after a hold last ended, and none has failed since.
    pub fn is_sampled_afresh(&self) -> bool {
        let is_after_holds = |started| self.hold_ended_at < Some(started);
        !self.unanswered
            && matches!(self.sample, SampleState::Seen { started, .. } if is_after_holds(started))
    }

    /// Returns whether a hold has ended less than `span` ago.
    pub fn had_hold_within(&self, span: Duration, now: Tick) -> bool {
        self.hold_ended_at.is_some_and(|end| now < end + span)
    }

    /// Returns whether the next moment is likely to change what can be done with the board.
    pub fn is_changing_hands(&self, now: Tick) -> bool {
        let usage = match &self.sample {
            SampleState::Awaited { .. } => return !self.blocked,
            SampleState::Seen { usage, .. } if self.is_in_service() => usage,
            _ => return false,
        };
        if !self.had_hold_within(RELEASE_GRACE, now) {
            return !self.is_sampled_afresh();
        }
        let lingers = self.state() == State::Lingering;
        let about_to_go = usage.users.iter().all(Option::is_none);
        let lingers_on = lingers && self.ownerships.iter().any(|it| it.activity.lives_on);
        !self.is_sampled_afresh()
            || ((usage.occupied || lingers) && about_to_go && !lingers_on)
            || (self.is_shared() && self.ownerships.iter().any(|own| self.is_leaving(own, now)))
    }

    /// Returns whether a share's last hold has just ended, and nothing is known to be left of it.
    pub fn is_leaving(&self, own: &Ownership, now: Tick) -> bool {
        let is_on_board = self.usage().is_some_and(|it| it.users.contains(&Some(own.user)));
        own.is_lingering()
            && self.had_hold_within(RELEASE_GRACE, now)
            && !own.activity.lives_on
            && !(is_on_board && self.is_sampled_afresh())
    }

    /// Says why the board takes no new hold from anyone, if it does not.
    pub fn check_service(&self) -> Result<(), Refusal> {
        let board = self.index;
        let usage = self.usage().ok_or(Refusal::Lost { board })?;
        match usage.recovery {
            Some(action) => Err(Refusal::NeedsRecovery { board, action }),
            None if usage.mig => Err(Refusal::Mig { board }),
            None if self.blocked || self.drained.is_some() => Err(Refusal::Blocked { board }),
            None => Ok(()),
        }
    }

    pub fn lack_of_room(&self, user: Uid, part: Part) -> Refusal {
        let board = self.index;
        let mut others = self.principals().chain(&self.ownerships).map(|it| it.user);
        match (part.size.share(), others.find(|it| *it != user)) {
            (Some(wanted), other) if other.is_none() || self.is_shared() => {
                let left = self.unclaimed(Some(user), &|_, _| true).unwrap_or(0);
                let lacking = self.growth(user, part, &|_, _| true).saturating_sub(left);
                Refusal::NoRoom { board, wanted, left: wanted.saturating_sub(lacking) }
            }
            (None, _) if self.is_shared() => {
                Refusal::Shared { board, users: self.owners().filter(|it| *it != user).collect() }
            }
            (_, other) => other.map_or(Refusal::NONE_FREE, |owner| Refusal::Owned { board, owner }),
        }
    }
}
