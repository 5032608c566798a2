//! Giving boards or a place in the queue, in two steps, so that it can be stored in between.

use std::collections::BTreeMap;
use std::time::Duration;

use common::{Index, Uid};

use super::Rank;
use crate::ledger::Ledger;
use crate::model::*;

/// A decision that has yet to take effect. It is good until the ledger's next command.
#[derive(Debug)]
#[must_use]
pub struct Proposal {
    user: Uid,
    id: Option<RequestId>,
    boards: Vec<Uuid>,
    unowned: Vec<(Uuid, Index)>,
    changes: Vec<Change>,
    /// These give way first.
    evictions: Vec<(Uuid, Victim)>,
    step: Step,
}

#[derive(Debug)]
enum Step {
    /// A board on which the request only repeats a hold gets no new one. On a board that the user does
    /// not own yet, the ownership begins as `first` says.
    Grant {
        holds: Vec<Hold>,
        first: Box<OwnershipRecord>,
    },
    Join {
        waiter: Box<Waiter>,
        is_brief: bool,
    },
    Remember(RequestId, Box<BoardlessLogin>),
    Promise(Promise),
}

impl Proposal {
    pub(crate) fn join(waiter: Waiter, is_brief: bool) -> Proposal {
        let (id, change) = (waiter.id, Change::Waiter(waiter.id, Some(waiter.clone())));
        Proposal::without_boards(id, change, Step::Join { waiter: waiter.into(), is_brief })
    }

    pub(super) fn boardless(id: RequestId, login: BoardlessLogin) -> Proposal {
        let change = Change::BoardlessLogin(id, Some(login.clone()));
        Proposal::without_boards(id, change, Step::Remember(id, login.into()))
    }

    fn without_boards(id: RequestId, change: Change, step: Step) -> Proposal {
        let (boards, unowned, evictions) = Default::default();
        Proposal {
            user: id.user,
            id: Some(id),
            boards,
            unowned,
            changes: vec![change],
            evictions,
            step,
        }
    }

    pub fn user(&self) -> Uid {
        self.user
    }

    /// Returns whether it only repeats what its user has.
    pub(super) fn is_repeat(&self) -> bool {
        self.changes.is_empty()
    }

    pub fn request_id(&self) -> Option<RequestId> {
        self.id
    }

    /// Returns the boards in the order of their indexes, or none if the proposal is of a place or a promise.
    pub fn boards(&self) -> &[Uuid] {
        &self.boards
    }

    /// Returns those of the boards that nobody owns yet, and that an old script could still take.
    pub fn unowned_boards(&self) -> &[(Uuid, Index)] {
        &self.unowned
    }
}

impl Ledger {
    pub(crate) fn propose_grant(&self, request: &HoldRequest, boards: Vec<&Board>) -> Proposal {
        self.propose_each(request, boards, |board, id| self.new_hold(request, board, id))
    }

    /// Proposes holds that have just what these have, and lie in their shares.
    pub(super) fn propose_beside(&self, request: &HoldRequest, held: &[&Hold]) -> Proposal {
        let boards = held.iter().map(|hold| &self.boards[&hold.board]).collect();
        self.propose_each(request, boards, |board, id| {
            self.new_hold(
                &request.within(held.iter().find(|it| it.board == board.uuid)?.part()),
                board,
                id,
            )
        })
    }

    fn propose_each(
        &self,
        request: &HoldRequest,
        mut boards: Vec<&Board>,
        hold_on: impl Fn(&Board, HoldId) -> Option<Hold>,
    ) -> Proposal {
        boards.sort_by_key(|board| board.index);
        let ids = std::iter::successors(Some(self.next_hold), |id| Some(id.next()));
        let holds = Vec::from_iter(boards.iter().zip(ids).filter_map(|(it, id)| hold_on(it, id)));
        let class = holds.first().map(|hold| hold.class()).unwrap_or_default();
        let first = OwnershipRecord { class, ..OwnershipRecord::begin(request.user, self.now()) };
        self.propose_holds(request.request_id(), &boards, holds, first)
    }

    /// A login that has lost a board goes on as it was: as old as before, and idle for as long. So it
    /// yields again at once if it is still idle, and gets no more time than `limits.max_hold` allows.
    pub(super) fn propose_return(&self, login: &BoardlessLogin, board: &Board) -> Proposal {
        let mut holds = Vec::from_iter(self.new_hold(&login.hold, board, self.next_hold));
        let mut first = OwnershipRecord::begin(login.hold.user, self.now());
        if let Some(lost) = &login.lost {
            // A board's holds stay in the order of their ages.
            let youngest =
                board.holds_of(first.user).last().map(|hold| hold.since).unwrap_or_default();
            holds.iter_mut().for_each(|hold| hold.since = login.hold.arrived.max(youngest));
            first.idle_since = lost.idle_since;
        }
        self.propose_holds(None, &[board], holds, first)
    }

    /// This is `gpulock lock --extend`, for the listed boards or else for all of the user's timed holds.
    pub fn propose_extension(
        &self,
        id: RequestId,
        names: &[String],
        span: Duration,
    ) -> Result<Proposal, Refusal> {
        let timed =
            |board| Board::ownership(board, id.user).into_iter().flat_map(|own| own.holds.timed());
        let listed = self.find_boards(names)?;
        let mut boards = self.boards_by_index();
        boards.retain(|it| {
            if listed.is_empty() { timed(it).next().is_some() } else { listed.contains(&it.uuid) }
        });
        if boards.is_empty() {
            return Err(Refusal::NothingToExtend { board: None });
        }
        let mut holds = Vec::new();
        if let Some(board) = boards.iter().find(|board| timed(board).next().is_none()) {
            return Err(Refusal::NothingToExtend { board: Some(board.index) });
        }
        for (board, held) in boards.iter().flat_map(|board| timed(board).map(move |it| (board, it)))
        {
            board.check_service()?;
            // The same request again, whose first answer was lost, moves nothing further.
            let until =
                held.term.until().filter(|_| !held.answers(id.token)).map(|until| until + span);
            let term = Term::Timed { until: until.unwrap_or_default() };
            let longer =
                HoldRequest { size: held.size, ..HoldRequest::new(id.user, term, self.now()) };
            self.ask(&boards, &longer, Rank::First).keep_clear(board)?;
            let request = HoldRequest { term, token: Some(id.token), ..held.request.clone() };
            holds.extend(until.map(|_| Hold { request, ..held.clone() }));
        }
        Ok(self.propose_holds(
            Some(id),
            &boards,
            holds,
            OwnershipRecord::begin(id.user, self.now()),
        ))
    }

    fn propose_holds(
        &self,
        id: Option<RequestId>,
        boards: &[&Board],
        holds: Vec<Hold>,
        first: OwnershipRecord,
    ) -> Proposal {
        let unowned = boards.iter().filter(|board| !board.is_owned());
        Proposal {
            user: first.user,
            id,
            boards: boards.iter().map(|board| board.uuid.clone()).collect(),
            unowned: unowned.map(|board| (board.uuid.clone(), board.index)).collect(),
            changes: match self.outbox.is_ignored {
                true => Vec::new(),
                false => self.changes_for(id, boards, &holds, &first),
            },
            evictions: Vec::new(),
            step: Step::Grant { holds, first: first.into() },
        }
    }

    fn changes_for(
        &self,
        id: Option<RequestId>,
        boards: &[&Board],
        holds: &[Hold],
        first: &OwnershipRecord,
    ) -> Vec<Change> {
        let mut changes = Vec::new();
        for board in boards.iter().filter(|board| !board.is_owned_by(first.user)) {
            let mut record = self.record_of(board);
            record.ownerships.push(first.clone());
            changes.push(Change::Board(board.uuid.clone(), Some(record)));
        }
        changes.extend(holds.iter().map(|hold| Change::Hold(hold.id, Some(hold.clone()))));
        changes.extend(
            id.filter(|id| self.queue.find(*id).is_some()).map(|id| Change::Waiter(id, None)),
        );
        let logins = holds
            .iter()
            .filter_map(|hold| hold.login_id())
            .filter(|id| self.boardless.0.contains_key(id));
        changes.extend(logins.map(|id| Change::BoardlessLogin(id, None)));
        changes.extend(id.zip(Job::of_holds(holds)).map(|(id, job)| Change::Job(id, Some(job))));
        changes
    }

    /// Returns the hold that a request adds to a board, unless it only repeats one.
    fn new_hold(&self, request: &HoldRequest, board: &Board, id: HoldId) -> Option<Hold> {
        let HoldRequest { term, token, .. } = *request;
        let part @ Part { size, .. } = board.part_for(request);
        let (id, since, warned_at, within) = match board.repeated_by(request) {
            None => (id, self.now(), None, Board::share_around(part, term.kind())),
            Some(held) if (held.term.until(), held.size) == (term.until(), size) => {
                return None;
            }
            // This is the same request again, whose first answer was lost.
            Some(held) if token.is_some_and(|token| held.answers(token)) => return None,
            // A lock with a new end or size is still the same hold, to `limits.max_hold` above all.
            Some(held) => (held.id, held.since, held.warned_at, held.within),
        };
        let request = HoldRequest { size, within, ..request.clone() };
        Some(Hold { id, board: board.uuid.clone(), since, warned_at, request })
    }

    pub(super) fn propose_promise(&self, promise: Promise) -> Proposal {
        let mut schedule = self.schedule.clone();
        schedule.promises.push(promise.clone());
        Proposal::without_boards(promise.waiter, Change::Schedule(schedule), Step::Promise(promise))
    }

    /// Makes these evictions part of the proposal's one stored step.
    pub(crate) fn with_evictions(
        &self,
        mut proposal: Proposal,
        evictions: Vec<(Uuid, Victim)>,
    ) -> Proposal {
        let mut records = BTreeMap::new();
        for (uuid, victim) in &evictions {
            let board = &self.boards[uuid];
            match *victim {
                Victim::Job(id) | Victim::Program(id, _) => {
                    let (job, why) = self.job_to_stop(uuid, *victim, id);
                    let kill_at = self.now() + self.policy.schedule.grace;
                    let stopping = job.stopping.or(Some(Stopping { why, kill_at }));
                    proposal.changes.push(Change::Job(id, Some(Job { stopping, ..job })));
                }
                Victim::Owner(user, _) => {
                    let ended = board.holds_of(user).iter().map(|hold| Change::Hold(hold.id, None));
                    let logins = board.logins_to_remember(user).into_iter();
                    proposal.changes.extend(
                        ended.chain(logins.map(|(id, it)| Change::BoardlessLogin(id, Some(it)))),
                    );
                    let record = records.entry(uuid).or_insert_with(|| self.record_of(board));
                    record.ownerships.retain(|own| own.user != user);
                }
                Victim::Lender(_) => {}
            }
        }
        for (uuid, mut record) in records {
            if let Step::Grant { first, .. } = &proposal.step
                && record.ownerships.iter().all(|own| own.user != first.user)
            {
                record.ownerships.push(*first.clone());
            }
            proposal.changes.push(Change::Board(uuid.clone(), Some(record)));
        }
        Proposal { evictions, ..proposal }
    }

    fn job_to_stop(&self, uuid: &Uuid, victim: Victim, id: RequestId) -> (Job, StopReason) {
        let Victim::Program(_, process) = victim else {
            return (self.jobs.0[&id].clone(), StopReason::Preempted);
        };
        let (program, boards) = (Some(self.programs[&process].name.clone()), vec![uuid.clone()]);
        let new = Job { process, program, boards, since: self.now(), ..Job::default() };
        (self.job(id).cloned().unwrap_or(new), StopReason::Idle)
    }

    /// Returns what must be stored before the proposal is committed, unless a board would fail the check.
    pub fn changes_of<'a>(&self, proposal: &'a Proposal) -> Result<&'a [Change], Refusal> {
        let mut changed = Snapshot::default();
        proposal.changes.iter().for_each(|change| _ = changed.apply(change));
        let is_untouched = |hold: &&Hold| {
            !proposal.changes.iter().any(|it| matches!(it, Change::Hold(id, _) if *id == hold.id))
        };
        for board in proposal.boards.iter().filter_map(|uuid| self.boards.get(uuid)) {
            let record =
                changed.boards.remove(&board.uuid).unwrap_or_else(|| self.record_of(board));
            let old =
                board.ownerships.iter().flat_map(|own| own.holds.distinct()).filter(is_untouched);
            let new = changed.holds.values().filter(|hold| hold.board == board.uuid);
            if !check(&record.ownerships, old.chain(new), board.memory) {
                return Err(Refusal::Conflict { board: board.index });
            }
        }
        Ok(&proposal.changes)
    }

    /// Says for whom the victims give way, and has them do so.
    fn evict_for(&mut self, user: Uid, step: &Step, evictions: &[(Uuid, Victim)]) {
        let (boards, pid, job) = match step {
            Step::Grant { holds, .. } if !holds.is_empty() && !evictions.is_empty() => {
                let job = holds[0].label.as_ref().map(|label| label.id);
                (self.indexes(holds.iter().map(|hold| &hold.board)), holds[0].pid(), job)
            }
            Step::Promise(Promise { waiter, boards, .. }) => {
                let waiter = self.queue.find(*waiter);
                (self.indexes(boards), waiter.map(Waiter::pid), waiter.and_then(Waiter::job))
            }
            _ => return,
        };
        self.outbox.announce(Some(user), Event::Evicting { pid, job, boards });
        for (uuid, victim) in evictions {
            match *victim {
                Victim::Job(id) | Victim::Program(id, _) => {
                    let (job, why) = self.job_to_stop(uuid, *victim, id);
                    self.add_and_stop(id, job, why);
                }
                Victim::Owner(owner, why) => self.evict(uuid, owner, why, Some(user)),
                Victim::Lender(_) => {}
            }
        }
    }

    /// Makes a proposal take effect. Its changes have been stored.
    pub fn commit(&mut self, proposal: Proposal) {
        proposal.changes.iter().for_each(|change| _ = self.stored.apply(change));
        self.apply(proposal);
    }

    pub(crate) fn apply(&mut self, Proposal { user, id, boards, evictions, step, .. }: Proposal) {
        self.evict_for(user, &step, &evictions);
        match step {
            Step::Promise(promise) => {
                self.note_turn(promise.waiter);
                self.schedule.promises.push(promise);
            }
            Step::Join { waiter, is_brief } => {
                self.queue.brief.extend(is_brief.then_some(waiter.id));
                self.queue.join(*waiter, &mut self.outbox);
            }
            Step::Remember(id, login) => self.boardless.add(id, *login, &mut self.outbox),
            Step::Grant { holds, first } => {
                if let Some(id) = id.filter(|id| self.queue.find(*id).is_some()) {
                    self.tell_turn(id, &boards);
                    self.end_turn(id);
                }
                id.into_iter().for_each(|id| self.note_backfill(id, &holds));
                self.jobs.0.extend(id.zip(Job::of_holds(&holds)));
                for hold in holds {
                    self.next_hold = self.next_hold.max(hold.id.next());
                    let login =
                        hold.login_id().and_then(|id| self.boardless.remove(id, &mut self.outbox));
                    self.edit(&hold.board.clone(), |board, log| {
                        let is_new_owner = !board.is_owned_by(hold.user);
                        board.add_hold(hold, &first, log);
                        login
                            .filter(|_| is_new_owner)
                            .into_iter()
                            .for_each(|it| board.welcome_back(it, log));
                    });
                }
            }
        }
    }

    fn note_backfill(&mut self, id: RequestId, holds: &[Hold]) {
        let Some(job) = holds.first().filter(|it| it.deadline().is_some() && !it.preemptible)
        else {
            return;
        };
        let head = self.plan.reserving().filter(|head| head.id != id && head.has_gathered);
        let is_reserved = |board: &Board| {
            head.is_some_and(|head| head.boards.contains(&board.index))
                && !board.ownership(id.user).is_some_and(|own| own.is_settled() && own.is_whole())
        };
        if holds.iter().any(|hold| is_reserved(&self.boards[&hold.board])) {
            let (pid, job) = (job.pid().unwrap_or(0), job.label.as_ref().map(|label| label.id));
            self.outbox.announce(Some(id.user), Event::Backfilled { pid, job });
        }
    }

    /// A user who has really had to wait is told of their turn. A sweep is told of its first only,
    /// and a submitted job only of its end.
    fn tell_turn(&mut self, id: RequestId, boards: &[Uuid]) {
        let Some(waiter) = self.queue.find(id).filter(|it| it.client.is_some()) else { return };
        let (command, waited) = (waiter.command.clone(), self.now().since(waiter.hold.arrived));
        let has_waited = !self.queue.brief.contains(&id) || waited >= HAND_OVER_TIMEOUT;
        if has_waited && self.queue.told_of_turn.insert(id.user) {
            let (boards, news) = (self.indexes(boards), News::Turn { command, waited });
            self.outbox.notify(id.user, boards, news);
        }
    }
}

impl Board {
    /// A login that gets its old board back is told nothing, since that can happen again and again.
    fn welcome_back(
        &mut self,
        BoardlessLogin { hold, lost }: BoardlessLogin,
        log: &mut BoardLog<'_>,
    ) {
        let is_the_same = lost.as_ref().is_some_and(|lost| lost.board == self.uuid);
        if !is_the_same {
            log.notify(hold.user, News::LoginServed);
        }
        if let Some(ownership) = self.ownership_mut(hold.user).filter(|_| lost.is_some()) {
            // What its processes have used so far was used before it was found idle.
            ownership.presence = Presence { knows_of_reclaim: is_the_same, ..Presence::default() };
        }
    }

    fn add_hold(&mut self, hold: Hold, first: &OwnershipRecord, log: &mut BoardLog<'_>) {
        let user = hold.user;
        if !self.is_owned_by(user) {
            let excess = Excess { harmless: Some(0), ..Excess::default() };
            let mut new = Ownership::restore(Vec::new(), first.clone(), log.now);
            // Work that the user had there without a hold is older than any hold's.
            let earlier = self.usage().into_iter().flat_map(|usage| usage.processes_of(user));
            new.activity.first_seen = earlier.map(|(pid, _)| (pid, Tick::default())).collect();
            self.ownerships.push(Ownership { excess, ..new });
        }
        let Some(ownership) = self.ownership_mut(user) else { return };
        let is_its_host = |other: &Hold| !other.is_job() && Some(other.part().share) == hold.within;
        if hold.is_job()
            && !hold.is_for_container()
            && !hold.is_for_programs()
            && !ownership.has_firm_job()
            && ownership.holds.iter().any(is_its_host)
        {
            log.notify(user, News::Lodged);
        }
        ownership.activity.lingering_announced = false;
        ownership.replaced.extend(ownership.holds.put(hold, EndReason::Replaced, log));
        ownership.review_class();
        // A user has no more requests than this under way, so one of these ends has been confirmed.
        if ownership.replaced.len() > MAX_HOLDS + 1 {
            ownership.replaced.pop_front();
        }
    }
}
