//! Which boards belong in a shell's `CUDA_VISIBLE_DEVICES`, and how a shell learns of a change.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use common::Uid;
use common::status::HoldKind;

use crate::ledger::Ledger;
use crate::model::*;

/// What the kernel says of a shell.
#[derive(Debug, Clone, Default)]
pub struct Shell {
    pub user: Uid,
    pub terminal: Option<ProcessId>,
    pub audit: Option<u32>,
    /// These are the pids above the process that asks.
    pub ancestors: Vec<u32>,
}

/// A user's stamp is a number that changes whenever their shells may need another variable. Jobs
/// change none, so a sweep makes nobody's prompt start a process.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Stamps {
    /// Only users who have a board for their shells, or have turned logins off, have their own.
    pub own: BTreeMap<Uid, u64>,
    pub default: u64,
}

impl Ledger {
    /// Returns the board of the shell's login and those that were locked from its terminal, by index.
    pub fn shell_boards(&self, shell: &Shell) -> Vec<Uuid> {
        let login = self.login_board(shell).map(|board| &board.uuid);
        let is_locked_here = |hold: &Hold| {
            hold.terminal.is_some()
                && hold.terminal == shell.terminal
                && KindRules::of(hold.kind()).shows_in_shell
        };
        let belongs = |board: &&Board| {
            login == Some(&board.uuid) || board.holds_of(shell.user).iter().any(is_locked_here)
        };
        self.boards_by_index().into_iter().filter(belongs).map(|board| board.uuid.clone()).collect()
    }

    /// Returns whether the login in which the shell was started has a hold.
    pub fn has_login(&self, shell: &Shell) -> bool {
        self.own_login(shell).is_some()
    }

    /// Returns the board and the token of the login in which the shell was started, if that is open.
    pub(crate) fn own_login(&self, shell: &Shell) -> Option<(&Board, u64)> {
        let token = |hold: &Hold| {
            let Term::Login { process, token, audit } = hold.term else { return None };
            let is_ours = shell.ancestors.contains(&process.pid) || shell.is_in(audit);
            is_ours.then_some(token)
        };
        self.boards
            .values()
            .find_map(|it| Some((it, it.holds_of(shell.user).iter().find_map(token)?)))
    }

    /// A tmux pane outlives its login. It keeps that login's board while its user has it, and
    /// otherwise goes by their newest login, or by a board that lingers for them.
    fn login_board(&self, shell: &Shell) -> Option<&Board> {
        let rank = |board| {
            let ownership = Board::ownership(board, shell.user)?;
            let is_ours = |it: &EndedSession| matches!(it, EndedSession::Login { audit, .. } if shell.is_in(*audit));
            let logins = ownership.holds.iter().filter(|hold| hold.kind() == HoldKind::Login);
            let newest_login = logins.map(|hold| hold.id).max();
            let sessions = &ownership.ended_sessions;
            (newest_login.is_some() || !sessions.is_empty())
                .then(|| ((sessions.iter().any(is_ours), newest_login), board))
        };
        let best = || self.boards.values().filter_map(rank).max_by_key(|(rank, _)| *rank);
        self.own_login(shell).map(|(board, _)| board).or_else(|| Some(best()?.1))
    }

    /// `epoch` differs from one daemon to the next, so that a shell which found none asks the next one.
    pub fn stamps(&self, epoch: Tick) -> Stamps {
        let mut common = DefaultHasher::new();
        (epoch, self.driver_fault().is_some()).hash(&mut common);
        let mut own = BTreeMap::<Uid, DefaultHasher>::new();
        for (user, _) in self.prefs.iter().filter(|(_, prefs)| !prefs.login) {
            "login=off".hash(own.entry(*user).or_insert_with(|| common.clone()));
        }
        let by_uuid = self.exports_uuids();
        for board in self.boards.values() {
            for Ownership { user, holds, ended_sessions, .. } in &board.ownerships {
                if holds.shell_hash().is_some() || !ended_sessions.is_empty() {
                    (&board.uuid, board.index, by_uuid, holds.shell_hash(), ended_sessions.len())
                        .hash(own.entry(*user).or_insert_with(|| common.clone()));
                }
            }
        }
        let own = own.into_iter().map(|(user, hasher)| (user, hasher.finish())).collect();
        Stamps { own, default: common.finish() }
    }
}

impl Shell {
    fn is_in(&self, audit: Option<u32>) -> bool {
        audit.is_some() && audit == self.audit
    }
}
