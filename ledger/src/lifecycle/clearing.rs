//! Who must leave a board, and which jobs must stop there, before an asker can have it or a share of it.

use common::Uid;

use crate::model::*;
use crate::schedule::{AllocationContext, Standing};

/// What is to be taken back of one board.
#[derive(Debug, Clone)]
pub(crate) struct Clearing {
    pub board: Uuid,
    /// These preemptible jobs are stopped.
    pub jobs: Vec<RequestId>,
    /// These owners lose their holds.
    pub leavers: Vec<(Uid, EndReason)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Obstacle {
    Job(RequestId),
    Owner(Uid, EndReason),
}

impl AllocationContext<'_> {
    /// Returns whether the board would be open to the asker once preemptible jobs were stopped and, if
    /// it `reclaims`, owners who give way had left.
    pub(super) fn would_be_cleared(&self, board: &Board, reclaims: bool) -> bool {
        let has_other_work = !self.would_share(board)
            && (board.ownerships.iter())
                .any(|own| own.has_shares() && own.work_besides_preemptible().next().is_some());
        board.is_owned()
            && board.is_in_service()
            && !has_other_work
            && match self.goes_by_shares(board) {
                true => self.obstacles(board, reclaims).is_some_and(|all| !all.is_empty()),
                false => self.would_be_emptied(board, reclaims),
            }
    }

    /// Returns what is to be taken back of a board that the asker may reclaim, or borrow.
    pub(crate) fn clearing(&self, board: &Board) -> Clearing {
        let mut clearing =
            Clearing { board: board.uuid.clone(), jobs: Vec::new(), leavers: Vec::new() };
        let obstacles = match self.goes_by_shares(board) {
            true => self.obstacles(board, false).or_else(|| self.obstacles(board, true)),
            false => Some(self.removable(board, Some(Standing::First))),
        };
        for obstacle in obstacles.into_iter().flatten() {
            match obstacle {
                Obstacle::Job(id) => clearing.jobs.push(id),
                Obstacle::Owner(user, why) => clearing.leavers.push((user, why)),
            }
        }
        clearing
    }

    pub(crate) fn goes_by_shares(&self, board: &Board) -> bool {
        board.is_shared() || !board.part_for(self.hold).size.is_whole()
    }

    /// This is for the whole of a board that has one owner, one borrower, or both.
    fn would_be_emptied(&self, board: &Board, reclaims: bool) -> bool {
        let is_borrowers =
            |user: &Option<_>| board.preemptible_users().any(|it| counts_as_owners(*user, it));
        let is_clear = match board.preemptible_users().next() {
            None => !self.owns(board) && board.is_unused(),
            Some(_) => {
                board
                    .preemptible_users()
                    .all(|user| self.ledger.preemptible_job(user, board).is_some())
                    && board.usage().is_some_and(|usage| usage.users.iter().all(is_borrowers))
                    && board.script_lock.is_none()
            }
        };
        let leaves = |own: &Ownership| {
            reclaims
                && own.idle_since.is_some()
                && self.ledger.gives_way(board, own, self.standing).is_some()
        };
        let makes_room = |own: &Ownership| match own.user == self.user() {
            true => !own.has_firm_job(),
            false => own.is_borrower() || leaves(own),
        };
        is_clear && board.ownerships.iter().all(makes_room)
    }

    /// Returns all that could be removed, in the order in which it goes: jobs that are already stopping,
    /// the youngest of the others, and then, for an asker of that standing, the owners who give way. Of
    /// those, the ones with only a prompt go first, and among equals the one who has been idle longest.
    fn removable(&self, board: &Board, standing: Option<Standing>) -> Vec<Obstacle> {
        let jobs = self.ledger.preemptible_jobs_on(&board.uuid);
        let mut jobs = Vec::from_iter(jobs.filter(|(_, job)| !job.is_stuck(self.now)));
        jobs.sort_by_key(|(_, job)| (job.stopping.is_none(), self.now.since(job.since)));
        let others =
            board.ownerships.iter().filter(|it| it.user != self.user() && !it.is_borrower());
        let mut others = Vec::from_iter(others.filter(|own| own.idle_since.is_some()));
        others.sort_by_key(|own| (own.presence.has_program, own.idle_since));
        let leavers = others.into_iter().filter_map(|own| {
            Some(Obstacle::Owner(own.user, self.ledger.gives_way(board, own, standing?)?))
        });
        jobs.into_iter().map(|(id, _)| Obstacle::Job(id)).chain(leavers).collect()
    }

    /// Returns no more than must be removed to make room for the asker, or `None` if nothing would do.
    fn obstacles(&self, board: &Board, reclaims: bool) -> Option<Vec<Obstacle>> {
        let part = board.part_for(self.hold);
        let mut chosen = self.removable(board, reclaims.then_some(self.standing));
        if !self.is_clear_without(board, part, &chosen) {
            return None;
        }
        for at in (0..chosen.len()).rev() {
            let spared = chosen.remove(at);
            if !self.is_clear_without(board, part, &chosen) {
                chosen.insert(at, spared);
            }
        }
        Some(chosen)
    }

    fn is_clear_without(&self, board: &Board, part: Part, gone: &[Obstacle]) -> bool {
        let is_stopped = |user, token| gone.contains(&Obstacle::Job(RequestId { user, token }));
        let leaves = |own: &Ownership| {
            gone.iter().any(|it| matches!(it, Obstacle::Owner(user, _) if *user == own.user))
        };
        let stays = |own: &Ownership, part: &Part| match part.preemptible {
            Some(token) => !is_stopped(own.user, token),
            None => !leaves(own),
        };
        // A board that is taken whole, or from someone who has it whole, must have no other work on it.
        let is_stopping = |user: &Option<Uid>| {
            gone.iter()
                .any(|it| matches!(it, Obstacle::Job(id) if counts_as_owners(*user, id.user)))
        };
        let is_quiet = board.is_unused()
            || board
                .usage()
                .is_some_and(|it| !it.users.is_empty() && it.users.iter().all(is_stopping));
        let mut own_jobs = board.holds_of(self.user()).iter().filter(|hold| hold.is_job());
        let has_own_job =
            own_jobs.any(|it| !it.token.is_some_and(|token| is_stopped(it.user, token)));
        board.script_lock.is_none()
            && board.has_room_for(self.user(), part, &stays)
            && match part.size.is_whole() {
                true => {
                    let mut others = board.ownerships.iter().filter(|own| own.user != self.user());
                    is_quiet && !has_own_job && others.all(|own| own.is_borrower() || leaves(own))
                }
                false => is_quiet || board.is_shared(),
            }
    }
}
