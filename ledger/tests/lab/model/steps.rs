//! Every command of the ledger, as random steps. Those that need a backlog or Slurm are in `submitted`,
//! and those of containers are played in `shares::days`.

use std::time::Duration;

use common::Uid;
use common::protocol::Selectors;
use common::status::{HoldKind, Link, Mode};
use ledger::*;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::server::*;

pub const BOARDS: u32 = 3;
pub const RECLAIM_AFTER: Duration = Duration::from_secs(20);
pub const NO_SHOW: Duration = Duration::from_secs(10);
pub const MAX_HOLD: Duration = Duration::from_secs(60);

/// `which` picks one of the earlier steps that made a request. A step's number is its pid and its token.
#[derive(Debug, Clone)]
pub enum Step {
    Login(Uid),
    Lock {
        user: Uid,
        board: u32,
        kind: HoldKind,
        seconds: u64,
    },
    Run {
        user: Uid,
        count: u32,
        time: Option<u64>,
        preemptible: bool,
    },
    Suspend(Index, bool),
    Cancel(Index),
    /// The jobs that are being stopped are reported to be gone, whether or not they are.
    Stopped,
    Book {
        user: Uid,
        count: u32,
        from_now: u64,
    },
    Unbook(u64),
    Drain {
        board: u32,
        on: bool,
    },
    Extend(Uid),
    Exit(Index),
    Logout {
        which: Index,
        how: Logout,
    },
    Withdraw(Index),
    Rejoin(Index),
    CarryOn(Uid),
    Release {
        user: Uid,
        board: u32,
    },
    Unlock {
        user: Uid,
        scope: Scope,
    },
    Force {
        board: u32,
        by_list: bool,
    },
    Work {
        user: Uid,
        board: u32,
    },
    Idle,
    Type(Uid, bool),
    Sample,
    Survey(Uid),
    Pass {
        seconds: u64,
        sampled: bool,
    },
    Fault(Fault, u32),
    Block {
        board: u32,
        on: bool,
    },
    Pause,
    StartDriver,
    ScriptLock {
        board: u32,
        holder: Option<Uid>,
    },
    Reconfigure {
        boards: Option<u32>,
        limits_holds: bool,
    },
    /// These commands must change no hold and no place.
    Bystanders(Uid, u32),
    Restart,
}

#[derive(Debug, Clone, Copy)]
pub enum Logout {
    ByToken,
    Newest,
    GiveUp,
}

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    Lost,
    Unanswered,
    Failed,
    Died,
    Hung,
}

pub fn step() -> impl Strategy<Value = Step> {
    use HoldKind::*;
    let (user, board) = (|| select(&[ALICE, BOB, CAROL][..]), || 0..BOARDS);
    let (which, yes) = (any::<Index>, any::<bool>);
    let kind = select(&[Terminal, Process, Timed, Timed, Timed, Hog][..]);
    let how = select(&[Logout::ByToken, Logout::Newest, Logout::GiveUp][..]);
    let scope = select(&[Scope::Usual, Scope::Locks, Scope::Scripts][..]);
    let fault =
        select(&[Fault::Lost, Fault::Unanswered, Fault::Failed, Fault::Died, Fault::Hung][..]);
    prop_oneof![
        6 => user().prop_map(Step::Login),
        10 => (user(), board(), kind, 1..90_u64).prop_map(|(user, board, kind, seconds)| Step::Lock { user, board, kind, seconds }),
        8 => (user(), 1..=BOARDS, prop::option::weighted(0.3, 1..40_u64), prop::bool::weighted(0.3))
            .prop_map(|(user, count, time, preemptible)| Step::Run { user, count, time, preemptible }),
        1 => (which(), yes()).prop_map(|(which, on)| Step::Suspend(which, on)),
        2 => which().prop_map(Step::Cancel),
        1 => Just(Step::Stopped),
        2 => (user(), 1..=BOARDS, 0..40_u64).prop_map(|(user, count, from_now)| Step::Book { user, count, from_now }),
        1 => (1..4_u64).prop_map(Step::Unbook),
        1 => (board(), prop::bool::weighted(0.3)).prop_map(|(board, on)| Step::Drain { board, on }),
        2 => user().prop_map(Step::Extend),
        1 => (user(), yes()).prop_map(|(user, on)| Step::Type(user, on)),
        8 => which().prop_map(Step::Exit),
        3 => (which(), how).prop_map(|(which, how)| Step::Logout { which, how }),
        8 => which().prop_map(Step::Withdraw),
        2 => which().prop_map(Step::Rejoin),
        1 => user().prop_map(Step::CarryOn),
        2 => (user(), board()).prop_map(|(user, board)| Step::Release { user, board }),
        2 => (user(), scope).prop_map(|(user, scope)| Step::Unlock { user, scope }),
        1 => (board(), yes()).prop_map(|(board, by_list)| Step::Force { board, by_list }),
        2 => (user(), board()).prop_map(|(user, board)| Step::Work { user, board }),
        2 => Just(Step::Idle),
        8 => Just(Step::Sample),
        3 => user().prop_map(Step::Survey),
        5 => (select(&[2, 11, 25][..]), prop::bool::weighted(0.8)).prop_map(|(seconds, sampled)| Step::Pass { seconds, sampled }),
        1 => (fault, board()).prop_map(|(fault, board)| Step::Fault(fault, board)),
        1 => (board(), prop::bool::weighted(0.3)).prop_map(|(board, on)| Step::Block { board, on }),
        1 => prop_oneof![1 => Just(Step::Pause), 3 => Just(Step::StartDriver)],
        1 => (board(), prop::option::weighted(0.3, user())).prop_map(|(board, holder)| Step::ScriptLock { board, holder }),
        1 => (prop::option::of(1..BOARDS), yes()).prop_map(|(boards, limits_holds)| Step::Reconfigure { boards, limits_holds }),
        1 => (user(), board()).prop_map(|(user, board)| Step::Bystanders(user, board)),
        1 => Just(Step::Restart),
    ]
}

pub fn policy(boards: Option<u32>, limits_holds: bool) -> Policy {
    let everyone = LimitRule {
        boards: boards.map(Bound::At),
        max_hold: limits_holds.then_some(Bound::At(MAX_HOLD)),
        max_time: None,
    };
    Policy {
        max_login_boards: 2,
        linger: Duration::from_secs(15),
        reclaim: vec![HoldKind::Login],
        reclaim_after: RECLAIM_AFTER,
        limits: LimitRules { everyone, ..LimitRules::default() },
        enforcement: Mode::Warn,
        schedule: SchedulePolicy {
            lend_after: Some(RECLAIM_AFTER / 4),
            grace: Duration::from_secs(2),
            reserve_for: Duration::from_secs(5),
            lead: Duration::from_secs(15),
            no_show: NO_SHOW,
            ..SchedulePolicy::default()
        },
        ..Policy::default()
    }
}

impl Step {
    pub fn asker(&self) -> Option<Uid> {
        match *self {
            Step::Login(user) | Step::CarryOn(user) | Step::Extend(user) => Some(user),
            Step::Lock { user, .. } | Step::Run { user, .. } => Some(user),
            _ => None,
        }
    }

    pub fn which(&self) -> Option<Index> {
        match *self {
            Step::Exit(which) | Step::Withdraw(which) | Step::Rejoin(which) => Some(which),
            Step::Logout { which, .. } | Step::Suspend(which, _) | Step::Cancel(which) => {
                Some(which)
            }
            _ => None,
        }
    }

    /// `earlier` is the request that the step has picked. Refusals are as good an outcome as any.
    pub fn play(&self, server: &mut Server, pid: u32, earlier: RequestId) {
        let (now, earlier_pid) = (server.clock.now, earlier.token as u32);
        let releaser = |user| Releaser { user, is_root: false, process: None, terminal: None };
        let why = || DriverError("it is a test".into());
        match *self {
            Step::Login(user) => _ = server.login(user, pid),
            Step::Lock { user, board, kind, seconds } => {
                let term = match kind {
                    HoldKind::Terminal => Term::Terminal { leader: process(pid), audit: None },
                    HoldKind::Timed => Term::Timed { until: now + Duration::from_secs(seconds) },
                    HoldKind::Hog => Term::Hog,
                    HoldKind::Process | HoldKind::Login | HoldKind::Slurm => {
                        Term::Process(process(pid))
                    }
                };
                let hold =
                    HoldRequest { token: Some(pid.into()), ..HoldRequest::new(user, term, now) };
                let _ = server.request(Want::Board(uuid(board)), hold);
            }
            Step::Run { user, count, time, preemptible } => {
                let _ = server.run_with(user, count, pid, |lock| {
                    (lock.time_ms, lock.preemptible) = (time.map(|time| time * 1000), preemptible);
                    lock.command_line = Some("train".into());
                });
            }
            Step::Suspend(_, on) => server.command(|ledger| ledger.set_stopped(earlier, on)),
            Step::Cancel(_) => server.command(|ledger| {
                let mut jobs = ledger.attached_jobs();
                jobs.retain(|_, id| *id == earlier);
                ledger.cancel_attached(&jobs, 0);
            }),
            Step::Stopped => server.command(|ledger| {
                let jobs = Vec::from_iter(
                    [ALICE, BOB, CAROL].into_iter().flat_map(|it| ledger.stopping(it)),
                );
                jobs.into_iter().for_each(|(id, _)| ledger.job_stopped(id));
            }),
            Step::Book { user, count, from_now } => {
                let selectors = Selectors { count: Some(count), ..Selectors::default() };
                let span =
                    (server.clock.wall + Duration::from_secs(from_now), Duration::from_secs(40));
                let _ = server.command(|ledger| ledger.book(user, &selectors, span, None));
            }
            Step::Unbook(id) => _ = server.command(|ledger| ledger.unbook(id, 0, true)),
            Step::Drain { board, on: true } => {
                _ = server.command(|it| it.drain(0, &[uuid(board)], None, None))
            }
            Step::Drain { board, on: false } => {
                _ = server.command(|it| it.undrain(0, &[uuid(board)]))
            }
            Step::Extend(user) => {
                let id = RequestId { user, token: pid.into() };
                let proposal =
                    server.command(|it| it.propose_extension(id, &[], Duration::from_secs(9)));
                let _ = proposal.map(|proposal| server.commit(proposal, None));
            }
            Step::Type(user, true) => _ = server.typing.insert(user),
            Step::Type(user, false) => _ = server.typing.remove(&user),
            Step::Exit(_) => server.exit(earlier_pid),
            Step::Logout { how, .. } => server.command(|ledger| match how {
                Logout::ByToken => ledger.logout(earlier),
                Logout::Newest => ledger.logout_newest(earlier_pid, earlier.user),
                Logout::GiveUp => {
                    let shell = Shell {
                        user: earlier.user,
                        ancestors: vec![earlier_pid],
                        ..Shell::default()
                    };
                    ledger.give_up_login(&shell);
                }
            }),
            Step::Withdraw(_) => server.command(|ledger| ledger.withdraw(earlier)),
            Step::Rejoin(_) => _ = server.command(|ledger| ledger.rejoin(earlier)),
            Step::CarryOn(user) => {
                let term = Term::Login { process: process(pid), token: pid.into(), audit: None };
                let proposal = server.command(|ledger| {
                    let left = ledger.leftovers(user).pop()?;
                    ledger.carry_on(
                        &left.board,
                        *left.sessions.first()?,
                        &HoldRequest::new(user, term, now),
                    )
                });
                proposal.map(|proposal| server.commit(proposal, Some(process(pid))));
            }
            Step::Release { user, board } => {
                let _ = server.command(|it| it.release(&uuid(board), releaser(user), Scope::Usual));
            }
            Step::Unlock { user, scope } => {
                _ = server.command(|it| it.unlock(releaser(user), &[], scope))
            }
            Step::Force { board, by_list: true } => {
                _ = server.command(|it| it.force_all(&[uuid(board)], 0))
            }
            Step::Force { board, by_list: false } => {
                _ = server.command(|it| it.force(&uuid(board), 0))
            }
            Step::Work { user, board } => {
                server.work.insert(pid, (board, user));
                server.sample(board);
            }
            Step::Idle => server.work.clear(),
            Step::Sample => server.sample_all(),
            Step::Survey(user) => server.find_nothing_left(user),
            Step::Pass { seconds, sampled } => {
                for _ in 0..seconds.div_ceil(5) {
                    server.move_clock(Duration::from_secs(seconds.min(5)));
                    if sampled { server.sample_all() } else { server.command(|_| ()) }
                }
            }
            Step::Fault(fault, board) => server.command(|ledger| match fault {
                Fault::Lost => ledger.board_lost(board, why()),
                Fault::Unanswered => ledger.board_unanswered(board, why()),
                Fault::Failed => ledger.driver_failed(why()),
                Fault::Died => ledger.driver_died(why()),
                Fault::Hung => ledger.driver_hung(),
            }),
            Step::Block { board, on } => server.command(|ledger| {
                let proposed = ledger.propose_block((board.into(), &uuid(board)), on, 0).unwrap();
                proposed.into_iter().for_each(|blocks| ledger.block(blocks, &uuid(board), 0));
            }),
            Step::Pause => server.command(|ledger| ledger.pause(0)),
            Step::StartDriver => {
                server.command(|ledger| ledger.resume(0));
                server.start_driver();
                server.command(|ledger| ledger.tell_of_lost_boards());
            }
            Step::ScriptLock { board, holder } => {
                _ = server.command(|it| it.set_script_lock(&uuid(board), holder))
            }
            Step::Reconfigure { boards, limits_holds } => {
                server.command(|ledger| ledger.reconfigure(policy(boards, limits_holds)));
            }
            Step::Bystanders(user, board) => server.command(|ledger| {
                let prefs = ledger
                    .propose_prefs(
                        user,
                        common::protocol::PrefsChange {
                            login: Some(board != 0),
                            ..Default::default()
                        },
                    )
                    .unwrap();
                prefs.into_iter().for_each(|prefs| ledger.change_prefs(prefs, user, 0));
                ledger.set_prefs([(user, ledger.prefs_of(user))].into());
                ledger.set_account(user, Some("name".into()));
                ledger.drop_stale_lock(board);
                let job = common::jobs::Selection::whole(pid.into());
                ledger.cancel_remains(job);
                ledger.announce_job(user, job, JobStep::Retried, 0);
                ledger.set_identities([(
                    user,
                    Identity { name: Some("name".into()), groups: vec![] },
                )]);
                ledger.link([&uuid(0), &uuid(board)], Link::Switch);
                ledger.xid(board, Xid { code: 79, gpu_instance: None });
                ledger.remember_settings(
                    uuid(board),
                    Settings { milliwatts: Some(pid), ..Settings::default() },
                );
                ledger.announce_setting(&uuid(board), ("power_limit", pid.to_string()), Some(0));
                ledger.set_filter(false, Some(pid.to_string()));
                ledger.announce(Event::Reloaded);
                ledger.set_library(None);
                ledger.withdraw_program(process(pid));
                ledger.set_driver_limits([(uuid(board), user)].into());
                ledger.stop_excess(&uuid(board), user, process(earlier_pid), "python".into());
                ledger.tell_of_stopped_container(user, "web", "It is a test.".into());
                ledger.set_zone(jiff::tz::TimeZone::UTC);
                ledger.set_recent_use([(user, pid.into())].into(), jiff::Timestamp::UNIX_EPOCH);
            }),
            Step::Restart => {
                server.restart();
                server.command(|ledger| ledger.set_blocks(Blocks::new()));
            }
        }
    }
}
