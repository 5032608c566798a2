//! The thread that launches the tasks which have got boards, and looks after those that run.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::thread;
use std::time::Duration;

use common::jobs::TaskId;
use jiff::Timestamp;
use ledger::batch::{Retention, Run};
use ledger::{ProcessId, RequestId, Tick};

use super::desk::Desk;
use super::sessions;
use crate::engine::{Engine, requests};
use crate::host::watch::Pinned;
use crate::host::{clock, procfs};
use crate::jobs::{LAUNCH_TIMEOUT, LaunchError};

/// While there are jobs, their boards are read and their processes looked for this often.
const PERIOD: Duration = Duration::from_secs(1);
/// The readings are stored, and old jobs dropped, this often. That is sooner once jobs of so many bytes have ended.
const UPKEEP_PERIOD: Duration = Duration::from_secs(60);
const UPKEEP_BYTES: u64 = 16 << 20;
/// A supervisor that has been launched has this long to ask for its task.
const START_TIMEOUT: Duration = Duration::from_secs(30);

struct Dispatcher {
    engine: &'static Engine,
    /// The tasks that have boards and no process yet, each with when it is given up on.
    launched: BTreeMap<RequestId, Tick>,
    /// The ledger has been told to stop these.
    cancelled: BTreeSet<RequestId>,
    next_look: Tick,
    last_upkeep: Tick,
    /// When this began, by both clocks.
    began: (Tick, Timestamp),
}

pub fn dispatch(engine: &'static Engine) -> ! {
    let (launched, cancelled, next_look) = Default::default();
    let began = (clock::now(), Timestamp::now());
    let mut dispatcher =
        Dispatcher { engine, launched, cancelled, next_look, last_upkeep: began.0, began };
    loop {
        let is_idle = dispatcher.round();
        let due = if is_idle { dispatcher.next_upkeep() } else { dispatcher.next_look };
        let mut inbox = engine.jobs.inbox.lock();
        engine.jobs.rung.wait_while_for(
            &mut inbox,
            |inbox| !inbox.is_rung,
            due.since(clock::now()),
        );
        inbox.is_rung = false;
    }
}

impl Dispatcher {
    /// Returns whether there is no job to look after.
    fn round(&mut self) -> bool {
        let (mut desk, now) = (Desk::unloaded(self.engine), clock::now());
        let is_loaded = desk.load().is_ok();
        self.take_in(&mut desk);
        if self.next_look <= now {
            self.next_look = now + PERIOD;
            self.look_at_running(&desk);
            desk.take_readings();
            desk.save_runs();
        }
        if self.next_upkeep() <= now || desk.records.ended_bytes > UPKEEP_BYTES {
            self.last_upkeep = now;
            self.keep_up(&mut desk);
        }
        let starting = self.engine.read(|view| view.ledger.tasks_to_start());
        desk.backlog().time_out(&starting.into_values().collect(), clock::read());
        if is_loaded {
            let _ = desk.save();
        }
        self.stop_cancelled(&desk);
        desk.line_up();
        self.launch_granted(&mut desk);
        is_loaded && desk.backlog().is_empty() && self.engine.jobs.runs.lock().is_empty()
    }

    fn take_in(&mut self, desk: &mut Desk) {
        let mut inbox = self.engine.jobs.inbox.lock();
        let (xids, launches) = (take(&mut inbox.xids), take(&mut inbox.launches));
        let intrusions = take(&mut inbox.intrusions);
        drop(inbox);
        for (pid, board) in intrusions {
            let note = format!("pid {pid} has intruded on GPU {board}, which is someone else's.");
            let add = |job| self.engine.jobs.add_note(job, &note);
            crate::host::job_cgroups::jobs_around(pid).into_iter().for_each(add);
        }
        if !xids.is_empty() {
            let _ = desk.read(|database| database.add_xids(&xids));
        }
        for (id, task, outcome) in launches {
            match outcome {
                Ok(()) => drop(
                    self.launched.entry(id).and_modify(|it| *it = clock::now() + START_TIMEOUT),
                ),
                Err(why) => self.set_back(desk, id, task, why),
            }
        }
    }

    /// Takes back the boards of a task that could not be started. It waits again unless that is hopeless.
    fn set_back(&self, desk: &mut Desk, id: RequestId, task: TaskId, why: LaunchError) {
        // A launcher can fail although its supervisor runs, or an earlier daemon's does.
        if !self.engine.read(|view| view.ledger.tasks_to_start()).contains_key(&id) {
            return;
        }
        desk.set_back(id.user, Some(task.job), why);
        requests::withdraw(self.engine, id);
        desk.line_up();
    }

    fn launch_granted(&mut self, desk: &mut Desk) {
        let (engine, now) = (self.engine, clock::now());
        let granted = engine.read(|view| view.ledger.tasks_to_start());
        self.launched.retain(|id, _| granted.contains_key(id));
        for (id, task) in granted {
            let backlog = desk.backlog();
            let batch = backlog.get(task.job).filter(|_| backlog.may_start(id.user, task));
            let by = batch.map(|it| (it.record.by.clone(), it.record.asked.wish.terms.host));
            drop(backlog);
            match (by, self.launched.get(&id)) {
                (None, _) => requests::withdraw(engine, id),
                (_, Some(given_up)) if *given_up <= now => self.set_back(
                    desk,
                    id,
                    task,
                    LaunchError::Failed("its supervisor has not reported".into()),
                ),
                (_, Some(_)) => {}
                (Some((by, size)), None) => {
                    self.launched.insert(id, now + 2 * LAUNCH_TIMEOUT + START_TIMEOUT);
                    let launch = move || {
                        sessions::open(engine, id.user);
                        let awaits =
                            || engine.read(|view| view.ledger.tasks_to_start()).contains_key(&id);
                        let outcome =
                            engine.jobs.launcher.launch(task, id.token, &by, size, &awaits);
                        engine.jobs.post(|inbox| inbox.launches.push((id, task, outcome)));
                    };
                    if let Err(error) = thread::Builder::new().name("launch".into()).spawn(launch) {
                        self.set_back(desk, id, task, LaunchError::Failed(error.to_string()));
                    }
                }
            }
        }
    }

    fn stop_cancelled(&mut self, desk: &Desk) {
        let (backlog, told) = (desk.backlog(), take(&mut self.cancelled));
        for (id, task, run) in backlog.cancelled_runs() {
            self.cancelled.insert(id);
            if !told.contains(&id) {
                self.engine.update(|ledger| ledger.cancel_task(id, task, run));
            }
        }
    }

    /// Notes that each task still runs, and ends those that nobody is left to report on.
    fn look_at_running(&self, desk: &Desk) {
        let running = |(id, _, task): (_, _, &ledger::batch::Task)| Some((id, task.run.clone()?));
        let running = Vec::from_iter(desk.backlog().running().filter_map(running));
        for (id, run) in running {
            if self.is_lost(id, &run) {
                desk.backlog().end(id, None, Timestamp::now());
            } else {
                let seen = Some(Timestamp::now());
                desk.edit_running(id, |task| task.run.iter_mut().for_each(|run| run.seen = seen));
            }
        }
    }

    /// A process's start time cannot be read without the risk of a wait, so here a pid that has been
    /// used again by the same user puts off the verdict until that process has gone too.
    fn is_lost(&self, id: RequestId, run: &Run) -> bool {
        let is_there = |process: ProcessId| {
            let is_gone = Pinned::open_unchecked(process)
                .map(|it| it.is_none_or(|it| it.check_alive().is_err()));
            let is_anothers = procfs::status(process.pid).is_ok_and(|status| status.uid != id.user);
            !matches!(is_gone, Ok(true)) && !is_anothers
        };
        run.boot_id != self.engine.launch.boot_id
            || !(is_there(run.supervisor)
                || is_there(run.process)
                || self.engine.read(|view| view.ledger.job(id).is_some_and(|job| !job.has_ended())))
    }

    fn next_upkeep(&self) -> Tick {
        let soonest = self.engine.config(|it| it.jobs.keep.min(it.jobs.keep_environment));
        self.last_upkeep + soonest.clamp(PERIOD, UPKEEP_PERIOD)
    }

    fn keep_up(&self, desk: &mut Desk) {
        desk.backlog().touch_running(Timestamp::now());
        desk.records.ended_bytes = 0;
        // A wall clock that jumps ahead must not take the records with it.
        let (then, wall) = self.began;
        let steady =
            wall.saturating_add(clock::now().since(then)).unwrap_or(wall).min(Timestamp::now());
        let retention =
            self.engine.config(|it| Retention::at(steady, it.jobs.keep, it.jobs.keep_environment));
        let _ = desk.read(|database| database.prune(retention));
    }
}
