//! What must be true of every board. No proposal is stored, and no state is taken up, that breaks it.

use std::collections::BTreeMap;

use common::Uid;

use super::*;

/// Returns whether these users can all have the board, with these holds: a whole board has one owner and at
/// most one borrower, and each hold's user is among them. Firm shares add up to no more than the board has.
pub(crate) fn check<'a>(
    ownerships: &[OwnershipRecord],
    holds: impl IntoIterator<Item = &'a Hold>,
    memory: Option<Memory>,
) -> bool {
    let mut parts = BTreeMap::<(bool, Uid), Vec<Part>>::new();
    for hold in holds {
        parts.entry((hold.preemptible, hold.user)).or_default().push(hold.part());
    }
    let is_owner = |user: &Uid| ownerships.iter().filter(|own| own.user == *user).count() == 1;
    let are_owners = parts.keys().all(|(_, user)| is_owner(user));
    for own in ownerships.iter().filter(|own| own.class == Class::Firm) {
        // One who lingers has what they had.
        let has_holds = [false, true].iter().any(|it| parts.contains_key(&(*it, own.user)));
        let left =
            (!has_holds && own.ended_parts.is_empty()).then_some(Part::of_size(own.lingering_size));
        parts.entry((false, own.user)).or_default().extend(left);
    }
    let side = |preemptible| {
        parts.iter().filter(move |(it, _)| it.0 == preemptible).map(|(_, parts)| parts)
    };
    let is_divided = |preemptible| side(preemptible).flatten().all(|part| !part.size.is_whole());
    let taken: u64 =
        side(false).map(|parts| Shares::from_iter(parts.iter().copied()).footprint()).sum();
    are_owners
        && [false, true].into_iter().all(|it| side(it).count() < 2 || is_divided(it))
        && (side(false).count() < 2 || memory.is_none_or(|memory| taken <= memory.capacity()))
}

impl Snapshot {
    /// Takes the latest owners off each board that fails the [`check`], and returns them with their boards.
    pub fn mend(&mut self) -> Vec<(Uuid, Uid)> {
        let mut removed = Vec::new();
        self.holds.retain(|_, hold| {
            let board = self.boards.get(&hold.board);
            let has_owner =
                board.is_some_and(|it| it.ownerships.iter().any(|own| own.user == hold.user));
            removed.extend((!has_owner).then(|| (hold.board.clone(), hold.user)));
            has_owner
        });
        for (uuid, board) in &mut self.boards {
            while !check(
                &board.ownerships,
                self.holds.values().filter(|it| it.board == *uuid),
                board.memory,
            ) {
                let Some(OwnershipRecord { user, .. }) = board.ownerships.pop() else { break };
                if board.ownerships.iter().all(|own| own.user != user) {
                    self.holds.retain(|_, hold| (&hold.board, hold.user) != (uuid, user));
                    removed.push((uuid.clone(), user));
                }
            }
        }
        removed.dedup();
        removed
    }
}
