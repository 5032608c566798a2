//! The daemon's core: the [`Machine`] under its lock, and the carrying out of the ledger's actions.
//!
//! Whoever holds the lock does no more than compute and touch files in memory. Anything that can
//! stall is done before taking it, on the requesting user's own lane.

mod account;
mod actions;
mod admin;
mod enforce;
mod holds;
mod login;
mod prefs;
mod queue;
mod reports;
mod save;
mod survey;
mod tell;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::mpsc::{Sender, SyncSender};
use std::time::Duration;

use common::Uid;
use common::status::{Counters, DriverState};
pub use holds::{HAND_OVER, NAME};
pub use login::Peer;
use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::accounts::Accounts;
use crate::budget::Budgets;
use crate::clock::{Calendar, Tick};
use crate::config::Config;
use crate::driver::Link;
use crate::driver::wire::Rejection;
use crate::events::{Event, Record};
use crate::filter::{Access, Filter, Jobs};
use crate::greeting;
use crate::lanes::Lanes;
use crate::ledger::{ProcessId, What};
use crate::machine::Machine;
use crate::names::Names;
use crate::notices::Post;
use crate::process::watch::{Pinned, Watcher};
use crate::refusal::Refusal;
use crate::script_locks::ScriptLocks;
use crate::shell::Stamps;
use crate::store::Store;
use crate::view::View;

/// How often a state that could not be stored is tried again.
const STORE_RETRY: Duration = Duration::from_secs(1);

/// There is one, and it lasts as long as the process.
pub struct Daemon {
    core: Mutex<Core>,
    /// Notified after every change to the core.
    changed: Condvar,
    pub names: Names,
    pub lanes: Lanes,
    pub budgets: Budgets,
    pub accounts: Accounts,
    counters: Mutex<Counters>,
    pub link: Link,
    /// Rung when [`Daemon::tick`] is due sooner than it last said.
    pub alarm: EventFd,
    store: Store,
    /// Keeps writes to the data directory in order, without the core's lock.
    blocking: Mutex<()>,
    launch: Launch,
    /// Taken before the core's lock, never under it.
    filter: Mutex<Filter>,
    jobs: Jobs,
    post: Post,
}

/// What the command line has fixed for the daemon's life.
pub struct Launch {
    pub config: Option<PathBuf>,
    pub mount: PathBuf,
    pub no_mount: bool,
    pub runtime_dir: PathBuf,
    pub data_dir: PathBuf,
    pub simulated: bool,
    pub driver_options: Vec<String>,
}

struct Core {
    machine: Machine,
    watcher: Watcher,
    unsaved: save::Unsaved,
    /// By owner: pokes the thread that follows what their ended holds left running.
    surveyors: HashMap<Uid, SyncSender<()>>,
    /// By request: the administrator, and where their write waits.
    settings_asked: HashMap<u64, (Uid, Sender<Result<(), Rejection>>)>,
    next_request: u64,
    /// By uid and token: the waiters that are connected.
    clients: HashMap<(Uid, u64), queue::Parked>,
    script_locks: ScriptLocks,
    stamps: Stamps,
    /// From the first time that `deny` mode is asked for.
    access: Option<Access>,
    told: tell::Told,
    /// Those who wait, and have been told of a turn since they began to.
    turns_told: HashSet<Uid>,
}

impl Daemon {
    /// Takes up what an earlier daemon stored. Holds whose process has gone meanwhile end now.
    pub fn start(config: Config, store: Store, launch: Launch) -> Result<&'static Daemon, String> {
        let now = Tick::now();
        let mut machine = Machine::restore(config, store.load()?, now);
        let mut watcher = Watcher::new().map_err(|error| format!("epoll: {error}"))?;
        let names = Names::default();
        let owners: Vec<Uid> = machine.ledger.boards().filter_map(|(_, b)| b.owner()).collect();
        owners.iter().for_each(|uid| names.prepare(*uid, now + Duration::from_millis(200)));
        names.prepare_groups(&machine.config);

        let mut gone = Vec::new();
        for process in machine.ledger.processes().collect::<BTreeSet<_>>() {
            match Pinned::open(process) {
                Ok(pinned) => watcher.add(pinned).map_err(|error| format!("epoll: {error}"))?,
                Err(Refusal::NoSuchProcess { .. }) => gone.push(process),
                Err(other) => return Err(other.sentence(&|uid| uid.to_string())),
            }
        }

        machine.ledger.exited(&gone, now);

        let core = Core {
            machine,
            watcher,
            unsaved: Default::default(),
            surveyors: HashMap::new(),
            settings_asked: HashMap::new(),
            next_request: 0,
            clients: HashMap::new(),
            access: None,
            told: Default::default(),
            turns_told: HashSet::new(),
            script_locks: ScriptLocks::new(&launch.mount),
            stamps: Stamps::open(&launch.runtime_dir, now)
                .map_err(|error| format!("stamps: {error}"))?,
        };
        let daemon = &*Box::leak(Box::new(Daemon {
            core: Mutex::new(core),
            changed: Condvar::new(),
            names,
            lanes: Lanes::default(),
            budgets: Budgets::default(),
            accounts: Accounts::new(&launch.data_dir),
            counters: Mutex::default(),
            link: Link::default(),
            alarm: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
                .map_err(|error| format!("eventfd: {error}"))?,
            store,
            blocking: Mutex::new(()),
            filter: Mutex::new(Filter::new(&launch.runtime_dir)),
            jobs: Jobs::new(&launch.runtime_dir),
            post: Post::default(),
            launch,
        }));
        let mut core = daemon.core.lock();
        daemon.link.set_paused(core.machine.is_paused());
        daemon.announce(
            &mut core.machine,
            Event::Started { simulated: daemon.launch.simulated },
            None,
            None,
        );
        core.machine.ledger.boards().for_each(|(uuid, _)| daemon.meter(&core.machine, uuid));
        core.unsaved.all = true;
        daemon.settle(&mut core);
        owners.into_iter().for_each(|owner| daemon.survey(&mut core, owner));
        drop(core);
        // Before any grant, which an earlier daemon's filter would not honour.
        daemon.enforce();
        Ok(daemon)
    }

    pub fn read<T>(&self, look: impl FnOnce(View<'_>) -> T) -> T {
        look(self.view(&self.core.lock().machine))
    }

    fn view<'a>(&'a self, machine: &'a Machine) -> View<'a> {
        View {
            machine,
            names: &self.names,
            counters: &self.counters,
            calendar: Calendar::now(),
            simulated: self.launch.simulated,
        }
    }

    /// For what concerns neither the ledger nor the store: readers of events, and last errors.
    pub fn note<T>(&self, change: impl FnOnce(&mut Machine) -> T) -> T {
        change(&mut self.core.lock().machine)
    }

    /// Readable while a holder's exit waits for [`Daemon::tick`].
    pub fn exits(&self) -> io::Result<OwnedFd> {
        self.core.lock().watcher.bell()
    }

    /// Ends what is due, and says how long it may be until the next call.
    pub fn tick(&'static self) -> Option<Duration> {
        self.update(|core, now| {
            let due = core.machine.ledger.next_deadline().map(|deadline| deadline.since(now));
            due.into_iter().chain(core.unsaved.any().then_some(STORE_RETRY)).min()
        })
    }

    /// Waits until each board has been heard from, or the driver has failed.
    pub fn await_boards(&self, deadline: Tick) {
        let mut core = self.core.lock();
        // A cold start of many boards is silent for long enough to be called hung.
        let awaited = |machine: &Machine| {
            machine.is_starting(Tick::now()) || machine.driver.state == DriverState::Hung
        };
        while awaited(&core.machine) && self.wait(&mut core, deadline) {}
    }

    /// Lets go of the lock until something changes. False once the deadline has passed.
    fn wait(&self, core: &mut MutexGuard<'_, Core>, deadline: Tick) -> bool {
        self.changed.wait_for(core, deadline.since(Tick::now()));
        Tick::now() < deadline
    }

    fn update<T>(&'static self, change: impl FnOnce(&mut Core, Tick) -> T) -> T {
        let mut core = self.core.lock();
        let now = self.catch_up(&mut core, None);
        let outcome = change(&mut core, now);
        self.settle(&mut core);
        self.serve_queue(&mut core);
        self.changed.notify_all();
        outcome
    }

    /// Comes before every decision, so that none rests on a holder that has already exited.
    fn catch_up(&'static self, core: &mut Core, asker: Option<Uid>) -> Tick {
        self.update_limits(core, asker);
        loop {
            let exited = core.watcher.exited();
            let now = Tick::now();
            if exited.is_empty() {
                core.machine.ledger.advance(now);
                self.settle(core);
                return now;
            }
            core.machine.ledger.exited(&exited, now);
        }
    }

    /// Carries out the ledger's actions, and stores the result.
    fn settle(&'static self, core: &mut Core) {
        let actions = core.machine.ledger.take_actions();
        let eventful = !actions.is_empty();
        if eventful {
            self.changed.notify_all();
        }
        let mut let_go = Vec::new();
        for action in actions {
            if let What::Ended(hold, _) = action.what {
                let_go.extend(hold.term.process());
            }
            core.unsaved.note(&action);
            if matches!(action.what, What::Began(_) | What::Vacated | What::Lost) {
                self.meter(&core.machine, &action.board);
            }
            self.carry_out(core, action);
        }
        let_go.extend(self.see_off_waiters(core));
        core.stop_watching(let_go);

        if eventful || core.unsaved.any() {
            if let Err(error) = core.update_access()
                && core.machine.denying
            {
                self.set_denying(core, false, Some(enforce::not_in_force(error)));
            }
            core.stamps.mark();
        }
        let publishing = core.machine.config.legacy.publish_locks;
        core.script_locks.sync(&mut core.machine, eventful && publishing);
        let _ = self.save(core);
        core.stamps.sync(self.view(&core.machine));
    }

    fn announce(&self, machine: &mut Machine, event: Event, uuid: Option<&str>, uid: Option<Uid>) {
        let calendar = Calendar::now();
        let record = Record {
            time: calendar.show(calendar.now),
            event,
            board: uuid.and_then(|uuid| machine.ledger.board(uuid)).map(|board| board.index),
            uuid: uuid.map(String::from),
            user: uid.map(|uid| self.names.user(uid)),
            uid,
        };
        machine.events.push(&record);
    }

    /// Counts it too. Takes the lock, and may wait a moment for the name of a user whom it concerns.
    pub fn explain(&self, refusal: &Refusal) -> String {
        self.count_refusal(refusal.fault());
        let deadline = Tick::now() + NAME;
        let sentence = refusal.sentence(&|uid| {
            self.names.prepare(uid, deadline);
            self.names.user(uid)
        });
        match refusal {
            Refusal::TooFew { .. } => {
                format!("{sentence} The boards: {}.", self.read(greeting::holders))
            }
            _ => sentence,
        }
    }
}

impl Core {
    /// Of these processes, those that no hold or wait depends on any more.
    fn stop_watching(&mut self, processes: Vec<ProcessId>) {
        let mut spare: BTreeSet<_> =
            processes.into_iter().filter(|it| self.watcher.watches(*it)).collect();
        if !spare.is_empty() {
            self.machine.ledger.processes().for_each(|needed| {
                spare.remove(&needed);
            });
            spare.into_iter().for_each(|process| self.watcher.remove(process));
        }
    }
}
