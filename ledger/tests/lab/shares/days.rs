//! Random days of shares and whole boards. What a crash would leave is added up after every step, by rules
//! that are written out here and borrow nothing from the ledger's. `make soak` runs this with fresh seeds.

use std::collections::{BTreeMap, BTreeSet};

use common::container::Gpus;
use common::protocol::Selectors;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use super::*;

const BOARDS: u32 = 2;
const USERS: std::ops::Range<Uid> = ALICE..ALICE + 5;

#[derive(Debug, Clone)]
enum Step {
    Login(Uid, Option<u64>),
    Run {
        user: Uid,
        count: u32,
        share: Option<u64>,
        time: Option<u64>,
        preemptible: bool,
    },
    Lock {
        user: Uid,
        board: u32,
        share: Option<u64>,
        seconds: Option<u64>,
    },
    Release(Uid, u32),
    /// A container asks for that many boards or else for all, and may be inside an earlier step's process.
    Container(Uid, Option<u32>, Option<Index>),
    Book(Uid, u64),
    /// An earlier step's process exits, and may be found at once to have left nothing.
    Exit(Index, bool),
    Withdraw(Index),
    CarryOn(Uid),
    Survey(Uid),
    /// An earlier step's process takes memory on a board that it holds.
    Compute(Index, u64),
    Stopped,
    Pass(u64),
    Crash,
}

fn step() -> impl Strategy<Value = Step> {
    let share = || prop::option::weighted(0.8, select(&[1000, SHARE, SHARE, 7000, LARGEST][..]));
    let (time, which) = (|| prop::option::weighted(0.4, 1..60_u64), any::<Index>);
    prop_oneof![
        6 => (USERS, share()).prop_map(|(user, share)| Step::Login(user, share)),
        10 => (USERS, select(&[1, 1, 1, 2][..]), share(), time(), prop::bool::weighted(0.3))
            .prop_map(|(user, count, share, time, preemptible)| Step::Run { user, count, share, time, preemptible }),
        4 => (USERS, 0..BOARDS, share(), time())
            .prop_map(|(user, board, share, seconds)| Step::Lock { user, board, share, seconds }),
        3 => (USERS, 0..BOARDS).prop_map(|(user, board)| Step::Release(user, board)),
        4 => (USERS, prop::option::of(1..=BOARDS), prop::option::of(which()))
            .prop_map(|(user, count, inside)| Step::Container(user, count, inside)),
        1 => (USERS, 0..40_u64).prop_map(|(user, from_now)| Step::Book(user, from_now)),
        14 => (which(), any::<bool>()).prop_map(|(which, is_clean)| Step::Exit(which, is_clean)),
        2 => which().prop_map(Step::Withdraw),
        1 => USERS.prop_map(Step::CarryOn),
        4 => USERS.prop_map(Step::Survey),
        4 => (which(), select(&[100, SHARE, 9000][..])).prop_map(|(which, size)| Step::Compute(which, size)),
        2 => Just(Step::Stopped),
        6 => select(&[1, 5, 25][..]).prop_map(Step::Pass),
        1 => Just(Step::Crash),
    ]
}

fn play(server: &mut Server, step: &Step, pid: u32, asked: &[(Uid, u32)]) {
    let now = server.clock.now;
    let login = |user| {
        HoldRequest::new(
            user,
            Term::Login { process: process(pid), token: pid.into(), audit: None },
            now,
        )
    };
    match *step {
        Step::Login(user, share) => {
            _ = server.login_for(HoldRequest { size: Size::of(share), ..login(user) })
        }
        Step::Run { user, count, share, time, preemptible } => {
            let _ = server.run_with(user, count, pid, |lock| {
                (lock.selectors.share, lock.preemptible) = (share, preemptible);
                lock.time_ms = time.map(|time| time * 1000);
            });
        }
        Step::Lock { user, board, share, seconds: span } => {
            let terminal = Term::Terminal { leader: process(user), audit: None };
            let term = span.map_or(terminal, |span| Term::Timed { until: now + seconds(span) });
            let hold = HoldRequest {
                size: Size::of(share),
                token: Some(pid.into()),
                ..HoldRequest::new(user, term, now)
            };
            let _ = server.request(Want::Board(uuid(board)), hold);
        }
        Step::Release(user, board) => {
            let by = Releaser { user, is_root: false, process: None, terminal: None };
            let _ = server.command(|ledger| ledger.release(&uuid(board), by, Scope::Locks));
        }
        Step::Container(user, count, inside) => {
            let job = inside.map(|which| *which.get(asked));
            let (user, job) = (job.map_or(user, |(user, _)| user), job.map(|(_, pid)| pid));
            let gpus = count.map_or(Gpus::All, Gpus::Count);
            // Every third is only made, and waits for a withdrawal or for the proxy's exit.
            let ask = if pid.is_multiple_of(3) { Server::admit } else { Server::container };
            let _ = ask(server, user, gpus, pid, job);
        }
        Step::Book(user, from_now) => {
            let span = (server.clock.wall + seconds(from_now), seconds(30));
            let _ = server.command(|ledger| ledger.book(user, &Selectors::default(), span, None));
        }
        Step::Exit(which, is_clean) => {
            let (user, pid) = *which.get(asked);
            if is_clean { server.finish(user, pid) } else { server.exit(pid) }
        }
        Step::Withdraw(which) => {
            let (user, pid) = *which.get(asked);
            server.command(|ledger| ledger.drop_container(pid.into()));
            server.command(|ledger| ledger.withdraw(RequestId { user, token: pid.into() }));
        }
        Step::CarryOn(user) => {
            let proposal = server.command(|ledger| {
                let left = ledger.leftovers(user).pop()?;
                let ended =
                    left.sessions.into_iter().find(|it| matches!(it, Session::Login { .. }))?;
                ledger.carry_on(&left.board, ended, &login(user))
            });
            proposal.map(|proposal| server.commit(proposal, Some(process(pid))));
        }
        Step::Survey(user) => server.find_nothing_left(user),
        Step::Compute(which, size) => {
            let (user, pid) = *which.get(asked);
            let hold =
                server.disk.holds.values().find(|it| it.term.process() == Some(process(pid)));
            if let Some(board) =
                (0..BOARDS).find(|it| hold.is_some_and(|hold| hold.board == uuid(*it)))
            {
                server.compute(user, board, pid, size);
            }
        }
        Step::Stopped => {
            for (id, job) in Vec::from_iter(USERS.flat_map(|user| server.ledger.stopping(user))) {
                server.finish(id.user, job.process.pid);
                server.command(|ledger| ledger.job_stopped(id));
            }
        }
        Step::Pass(span) => server.pass(span),
        Step::Crash => server.crash(),
    }
}

/// Adds up one board's holds and what ended ones keep. A job that is being stopped has given its part up.
fn check_board(disk: &Snapshot, board: &Uuid) {
    let is_stopping = |user, token: Option<u64>| {
        let job = token.and_then(|token| disk.jobs.get(&RequestId { user, token }));
        job.is_some_and(|job| job.preemptible && job.stopping.is_some())
    };
    let mut parts: Vec<(Uid, ShareId, Size, bool)> = Vec::new();
    for hold in
        disk.holds.values().filter(|it| it.board == *board && !is_stopping(it.user, it.token))
    {
        let is_login = matches!(hold.term, Term::Login { .. });
        let own = if is_login { ShareId::Logins } else { ShareId::Hold(hold.id) };
        parts.push((hold.user, hold.within.unwrap_or(own), hold.size, hold.borrowed && !is_login));
    }
    for own in &disk.boards[board].ownerships {
        let ended = own.ended_parts.iter().map(|ended| ended.part);
        let firm = ended.filter(|part| part.preemptible.is_none());
        parts.extend(firm.map(|part| (own.user, part.share, part.size, false)));
    }
    for (user, .., is_preemptible) in parts.iter().filter(|(_, _, size, _)| *size == Size::Whole) {
        let mut others = parts.iter().filter(|other| other.0 != *user);
        // An idle login's board may be lent, and a shared one may not.
        assert!(
            others.all(|other| !is_preemptible && other.3
                || *is_preemptible
                    && !other.3
                    && parts.iter().any(|it| it.0 == other.0 && it.2 == Size::Whole)),
            "a whole board has two owners: {parts:?}"
        );
    }
    let is_lent = |user: Uid| parts.iter().any(|it| it.0 != user && it.2 == Size::Whole && !it.3);
    let mut shares = BTreeMap::<(Uid, ShareId), u64>::new();
    for (user, id, size, _) in parts.iter().filter(|it| !is_lent(it.0)) {
        size.share().inspect(|size| {
            let most = shares.entry((*user, *id)).or_default();
            *most = (size + CONTEXT).max(*most);
        });
    }
    assert!(
        shares.values().sum::<u64>() <= MEMORY - RESERVED,
        "the shares are too many: {parts:?}"
    );
}

/// A user loses a hold to someone else only with no process on that board, and a job only by consent.
fn check_endings(server: &mut Server, working: &BTreeMap<u32, (u32, Uid)>) {
    for effect in std::mem::take(&mut server.effects) {
        let Effect::Announce(Announcement { event, .. }) = effect else { continue };
        match event {
            Event::HoldEnded(
                hold,
                EndReason::Reclaimed | EndReason::Yielded | EndReason::NoShow,
            ) => {
                let is_at_work = |(pid, (board, user)): (&u32, &(u32, Uid))| {
                    (uuid(*board), *user) == (hold.board.clone(), hold.user)
                        && server.work.contains_key(pid)
                };
                assert!(!working.iter().any(is_at_work), "{hold:?} was in use");
            }
            Event::JobStopping { why, .. } => assert_ne!(why, StopReason::OverShare),
            _ => {}
        }
    }
}

/// Preempted jobs that come back at once, as submitted ones do, are not stopped again and again in vain.
fn check_preemption_settles(server: &mut Server, steps: &[Step], asked: &mut Vec<(Uid, u32)>) {
    let mut runs = BTreeMap::from_iter((1..).zip(steps));
    for _ in 0..steps.len() + 2 {
        server.started();
        let stopped = server.being_stopped();
        if stopped.is_empty() {
            return;
        }
        play(server, &Step::Stopped, 0, asked);
        for step in Vec::from_iter(stopped.iter().map(|pid| runs[pid])) {
            if let Step::Run { user, preemptible: true, .. } = *step {
                let pid = 2000 + runs.len() as u32;
                server.started();
                play(server, step, pid, asked);
                runs.insert(pid, step);
                asked.push((user, pid));
            }
        }
    }
    panic!("{:?} are stopped in vain, for {:?}", server.being_stopped(), server.queue());
}

/// Once everyone else has gone, every waiter is served.
fn check_queue_drains(server: &mut Server, asked: &[(Uid, u32)]) {
    server.command(|ledger| ledger.set_calendar(Calendar::default()));
    for _ in 0..=asked.len() {
        let waiting = BTreeSet::from_iter(server.queue());
        let gone = asked.iter().map(|(_, pid)| *pid).filter(|pid| !waiting.contains(pid));
        gone.chain(USERS).chain([crate::containers::PROXY]).for_each(|pid| server.exit(pid));
        USERS.for_each(|user| server.find_nothing_left(user));
        play(server, &Step::Stopped, 0, asked);
        if waiting.is_empty() {
            return;
        }
        server.pass(65);
    }
    panic!("{:?} wait for ever beside {:?}", server.queue(), server.shares());
}

fn config() -> Config {
    let usual = Config::default();
    let is_soak = std::env::var_os("PROPTEST_CASES").is_some();
    let (cases, rng_seed) =
        if is_soak { (usual.cases, usual.rng_seed) } else { (150, RngSeed::Fixed(2015)) };
    Config { cases, rng_seed, failure_persistence: None, ..usual }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn shares_never_pass_a_boards_memory_nor_lie_beside_anothers_whole_hold(
        steps in prop::collection::vec(step(), 1..70),
        limit in prop::option::weighted(0.3, 1..=BOARDS),
    ) {
        play_day(&steps, limit);
    }
}

fn play_day(steps: &[Step], limit: Option<u32>) {
    let mut server = Server::new(BOARDS, crate::model::policy(limit, false));
    let mut asked = vec![(ALICE, 0)];
    for (pid, step) in (1..).zip(steps) {
        let working = server.work.clone();
        play(&mut server, step, pid, &asked);
        (0..BOARDS).for_each(|board| check_board(&server.disk, &uuid(board)));
        server.serve();
        (0..BOARDS).for_each(|board| check_board(&server.disk, &uuid(board)));
        assert_eq!(&server.disk, server.ledger.snapshot());
        check_endings(&mut server, &working);
        server.status();
        if let Step::Login(user, _)
        | Step::Run { user, .. }
        | Step::Lock { user, .. }
        | Step::CarryOn(user)
        | Step::Container(user, ..) = *step
        {
            asked.push((user, pid));
        }
    }
    check_preemption_settles(&mut server, steps, &mut asked);
    check_queue_drains(&mut server, &asked);
}
