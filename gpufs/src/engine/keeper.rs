//! Keeping the bookings and the recent use on disk, as the ledger changes them by itself.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{io, thread};

use common::Uid;
use ledger::Calendar;

use super::Engine;
use super::diagnostics::Subject;
use crate::store::{DataFiles, RecentUse};

const PERIOD: Duration = Duration::from_secs(2);
/// A user's recent use is saved when it has grown by this share and a second, so a crash loses little.
const GROWTH: f64 = 0.01;

/// The data directory, and what was last saved there.
pub(super) struct Kept {
    pub files: DataFiles,
    pub calendar: Calendar,
    pub recent_use: BTreeMap<Uid, f64>,
}

impl Kept {
    pub fn save_calendar(&mut self, engine: &Engine) -> io::Result<()> {
        let changed = engine
            .read(|view| Some(view.ledger.calendar()).filter(|it| **it != self.calendar).cloned());
        if let Some(calendar) = changed {
            self.files.save_calendar(&calendar)?;
            self.calendar = calendar;
        }
        Ok(())
    }

    /// `slack` returns by how much a user's use may have grown without being saved.
    fn save_recent_use(&mut self, engine: &Engine, slack: fn(f64) -> f64) -> io::Result<()> {
        let used = engine
            .read(|view| RecentUse { time: view.clock.wall, users: view.ledger.recent_use() });
        let saved = |user| self.recent_use.get(user).copied().unwrap_or(0.0);
        if used.users.iter().any(|(user, seconds)| *seconds > saved(user) + slack(saved(user))) {
            self.files.save_recent_use(&used)?;
            self.recent_use = used.users;
            return Ok(());
        }
        // What was saved has aged as the use itself has.
        self.recent_use
            .retain(|user, saved| used.users.get(user).map(|it| *saved = saved.min(*it)).is_some());
        Ok(())
    }
}

pub fn keep(engine: &Engine) -> ! {
    loop {
        thread::sleep(PERIOD);
        let zone = formats::moment::zone();
        engine.core.lock().ledger.set_zone(zone);
        save(engine, |saved| saved * GROWTH + 1.0);
    }
}

pub(super) fn save_all(engine: &Engine) {
    save(engine, |_| 0.0);
}

fn save(engine: &Engine, slack: fn(f64) -> f64) {
    let mut kept = engine.data_files.lock();
    let saved = kept.save_calendar(engine).and(kept.save_recent_use(engine, slack));
    let warning = |error| {
        format!(
            "bookings and recent use cannot be stored, and a reboot would undo their last changes: {error}"
        )
    };
    engine.diagnostics.warn(Subject::DataFiles, saved.err().map(warning));
}
