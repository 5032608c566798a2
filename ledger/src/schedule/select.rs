//! From a command's selectors to the boards that would do.

use std::collections::BTreeMap;

use common::Index;
use common::protocol::{Lock, Until};
use common::text::{escape, shorten};

use crate::ledger::Ledger;
use crate::model::*;
use crate::refusal::{MigRule, Refusal};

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
        let has_job =
            |board: &Board| board.oldest_hold(common::status::HoldKind::Process).is_some();
        self.boards.values().any(has_job)
    }

    /// Makes a request of a command. `ancestors` are the pids above the process that has sent it.
    pub fn interpret(
        &self,
        lock: &Lock,
        hold: HoldRequest,
        client: ProcessId,
        ancestors: &[u32],
    ) -> Result<Waiter, Refusal> {
        let holder = hold.term.process();
        // Naming a board that is already held for the same process is only a repeat.
        let encloses = |job: &ProcessId| match holder == Some(*job) {
            true => lock.selectors.boards.is_empty(),
            false => ancestors.contains(&job.pid),
        };
        let others = self.holds().filter(|held| lock.wait && held.token != Some(lock.token));
        let (inside, enclosing): (Vec<&Uuid>, Vec<ProcessId>) =
            others.filter_map(|held| Some((&held.board, held.job().filter(encloses)?))).unzip();

        let command = shorten(&escape(&lock.command), MAX_COMMAND);
        let hold = HoldRequest { token: Some(lock.token), script: lock.script, ..hold };
        let hold = match lock.until {
            // An `unlock` in the terminal must not take the board from under a job that it started.
            // The job's process is still `gpulock`, which has yet to become the command.
            Until::Job => {
                HoldRequest { terminal: None, mark: lock.mark, ..hold }.for_program(&command)
            }
            _ => hold,
        };
        let id = RequestId { user: hold.user, token: lock.token };
        Ok(Waiter { id, client, boards: self.select(lock, &inside)?, hold, command, enclosing })
    }

    /// Refuses a request that no wait could meet. A lost or blocked board may come back. A board that
    /// is held for a job which the caller runs `inside` of will not, for as long as the caller waits.
    fn select(&self, lock: &Lock, inside: &[&Uuid]) -> Result<BoardRequest, Refusal> {
        let Lock { selectors, script, .. } = lock;
        let listed = self.find_boards(&selectors.boards)?;
        let count = selectors.count.unwrap_or(listed.len().max(1) as u32);
        if count == 0 {
            return Err(Refusal::CountOfZero);
        }
        let has_instances = self.inventory.slots().any(|(index, _)| index.is_instance());
        let mig_rule = match () {
            // The old calls give their caller a number for CUDA, which an instance does not have.
            _ if *script && lock.until != Until::Job => Some(MigRule::NotForScripts),
            _ if count > 1 && listed.is_empty() => Some(MigRule::OneAtATime),
            _ => None,
        };
        let mig_rule = mig_rule.filter(|_| has_instances);
        let fits = |board: &&Board| {
            let suits =
                |it: &Facts| selectors.suit(it.name.as_deref().unwrap_or(""), it.memory_total);
            (listed.is_empty() || listed.contains(&board.uuid))
                && !(mig_rule.is_some() && board.index.is_instance())
                && self.inventory.facts(board.index).is_some_and(suits)
        };
        let fitting: Vec<&Board> = self.boards.values().filter(fits).collect();
        let can_be_given = |board: &&&Board| {
            !board.usage().is_some_and(|it| it.mig)
                && !self.policy.excludes(board.index, &board.uuid)
        };
        let possible = fitting.iter().filter(can_be_given).count();
        let choosy =
            !listed.is_empty() || selectors.model.is_some() || selectors.min_memory.is_some();
        if possible < count as usize {
            let never = Refusal::NeverEnough { wanted: count, possible, choosy, mig_rule };
            return Err(self.unless_no_driver(never));
        }
        let held =
            fitting.iter().filter(can_be_given).filter(|it| inside.contains(&&it.uuid)).count();
        if possible - held < count as usize && !selectors.least_used {
            return Err(Refusal::HeldByEnclosingJob { wanted: count, possible, held });
        }
        let among = (choosy || mig_rule == Some(MigRule::NotForScripts))
            .then(|| fitting.iter().map(|board| board.uuid.clone()).collect());
        let named = listed.len() == count as usize;
        Ok(BoardRequest { count, among, named, least_used: selectors.least_used, script: *script })
    }

    /// Without a driver, that is the real reason for any board's absence.
    fn unless_no_driver(&self, refusal: Refusal) -> Refusal {
        self.driver_fault().map_or(refusal, Refusal::NoDriver)
    }
}
