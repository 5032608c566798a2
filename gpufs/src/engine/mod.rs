//! The engine runs the ledger under one lock, and carries out its effects. It has no rules of its own.
//!
//! Whoever holds the lock does no more than compute and touch files in memory. Anything that can
//! stall is done before taking it, on the asking user's own thread. Each of the public modules here
//! does that for one kind of caller, and then gives the ledger its command.

pub mod accounting;
pub mod admin;
pub mod bookings;
pub mod containers;
mod diagnostics;
mod effects;
pub mod enforcement;
pub mod events;
mod forecast;
pub mod host_use;
pub mod jobs;
pub mod keeper;
pub mod logins;
pub mod memory_limits;
mod pending;
mod presence;
mod remains;
mod reports;
pub mod requests;
pub mod slurm;
mod stale_locks;
mod start;
pub mod steering;
mod stopper;
mod survey;
#[cfg(test)]
mod tests;
mod transaction;
pub mod upkeep;
pub mod users;
pub mod waiters;

use std::time::Duration;

use common::status::{DriverState, Status};
pub use diagnostics::Diagnostics;
use ledger::{Asker, DaemonStatus, Forecast, Ledger, Refusal, Tick, View};
use nix::sys::eventfd::EventFd;
use parking_lot::{Condvar, Mutex};
pub use start::{Launch, StartError, start};
use transaction::{Core, Transaction};

use crate::accounts::Accounts;
use crate::config::Config;
use crate::driver::Link;
use crate::enforce::Filter;
use crate::host::job_cgroups::JobCgroups;
use crate::host::names::Names;
use crate::host::{self, clock};
use crate::notify::Notifier;
use crate::store::EventFile;
use crate::throttle::Throttle;

/// A caller waits this long to learn a user's name, so that what follows can show it.
pub const NAME_TIMEOUT: Duration = Duration::from_millis(200);

/// There is one engine, and it lasts as long as the process.
pub struct Engine {
    core: Mutex<Core>,
    /// This is notified after every change to the ledger.
    changed: Condvar,
    /// This is rung when [`Engine::tick`] is due sooner than it last said.
    pub alarm: EventFd,
    pub launch: Launch,
    pub names: Names,
    pub throttle: Throttle,
    pub diagnostics: Diagnostics,
    pub accounts: Accounts,
    pub driver: Link,
    notifier: Notifier,
    jobs: jobs::Jobs,
    job_cgroups: JobCgroups,
    meter: host_use::Meter,
    latest_forecast: Mutex<forecast::Latest>,
    latest_probe: Mutex<forecast::Latest>,
    /// These three wait for the disk and the kernel. Their locks are taken before the core's, never under it.
    data_files: Mutex<keeper::Kept>,
    event_file: Mutex<EventFile>,
    filter: Mutex<Filter>,
}

impl Engine {
    pub fn read<T>(&self, look: impl FnOnce(View<'_>) -> T) -> T {
        look(self.view(&self.core.lock().ledger))
    }

    pub fn config<T>(&self, look: impl FnOnce(&Config) -> T) -> T {
        look(&self.core.lock().config)
    }

    /// Gives the ledger a command, carries out its effects, and serves whoever can then be served.
    pub fn update<T>(&'static self, command: impl FnOnce(&mut Ledger) -> T) -> T {
        Transaction::run(self, |core| command(&mut core.ledger))
    }

    pub fn status(&self) -> Status {
        let (warnings, counters) = (self.diagnostics.warnings(), self.diagnostics.counters());
        let (submitted, host_readings) = (self.jobs.totals(), self.meter.readings());
        let own = DaemonStatus { host: host::name(), warnings, counters, submitted, host_readings };
        self.read_ahead(|view| view.status(own))
    }

    /// Returns the refusal's sentence, and counts the refusal in the metrics. This takes the lock, and
    /// may wait a moment for the name of a user whom the sentence mentions.
    pub fn explain(&self, refusal: &Refusal, asker: Asker) -> String {
        if let Refusal::Advised { refusal, advice } = refusal {
            return format!("{} {advice}", self.explain(refusal, asker));
        }
        self.diagnostics.count_refusal(refusal.fault());
        let deadline = clock::now() + NAME_TIMEOUT;
        let name = |uid| {
            self.names.prepare(uid, deadline);
            self.names.user(uid)
        };
        let sentence = refusal.sentence(&name, asker);
        match refusal {
            Refusal::TooFew { .. } => {
                format!("{sentence} The boards: {}.", self.read(|view| view.holders()))
            }
            _ => sentence,
        }
    }

    /// Does what has come due, and returns how long it may be until the next call.
    pub fn tick(&'static self) -> Option<Duration> {
        let mut transaction = Transaction::begin(self, None);
        transaction.finish();
        transaction.set_timer().map(|due| due.since(clock::now()))
    }

    /// Returns a descriptor that is readable while a holder's exit waits for [`Engine::tick`].
    pub fn exits(&self) -> std::io::Result<std::os::fd::OwnedFd> {
        self.core.lock().watcher.ready_fd()
    }

    /// Waits until each board has been heard from, or the driver has failed.
    pub fn await_boards(&'static self, deadline: Tick) {
        // A cold start of many boards is silent for long enough to be called hung.
        Transaction::begin(self, None).wait_while(deadline, |ledger| {
            ledger.is_starting(clock::now()) || ledger.driver_state() == DriverState::Hung
        });
    }

    /// Leaves the stored state as short as it can be, so that it says plainly whether anything is held.
    pub fn stop(&'static self) {
        Transaction::run(self, |core| core.state_file.compact_next());
        self.accounts.flush();
        keeper::save_all(self);
        events::save(self);
        jobs::save_runs(self);
        remains::sweep(self);
    }

    fn view<'a>(&'a self, ledger: &'a Ledger) -> View<'a> {
        let (names, simulated) = (&self.names, self.launch.simulated);
        View { ledger, names, clock: clock::read(), simulated, forecast: Forecast::NONE }
    }
}
