//! Following the records that Slurm's prolog and epilog keep.

use common::protocol::Granted;
use common::slurm;
use ledger::RequestId;

use super::transaction::Transaction;
use super::{Engine, NAME_TIMEOUT};
use crate::host::clock;

/// Tells the ledger which jobs Slurm runs now. The records are in memory, and only root can write them.
pub(super) fn follow(engine: &'static Engine) {
    let read = || slurm::read_all(&slurm::directory(&engine.launch.runtime_dir));
    let jobs = read();
    if engine.read(|view| view.ledger.slurm_jobs() != jobs) {
        jobs.iter()
            .for_each(|job| engine.names.prepare_once(job.user, clock::now() + NAME_TIMEOUT));
        // They are read again under the lock, so that an older reading cannot overtake a newer one.
        Transaction::run(engine, |core| core.ledger.set_slurm_jobs(read()));
    }
}

/// Returns a job's boards, once they are its own.
pub fn boards(engine: &'static Engine, job: u64) -> Option<Granted> {
    follow(engine);
    engine.read(|view| {
        let (boards, is_ready) = view.ledger.slurm_boards(job);
        is_ready.then(|| view.granted(RequestId { user: 0, token: 0 }, &boards))
    })
}
