//! Nobody loses a board in vain: whoever it is taken for starts there, unless they leave or a fault comes.

use common::Uid;
use common::status::{HoldKind, Status};

use super::events::{Books, Event, Hold, time_of};
use super::{Act, SLACK, Scene};
use crate::machine::{Process, Time};

#[derive(Debug)]
struct Eviction {
    what: String,
    victim: Uid,
    boards: Vec<u32>,
    due: Time,
    is_for_preemptible: bool,
    /// This user is to start on these boards.
    beneficiary: (Uid, Vec<u32>),
}

/// These have yet to be of use to anyone.
#[derive(Default)]
pub struct Evictions(Vec<Eviction>);

impl Evictions {
    pub fn hear(&mut self, event: &Event, books: &Books, asker: Option<Uid>, scene: Scene<'_>) {
        let Scene { scenario, now, .. } = scene;
        let due = now + scenario.policy.schedule.grace + SLACK;
        let is_for_preemptible = books.is_evicting_for_preemptible;
        let mut add = |boards: Vec<u32>| {
            self.0.push(Eviction {
                what: format!("{event:?}"),
                victim: event.user(),
                boards,
                due,
                is_for_preemptible,
                beneficiary: books.evicting_for.clone(),
            })
        };
        match (event.event.as_str(), event.why.as_str()) {
            ("hold_ended", "reclaimed" | "no_show") => add(vec![event.board()]),
            // A waiter that takes another's idle board gives up its own, and may take them back.
            ("hold_ended", "yielded") => add(vec![event.board()]),
            ("job_stopping", "preempted") if !matches!(scene.act, Act::Force { .. }) => {
                let job = event.pid.and_then(|pid| scene.machine.processes.get(&pid));
                let outer = job.and_then(|it| it.job).or(event.pid);
                let its = books.holds.iter().filter(|hold| hold.pid() == outer);
                let boards = Vec::from_iter(its.map(|hold| hold.board));
                if outer == event.pid
                    && !boards.iter().any(|it| is_needed(*it, event, books, scene))
                {
                    add(boards)
                }
            }
            ("hold_began", _) if !event.borrowed || books.is_promised(event) => {
                self.0.retain(|it| {
                    let is_back = event.kind == Some(HoldKind::Login)
                        && event.user() == it.victim
                        && asker.is_none();
                    // The beneficiary's own user may take the room, on a board that they already had.
                    let (user, boards) = &it.beneficiary;
                    let is_theirs = *user == event.user() && boards.contains(&event.board());
                    !(it.boards.contains(&event.board()) || is_theirs) || is_back
                })
            }
            // A preemptible beneficiary gives way to whoever comes, before it has started too.
            ("wait_began", _) => self.0.retain(|it| !it.is_for_preemptible),
            ("wait_ended", why) if why != "served" => self.0.clear(),
            ("booked" | "unbooked", _) => self.0.clear(),
            _ => {}
        }
    }

    /// Forgets those whose beneficiary was to start on such a board.
    pub fn excuse_on(&mut self, is_spoilt: impl Fn(u32) -> bool) {
        self.0.retain(|it| !it.beneficiary.1.iter().any(|board| is_spoilt(*board)));
    }

    pub fn look(&mut self, status: &Status, books: &Books, scene: Scene<'_>) {
        let Scene { machine, scenario, now, .. } = scene;
        // A job that was to lie in its user's share cannot once they are starting other work.
        self.0.retain(|Eviction { beneficiary: (user, boards), .. }| {
            let is_share =
                |it: &Hold| it.user == *user && it.share.is_some() && it.kind != HoldKind::Process;
            let starts_work =
                |it: &Process| it.user == *user && it.job.is_none() && it.computes(now);
            !(boards.iter().any(|board| books.on(*board).any(is_share))
                && machine.processes.values().any(starts_work))
        });
        let soon = now + scenario.policy.schedule.grace + SLACK;
        for booking in status.bookings.iter().filter(|it| time_of(&it.start) <= soon) {
            self.0
                .retain(|it| booking.boards.iter().all(|index| !it.boards.contains(&index.board)));
        }
        let vain = self.0.iter().find(|it| it.due < now).map(|it| &it.what);
        assert!(vain.is_none(), "this was in vain: {vain:?}");
    }
}

/// Returns whether someone has just been given the board, or its owner has come back to it.
fn is_needed(
    board: u32,
    stop: &Event,
    books: &Books,
    Scene { machine, now, .. }: Scene<'_>,
) -> bool {
    let lent_at = books.on(board).filter(|it| it.pid() == stop.pid).map(|it| it.since).min();
    books.on(board).filter(|hold| !hold.borrowed).any(|hold| {
        let is_there =
            machine.on(board).any(|(_, it)| it.user == hold.user && !it.want.preemptible);
        let has_asked = hold.kind != HoldKind::Login && Some(hold.since) > lent_at;
        let is_starting = hold.is_for_programs()
            && machine
                .processes
                .values()
                .any(|it| it.user == hold.user && it.began.is_none_or(|at| now < at + SLACK));
        (is_there && hold.share.is_none()) || has_asked || is_starting
    })
}
