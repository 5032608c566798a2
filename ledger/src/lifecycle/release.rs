//! Ending holds: by an exit, a logout, a release, a withdrawal or an administrator's force.

use std::collections::BTreeSet;

use common::status::{HoldKind, State};
use common::{Index, Uid};

use crate::ledger::Ledger;
use crate::model::*;

/// Who is letting go.
#[derive(Debug, Clone, Copy)]
pub struct Releaser {
    pub user: Uid,
    /// The caller is root, on its own account or through `user`'s sudo.
    pub is_root: bool,
    pub process: Option<ProcessId>,
    pub terminal: Option<ProcessId>,
}

/// Which of a user's holds on a board a release is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// It is for those made from the releaser's terminal or, if there are none, for all but a running
    /// job's. This is what writing `0` does.
    Usual,
    /// It is for those made from the releaser's terminal, except the jobs that it has started.
    Terminal,
    /// It is for terminal, timed and hog holds, wherever they were made.
    Locks,
    /// It is for the process hold of this pid.
    Process(u32),
    /// It is for those that the old scripts' calls make.
    Scripts,
}

impl Releaser {
    fn has_made(&self, hold: &Hold) -> bool {
        (hold.job().is_some() && hold.job() == self.process)
            || (hold.terminal.is_some() && hold.terminal == self.terminal)
    }

    fn means(&self, scope: Scope, hold: &Hold) -> bool {
        match scope {
            Scope::Usual => self.has_made(hold),
            Scope::Terminal => {
                self.has_made(hold) && hold.job().is_none_or(|job| Some(job) == self.terminal)
            }
            Scope::Locks => KindRules::of(hold.kind()).is_lock,
            Scope::Process(pid) => hold.job().is_some_and(|job| job.pid == pid),
            Scope::Scripts => match hold.kind() {
                HoldKind::Hog => true,
                // The hold of a `gpulock run` is made from no terminal.
                HoldKind::Process => hold.terminal.is_some(),
                HoldKind::Login | HoldKind::Terminal | HoldKind::Timed | HoldKind::Slurm => false,
            },
        }
    }
}

impl Ledger {
    /// Ends the holds and waits of processes that have exited. A job's holds wait for
    /// [`job_surveyed`](Self::job_surveyed).
    pub fn exited(&mut self, processes: &[ProcessId]) {
        let gone = BTreeSet::from_iter(processes);
        let leaves = |waiter: &Waiter| waiter.processes().any(|own| gone.contains(&own));
        self.queue.leave(leaves, Departure::Exited, &mut self.outbox);
        self.forget_programs(processes);
        let ends = |hold: &Hold| {
            !hold.is_for_cgroup() && hold.term.process().is_some_and(|own| gone.contains(&own))
        };
        self.edit_all(|board, log| board.end_holds(ends, EndReason::Exited, log));
        self.note_exits_of_jobs(|job| gone.contains(&job.process));
        let logins = self
            .boardless
            .0
            .iter()
            .filter(|(_, it)| it.hold.term.process().is_some_and(|own| gone.contains(&own)));
        for id in logins.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.boardless.remove(id, &mut self.outbox);
        }
        self.outbox.let_go.retain(|process| !gone.contains(process));
    }

    pub fn logout(&mut self, login: RequestId) {
        self.end_request(login, EndReason::Logout);
    }

    /// Ends the newest login that this process has opened for the user.
    pub fn logout_newest(&mut self, pid: u32, user: Uid) {
        let logins =
            self.logins_of(user).filter(|(_, term)| term.process().is_some_and(|it| it.pid == pid));
        if let Some((_, token)) =
            logins.filter_map(|(since, term)| Some((since, term.login_token()?))).max()
        {
            self.logout(RequestId { user, token });
        }
    }

    /// Returns when each of a user's logins began and its term, whether or not it has a board.
    pub(crate) fn logins_of(&self, user: Uid) -> impl Iterator<Item = (Tick, Term)> {
        let holds = self.boards.values().flat_map(move |board| board.holds_of(user));
        let with_board =
            holds.filter(|it| it.kind() == HoldKind::Login).map(|it| (it.since, it.term));
        with_board.chain(self.boardless.of(user).map(|(_, it)| (it.hold.arrived, it.hold.term)))
    }

    /// Ends the hold of the login that a shell is in, and returns its board. The login gets no other.
    pub fn give_up_login(&mut self, shell: &Shell) -> Option<Index> {
        let index = self.own_login(shell).map(|(board, _)| board.index);
        let token = self
            .logins_of(shell.user)
            .find(|(_, term)| shell.is_in_login(*term))?
            .1
            .login_token()?;
        self.end_request(RequestId { user: shell.user, token }, EndReason::Released);
        index
    }

    /// Undoes a grant of which the caller has never learned. If the grant gave a lock a new end or size,
    /// that lock gets its earlier one back.
    pub fn withdraw(&mut self, id: RequestId) {
        self.edit_all(|board, log| {
            let capacity = board.memory.map_or(u64::MAX, Memory::capacity);
            let Some(ownership) = board.ownership_mut(id.user) else { return };
            ownership.replaced.retain(|earlier| !earlier.answers(id.token));
            let changed =
                ownership.holds.iter().filter(|it| it.answers(id.token)).map(|it| (it.id, it.size));
            for (hold, size) in Vec::from_iter(changed) {
                if let Some(at) = ownership.replaced.iter().rposition(|earlier| earlier.id == hold)
                {
                    let mut earlier =
                        ownership.replaced.remove(at).expect("it has just been found");
                    // While the lock had the whole board, its user may have added shares that need its room.
                    let parts = ownership.parts().chain([earlier.part()]);
                    let fits = Shares::from_iter(parts).footprint() <= capacity;
                    earlier.size = if fits { earlier.size } else { size.max(earlier.size) };
                    ownership.holds.put(earlier, EndReason::Withdrawn, log);
                }
            }
        });
        self.end_request(id, EndReason::Withdrawn);
        self.forget_job(id);
    }

    pub(super) fn end_request(&mut self, RequestId { user, token }: RequestId, why: EndReason) {
        self.boardless.remove(RequestId { user, token }, &mut self.outbox);
        self.edit_all(|board, log| {
            if board.is_owned_by(user) {
                board.end_holds(|hold| hold.user == user && hold.answers(token), why, log);
            }
        });
    }

    /// Releases holds on one board, and returns whether there were any. Root's usual release ends
    /// anyone's holds, but through sudo the invoking user's own come first.
    pub fn release(&mut self, uuid: &str, by: Releaser, scope: Scope) -> Result<bool, Refusal> {
        match self.release_own(uuid, by, scope) {
            Err(_) if by.is_root && scope == Scope::Usual => Ok(self.force(uuid, by.user)),
            outcome => outcome,
        }
    }

    fn release_own(&mut self, uuid: &str, by: Releaser, scope: Scope) -> Result<bool, Refusal> {
        let Some(board) = self.boards.get(uuid).filter(|it| it.is_owned()) else {
            return Ok(false);
        };
        board.refuse_stranger(by.user)?;
        let own = board.holds_of(by.user);
        let everything = scope == Scope::Usual && !own.iter().any(|hold| by.has_made(hold));
        if everything && own.iter().any(|hold| hold.kind() == HoldKind::Slurm) {
            return Err(Refusal::Slurms { board: board.index });
        }
        let ends = |hold: &Hold| {
            hold.user == by.user && if everything { !hold.is_job() } else { by.means(scope, hold) }
        };
        if !own.iter().any(ends) {
            match own.iter().find(|hold| hold.is_job()) {
                _ if !everything => return Ok(false),
                Some(job) if job.is_for_container() => {
                    let program = job.program.clone().unwrap_or_default();
                    return Err(Refusal::ContainerRunning { board: board.index, program });
                }
                Some(job) => {
                    let (pid, job) = (job.pid(), job.label.as_ref().map(|it| it.id));
                    return Err(Refusal::JobRunning { board: board.index, pid, job });
                }
                None => {}
            }
        }
        self.edit(uuid, |board, log| {
            board.end_holds(ends, EndReason::Released, log);
            // Suppose that a job from yesterday's login still runs on board 2. If a script locks and
            // unlocks board 2 today, the board stays the user's for that job.
            let is_done = |it: &Ownership| everything || it.ended_sessions.is_empty();
            board.vacate(|it| it.user == by.user && it.is_lingering() && is_done(it), log);
        });
        Ok(true)
    }

    /// This is `gpulock unlock`, for the listed boards or else for all of the user's. It returns the
    /// boards on which holds were ended.
    pub fn unlock(
        &mut self,
        by: Releaser,
        names: &[String],
        scope: Scope,
    ) -> Result<Vec<Index>, Refusal> {
        let uuids = self.listed_or_own(names, by.user)?;
        // A list with someone else's board in it releases nothing.
        if !by.is_root {
            uuids.iter().try_for_each(|uuid| self.boards[uuid].refuse_stranger(by.user))?;
        }
        // A login's board is let go only by name.
        let scopes = match scope {
            Scope::Usual if names.is_empty() => &[Scope::Terminal, Scope::Locks][..],
            _ => &[scope],
        };
        let mut released = Vec::new();
        for scope in scopes {
            for uuid in &uuids {
                released.extend(self.release(uuid, by, *scope)?.then_some(uuid));
            }
            if !released.is_empty() {
                break;
            }
        }
        Ok(self.indexes(released))
    }

    /// This is `gpulock unlock --force`, by an administrator. It returns the boards that it freed.
    pub fn force_all(&mut self, names: &[String], by: Uid) -> Result<Vec<Index>, Refusal> {
        let mut uuids = self.listed_or_own(names, by)?;
        uuids.retain(|uuid| self.force(uuid, by));
        Ok(self.indexes(&uuids))
    }

    /// Takes a board from its owners for an administrator, or frees one that is busy with no process
    /// until its use changes. Returns whether it did.
    pub fn force(&mut self, uuid: &str, by: Uid) -> bool {
        let Some(board) = self.boards.get(uuid) else { return false };
        let mut owners: Vec<Option<Uid>> = board.owners().map(Some).collect();
        let (index, locker) = (board.index, board.script_lock.filter(|it| !board.is_owned_by(*it)));
        let has_script_lock = board.script_lock.is_some();
        if board.state() == State::Busy && !board.unanswered && self.waive_use(uuid) {
            owners.push(None);
        }
        owners.extend(locker.map(Some));
        self.outbox
            .effects
            .extend(has_script_lock.then_some(Effect::RemoveScriptLock(index.board)));
        self.preempt(uuid);
        self.edit(uuid, |board, log| {
            board.end_holds(|_| true, EndReason::Forced, log);
            board.vacate(|_| true, log);
            owners.iter().for_each(|owner| log.announce(*owner, Event::Forced { by }));
        });
        !owners.is_empty()
    }

    /// Has an old script's lock removed, whose owner has long had no program that could have made it.
    pub fn drop_stale_lock(&mut self, board: u32) {
        self.edit_at(board.into(), |board, log| {
            if board.script_lock.is_some() {
                log.announce(board.script_lock, Event::StaleLock);
                log.outbox.effects.push(Effect::RemoveScriptLock(board.index.board));
            }
        });
    }

    fn listed_or_own(&self, names: &[String], user: Uid) -> Result<Vec<Uuid>, Refusal> {
        let own = self.boards.values().filter(|board| board.is_owned_by(user));
        match names {
            [] => Ok(own.map(|board| board.uuid.clone()).collect()),
            _ => self.find_boards(names),
        }
    }
}

impl Board {
    fn refuse_stranger(&self, user: Uid) -> Result<(), Refusal> {
        let owner =
            self.principals().next().map(|own| own.user).filter(|_| !self.is_owned_by(user));
        owner.map_or(Ok(()), |owner| Err(Refusal::NotOwner { board: self.index, owner }))
    }

    /// Ends the holds that `ends` picks. Their users stay the owners, and linger if they have no others.
    pub(crate) fn end_holds(
        &mut self,
        ends: impl Fn(&Hold) -> bool,
        why: EndReason,
        log: &mut BoardLog<'_>,
    ) {
        for ownership in self.ownerships.iter_mut().filter(|own| own.holds.iter().any(&ends)) {
            ownership.lingering_size = ownership.size_to_keep();
            let ended = ownership.holds.remove(&ends, why, log);
            ownership.replaced.retain(|earlier| ended.iter().all(|hold| hold.id != earlier.id));
            ownership.remember(&ended, why, log.now);
            self.hold_ended_at = Some(log.now);
            if ended.iter().any(|hold| hold.is_job() && !hold.preemptible) {
                self.job_ended_at = Some(log.now);
            }
        }
    }

    /// Ends the ownerships that `ends` picks. They have no holds left.
    pub(super) fn vacate(&mut self, ends: impl Fn(&Ownership) -> bool, log: &mut BoardLog<'_>) {
        for ownership in self.ownerships.extract_if(.., |ownership| ends(ownership)) {
            log.announce(Some(ownership.user), Event::Vacated);
        }
        if !self.is_owned() {
            self.intruders.clear();
        }
    }
}
