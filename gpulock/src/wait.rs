//! Asking for boards, and waiting in the queue for them.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use common::client::{self, Conversation, Error};
use common::duration::brief;
use common::protocol::{Fault, Granted, Lock, Request, Selectors, Turn, Until};
use nix::unistd::{getpgrp, tcgetpgrp};

use crate::ask::{LONG_TIMEOUT, TIMEOUT};
use crate::failure::{Failure, say};
use crate::options::WaitOptions;

/// A wait shorter than this, as for a hand-over, is not mentioned to the user.
const QUIET_PERIOD: Duration = Duration::from_millis(300);
const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// How long the daemon may be away: before it has answered, and once we have a place.
const RESTART: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(300)];
const RECONNECT: Duration = Duration::from_millis(100);

/// Returns a request that does not wait.
pub fn request(selectors: Selectors, until: Until, command: &str) -> Lock {
    Lock::new(selectors, until, client::new_token(), command)
}

pub fn at_once(socket: &Path, lock: Lock) -> Result<Granted, Failure> {
    boards(socket, lock, &WaitOptions { no_wait: true, timeout: None, quiet: true })
}

/// Asks for boards and waits for them. This rides out a restart of the daemon: the same request
/// finds its place, or its boards, again.
pub fn boards(socket: &Path, lock: Lock, waiting: &WaitOptions) -> Result<Granted, Failure> {
    let begun = Instant::now();
    let mut wait = Wait {
        socket,
        waiting,
        token: lock.token,
        begun,
        heard: begun,
        holders: None,
        shown: None,
    };
    let timeout_ms = waiting.timeout.map(|timeout| timeout.as_millis() as u64);
    let request = Request::Lock(Lock { timeout_ms, ..lock });
    loop {
        match wait.converse(&request) {
            Ok(Some(granted)) => return Ok(granted),
            Err(Error::Unreachable(error)) if wait.expects_restart(&error) => {
                thread::sleep(RECONNECT)
            }
            Err(error) if wait.holders.is_none() || !wait.is_over() => return Err(error.into()),
            Ok(None) | Err(_) => return Err(wait.gave_up()),
        }
    }
}

struct Wait<'a> {
    socket: &'a Path,
    waiting: &'a WaitOptions,
    token: u64,
    begun: Instant,
    /// When the daemon was last known to be there.
    heard: Instant,
    /// Who had the boards when we were given a place.
    holders: Option<String>,
    /// The place that was last shown, and whether the request was stalled then.
    shown: Option<(u32, bool)>,
}

impl Wait<'_> {
    fn deadline(&self) -> Option<Instant> {
        self.waiting.timeout.map(|timeout| self.begun + timeout)
    }

    fn is_over(&self) -> bool {
        self.deadline().is_some_and(|deadline| Instant::now() >= deadline)
    }

    fn expects_restart(&self, error: &io::Error) -> bool {
        let queued = self.holders.is_some();
        (client::restarting(error) || (queued && error.kind() == ErrorKind::NotFound))
            && self.heard.elapsed() < RESTART[usize::from(queued)]
            && !(queued && self.is_over())
    }

    /// Makes the request on one connection and waits for the grant. Returns `None` when the time is up.
    fn converse(&mut self, request: &Request) -> Result<Option<Granted>, Error> {
        let first_answer = Instant::now() + LONG_TIMEOUT;
        let mut conversation = Conversation::open(self.socket, request, first_answer)?;
        let first = match conversation.last(first_answer)? {
            Turn::Granted(granted) => return Ok(Some(granted)),
            ref first @ Turn::Waiting { ref holders, .. } => {
                self.holders = Some(holders.clone());
                first.clone()
            }
        };
        let mut pause = QUIET_PERIOD;
        loop {
            let next_look = Instant::now() + pause;
            let turn = match self.deadline().filter(|deadline| *deadline <= next_look) {
                Some(deadline) => conversation.last(deadline).map(Some),
                None => conversation.next(next_look),
            };
            self.heard = Instant::now();
            match turn {
                Ok(Some(Turn::Granted(granted))) => return Ok(Some(granted)),
                Err(Error::TimedOut) => return Ok(None),
                other => other.map(drop)?,
            }
            self.show(&first);
            pause = LOOK_AGAIN;
        }
    }

    /// Shows the place in the queue once. Later changes are shown only in the foreground of a
    /// terminal, so that a whole sweep of jobs does not print them.
    fn show(&mut self, first: &Turn) {
        if self.waiting.quiet || (self.shown.is_some() && tcgetpgrp(io::stderr()) != Ok(getpgrp()))
        {
            return;
        }
        let turn = client::call::<Option<Turn>>(
            self.socket,
            &Request::Place { token: self.token },
            TIMEOUT,
        );
        let turn = turn.unwrap_or_else(|_| self.shown.is_none().then(|| first.clone()));
        let Some(Turn::Waiting { place, stalled, holders, why, .. }) = turn else { return };
        match self.shown.replace((place, stalled)) {
            None => say(&format!("waiting, number {place} in the queue ({holders}). {why}")),
            Some(shown) if shown != (place, stalled) => {
                say(&format!("now number {place} in the queue. {why}"))
            }
            Some(_) => {}
        }
        self.holders = Some(holders);
    }

    fn gave_up(&self) -> Failure {
        let (waited, holders) =
            (brief(self.begun.elapsed().as_secs()), self.holders.as_deref().unwrap_or_default());
        let message = format!(
            "gave up after {waited} ({holders}). 'gpulock queue' shows who waits; a longer --timeout, \
             or none, waits for longer."
        );
        Failure::Message(Fault::Busy.exit_code(), message)
    }
}
