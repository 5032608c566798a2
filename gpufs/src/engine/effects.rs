//! Carrying out the ledger's effects. Nothing here waits.

use ledger::{Change, Departure, Effect, Notice};

use super::diagnostics::Subject;
use super::enforcement::not_in_force;
use super::transaction::{Core, Transaction};
use super::{presence, remains, stopper, survey};
use crate::accounts::Entry;
use crate::driver::wire::Order;
use crate::host::{self, clock};
use crate::notify::{FORMAT_VERSION, Message};

impl Transaction {
    /// Carries out the effects of the commands so far, and brings all that mirrors the ledger up to date.
    pub(super) fn settle(&mut self) {
        let Core { ledger, access, .. } = &mut **self;
        if let Some(Err(error)) = access.as_mut().map(|access| access.set(ledger.node_access()))
            && ledger.enforcement() == common::status::Mode::Deny
        {
            let fault = not_in_force(error);
            log::warn!("{fault}");
            ledger.set_filter(false, Some(fault));
        }

        let effects = self.ledger.take_effects();
        let is_eventful = effects.iter().any(|effect| matches!(effect, Effect::Announce(_)));
        effects.into_iter().for_each(|effect| self.carry_out(effect));
        if self.state_file.is_behind() {
            self.store(&[]);
        }
        if is_eventful {
            self.engine.changed.notify_all();
            self.review_memory_limits();
        }

        let (engine, epoch) = (self.engine, self.engine.launch.time);
        let Core { ledger, script_locks, stamp_files, published, .. } = &mut **self;
        if script_locks.is_due() || (is_eventful && script_locks.publishing) {
            script_locks.sync(ledger);
        }
        stamp_files.sync(&ledger.stamps(epoch));
        published.sync(engine.view(ledger).published());
        self.wake_timer_if_late();
    }

    fn carry_out(&mut self, effect: Effect) {
        let engine = self.engine;
        match effect {
            Effect::Store(changes) => self.store(&changes),
            Effect::Announce(announcement) => {
                let line = engine.view(&self.ledger).event_line(&announcement);
                engine.diagnostics.announce(line);
                engine.diagnostics.count_event(&announcement.event);
                engine.jobs.note(engine.view(&self.ledger), &engine.job_cgroups, &announcement);
            }
            Effect::Notify(notice) => self.notify(&notice),
            Effect::Sample(index) => engine.driver.send(&Order::Sample { index }),
            Effect::SetPaused(paused) => engine.driver.set_paused(paused),
            Effect::Survey(user) => {
                if !self.ledger.leftovers(user).is_empty() {
                    self.pending.surveyors.poke(engine, user, survey::follow);
                }
            }
            Effect::SurveyJobs(user) => {
                if !self.ledger.exited_jobs(user).is_empty() {
                    self.pending.job_surveyors.poke(engine, user, remains::follow);
                }
            }
            Effect::CheckPresence(user) => presence::check_soon(engine, user),
            Effect::RemoveScriptLock(board) => {
                let Core { ledger, script_locks, .. } = &mut **self;
                script_locks.remove(board, ledger);
            }
            Effect::Unwatch(process) => self.watcher.remove(process),
            Effect::Meter(uuid, used) => {
                engine.diagnostics.count_idleness(&uuid, used.is_idle_while_wanted, clock::now());
                engine.accounts.note(Entry::Board(uuid, used));
            }
            Effect::Stop(user) => {
                engine.jobs.note_stops(&self.ledger, user);
                stopper::start(engine, &mut self.pending.stoppers, user);
            }
            Effect::Signal(id) => {
                self.ledger.job(id).into_iter().for_each(|job| stopper::warn(engine, job.clone()))
            }
            Effect::FindExcess { board, user, pids, seen_at } => {
                stopper::find_excess(engine, board, user, pids, seen_at)
            }
            Effect::Refuse(id, refusal) => {
                drop(self.pending.clients.get(&id).map(|it| it(id, Err(refusal))))
            }
            Effect::Dequeued { id, arrived, why } => {
                // A submitted task that only makes way for others comes back with the same arrival.
                if why != Departure::Withdrawn {
                    engine.accounts.note(Entry::Wait(id.user, arrived));
                }
                match why {
                    Departure::Served => engine.diagnostics.count_wait(clock::now().since(arrived)),
                    Departure::Exited
                    | Departure::Absent
                    | Departure::TimedOut
                    | Departure::Withdrawn
                    | Departure::Impossible => drop(self.pending.clients.remove(&id)),
                }
            }
        }
    }

    fn store(&mut self, changes: &[Change]) {
        let Core { state_file, ledger, .. } = &mut **self;
        let saved = state_file.save(changes, ledger.snapshot());
        self.note_storage(&saved);
    }

    fn notify(&self, notice: &Notice) {
        let (engine, view) = (self.engine, self.engine.view(&self.ledger));
        let (prefs, user) = (self.ledger.prefs_of(notice.user), engine.names.user(notice.user));
        let (job, name) = notice.news.job().map(|(id, name)| (id, name.to_owned())).unzip();
        let message = Message {
            version: FORMAT_VERSION,
            notice: notice.news.name(),
            headline: notice.news.headline(),
            time: view.clock.show(view.clock.now),
            host: host::name(),
            email: notice.news.address(&user, prefs.email),
            user,
            uid: notice.user,
            job,
            name: name.filter(|name| !name.is_empty()),
            boards: notice.boards.clone(),
            message: view.message(notice),
        };
        let own = prefs.notify.map(|program| {
            move |user, line: &str| {
                engine.jobs.launcher.notify(user, &program, line).map_err(|why| why.to_string())
            }
        });
        engine.notifier.send(message, self.config.notify.command.clone(), own, |outcome| {
            let warning = outcome.err().map(|why| format!("notify.command has failed: {why}"));
            engine.diagnostics.warn(Subject::Notify, warning);
        });
    }
}
