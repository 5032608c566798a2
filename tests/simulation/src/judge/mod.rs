//! The judge. It reads the events, the notices and the status, and knows what the users' processes do and
//! what the configuration says. It calls none of the ledger's code.

mod cause;
mod events;
mod evictions;
mod forecast;
mod progress;
mod safety;
mod tally;
mod truth;

use std::time::Duration;

use common::Uid;
use common::status::{HoldKind, Status, Waiter};
use events::{Books, Event};
pub use tally::{Tally, summary};

use crate::lab::MAX_TICK;
use crate::machine::{Machine, Pid, Process, Time};
use crate::scenario::{Scenario, Upset};

/// What is to happen at once may take this long, since it can need a few samples in a row.
const SLACK: Duration = MAX_TICK.saturating_mul(3);

/// What someone has just asked for, which may end holds.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Act {
    #[default]
    None,
    Lock {
        user: Uid,
    },
    Unlock {
        user: Uid,
    },
    Withdraw {
        user: Uid,
    },
    Cancel {
        pid: Pid,
    },
    Force {
        board: u32,
    },
    Slurm,
}

#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub machine: &'a Machine,
    pub scenario: &'a Scenario,
    pub act: Act,
    pub now: Time,
}

#[derive(Default)]
pub struct Judge {
    pub tally: Tally,
    books: Books,
    safety: safety::Safety,
    causes: cause::Causes,
    evictions: evictions::Evictions,
    progress: progress::Progress,
    truth: truth::Truth,
    forecast: forecast::Forecast,
    /// A caller of this user's that does not queue is being answered.
    asker: Option<Uid>,
    /// The status is looked at after each event, and otherwise then.
    next_look: Time,
}

impl Judge {
    pub fn hear(&mut self, line: &str, scene: Scene<'_>) {
        let event: Event = serde_json::from_str(line).unwrap_or_else(|why| panic!("{why}: {line}"));
        self.tally.count(&event.heading());
        let is_new = |it: &events::Hold| {
            it.pid() == event.pid && scene.now < it.since + Duration::from_millis(500)
        };
        if event.why == "preempted" && self.books.holds.iter().any(is_new) {
            self.tally.count("job_stopping preempted, within half a second");
        }
        self.causes.hear(&event, &self.books, scene);
        self.evictions.hear(&event, &self.books, self.asker, scene);
        self.safety.hear(&event, scene);
        self.progress.hear(&event, &self.books, scene);
        self.truth.hear(&event, &self.books, scene);
        self.forecast.hear(&event, &self.books, scene);
        self.books.enter(event, scene);
        self.next_look = scene.now;
    }

    pub fn read_notice(&mut self, notice: &str, user: Uid, boards: &[u32], scene: Scene<'_>) {
        self.causes.read_notice(notice, user, boards, scene);
        self.safety.read_notice(notice, user, boards, scene);
    }

    /// Follows the processes. While a fault lasts, nothing is due.
    pub fn watch(&mut self, scene: Scene<'_>, is_faulty: bool) {
        if is_faulty {
            self.books.faulty_at = Some(scene.now);
            self.excuse();
        }
        // Work whose hold was ended by force or by a limit cannot be told from a preemptible job's beside it,
        // and makes a shared board busy as soon as its last share ends.
        let has_stranded =
            |board| scene.machine.on(board).any(|(pid, it)| self.safety.is_stranded(pid, it));
        let has_intruder = |board| {
            self.books.on(board).any(|hold| hold.share.is_some() || hold.borrowed)
                && has_stranded(board)
        };
        self.evictions.excuse_on(has_stranded);
        // Work that is over its share takes room that was counted on.
        let is_over_share = |it: &Process| {
            it.began.is_some() && it.want.share.is_some_and(|share| share < it.work.memory)
        };
        if scene.scenario.boards().any(has_intruder)
            || scene.machine.processes.values().any(is_over_share)
        {
            (self.evictions, self.truth) = Default::default();
            self.forecast.forget();
        }
        self.causes.watch(&self.books, scene);
        self.safety.watch(&self.books, scene);
        self.forecast.watch(&self.books, &self.causes, scene, &mut self.tally);
    }

    /// Someone does something, or a process exits by itself.
    pub fn note_news(&mut self) {
        self.forecast.forget();
    }

    pub fn wants_forecast(&self, now: Time) -> bool {
        self.forecast.is_wanted(now) && self.books.is_sound(now)
    }

    pub fn read_forecast(&mut self, queue: &[Waiter], scene: Scene<'_>) {
        self.forecast.read(queue, &self.books, scene);
    }

    pub fn wants_status(&self, now: Time) -> bool {
        self.next_look <= now
    }

    pub fn look(&mut self, status: &Status, scene: Scene<'_>) {
        self.next_look = scene.now + SLACK;
        self.safety.look(status, &self.books, scene);
        self.causes.look(status, &self.books, scene);
        self.evictions.look(status, &self.books, scene);
        self.progress.look(status, &self.books, scene);
        self.truth.look(status, &self.books, scene, &mut self.tally);
    }

    /// Returns for how long the present reservation may keep boards idle.
    pub fn allowed_waste(&self, scenario: &Scenario) -> Duration {
        self.progress.allowed_waste(scenario)
    }

    /// The lab has come to rest.
    pub fn conclude(&mut self, status: &Status, scenario: &Scenario) {
        progress::conclude(status, scenario);
    }

    pub fn note_upset(&mut self, _: Upset, _: Scene<'_>) {
        self.excuse();
    }

    pub fn note_suspended(&mut self, _: Pid, _: Scene<'_>) {
        self.excuse();
    }

    fn excuse(&mut self) {
        (self.evictions, self.truth) = Default::default();
        self.forecast.forget();
        self.progress.excuse();
    }

    pub fn note_asker(&mut self, user: Option<Uid>) {
        self.asker = user;
    }

    pub fn note_advice_followed(&mut self, pid: Pid, scene: Scene<'_>) {
        // A login that had no board may have taken what the waiter has left.
        let is_new_login = |it: &events::Hold| {
            it.kind == HoldKind::Login && scene.now < it.since + Duration::from_millis(1)
        };
        if !self.books.holds.iter().any(is_new_login) {
            self.tally.count("advice followed");
            self.truth.expect_start(pid, scene);
        }
    }

    pub fn has_hold_begun_since(&self, time: Time) -> bool {
        self.books.holds.iter().any(|hold| time <= hold.since)
    }

    pub fn was_preempted(&self, pid: Pid) -> bool {
        self.books.stopping.get(&pid).is_some_and(|(why, _)| why == "preempted")
    }

    /// Returns the users who have been told that they have lost a board, each with that board.
    pub fn take_warnings(&mut self) -> Vec<(Uid, u32)> {
        std::mem::take(&mut self.safety.warnings)
    }
}
