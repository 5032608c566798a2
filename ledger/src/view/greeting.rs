//! What a login is told, and a command that gets its boards or must wait for them.

use common::duration::in_sentence;
use common::protocol::{Granted, Welcome};
use common::status::HoldKind;
use common::{Index, Uid, size};

use super::{BoardView, View};
use crate::model::*;

/// Beyond this many boards, a message only counts the rest.
const MAX_LISTED: usize = 16;

impl View<'_> {
    /// Returns what a login is told and exports, once it has been given a board or refused one.
    pub fn welcome(self, id: RequestId) -> Welcome {
        let ledger = self.ledger;
        let own =
            |board| Board::holds_of(board, id.user).iter().rfind(|it| it.login_id() == Some(id));
        let Some((board, hold)) =
            ledger.boards.values().find_map(|board| Some((board, own(board)?)))
        else {
            let devices = ledger.devices_in_shell(id.user, &[]);
            let advice = self.advice_for_job(id.user, 1);
            let why = match ledger.is_starting(self.clock.now) {
                true => "the driver is still starting, so this login has no GPU yet".to_owned(),
                false if !devices.is_empty() => {
                    let news =
                        "no GPU has room now. A program gets one by stopping a preemptible job.";
                    let message = self.signed(news);
                    return Welcome::Export { devices, uuids: Vec::new(), share: None, message };
                }
                false => {
                    format!("no GPU is free ({}), so this login has none", self.holders())
                }
            };
            let closed: String = self.say_closed().iter().map(|it| format!("{it} ")).collect();
            let news =
                format!("{why}. {closed}'gpulock run' and 'gpulock submit' wait for one.{advice}");
            return self.export(id.user, &[], &news);
        };
        let boards = ledger.boards_of_login(id.user, board, Some(hold.id));
        let holds = boards.iter().flat_map(|uuid| ledger.boards[uuid].holds_of(id.user));
        let end = holds
            .filter(|it| it.is_standing())
            .map(|it| ledger.end_of(it))
            .min_by_key(|end| (end.is_none(), *end));
        let is_locked = end.is_some();
        let share = ledger.share_in_shell(id.user, &boards);
        let part = share.map(|it| format!("{} of ", size::exact(it))).unwrap_or_default();
        let news = match end {
            Some(end) => {
                let until = end.map_or("you unlock".into(), |end| self.local(end));
                format!(
                    "this login has {part}GPU {}, which you have locked until {until}.",
                    Index::list(&ledger.indexes(&boards))
                )
            }
            None => format!("{part}{}", self.terms_of_login(board, hold)),
        };
        let grace = in_sentence(ledger.policy.schedule.grace.as_secs());
        let news = match board.is_lent() {
            true => format!(
                "{news} A preemptible job runs there until you start a program on it, and then has \
                 {grace} to leave."
            ),
            false => news,
        };
        let company = match boards.iter().find_map(|uuid| self.work_of(id.user, uuid)) {
            Some(work) => format!(" It is shared with your other work: {work}."),
            None if board.holds_of(id.user).len() > 1 && !is_locked => {
                " It is shared with your other work.".into()
            }
            None => String::new(),
        };
        self.export(id.user, &boards, &(news + &company))
    }

    fn terms_of_login(self, board: &Board, hold: &Hold) -> String {
        let policy = &self.ledger.policy;
        let name = self.ledger.inventory.facts(board.index).and_then(|facts| facts.name.as_deref());
        let name = name.map(|name| format!(" ({})", name.trim_end_matches(" (simulated)")));
        let how_long = match self.ledger.limits.of(hold.user).max_hold {
            Some(most) => format!("for up to {}", in_sentence(most.as_secs())),
            None => "until you log out".into(),
        };
        let unless = match policy.reclaim.contains(&hold.kind()) {
            true => format!(
                ", unless you are idle for {} and someone needs it",
                in_sentence(policy.reclaim_after.as_secs())
            ),
            false => String::new(),
        };
        format!("GPU {}{} is yours {how_long}{unless}.", board.index, name.unwrap_or_default())
    }

    /// Names a program of the user's that is on the board, or that is about to be.
    fn work_of(self, user: Uid, uuid: &str) -> Option<Program> {
        let view = self.board_by_uuid(uuid)?;
        let own = view.board?.ownership(user)?;
        let listed = view.sample()?.processes.iter().flatten();
        let mut listed = listed.filter(|it| !it.ignored && counts_as_owners(it.uid, user));
        let on_board = listed.find_map(|it| Some(Program { name: it.name.clone()?, pid: it.pid }));
        let job = own.holds.oldest(HoldKind::Process);
        let job =
            job.and_then(|it| Some(Program { name: it.program.clone()?, pid: it.job()?.pid }));
        on_board.or(job).or(own.activity.program.clone().filter(|_| !own.ended_sessions.is_empty()))
    }

    /// This is for a login that is kept from a board by something other than a full machine.
    pub fn welcome_without_board(self, user: Uid, why: &str) -> Welcome {
        self.export(user, &[], &format!("this login has no GPU. {why}"))
    }

    fn export(self, user: Uid, boards: &[Uuid], news: &str) -> Welcome {
        Welcome::Export {
            devices: self.ledger.devices(boards),
            uuids: boards.to_vec(),
            share: self.ledger.share_in_shell(user, boards),
            message: self.signed(news),
        }
    }

    pub(super) fn signed(self, news: &str) -> String {
        let prefix = if self.simulated { "gpulock (simulated boards)" } else { "gpulock" };
        format!("{prefix}: {news}")
    }

    /// Returns the answer to a command that has been given these boards.
    pub fn granted(self, id: RequestId, boards: &[Uuid]) -> Granted {
        let ledger = self.ledger;
        let holds = boards
            .iter()
            .filter_map(|uuid| ledger.boards.get(uuid))
            .flat_map(|it| it.holds_of(id.user));
        // A request that only repeats a hold has left no token on it, and is told all that its user has.
        let share =
            match holds.clone().filter(|it| it.token == Some(id.token)).map(|it| it.size).min() {
                Some(size) => size.share(),
                None => {
                    let own =
                        boards.iter().filter_map(|it| ledger.boards.get(it)?.ownership(id.user));
                    own.map(Ownership::size).min().and_then(Size::share)
                }
            };
        let limit = |hold: &Hold| ledger.end_of(hold).filter(|end| Some(*end) != hold.term.until());
        let holds: Vec<&Hold> = holds.filter(|hold| hold.token == Some(id.token)).collect();
        let cut_off = holds.iter().copied().filter_map(limit).min();
        let end = holds.iter().filter_map(|hold| ledger.end_of(hold)).min();
        let seconds_to = |end: Tick| end.since(self.clock.now).as_secs_f64().round() as u64;
        Granted {
            indexes: ledger.indexes(boards),
            devices: ledger.devices(boards),
            uuids: boards.to_vec(),
            share,
            filtered: ledger.filter.in_force,
            limit_seconds: cut_off.map(seconds_to),
            until: end.map(|end| self.clock.show(end)),
            seconds_left: end.map(seconds_to),
            time_seconds: holds.iter().find_map(|hold| hold.deadline()).map(seconds_to),
        }
    }

    /// Says who has each board, as in `0 alice, 1 bob, 2 lost`.
    pub fn holders(self) -> String {
        let describe = |board: BoardView<'_>| format!("{} {}", board.index, board.holder());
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
