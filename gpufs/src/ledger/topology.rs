//! Choosing boards that are close to each other.

use common::status::Link;

use super::allocate::Entry;

/// How far `board` is from a group: by its worst link, and then by all of them.
fn distance(group: &[Entry<'_>], (_, board): Entry<'_>) -> (Option<Link>, usize) {
    let links =
        || group.iter().map(|(uuid, _)| board.links.get(*uuid).copied().unwrap_or(Link::System));
    (links().max(), links().map(|link| link as usize).sum())
}

/// Adds candidates to `group` until it has `count`, or there are no more. Among equals, the earlier
/// candidates are taken.
///
/// Each candidate in turn is tried as the first, and the nearest are added to it one by one. Links
/// nest (NVLink islands, switches, nodes), and so that finds a group whose worst link is the best.
pub fn closest<'a>(
    group: Vec<Entry<'a>>,
    candidates: Vec<Entry<'a>>,
    count: usize,
) -> Vec<Entry<'a>> {
    let grow = |first: usize| {
        let (mut group, mut rest) = (group.clone(), candidates.clone());
        let (mut next, mut worst, mut total) = (Some(first), None, 0);
        while let Some(at) = next.filter(|_| group.len() < count) {
            let (link, sum) = distance(&group, rest[at]);
            (worst, total) = (worst.max(link), total + sum);
            group.push(rest.remove(at));
            next = (0..rest.len()).min_by_key(|at| distance(&group, rest[*at]));
        }
        ((worst, total), group)
    };
    // With a board already chosen, or only one to choose, every start leads to the same.
    let nearest = (0..candidates.len()).min_by_key(|at| distance(&group, candidates[*at]));
    let starts = if group.is_empty() && count > 1 {
        (0..candidates.len()).collect()
    } else {
        Vec::from_iter(nearest)
    };
    starts
        .into_iter()
        .map(grow)
        .min_by_key(|(cost, _)| *cost)
        .map_or(group.clone(), |(_, grown)| grown)
}
