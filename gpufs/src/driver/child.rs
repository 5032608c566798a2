//! The driver process. Its standard input is a socket to the daemon, which it never outlives.

use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use ledger::DriverError;
use nix::sys::signal::Signal;
use parking_lot::Mutex;

use super::gpu::{Code, Library, Xids};
use super::outbox::{Outbox, leave};
use super::wire::{Order, Report, Start};
use super::worker::{Job, Worker};
use super::{Backend, sample};

const PERIOD: Duration = Duration::from_secs(1);
/// How long a round waits for one board before it goes on to the next.
const POLL_TIMEOUT: Duration = Duration::from_millis(200);
/// This many jobs may wait for one board.
const BACKLOG: usize = 64;
/// At most this many Xids are read in each period. A board that storms must not flood the daemon.
const MAX_XIDS: usize = 64;

/// The library's file is looked at once in this many rounds.
const LIBRARY_ROUNDS: u64 = 3;

pub fn run(backend: Backend) -> io::Result<()> {
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    // Run through /proc/self/exe, the process would be listed as "exe".
    nix::sys::prctl::set_name(c"gpufs-driver")?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut lines = BufReader::new(socket.try_clone()?).lines();
    let start: Start = serde_json::from_str(&lines.next().transpose()?.unwrap_or_default())?;
    let outbox = Outbox(Mutex::new(socket));

    let library = &*backend.open().unwrap_or_else(|why| outbox.fail(why));
    let count = match library.count() {
        Ok(0) => outbox.fail(DriverError("the driver finds no board".into())),
        Ok(count) => count,
        Err(code) => outbox.fail(code.into()),
    };
    let version = library.version().ok().map(common::text::escape);
    outbox.send(&Report::Started { version, count });

    let xids = library.xids().ok();
    let xids = xids.as_deref();
    let begun = Instant::now();
    let quarantined = move |index: u32| {
        start.quarantine.is_some_and(|(i, time)| i == index && begun.elapsed() < time)
    };
    thread::scope(|scope| {
        let spawn_worker = |index| {
            let (sender, jobs) = mpsc::sync_channel(BACKLOG);
            let (outbox, settings) = (&outbox, start.settings.clone());
            scope.spawn(move || Worker::new(library, xids, outbox, index, settings).run(jobs));
            sender
        };
        let workers: Vec<SyncSender<Job>> = (0..count).map(spawn_worker).collect();
        let sampled = workers.clone();
        let outbox = &outbox;
        if let Some(xids) = xids {
            let workers = workers.clone();
            scope.spawn(move || report_xids(xids, outbox, &workers));
        }
        scope.spawn(move || {
            // The links are read on a thread of their own, because these calls touch two boards each.
            let report_links =
                |answering| drop(scope.spawn(move || outbox.send(&links(library, answering))));
            sample_in_rounds(&sampled, quarantined, report_links);
        });

        for order in lines.map_while(|line| serde_json::from_str(&line.ok()?).ok()) {
            let (index, job) = match order {
                Order::Sample { index } => (index, Job::Sample),
                Order::Set { index, request } => (index, Job::Set(request)),
                Order::Limit { index, limit } => (index, Job::Limit(limit)),
            };
            if let Some(worker) = workers.get(index as usize).filter(|_| !quarantined(index)) {
                // A worker this far behind is hung, which the daemon notices by its silence.
                let _ = worker.try_send(job);
            }
        }
        leave()
    })
}

/// Reports Xids to the daemon. Each is followed by a full sample, since the driver may now ask for
/// a reset.
fn report_xids(xids: &dyn Xids, outbox: &Outbox, workers: &[SyncSender<Job>]) {
    loop {
        thread::sleep(PERIOD);
        let events = std::iter::repeat_with(|| xids.next()).take(MAX_XIDS);
        // `NOT_FOUND` is an event of a board that is not ours, behind which more may wait.
        let events = events.filter(|event| !matches!(event, Err(Code::NOT_FOUND)));
        for (index, xid) in events.map_while(Result::ok) {
            outbox.send(&Report::Xid { index, xid });
            workers.get(index as usize).map(|worker| worker.try_send(Job::Sample));
        }
    }
}

/// Boards are asked one after another. Should one hang the whole library, it is then the one whose
/// last sample is the oldest, and the daemon knows which board the next child is to skip. `report_links`
/// is given the boards that answer in time, whenever there are more of them than ever.
fn sample_in_rounds(
    workers: &[SyncSender<Job>],
    quarantined: impl Fn(u32) -> bool,
    report_links: impl Fn(Vec<u32>),
) {
    let mut charted = 0;
    let mut overdue: Vec<Option<mpsc::Receiver<()>>> = workers.iter().map(|_| None).collect();
    for round in 1_u64.. {
        let next_round = Instant::now() + PERIOD;
        for ((index, worker), overdue) in (0..).zip(workers).zip(&mut overdue) {
            let still_busy =
                overdue.as_ref().is_some_and(|o| o.try_recv() == Err(TryRecvError::Empty));
            if still_busy || quarantined(index) {
                continue;
            }
            let (done, finished) = mpsc::channel();
            let _ = worker.try_send(Job::Poll { _done: done });
            let late = finished.recv_timeout(POLL_TIMEOUT) == Err(RecvTimeoutError::Timeout);
            *overdue = late.then_some(finished);
        }
        let answering =
            (0..).zip(&overdue).filter(|(index, late)| late.is_none() && !quarantined(*index));
        let answering: Vec<u32> = answering.map(|(index, _)| index).collect();
        if answering.len() > charted {
            charted = answering.len();
            report_links(answering);
        }
        if round % LIBRARY_ROUNDS == 0 && is_library_replaced() {
            leave();
        }
        thread::sleep(next_round.saturating_duration_since(Instant::now()));
    }
}

/// After an upgrade of the driver's packages no new program can use a board until a reboot, while the old
/// library goes on answering. The next driver process finds that out, and jobs then wait and do not fail in turn.
fn is_library_replaced() -> bool {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    maps.lines().any(|line| line.contains("/libnvidia-ml.so") && line.ends_with(" (deleted)"))
}

fn links(library: &dyn Library, indexes: Vec<u32>) -> Report {
    let uuid = |index| Some((index, sample::uuid(&*library.gpu(index).ok()?).ok()?));
    let boards: Vec<_> = indexes.into_iter().filter_map(uuid).collect();
    let pairs =
        boards.iter().flat_map(|a| boards.iter().filter(|b| a.0 < b.0).map(move |b| (a, b)));
    let link = |(a, b): (&(u32, String), &(u32, String))| {
        Some(([a.1.clone(), b.1.clone()], library.link(a.0, b.0).ok()?))
    };
    Report::Linked(pairs.filter_map(link).collect())
}
