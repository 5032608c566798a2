//! One user's unbroken ownership of a board, from their first hold until their work has left it.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use common::Uid;
use common::status::{HoldKind, OnExcess};
use serde::{Deserialize, Serialize};

use super::{
    Class, CpuMeter, EndedPart, Hold, HoldRequest, Holds, Part, Presence, Program, Session, Shares,
    Size, Tick, share_sizes,
};

/// What was left running counts as at work for this long after it was seen to use the CPU.
const AT_WORK_FOR: Duration = Duration::from_secs(90);

/// An ownership with no hold left is lingering.
#[derive(Debug, Clone)]
pub(crate) struct Ownership {
    pub user: Uid,
    pub since: Tick,
    pub class: Class,
    pub holds: Holds,
    /// What the user had before the last of their parts went. Lingering keeps that much.
    pub lingering_size: Size,
    /// The processes of these sessions may live on. They count once the last hold has ended.
    pub ended_sessions: Vec<Session>,
    /// This is empty if all those sessions had the board whole and firm, and otherwise has each one's part.
    pub ended_parts: Vec<EndedPart>,
    /// This is `None` while the board is in use.
    pub idle_since: Option<Tick>,
    /// When the youngest of the ended holds began. Lingering lasts no longer than that one could have.
    pub youngest_ended: Option<Tick>,
    /// When the user was told that the lingering is about to end.
    pub warned_at: Option<Tick>,
    pub activity: Activity,
    pub presence: Presence,
    pub excess: Excess,
    /// The locks as they were before each new end or size, the latest last. A withdrawal brings one back.
    /// They are not stored. After a restart the hold stands in for its own earlier end, since a request
    /// that is made again and then withdrawn must not take a confirmed hold with it.
    pub replaced: VecDeque<Hold>,
}

/// What has been seen of the owner's work. It is not stored: nobody watches while the daemon is
/// down, so after a restart the time to linger starts again.
#[derive(Debug, Clone, Default)]
pub(crate) struct Activity {
    /// When the owner last had a hold or did any work.
    pub active_at: Tick,
    /// The sessions that ended so lately that their processes may just be slow to die, and when.
    pub just_ended: Vec<(Session, Tick)>,
    /// Since a hold last ended, an older session has been found to have processes.
    pub lives_on: bool,
    /// Since a session last ended, the owner's processes have been looked at.
    pub surveyed: bool,
    pub lingering_announced: bool,
    /// When the owner last had more memory in use than their holds allow.
    pub overflowed_at: Tick,
    /// This is `None` while the board has a load.
    pub unloaded_since: Option<Tick>,
    /// The pids of the owner's work in the last sample, less those that have exited since.
    pub on_board: Vec<u32>,
    /// When each of those was first seen there.
    pub first_seen: BTreeMap<u32, Tick>,
    pub cpu: CpuMeter,
    /// When what was left running last worked on the CPU, and the busiest program in it.
    pub computed_at: Option<Tick>,
    pub program: Option<Program>,
}

/// What has been seen of a user's going over their shares. It is not stored, so after a restart they are
/// warned again.
#[derive(Debug, Clone, Default)]
pub(crate) struct Excess {
    /// When they were warned, or last had processes picked to be stopped, if they have been over since.
    pub since: Option<Tick>,
    /// The warning told of this.
    pub warned_of: OnExcess,
    /// Each of their processes had this many MiB when they were last within their shares.
    pub earlier: Vec<(u32, u64)>,
    /// They had this many MiB when the board last had room for all that was promised. A new daemon
    /// does not know.
    pub harmless: Option<u64>,
}

/// The stored part of an ownership. Its fields mean what they do there.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwnershipRecord {
    pub user: Uid,
    pub since: Tick,
    #[serde(default, skip_serializing_if = "Class::is_firm")]
    pub class: Class,
    #[serde(default, skip_serializing_if = "Size::is_whole")]
    pub lingering_size: Size,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ended_sessions: Vec<Session>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ended_parts: Vec<EndedPart>,
    pub idle_since: Option<Tick>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub youngest_ended: Option<Tick>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warned_at: Option<Tick>,
}

impl OwnershipRecord {
    pub(crate) fn begin(user: Uid, now: Tick) -> Self {
        OwnershipRecord { user, since: now, idle_since: Some(now), ..OwnershipRecord::default() }
    }
}

impl Ownership {
    pub fn restore(holds: Vec<Hold>, record: OwnershipRecord, now: Tick) -> Ownership {
        let timed = holds.iter().filter(|hold| hold.term.until().is_some());
        let replaced = timed
            .map(|hold| Hold {
                request: HoldRequest { token: None, ..hold.request.clone() },
                ..hold.clone()
            })
            .collect();
        let holds = Holds::restore(holds);
        Ownership {
            user: record.user,
            since: record.since,
            class: holds.strongest_class().map_or(record.class, |it| it.max(record.class)),
            holds,
            lingering_size: record.lingering_size,
            ended_sessions: record.ended_sessions,
            ended_parts: record.ended_parts,
            idle_since: record.idle_since,
            youngest_ended: record.youngest_ended,
            warned_at: record.warned_at,
            activity: Activity { active_at: now, overflowed_at: now, ..Activity::default() },
            presence: Presence { cpu: CpuMeter::counting_from(now), ..Presence::default() },
            excess: Excess::default(),
            replaced,
        }
    }

    pub fn record(&self) -> OwnershipRecord {
        OwnershipRecord {
            user: self.user,
            since: self.since,
            class: self.class,
            lingering_size: self.lingering_size,
            ended_sessions: self.ended_sessions.clone(),
            ended_parts: self.ended_parts.clone(),
            idle_since: self.idle_since,
            youngest_ended: self.youngest_ended,
            warned_at: self.warned_at,
        }
    }

    /// The claim is that of the strongest hold, and does not weaken while ended ones have work left.
    pub fn review_class(&mut self) {
        let kept =
            (!self.ended_sessions.is_empty() || !self.ended_parts.is_empty()).then_some(self.class);
        self.class = self.holds.strongest_class().max(kept).unwrap_or(self.class);
    }

    pub fn is_borrower(&self) -> bool {
        self.class == Class::Preemptible
    }

    /// Returns whether the only holds are of preemptible jobs, and what earlier holds left keeps the board.
    pub fn lingers_under_borrowing(&self) -> bool {
        self.holds.strongest_class() == Some(Class::Preemptible) && !self.is_borrower()
    }

    /// Returns whether a firm login or lock keeps the board, whatever its user runs there.
    pub fn is_settled(&self) -> bool {
        self.holds.firm_kinds().iter().any(|kind| *kind != HoldKind::Process)
    }

    /// Returns the pids that were on the board before the first of the preemptible jobs, and so would stay
    /// if those were stopped.
    pub fn work_besides_preemptible(&self) -> impl Iterator<Item = u32> {
        let first = self.holds.iter().find(|hold| hold.class() == Class::Preemptible);
        let seen = self.activity.first_seen.iter();
        seen.filter(move |(_, at)| first.is_some_and(|job| **at < job.since)).map(|(pid, _)| *pid)
    }

    pub fn has_firm_job(&self) -> bool {
        self.holds.firm_kinds().contains(&HoldKind::Process)
    }

    pub fn has_only_logins(&self) -> bool {
        !self.is_lingering() && self.holds.logins() == self.holds.len()
    }

    pub fn has_steered_hold(&self) -> bool {
        self.holds.iter().any(|hold| hold.is_for_programs())
    }

    /// Returns whether a program of the user's is on the board, or has started CUDA there.
    pub fn has_program(&self) -> bool {
        !self.activity.on_board.is_empty() || self.has_steered_hold()
    }

    /// Returns since when such a program has been idle: with no load on the board, and nobody computing or
    /// typing in its session.
    pub fn program_idle_since(&self) -> Option<Tick> {
        let since = self.activity.unloaded_since.filter(|_| self.has_program())?;
        let is_checked = self.presence.checked_at > Some(since);
        is_checked.then(|| since.max(self.presence.seen_at.unwrap_or_default()))
    }

    /// Returns whether the board has been unused, and its owner away, for this long. A hold that was made
    /// a moment ago has had no time to start its work.
    pub fn has_been_idle_for(&self, span: Duration, now: Tick) -> bool {
        let long_ago = |since: Tick| now >= since + span;
        self.idle_since.is_some_and(long_ago)
            && self.holds.last().is_some_and(|youngest| long_ago(youngest.since))
            && self.presence.seen_at.is_none_or(long_ago)
    }

    pub fn is_lingering(&self) -> bool {
        self.holds.is_empty()
    }

    /// Returns whether something that was left running may be about to use the board.
    pub fn has_work_off_board(&self, now: Tick) -> bool {
        let has_computed = self.activity.computed_at.is_some_and(|at| now < at + AT_WORK_FOR);
        has_computed && !self.ended_sessions.is_empty()
    }

    /// Returns what each of the holds keeps of the board, and each ended one whose work may go on.
    pub fn parts(&self) -> impl Iterator<Item = Part> {
        self.holds.iter().map(Hold::part).chain(self.left_parts())
    }

    pub fn left_parts(&self) -> impl Iterator<Item = Part> {
        let unlisted = self.unlisted_size().map(Part::of_size);
        self.ended_parts.iter().map(|ended| ended.part).chain(unlisted)
    }

    /// Returns whether only work that is on the board keeps it, and keeps it whole.
    pub fn lingers_whole(&self) -> bool {
        self.is_lingering() && self.is_whole() && self.ended_sessions.is_empty()
    }

    /// Returns what is kept for ended holds while `ended_parts` lists none, or none that is an owner's.
    fn unlisted_size(&self) -> Option<Size> {
        let lists_only_borrowing = || {
            self.ended_parts.iter().all(|ended| ended.part.preemptible.is_some())
                && self.holds.strongest_class() <= Some(Class::Preemptible)
        };
        match self.ended_sessions.is_empty() {
            true if !self.is_lingering() => None,
            _ if !self.ended_parts.is_empty() => {
                (!self.is_borrower() && lists_only_borrowing()).then_some(self.lingering_size)
            }
            true => Some(self.lingering_size),
            false => Some(Size::Whole),
        }
    }

    pub fn is_whole(&self) -> bool {
        self.holds.has_whole()
            || self.unlisted_size() == Some(Size::Whole)
            || self.ended_parts.iter().any(|ended| ended.part.size.is_whole())
    }

    pub fn has_shares(&self) -> bool {
        self.holds.has_share()
            || !self.is_whole()
            || self.unlisted_size().is_some_and(|size| !size.is_whole())
            || self.ended_parts.iter().any(|ended| !ended.part.size.is_whole())
    }

    pub fn shares(&self) -> Shares {
        self.parts().collect()
    }

    /// Returns how much of the board is this user's.
    pub fn size(&self) -> Size {
        if self.is_whole() { Size::Whole } else { Size::Mebibytes(self.shares().mebibytes) }
    }

    /// This is the same without their preemptible jobs, and with one more part.
    pub fn firm_size(&self, more: Option<Part>) -> Size {
        let firm = || self.parts().chain(more).filter(|part| part.preemptible.is_none());
        match !self.has_shares() || firm().any(|part| part.size.is_whole()) {
            true => Size::Whole,
            false => Size::Mebibytes(Shares::from_iter(firm()).mebibytes),
        }
    }

    /// Returns what would linger if all the parts went now. An owner keeps nothing of what their
    /// preemptible jobs had, which may have been given away.
    pub fn size_to_keep(&self) -> Size {
        if self.is_borrower() { self.size() } else { self.firm_size(None) }
    }

    /// Notes a hold that has ended, and whose work may go on.
    pub fn add_ended(&mut self, ended: EndedPart) {
        let is_listed = !self.ended_parts.is_empty();
        let is_plain = !self.holds.has_share()
            && self.ended_parts.iter().chain([&ended]).all(|it| it.part.size.is_whole());
        if (ended.session.is_some() && is_listed) || !is_plain {
            let part = Part::of_size(Size::Whole);
            let earlier = self.ended_sessions.iter().filter(|_| !is_listed);
            self.ended_parts.extend(earlier.map(|it| EndedPart {
                session: Some(*it),
                part,
                ..ended
            }));
            self.ended_parts.push(ended);
        }
        self.ended_sessions.extend(ended.session);
    }

    /// Forgets the ended holds that `is_gone` picks by their sessions.
    pub fn forget_ended(&mut self, is_gone: impl Fn(Option<Session>) -> bool) {
        self.lingering_size = self.size_to_keep();
        self.ended_sessions.retain(|session| !is_gone(Some(*session)));
        self.ended_parts.retain(|ended| !is_gone(ended.session));
    }

    /// Returns the ended parts by which the user has more of the board than their holds give them.
    pub fn surplus(&self) -> impl Iterator<Item = &EndedPart> {
        let open =
            (self.holds.has_share() && !self.holds.has_whole() && !self.ended_parts.is_empty())
                .then(|| share_sizes(self.holds.iter().map(Hold::part)));
        self.ended_parts.iter().filter(move |EndedPart { part, .. }| {
            open.as_ref().is_some_and(|open| {
                part.size > Size::Mebibytes(open.get(&part.share).copied().unwrap_or(0))
            })
        })
    }

    /// Returns the part that an ended session had.
    pub fn part_of(&self, session: Session) -> Part {
        let parts = self.ended_parts.iter().filter(|ended| ended.session == Some(session));
        let largest = parts.map(|ended| ended.part).max_by_key(|part| part.size);
        largest.unwrap_or(Part::of_size(Size::Whole))
    }
}
