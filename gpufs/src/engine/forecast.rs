//! Making the ledger's forecast on the asker's own thread, outside the lock.

use std::sync::Arc;
use std::time::Duration;

use common::outlook::Outlook;
use ledger::{Forecast, Rehearsal, Tick, View};
use parking_lot::Mutex;

use super::Engine;
use crate::host::clock;

/// Time alone changes a forecast little, so one of an unchanged ledger is shown for this long.
const MAX_AGE: Duration = Duration::from_secs(2);
/// A forecast that has taken longer than this is shown after a change too, for ten times its cost. That keeps
/// a long queue's forecasts to a tenth of one core.
const CHEAP: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Latest {
    forecast: Arc<Forecast>,
    revision: Option<u64>,
    made_at: Tick,
    outlasts_changes: Duration,
}

impl Engine {
    /// This is [`read`](Self::read) with a forecast. Do not hold the backlog's lock.
    pub fn read_ahead<T>(&self, look: impl FnOnce(View<'_>) -> T) -> T {
        let forecast = self.forecast(&self.latest_forecast, false);
        self.read(|view| look(View { forecast: &forecast, ..view }))
    }

    pub fn outlook(&self) -> Outlook {
        let probe = self.forecast(&self.latest_probe, true);
        self.read_ahead(|view| view.outlook(&probe))
    }

    fn forecast(&self, latest: &Mutex<Latest>, has_newcomer: bool) -> Arc<Forecast> {
        let mut latest = latest.lock();
        let (age, revision) =
            (clock::now().since(latest.made_at), self.read(|view| view.ledger.revision()));
        let is_current = latest.revision == Some(revision) && age < MAX_AGE;
        if !is_current && age >= latest.outlasts_changes {
            let began = clock::thread_time();
            let rehearsal = self.jobs.with_backlog(|backlog| {
                let has_more = has_newcomer || backlog.totals().waiting > 0;
                let rehearsal = self.read(|view| view.ledger.rehearse(has_more));
                rehearsal.map(|it| it.with_backlog(backlog.clone()))
            });
            let rehearsal = rehearsal.map(|it| if has_newcomer { it.with_newcomer() } else { it });
            let forecast = rehearsal.map(Rehearsal::run).unwrap_or_default();
            let cost = clock::thread_time() - began;
            let outlasts_changes = if cost > CHEAP { 10 * cost } else { Duration::ZERO };
            let (forecast, revision, made_at) = (forecast.into(), Some(revision), clock::now());
            *latest = Latest { forecast, revision, made_at, outlasts_changes };
        }
        Arc::clone(&latest.forecast)
    }
}
