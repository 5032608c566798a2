//! What administrators do: force a release, change a setting, block a board, pause, reload.

use std::sync::mpsc;
use std::time::Duration;

use common::protocol::{DRIVER_CHANGE, Fault, Setup};
use common::status::{DriverState, State};
use common::{Index, Uid};

use super::{Core, Daemon, NAME};
use crate::clock::{Calendar, Tick};
use crate::config::Config;
use crate::driver::wire::{Change, Order, Rejection, SetRequest};
use crate::events::Event;
use crate::machine::PAUSED;
use crate::names::Membership;
use crate::process::caller::Caller;
use crate::refusal::Refusal;
use crate::store::Block;

const GROUP_PATIENCE: Duration = Duration::from_secs(2);
const DRIVER_PATIENCE: Duration = Duration::from_secs(5);

/// Proof that the caller is an administrator. It holds the user to name in events.
pub struct Admin(Uid);

impl Daemon {
    /// Root, the user whose daemon this is, and whoever the user database has in `admin_group` now.
    pub fn admin(&self, caller: &Caller) -> Result<Admin, Refusal> {
        if caller.uid == 0 || caller.uid == nix::unistd::geteuid().as_raw() {
            return Ok(Admin(caller.user));
        }
        let group = self.read(|view| view.machine.config.admin_group.clone());
        let deadline = Tick::now() + GROUP_PATIENCE;
        match self.names.membership(caller.uid, std::slice::from_ref(&group), deadline) {
            Some(Membership::Member(true)) => Ok(Admin(caller.user)),
            Some(_) => Err(Refusal::NotAdmin { group }),
            None => Err(Refusal::LookupStalled),
        }
    }

    /// Takes a board from its owner, or frees one that is busy with no process. Says whether it did.
    pub fn force(&'static self, by: &Admin, uuid: &str) -> bool {
        self.names.prepare(by.0, Tick::now() + NAME);
        self.update(|core, now| self.force_for(core, by.0, uuid, now))
    }

    pub(super) fn force_for(
        &'static self,
        core: &mut Core,
        by: Uid,
        uuid: &str,
        now: Tick,
    ) -> bool {
        let Some(board) = core.machine.ledger.board(uuid) else { return false };
        let (index, owner) = (board.index, board.owner());
        if owner.is_some() {
            core.machine.ledger.force(uuid, now);
        } else if core.machine.waive(uuid, now) {
            core.unsaved.all = true;
        } else {
            return false;
        }
        let event = Event::Forced { by: self.names.user(by), by_uid: by };
        self.announce(&mut core.machine, event, Some(uuid), owner);
        if let Some(owner) = owner.filter(|owner| *owner != by) {
            self.tell_forced(core, (owner, index), by);
        }
        true
    }

    pub fn set(
        &'static self,
        by: Admin,
        board: Index,
        uuid: &str,
        change: Change,
        arrived: Tick,
    ) -> Result<(), Refusal> {
        if board.is_instance() {
            let why = format!(
                "an instance has no settings of its own; set them on GPU {}",
                board.whole()
            );
            return Err(Refusal::Setting { board, fault: Fault::Unsupported, why });
        }
        let (sender, outcome) = mpsc::channel();
        let deadline = arrived + DRIVER_PATIENCE;
        let id = self.update(|core, _| {
            let entry = core.machine.ledger.board(uuid).filter(|b| b.state() != State::Lost);
            let index = entry.ok_or(Refusal::Lost { board })?.index.board;
            core.next_request += 1;
            let id = core.next_request;
            core.settings_asked.insert(id, (by.0, sender));
            let request = SetRequest { id, uuid: uuid.into(), change, deadline };
            self.link.send(&Order::Set { index, request });
            Ok(id)
        })?;
        let outcome = outcome.recv_timeout(deadline.since(Tick::now()));
        self.core.lock().settings_asked.remove(&id);
        let rejected = |Rejection { fault, why }| Refusal::Setting { board, fault, why };
        outcome.map_err(|_| Refusal::Unanswered { board })?.map_err(rejected)
    }

    pub fn block(
        &'static self,
        by: Admin,
        board: Index,
        uuid: &str,
        on: bool,
    ) -> Result<(), Refusal> {
        let _in_order = self.blocking.lock();
        let (mut blocked, excluded) =
            self.read(|view| (view.machine.blocked.clone(), view.machine.is_excluded(board, uuid)));
        if excluded && !on {
            return Err(Refusal::Excluded { board });
        }
        if on != blocked.contains_key(uuid) {
            let block = Block { uid: by.0, time: Calendar::now().show(Tick::now()) };
            let _ =
                if on { blocked.insert(uuid.into(), Some(block)) } else { blocked.remove(uuid) };
            self.names.prepare(by.0, Tick::now() + NAME);
            self.store
                .save_blocked(&blocked)
                .map_err(|e| Refusal::trouble("store the block", e))?;
            self.update(|core, _| {
                core.machine.blocked = blocked;
                core.machine.apply_blocks();
                let event = Event::Set { file: "blocked", value: u8::from(on).to_string() };
                self.announce(&mut core.machine, event, Some(uuid), Some(by.0));
                if on {
                    self.tell_blocked(core, board, by.0);
                }
            });
        }
        Ok(())
    }

    /// Returns once no process of ours has the driver open, as a reset or an unload needs.
    pub fn pause(&'static self, by: Admin) -> Result<(), Refusal> {
        self.update(|core, _| {
            self.set_driver(core, DriverState::Paused, Some(PAUSED.into()), Some(by.0));
            core.machine.lose_all();
            core.unsaved.all = true;
            self.link.set_paused(true);
        });
        self.link.await_release(DRIVER_CHANGE).then_some(()).ok_or(Refusal::DriverStuck)
    }

    /// Returns once each board has answered, and so has its settings again.
    pub fn resume(&'static self, by: Admin) -> Result<(), Refusal> {
        self.update(|core, _| {
            if core.machine.is_paused() {
                self.set_driver(core, DriverState::Starting, None, Some(by.0));
                core.unsaved.all = true;
                self.link.set_paused(false);
            }
        });
        self.await_boards(Tick::now() + DRIVER_CHANGE);
        self.update(|core, _| self.tell_losses(core, None));
        self.read(|view| view.machine.driver_fault())
            .map_or(Ok(()), |why| Err(Refusal::NoDriver(why)))
    }

    /// Reads the configuration file: call it on the asking user's lane.
    pub fn setup(&self) -> Setup {
        let on_disk = Config::load(self.launch.config.as_deref());
        Setup {
            release: env!("CARGO_PKG_VERSION").into(),
            mount: self.launch.mount.clone(),
            no_mount: self.launch.no_mount,
            config: self.launch.config.clone(),
            driver_options: self.launch.driver_options.clone(),
            config_is_loaded: self.read(|view| on_disk.as_ref() == Ok(&view.machine.config)),
        }
    }

    /// A file that cannot be read leaves the old settings, and a warning until one can.
    pub fn reload(&'static self) {
        let config = Config::load(self.launch.config.as_deref());
        let loaded = config.is_ok();
        self.update(|core, _| {
            let machine = &mut core.machine;
            machine.warn("config", None);
            match config {
                Err(why) => machine.warn("config", Some(format!("the old settings stay: {why}"))),
                Ok(config) => {
                    self.names.prepare_groups(&config);
                    machine.reconfigure(config);
                    machine.warn("notify", None);
                    // `ignore_processes` is applied to samples as they come.
                    machine.inventory.slots().for_each(|(index, _)| {
                        self.link.send(&Order::Sample { index: index.board })
                    });
                }
            }
        });
        self.link.hurry();
        self.enforce();
        if loaded {
            self.update(|core, _| self.announce(&mut core.machine, Event::Reloaded, None, None));
        }
    }
}
