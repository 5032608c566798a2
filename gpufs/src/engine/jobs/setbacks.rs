//! Users whose tasks cannot be started just now. Those have no place in the queue, and so keep no board.

use std::time::Duration;

use common::Uid;
use common::jobs::JobId;
use jiff::Timestamp;

use super::desk::{Desk, Setback};
use crate::engine::Engine;
use crate::host::clock;
use crate::jobs::{self, LaunchError};

/// After a failure a user's tasks wait for as long as there have been failures, within these bounds.
const PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
/// An account that has not been found for this long has been removed, and is not just out of reach.
const REMOVED_AFTER: Duration = Duration::from_secs(3600);

impl Desk {
    /// Notes why a user's task cannot be started. It waits again unless that is hopeless.
    pub fn set_back(&mut self, user: Uid, job: Option<JobId>, why: LaunchError) {
        let now = clock::now();
        let earlier = self.records.setbacks.remove(&user).filter(|earlier| earlier.why == why);
        if earlier.is_none() {
            log::warn!("a job of uid {user} cannot be started: {why}");
        }
        let since = earlier.map_or(now, |earlier| earlier.since);
        let mut backlog = self.backlog();
        let hopeless = match why {
            LaunchError::Barred(_) => Vec::from_iter(job),
            LaunchError::NoAccount if now.since(since) >= REMOVED_AFTER => backlog.ids_of(user),
            _ => Vec::new(),
        };
        for job in hopeless {
            backlog.fail(job, &format!("It was not started: {why}."), Timestamp::now());
        }
        if !matches!(why, LaunchError::Barred(_)) {
            let until = now + now.since(since).clamp(PAUSES.0, PAUSES.1);
            self.records.setbacks.insert(user, Setback { why, since, until });
        }
    }
}

/// Holds back the tasks of those whose accounts have gone, and lets those go on whose accounts are in order
/// again. This waits for the user database, and for PAM.
pub fn review_accounts(engine: &'static Engine) {
    // An ordinary user's daemon runs its jobs as it runs itself.
    if !nix::unistd::geteuid().is_root() {
        return;
    }
    let users = engine.jobs.backlog.lock().users();
    for user in users {
        let denied_until = match Desk::unloaded(engine).records.setbacks.get(&user) {
            Some(Setback { why: LaunchError::Denied(_), until, .. }) => Some(*until),
            _ => None,
        };
        let outcome = match (jobs::look_up(user), denied_until) {
            (Err(why), _) => Err(why),
            (Ok(_), None) => Ok(()),
            (Ok(_), Some(until)) if until <= clock::now() => jobs::ask_pam(user),
            (Ok(_), Some(_)) => continue,
        };
        let mut desk = Desk::unloaded(engine);
        let was_checked = |it: &Setback| it.why == LaunchError::NoAccount || denied_until.is_some();
        match outcome {
            Err(why @ (LaunchError::NoAccount | LaunchError::Denied(_))) => {
                desk.set_back(user, None, why)
            }
            _ if desk.records.setbacks.get(&user).is_some_and(was_checked) => {
                desk.records.setbacks.remove(&user);
            }
            _ => continue,
        }
        let _ = desk.finish();
    }
}
