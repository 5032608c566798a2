//! No two users' programs are on a whole board, shares and limits hold, and nothing confirmed is lost.

use std::collections::{BTreeMap, BTreeSet};

use common::Uid;
use common::status::{BoardStatus, HoldKind, Status};
use ledger::Bound;

use super::events::{Books, Event, waiter_key};
use super::{SLACK, Scene};
use crate::machine::{Pid, Process, Role, Time};
use crate::scenario::{GROUP, RESERVED, Scenario};

/// Each share takes this many MiB more than its size.
pub const CONTEXT: u64 = 640;

#[derive(Default)]
pub struct Safety {
    pub warnings: Vec<(Uid, u32)>,
    /// These processes have been left on a board that their user has lost or given up.
    stranded: BTreeSet<Pid>,
    /// Since when each board has had a borrower's work beside its owner's.
    overlapping: BTreeMap<u32, Time>,
    /// These users have been given more since the last look.
    grown: BTreeSet<Uid>,
}

impl Safety {
    pub fn hear(&mut self, event: &Event, scene: Scene<'_>) {
        match (event.event.as_str(), event.why.as_str()) {
            ("hold_began", _) if !event.borrowed && event.kind != Some(HoldKind::Slurm) => {
                self.grown.insert(event.user());
            }
            ("hold_ended", "forced" | "limit") | ("forced", _) if event.uid.is_some() => {
                self.strand(event.user(), event.board(), scene)
            }
            _ => {}
        }
    }

    pub fn read_notice(&mut self, notice: &str, user: Uid, boards: &[u32], scene: Scene<'_>) {
        boards.iter().filter(|_| notice == "ended").for_each(|it| self.strand(user, *it, scene));
    }

    fn strand(&mut self, user: Uid, board: u32, Scene { machine, .. }: Scene<'_>) {
        self.warnings.push((user, board));
        self.stranded.extend(machine.pids(|it| it.user == user && it.boards.contains(&board)));
    }

    pub fn is_stranded(&self, pid: Pid, process: &Process) -> bool {
        [Some(pid), process.job].iter().flatten().any(|it| self.stranded.contains(it))
    }

    /// This goes by the processes, and by what each was told.
    pub fn watch(&mut self, books: &Books, Scene { machine, scenario, now, .. }: Scene<'_>) {
        for board in scenario.boards() {
            let there =
                Vec::from_iter(machine.on(board).filter(|it| !self.is_stranded(it.0, it.1)));
            let has_whole = |it: &Process| {
                let mut own = books.on(board).filter(|hold| hold.user == it.user);
                own.any(|hold| hold.share.is_none() && hold.borrowed == it.want.preemptible)
            };
            let clash = |is_loan: bool| {
                let clashes = |one: &Process, other: &Process| {
                    one.user != other.user
                        && has_whole(one)
                        && (one.want.preemptible != other.want.preemptible) == is_loan
                };
                there.iter().any(|(_, one)| there.iter().any(|(_, other)| clashes(one, other)))
            };
            assert!(!clash(false), "two users' programs are on GPU {board}: {there:?}");
            // An owner's program may have started CUDA before the loan, and take memory at any time.
            if clash(true) && books.is_sound(now) {
                let since = *self.overlapping.entry(board).or_insert(now);
                let longest = scenario.policy.schedule.grace + SLACK;
                assert!(now <= since + longest, "a borrower stays on GPU {board}: {there:?}");
            } else {
                self.overlapping.remove(&board);
            }
            let jobs = there.iter().filter(|(pid, it)| {
                it.role == Role::Job && !(it.want.preemptible && books.stopping.contains_key(pid))
            });
            let sizes: u64 = jobs.filter_map(|(_, it)| it.want.share).map(|it| it + CONTEXT).sum();
            assert!(sizes <= capacity(scenario, board), "GPU {board} has too many jobs: {there:?}");
        }
    }

    pub fn look(&mut self, status: &Status, books: &Books, scene: Scene<'_>) {
        for board in &status.boards {
            assert_is_as_announced(board, books);
            assert_is_not_oversold(board, books, scene.scenario);
            for (pid, process) in scene.machine.processes.iter() {
                let is_its =
                    board.is_owned_by(process.user) || board.borrower_uid == Some(process.user);
                let has_none = board.holds.iter().all(|it| it.user != process.user.to_string());
                let is_anothers = board.lock && !is_its && has_none;
                assert!(
                    !(process.boards.contains(&board.index.board) && is_anothers)
                        || self.is_stranded(*pid, process),
                    "process {pid} was sent to GPU {}, which is another's now",
                    board.index
                );
            }
        }
        let shown = BTreeSet::from_iter(status.queue.iter().map(|it| waiter_key(it.pid, it.job)));
        assert!(shown.iter().eq(books.waiters.keys()), "the queue is not as announced");
        for user in std::mem::take(&mut self.grown) {
            assert_is_within_limits(user, status, scene.scenario);
        }
    }
}

pub fn capacity(scenario: &Scenario, board: u32) -> u64 {
    scenario.memory[board as usize] - RESERVED
}

fn assert_is_as_announced(board: &BoardStatus, books: &Books) {
    let shown = board.holds.iter().map(|it| (it.user.clone(), &it.program, it.share, it.borrowed));
    let announced = books.on(board.index.board);
    let announced = announced.map(|it| (it.user.to_string(), &it.program, it.share, it.borrowed));
    let (mut shown, mut announced) = (Vec::from_iter(shown), Vec::from_iter(announced));
    shown.sort();
    announced.sort();
    assert_eq!(shown, announced, "the holds on GPU {} are not as announced", board.index);
}

fn assert_is_not_oversold(board: &BoardStatus, books: &Books, scenario: &Scenario) {
    let number = board.index.board;
    for borrowed in [false, true] {
        let holds = || books.on(number).filter(|it| it.borrowed == borrowed);
        let users = BTreeSet::from_iter(holds().map(|it| it.user));
        assert!(
            users.len() < 2 || holds().all(|it| it.share.is_some()),
            "GPU {number} has two owners"
        );
    }
    // A preemptible job's room is given away while it stops.
    let leaving = books.on(number).filter(|it| it.borrowed);
    let leaving =
        leaving.filter(|it| it.pid().is_some_and(|pid| books.stopping.contains_key(&pid)));
    let leaving: u64 = leaving.filter_map(|it| it.share).map(|it| it + CONTEXT).sum();
    let held: u64 = board.shares.iter().map(|share| share.held + CONTEXT).sum();
    assert!(held.saturating_sub(leaving) <= capacity(scenario, number), "GPU {number} is oversold");
}

/// Returns the limits that the user is under, each with the users whose boards count against it.
pub fn limits_of(user: Uid, scenario: &Scenario) -> Vec<(u32, Vec<Uid>)> {
    let limits = &scenario.policy.limits;
    let own =
        limits.everyone.boards.map(|it| if let Bound::At(most) = it { most } else { u32::MAX });
    let members = scenario.users.iter().copied().filter(|it| Scenario::is_in_group(*it));
    let total = limits.totals.get(GROUP).filter(|_| Scenario::is_in_group(user));
    (own.map(|most| (most, vec![user])).into_iter())
        .chain(total.map(|most| (*most, members.collect())))
        .collect()
}

fn assert_is_within_limits(user: Uid, status: &Status, scenario: &Scenario) {
    let part = |board: &BoardStatus, user: Uid| {
        let own = board.holds.iter().filter(|it| it.user == user.to_string() && !it.borrowed);
        let total = scenario.memory[board.index.board as usize] as f64;
        let parts = own.map(|it| it.share.map_or(1.0, |share| share as f64 / total));
        parts.fold(0.0, f64::max)
    };
    for (most, users) in limits_of(user, scenario) {
        let boards = status.boards.iter().filter(|board| !board.slurm);
        let had: f64 = boards.flat_map(|board| users.iter().map(|user| part(board, *user))).sum();
        assert!(had <= f64::from(most) + 1e-6, "{users:?} have {had} boards, and may have {most}");
    }
}
