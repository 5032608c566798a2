//! The one allocator, for logins, files and commands. Deciding changes nothing, so the daemon can
//! store a grant before it commits to it.

use common::Uid;
use common::status::{HoldKind, State};

use super::{
    Board, Ending, Hold, Job, Kept, Ledger, Limits, Log, Policy, Queue, Tenure, Trail, Uuid, What,
};
use crate::clock::Tick;
use crate::limits::PER_USER;
use crate::refusal::Refusal;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Want {
    /// One board, by the rules for logins.
    Login,
    Board(Uuid),
    Any(Job),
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
    pub fn uid(&self) -> Uid {
        self.uid
    }

    /// Of the command that asked.
    pub fn token(&self) -> Option<u64> {
        self.hold.token
    }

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

pub(super) type Entry<'a> = (&'a Uuid, &'a Board);
/// The boards or the refusal, and whether that is provisional.
pub(super) type Choice<'a> = (Result<Vec<Entry<'a>>, Refusal>, bool);

/// The boards as one asker finds them.
pub(super) struct Scene<'a> {
    /// By index.
    pub boards: &'a [Entry<'a>],
    pub ask: &'a Ask,
    /// For a waiter who is ahead of the asker.
    pub kept: Option<&'a Kept>,
    pub queue: &'a Queue,
    pub policy: &'a Policy,
    pub limits: Limits,
    /// How many more boards the asker may have.
    pub room: usize,
    /// The asker is within the limit, even with the boards that they use without a hold.
    may_claim: bool,
    pub now: Tick,
}

impl Scene<'_> {
    /// [`Board::open_to`], and what the queue adds to it.
    pub fn open(&self, (uuid, board): Entry<'_>) -> Result<(), Refusal> {
        board.open_to(self.ask.uid)?;
        match (board.state(), self.kept) {
            (State::Free, Some(kept)) if kept.boards.contains(uuid) => {
                Err(Refusal::Kept { board: board.index, waiter: kept.uid })
            }
            // Every board lingers for a moment after its job. Were it its owner's to take again in
            // that moment, a sweep would never let go of it.
            (State::Lingering, _)
                if board.unsettled(self.now)
                    && self.queue.others_want(self.ask.uid, (uuid, board)) =>
            {
                Err(Refusal::Unanswered { board: board.index })
            }
            _ => Ok(()),
        }
    }

    pub fn owns(&self, board: &Board) -> bool {
        board.owner() == Some(self.ask.uid)
    }

    /// Whether a hold on it would add nothing to what the asker has.
    pub fn has(&self, board: &Board) -> bool {
        self.owns(board) || (self.may_claim && board.counts_against(self.ask.uid))
    }

    /// Whether the asker's limit forbids that many more boards.
    pub fn lacks_room(&self, more: usize) -> bool {
        self.limits.boards.is_some() && more > self.room
    }

    /// It is provisional while one of the asker's boards is changing hands.
    pub fn over_limit<'a>(&self) -> Choice<'a> {
        let own = || self.boards.iter().filter(|(_, board)| board.counts_against(self.ask.uid));
        let refusal = match self.limits {
            Limits { boards: Some(limit), guessed: false, .. } => {
                Refusal::OverLimit { limit, owned: own().map(|(_, board)| board.index).collect() }
            }
            _ => Refusal::LookupStalled,
        };
        (Err(refusal), own().any(|(_, board)| board.unsettled(self.now)))
    }

    /// Whether the board, closed to the asker now, may be open in a moment.
    fn may_come_free(&self, entry: Entry<'_>) -> bool {
        let board = entry.1;
        board.unsettled(self.now)
            && self.open(entry).is_err()
            && (board.holds().is_empty() || board.owner() == Some(self.ask.uid))
    }
}

impl Ledger {
    /// For a caller that does not wait, and so comes after all who do.
    pub fn decide(&self, ask: &Ask, now: Tick) -> Decision {
        let boards = self.by_index();
        self.decide_in(&self.scene(&boards, ask, self.kept(now).as_ref(), now))
    }

    pub(super) fn by_index(&self) -> Vec<Entry<'_>> {
        let mut boards: Vec<Entry<'_>> = self.boards().collect();
        boards.sort_by_key(|(_, board)| board.index);
        boards
    }

    pub(super) fn scene<'a>(
        &'a self,
        boards: &'a [Entry<'a>],
        ask: &'a Ask,
        kept: Option<&'a Kept>,
        now: Tick,
    ) -> Scene<'a> {
        let (queue, policy, limits) = (&self.queue, &self.policy, self.limits(ask.uid));
        let had = || boards.iter().filter(|(_, board)| board.counts_against(ask.uid)).count();
        let left =
            limits.boards.map_or(Some(boards.len()), |most| (most as usize).checked_sub(had()));
        let (room, may_claim) = (left.unwrap_or(0), left.is_some());
        Scene { boards, ask, kept, queue, policy, limits, room, may_claim, now }
    }

    pub(super) fn decide_in(&self, scene: &Scene<'_>) -> Decision {
        let Scene { boards, ask, .. } = *scene;
        let (chosen, provisional) = match &ask.want {
            Want::Login => for_login(scene, self.policy.max_boards),
            Want::Board(uuid) => match self.boards.get_key_value(uuid) {
                Some(entry) => by_name(scene, entry),
                None => (Err(Refusal::TooFew { wanted: 1, available: 0 }), false),
            },
            Want::Any(job) => job.choose(scene),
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

    /// For a process that carries on the login which left `trail`, unless it has a hold already.
    pub fn carry_on(&self, uuid: &str, trail: Trail, hold: Hold) -> Option<Grant> {
        let tenure = self.board(uuid)?.tenure.as_ref().filter(|it| it.trails.contains(&trail))?;
        let is_new = self.processes().all(|holder| Some(holder) != hold.term.process());
        is_new.then(|| Grant { uid: tenure.uid, hold, boards: vec![uuid.into()] })
    }

    /// The tenure that one of the grant's boards will have. If the grant only adds a hold to one that
    /// goes on, it comes with that hold alone, and with `true`.
    pub fn preview(&self, grant: &Grant, uuid: &str, now: Tick) -> (Option<Tenure>, bool) {
        let board = &self.boards[uuid];
        match &board.tenure {
            Some(tenure) if !tenure.holds.iter().any(|held| held.term.repeats(grant.hold.term)) => {
                (Some(tenure.with_holds(vec![grant.hold])), true)
            }
            _ => {
                let mut board = board.clone();
                board.add_hold(grant.uid, grant.hold, now, &mut Log::new());
                (board.tenure, false)
            }
        }
    }

    pub fn commit(&mut self, grant: &Grant, now: Tick) {
        self.served(grant.uid, grant.hold.token, now);
        for uuid in &grant.boards {
            self.update(uuid, |board, log| board.add_hold(grant.uid, grant.hold, now, log));
        }
    }
}

impl Board {
    fn add_hold(&mut self, uid: Uid, mut hold: Hold, now: Tick, log: &mut Log) {
        let tenure = self.tenure.get_or_insert_with(|| Tenure::begin(uid, now));
        assert_eq!(tenure.uid, uid, "a grant outlived the ledger that decided it");
        tenure.watch.lingering_announced = false;
        match tenure.holds.iter_mut().find(|held| held.term.repeats(hold.term)) {
            None => tenure.holds.push(hold),
            Some(held) if held.term.until() == hold.term.until() => return,
            // The same request again, whose first answer was lost.
            Some(held) if hold.token.is_some_and(|token| held.answers(token)) => return,
            Some(held) => {
                // It is the same hold to `limits.max_hold`.
                (hold.since, hold.warned_at) = (held.since, held.warned_at);
                let replaced = std::mem::replace(held, hold);
                log.push((Some(uid), What::Ended(replaced, Ending::Replaced)));
            }
        }
        tenure.summarize();
        log.push((Some(uid), What::Began(hold)));
    }
}

pub(super) fn is_repeat(board: &Board, ask: &Ask) -> bool {
    board.owner() == Some(ask.uid) && board.holds().iter().any(|h| h.term.repeats(ask.hold.term))
}

pub(super) fn by_name<'a>(scene: &Scene<'_>, entry: Entry<'a>) -> Choice<'a> {
    let (board, ask) = (entry.1, scene.ask);
    let kind = ask.hold.term.kind();
    // A repeat that only confirms is harmless anywhere. A new end time needs a board in service.
    if kind != HoldKind::Timed && is_repeat(board, ask) {
        return (Ok(vec![entry]), false);
    }
    if scene.lacks_room(usize::from(!scene.has(board))) && scene.open(entry).is_ok() {
        return scene.over_limit();
    }
    let rival = matches!(kind, HoldKind::Process | HoldKind::Terminal)
        .then(|| board.hold_of_kind(kind)?.term.process())
        .flatten();
    let answer = scene.open(entry).and(match rival {
        Some(rival) => Err(Refusal::Doubled { board: board.index, kind, pid: rival.pid }),
        None => Ok(vec![entry]),
    });
    (answer, scene.may_come_free(entry))
}

fn for_login<'a>(scene: &Scene<'a>, max_boards: u32) -> Choice<'a> {
    let Scene { boards, ask, .. } = *scene;
    if let Some(entry) = boards.iter().find(|(_, board)| is_repeat(board, ask)) {
        return (Ok(vec![*entry]), false);
    }
    let open = |state: State| {
        let usable = move |entry: &Entry<'_>| {
            entry.1.state() == state
                && scene.open(*entry).is_ok()
                && (scene.has(entry.1) || !scene.lacks_room(1))
        };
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
    if share.is_none() && scene.lacks_room(1) {
        return scene.over_limit();
    }
    let may_spread = with_logins < max_boards as usize && !scene.lacks_room(1);
    let left_for_others = usize::from(share.is_some());
    if may_spread && open(State::Free).count() > left_for_others {
        return (Ok(open(State::Free).take(1).collect()), false);
    }

    let provisional =
        (may_spread || share.is_none()) && boards.iter().any(|entry| scene.may_come_free(*entry));
    let nothing = Refusal::TooFew { wanted: 1, available: 0 };
    (share.map(|entry| vec![entry]).ok_or(nothing), provisional)
}
