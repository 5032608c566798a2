//! Taking in what the driver process reports.

use std::collections::BTreeMap;

use common::Uid;
use common::status::DriverState;

use super::{Core, Daemon};
use crate::clock::Tick;
use crate::driver::Listener;
use crate::driver::wire::{Report, Settings};
use crate::events::Event;
use crate::ledger::{LOST_AFTER, Uuid};

impl Listener for &'static Daemon {
    fn settings(&self) -> BTreeMap<Uuid, Settings> {
        self.read(|view| view.machine.settings.clone())
    }

    fn report(&self, report: Report) {
        self.update(|core, now| self.take_in(core, report, now));
    }

    fn died(&self, why: String) {
        self.update(|core, _| self.driver_is(core, DriverState::Unavailable, Some(why)));
    }

    fn hung(&self) {
        let why = format!("the driver has not answered for {} s", LOST_AFTER.as_secs());
        self.update(|core, _| self.driver_is(core, DriverState::Hung, Some(why)));
    }
}

impl Daemon {
    fn take_in(&self, core: &mut Core, report: Report, now: Tick) {
        match report {
            // The last words of a child that is being let go.
            Report::Sampled { .. } | Report::Lost { .. } if core.machine.is_paused() => {}
            Report::Started { version, count } => {
                core.machine.driver.version = version;
                core.machine.count_boards(count, now);
                core.unsaved = true;
            }
            Report::Failed { why } => {
                core.machine.lose_all();
                self.driver_is(core, DriverState::Unavailable, Some(why));
            }
            Report::Identified { index, facts } => {
                core.machine.identify(index, facts, now);
                core.unsaved = true;
            }
            Report::Sampled { uuid, sample } => {
                // Starts the lookups, so that the names are there when someone reads.
                let users = sample.processes.iter().flatten().filter_map(|process| process.uid);
                let script_lock =
                    core.machine.ledger.board(&uuid).and_then(|board| board.script_lock);
                users.chain(script_lock).for_each(|uid| drop(self.names.user(uid)));
                self.driver_is(core, DriverState::Ready, None);
                core.unsaved |= core.machine.sampled(&uuid, sample, now);
            }
            Report::Lost { index, why } => {
                self.driver_is(core, DriverState::Ready, None);
                core.machine.lose(index, Some(why));
            }
            Report::Linked(links) => {
                links.iter().for_each(|([a, b], link)| core.machine.ledger.set_link([a, b], *link));
            }
            Report::Set { id, uuid, change, settings, outcome } => {
                // The writer may have given up; what the driver has taken is recorded regardless.
                let asked = core.settings_asked.remove(&id);
                if outcome.is_ok() {
                    let (file, value) = change.describe();
                    let by = asked.as_ref().map(|(uid, _)| *uid);
                    self.announce(&mut core.machine, Event::Set { file, value }, Some(&uuid), by);
                }
                core.remember(uuid, settings);
                // The writer goes on only once it has the lock, which is after this is stored.
                if let Some((_, writer)) = asked {
                    let _ = writer.send(outcome);
                }
            }
            Report::NotRestored { uuid, settings, why } => {
                log::warn!("a setting of {uuid} was not applied again: {why}");
                core.remember(uuid, settings);
            }
        }
    }

    /// What the driver process says of itself does not end a pause.
    fn driver_is(&self, core: &mut Core, state: DriverState, error: Option<String>) {
        if !core.machine.is_paused() {
            self.set_driver(core, state, error, None);
        }
    }

    pub(super) fn set_driver(
        &self,
        core: &mut Core,
        state: DriverState,
        error: Option<String>,
        by: Option<Uid>,
    ) {
        let driver = &mut core.machine.driver;
        if (driver.state, &driver.error) != (state, &error) {
            (driver.state, driver.error) = (state, error.clone());
            self.announce(&mut core.machine, Event::Driver { state, error }, None, by);
            // Boards now have a time by which they are lost.
            let _ = self.alarm.write(1);
        }
    }
}

impl Core {
    fn remember(&mut self, uuid: Uuid, settings: Settings) {
        self.unsaved |= self.machine.settings.insert(uuid, settings) != Some(settings);
    }
}
