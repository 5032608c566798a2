//! The daemon's side of the driver process: starting it, listening to it, and replacing it.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use ledger::Settings;
use ledger::{LOST_AFTER, Uuid};

use super::Backend;
use super::link::Link;
use super::retry::Retry;
use super::wire::{Report, Start};

/// A cold start takes up to 3 s a board.
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// A child that hangs in the kernel cannot be killed. With this many about, no more are made.
const MAX_ABANDONED: usize = 3;
const REAP_PAUSE: Duration = Duration::from_secs(4);
const QUARANTINE: [Duration; 2] = [Duration::from_secs(15), Duration::from_secs(3600)];

/// What the supervisor needs of the rest of the daemon.
pub trait Listener {
    fn settings(&self) -> BTreeMap<Uuid, Settings>;
    fn report(&self, report: Report);
    /// Tells the listener that the child has gone without a word about the driver.
    fn died(&self, why: String);
    /// Tells the listener that the child has said nothing for too long.
    fn hung(&self);
}

enum End {
    /// The child has said why it exits, or was told to exit.
    Expected,
    Died(String),
    Hung,
}

pub fn supervise(backend: &Backend, link: &Link, listener: &impl Listener) -> ! {
    let mut supervisor =
        Supervisor { abandoned: Vec::new(), answered: Vec::new(), quarantine: None };
    let mut retry = Retry::default();
    loop {
        if link.is_paused() {
            link.wait_while_paused(|| supervisor.reap_below(1));
            (retry, supervisor.quarantine) = Default::default();
        }
        let begun = Instant::now();
        let start = Start { settings: listener.settings(), quarantine: supervisor.quarantine };
        let end = match spawn(backend, link, &start) {
            Ok((mut child, socket)) => {
                let end = supervisor.listen(socket, listener);
                let end = if link.disconnect() { End::Expected } else { end };
                let _ = child.kill();
                supervisor.abandoned.push(child);
                end
            }
            Err(error) => End::Died(format!("the driver process cannot be started ({error})")),
        };
        let no_driver = matches!(end, End::Expected);
        match end {
            End::Expected => {}
            End::Died(why) => listener.died(why),
            End::Hung => supervisor.pick_suspect(),
        }
        if begun.elapsed() > LOST_AFTER {
            retry = Retry::default();
        }
        retry.wait(link, no_driver);
        while !supervisor.reap_below(MAX_ABANDONED + 1) {
            thread::sleep(REAP_PAUSE);
        }
    }
}

struct Supervisor {
    abandoned: Vec<Child>,
    /// For each board, by index, this has when it last answered the present child, and its UUID.
    answered: Vec<(Option<Instant>, Uuid)>,
    quarantine: Option<(u32, Duration)>,
}

impl Supervisor {
    /// Reaps the abandoned children that have exited, and returns whether fewer than `limit` are left.
    fn reap_below(&mut self, limit: usize) -> bool {
        self.abandoned.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        self.abandoned.len() < limit
    }

    /// Passes on the child's reports until it ends or hangs. A child that still answers for some
    /// boards is kept: the next might not even start.
    fn listen(&mut self, socket: UnixStream, listener: &impl Listener) -> End {
        self.answered.clear();
        let mut reader = BufReader::new(socket);
        let mut line = Vec::new();
        let mut heard = Instant::now();
        loop {
            match reader.read_until(b'\n', &mut line) {
                Ok(_) if line.ends_with(b"\n") => match serde_json::from_slice(&line) {
                    Ok(report) => {
                        let last = matches!(report, Report::Failed { .. });
                        self.note(&report);
                        listener.report(report);
                        if last {
                            return End::Expected;
                        }
                        line.clear();
                        heard = Instant::now();
                    }
                    Err(error) => {
                        return End::Died(format!("the driver process is garbled ({error})"));
                    }
                },
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if heard.elapsed() >= LOST_AFTER {
                        listener.hung();
                    }
                    let starting = self.answered.is_empty();
                    let timeout = if starting { START_TIMEOUT } else { LOST_AFTER };
                    if heard.elapsed() >= timeout && self.reap_below(MAX_ABANDONED) {
                        return End::Hung;
                    }
                }
                _ => return End::Died("the driver process died".into()),
            }
        }
    }

    fn note(&mut self, report: &Report) {
        let index = match report {
            Report::Started { count, .. } => {
                return self.answered = vec![Default::default(); *count as usize];
            }
            Report::Identified { index, facts } => {
                if let Some((_, uuid)) = self.answered.get_mut(*index as usize) {
                    uuid.clone_from(&facts.uuid);
                }
                return;
            }
            Report::Sampled { uuid, .. } => {
                self.answered.iter().position(|(_, known)| known == uuid)
            }
            Report::Lost { index, .. } | Report::Unanswered { index, .. } => Some(*index as usize),
            _ => None,
        };
        if let Some((when, _)) = index.and_then(|index| self.answered.get_mut(index)) {
            *when = Some(Instant::now());
            self.quarantine.take_if(|(quarantined, _)| Some(*quarantined as usize) == index);
        }
    }

    /// Picks the board that has been silent longest for the next child to skip, and for longer each
    /// time in a row.
    fn pick_suspect(&mut self) {
        let silent_longest = (0..).zip(&self.answered).min_by_key(|(_, (when, _))| *when);
        let suspect = silent_longest.map(|(index, _)| index).filter(|_| self.answered.len() > 1);
        self.quarantine = suspect.map(|index| match self.quarantine {
            Some((last, time)) if last == index => (index, (time * 4).min(QUARANTINE[1])),
            _ => (index, QUARANTINE[0]),
        });
        log::warn!("the driver process is hung, and will be replaced");
    }
}

fn spawn(backend: &Backend, link: &Link, start: &Start) -> io::Result<(Child, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(Duration::from_secs(1)))?;
    link.connect(&ours, start)?;

    // This is the running executable even after an upgrade has replaced its file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("gpufs").arg("--driver-process").args(backend.options());
    let child = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn()?;
    Ok((child, ours))
}
