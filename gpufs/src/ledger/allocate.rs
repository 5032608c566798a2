//! The one allocator, for logins, files and commands. Deciding changes nothing, so the daemon can
//! store a grant before it commits to it.

use common::Uid;
use common::status::{HoldKind, State};

use super::board::Watch;
use super::{Board, Ending, Hold, Ledger, Tenure, Uuid, What};
use crate::clock::Tick;
use crate::limits::PER_USER;
use crate::refusal::Refusal;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Want {
    /// One board, by the rules for logins.
    Login,
    Board(Uuid),
    /// This many, all or none.
    Any(u32),
}

#[derive(Debug, Clone)]
pub struct Ask {
    pub uid: Uid,
    pub want: Want,
    pub hold: Hold,
}

/// Good for the ledger that decided it, until that next changes.
#[derive(Debug, Clone)]
pub struct Grant {
    uid: Uid,
    hold: Hold,
    boards: Vec<Uuid>,
}

impl Grant {
    /// In the order of their indexes.
    pub fn boards(&self) -> &[Uuid] {
        &self.boards
    }
}

#[derive(Debug)]
pub struct Decision {
    pub answer: Result<Grant, Refusal>,
    /// A board is changing hands, and asking again in a moment may get a better answer.
    pub provisional: bool,
}

type Entry<'a> = (&'a Uuid, &'a Board);
type Choice<'a> = (Result<Vec<Entry<'a>>, Refusal>, bool);

impl Ledger {
    pub fn decide(&self, ask: &Ask, now: Tick) -> Decision {
        let mut boards: Vec<Entry<'_>> = self.boards().collect();
        boards.sort_by_key(|(_, board)| board.index);
        let (chosen, provisional) = match &ask.want {
            Want::Login => for_login(&boards, ask, self.policy.max_boards, now),
            Want::Board(uuid) => match self.boards.get_key_value(uuid) {
                Some(entry) => by_name(entry, ask, now),
                None => (Err(Refusal::TooFew { wanted: 1, available: 0 }), false),
            },
            Want::Any(count) => for_job(&boards, ask.uid, *count, now),
        };
        let answer = chosen.and_then(|mut chosen| {
            let owned = boards.iter().filter(|(_, board)| board.owner() == Some(ask.uid));
            let held: usize = owned.map(|(_, board)| board.holds().len()).sum();
            let new = chosen.iter().filter(|(_, board)| !is_repeat(board, ask)).count();
            if held + new > PER_USER {
                return Err(Refusal::TooMany("holds"));
            }
            chosen.sort_by_key(|(_, board)| board.index);
            let boards = chosen.into_iter().map(|(uuid, _)| uuid.clone()).collect();
            Ok(Grant { uid: ask.uid, hold: ask.hold, boards })
        });
        Decision { answer, provisional }
    }

    pub fn commit(&mut self, grant: &Grant, now: Tick) {
        let &Grant { uid, hold, .. } = grant;
        for uuid in &grant.boards {
            self.update(uuid, |board, log| {
                let tenure = board.tenure.get_or_insert_with(|| Tenure {
                    uid,
                    since: now,
                    holds: Vec::new(),
                    trails: Vec::new(),
                    idle_since: Some(now),
                    watch: Watch::from(now),
                });
                assert_eq!(tenure.uid, uid, "a grant outlived the ledger that decided it");
                tenure.watch.lingering_announced = false;
                match tenure.holds.iter_mut().find(|held| held.term.repeats(hold.term)) {
                    None => tenure.holds.push(hold),
                    Some(held) if held.term.until() == hold.term.until() => return,
                    Some(held) => {
                        let replaced = std::mem::replace(held, hold);
                        log.push((Some(uid), What::Ended(replaced, Ending::Replaced)));
                    }
                }
                log.push((Some(uid), What::Began(hold)));
            });
        }
    }
}

fn is_repeat(board: &Board, ask: &Ask) -> bool {
    board.owner() == Some(ask.uid) && board.holds().iter().any(|h| h.term.repeats(ask.hold.term))
}

/// Whether the board, closed to `uid` now, may be open in a moment.
fn may_come_free(board: &Board, uid: Uid, now: Tick) -> bool {
    board.unsettled(now)
        && board.open_to(uid).is_err()
        && (board.holds().is_empty() || board.owner() == Some(uid))
}

fn by_name<'a>(entry: Entry<'a>, ask: &Ask, now: Tick) -> Choice<'a> {
    let board = entry.1;
    let kind = ask.hold.term.kind();
    // A repeat that only confirms is harmless anywhere. A new end time needs a board in service.
    if kind != HoldKind::Timed && is_repeat(board, ask) {
        return (Ok(vec![entry]), false);
    }
    let rival = matches!(kind, HoldKind::Process | HoldKind::Terminal)
        .then(|| board.hold_of_kind(kind)?.term.process())
        .flatten();
    let answer = board.open_to(ask.uid).and(match rival {
        Some(rival) => Err(Refusal::Doubled { board: board.index, kind, pid: rival.pid }),
        None => Ok(vec![entry]),
    });
    (answer, may_come_free(board, ask.uid, now))
}

fn for_login<'a>(boards: &[Entry<'a>], ask: &Ask, max_boards: u32, now: Tick) -> Choice<'a> {
    if let Some(entry) = boards.iter().find(|(_, board)| is_repeat(board, ask)) {
        return (Ok(vec![*entry]), false);
    }
    let open = |state: State| {
        let usable = move |(_, b): &Entry<'_>| b.state() == state && b.open_to(ask.uid).is_ok();
        boards.iter().copied().filter(usable)
    };
    if let Some(entry) = open(State::Lingering).chain(open(State::Busy)).next() {
        return (Ok(vec![entry]), false);
    }

    // Only boards that the login could share count as the user's: a lost one is no use to it.
    let oldest_login = |board: &Board| board.hold_of_kind(HoldKind::Login).map(|hold| hold.since);
    let with_logins = open(State::Held).filter(|(_, board)| oldest_login(board).is_some()).count();
    let share = open(State::Held).min_by_key(|(_, board)| {
        let since = oldest_login(board);
        (since.is_none(), since)
    });
    let may_spread = with_logins < max_boards as usize;
    let left_for_others = usize::from(share.is_some());
    if may_spread && open(State::Free).count() > left_for_others {
        return (Ok(open(State::Free).take(1).collect()), false);
    }

    let provisional = (may_spread || share.is_none())
        && boards.iter().any(|(_, board)| may_come_free(board, ask.uid, now));
    let nothing = Refusal::TooFew { wanted: 1, available: 0 };
    (share.map(|entry| vec![entry]).ok_or(nothing), provisional)
}

fn for_job<'a>(boards: &[Entry<'a>], uid: Uid, wanted: u32, now: Tick) -> Choice<'a> {
    let own = |board: &Board| board.owner() == Some(uid);
    let jobless = |board: &Board| board.hold_of_kind(HoldKind::Process).is_none();
    let ready = |board: &Board| {
        let unused =
            |usage: &super::Usage| !usage.occupied && (!own(board) || usage.users.is_empty());
        board.open_to(uid).is_ok() && jobless(board) && board.usage().is_some_and(unused)
    };
    let coming = |board: &Board| {
        !ready(board)
            && board.unsettled(now)
            && (board.holds().is_empty() || (own(board) && jobless(board)))
    };
    let count =
        |test: &dyn Fn(&Board) -> bool| boards.iter().filter(|(_, b)| test(b)).count() as u32;

    let available = count(&ready);
    if available < wanted {
        let provisional = available + count(&coming) >= wanted;
        return (Err(Refusal::TooFew { wanted, available }), provisional);
    }
    let mut chosen: Vec<_> = boards.iter().copied().filter(|(_, board)| ready(board)).collect();
    chosen.sort_by_key(|(_, board)| !own(board));
    chosen.truncate(wanted as usize);
    let spills = chosen.iter().any(|(_, board)| !own(board));
    (Ok(chosen), spills && count(&|board| own(board) && coming(board)) > 0)
}
