//! Taking and releasing holds.

use std::time::Duration;

use super::{Core, Daemon};
use crate::clock::Tick;
use crate::ledger::{Ask, Grant, Releaser, Uuid, Want};
use crate::process::caller::Caller;
use crate::process::watch::Pinned;
use crate::refusal::Refusal;

/// A board also settles by time alone, which nobody announces.
const RECHECK: Duration = Duration::from_millis(100);

impl Daemon {
    /// Gets the boards, stored, or none. Waits until `deadline` for any that are changing hands.
    pub fn acquire(&'static self, mut ask: Ask, deadline: Tick) -> Result<Vec<Uuid>, Refusal> {
        let pinned = ask.hold.term.process().map(Pinned::open).transpose()?;
        let mut core = self.core.lock();
        loop {
            let now = self.catch_up(&mut core);
            ask.hold.since = now;
            let machine = &core.machine;
            let decision = machine.ledger.decide(&ask, now);
            let starting = machine.is_starting(now) && !matches!(ask.want, Want::Board(_));
            if (decision.provisional || starting) && now < deadline {
                self.wait(&mut core, deadline.min(now + RECHECK));
                continue;
            }
            let boards = machine.inventory.slots().count() as u32;
            return match (decision.answer, machine.driver_fault(), ask.want) {
                (Ok(grant), ..) => self.grant(&mut core, &grant, pinned, now),
                (Err(_), Some(why), _) => Err(Refusal::NoDriver(why)),
                (Err(_), _, Want::Any(wanted)) if wanted > boards => {
                    Err(Refusal::MoreThanExist { wanted, boards })
                }
                (Err(refusal), ..) => Err(refusal),
            };
        }
    }

    /// The ledger that has the new hold replaces the old one only once it is stored.
    fn grant(
        &'static self,
        core: &mut Core,
        grant: &Grant,
        pinned: Option<Pinned>,
        now: Tick,
    ) -> Result<Vec<Uuid>, Refusal> {
        let mut next = core.machine.ledger.clone();
        next.commit(grant, now);
        // Should storing fail, the process stays watched for nothing until it exits.
        if let Some(pinned) = pinned {
            core.watcher
                .add(pinned)
                .map_err(|error| Refusal::trouble("watch the process", error))?;
        }
        let saved = self.store.save_state(&core.machine.state_with(&next));
        self.note_storage(core, &saved);
        core.unsaved = saved.is_err();
        saved.map_err(|error| Refusal::trouble("store the hold", error))?;
        core.machine.ledger = next;
        self.settle(core);
        self.changed.notify_all();
        Ok(grant.boards().to_vec())
    }

    /// Root ends anyone's holds. Through sudo, the invoking user's own come first.
    pub fn release(&'static self, uuid: &str, caller: &Caller) -> Result<(), Refusal> {
        let by = Releaser { uid: caller.user, process: caller.process, terminal: caller.terminal };
        self.update(|core, now| match core.machine.ledger.release(uuid, by, now) {
            Err(_) if caller.uid == 0 => {
                core.machine.ledger.force(uuid, now);
                Ok(())
            }
            outcome => outcome,
        })
    }
}
