//! A promised start is kept, and advice works if it is followed at once.

use std::collections::BTreeMap;

use common::schedule::Booking;
use common::status::{HoldKind, Status};

use super::events::{Books, Event, WaiterKey, time_of, waiter_key};
use super::{SLACK, Scene, Tally};
use crate::machine::{Pid, Time};

#[derive(Default)]
pub struct Truth {
    /// Each of these waiters has been told that it starts by then at the latest.
    promises: BTreeMap<WaiterKey, Time>,
    /// Each of these has followed advice, and must have its boards by then.
    advised: BTreeMap<Pid, Time>,
    /// These were the bookings at the last look.
    booked: Vec<Booking>,
}

impl Truth {
    pub fn expect_start(&mut self, pid: Pid, Scene { scenario, now, .. }: Scene<'_>) {
        self.advised.insert(pid, now + scenario.policy.schedule.grace + SLACK);
    }

    /// `docs/sharing.md` lists what can delay a known start.
    pub fn hear(&mut self, event: &Event, books: &Books, scene: Scene<'_>) {
        match (event.event.as_str(), event.why.as_str()) {
            ("hold_began", _) => {
                let program = event.program.as_deref().unwrap_or("");
                // Work may outlive a timed hold, and a waiter's own login's board stays its user's to use.
                let user = event.user();
                let mut own = books
                    .on(event.board())
                    .filter(|it| it.user == user && it.kind != HoldKind::Process);
                let has_booked = |it: &Booking| {
                    it.uid == Some(user) && it.boards.contains(&event.board().into())
                };
                if own.clone().any(|it| it.kind == HoldKind::Timed)
                    || self.booked.iter().any(has_booked)
                {
                    self.promises.clear();
                } else if own.next().is_some() || program == "train" {
                    self.promises.retain(|waiter, _| books.waiters.get(waiter) != Some(&user));
                }
                self.advised.retain(|pid, _| !program.ends_with(&format!("-{pid}")));
            }
            // Such work has its board from when that is promised to it, although the timed hold ends first.
            ("evicting", _) => {
                let holds = event.boards.iter().flat_map(|index| books.on(index.board));
                let mut own = holds.filter(|it| it.user == event.user());
                if own.any(|it| it.kind == HoldKind::Timed) {
                    self.promises.clear();
                }
            }
            ("wait_ended", why) => {
                self.promises.remove(&event.waiter());
                self.advised.retain(|pid, _| {
                    why != "exited" && why != "withdrawn" || Some(*pid) != event.pid
                });
            }
            ("booked" | "reserving_paused" | "lingering", _)
            | ("hold_ended", "replaced" | "limit") => self.promises.clear(),
            ("hold_ended", "expired") => {
                let (user, board) = (event.user(), event.board());
                let goes_on =
                    books.on(board).any(|it| it.user == user && it.kind != HoldKind::Timed)
                        || scene.machine.processes.values().any(|it| it.user == user);
                self.promises.retain(|_, _| !goes_on);
            }
            _ => {}
        }
    }

    pub fn look(&mut self, status: &Status, books: &Books, scene: Scene<'_>, tally: &mut Tally) {
        let Scene { scenario, now, .. } = scene;
        let was_moved = |old: &Booking| {
            status.bookings.iter().any(|it| it.id == old.id && it.boards != old.boards)
        };
        if self.booked.iter().any(was_moved) {
            (self.promises, self.advised) = Default::default();
        }
        self.booked = status.bookings.clone();
        for waiter in status.queue.iter().filter(|_| books.is_sound(now)) {
            let is_sure = waiter.reason.as_ref().is_some_and(|it| it.contains("at the latest"));
            let key = waiter_key(waiter.pid, waiter.job);
            if let Some(start) = waiter.latest_start.as_deref().filter(|_| is_sure)
                && !self.promises.contains_key(&key)
            {
                tally.count("starts promised");
                self.promises.insert(key, time_of(start));
            }
        }
        let late = scenario.policy.schedule.grace + SLACK;
        let broken = self.promises.iter().find(|(_, start)| **start + late < now);
        assert!(broken.is_none(), "this waiter was promised a start: {broken:?}");
        let misled = self.advised.iter().find(|(_, due)| **due < now);
        assert!(misled.is_none(), "this process has followed advice in vain: {misled:?}");
    }
}
