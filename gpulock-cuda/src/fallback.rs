//! Steering without the daemon, by what it has last published. Nothing is held, so programs agree only by
//! working out the same.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fmt, fs};

use common::steering::{Boards, Published, PublishedBoard, Steer, is_name_of, is_renumbered};
use common::{Index, UUIDS, Uid};

pub fn boards(socket: &Path, asked: &Steer, why: &dyn fmt::Display) -> Option<Boards> {
    let (published, user) = (Published::read(socket)?, nix::unistd::geteuid().as_raw());
    let own = |file| fs::read_to_string(format!("/proc/self/{file}")).unwrap_or_default();
    if !published.steers(user) || published.boards.is_empty() || is_renumbered(&own("cgroup")) {
        return None;
    }
    let mut session = DefaultHasher::new();
    (user, own("sessionid")).hash(&mut session);
    let uuids = crate::variable(UUIDS).unwrap_or_default();
    let pool = pool(&published.boards, user, &uuids, session.finish() as usize);
    let named =
        |name: &String| published.boards.iter().find(|it| is_name_of(name, it.index, &it.uuid));
    let named = asked.names.as_ref().map(|names| Vec::from_iter(names.iter().map_while(named)));
    let got = match &named {
        Some(named) if !asked.is_ours || named.is_empty() => assign(named, &pool, user),
        _ => pool,
    };
    let has = match Vec::from_iter(got.iter().map(|it| it.index)) {
        none if none.is_empty() => "no GPU".into(),
        indexes => format!("GPU {}", Index::list(&indexes)),
    };
    Some(Boards {
        devices: Vec::from_iter(got.iter().map(|it| it.device.as_str())).join(","),
        uuids: got.iter().map(|it| it.uuid.clone()).collect(),
        message: Some(format!(
            "gpulock: this program has {has}, going by the boards' last known owners: {}.",
            why.to_string().trim_end_matches('.')
        )),
        ..Boards::default()
    })
}

/// Returns the session's boards that are still its user's, or else all the user's, or else one that was free.
fn pool<'a>(
    all: &'a [PublishedBoard],
    user: Uid,
    uuids: &str,
    lot: usize,
) -> Vec<&'a PublishedBoard> {
    let own = || all.iter().filter(|board| board.owners.contains(&user));
    let sessions = own().filter(|board| uuids.split(',').any(|uuid| uuid == board.uuid)).collect();
    let free = Vec::from_iter(all.iter().filter(|board| board.free));
    let drawn = lot.checked_rem(free.len()).and_then(|at| free.get(at).copied());
    let mut choices = [sessions, own().collect(), Vec::from_iter(drawn)].into_iter();
    choices.find(|boards| !boards.is_empty()).unwrap_or_default()
}

/// A board of the user's own stays. The first indexes, which launchers give out, go to the pool's other boards.
fn assign<'a>(
    named: &[&'a PublishedBoard],
    pool: &[&'a PublishedBoard],
    user: Uid,
) -> Vec<&'a PublishedBoard> {
    let others = pool.iter().filter(|it| it.index.board as usize >= pool.len()).chain(pool);
    let mut got: Vec<&PublishedBoard> = Vec::new();
    for board in named {
        let is_missing = |index: &u32| pool.iter().all(|it| it.index.board != *index);
        let place = (0..board.index.board).filter(is_missing).count();
        let mut others = others.clone().cycle().skip(place).take(2 * pool.len());
        let other = others.find(|it| !got.contains(it) && !named.contains(it) || *it == board);
        let chosen = if board.owners.contains(&user) { Some(board) } else { other };
        got.extend(chosen.filter(|it| !got.contains(it)));
    }
    got
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The user 1 has boards 1 and 3, and boards 2 and 4 are free.
    fn server() -> Vec<PublishedBoard> {
        let board = |(index, owners): (u32, &[Uid])| PublishedBoard {
            index: index.into(),
            uuid: format!("GPU-{index}"),
            device: index.to_string(),
            owners: owners.into(),
            free: owners.is_empty(),
        };
        (0..).zip([&[2][..], &[1], &[], &[1], &[]]).map(board).collect()
    }

    fn indexes(boards: Vec<&PublishedBoard>) -> Vec<u32> {
        boards.iter().map(|it| it.index.board).collect()
    }

    #[test]
    fn a_session_has_its_own_boards_or_else_its_users_or_else_a_free_one() {
        let all = server();
        assert_eq!(indexes(pool(&all, 1, "GPU-3", 0)), [3]);
        assert_eq!(indexes(pool(&all, 1, "GPU-0", 0)), [1, 3]);
        assert_eq!([0, 1].map(|lot| indexes(pool(&all, 7, "GPU-0", lot))), [[2], [4]]);
        assert_eq!(indexes(pool(&all[..2], 7, "", 0)), [0; 0]);
    }

    #[test]
    fn ranks_that_know_nothing_of_each_other_get_a_board_each() {
        let all = server();
        let got = |named: &[usize], user| {
            let named = Vec::from_iter(named.iter().map(|at| &all[*at]));
            indexes(assign(&named, &pool(&all, user, "", 0), user))
        };
        assert_eq!([got(&[0], 1), got(&[1], 1)], [[3], [1]]);
        assert_eq!(got(&[0, 1, 2], 1), [3, 1]);
        assert_eq!([got(&[0], 7), got(&[2], 7), got(&[0, 2], 7)], [[2], [2], [2]]);
    }
}
