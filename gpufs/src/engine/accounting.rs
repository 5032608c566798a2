//! Keeping the accounts, and reporting from them.

use common::report::{FORMAT_VERSION, Query, Report};
use ledger::Refusal;

use super::Engine;
use super::diagnostics::Subject;
use crate::accounts::Trouble;
use crate::host;

pub fn keep(engine: &Engine) -> ! {
    let round_ended = |Trouble { behind, damage }| {
        engine.diagnostics.warn(Subject::AccountsBehind, behind);
        if damage.is_some() {
            engine.diagnostics.warn(Subject::DamagedAccounts, damage);
        }
        engine.config(|config| config.accounts.retention)
    };
    engine.accounts.keep(engine.launch.boot_id.clone(), &|uid| engine.names.user(uid), round_ended)
}

/// This reads the disk, so call it on the asking user's lane.
pub fn report(engine: &Engine, query: &Query) -> Result<Report, Refusal> {
    let slow =
        (!engine.accounts.flush()).then(|| "the latest use has yet to be written".to_owned());
    let ([since, until], rows, total) = engine.accounts.report(query).inspect_err(|refusal| {
        // The writer never looks at old hours, and so would not notice.
        if let Refusal::NoAccounts(why) = refusal {
            let warning = format!("the accounts could not be read: {why}");
            engine.diagnostics.warn(Subject::DamagedAccounts, Some(warning));
        }
    })?;
    Ok(Report {
        version: FORMAT_VERSION,
        host: host::name(),
        simulated: engine.launch.simulated,
        since,
        until,
        by: query.by,
        rows,
        total,
        warning: engine.diagnostics.warning(Subject::AccountsBehind).or(slow),
    })
}
