//! From a command's selectors to the boards that would do.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use common::Index;
use common::jobs::{self, TaskId, Terms};
use common::protocol::{Lock, Selectors, Until};
use common::size::MAX_SHARE;
use common::status::HoldKind;
use common::text::{escape, shorten};

use super::limits::least_cost;
use crate::ledger::Ledger;
use crate::model::*;

/// The queue shows this many characters of a command.
const MAX_COMMAND: usize = 40;

impl Ledger {
    /// Finds a board by its index or its UUID.
    pub fn find_board(&self, name: &str) -> Result<(Index, Uuid), Refusal> {
        let by_index = name.parse::<Index>().ok();
        let is_it = |(index, slot): &(Index, &Slot)| match by_index {
            Some(wanted) => *index == wanted,
            None => slot.uuid().is_some_and(|uuid| uuid.eq_ignore_ascii_case(name)),
        };
        let Some((index, slot)) = self.inventory.slots().find(is_it) else {
            return Err(self.unless_no_driver(Refusal::NoSuchBoard { name: name.into() }));
        };
        Ok((index, slot.uuid().ok_or(Refusal::Lost { board: index })?.clone()))
    }

    /// Finds the boards of a list, and returns each once, in the order of their indexes.
    pub(crate) fn find_boards(&self, names: &[String]) -> Result<Vec<Uuid>, Refusal> {
        if names.len() > MAX_HOLDS {
            return Err(Refusal::ListTooLong { most: MAX_HOLDS });
        }
        let found = names.iter().map(|name| self.find_board(name));
        Ok(found.collect::<Result<BTreeMap<_, _>, _>>()?.into_values().collect())
    }

    /// Returns whether any job runs, so that a command could be inside of one.
    pub fn has_jobs(&self) -> bool {
        let has_job = |board: &Board| board.oldest_hold(HoldKind::Process).is_some();
        self.boards.values().any(has_job)
    }

    /// Makes a request of a command. `ancestors` are the pids above the process that has sent it, and those
    /// of the first processes of the jobs that it is in.
    pub fn interpret(
        &self,
        lock: &Lock,
        hold: HoldRequest,
        client: Option<ProcessId>,
        ancestors: &[u32],
    ) -> Result<Waiter, Refusal> {
        self.check_host_size(lock.terms.host)?;
        let holder = hold.term.process();
        // Naming a board that is already held for the same process is only a repeat.
        let encloses = |job: &ProcessId| match holder == Some(*job) {
            true => lock.selectors.boards.is_empty(),
            false => ancestors.contains(&job.pid),
        };
        let others = self.holds().filter(|held| lock.wait && held.token != Some(lock.token));
        let (inside, enclosing): (Vec<&Hold>, Vec<ProcessId>) =
            others.filter_map(|held| Some((held, held.job().filter(encloses)?))).unzip();

        let command = shorten(&escape(&lock.command), MAX_COMMAND);
        let purpose = if lock.script { Purpose::Script } else { Purpose::Plain };
        let hold = HoldRequest { token: Some(lock.token), purpose, ..hold };
        let hold = match lock.until {
            // An `unlock` in the terminal must not take the board from under a job that it started.
            // The job's process is still `gpulock`, which has yet to become the command.
            Until::Job => {
                HoldRequest { terminal: None, purpose: Purpose::Job, ..hold }.for_program(&command)
            }
            _ => hold,
        };
        let hold = HoldRequest {
            time: self.time_of(lock, hold.user)?,
            preemptible: lock.preemptible,
            size: Size::of(lock.selectors.share),
            ..hold
        };
        let is_script = lock.script && lock.until != Until::Job;
        let boards = BoardRequest {
            // Two of the old scripts' calls must not both get a board.
            exclusive: lock.script,
            ..self.select(&lock.selectors, is_script, lock.preemptible)?
        };
        let possible: Vec<&Board> = self.possible(&boards).collect();
        let is_held = |board: &Board| {
            let there = Vec::from_iter(inside.iter().filter(|it| it.board == board.uuid));
            let taken = Shares::from_iter(there.iter().map(|hold| hold.part())).footprint();
            let fits_beside = there.iter().all(|it| !it.size.is_whole() && it.job() != holder)
                && boards.share.is_some_and(|share| board.could_hold(share + taken));
            !there.is_empty() && !fits_beside
        };
        let held = possible.iter().filter(|board| is_held(board)).count();
        let id = RequestId { user: hold.user, token: lock.token };
        let is_step =
            || lock.until == Until::Job && self.holds_for_step(id, &boards, &enclosing).is_some();
        // The job that the caller runs inside of will not end for as long as the caller waits.
        if possible.len() - held < boards.count as usize && !boards.least_used && !is_step() {
            return Err(Refusal::HeldByEnclosingJob {
                wanted: boards.count,
                possible: possible.len(),
                held,
            });
        }
        let is_at_odds = |held: &Hold| {
            held.term.repeats(hold.term)
                && (held.preemptible, held.deadline().map(|end| end.since(held.since)))
                    != (hold.preemptible, hold.time)
        };
        let mut named =
            possible.iter().filter(|_| boards.named && hold.term.kind() == HoldKind::Process);
        if let Some(board) = named.find(|board| board.holds_of(hold.user).iter().any(is_at_odds)) {
            return Err(Refusal::Invalid(Invalid::OtherTerms(board.index)));
        }
        let gives_up_at = lock.timeout_ms.map(|span| hold.arrived + Duration::from_millis(span));
        Ok(Waiter { id, client, boards, hold, command, enclosing, gives_up_at })
    }

    /// Makes a request of `gpulock run` one of `gpulock jobs`, with an id.
    pub fn label(&mut self, lock: &Lock) -> Option<Box<JobLabel>> {
        let line = lock.command_line.as_ref().filter(|_| lock.until == Until::Job)?;
        let id = TaskId { job: self.new_job_id(), index: None };
        let terms = Terms { booking: None, first: 0, ..lock.terms };
        Some(JobLabel::new(id, Some(shorten(&escape(line), jobs::MAX_COMMAND)), terms))
    }

    /// Returns the time limit of a command's job. `limits.max_time` stands in for one that it lacks.
    pub(super) fn time_of(
        &self,
        lock: &Lock,
        user: common::Uid,
    ) -> Result<Option<Duration>, Refusal> {
        let (time, most) = (lock.time_ms.map(Duration::from_millis), self.limits.of(user).max_time);
        let can_be_stopped = matches!(lock.until, Until::Job | Until::Process(_));
        let lead = lock.terms.warning.map(|it| Duration::from_secs(it.seconds.into()));
        match (time, most) {
            _ if !can_be_stopped && (time.is_some() || lock.preemptible) => {
                Err(Refusal::Invalid(Invalid::NotStoppable))
            }
            (Some(Duration::ZERO), _) => Err(Refusal::Invalid(Invalid::NoTime)),
            _ if time.or(most).is_some_and(|time| Some(time) <= lead) => {
                Err(Refusal::Invalid(Invalid::EarlySignal))
            }
            (Some(time), Some(most)) if time > most => Err(Refusal::OverTime { most }),
            _ => Ok(time.or(most.filter(|_| lock.until == Until::Job))),
        }
    }

    /// Refuses selectors that no wait could meet. The old calls give their caller a number for CUDA, which
    /// a MIG instance does not have.
    pub(crate) fn select(
        &self,
        selectors: &Selectors,
        is_old_call: bool,
        borrows: bool,
    ) -> Result<BoardRequest, Refusal> {
        let listed = BTreeSet::from_iter(self.find_boards(&selectors.boards)?);
        let count = selectors.count.unwrap_or(listed.len().max(1) as u32);
        if count == 0 {
            return Err(Refusal::CountOfZero);
        }
        let mig_rule = match () {
            _ if is_old_call => Some(MigRule::NotForScripts),
            _ if count > 1 && listed.is_empty() => Some(MigRule::OneAtATime),
            _ => None,
        };
        let Selectors { model, min_memory, least_used, share, .. } = selectors.clone();
        match share {
            Some(share) if !(1..=MAX_SHARE).contains(&share) => {
                return Err(Refusal::Invalid(Invalid::ShareSize));
            }
            Some(_) if least_used => {
                return Err(Refusal::Invalid(Invalid::ShareOfUsedBoard));
            }
            _ => {}
        }
        let has_instances = self.inventory.slots().any(|(index, _)| index.is_instance());
        let is_choosy = model.is_some() || min_memory.is_some() || (is_old_call && has_instances);
        let kind = BoardKind { model, min_memory, whole: mig_rule.is_some() };
        let named = listed.len() == count as usize;
        let (among, kind) = match listed.is_empty() {
            true => (is_choosy.then(|| kind.boards_in(&self.inventory)), is_choosy.then_some(kind)),
            false => (Some(&kind.boards_in(&self.inventory) & &listed), None),
        };
        let wanted = BoardRequest {
            count,
            among,
            named,
            least_used,
            exclusive: false,
            kind,
            borrows,
            share,
        };
        let slurms = |uuid: &Uuid| self.boards.get(uuid).filter(|board| board.is_slurms);
        if let Some(board) = listed.iter().find_map(slurms).filter(|_| named && !borrows) {
            return Err(Refusal::Slurms { board: board.index });
        }
        self.check_possible(&wanted, mig_rule.filter(|_| has_instances)).map(|()| wanted)
    }

    /// Returns the boards that would do, and could ever be given. A lost or blocked one may come back.
    pub(crate) fn possible(&self, wanted: &BoardRequest) -> impl Iterator<Item = &Board> {
        self.boards.values().filter(|board| {
            wanted.would_do(board)
                && !board.usage().is_some_and(|usage| usage.mig)
                && !self.policy.excludes(board.index, &board.uuid)
        })
    }

    pub(super) fn check_possible(
        &self,
        wanted: &BoardRequest,
        mig_rule: Option<MigRule>,
    ) -> Result<(), Refusal> {
        let possible = self.possible(wanted).count();
        let choosy = wanted.among.is_some() || wanted.share.is_some();
        if let (0, Some(share)) = (possible, wanted.share) {
            let any = BoardRequest { share: None, ..wanted.clone() };
            if let Some(most) =
                self.possible(&any).filter_map(|it| it.memory).map(Memory::largest_share).max()
            {
                return Err(Refusal::ShareTooLarge { wanted: share, most });
            }
        }
        let never = Refusal::NeverEnough { wanted: wanted.count, possible, choosy, mig_rule };
        if possible < wanted.count as usize { Err(self.unless_no_driver(never)) } else { Ok(()) }
    }

    /// Refuses a request that would pass a limit even if its user had nothing else.
    pub(crate) fn check_limits(
        &self,
        wanted: &BoardRequest,
        hold: &HoldRequest,
    ) -> Result<(), Refusal> {
        let limits = self.limits.of(hold.user);
        let each = least_cost(&Vec::from_iter(self.possible(wanted)), hold);
        let is_over =
            |most: u32| each.times(wanted.count as usize) > Fraction::ONE.times(most as usize);
        let own = limits.boards.filter(|limit| is_over(*limit) && !limits.guessed);
        let group = self.totals_of(hold.user).find(|(_, total, _)| is_over(*total));
        match (own, group) {
            _ if hold.preemptible => Ok(()),
            (Some(limit), _) => Err(Refusal::OverLimit { limit, owned: Vec::new() }),
            (_, Some((group, total, _))) => {
                Err(Refusal::OverGroupLimit { group: group.clone(), total })
            }
            (None, None) => Ok(()),
        }
    }

    /// Without a driver, that is the real reason for any board's absence.
    fn unless_no_driver(&self, refusal: Refusal) -> Refusal {
        self.driver_fault().map_or(refusal, Refusal::NoDriver)
    }
}

impl BoardKind {
    pub(crate) fn boards_in(&self, inventory: &Inventory) -> BTreeSet<Uuid> {
        let selectors = Selectors {
            model: self.model.clone(),
            min_memory: self.min_memory,
            ..Selectors::default()
        };
        let slots = inventory.slots().filter(|(index, _)| !(self.whole && index.is_instance()));
        let facts = slots.filter_map(|(_, slot)| slot.facts.as_ref());
        let suits = |it: &&Facts| selectors.suit(it.name.as_deref().unwrap_or(""), it.memory_total);
        facts.filter(suits).map(|facts| facts.uuid.clone()).collect()
    }
}
