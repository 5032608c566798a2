//! From a command's selectors to the boards that would do.

use common::Index;
use common::protocol::{Lock, Until};
use common::text::quote;

use crate::ledger::{Job, Uuid};
use crate::limits::PER_USER;
use crate::refusal::Refusal;
use crate::view::{BoardView, View};

/// A board by its index or its UUID.
pub fn board(view: View<'_>, name: &str) -> Result<(Index, Uuid), Refusal> {
    let by_uuid =
        || view.boards().find(|it| it.slot.uuid().is_some_and(|id| id.eq_ignore_ascii_case(name)));
    let Some(board) = name.parse().map_or_else(|_| by_uuid(), |index| view.board(index)) else {
        let unknown = || {
            Refusal::BadValue(format!(
                "There is no GPU {}; `gpulock status` lists them",
                quote(name)
            ))
        };
        return Err(view.machine.driver_fault().map_or_else(unknown, Refusal::NoDriver));
    };
    Ok((board.index, board.slot.uuid().ok_or(Refusal::Lost { board: board.index })?.clone()))
}

/// In the order of their indexes, each once.
pub fn boards(view: View<'_>, names: &[String]) -> Result<Vec<Uuid>, Refusal> {
    if names.len() > PER_USER {
        return Err(Refusal::BadValue(format!("A list may name {PER_USER} boards at most")));
    }
    let found: std::collections::BTreeMap<_, _> =
        names.iter().map(|name| board(view, name)).collect::<Result<_, _>>()?;
    Ok(found.into_values().collect())
}

/// Refuses a request that no wait could satisfy. A lost or blocked board may come back; one that
/// is held for a job that the caller runs `inside` of will not, while the caller waits.
pub fn job(view: View<'_>, lock: &Lock, inside: &[Uuid]) -> Result<Job, Refusal> {
    let Lock { selectors, script, .. } = lock;
    let listed = boards(view, &selectors.boards)?;
    let count = selectors.count.unwrap_or(listed.len().max(1) as u32);
    if count == 0 {
        return Err(Refusal::BadValue("The count of boards must be 1 or more".into()));
    }
    // The old calls give their caller a number for CUDA, which an instance does not have.
    let by_number = *script && lock.until != Until::Job;
    let whole_only = by_number || (count > 1 && listed.is_empty());
    let fits = |board: &BoardView<'_>| {
        let Some(facts) = board.facts() else { return false };
        (listed.is_empty() || listed.contains(&facts.uuid))
            && !(whole_only && board.index.is_instance())
            && selectors.suit(facts.name.as_deref().unwrap_or_default(), facts.memory_total)
    };
    let fitting: Vec<_> = view.boards().filter(fits).collect();
    let ever = |board: &&BoardView<'_>| {
        board.readings().mig != Some(true)
            && !board.slot.uuid().is_some_and(|id| view.machine.is_excluded(board.index, id))
    };
    let possible = fitting.iter().filter(ever).count();
    let choosy = !listed.is_empty() || selectors.model.is_some() || selectors.min_memory.is_some();
    if possible < count as usize {
        let which = if choosy { "of the kind that you ask for " } else { "" };
        let mig = match view.boards().any(|board| whole_only && board.index.is_instance()) {
            true if by_number => ". This call takes no MIG instance; `gpulock run` does",
            true => ". MIG instances are given one at a time, unless --gpu lists them",
            false => "",
        };
        let never = || {
            Refusal::Never(format!(
                "You asked for {count}, and the boards {which}that can ever be given out number {possible}{mig}"
            ))
        };
        return Err(view.machine.driver_fault().map_or_else(never, Refusal::NoDriver));
    }
    let ours = fitting
        .iter()
        .filter(ever)
        .filter(|b| b.slot.uuid().is_some_and(|id| inside.contains(id)))
        .count();
    if possible - ours < count as usize && !selectors.least_used {
        return Err(Refusal::Never(format!(
            "You asked for {count} of {possible}, and a job or shell that this command runs inside of holds {ours} of them"
        )));
    }
    let named = listed.len() == count as usize;
    let among = (choosy || (by_number && view.boards().any(|board| board.index.is_instance())))
        .then(|| fitting.iter().filter_map(|board| board.slot.uuid().cloned()).collect());
    Ok(Job { count, among, named, least_used: selectors.least_used, script: *script })
}
