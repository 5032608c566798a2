//! What administrators do: force a release, change a setting, block a board, pause and reload.

use std::sync::mpsc;
use std::time::Duration;

use common::protocol::{DRIVER_CHANGE, Setup};
use common::{Index, Uid};
use ledger::{Event, Refusal, Tick};

use super::diagnostics::Subject;
use super::transaction::Transaction;
use super::{Engine, NAME_TIMEOUT, enforcement};
use crate::config::Config;
use crate::driver::wire::{Change, Order, Rejection, SetRequest};
use crate::host::caller::Caller;
use crate::host::clock;
use crate::host::names::Membership;

const GROUP_TIMEOUT: Duration = Duration::from_secs(2);
const SETTING_TIMEOUT: Duration = Duration::from_secs(5);

/// This is proof that the caller is an administrator.
pub struct Admin(Uid);

impl Admin {
    /// Returns the user to name in events and notices.
    pub fn user(&self) -> Uid {
        self.0
    }
}

/// Administrators are root, the user whose daemon this is, and whoever is in `admin_group` now.
pub fn check(engine: &Engine, caller: &Caller) -> Result<Admin, Refusal> {
    if caller.uid != 0 && caller.uid != nix::unistd::geteuid().as_raw() {
        let group = engine.config(|config| config.admin_group.clone());
        let deadline = clock::now() + GROUP_TIMEOUT;
        match engine.names.membership(caller.uid, std::slice::from_ref(&group), deadline) {
            Some(Membership::Member(true)) => {}
            Some(_) => return Err(Refusal::NotAdmin { group }),
            None => return Err(Refusal::LookupStalled),
        }
    }
    engine.names.prepare(caller.user, clock::now() + NAME_TIMEOUT);
    Ok(Admin(caller.user))
}

pub fn force(engine: &'static Engine, by: Admin, uuid: &str) {
    engine.update(|ledger| ledger.force(uuid, by.0));
}

pub fn set(
    engine: &'static Engine,
    by: Admin,
    (board, uuid): (Index, &str),
    change: Change,
    arrived: Tick,
) -> Result<(), Refusal> {
    let (sender, outcome) = mpsc::channel();
    let deadline = arrived + SETTING_TIMEOUT;
    let id = Transaction::run(engine, |core| {
        let index = core.ledger.number_for_setting((board, uuid))?;
        let pending = &mut core.pending.settings;
        pending.last_id += 1;
        pending.by_id.insert(pending.last_id, (by.0, sender));
        let request = SetRequest { id: pending.last_id, uuid: uuid.into(), change, deadline };
        engine.driver.send(&Order::Set { index, request });
        Ok::<_, Refusal>(pending.last_id)
    })?;
    let outcome = outcome.recv_timeout(deadline.since(clock::now()));
    engine.core.lock().pending.settings.by_id.remove(&id);
    let rejected = |Rejection { fault, why }| Refusal::Setting { board, fault, why };
    outcome.map_err(|_| Refusal::Unanswered { board })?.map_err(rejected)
}

pub fn block(
    engine: &'static Engine,
    by: Admin,
    board: (Index, &str),
    on: bool,
) -> Result<(), Refusal> {
    let kept = engine.data_files.lock();
    if let Some(blocks) = engine.update(|ledger| ledger.propose_block(board, on, by.0))? {
        kept.files
            .save_blocks(&blocks)
            .map_err(|error| Refusal::trouble("store the block", error))?;
        engine.update(|ledger| ledger.block(blocks, board.1, by.0));
    }
    Ok(())
}

/// Returns once no process of ours has the driver open, as a reset or an unload needs.
pub fn pause(engine: &'static Engine, by: Admin) -> Result<(), Refusal> {
    engine.update(|ledger| ledger.pause(by.0));
    engine.driver.await_release(DRIVER_CHANGE).then_some(()).ok_or(Refusal::DriverStuck)
}

/// Returns once each board has answered, and so has its settings again.
pub fn resume(engine: &'static Engine, by: Admin) -> Result<(), Refusal> {
    engine.update(|ledger| ledger.resume(by.0));
    engine.await_boards(clock::now() + DRIVER_CHANGE);
    engine.update(|ledger| {
        ledger.tell_of_lost_boards();
        ledger.driver_fault().map_or(Ok(()), |why| Err(Refusal::NoDriver(why)))
    })
}

/// This reads the configuration file, so call it on the asking user's lane.
pub fn setup(engine: &Engine) -> Setup {
    let launch = &engine.launch;
    let on_disk = Config::load(launch.config.as_deref()).ok();
    Setup {
        release: env!("CARGO_PKG_VERSION").into(),
        mount: launch.mount.clone(),
        no_mount: launch.no_mount,
        config: launch.config.clone(),
        driver_options: launch.driver_options.clone(),
        config_is_loaded: engine.config(|loaded| on_disk.as_ref() == Some(loaded)),
    }
}

/// A file that cannot be read leaves the old settings, and a warning until one can.
pub fn reload(engine: &'static Engine) {
    let config = Config::load(engine.launch.config.as_deref());
    // The warning is logged at each try, even if it is the same.
    engine.diagnostics.warn(Subject::Config, None);
    let warning = config.as_ref().err().map(|why| format!("the old settings stay: {why}"));
    engine.diagnostics.warn(Subject::Config, warning);
    let is_loaded = config.is_ok();
    if let Ok(config) = config {
        engine.names.prepare_groups(config.groups());
        engine.diagnostics.warn(Subject::Notify, None);
        Transaction::run(engine, |core| {
            core.ledger.reconfigure(config.policy());
            core.script_locks.publishing = config.legacy.publish_locks;
            core.config = config;
        });
    }
    engine.driver.retry_now();
    enforcement::enforce(engine);
    if is_loaded {
        engine.update(|ledger| ledger.announce(Event::Reloaded));
    }
}
