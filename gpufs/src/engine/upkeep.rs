//! Noticing what changes on a server without anyone's telling the daemon: accounts that go or come back,
//! and locks that are abandoned. The user database can stall, so this has a thread to itself.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use nix::unistd::User;

use super::stale_locks::StaleLocks;
use super::{Engine, jobs};

const PERIOD: Duration = Duration::from_secs(3);

pub fn watch(engine: &'static Engine) -> ! {
    let mut locks = StaleLocks::default();
    // By then the sessions that an earlier daemon has opened have reported.
    thread::sleep(PERIOD);
    jobs::sessions::open_for_all(engine);
    loop {
        jobs::sessions::mend(engine);
        locks.review(engine);
        jobs::setbacks::review_accounts(engine);
        let bookers: BTreeSet<_> = engine
            .read(|view| view.ledger.calendar().bookings.values().map(|it| it.user).collect());
        for user in bookers {
            if let Ok(account) = User::from_uid(user.into()) {
                engine.update(|ledger| ledger.set_account(user, account.map(|it| it.name)));
            }
        }
        thread::sleep(PERIOD);
    }
}
