//! What a program finds when it starts CUDA: its session's boards, and what its mates call them.

use common::Uid;
use common::status::HoldKind;
use common::steering::{PLACEHOLDER, is_name_of};

use super::Starter;
use crate::ledger::Ledger;
use crate::model::*;
use crate::schedule::Rank;

pub(super) struct Scene<'a> {
    pub ledger: &'a Ledger,
    pub starter: &'a Starter,
    pub session: SessionId,
    /// The session has these boards.
    pub pool: Vec<&'a Board>,
    /// These are the session's programs: the starter's own earlier record, those beside it, and those
    /// above it, the nearest first.
    own: Option<&'a SteeredProgram>,
    beside: Vec<&'a SteeredProgram>,
    above: Vec<&'a SteeredProgram>,
}

/// One board that a program wants.
#[derive(Clone)]
pub(super) struct Wish<'a> {
    pub name: String,
    /// It would have this board, were that possible.
    pub board: Option<&'a Board>,
    /// The user has chosen that board, and not gpulock.
    pub is_chosen: bool,
}

impl Ledger {
    /// Returns the names up to the first that means nothing here, each once and with its board. Under the
    /// device filter an index only counts a user's own boards, and names none.
    pub(crate) fn read_names(&self, names: &[String]) -> Vec<(String, Option<&Board>)> {
        let read = |name: &String| {
            let mut slots = self.inventory.slots().map(|(index, slot)| (index, slot.uuid()));
            let (index, uuid) =
                slots.find(|(index, uuid)| is_name_of(name, *index, uuid.map_or("", |it| it)))?;
            let is_ordinal = self.filter.in_force && name.parse::<u32>().is_ok();
            let board = uuid.filter(|_| !is_ordinal).and_then(|uuid| self.boards.get(uuid));
            Some((if is_ordinal { format!("#{name}") } else { index.to_string() }, board))
        };
        let mut all: Vec<(String, Option<&Board>)> = Vec::new();
        for named in names.iter().map_while(read) {
            all.extend(all.iter().all(|(name, _)| *name != named.0).then_some(named));
        }
        all
    }
}

impl<'a> Scene<'a> {
    pub fn new(ledger: &'a Ledger, starter: &'a Starter) -> Self {
        let (user, boards) = (starter.shell.user, ledger.boards_by_index());
        let holds = || boards.iter().flat_map(|board| board.holds_of(user));
        let jobs = || holds().filter(|hold| hold.is_for_cgroup()).filter_map(|hold| hold.job());
        let job = (starter.jobs.iter().copied().find(|job| jobs().any(|it| it == *job)))
            .or_else(|| jobs().find(|job| starter.is_or_is_below(job.pid)));
        let session = job.map_or(SessionId::Audit(starter.shell.audit), SessionId::Job);

        // A program may have locked boards for itself, or one above it may have.
        let is_its = |hold: &Hold| match hold.is_for_cgroup() {
            true => job.is_some() && hold.job() == job,
            false => {
                !hold.is_for_programs()
                    && hold.job().is_some_and(|it| starter.is_or_is_below(it.pid))
            }
        };
        let mut pool = boards.clone();
        pool.retain(|board| board.holds_of(user).iter().any(is_its));
        if pool.is_empty() {
            let shells = ledger.boards_in_session(&starter.shell, starter.asked.from_login);
            pool.extend(shells.iter().map(|uuid| &ledger.boards[uuid]));
        }
        if pool.is_empty() {
            let is_logins = |part: Part| {
                part.share == ShareId::Logins && !part.size.is_whole() && part.preemptible.is_none()
            };
            let has_share = |it: &&Board| it.holds_of(user).iter().map(Hold::part).any(is_logins);
            pool.extend(boards.iter().copied().filter(has_share));
        }
        pool.retain(|board| board.can_compute());

        let mates =
            ledger.programs.iter().filter(|(_, it)| (it.user, it.session) == (user, session));
        let depth = |pid: u32| starter.shell.ancestors.iter().position(|it| *it == pid);
        let (mut above, beside): (Vec<_>, Vec<_>) = mates
            .filter(|(id, _)| **id != starter.process)
            .map(|(id, program)| (depth(id.pid), program))
            .partition(|(depth, _)| depth.is_some());
        above.sort_by_key(|(depth, _)| *depth);
        let [above, beside] = [above, beside].map(|all| all.into_iter().map(|it| it.1).collect());
        let own = ledger.programs.get(&starter.process);
        Scene { ledger, starter, session, pool, own, beside, above }
    }

    pub fn user(&self) -> Uid {
        self.starter.shell.user
    }

    pub fn is_in_job(&self) -> bool {
        matches!(self.session, SessionId::Job(_))
    }

    /// Returns the program whose corrected value this one has inherited.
    pub fn parent(&self) -> Option<&'a SteeredProgram> {
        let names = self.starter.asked.names.as_ref().filter(|_| self.starter.asked.is_ours)?;
        let named = self.ledger.read_names(names);
        let named = || named.iter().map(|(_, board)| board.map(|it| &it.uuid));
        let is_same = |it: &&'a SteeredProgram| it.boards.iter().map(|it| Some(&it.1)).eq(named());
        self.own.into_iter().chain(self.above.iter().copied()).find(is_same)
    }

    pub fn wishes(&self) -> Vec<Wish<'a>> {
        let (asked, ledger) = (&self.starter.asked, self.ledger);
        let named = ledger.read_names(asked.names.as_deref().unwrap_or_default());
        let wish = |(name, board): (String, Option<&'a Board>)| Wish {
            name,
            board,
            is_chosen: !asked.is_ours,
        };
        if let Some(parent) = self.parent() {
            let inherited = parent.boards.iter().map(|it| (it.0.clone(), ledger.boards.get(&it.1)));
            return inherited.map(wish).collect();
        }
        // Its own record does not count, or its wishes would change from one step to the next.
        let is_agreed =
            !named.is_empty() && named.iter().all(|it| self.agreed_by(None, &it.0).is_some());
        if !asked.is_ours || is_agreed || asked.names.as_ref().is_some_and(Vec::is_empty) {
            return named.into_iter().map(wish).collect();
        }
        let mut names = named.iter().map(|(name, _)| name.clone());
        if self.pool.is_empty() {
            return vec![wish((names.next().unwrap_or(PLACEHOLDER.into()), None))];
        }
        // A stale value keeps its names, by which a child that inherits it finds the same boards.
        let is_alike = named.len() == self.pool.len();
        let of_board = |board: &&'a Board| {
            wish((
                names.next().filter(|_| is_alike).unwrap_or(board.index.to_string()),
                Some(*board),
            ))
        };
        self.pool.iter().map(of_board).collect()
    }

    /// Returns the board that a name already means in the session. A program above this one has often
    /// started CUDA only to count boards, and so gives way to those beside it.
    pub fn agreed(&self, name: &str) -> Option<&'a Board> {
        self.agreed_by(self.own, name)
    }

    fn agreed_by(&self, own: Option<&'a SteeredProgram>, name: &str) -> Option<&'a Board> {
        let board_of = |it: &&SteeredProgram| {
            self.ledger.boards.get(it.board_for(name)?).filter(|board| self.may_join(board))
        };
        let mut above = self.above.iter().filter_map(board_of);
        (own.iter().chain(&self.beside).find_map(board_of))
            .or_else(|| above.find(|board| self.names_on(board) == 0))
    }

    /// Returns whether the program has just what one above it has, under the same names.
    pub fn above_has(&self, program: &SteeredProgram) -> bool {
        self.above.iter().any(|it| it.boards == program.boards)
    }

    pub fn has_mates_with_boards(&self) -> bool {
        self.beside.iter().chain(&self.above).any(|it| !it.boards.is_empty())
    }

    pub fn is_known_to_mates(&self, name: &str) -> bool {
        self.beside.iter().chain(&self.above).any(|it| it.board_for(name).is_some())
    }

    /// Returns by how many names the programs beside this one have the board.
    pub fn names_on(&self, board: &Board) -> usize {
        let names = self.beside.iter().flat_map(|it| &it.boards).filter(|it| it.1 == board.uuid);
        std::collections::BTreeSet::from_iter(names.map(|(name, _)| name)).len()
    }

    pub fn has_other_name(&self, uuid: &str, name: &str) -> bool {
        self.beside.iter().flat_map(|it| &it.boards).any(|it| it.1 == uuid && it.0 != name)
    }

    /// Returns whether a job or another session of the user's is on the board.
    pub fn is_crowded(&self, board: &Board) -> bool {
        let is_other_job = |hold: &Hold| {
            hold.is_job()
                && !hold.is_for_programs()
                && !hold.pid().is_some_and(|it| self.starter.is_or_is_below(it))
        };
        let mut programs = self.ledger.programs_on(&board.uuid, self.user());
        !self.is_in_job()
            && (board.holds_of(self.user()).iter().any(is_other_job)
                || programs.any(|(_, it)| it.session != self.session))
    }

    /// Returns whether the process is this program's, or another's of its session.
    pub fn is_in_session(&self, process: Option<ProcessId>) -> bool {
        let program = process.and_then(|it| self.ledger.programs.get(&it));
        program.is_some_and(|it| (it.user, it.session) == (self.user(), self.session))
    }

    /// Returns whether the program may use a board on the strength of what its user has there. A board that
    /// only a job has may be promised to another from that job's end.
    pub fn may_join(&self, board: &Board) -> bool {
        let is_clear = || {
            let (boards, hold) = (self.ledger.boards_by_index(), self.starter.hold(self.ledger));
            self.ledger.ask(&boards, &hold, Rank::Behind).keep_clear(board).is_ok()
        };
        let is_users = |own: &Ownership| {
            own.is_settled()
                || own.has_steered_hold()
                || !own.ended_sessions.is_empty()
                || (own.holds.firm_kinds().contains(&HoldKind::Process) && is_clear())
        };
        let own = board.ownership(self.user()).filter(|own| !own.is_borrower());
        self.pool.iter().any(|it| it.index == board.index)
            || (!self.is_in_job()
                && board.can_compute()
                && !board.is_slurms
                && own.is_some_and(is_users))
    }
}

impl Board {
    fn can_compute(&self) -> bool {
        self.usage().is_some_and(|usage| !usage.is_out_of_service())
    }
}
