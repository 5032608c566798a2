//! Starting the engine on what an earlier daemon has stored.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use common::{Uid, slurm};
use ledger::{Ledger, ProcessId, Tick};
use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::Mutex;

use super::diagnostics::Subject;
use super::jobs::Jobs;
use super::keeper::Kept;
use super::transaction::{Core, Transaction};
use super::{Engine, NAME_TIMEOUT, enforcement, remains};
use crate::accounts::Accounts;
use crate::config::Config;
use crate::enforce::Filter;
use crate::host::clock;
use crate::host::job_cgroups::JobCgroups;
use crate::host::published::{self, PublishedFile};
use crate::host::script_locks::ScriptLocks;
use crate::host::stamps::StampFiles;
use crate::host::watch::{self, Pinned, Watcher};
use crate::store::{self, DataFiles, EventFile, StateFile};

/// The start waits this long for the holders to be checked.
const CHECK_TIMEOUT: Duration = Duration::from_millis(200);

/// What is fixed for the daemon's life.
#[derive(Default)]
pub struct Launch {
    pub time: Tick,
    pub boot_id: String,
    pub config: Option<PathBuf>,
    pub mount: PathBuf,
    pub no_mount: bool,
    pub runtime_dir: PathBuf,
    pub data_dir: PathBuf,
    pub script_lock_dir: PathBuf,
    pub simulated: bool,
    pub driver_options: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Load(#[from] store::LoadError),
    #[error("cannot watch the holders: {0}")]
    Watch(io::Error),
    #[error("stamps: {0}")]
    Stamps(io::Error),
    #[error("eventfd: {0}")]
    Alarm(#[from] nix::Error),
}

pub fn start(config: Config, launch: Launch) -> Result<&'static Engine, StartError> {
    let Launch { runtime_dir, data_dir, boot_id, mount, script_lock_dir, .. } = &launch;
    let stored = store::load(runtime_dir, data_dir, boot_id)?;
    let mut ledger = Ledger::restore(config.policy(), stored.snapshot, clock::read());
    ledger.set_blocks(stored.blocks);
    ledger.set_prefs(stored.prefs);
    ledger.set_library(published::find_library());
    ledger.set_host_size(crate::host::procfs::host_size());
    ledger.set_zone(formats::moment::zone());
    ledger.set_calendar(stored.calendar.clone());
    ledger.set_recent_use(stored.recent_use.users, stored.recent_use.time);
    let (calendar, recent_use) = (stored.calendar, ledger.recent_use());
    ledger.announce_start(launch.simulated);
    ledger.set_slurm_jobs(slurm::read_all(&slurm::directory(runtime_dir)));
    let jobs = Jobs::new(runtime_dir, data_dir, &mut ledger);

    let mut holders = BTreeMap::<Uid, BTreeSet<ProcessId>>::new();
    ledger
        .watched_processes()
        .for_each(|(user, it)| _ = holders.entry(user).or_default().insert(it));
    let (watcher, gone) = watch_all(holders.values().flatten()).map_err(StartError::Watch)?;
    ledger.exited(&gone);

    let (event_file, events) = EventFile::open(data_dir);
    let core = Core {
        ledger,
        state_file: StateFile::new(runtime_dir, boot_id),
        watcher,
        script_locks: ScriptLocks::new(script_lock_dir, mount, config.legacy.publish_locks),
        stamp_files: StampFiles::open(runtime_dir).map_err(StartError::Stamps)?,
        published: PublishedFile::new(runtime_dir),
        access: None,
        pending: Default::default(),
        config,
    };
    let engine = &*Box::leak(Box::new(Engine {
        core: Mutex::new(core),
        changed: Default::default(),
        alarm: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
        names: Default::default(),
        throttle: Default::default(),
        diagnostics: Default::default(),
        accounts: Accounts::new(data_dir),
        driver: Default::default(),
        notifier: Default::default(),
        jobs,
        meter: Default::default(),
        latest_forecast: Default::default(),
        latest_probe: Default::default(),
        data_files: Mutex::new(Kept { files: DataFiles::new(data_dir), calendar, recent_use }),
        event_file: Mutex::new(event_file),
        filter: Mutex::new(Filter::new(runtime_dir)),
        job_cgroups: JobCgroups::new(runtime_dir),
        launch,
    }));
    engine.diagnostics.events().restore(events);
    let damage = Some(stored.warnings.join("; ")).filter(|text| !text.is_empty());
    engine.diagnostics.warn(Subject::DamagedFiles, damage);
    engine.config(|config| engine.names.prepare_groups(config.groups()));
    let deadline = clock::now() + NAME_TIMEOUT;
    let users = engine.read(|view| view.ledger.users());
    users
        .into_iter()
        .chain(holders.keys().copied())
        .for_each(|it| engine.names.prepare(it, deadline));
    engine.update(|_| ());
    check_holders(engine, holders).map_err(StartError::Watch)?;
    // This comes before any grant, which an earlier daemon's filter would not honour.
    enforcement::enforce(engine);
    Ok(engine)
}

/// Watches whichever processes now have these pids, and returns the holders whose pid nobody has.
fn watch_all<'a>(
    holders: impl Iterator<Item = &'a ProcessId>,
) -> io::Result<(Watcher, Vec<ProcessId>)> {
    let (mut watcher, mut gone) = (Watcher::new()?, Vec::new());
    for holder in holders {
        match Pinned::open_unchecked(*holder)? {
            Some(pinned) => watcher.add(&pinned)?,
            None => gone.push(*holder),
        }
    }
    Ok((watcher, gone))
}

/// Ends the holds of those whose pid has passed to another process. Telling that can stall for as
/// long as a user likes, so each user's are checked on a thread of their own, and keep their holds
/// meanwhile.
fn check_holders(
    engine: &'static Engine,
    holders: BTreeMap<Uid, BTreeSet<ProcessId>>,
) -> io::Result<()> {
    let (running, all_done) = mpsc::channel::<()>();
    for (user, own) in holders {
        let running = running.clone();
        thread::Builder::new().name("check".into()).spawn(move || {
            for impostor in own.into_iter().filter(|holder| watch::has_exited(*holder)) {
                Transaction::run(engine, |core| {
                    core.watcher.remove(impostor);
                    core.ledger.exited(&[impostor]);
                });
            }
            drop(running);
            remains::enclose_running(engine, user);
        })?;
    }
    drop(running);
    let _ = all_done.recv_timeout(CHECK_TIMEOUT);
    Ok(())
}
