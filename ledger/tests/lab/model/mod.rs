//! Random sequences of every command, held against a plain model of the promises.
//!
//! The model does not foretell which boards a request gets. It follows the announcements, and allows
//! each only for a cause that it can see. After every step it must agree with what the ledger shows,
//! and with what a crash would leave. `make soak` runs this with fresh seeds.

mod steps;

use std::collections::{BTreeMap, BTreeSet};

use common::Uid;
use common::status::{HoldKind, State};
use ledger::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
pub use steps::policy;
use steps::*;

use crate::server::*;

#[derive(Default)]
struct Model {
    holds: BTreeMap<HoldId, Hold>,
    /// A borrower is among these.
    owners: BTreeSet<(Uuid, Uid)>,
    /// These jobs may be stopped: those that are preemptible at any time, and the others from then on.
    consent: BTreeMap<u32, (bool, Option<Tick>)>,
    /// These are the pids in the queue, with their users.
    waiters: BTreeMap<u32, Uid>,
    has_booked: BTreeSet<Uid>,
    /// Each board's timed hold has had these ends that were not withdrawn, with their tokens.
    ends: BTreeMap<Uuid, Vec<(u64, Term)>>,
    /// These logins have ended, or have given their boards up.
    closed: BTreeSet<u32>,
    stopping: BTreeSet<u32>,
    exited: BTreeSet<u32>,
    blocked: BTreeSet<Uuid>,
    worked_at: BTreeMap<Uuid, Tick>,
    /// These users have typed since before the last sample. The last look at a user can be one sample old.
    typists: BTreeSet<Uid>,
}

fn is_preemptible(hold: &Hold) -> bool {
    hold.borrowed && hold.kind() == HoldKind::Process
}

/// What the model knows of the step that has just been played.
struct Cause<'a> {
    step: &'a Step,
    earlier: RequestId,
    server: &'a Server,
    exited: BTreeSet<u32>,
    stopping: BTreeSet<u32>,
}

impl Cause<'_> {
    /// Returns the reason for which the step must end this hold, if it must.
    fn must_end(&self, hold: &Hold) -> Option<EndReason> {
        let is_its_process = hold.term.process() == Some(process(self.earlier.token as u32));
        let is_its_login = is_its_process && hold.kind() == HoldKind::Login;
        let answers = is_its_login || hold.token == Some(self.earlier.token);
        match *self.step {
            Step::Exit(_) if is_its_process && !hold.cgroup => Some(EndReason::Exited),
            Step::Stopped if hold.cgroup => {
                self.stopping.contains(&hold.term.process()?.pid).then_some(EndReason::Exited)
            }
            // A job ends when its command has exited and nothing is found to be left of it.
            Step::Survey(user) if hold.cgroup && hold.user == user => {
                self.exited.contains(&hold.term.process()?.pid).then_some(EndReason::Exited)
            }
            Step::Logout { how: Logout::ByToken, .. } if answers => Some(EndReason::Logout),
            Step::Logout { how: Logout::Newest, .. } if is_its_login => Some(EndReason::Logout),
            Step::Logout { how: Logout::GiveUp, .. } if is_its_login => Some(EndReason::Released),
            Step::Withdraw(_) if answers => Some(EndReason::Withdrawn),
            Step::Force { board, .. } if hold.board == uuid(board) => Some(EndReason::Forced),
            _ => None,
        }
    }

    fn is_anyone_in_need(&self, model: &Model) -> bool {
        self.step.asker().is_some() || !model.waiters.is_empty() || !model.has_booked.is_empty()
    }

    fn may_end(&self, model: &Model, hold: &Hold, why: EndReason) -> bool {
        let now = self.server.clock.now;
        let is_own = |user| hold.user == user && hold.kind() != HoldKind::Process;
        self.must_end(hold) == Some(why)
            || match (why, self.step) {
                (EndReason::Expired, _) => hold.term.until().is_some_and(|until| until <= now),
                (EndReason::Limit, _) => now.since(hold.since) >= MAX_HOLD,
                (EndReason::Reclaimed, _) => {
                    let active_at = model.worked_at.get(&hold.board).copied().max(Some(hold.since));
                    hold.kind() == HoldKind::Login
                        && !model.typists.contains(&hold.user)
                        && active_at.is_some_and(|at| now.since(at) >= RECLAIM_AFTER)
                        && self.is_anyone_in_need(model)
                }
                (EndReason::NoShow, _) => {
                    let is_booked = hold.booking.is_some() && now.since(hold.since) >= NO_SHOW;
                    (is_booked || hold.kind() == HoldKind::Login) && self.is_anyone_in_need(model)
                }
                (EndReason::Yielded, _) => {
                    let waits = model.waiters.values().any(|user| *user == hold.user);
                    hold.kind() == HoldKind::Login && waits
                }
                (EndReason::Replaced, _)
                    if hold.kind() == HoldKind::Timed && model.has_booked.contains(&hold.user) =>
                {
                    true
                }
                (EndReason::Released, Step::Unbook(id)) => hold.booking == Some(*id),
                (
                    EndReason::Replaced,
                    Step::Lock { user, kind: HoldKind::Timed, .. } | Step::Extend(user),
                ) => is_own(*user),
                (EndReason::Released, Step::Release { user, board }) => {
                    is_own(*user) && hold.board == uuid(*board)
                }
                (EndReason::Released, Step::Unlock { user, .. }) => {
                    is_own(*user) && hold.kind() != HoldKind::Login
                }
                _ => false,
            }
    }
}

impl Model {
    fn hear(&mut self, Announcement { event, board, user }: Announcement, cause: &Cause<'_>) {
        match event {
            Event::HoldBegan(hold) => {
                let login = hold.term.process().filter(|_| hold.kind() == HoldKind::Login);
                assert!(
                    login.is_none_or(|it| !self.closed.contains(&it.pid)),
                    "a closed login got a board"
                );
                if self.owners.insert((hold.board.clone(), hold.user)) {
                    self.check_new_owner(&hold, cause);
                }
                let others =
                    self.holds.values().filter(|it| it.board == hold.board && it.user != hold.user);
                assert!(
                    others.clone().all(|it| is_preemptible(it) != is_preemptible(&hold)),
                    "a board has two owners"
                );
                if let Term::Process(process) = hold.term {
                    self.consent.insert(process.pid, (hold.borrowed, hold.deadline));
                }
                let ends = self.ends.entry(hold.board.clone()).or_default();
                let end = hold
                    .token
                    .or(hold.booking.map(|id| u64::MAX - id))
                    .zip(Some(hold.term))
                    .filter(|_| hold.kind() == HoldKind::Timed);
                ends.extend(end.filter(|end| ends.last() != Some(end)));
                assert_eq!(self.holds.insert(hold.id, hold), None);
            }
            Event::HoldEnded(hold, why) => {
                assert!(cause.may_end(self, &hold, why), "{hold:?} has ended: {why:?}");
                assert!(self.holds.remove(&hold.id).is_some());
                if hold.kind() == HoldKind::Timed
                    && !matches!(why, EndReason::Replaced | EndReason::Withdrawn)
                {
                    self.ends.remove(&hold.board);
                }
            }
            Event::Vacated => {
                let (_, uuid) = board.unwrap();
                assert!(
                    self.holds.values().all(|hold| hold.board != uuid || Some(hold.user) != user)
                );
                assert!(self.owners.remove(&(uuid, user.unwrap())));
            }
            Event::JobStopping { pid, why, .. } => {
                let ((preemptible, deadline), now) = (self.consent[&pid], cause.server.clock.now);
                self.stopping.insert(pid);
                let is_due = deadline.is_some_and(|deadline| deadline <= now);
                let is_cancelled =
                    matches!(cause.step, Step::Cancel(_)) && cause.earlier.token == u64::from(pid);
                assert!(match why {
                    StopReason::Preempted => preemptible,
                    StopReason::Cancelled => is_cancelled,
                    _ => is_due,
                });
            }
            Event::Booking { step: BookingStep::Booked { .. }, .. } => self.has_booked.extend(user),
            Event::WaitBegan { pid, .. } => {
                assert_eq!(self.waiters.insert(pid, user.unwrap()), None)
            }
            Event::WaitEnded { pid, why, .. } => {
                let has_exited =
                    matches!(cause.step, Step::Exit(_)) && cause.earlier.token == u64::from(pid);
                assert!(
                    self.waiters.remove(&pid).is_some() && (why == Departure::Exited) == has_exited
                );
            }
            _ => {}
        }
    }

    fn check_new_owner(&self, hold: &Hold, Cause { server, .. }: &Cause<'_>) {
        assert!(!self.blocked.contains(&hold.board), "a blocked board was given out");
        let owners = self.owners.iter().filter(|(board, _)| *board == hold.board);
        assert!(owners.count() <= 2, "a board has two borrowers");
        let is_borrower =
            |user| !is_preemptible(hold) && self.owners.contains(&(hold.board.clone(), user));
        let mut work = server.work.values().filter(|(board, _)| uuid(*board) == hold.board);
        assert!(
            work.all(|(_, user)| *user == hold.user || is_borrower(*user)),
            "a board in use was given to another"
        );
        if let Some(Bound::At(most)) = server.ledger.policy().limits.everyone.boards {
            let firm = self
                .holds
                .values()
                .chain([hold])
                .filter(|it| it.user == hold.user && !is_preemptible(it));
            assert!(
                is_preemptible(hold)
                    || BTreeSet::from_iter(firm.map(|it| &it.board)).len() <= most as usize
            );
        }
    }

    fn follow(&mut self, server: &mut Server, step: &Step, earlier: RequestId) {
        match *step {
            Step::Block { board, on: true } => _ = self.blocked.insert(uuid(board)),
            Step::Block { board, on: false } => _ = self.blocked.remove(&uuid(board)),
            Step::Restart => self.blocked.clear(),
            Step::Type(user, false) => _ = self.typists.remove(&user),
            Step::Withdraw(_) => {
                self.ends.values_mut().for_each(|it| it.retain(|end| end.0 != earlier.token))
            }
            _ => {}
        }
        if matches!(step, Step::Exit(_) | Step::Logout { .. } | Step::Withdraw(_)) {
            self.closed.insert(earlier.token as u32);
        }
        let effects = std::mem::take(&mut server.effects);
        self.exited.extend(matches!(step, Step::Exit(_)).then_some(earlier.token as u32));
        let cause = Cause {
            step,
            earlier,
            server,
            exited: self.exited.clone(),
            stopping: self.stopping.clone(),
        };
        let doomed = self.holds.values().filter(|hold| cause.must_end(hold).is_some());
        let doomed: Vec<Hold> = doomed.cloned().collect();
        for effect in effects {
            if let Effect::Announce(announcement) = effect {
                self.hear(announcement, &cause);
            }
        }
        assert!(
            doomed.iter().all(|hold| self.holds.get(&hold.id) != Some(hold)),
            "{doomed:?} live on"
        );
        if let Step::Restart = step {
            // The earlier ends are forgotten, and the present one stands in for them.
            for ends in self.ends.values_mut() {
                *ends = ends.last().iter().flat_map(|end| [(u64::MAX, end.1), **end]).collect();
            }
        }
        let status = server.status();
        // A borrower's work does not keep the board for its owner.
        let in_use = status.boards.iter().filter(|board| {
            board.processes.iter().flatten().any(|process| process.uid != board.borrower_uid)
        });
        self.worked_at.extend(in_use.map(|board| (board.uuid.clone().unwrap(), server.clock.now)));
    }

    fn assert_agrees(&self, server: &Server, is_served: bool) {
        let terms = |holds: &BTreeMap<HoldId, Hold>| {
            Vec::from_iter(holds.values().map(|it| Hold {
                warned_at: None,
                borrowed: is_preemptible(it),
                ..it.clone()
            }))
        };
        assert_eq!(terms(&server.disk.holds), terms(&self.holds));
        assert_eq!(&server.disk, server.ledger.snapshot());
        let waiters = BTreeSet::from_iter(self.waiters.keys().copied());
        assert_eq!(
            BTreeSet::from_iter(server.disk.waiters.values().map(|it| it.client.unwrap().pid)),
            waiters
        );
        let needed = server.ledger.watched_processes().map(|(_, process)| process);
        assert!(
            BTreeSet::from_iter(needed).is_subset(&server.watched),
            "an exit would go unnoticed"
        );

        let status = server.status();
        assert_eq!(BTreeSet::from_iter(status.queue.iter().map(|it| it.pid)), waiters);
        for board in status.boards {
            let uuid = board.uuid.unwrap();
            let holds = || self.holds.values().filter(|hold| hold.board == uuid);
            let owners = self.owners.iter().filter(|(it, _)| *it == uuid).map(|(_, user)| *user);
            let owners = BTreeSet::from_iter(owners);
            assert_eq!(
                BTreeSet::from_iter(board.owner_uid.into_iter().chain(board.borrower_uid)),
                owners
            );
            let stored = &server.disk.boards[&uuid].ownerships;
            assert_eq!(BTreeSet::from_iter(stored.iter().map(|it| it.user)), owners);
            assert!(stored.iter().filter(|it| it.claim != Claim::Preemptible).count() <= 1);
            let of_owner = |own: &OwnershipRecord| {
                holds().filter(|it| it.user == own.user).map(Hold::kind).collect::<Vec<_>>()
            };
            assert!(board.holds.iter().map(|it| it.kind).eq(stored.iter().flat_map(of_owner)));
            assert!(board.state != State::Free || board.owner_uid.is_none());
            assert!(!is_served || board.kept_for.is_none() || !self.waiters.is_empty());
            let timed = holds().find(|hold| hold.kind() == HoldKind::Timed).map(|hold| hold.term);
            assert_eq!(timed, self.ends.get(&uuid).and_then(|ends| Some(ends.last()?.1)));
        }
    }
}

/// Once all faults are mended and everyone else has let go, every waiter is served.
fn assert_queue_drains(server: &mut Server, waiters: &BTreeSet<u32>, requests: &[RequestId]) {
    server.work.clear();
    server
        .disk
        .boardless
        .clone()
        .into_keys()
        .for_each(|id| server.command(|ledger| ledger.logout(id)));
    server.command(|ledger| {
        ledger.resume(0);
        ledger.reconfigure(policy(None, false));
        ledger.set_blocks(Blocks::new());
        ledger.set_calendar(Calendar::default());
        requests.iter().for_each(|id| _ = ledger.rejoin(*id));
        for board in (0..BOARDS).map(uuid) {
            ledger.force(&board, 0);
            ledger.set_script_lock(&board, None);
        }
    });
    server.start_driver();
    let mut served = BTreeSet::new();
    for _ in waiters {
        for pid in server.started() {
            served.insert(pid);
            server.finish(requests.iter().find(|id| id.token == u64::from(pid)).unwrap().user, pid);
        }
        server.sample_all();
    }
    assert_eq!(&served, waiters);
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(2015), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_command_keeps_the_promises(steps in prop::collection::vec(step(), 1..80)) {
        let (mut server, mut model) = (Server::new(BOARDS, policy(None, false)), Model::default());
        let mut requests = vec![RequestId { user: ALICE, token: 0 }];
        for (pid, step) in (1..).zip(&steps) {
            // Most steps are about a recent request.
            let recent = &requests[requests.len().saturating_sub(6)..];
            let earlier = step.which().map_or(requests[0], |which| *which.get(recent));
            step.play(&mut server, pid, earlier);
            model.follow(&mut server, step, earlier);
            requests.extend(step.asker().map(|user| RequestId { user, token: pid.into() }));
            model.assert_agrees(&server, false);

            server.serve();
            model.follow(&mut server, &Step::Sample, earlier);
            model.assert_agrees(&server, true);
            if let Step::Sample | Step::Pass { sampled: true, .. } = step {
                model.typists.clone_from(&server.typing);
            }
        }
        assert_queue_drains(&mut server, &model.waiters.into_keys().collect(), &requests);
    }
}

#[test]
#[expect(clippy::disallowed_methods, reason = "it reads the crate's own source")]
fn no_command_is_left_out() {
    let played = [
        include_str!("steps.rs"),
        include_str!("../server.rs"),
        include_str!("../submitted.rs"),
        include_str!("../containers.rs"),
    ]
    .concat();
    let source =
        |folder| std::fs::read_dir(format!("{}/src/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let mut commands = Vec::new();
    for file in [".", "calendar", "lifecycle", "schedule"].into_iter().flat_map(source) {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap_or_default();
        let blocks =
            text.split("\nimpl Ledger {").skip(1).filter_map(|rest| rest.split("\n}").next());
        for (name, rest) in
            blocks.flat_map(|it| it.split("pub fn ")).filter_map(|it| it.split_once('('))
        {
            commands.extend(rest.trim_start().starts_with("&mut self").then(|| name.to_owned()));
        }
    }
    commands.retain(|name| !name.contains(' '));
    assert!(commands.iter().any(|name| name == "withdraw"));
    commands.retain(|name| {
        !played.contains(&format!(".{name}(")) && !played.contains(&format!("::{name})"))
    });
    assert_eq!(commands, [""; 0]);
}
