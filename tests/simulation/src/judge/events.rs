//! The events as users read them, and the holds and places that they add up to.

use std::collections::{BTreeMap, BTreeSet};

use common::jobs::TaskId;
use common::status::HoldKind;
use common::{Index, Uid};
use jiff::Timestamp;
use serde::Deserialize;

use super::{SLACK, Scene};
use crate::daemon::BOOT;
use crate::machine::{Pid, Time};

/// `docs/files.md` lists the keys.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Event {
    pub event: String,
    pub board: Option<Index>,
    pub boards: Vec<Index>,
    pub uid: Option<Uid>,
    pub kind: Option<HoldKind>,
    pub pid: Option<Pid>,
    pub job: Option<TaskId>,
    pub program: Option<String>,
    pub why: String,
    pub borrowed: bool,
    pub share: Option<u64>,
    pub booking: Option<u64>,
    pub until: Option<String>,
}

impl Event {
    pub fn heading(&self) -> String {
        format!("{} {}", self.event, self.why)
    }

    pub fn board(&self) -> u32 {
        self.board.expect("this event is about a board").board
    }

    pub fn user(&self) -> Uid {
        self.uid.expect("this event is about a user")
    }

    /// Returns what names a waiter from its arrival to its departure.
    pub fn waiter(&self) -> WaiterKey {
        waiter_key(self.pid.unwrap_or(0), self.job)
    }
}

pub type WaiterKey = (Pid, Option<TaskId>);

pub fn waiter_key(pid: Pid, job: Option<TaskId>) -> WaiterKey {
    (pid, job.filter(|_| pid == 0))
}

/// Times are shown in whole seconds.
pub fn time_of(text: &str) -> Time {
    let time: Timestamp = text.parse().unwrap_or_else(|why| panic!("{text}: {why}"));
    time.duration_since(BOOT).unsigned_abs()
}

#[derive(Debug, Clone)]
pub struct Hold {
    pub board: u32,
    pub user: Uid,
    pub kind: HoldKind,
    pub program: Option<String>,
    pub borrowed: bool,
    pub share: Option<u64>,
    pub is_booked: bool,
    pub since: Time,
    pub until: Option<Time>,
}

impl Hold {
    /// Returns the process that it is for, whose pid ends its program's name.
    pub fn pid(&self) -> Option<Pid> {
        self.program.as_ref()?.rsplit(['-', ':']).next()?.parse().ok()
    }

    pub fn is_for_programs(&self) -> bool {
        self.program.as_deref() == Some("train")
    }
}

#[derive(Default)]
pub struct Books {
    pub holds: Vec<Hold>,
    pub waiters: BTreeMap<WaiterKey, Uid>,
    /// Each of these jobs is being stopped, or has been, for a reason and since a time.
    pub stopping: BTreeMap<Pid, (String, Time)>,
    /// This user's booked hold on this board is the last to have ended.
    pub ended_booking: Option<(Uid, u32)>,
    /// Others have given way for these jobs. The last time, that was for a preemptible one.
    beneficiaries: BTreeSet<TaskId>,
    pub is_evicting_for_preemptible: bool,
    pub evicting_for: (Uid, Vec<u32>),
    /// The hold that is about to begin takes the place of one that began then.
    replaced_since: Option<Time>,
    /// When a fault was last seen.
    pub faulty_at: Option<Time>,
}

impl Books {
    pub fn is_sound(&self, now: Time) -> bool {
        self.faulty_at.is_none_or(|at| at + SLACK < now)
    }

    pub fn on(&self, board: u32) -> impl Iterator<Item = &Hold> + Clone {
        self.holds.iter().filter(move |hold| hold.board == board)
    }

    /// Returns whether others have given way for the job whose hold begins.
    pub fn is_promised(&self, event: &Event) -> bool {
        event.job.is_some_and(|job| self.beneficiaries.contains(&job))
    }

    pub fn is_waiting(&self, user: Uid) -> bool {
        self.waiters.values().any(|it| *it == user)
    }

    fn position(&self, event: &Event) -> usize {
        let is_it = |it: &Hold| {
            (it.board, it.user, Some(it.kind), &it.program)
                == (event.board(), event.user(), event.kind, &event.program)
        };
        self.holds.iter().position(is_it).unwrap_or_else(|| panic!("it never began: {event:?}"))
    }

    /// Returns the hold that the event ends.
    pub fn ended_by(&self, event: &Event) -> &Hold {
        &self.holds[self.position(event)]
    }

    pub fn enter(&mut self, event: Event, Scene { machine, now, .. }: Scene<'_>) {
        match event.event.as_str() {
            "hold_began" => self.holds.push(Hold {
                board: event.board(),
                user: event.user(),
                kind: event.kind.expect("a hold has a kind"),
                borrowed: event.borrowed,
                share: event.share,
                is_booked: event.booking.is_some(),
                since: self.replaced_since.take().unwrap_or(now),
                until: event.until.as_deref().map(time_of),
                program: event.program,
            }),
            "hold_ended" => {
                let hold = self.holds.remove(self.position(&event));
                self.replaced_since = (event.why == "replaced").then_some(hold.since);
                self.ended_booking =
                    hold.is_booked.then_some((hold.user, hold.board)).or(self.ended_booking);
            }
            "evicting" => {
                let pid = machine.waiter(event.pid.unwrap_or(0), event.job);
                let beneficiary = pid.and_then(|pid| machine.processes.get(&pid));
                self.is_evicting_for_preemptible =
                    beneficiary.is_some_and(|it| it.want.preemptible);
                self.evicting_for =
                    (event.user(), event.boards.iter().map(|it| it.board).collect());
                self.beneficiaries.extend(event.job);
            }
            "wait_began" => {
                let earlier = self.waiters.insert(event.waiter(), event.user());
                assert!(earlier.is_none(), "it has two places: {event:?}");
            }
            "wait_ended" => {
                assert!(
                    self.waiters.remove(&event.waiter()).is_some(),
                    "it never waited: {event:?}"
                )
            }
            "job_stopping" => {
                let pid = event.pid.expect("a job has a process");
                let earlier = self.stopping.insert(pid, (event.why, now));
                assert!(earlier.is_none(), "job {pid} is stopped twice");
            }
            _ => {}
        }
    }
}
