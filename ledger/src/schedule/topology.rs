//! Choosing boards that are close to each other.

use common::status::Link;

use crate::model::Board;

/// The distance of a board from a group goes by its worst link, and then by all of them.
type Distance = (Option<Link>, usize);

fn link(from: &Board, to: &Board) -> Link {
    to.links.get(&from.uuid).copied().unwrap_or(Link::System)
}

fn with((worst, sum): Distance, link: Link) -> Distance {
    (worst.max(Some(link)), sum + link as usize)
}

/// Adds candidates to `group` until it has `count`, or there are no more. Among equals, the earlier
/// candidates are taken.
///
/// Each candidate in turn is tried as the first, and the nearest are added to it one by one. Links
/// nest (NVLink islands, switches, nodes), and so that finds a group whose worst link is the best.
pub(crate) fn closest<'a>(
    group: Vec<&'a Board>,
    candidates: Vec<&'a Board>,
    count: usize,
) -> Vec<&'a Board> {
    let wanted = count.saturating_sub(group.len());
    if wanted >= candidates.len() || wanted == 0 || count == 1 {
        return group.into_iter().chain(candidates.into_iter().take(wanted)).collect();
    }
    let to_group = |board: &&Board| group.iter().map(|it| link(it, board)).fold((None, 0), with);
    let apart: Vec<(usize, Distance)> = candidates.iter().map(to_group).enumerate().collect();
    let row = |from: &&Board| candidates.iter().map(|to| link(from, to)).collect();
    let links: Vec<Vec<Link>> = candidates.iter().map(row).collect();
    let nearest = |rest: &[(usize, Distance)]| (0..rest.len()).min_by_key(|at| rest[*at].1);

    let grow = |first: usize| {
        let (mut rest, mut next, mut cost, mut added) =
            (apart.clone(), Some(first), (None, 0), vec![]);
        while let Some(at) = next.filter(|_| added.len() < wanted) {
            let (new, (worst, sum)) = rest.remove(at);
            cost = (cost.0.max(worst), cost.1 + sum);
            added.push(candidates[new]);
            rest.iter_mut()
                .for_each(|(other, distance)| *distance = with(*distance, links[new][*other]));
            next = nearest(&rest);
        }
        (cost, added)
    };
    // With a board already chosen, every start leads to the same.
    let starts = if group.is_empty() {
        (0..candidates.len()).collect()
    } else {
        Vec::from_iter(nearest(&apart))
    };
    let best = starts.into_iter().map(grow).min_by_key(|(cost, _)| *cost);
    group.iter().copied().chain(best.into_iter().flat_map(|(_, added)| added)).collect()
}
