//! Feeding the accounts and the counters, and reporting from them.

use std::time::Duration;

use common::protocol::Fault;
use common::report::{FORMAT_VERSION, Query, Report};
use common::status::WAIT_BOUNDS;

use super::Daemon;
use crate::accounts::{Entry, Trouble, Use};
use crate::clock::Tick;
use crate::ledger::{Departure, Waiter};
use crate::machine::Machine;
use crate::refusal::Refusal;

const BEHIND: &str = "accounts";
const DAMAGED: &str = "damaged accounts";

impl Daemon {
    pub fn keep_accounts(&self, boot_id: String) -> ! {
        self.accounts.keep(boot_id, &|uid| self.names.user(uid), |Trouble { behind, damage }| {
            self.note(|machine| {
                machine.warn(BEHIND, behind);
                if damage.is_some() {
                    machine.warn(DAMAGED, damage);
                }
                machine.config.accounts.retention
            })
        })
    }

    /// After each sample of a board, and each change of its owner.
    pub(super) fn meter(&self, machine: &Machine, uuid: &str) {
        let Some(board) = machine.ledger.board(uuid) else { return };
        let sample = machine.inventory.get(board.index).and_then(|slot| slot.sample.as_ref());
        let readings = sample.filter(|_| board.usage().is_some()).map(|sample| &sample.readings);
        // The work on a board in MIG mode is its instances', and the power is its own.
        let usage = board.usage().filter(|usage| usage.occupied && !usage.mig);
        let tenure = board.tenure.as_ref();
        let users = usage.iter().flat_map(|usage| usage.users.iter().flatten().copied());
        let state = Use {
            index: board.index,
            owner: tenure.map(|tenure| (tenure.uid, tenure.since)),
            owner_works: tenure.zip(usage).is_some_and(|(it, usage)| {
                usage.users.is_empty() || usage.includes_work_of(it.uid)
            }),
            unheld: users
                .filter(|uid| tenure.is_none_or(|tenure| tenure.is_intruder(*uid)))
                .collect(),
            utilization: readings.and_then(|readings| readings.utilization),
            watts: readings
                .and_then(|readings| readings.power)
                .filter(|_| !board.index.is_instance()),
        };
        self.accounts.note(Entry::Board(uuid.into(), state));
    }

    pub(super) fn count_wait(&self, waiter: &Waiter, why: Departure) {
        self.accounts.note(Entry::Wait(waiter.uid, waiter.hold.since));
        if why == Departure::Served {
            let (mut counters, waited) =
                (self.counters.lock(), Tick::now().since(waiter.hold.since));
            for (count, bound) in counters.waits_within.iter_mut().zip(WAIT_BOUNDS) {
                *count += u64::from(waited <= Duration::from_secs(bound.into()));
            }
            counters.waits += 1;
            counters.waited_seconds += waited.as_millis() as f64 / 1000.0;
        }
    }

    pub(super) fn count_refusal(&self, fault: Fault) {
        *self.counters.lock().refusals.entry(fault).or_default() += 1;
    }

    /// It reads the disk: call it on the asking user's lane.
    pub fn accounts_report(&self, query: &Query) -> Result<Report, Refusal> {
        let slow =
            (!self.accounts.flush()).then(|| "the latest use has yet to be written".to_owned());
        let ([since, until], rows, total) = self.accounts.report(query).inspect_err(|refusal| {
            // The writer never looks at old hours, and so would not notice.
            if let Refusal::NoAccounts(why) = refusal {
                self.note(|machine| {
                    machine.warn(DAMAGED, Some(format!("the accounts could not be read: {why}")))
                });
            }
        })?;
        let (host, behind) =
            self.read(|view| (view.host(), view.machine.warnings.get(BEHIND).cloned()));
        let simulated = self.launch.simulated;
        Ok(Report {
            version: FORMAT_VERSION,
            host,
            simulated,
            since,
            until,
            by: query.by,
            rows,
            total,
            warning: behind.or(slow),
        })
    }
}
