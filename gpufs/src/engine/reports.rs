//! Passing on to the ledger what the driver's process reports.

use std::collections::BTreeMap;
use std::time::Duration;

use ledger::{DriverError, Ledger, Settings, Uuid};

use super::Engine;
use super::transaction::{Core, Transaction};
use crate::driver::Listener;
use crate::driver::wire::Report;
use crate::host::{clock, subuids};

/// A sample waits this long for the names of users who have not been seen before.
const NEW_NAMES_TIMEOUT: Duration = Duration::from_millis(50);

impl Listener for &'static Engine {
    fn settings(&self) -> BTreeMap<Uuid, Settings> {
        self.read(|view| view.ledger.settings().clone())
    }

    fn report(&self, mut report: Report) {
        if let Report::Sampled { uuid, sample, instances } = &mut report {
            let samples = instances.iter_mut().flat_map(|it| &mut it.sample).chain([&mut *sample]);
            for process in samples.flat_map(|it| it.processes.iter_mut().flatten()) {
                process.uid = process.uid.map(|uid| subuids::user_of(process.pid, uid));
            }
            // An intruder, or the holder of an old script's lock, is then shown by name.
            let deadline = clock::now() + NEW_NAMES_TIMEOUT;
            let samples = instances.iter().flat_map(|instance| &instance.sample).chain([&*sample]);
            let users =
                samples.flat_map(|it| it.processes.iter().flatten()).filter_map(|it| it.uid);
            let locker = self.read(|view| view.board_by_uuid(uuid)?.script_lock());
            users.chain(locker).for_each(|uid| self.names.prepare_once(uid, deadline));
        }
        Transaction::run(self, |core| take_in(core, report));
    }

    fn died(&self, why: String) {
        self.update(|ledger| ledger.driver_died(DriverError(why)));
    }

    fn hung(&self) {
        self.update(Ledger::driver_hung);
    }
}

fn take_in(Core { ledger, pending, .. }: &mut Core, report: Report) {
    match report {
        Report::Started { version, count } => ledger.driver_started(version, count),
        Report::Failed { why } => ledger.driver_failed(why),
        Report::Identified { index, facts } => ledger.identify(index.into(), facts),
        Report::Sampled { uuid, sample, instances } => ledger.sampled(&uuid, sample, instances),
        Report::Lost { index, why } => ledger.board_lost(index, why),
        Report::Unanswered { index, why } => ledger.board_unanswered(index, why),
        Report::Xid { index, xid } => ledger.xid(index, xid),
        Report::Linked(links) => links.iter().for_each(|([a, b], link)| ledger.link([a, b], *link)),
        Report::Set { id, uuid, change, settings, outcome } => {
            // The writer may have given up. What the driver has taken is recorded regardless.
            let asked = pending.settings.by_id.remove(&id);
            if outcome.is_ok() {
                ledger.announce_setting(
                    &uuid,
                    change.describe(),
                    asked.as_ref().map(|(by, _)| *by),
                );
            }
            ledger.remember_settings(uuid, settings);
            // The writer goes on only once it has the lock, which is after this has been stored.
            let _ = asked.map(|(_, writer)| writer.send(outcome));
        }
        Report::Limited(limit, outcome) => pending.limiter.answer(limit, outcome),
        Report::NotRestored { uuid, settings, why } => {
            log::warn!("a setting of {uuid} was not applied again: {why}");
            ledger.remember_settings(uuid, settings);
        }
    }
}
