//! Requests from the command line, and serving those that wait.

use std::io;
use std::time::Duration;

use common::Uid;
use common::protocol::{Granted, Lock, Turn, Until};
use common::status::HoldKind;
use common::text::{escape, shorten};

use super::{Core, Daemon, HAND_OVER, NAME};
use crate::clock::Tick;
use crate::events::Event;
use crate::ledger::{Board, Departure, Ending, Hold, Outlook, ProcessId, Term, Uuid, Waiter};
use crate::process::caller::Caller;
use crate::process::watch::Pinned;
use crate::refusal::Refusal;
use crate::store::Change;
use crate::{greeting, select};

/// A waiter that is connected.
pub(super) struct Parked {
    client: Client,
    /// It waits for more than a hand-over, so its turn will be news.
    in_earnest: bool,
}

/// Tells a caller its turn, without blocking. It fails if the caller has gone or given up.
pub type Client = Box<dyn Fn(Turn) -> io::Result<()> + Send>;

impl Daemon {
    /// Unless it is refused, the caller hears through `client`, now or when its turn comes.
    pub fn lock(
        &'static self,
        caller: &Caller,
        lock: &Lock,
        arrived: Tick,
        client: Client,
    ) -> Result<(), Refusal> {
        let (uid, term) = match lock.until {
            Until::Job => caller.named_process(None).map(|(uid, own)| (uid, Term::Process(own)))?,
            Until::Process(pid) => {
                caller.named_process(Some(pid)).map(|(uid, it)| (uid, Term::Process(it)))?
            }
            Until::Terminal => (caller.user, caller.terminal_term()?),
            Until::Milliseconds(span) => {
                (caller.user, Term::Timed { until: arrived + Duration::from_millis(span) })
            }
            Until::Hog => (caller.user, Term::Hog),
        };
        // An `unlock` in the terminal must not take the board from under a job that it started.
        let terminal = caller.terminal.filter(|_| lock.until != Until::Job);
        let hold = Hold { token: Some(lock.token), ..Hold::new(term, arrived, terminal) };
        let command = shorten(&escape(&lock.command), 40);
        // A job's process is still `gpulock`, which has yet to become the command.
        let hold = match lock.until {
            Until::Job => hold.for_program(&command),
            _ => hold.for_program(&caller.program_of(term)),
        };
        let has_job = |board: &Board| board.hold_of_kind(HoldKind::Process).is_some();
        let may_be_inside = lock.wait
            && self.read(|view| view.machine.ledger.boards().any(|(_, board)| has_job(board)));
        let ancestors = if may_be_inside { caller.ancestors() } else { Vec::new() };
        self.names.prepare(uid, arrived + NAME);

        // After a restart, even if the driver cannot yet say which boards there are.
        let mut core = self.core.lock();
        if core.machine.ledger.rejoin(uid, lock.token) {
            self.park(&mut core, uid, lock.token, Parked { client, in_earnest: true });
            return Ok(());
        }
        while core.machine.is_starting(Tick::now()) && self.wait(&mut core, arrived + HAND_OVER) {}
        // Naming a board that is already held for the same process is only a repeat.
        let repeats = |job| Some(job) == term.process() && !lock.selectors.boards.is_empty();
        let (inside, enclosing): (Vec<Uuid>, Vec<ProcessId>) = (core.machine.ledger.boards())
            .flat_map(|(uuid, board)| board.holds().iter().map(move |hold| (uuid, hold)))
            .filter(|(_, hold)| lock.wait && hold.token != Some(lock.token))
            .filter_map(|(uuid, hold)| {
                if let Term::Process(job) = hold.term { Some((uuid.clone(), job)) } else { None }
            })
            .filter(|(_, job)| {
                !repeats(*job) && (ancestors.contains(&job.pid) || Some(*job) == term.process())
            })
            .unzip();
        let job = select::job(self.view(&core.machine), lock, &inside)?;
        drop(core);

        let waiter = Waiter {
            uid,
            client: caller.process.ok_or(Refusal::OtherNamespace)?,
            job,
            hold,
            command,
            enclosing,
            absent: false,
        };
        if lock.wait {
            return self.wait_in_line(waiter, lock.token, client);
        }
        let boards = self.acquire(waiter.ask(arrived), arrived + HAND_OVER)?;
        self.update(|core, _| self.deliver(core, uid, lock.token, &boards, &client));
        Ok(())
    }

    fn wait_in_line(
        &'static self,
        waiter: Waiter,
        token: u64,
        client: Client,
    ) -> Result<(), Refusal> {
        self.learn_limits(waiter.uid, waiter.hold.since + HAND_OVER);
        let pinned: Vec<Pinned> = waiter.processes().map(Pinned::open).collect::<Result<_, _>>()?;
        let (uid, core) = (waiter.uid, &mut *self.core.lock());
        let now = self.prepare_to_decide(core, uid);
        core.watch(pinned)?;
        let decision = core.decide(&waiter.ask(now), now);
        match decision.answer {
            Err(refusal @ Refusal::TooMany(_)) => return Err(refusal),
            Err(Refusal::OverLimit { limit, .. }) if waiter.job.count > limit => {
                return Err(Refusal::OverLimit { limit, owned: Vec::new() });
            }
            // Whoever waits has just been served, so these are boards that none of them can use.
            Ok(grant) if !decision.provisional => {
                if let Some(boards) = self.grant(core, &grant, now)? {
                    self.deliver(core, uid, token, &boards, &client);
                    return Ok(());
                }
            }
            _ => {}
        }
        core.machine.ledger.may_join(uid)?;
        let event = Event::WaitBegan { pid: waiter.client.pid, count: waiter.job.count };
        self.save_ahead(core, &Change { joined: Some(waiter.clone()), ..Change::default() })?;
        core.machine.ledger.join(waiter);
        self.announce(&mut core.machine, event, None, Some(uid));
        self.park(core, uid, token, Parked { client, in_earnest: !decision.provisional });
        Ok(())
    }

    fn park(&'static self, core: &mut Core, uid: Uid, token: u64, parked: Parked) {
        let view = self.view(&core.machine);
        if let Some((place, outlook)) = core.machine.ledger.place_of(uid, token, view.calendar.now)
        {
            // One that has gone is dropped when its exit is noticed.
            let _ = (parked.client)(Turn::Waiting {
                place: place as u32,
                stalled: outlook == Outlook::Stalled,
                limited: outlook == Outlook::Limited,
                holders: greeting::holders(view),
            });
        }
        core.clients.insert((uid, token), parked);
        self.serve_queue(core);
    }

    /// Gives boards to each waiter that can have them now.
    pub(super) fn serve_queue(&'static self, core: &mut Core) {
        while !core.clients.is_empty() {
            let now = Tick::now();
            let Some(grant) = core.machine.ledger.next_turn(now) else {
                if core.machine.ledger.reclaim_for_queue(now) {
                    self.settle(core);
                }
                break;
            };
            let (uid, token) = (grant.uid(), grant.token().unwrap_or_default());
            let waiter = core.machine.ledger.queue().find(uid, Some(token));
            let (command, waited) =
                waiter.map(|it| (it.command.clone(), now.since(it.hold.since))).unwrap_or_default();
            // If it cannot be stored, or an old script was quicker, the next change tries again.
            let Ok(Some(boards)) = self.grant(core, &grant, now) else { break };
            if let Some(Parked { client, in_earnest }) = core.clients.remove(&(uid, token)) {
                self.deliver(core, uid, token, &boards, &client);
                if in_earnest || waited >= HAND_OVER {
                    self.tell_turn(core, uid, &boards, &command, waited);
                }
            }
        }
        core.turns_told.retain(|uid| core.machine.ledger.queue().users().contains(uid));
    }

    /// A caller that cannot be told of its boards does not keep them.
    fn deliver(
        &'static self,
        core: &mut Core,
        uid: Uid,
        token: u64,
        boards: &[Uuid],
        client: &Client,
    ) {
        let view = self.view(&core.machine);
        let ledger = &core.machine.ledger;
        let holds =
            boards.iter().filter_map(|uuid| ledger.board(uuid)).flat_map(|board| board.holds());
        let limit =
            |hold: &Hold| ledger.end_of(uid, hold).filter(|end| Some(*end) != hold.term.until());
        let cut_off = holds.filter(|hold| hold.token == Some(token)).filter_map(limit).min();
        let granted = Granted {
            indexes: view.indexes(boards),
            devices: view.devices(boards),
            uuids: boards.to_vec(),
            filtered: core.machine.denying,
            limit_seconds: cut_off
                .map(|end| end.since(view.calendar.now).as_secs_f64().round() as u64),
        };
        if client(Turn::Granted(granted)).is_err() {
            core.machine.ledger.end_request(uid, token, Ending::Withdrawn, Tick::now());
            self.settle(core);
        }
    }

    /// Returns the processes that they no longer need watched.
    pub(super) fn see_off_waiters(&self, core: &mut Core) -> Vec<ProcessId> {
        let mut let_go = Vec::new();
        for (waiter, why) in core.machine.ledger.take_departures() {
            if why != Departure::Served {
                core.clients.remove(&(waiter.uid, waiter.hold.token.unwrap_or_default()));
            }
            core.unsaved.left.push((waiter.uid, waiter.hold.token));
            let_go.extend(waiter.processes());
            self.count_wait(&waiter, why);
            let event = Event::WaitEnded { pid: waiter.client.pid, why };
            self.announce(&mut core.machine, event, None, Some(waiter.uid));
        }
        let_go
    }
}
