//! Users' own preferences.

use common::Uid;
use common::protocol::{Prefs, PrefsChange};
use ledger::Refusal;

use super::{Engine, NAME_TIMEOUT};
use crate::host::caller::Caller;
use crate::host::{clock, subuids};

/// Changes the preferences that are given, and returns them all.
pub fn prefs(
    engine: &'static Engine,
    user: Uid,
    change: PrefsChange,
    caller: &Caller,
) -> Result<Prefs, Refusal> {
    let (by, is_set) =
        (caller.user, |it: &Option<String>| it.as_ref().is_some_and(|it| !it.is_empty()));
    let is_own = caller.uid == user && caller.process.is_some() && caller.inner_pid.is_none();
    if is_set(&change.notify) && (!is_own || user == 0) {
        return Err(Refusal::ForeignProgram);
    }
    // A user has 65,536 subordinate uids, and could store preferences under each. A directory's real
    // accounts often lie in those ranges too.
    let lacks_account = || !engine.names.exists(user, clock::now() + 10 * NAME_TIMEOUT);
    if (change.login == Some(false) || is_set(&change.email) || is_set(&change.notify))
        && subuids::is_subordinate(user)
        && lacks_account()
    {
        return Err(Refusal::NoAccount { user });
    }
    let kept = engine.data_files.lock();
    if let Some(all) = engine.read(|view| view.ledger.propose_prefs(user, change))? {
        kept.files.save_prefs(&all).map_err(|error| Refusal::trouble("store them", error))?;
        engine.names.prepare(user, clock::now() + NAME_TIMEOUT);
        engine.update(|ledger| ledger.change_prefs(all, user, by));
    }
    Ok(engine.read(|view| view.ledger.prefs_of(user)))
}
