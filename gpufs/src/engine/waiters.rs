//! Noticing that a waiter's process has been stopped, as by Ctrl-Z, and that it goes on again.

use std::thread;
use std::time::Duration;

use ledger::{Ledger, ProcessId, RequestId};

use super::Engine;
use crate::host::procfs;

const PERIOD: Duration = Duration::from_millis(500);
/// This many waiters are looked at in each period, and as many that are known to be stopped.
const BATCH: usize = 32;

/// This never waits for the process, and so may be called under the lock.
fn is_stopped(process: ProcessId) -> bool {
    procfs::status(process.pid).is_ok_and(|status| status.stopped)
}

/// Has a waiter that is about to be served passed over if it is stopped, together with those behind it
/// that are too, as a whole sweep's are. Returns whether it did.
pub(super) fn pass_over_if_stopped(ledger: &mut Ledger, id: RequestId) -> bool {
    let stopped: Vec<_> =
        ledger.line_from(id).take_while(|(_, process)| is_stopped(*process)).collect();
    stopped.iter().for_each(|(id, _)| ledger.set_stopped(*id, true));
    !stopped.is_empty()
}

/// The kernel tells only a process's parent of a stop, so the waiters are looked at in turn.
pub fn watch(engine: &'static Engine) {
    for turn in 0.. {
        thread::sleep(PERIOD);
        let waiters = engine.read(|view| view.ledger.waiters_to_check(turn, BATCH));
        let mut changed: Vec<_> =
            waiters.into_iter().map(|(id, process)| (id, is_stopped(process))).collect();
        engine.read(|view| {
            changed.retain(|(id, is_stopped)| view.ledger.is_stopped(*id) != *is_stopped)
        });
        if !changed.is_empty() {
            engine.update(|ledger| {
                changed.into_iter().for_each(|(id, it)| ledger.set_stopped(id, it))
            });
        }
    }
}
