//! Choosing boards for a request that any of several would satisfy.

use std::collections::BTreeSet;
use std::time::Duration;

use common::Uid;
use common::status::{HoldKind, State};
use serde::{Deserialize, Serialize};

use super::allocate::{Choice, Entry, Scene, by_name};

use super::{Board, Kept, Outlook, Uuid, topology};
use crate::refusal::Refusal;

/// For this long after a hold ends, what is still on the board is expected to go: a job's workers
/// can take a while to die.
const WINDING_DOWN: Duration = Duration::from_secs(30);

/// Stored with a waiter: see `store`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    /// All or none.
    pub count: u32,
    /// The boards that would do, unless any would.
    pub among: Option<BTreeSet<Uuid>>,
    /// It lists its boards, and each is taken as if its `lock` were written.
    pub named: bool,
    /// It may share its owner's boards with what already runs there.
    pub least_used: bool,
    /// It keeps off the boards that its owner has hogged.
    pub script: bool,
}

impl Job {
    pub fn any(count: u32) -> Self {
        Job { count, among: None, named: false, least_used: false, script: false }
    }

    pub(super) fn would_do(&self, (uuid, board): Entry<'_>) -> bool {
        match &self.among {
            Some(among) => among.contains(uuid),
            // Before driver 570, CUDA gives a process one MIG instance only.
            None => self.count == 1 || !board.index.is_instance(),
        }
    }

    fn eligible<'a>(&self, scene: &Scene<'a>) -> impl Iterator<Item = Entry<'a>> {
        scene.boards.iter().copied().filter(|entry| self.would_do(*entry))
    }

    /// A quick test that every board which is ready for it passes.
    pub(super) fn might_have(&self, uid: Uid, entry: Entry<'_>) -> bool {
        let beside_job =
            || self.least_used || self.named || entry.1.hold_of_kind(HoldKind::Process).is_none();
        entry.1.owner().is_none_or(|owner| owner == uid && beside_job()) && self.would_do(entry)
    }

    /// Whether one of the asker's own holds keeps the job off the board.
    fn clashes(&self, scene: &Scene<'_>, board: &Board) -> bool {
        let has = |kind| board.hold_of_kind(kind).is_some();
        has(HoldKind::Process)
            || has(scene.ask.hold.term.kind())
            || (self.script && has(HoldKind::Hog))
    }

    /// Whether nothing at all runs or is about to run on a board that the asker could have.
    fn is_unused(&self, scene: &Scene<'_>, board: &Board) -> bool {
        let own = board.owner().is_some();
        let idle =
            board.usage().is_some_and(|usage| !usage.occupied && (!own || usage.users.is_empty()));
        idle && board.script_lock.is_none() && !self.clashes(scene, board)
    }

    fn is_ready(&self, scene: &Scene<'_>, entry: Entry<'_>) -> bool {
        // A waiter's own boards are kept too, from that user's later jobs.
        let kept = scene.kept.is_some_and(|kept| kept.boards.contains(entry.0));
        let usable = match self {
            // Jobs that pile onto a board would keep it from ever coming free for another's waiter.
            Job { least_used: true, .. } => {
                let awaited =
                    |kept: &Kept| kept.uid != scene.ask.uid && kept.awaited.contains(entry.0);
                scene.open(entry).is_ok()
                    && !(self.clashes(scene, entry.1) && scene.kept.is_some_and(awaited))
            }
            _ if self.named => by_name(scene, entry).0.is_ok(),
            _ => scene.open(entry).is_ok() && self.is_unused(scene, entry.1),
        };
        usable && !kept
    }

    /// The boards that it could have now, were there no limit.
    fn ready<'a>(&self, scene: &Scene<'a>) -> Vec<Entry<'a>> {
        self.eligible(scene).filter(|entry| self.is_ready(scene, *entry)).collect()
    }

    /// As many of those as the limit allows.
    pub(super) fn ready_within_limit<'a>(&self, scene: &Scene<'a>) -> Vec<Entry<'a>> {
        within_limit(scene, self.ready(scene), scene.room).collect()
    }

    /// The boards that are not ready, and may be in a moment.
    fn coming<'a>(&self, scene: &Scene<'a>) -> Vec<Entry<'a>> {
        (self.eligible(scene))
            .filter(|entry| entry.1.unsettled(scene.now) && !self.is_ready(scene, *entry))
            .filter(|(_, board)| {
                board.holds().is_empty() || (scene.owns(board) && !self.clashes(scene, board))
            })
            .collect()
    }

    /// One who names a board does not get to pick on its owner while others are free.
    fn may_reclaim(&self, scene: &Scene<'_>, entry: Entry<'_>) -> bool {
        scene.may_reclaim(entry)
            && !(self.named
                && scene.boards.iter().any(|it| it.1.state() == State::Free && !self.would_do(*it)))
    }

    /// The idle boards that would make up its count, or none.
    pub(super) fn victims(&self, scene: &Scene<'_>) -> Vec<Uuid> {
        let short = (self.count as usize)
            .saturating_sub(self.ready(scene).len() + self.coming(scene).len());
        scene.victims(
            self.eligible(scene).filter(|entry| self.may_reclaim(scene, *entry)).collect(),
            short,
        )
    }

    pub(super) fn outlook(&self, scene: &Scene<'_>) -> Outlook {
        let (count, reach) = (self.count as usize, self.within_reach(scene));
        let others = |boards: &[Entry<'_>]| {
            count.saturating_sub(boards.iter().filter(|(_, board)| scene.has(board)).count())
        };
        // Until a user at their limit gives a board up, there is nothing that could be kept for them.
        let at_limit = scene.lacks_room(1) && others(&self.ready(scene)) > 0;
        match reach.len() {
            _ if at_limit || scene.lacks_room(others(&reach)) => Outlook::Limited,
            reach if reach < count => Outlook::Stalled,
            _ => Outlook::Hopeful,
        }
    }

    /// The boards that are ready, or will be without anyone's giving up an open-ended hold.
    pub(super) fn within_reach<'a>(&self, scene: &Scene<'a>) -> Vec<Entry<'a>> {
        let frees_by_itself = |board: &Board| {
            let own = board.owner() == Some(scene.ask.uid);
            let ends = |kind| matches!(kind, HoldKind::Process | HoldKind::Timed);
            let kinds = || board.kinds();
            let winding_down = board.ended_at.is_some_and(|end| scene.now < end + WINDING_DOWN);
            let will_linger = board.tenure.as_ref().is_some_and(|tenure| !tenure.trails.is_empty());
            match board.state() {
                State::Lost | State::Blocked => false,
                // A job that is itself waiting, through a command inside it, cannot be waited for.
                _ if scene.queue.holds_up(board) => false,
                _ if own => {
                    let doubled =
                        kinds().any(|kind| kind == scene.ask.hold.term.kind() && !ends(kind));
                    !doubled && (winding_down || kinds().any(|kind| kind == HoldKind::Process))
                }
                State::Held => kinds().all(ends) && !will_linger,
                _ => {
                    board.unsettled(scene.now)
                        || (winding_down && !will_linger && board.script_lock.is_none())
                }
            }
        };
        let hopeful = |entry: &Entry<'_>| {
            self.is_ready(scene, *entry)
                || frees_by_itself(entry.1)
                || self.may_reclaim(scene, *entry)
        };
        self.eligible(scene).filter(hopeful).collect()
    }

    pub(super) fn choose<'a>(&self, scene: &Scene<'a>) -> Choice<'a> {
        let (ask, count) = (scene.ask, self.count as usize);
        let own = |board: &Board| board.owner() == Some(ask.uid);
        let answered = |(_, board): &Entry<'_>| {
            own(board)
                && ask
                    .hold
                    .token
                    .is_some_and(|token| board.holds().iter().any(|h| h.answers(token)))
        };
        let earlier: Vec<_> = scene.boards.iter().copied().filter(answered).collect();
        if !earlier.is_empty() {
            return (Ok(earlier), false);
        }

        let (coming, mut ready) = (self.coming(scene), self.ready(scene));
        if scene.lacks_room(
            count.saturating_sub(ready.iter().filter(|(_, board)| scene.has(board)).count()),
        ) {
            return scene.over_limit();
        }
        if ready.len() < count {
            let named = self.eligible(scene).filter(|_| self.named);
            let too_few = Refusal::TooFew { wanted: self.count, available: ready.len() as u32 };
            let refusal = named.filter_map(|entry| by_name(scene, entry).0.err()).next();
            return (Err(refusal.unwrap_or(too_few)), ready.len() + coming.len() >= count);
        }

        let (unused, mut used): (Vec<_>, Vec<_>) =
            ready.drain(..).partition(|(_, b)| self.is_unused(scene, b));
        let (mine, free): (Vec<_>, Vec<_>) = unused.into_iter().partition(|(_, board)| own(board));
        let spills = mine.len() < count;
        let mut chosen = topology::closest(Vec::new(), mine, count);
        let most = chosen.len() + scene.room;
        chosen = topology::closest(chosen, free, count.min(most));
        used.sort_by_key(|(_, board)| {
            (board.usage().map(|usage| usage.memory_used), board.holds().len())
        });
        chosen.extend(within_limit(scene, used, most - chosen.len()).take(count - chosen.len()));
        // One of its owner's boards is about to be ready, and comes before any other.
        (
            Ok(chosen),
            spills && coming.iter().any(|(_, board)| own(board) && !board.holds().is_empty()),
        )
    }
}

/// The asker's own among the boards, and the first `room` of the rest.
fn within_limit<'a>(
    scene: &Scene<'a>,
    boards: Vec<Entry<'a>>,
    room: usize,
) -> impl Iterator<Item = Entry<'a>> {
    let mut places = 0..room;
    boards.into_iter().filter(move |(_, board)| scene.has(board) || places.next().is_some())
}
