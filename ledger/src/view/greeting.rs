//! What a login is told, and a command that gets its boards or must wait for them.

use common::protocol::{Granted, Turn, Welcome};
use common::status::State;

use super::{BoardView, View};
use crate::model::{Hold, RequestId, Uuid};
use crate::schedule::Outlook;

/// Beyond this many boards, a message only counts the rest.
const MAX_LISTED: usize = 16;

impl View<'_> {
    /// `boards` is the login's one board, or is empty.
    pub fn welcome(self, boards: &[Uuid]) -> Welcome {
        let news = match boards.first().and_then(|uuid| self.board_by_uuid(uuid)) {
            Some(board) => {
                let name = board.facts().and_then(|facts| facts.name.as_deref());
                let name = name.map(|name| format!(" ({})", name.trim_end_matches(" (simulated)")));
                let has_others = board.board.is_some_and(|it| it.hold_count() > 1);
                let shared = if has_others { ", shared with your other work" } else { "" };
                let (index, name) = (board.index, name.unwrap_or_default());
                format!("GPU {index}{name} is yours until you log out{shared}.")
            }
            None if self.ledger.is_starting(self.clock.now) => {
                "the driver is still starting, so this login has no GPU. `gpulock run -- COMMAND` \
                 waits for one."
                    .into()
            }
            None => format!(
                "no GPU is free ({}), so programs will use the CPU. `gpulock run -- COMMAND` waits \
                 for one.",
                self.holders()
            ),
        };
        self.export(boards, &news)
    }

    /// This is for a login that is kept from a board by something other than a full machine.
    pub fn welcome_without_board(self, why: &str) -> Welcome {
        self.export(&[], &format!("this login has no GPU. {why}"))
    }

    fn export(self, boards: &[Uuid], news: &str) -> Welcome {
        let prefix = if self.simulated { "gpulock (simulated boards)" } else { "gpulock" };
        Welcome::Export {
            devices: self.ledger.devices(boards),
            message: format!("{prefix}: {news}"),
        }
    }

    /// Returns the answer to a command that has been given these boards.
    pub fn granted(self, id: RequestId, boards: &[Uuid]) -> Turn {
        let ledger = self.ledger;
        let holds = boards
            .iter()
            .filter_map(|uuid| ledger.boards.get(uuid))
            .flat_map(|it| it.holds_of(id.user));
        let limit = |hold: &Hold| ledger.end_of(hold).filter(|end| Some(*end) != hold.term.until());
        let cut_off = holds.filter(|hold| hold.token == Some(id.token)).filter_map(limit).min();
        Turn::Granted(Granted {
            indexes: ledger.indexes(boards),
            devices: ledger.devices(boards),
            uuids: boards.to_vec(),
            filtered: ledger.filter.in_force,
            limit_seconds: cut_off
                .map(|end| end.since(self.clock.now).as_secs_f64().round() as u64),
        })
    }

    /// Returns the answer to a command that is in the queue.
    pub fn waiting(self, id: RequestId) -> Option<Turn> {
        let (place, outlook) = self.ledger.place_of(id, self.clock.now)?;
        Some(Turn::Waiting {
            place: place as u32,
            stalled: outlook == Outlook::Stalled,
            limited: outlook == Outlook::Limited,
            holders: self.holders(),
        })
    }

    /// Says who has each board, as in `0 alice, 1 bob, 2 lost`.
    pub fn holders(self) -> String {
        let reservation = self.reservation();
        let describe = |board: BoardView<'_>| {
            let processes = board.sample().into_iter().flat_map(|it| it.processes.iter().flatten());
            let mut users = processes.filter(|process| !process.ignored).filter_map(|it| it.uid);
            let user = || board.script_lock().or(users.next()).map(|uid| self.names.user(uid));
            let who = match (board.state(), board.reserved_for(reservation.as_ref())) {
                (_, Some(waiter)) => Some(format!("kept for {}", self.names.user(waiter))),
                (State::Held | State::Lingering | State::Busy, _) => {
                    board.owner_names().or_else(user)
                }
                (State::Free, _) => board.is_unanswered().then(|| "not answering".into()),
                (State::Blocked | State::Lost, _) => None,
            };
            format!("{} {}", board.index, who.unwrap_or_else(|| board.state().to_string()))
        };
        let is_split =
            |board: &BoardView<'_>| board.sample().is_some_and(|it| it.readings.mig == Some(true));
        let mut boards = self.boards().filter(|board| !is_split(board) || board.is_owned());
        let mut holders: Vec<String> = boards.by_ref().take(MAX_LISTED).map(describe).collect();
        holders.extend(
            Some(boards.count()).filter(|more| *more > 0).map(|more| format!("{more} more")),
        );
        holders.join(", ")
    }
}
