//! Those who wait to hear from the engine, and the ways to its threads.

use std::collections::{BTreeSet, HashMap};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::{io, thread};

use common::Uid;
use common::protocol::Turn;
use ledger::{Refusal, RequestId, Tick};

use super::Engine;
use crate::driver::wire::{Limit, LimitOutcome, Rejection};

/// This tells a caller its turn, or why it has lost its place, without blocking. It fails if the caller has gone or given up.
pub type Client = Box<dyn Fn(RequestId, Result<Turn, Refusal>) -> io::Result<()> + Send>;

#[derive(Default)]
pub(super) struct Pending {
    /// These are the connections of the requests in the queue.
    pub clients: HashMap<RequestId, Client>,
    pub settings: PendingSettings,
    pub surveyors: Surveyors,
    pub job_surveyors: Surveyors,
    /// These users have a thread that stops their jobs.
    pub stoppers: BTreeSet<Uid>,
    pub limiter: Limiter,
    /// The timer's thread sleeps until then.
    pub timer: Option<Tick>,
}

/// The settings that the driver has been asked for: who has asked, and where their write waits.
#[derive(Default)]
pub(super) struct PendingSettings {
    pub by_id: HashMap<u64, (Uid, Sender<Result<(), Rejection>>)>,
    pub last_id: u64,
}

/// Each of these pokes one user's thread.
#[derive(Default)]
pub(super) struct Surveyors(HashMap<Uid, SyncSender<()>>);

impl Surveyors {
    /// Has the user's thread look now. One that is missing is started, on `follow`.
    pub fn poke(
        &mut self,
        engine: &'static Engine,
        user: Uid,
        follow: fn(&'static Engine, Uid, &Receiver<()>),
    ) {
        if let Some(poke) = self.0.get(&user) {
            let _ = poke.try_send(());
            return;
        }
        let (poke, pokes) = mpsc::sync_channel(1);
        match thread::Builder::new()
            .name("survey".into())
            .spawn(move || follow(engine, user, &pokes))
        {
            Ok(_) => drop(self.0.insert(user, poke)),
            Err(error) => log::error!("cannot start a thread to follow uid {user}: {error}"),
        }
    }

    /// The user's thread has nothing left to look at, and ends.
    pub fn retire(&mut self, user: Uid) {
        self.0.remove(&user);
    }
}

/// The way to the thread for the limits on memory, which runs only while there are shares or limits.
#[derive(Default)]
pub(super) struct Limiter {
    pub poke: Option<SyncSender<()>>,
    pub answers: Vec<(Limit, LimitOutcome)>,
}

impl Limiter {
    pub fn answer(&mut self, limit: Limit, outcome: LimitOutcome) {
        if let Some(poke) = &self.poke {
            self.answers.push((limit, outcome));
            let _ = poke.try_send(());
        }
    }
}
