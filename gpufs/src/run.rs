//! The daemon's life: starting its edges, then keeping time and taking signals until it is stopped.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, absolute};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::stat::{Mode, umask};
use sd_notify::NotifyState;

use crate::api::fuse::{self, Mount};
use crate::api::socket;
use crate::args::Args;
use crate::config::Config;
use crate::driver::{self, Backend};
use crate::engine::{self, Engine, Launch, accounting, admin, enforcement, jobs, keeper, waiters};
use crate::failure::Failure;
use crate::host::{clock, procfs, script_locks, spawn, subuids, sys};
use crate::logging;

/// The mount waits this long for the boards, so that it does not first appear without them.
const FIRST_SAMPLES: Duration = Duration::from_secs(3);
/// The daemon sends itself this when its mount has gone.
const UNMOUNTED: Signal = Signal::SIGUSR2;

pub fn run(args: &Args, config: Config) -> Result<(), Failure> {
    // The signals are blocked before any thread starts, so that each inherits the mask.
    let signals = SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM, UNMOUNTED]);
    signals.thread_block().map_err(Failure::about("signals"))?;
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
        .map_err(Failure::about("signals"))?;
    sys::share_heap();
    logging::start();

    let backend = args.backend();
    if let Backend::Simulated(source) = &backend {
        gpusim::Driver::open(source.clone(), None)?;
        log::warn!("the boards are simulated");
    }
    sys::pidfd_open(std::process::id())
        .map_err(Failure::about("pidfd_open, which needs Linux 5.3"))?;
    // Each holder and each connection takes a descriptor.
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
    // Everyone must reach the socket and the mount, whatever the umask of the shell that ran us.
    umask(Mode::from_bits_truncate(0o022));
    for dir in [&args.runtime_dir, &args.data_dir] {
        DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(dir)
            .map_err(Failure::about_dir(dir))?;
    }
    let _only_daemon = claim(&args.runtime_dir).map_err(Failure::about_dir(&args.runtime_dir))?;
    let mount_dir = absolute(&args.mount).map_err(Failure::about(args.mount.display()))?;
    if !args.no_mount {
        fuse::prepare(&mount_dir).map_err(Failure::about_dir(&mount_dir))?;
    }

    let launch = Launch {
        time: clock::now(),
        boot_id: procfs::boot_id().map_err(Failure::about("boot id"))?,
        config: args
            .config
            .as_deref()
            .map(absolute)
            .transpose()
            .map_err(Failure::about("--config"))?,
        mount: mount_dir.clone(),
        no_mount: args.no_mount,
        runtime_dir: args.runtime_dir.clone(),
        data_dir: args.data_dir.clone(),
        script_lock_dir: script_locks::DIRECTORY.into(),
        simulated: matches!(backend, Backend::Simulated(_)),
        driver_options: backend.options().iter().map(|it| it.to_string_lossy().into()).collect(),
    };
    let engine = engine::start(config, launch)?;
    spawn("driver", move || driver::supervise(&backend, &engine.driver, &engine));
    engine::memory_limits::resume(engine);
    spawn("accounts", move || accounting::keep(engine));
    spawn("patrol", move || enforcement::patrol(engine));
    spawn("keeper", move || keeper::keep(engine));
    spawn("jobs", move || jobs::dispatch(engine));
    spawn("upkeep", move || engine::upkeep::watch(engine));
    spawn("meter", move || engine::host_use::watch(engine));
    spawn("events", move || engine::events::keep(engine));
    spawn("waiters", move || waiters::watch(engine));
    let socket_path = args.runtime_dir.join("socket");
    subuids::reload();
    socket::serve(engine, &socket_path).map_err(Failure::about(socket_path.display()))?;

    engine.await_boards(clock::now() + FIRST_SAMPLES);
    let unmounted = || {
        let _ = kill(nix::unistd::getpid(), UNMOUNTED);
    };
    let mount = (!args.no_mount)
        .then(|| Mount::new(engine, &mount_dir, unmounted))
        .transpose()
        .map_err(Failure::about(format_args!("cannot mount {}", mount_dir.display())))?
        .inspect(|_| log::info!("the boards are under {}", mount_dir.display()));

    if serve_until_stopped(engine, &signals).map_err(Failure::about("poll"))? == UNMOUNTED {
        return Err(Failure::Unmounted(mount_dir));
    }
    engine.stop();
    mount
        .map_or(Ok(()), Mount::detach)
        .map_err(Failure::about(format_args!("cannot unmount {}", mount_dir.display())))
}

/// Sleeps before a failed daemon exits under systemd, which starts it again at once, as suits a crash. A
/// daemon that cannot start would spin, and before version 254 systemd has no way to slow down.
pub fn delay_restart() {
    if std::env::var_os("NOTIFY_SOCKET").is_some() {
        std::thread::sleep(Duration::from_secs(2));
    }
}

/// Locks the runtime directory. Two daemons on one state would each give out every board.
fn claim(runtime_dir: &Path) -> io::Result<File> {
    // Whoever can open the file can lock it, and so keep the daemon from starting.
    let file =
        File::options().append(true).create(true).mode(0o600).open(runtime_dir.join("lock"))?;
    // A daemon that has just been killed needs a moment to let go.
    for _ in 0..100 {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            outcome => return Ok(outcome.map(|()| file)?),
        }
    }
    Err(io::Error::other("another gpufs is running on it"))
}

/// Returns the signal that ends the engine.
fn serve_until_stopped(engine: &'static Engine, signals: &SignalFd) -> io::Result<Signal> {
    let exits = engine.exits()?;
    // Outside systemd, these notifications tell nobody.
    let watchdog = sd_notify::watchdog_enabled().map(|limit| limit / 3);
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    let mut fed = clock::now();
    loop {
        // A tick needs the core's lock, so a daemon that has deadlocked stops feeding the watchdog.
        let due = engine.tick();
        if watchdog.is_some_and(|period| clock::now().since(fed) >= period) {
            fed = clock::now();
            let _ = sd_notify::notify(&[NotifyState::Watchdog]);
        }
        // The timeout is rounded up, so as not to wake just before it is time.
        let timeout = due.into_iter().chain(watchdog).min().map_or(PollTimeout::NONE, |wait| {
            PollTimeout::try_from(wait + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX)
        });
        let descriptors = [signals.as_fd(), exits.as_fd(), engine.alarm.as_fd()];
        match poll(&mut descriptors.map(|fd| PollFd::new(fd, PollFlags::POLLIN)), timeout) {
            Ok(_) | Err(Errno::EINTR) => drop(engine.alarm.read()),
            Err(errno) => return Err(errno.into()),
        }
        match signals
            .read_signal()?
            .map(|info| Signal::try_from(info.ssi_signo as i32))
            .transpose()?
        {
            Some(Signal::SIGHUP) => admin::reload(engine),
            Some(signal) => return Ok(signal),
            None => {}
        }
    }
}
