//! Which boards belong in a shell's `CUDA_VISIBLE_DEVICES`, and how a shell learns of a change.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use common::Uid;
use common::status::HoldKind;
use common::steering::PLACEHOLDER;

use super::Rank;
use crate::ledger::Ledger;
use crate::model::*;

/// A user's stamp is a number that changes whenever their shells may need another variable. Jobs
/// change none, so a sweep makes nobody's prompt start a process.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Stamps {
    /// Only users who have a board for their shells, or have turned logins off, have their own.
    pub own: BTreeMap<Uid, u64>,
    pub default: u64,
}

impl Ledger {
    /// Returns the boards of the shell's login and those that were locked from its terminal, by index.
    pub fn shell_boards(&self, shell: &Shell) -> Vec<Uuid> {
        self.boards_in_session(shell, true)
    }

    /// One that does not come `from_login`, as under cron, gets no login's board in place of its own.
    pub(crate) fn boards_in_session(&self, shell: &Shell, from_login: bool) -> Vec<Uuid> {
        let login = self.login_board(shell).filter(|_| from_login || self.has_login(shell));
        let login = login.map(|(board, id)| self.boards_of_login(shell.user, board, id));
        let is_locked_here = |hold: &Hold| {
            hold.terminal.is_some()
                && hold.terminal == shell.terminal
                && KindRules::of(hold.kind()).shows_in_shell
        };
        let belongs = |board: &&Board| {
            login.iter().flatten().any(|uuid| *uuid == board.uuid)
                || board.holds_of(shell.user).iter().any(is_locked_here)
        };
        self.boards_by_index().into_iter().filter(belongs).map(|board| board.uuid.clone()).collect()
    }

    /// Returns `CUDA_VISIBLE_DEVICES` for a shell that has these boards. One that has none still sees a
    /// device where its programs could get a board by stopping a preemptible job.
    pub fn devices_in_shell(&self, user: Uid, boards: &[Uuid]) -> String {
        let all = self.boards_by_index();
        let could_preempt = |login: &BoardlessLogin| {
            let ask = self.ask(&all, &login.hold, Rank::Behind);
            ask.offers().all.iter().any(|offer| offer.stops_jobs() && ask.is_open(offer))
        };
        let mut logins = self.boardless.of(user).take(1).filter(|_| boards.is_empty());
        let may_get_one = self.steers() && logins.any(|(_, login)| could_preempt(login));
        if may_get_one { PLACEHOLDER.into() } else { self.devices(boards) }
    }

    /// Returns the MiB of the smallest share that a shell has among its boards.
    pub fn share_in_shell(&self, user: Uid, boards: &[Uuid]) -> Option<u64> {
        let of_board = |uuid: &Uuid| {
            let own = self.boards.get(uuid)?.ownership(user)?;
            let open = own.holds.iter().filter(|it| KindRules::of(it.kind()).shows_in_shell);
            let ended = own.ended_sessions.iter();
            let parts = open.map(Hold::part).chain(ended.map(|session| own.part_of(*session)));
            let parts = parts.map(|part| part.size.share().map(|_| part));
            Some(parts.collect::<Option<Shares>>()?.mebibytes).filter(|size| *size > 0)
        };
        boards.iter().filter_map(of_board).min()
    }

    /// Returns the boards that a login on this board sees, by index. If the board had a standing hold
    /// before the login began, those are all of the user's boards that had one by then.
    pub(crate) fn boards_of_login(
        &self,
        user: Uid,
        board: &Board,
        login: Option<HoldId>,
    ) -> Vec<Uuid> {
        let was_locked = |board: &Board| {
            let first = board.ownership(user).and_then(|own| own.holds.first_standing());
            first.is_some() && first < login
        };
        let mut boards = if was_locked(board) { self.boards_by_index() } else { vec![board] };
        boards.retain(|it| it.uuid == board.uuid || was_locked(it));
        boards.into_iter().map(|board| board.uuid.clone()).collect()
    }

    /// Returns whether the ledger knows of the login in which the shell was started.
    pub fn has_login(&self, shell: &Shell) -> bool {
        self.logins_of(shell.user).any(|(_, term)| shell.is_in_login(term))
    }

    /// Returns the board and the hold of the login in which the shell was started, if that has one.
    pub(crate) fn own_login(&self, shell: &Shell) -> Option<(&Board, HoldId)> {
        let own = |board| {
            Board::holds_of(board, shell.user).iter().find(|hold| shell.is_in_login(hold.term))
        };
        self.boards.values().find_map(|board| Some((board, own(board)?.id)))
    }

    /// A tmux pane outlives its login. It keeps that login's board while its user has it, and
    /// otherwise goes by their newest login, or by a board that lingers for them.
    fn login_board(&self, shell: &Shell) -> Option<(&Board, Option<HoldId>)> {
        let rank = |board| {
            let own = Board::ownership(board, shell.user)?;
            let is_ours =
                |it: &Session| matches!(it, Session::Login { audit, .. } if shell.is_in(*audit));
            let logins = own.holds.iter().filter(|hold| hold.kind() == HoldKind::Login);
            let newest_login = logins.map(|hold| hold.id).max();
            (newest_login.is_some() || !own.ended_sessions.is_empty())
                .then(|| ((own.ended_sessions.iter().any(is_ours), newest_login), board))
        };
        let best = || self.boards.values().filter_map(rank).max_by_key(|(rank, _)| *rank);
        let own = self.own_login(shell).map(|(board, id)| (board, Some(id)));
        own.or_else(|| best().map(|((_, login), board)| (board, login)))
    }

    /// `epoch` differs from one daemon to the next, so that a shell which found none asks the next one.
    pub fn stamps(&self, epoch: Tick) -> Stamps {
        let mut common = DefaultHasher::new();
        (epoch, self.driver_fault().is_some(), self.steers()).hash(&mut common);
        let mut own = BTreeMap::<Uid, DefaultHasher>::new();
        for (user, prefs) in self.prefs.iter().filter(|(_, prefs)| !prefs.login) {
            prefs.cpu.hash(own.entry(*user).or_insert_with(|| common.clone()));
        }
        let by_uuid = self.exports_uuids();
        for board in self.boards.values() {
            for ownership @ Ownership { user, holds, .. } in &board.ownerships {
                if holds.shell_hash().is_some() || !ownership.ended_sessions.is_empty() {
                    (
                        &board.uuid,
                        board.index,
                        by_uuid,
                        holds.shell_hash(),
                        ownership.ended_sessions.len(),
                    )
                        .hash(own.entry(*user).or_insert_with(|| common.clone()));
                }
            }
        }
        let own = own.into_iter().map(|(user, hasher)| (user, hasher.finish())).collect();
        Stamps { own, default: common.finish() }
    }
}
