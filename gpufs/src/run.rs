//! The daemon's life: starting its edges, then keeping time and taking signals until it is stopped.

use std::fmt::Display;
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

use crate::args::Args;
use crate::clock::Tick;
use crate::config::Config;
use crate::daemon::{Daemon, Launch};
use crate::driver::{self, Backend};
use crate::fuse::{self, Mount};
use crate::process::procfs;
use crate::store::Store;
use crate::{logging, socket, spawn, subuids};

/// How long the mount waits for the boards, so that it does not first appear without them.
const FIRST_SAMPLES: Duration = Duration::from_secs(3);
/// The daemon sends itself this when its mount has gone.
const UNMOUNTED: Signal = Signal::SIGUSR2;

fn about<E: Display>(subject: impl Display) -> impl FnOnce(E) -> String {
    move |error| format!("{subject}: {error}")
}

fn about_dir(dir: &Path) -> impl FnOnce(io::Error) -> String {
    const OWN: &str = "\nAs an ordinary user, name directories of your own with --mount, \
                       --runtime-dir and --data-dir.";
    move |error| {
        let hint = if error.kind() == io::ErrorKind::PermissionDenied { OWN } else { "" };
        format!("{}: {error}{hint}", dir.display())
    }
}

pub fn run(args: &Args, config: Config) -> Result<(), String> {
    // Before any thread starts, so that each inherits the mask.
    let signals = SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM, UNMOUNTED]);
    signals.thread_block().map_err(about("signals"))?;
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
        .map_err(about("signals"))?;
    crate::sys::share_heap();
    logging::start();

    let backend = args.backend();
    if let Backend::Simulated(source) = &backend {
        gpusim::Driver::open(source.clone(), None)?;
        log::warn!("the boards are simulated");
    }
    crate::sys::pidfd_open(std::process::id())
        .map_err(about("pidfd_open, which needs Linux 5.3"))?;
    // Each holder and each connection takes a descriptor.
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
    // Everyone must reach the socket and the mount, whatever the umask of the shell that ran us.
    umask(Mode::from_bits_truncate(0o022));
    for dir in [&args.runtime_dir, &args.data_dir] {
        DirBuilder::new().recursive(true).mode(0o755).create(dir).map_err(about_dir(dir))?;
    }
    let _only_daemon = claim(&args.runtime_dir).map_err(about_dir(&args.runtime_dir))?;
    let mount_dir = absolute(&args.mount).map_err(about(args.mount.display()))?;
    if !args.no_mount {
        fuse::prepare(&mount_dir).map_err(about_dir(&mount_dir))?;
    }

    let boot_id = procfs::boot_id().map_err(about("boot id"))?;
    let store = Store::new(&args.runtime_dir, &args.data_dir, boot_id.clone());
    let launch = Launch {
        config: args.config.as_deref().map(absolute).transpose().map_err(about("--config"))?,
        mount: mount_dir.clone(),
        no_mount: args.no_mount,
        runtime_dir: args.runtime_dir.clone(),
        data_dir: args.data_dir.clone(),
        simulated: matches!(backend, Backend::Simulated(_)),
        driver_options: backend.options().iter().map(|it| it.to_string_lossy().into()).collect(),
    };
    let daemon = Daemon::start(config, store, launch)?;
    spawn("driver", move || driver::supervise(&backend, &daemon.link, &daemon));
    spawn("accounts", move || daemon.keep_accounts(boot_id));
    spawn("patrol", move || daemon.patrol());
    let socket_path = args.runtime_dir.join("socket");
    subuids::reload();
    socket::serve(daemon, &socket_path).map_err(about(socket_path.display()))?;

    daemon.await_boards(Tick::now() + FIRST_SAMPLES);
    let unmounted = || {
        let _ = kill(nix::unistd::getpid(), UNMOUNTED);
    };
    let mount = (!args.no_mount)
        .then(|| Mount::new(daemon, &mount_dir, unmounted))
        .transpose()
        .map_err(about(format_args!("cannot mount {}", mount_dir.display())))?
        .inspect(|_| log::info!("the boards are under {}", mount_dir.display()));

    if keep(daemon, &signals).map_err(about("poll"))? == UNMOUNTED {
        return Err(format!("{} was unmounted", mount_dir.display()));
    }
    // It is then as short as it can be, and says plainly whether anything is held.
    daemon.save_whole();
    daemon.accounts.flush();
    mount
        .map_or(Ok(()), Mount::detach)
        .map_err(about(format_args!("cannot unmount {}", mount_dir.display())))
}

/// systemd starts a daemon that has failed again at once, as suits a crash. One that cannot start
/// would spin, and before version 254 systemd has no way to slow down.
pub fn brake() {
    if std::env::var_os("NOTIFY_SOCKET").is_some() {
        std::thread::sleep(Duration::from_secs(2));
    }
}

/// Two daemons on one state would each give out every board.
fn claim(runtime_dir: &Path) -> io::Result<File> {
    // Whoever can open the file can lock it, and so keep the daemon from starting.
    let file =
        File::options().append(true).create(true).mode(0o600).open(runtime_dir.join("lock"))?;
    // One that has just been killed needs a moment to let go.
    for _ in 0..100 {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            outcome => return Ok(outcome.map(|()| file)?),
        }
    }
    Err(io::Error::other("another gpufs is running on it"))
}

/// Returns the signal that ends the daemon.
fn keep(daemon: &'static Daemon, signals: &SignalFd) -> io::Result<Signal> {
    let exits = daemon.exits()?;
    // Outside systemd, these tell nobody.
    let watchdog = sd_notify::watchdog_enabled().map(|limit| limit / 3);
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    let mut fed = Tick::now();
    loop {
        // A tick needs the core's lock, so a daemon that has deadlocked stops feeding the watchdog.
        let due = daemon.tick();
        if watchdog.is_some_and(|period| Tick::now().since(fed) >= period) {
            fed = Tick::now();
            let _ = sd_notify::notify(&[NotifyState::Watchdog]);
        }
        // Rounded up, so as not to wake just before it is time.
        let timeout = due.into_iter().chain(watchdog).min().map_or(PollTimeout::NONE, |wait| {
            PollTimeout::try_from(wait + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX)
        });
        let bells = [signals.as_fd(), exits.as_fd(), daemon.alarm.as_fd()];
        match poll(&mut bells.map(|fd| PollFd::new(fd, PollFlags::POLLIN)), timeout) {
            Ok(_) | Err(Errno::EINTR) => drop(daemon.alarm.read()),
            Err(errno) => return Err(errno.into()),
        }
        match signals
            .read_signal()?
            .map(|info| Signal::try_from(info.ssi_signo as i32))
            .transpose()?
        {
            Some(Signal::SIGHUP) => daemon.reload(),
            Some(signal) => return Ok(signal),
            None => {}
        }
    }
}
