//! Taking in what the driver process reports.

use std::collections::BTreeMap;
use std::time::Duration;

use common::Uid;
use common::status::DriverState;

use super::{Core, Daemon};
use crate::clock::Tick;
use crate::driver::Listener;
use crate::driver::wire::{Report, Settings};
use crate::events::Event;
use crate::ledger::{LOST_AFTER, Uuid};
use crate::machine::Changed;

/// How long a sample waits for the names of users who have not been seen before.
const NEW_NAMES: Duration = Duration::from_millis(50);

impl Listener for &'static Daemon {
    fn settings(&self) -> BTreeMap<Uuid, Settings> {
        self.read(|view| view.machine.settings.clone())
    }

    fn report(&self, report: Report) {
        if let Report::Sampled { sample, instances, .. } = &report {
            // So that an intruder is reported by name.
            let deadline = Tick::now() + NEW_NAMES;
            let samples = instances.iter().flat_map(|instance| &instance.sample).chain([sample]);
            let users =
                samples.flat_map(|it| it.processes.iter().flatten()).filter_map(|it| it.uid);
            users.for_each(|uid| self.names.prepare_once(uid, deadline));
        }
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
    fn take_in(&'static self, core: &mut Core, report: Report, now: Tick) {
        match report {
            // The last words of a child that is being let go.
            Report::Sampled { .. } | Report::Lost { .. } | Report::Unanswered { .. }
                if core.machine.is_paused() => {}
            Report::Started { version, count } => {
                core.machine.driver.version = version;
                core.machine.count_boards(count, now);
                core.unsaved.all = true;
            }
            Report::Failed { why } => {
                core.machine.lose_all();
                self.driver_is(core, DriverState::Unavailable, Some(why));
            }
            Report::Identified { index, facts } => {
                core.machine.identify(index.into(), facts, now);
                core.unsaved.all = true;
            }
            Report::Sampled { uuid, sample, instances } => {
                // Starts the lookup, so that the name is there when someone reads.
                let script_lock =
                    core.machine.ledger.board(&uuid).and_then(|board| board.script_lock);
                script_lock.inspect(|uid| drop(self.names.user(*uid)));
                self.driver_is(core, DriverState::Ready, None);
                match core.machine.sampled(&uuid, sample, now) {
                    Changed::Nothing => {}
                    Changed::Tenure => drop(core.unsaved.touch(&uuid)),
                    Changed::Waiver => core.unsaved.all = true,
                }
                if let Some(index) = core.machine.ledger.board(&uuid).map(|board| board.index) {
                    core.unsaved.all |= core.machine.partitioned(index.board, instances, now);
                    let parts = core
                        .machine
                        .inventory
                        .instances(index.board)
                        .filter_map(|(_, slot)| slot.uuid());
                    parts.chain([&uuid]).for_each(|uuid| self.meter(&core.machine, uuid));
                }
            }
            Report::Lost { index, why } => {
                self.driver_is(core, DriverState::Ready, None);
                core.machine.lose(index, Some(why));
            }
            Report::Unanswered { index, why } => {
                self.driver_is(core, DriverState::Ready, None);
                core.machine.mark_unanswered(index, &why);
            }
            Report::Xid { index, xid } => self.report_xid(core, index, xid),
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
        self.unsaved.all |= self.machine.settings.insert(uuid, settings) != Some(settings);
    }
}
