//! Turning what happens to the boards into sums by hour, user and board. It does no I/O.

use std::collections::HashMap;
use std::time::Duration;

use common::{Index, Uid};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use ledger::{BoardUse, Payer, Tick, Uuid};

use crate::host::clock;

#[derive(Debug, Clone)]
pub enum Entry {
    Board(Uuid, BoardUse),
    /// The user's wait, which began at this tick, has ended.
    Wait(Uid, Tick),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Key {
    /// When the local hour began, in seconds since 1970.
    pub hour: i64,
    pub user: Option<Uid>,
    pub board: Option<Uuid>,
}

/// The sums are in seconds, except `utilization` and `joules`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Sums {
    pub held: f64,
    pub used: f64,
    /// The part of `held` for which the utilization is known.
    pub measured: f64,
    pub waiting: f64,
    pub unheld: f64,
    /// The utilization in percent, multiplied by seconds.
    pub utilization: f64,
    pub joules: f64,
    /// The board stood unused while someone waited.
    pub idle: f64,
}

/// The present by both clocks. Spans are measured in ticks, and only placed by the wall clock, so a
/// jump of the wall clock adds no hours.
#[derive(Clone)]
pub struct Dates {
    pub now: Tick,
    pub wall: Timestamp,
    pub zone: TimeZone,
}

impl Dates {
    pub fn now() -> Self {
        Dates { now: clock::now(), wall: Timestamp::now(), zone: formats::moment::zone() }
    }

    pub fn before(&self, span: Duration) -> Timestamp {
        self.wall.saturating_sub(span).unwrap_or(Timestamp::MIN)
    }

    /// Returns when the local hour of `time` began, in seconds since 1970. In India hours begin at
    /// half past a UTC hour, and so do days.
    pub fn hour_of(&self, time: Timestamp) -> i64 {
        let local = time.as_second() + i64::from(self.zone.to_offset(time).seconds());
        time.as_second() - local.rem_euclid(3600)
    }

    /// Returns the hours that a span overlaps, each with the seconds of the overlap.
    fn split(&self, from: Tick, to: Tick) -> impl Iterator<Item = (i64, f64)> {
        let (mut time, end) = (self.before(self.now.since(from)), self.before(self.now.since(to)));
        std::iter::from_fn(move || {
            let hour = (time < end).then(|| self.hour_of(time))?;
            let next = end.min(Timestamp::from_second(hour + 3600).unwrap_or(end));
            let part: SignedDuration = next.duration_since(std::mem::replace(&mut time, next));
            Some((hour, part.as_secs_f64()))
        })
    }
}

#[derive(Default)]
pub struct Meter {
    /// Each board's use, with when it was last added up.
    boards: HashMap<Uuid, (Tick, BoardUse)>,
    /// Up to when an earlier daemon has stored the sums, if there was one since boot.
    pub stored_until: Option<Tick>,
    /// The sums that have yet to be stored.
    pub sums: HashMap<Key, Sums>,
}

impl Meter {
    pub fn note(&mut self, at: Tick, entry: Entry, dates: &Dates) {
        match entry {
            Entry::Wait(uid, since) => {
                for (hour, seconds) in dates.split(since, at) {
                    self.sums
                        .entry(Key { hour, user: Some(uid), board: None })
                        .or_default()
                        .waiting += seconds;
                }
            }
            Entry::Board(uuid, now) => {
                // A hold goes on while no daemon runs, but nobody saw how its board was used.
                let unseen = |payer: &Payer| {
                    let payers = vec![Payer { works: false, ..*payer }];
                    Some((
                        payer.since.max(self.stored_until?),
                        BoardUse { payers, ..BoardUse::default() },
                    ))
                };
                let spans = match self.boards.remove(&uuid) {
                    Some(seen) => vec![seen],
                    None => now.payers.iter().filter_map(unseen).collect(),
                };
                spans.iter().for_each(|(since, before)| self.add(&uuid, before, *since, at, dates));
                self.boards.insert(uuid, (at, now));
            }
        }
    }

    /// Adds up every board until now.
    pub fn close(&mut self, dates: &Dates) {
        for (uuid, (since, state)) in std::mem::take(&mut self.boards) {
            self.add(&uuid, &state, since, dates.now, dates);
            self.boards.insert(uuid, (since.max(dates.now), state));
        }
    }

    pub fn index(&self, uuid: &str) -> Option<Index> {
        self.boards.get(uuid).map(|(_, state)| state.index)
    }

    fn add(&mut self, uuid: &str, state: &BoardUse, from: Tick, to: Tick, dates: &Dates) {
        // Energy and idle time go to the owners by their fractions, or else to those who use the board unheld.
        let drawers: Vec<(Option<Uid>, f64)> = match (&state.payers[..], &state.unheld[..]) {
            ([], []) => vec![(None, 1.0)],
            ([], unheld) => unheld.iter().map(|uid| (Some(*uid), 1.0)).collect(),
            (payers, _) => payers.iter().map(|it| (Some(it.user), it.fraction.as_f64())).collect(),
        };
        let all: f64 = drawers.iter().map(|(_, weight)| weight).sum();
        for (hour, seconds) in dates.split(from, to) {
            let key = |user| Key { hour, user, board: Some(uuid.into()) };
            for payer in &state.payers {
                let sums = self.sums.entry(key(Some(payer.user))).or_default();
                let held = seconds * payer.fraction.as_f64();
                sums.held += held;
                sums.used += if payer.works { held } else { 0.0 };
                if let Some(percent) = state.utilization {
                    sums.measured += held;
                    sums.utilization += f64::from(percent) * held;
                }
            }
            for uid in &state.unheld {
                self.sums.entry(key(Some(*uid))).or_default().unheld += seconds;
            }
            for (user, weight) in drawers.iter().filter(|_| state.is_idle_while_wanted) {
                self.sums.entry(key(*user)).or_default().idle += seconds * weight / all;
            }
            for (watts, (user, weight)) in state.watts.into_iter().cycle().zip(&drawers) {
                self.sums.entry(key(*user)).or_default().joules += watts * seconds * weight / all;
            }
        }
    }
}
