//! `gpulock unlock`.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use common::Index;
use common::protocol::{self, Request, Which};
use common::status::{BoardStatus, Hold, HoldKind, Status};
use nix::unistd::{getpgrp, tcgetpgrp};

use crate::args::Unlock;
use crate::failure::{Failure, say};
use crate::options::trimmed;
use crate::{ask, status};

pub fn run(socket: &Path, options: Unlock) -> Result<(), Failure> {
    let boards = trimmed(options.boards);
    let release = |which| -> Result<Vec<Index>, Failure> {
        let request = Request::Unlock(protocol::Unlock { boards: boards.clone(), which });
        // Only this kind ends no more for being asked twice, and so can ride out a restart.
        let send = if matches!(which, Which::Process(_)) { ask::read } else { ask::change };
        send(socket, &request)
    };
    let is_watched = io::stderr().is_terminal();
    let before = is_watched.then(|| status::fetch(socket)).transpose()?;
    let released = match (options.pid, &before) {
        _ if options.force => release(Which::Force)?,
        _ if options.login => release(Which::Login)?,
        (Some(pid), _) => release(Which::Process(pid))?,
        (None, Some(before)) if boards.is_empty() && tcgetpgrp(io::stdin()) == Ok(getpgrp()) => {
            let here = release(Which::Here)?;
            match here.is_empty().then(|| locks_of_caller(before)).filter(|locks| !locks.is_empty())
            {
                None => here,
                Some(locks) if agrees_to_end(&locks)? => release(Which::Mine)?,
                Some(_) => return Err(Failure::Message(1, "nothing was unlocked.".into())),
            }
        }
        (None, _) => release(Which::Mine)?,
    };
    if released.is_empty() {
        let hint = " A login's board is unlocked only by its number, or with --login.";
        say(&format!(
            "there was no hold to end.{}",
            if boards.is_empty() && !options.login { hint } else { "" }
        ));
        return Ok(());
    }
    if let Some((before, after)) =
        before.and_then(|before| Some((before, status::fetch(socket).ok()?)))
    {
        released.iter().for_each(|index| say(&outcome(*index, &before, &after)));
        // The list is for scripts. Beside the sentences it would read as a list of free boards.
        if io::stdout().is_terminal() {
            return Ok(());
        }
    }
    ask::print(&(Index::list(&released) + "\n"))
}

/// Describes the caller's holds that a bare `unlock` ends wherever they were made.
fn locks_of_caller(status: &Status) -> Vec<String> {
    let uid = nix::unistd::getuid().as_raw();
    let through_sudo =
        std::env::var("SUDO_UID").ok().and_then(|it| it.parse().ok()).filter(|_| uid == 0);
    let user = through_sudo.unwrap_or(uid);
    let own = status.boards.iter().filter(|board| board.is_owned_by(user));
    let is_lock = |hold: &&Hold| match hold.kind {
        HoldKind::Terminal | HoldKind::Timed | HoldKind::Hog => true,
        HoldKind::Login | HoldKind::Process | HoldKind::Slurm => false,
    };
    let describe = |board: &BoardStatus| -> Vec<String> {
        board
            .holds
            .iter()
            .filter(is_lock)
            .filter(|hold| board.share_of(user).is_none_or(|share| share.user == hold.user))
            .map(|it| format!("GPU {}: {}", board.index, describe(it)))
            .collect()
    };
    own.flat_map(describe).collect()
}

fn agrees_to_end(locks: &[String]) -> io::Result<bool> {
    let list: String = locks.iter().map(|lock| format!("  {lock}\n")).collect();
    write!(
        io::stderr(),
        "gpulock: this terminal has locked nothing. You made these elsewhere:\n{list}End them? [y/N] "
    )?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

fn describe(hold: &Hold) -> String {
    let until = hold
        .until
        .as_ref()
        .map(|until| format!(" until {}", formats::moment::in_words(until)))
        .unwrap_or_default();
    format!("{} hold{until}", hold.kind)
}

/// Says which holds have ended on a board, and whose it is now.
fn outcome(index: Index, before: &Status, after: &Status) -> String {
    let board = |status: &Status| status.boards.iter().find(|board| board.index == index).cloned();
    let (before, after) = (board(before), board(after));
    // Times are shown from the wall clock, and can differ by a second between two looks.
    let holds = |board: &Option<BoardStatus>| -> Vec<_> {
        board.iter().flat_map(|it| &it.holds).map(|it| (it.kind, it.pid, it.user.clone())).collect()
    };
    let (earlier, left) = (holds(&before), holds(&after));
    let kinds = |holds: Vec<&(HoldKind, Option<u32>, String)>| {
        let mut kinds: Vec<String> = holds.iter().map(|(kind, ..)| kind.to_string()).collect();
        kinds.sort();
        kinds.dedup();
        format!("{} hold{}", kinds.join(" and "), if holds.len() > 1 { "s" } else { "" })
    };
    let ended: Vec<_> = earlier.iter().filter(|hold| !left.contains(hold)).collect();
    let did = if ended.is_empty() {
        "released".to_owned()
    } else {
        format!("ended the {} on", kinds(ended))
    };
    let owner = |board: &Option<BoardStatus>| board.as_ref().and_then(|it| it.owner.clone());
    let now = match owner(&after) {
        None => "It has no owner now".to_owned(),
        Some(users) if after.as_ref().is_some_and(BoardStatus::is_shared) => {
            format!("It is shared by {users}")
        }
        Some(next) if owner(&before).as_ref() != Some(&next) => format!("It has gone to {next}"),
        Some(_) if left.is_empty() => "It still lingers for what was left running".to_owned(),
        Some(_) => format!("It is still held, by the {}", kinds(left.iter().collect())),
    };
    format!("{did} GPU {index}. {now}.")
}
