//! Taking and releasing holds.

use std::collections::BTreeSet;
use std::time::Duration;

use common::protocol::{Unlock, Which};
use common::{Index, Uid};

use super::{Core, Daemon};
use crate::clock::Tick;
use crate::config::{Config, LimitRules};
use crate::ledger::{Ask, Decision, Grant, Releaser, Scope, Uuid, Want};
use crate::machine::Machine;
use crate::process::caller::Caller;
use crate::process::watch::Pinned;
use crate::refusal::Refusal;
use crate::select;

/// How long a caller waits for a board that is changing hands.
pub const HAND_OVER: Duration = Duration::from_secs(2);
/// How long it waits to learn a new owner's name, so that `owner` has it straight after.
pub const NAME: Duration = Duration::from_millis(200);
/// A board also settles by time alone, which nobody announces.
const RECHECK: Duration = Duration::from_millis(100);

impl Daemon {
    /// Gets the boards, stored, or none. Waits until `deadline` for any that are changing hands.
    pub fn acquire(&'static self, mut ask: Ask, deadline: Tick) -> Result<Vec<Uuid>, Refusal> {
        let mut pinned = ask.hold.term.process().map(Pinned::open).transpose()?;
        self.learn_limits(ask.uid, deadline);
        let mut core = self.core.lock();
        loop {
            let now = self.prepare_to_decide(&mut core, ask.uid);
            ask.hold.since = now;
            let decision = core.decide(&ask, now);
            let starting = core.machine.is_starting(now) && !matches!(ask.want, Want::Board(_));
            if (decision.provisional || starting) && now < deadline {
                self.wait(&mut core, deadline.min(now + RECHECK));
                continue;
            }
            if decision.answer.is_err()
                && now < deadline
                && core.machine.ledger.reclaim_for(&ask, now)
            {
                self.settle(&mut core);
                self.wait(&mut core, deadline.min(now + RECHECK));
                continue;
            }
            let machine = &core.machine;
            let boards = machine.inventory.slots().count() as u32;
            return match (decision.answer, machine.driver_fault(), &ask.want) {
                (Ok(grant), ..) => {
                    core.watch(pinned.take())?;
                    let Some(boards) = self.grant(&mut core, &grant, now)? else { continue };
                    Ok(boards)
                }
                (Err(_), Some(why), _) => Err(Refusal::NoDriver(why)),
                (Err(_), _, Want::Any(job)) if job.count > boards => {
                    Err(Refusal::MoreThanExist { wanted: job.count, boards })
                }
                (Err(refusal), ..) => Err(refusal),
            };
        }
    }

    /// Waits for the user database, if limits go by who is asking. Call it before taking the lock.
    pub(super) fn learn_limits(&self, uid: Uid, deadline: Tick) {
        let groups = |rules: &LimitRules| {
            rules.are_personal().then(|| rules.group.keys().cloned().collect())
        };
        if let Some(groups) = self.read(|view| groups(&view.machine.config.limits)) {
            self.names.prepare_identity(uid, groups, deadline);
        }
    }

    /// Tells the ledger the limits of all whom it is about to deal with.
    pub(super) fn update_limits(&self, core: &mut Core, asker: Option<Uid>) {
        let Machine { config: Config { limits: rules, .. }, ledger, .. } = &mut core.machine;
        if rules.are_personal() {
            let users: BTreeSet<Uid> = ledger.users().chain(asker).collect();
            let identity = |uid| self.names.identity(uid, rules.group.keys().cloned().collect());
            ledger.set_limits(
                users
                    .into_iter()
                    .filter_map(|uid| Some((uid, rules.of(uid, &identity(uid)?))))
                    .collect(),
            );
        }
    }

    /// Waiters come first.
    pub(super) fn prepare_to_decide(&'static self, core: &mut Core, asker: Uid) -> Tick {
        self.catch_up(core, Some(asker));
        self.serve_queue(core);
        Tick::now()
    }

    /// Stores it, and only then commits it. `None` if an old script has just locked or freed one of
    /// the boards, and it must be decided again.
    pub(super) fn grant(
        &'static self,
        core: &mut Core,
        grant: &Grant,
        now: Tick,
    ) -> Result<Option<Vec<Uuid>>, Refusal> {
        if !core.script_locks.claim(&mut core.machine, grant) {
            return Ok(None);
        }
        self.save_grant(core, grant, now)?;
        core.machine.ledger.commit(grant, now);
        self.settle(core);
        self.changed.notify_all();
        Ok(Some(grant.boards().to_vec()))
    }

    /// Says whether anything was released. Root's `0` ends anyone's holds, but through sudo the
    /// invoking user's own come first.
    pub fn release(
        &'static self,
        uuid: &str,
        caller: &Caller,
        scope: Scope,
    ) -> Result<bool, Refusal> {
        if caller.uid == 0 {
            self.names.prepare(caller.user, Tick::now() + NAME);
        }
        let by = Releaser { uid: caller.user, process: caller.process, terminal: caller.terminal };
        self.update(|core, now| match core.machine.ledger.release(uuid, by, scope, now) {
            Err(_) if caller.uid == 0 && scope == Scope::Written => {
                Ok(self.force_for(core, caller.user, uuid, now))
            }
            outcome => outcome,
        })
    }

    /// `gpulock unlock`. Returns the indexes of the boards on which holds were ended.
    pub fn unlock(&'static self, caller: &Caller, unlock: &Unlock) -> Result<Vec<Index>, Refusal> {
        let boards: Vec<(Index, Uuid, Option<Uid>)> = self.read(|view| {
            let ledger = &view.machine.ledger;
            let own = ledger.boards().filter(|(_, board)| board.owner() == Some(caller.user));
            let uuids = match unlock.boards.is_empty() {
                true => own.map(|(uuid, _)| uuid.clone()).collect(),
                false => select::boards(view, &unlock.boards)?,
            };
            let entry =
                |uuid: Uuid| ledger.board(&uuid).map(|board| (board.index, uuid, board.owner()));
            Ok(uuids.into_iter().filter_map(entry).collect())
        })?;
        let scopes: &[Scope] = match unlock.which {
            Which::Force => {
                let admin = self.admin(caller)?;
                let forced = boards.iter().filter(|(_, uuid, _)| self.force(&admin, uuid));
                return Ok(forced.map(|(index, ..)| *index).collect());
            }
            Which::Login => return Ok(Vec::from_iter(self.give_up_login(caller))),
            Which::Process(pid) => &[Scope::Process(pid)],
            Which::Scripts => &[Scope::Scripts],
            // A login's board is let go only by name.
            Which::Mine if unlock.boards.is_empty() => &[Scope::Terminal, Scope::Locks],
            Which::Mine => &[Scope::Written],
        };
        // A list with someone else's board in it releases nothing.
        let foreign = |&(board, _, owner): &(Index, Uuid, Option<Uid>)| {
            Some(Refusal::NotOwner { board, owner: owner.filter(|uid| *uid != caller.user)? })
        };
        if let Some(refusal) = boards.iter().find_map(foreign).filter(|_| caller.uid != 0) {
            return Err(refusal);
        }
        let mut released = Vec::new();
        for scope in scopes {
            for (index, uuid, _) in &boards {
                released.extend(self.release(uuid, caller, *scope)?.then_some(*index));
            }
            if !released.is_empty() {
                break;
            }
        }
        released.sort_unstable();
        Ok(released)
    }
}

impl Core {
    /// The old scripts' locks are looked at only now and then, and one may have gone since.
    pub(super) fn decide(&mut self, ask: &Ask, now: Tick) -> Decision {
        let decision = self.machine.ledger.decide(ask, now);
        if decision.answer.is_ok()
            || self.machine.ledger.boards().all(|(_, board)| board.script_lock.is_none())
        {
            return decision;
        }
        self.script_locks.sync(&mut self.machine, true);
        self.machine.ledger.decide(ask, now)
    }
    /// Should its request then fail, a process stays watched for nothing until it exits.
    pub(super) fn watch(
        &mut self,
        processes: impl IntoIterator<Item = Pinned>,
    ) -> Result<(), Refusal> {
        let added = processes.into_iter().try_for_each(|process| self.watcher.add(process));
        added.map_err(|error| Refusal::trouble("watch the process", error))
    }
}
