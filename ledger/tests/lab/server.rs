//! A stand-in for the daemon and the driver. It does what the ledger's effects say, and keeps them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use common::Uid;
use common::protocol::{Lock, Selectors, Until};
use common::status::{Process, Readings, Status};
use ledger::*;

pub const USERS: [&str; 3] = ["alice", "bob", "carol"];
pub const ALICE: Uid = 1000;
pub const BOB: Uid = 1001;
pub const CAROL: Uid = 1002;
/// Each board has this many MiB.
pub const MEMORY: u64 = 16_000;
/// The driver keeps this many of them.
pub const RESERVED: u64 = 400;

pub fn process(pid: u32) -> ProcessId {
    ProcessId { pid, start: 1 }
}

pub fn uuid(board: u32) -> Uuid {
    format!("GPU-{board}")
}

pub struct Server {
    pub ledger: Ledger,
    pub clock: Clock,
    pub boards: u32,
    /// These processes compute, each on a board and for a user.
    pub work: BTreeMap<u32, (u32, Uid)>,
    /// Those of them that are listed here have this many MiB.
    pub memory: BTreeMap<u32, u64>,
    /// A board that they compute on has this load.
    pub load: u32,
    /// Those that are listed here put no load on their board.
    pub idle: BTreeSet<u32>,
    /// These users type, these have more than a prompt, and these a program that has just begun.
    pub typing: BTreeSet<Uid>,
    pub with_program: BTreeSet<Uid>,
    pub starting_work: BTreeSet<Uid>,
    /// The job with each pid has left this process running, which uses no CPU.
    pub left: BTreeMap<u32, u32>,
    /// This is what a crash would leave.
    pub disk: Snapshot,
    pub watched: BTreeSet<ProcessId>,
    pub effects: Vec<Effect>,
}

impl Directory for Server {
    fn user(&self, uid: Uid) -> String {
        let name = uid.checked_sub(ALICE).map_or(Some(&"root"), |at| USERS.get(at as usize));
        name.map_or(uid.to_string(), |name| (*name).into())
    }

    fn lacks_group(&self, _: &str) -> bool {
        false
    }
}

impl Server {
    pub fn new(boards: u32, policy: Policy) -> Server {
        let clock = Clock { now: Tick::default(), wall: "2026-03-02T08:00:00Z".parse().unwrap() };
        let ledger = Ledger::restore(policy, Snapshot::default(), clock);
        let (work, memory, typing, with_program, starting_work, disk, watched, effects) =
            Default::default();
        let mut server = Server {
            ledger,
            clock,
            boards,
            work,
            memory,
            typing,
            with_program,
            starting_work,
            load: 90,
            idle: BTreeSet::new(),
            left: BTreeMap::new(),
            disk,
            watched,
            effects,
        };
        server.start_driver();
        server
    }

    pub fn start_driver(&mut self) {
        let boards = self.boards;
        self.command(|ledger| {
            ledger.driver_started(None, boards);
            for board in 0..boards {
                ledger.identify(
                    board.into(),
                    Facts {
                        uuid: uuid(board),
                        memory_total: Some(MEMORY),
                        memory_reserved: RESERVED,
                        ..Facts::default()
                    },
                );
            }
        });
        self.sample_all();
    }

    /// Gives one command, a microsecond after the last.
    pub fn command<T>(&mut self, command: impl FnOnce(&mut Ledger) -> T) -> T {
        self.move_clock(Duration::from_micros(1));
        self.ledger.advance(self.clock);
        let outcome = command(&mut self.ledger);
        self.settle();
        outcome
    }

    fn settle(&mut self) {
        let mut asked_about = BTreeSet::new();
        for effect in self.ledger.take_effects() {
            match &effect {
                Effect::CheckPresence(user) => _ = asked_about.insert(*user),
                Effect::Store(changes) => changes.iter().for_each(|it| _ = self.disk.apply(it)),
                Effect::Unwatch(process) => _ = self.watched.remove(process),
                Effect::Meter(..) => continue,
                _ => {}
            }
            self.effects.push(effect);
        }
        asked_about
            .into_iter()
            .for_each(|user| self.check_presence(user, self.starting_work.contains(&user)));
    }

    pub fn check_presence(&mut self, user: Uid, is_starting_work: bool) {
        self.move_clock(Duration::from_micros(1));
        let report = PresenceReport {
            started: self.clock.now,
            input_ago: self.typing.contains(&user).then_some(Duration::ZERO),
            has_program: self.with_program.contains(&user),
            is_starting_work,
            ..PresenceReport::default()
        };
        for BoardSessions { board, .. } in self.ledger.sessions_of(user) {
            self.ledger.presence_checked(&board, user, report.clone());
        }
    }

    pub fn move_clock(&mut self, span: Duration) {
        self.clock =
            Clock { now: self.clock.now + span, wall: self.clock.wall.checked_add(span).unwrap() };
    }

    pub fn view(&self) -> View<'_> {
        View {
            ledger: &self.ledger,
            names: self,
            clock: self.clock,
            simulated: false,
            forecast: Forecast::NONE,
        }
    }

    pub fn status(&self) -> Status {
        self.view().status(DaemonStatus::default())
    }

    pub fn sample(&mut self, board: u32) {
        let on_board = self.work.iter().filter(|(_, (on, _))| *on == board);
        let describe = |(pid, (_, uid)): (&u32, &(u32, Uid))| Process {
            pid: *pid,
            uid: Some(*uid),
            name: Some("python".into()),
            compute: true,
            memory_used: self.memory.get(pid).copied(),
            ..Process::default()
        };
        let processes: Vec<Process> = on_board.map(describe).collect();
        let utilization = Some(if processes.iter().all(|it| self.idle.contains(&it.pid)) {
            0
        } else {
            self.load
        });
        let readings = Readings { utilization, memory_total: Some(MEMORY), ..Readings::default() };
        self.move_clock(Duration::from_micros(1));
        let sample = Sample { started: self.clock.now, readings, processes: Some(processes) };
        self.command(|ledger| ledger.sampled(&uuid(board), sample, Vec::new()));
    }

    pub fn sample_all(&mut self) {
        (0..self.boards).for_each(|board| self.sample(board));
    }

    /// Stores a proposal and commits it, and returns its boards.
    pub fn commit(&mut self, proposal: Proposal, holder: Option<ProcessId>) -> Vec<u32> {
        self.watched.extend(holder);
        self.ledger
            .changes_of(&proposal)
            .unwrap()
            .iter()
            .for_each(|change| _ = self.disk.apply(change));
        let boards = self.ledger.indexes(proposal.boards());
        self.ledger.commit(proposal);
        self.settle();
        boards.into_iter().map(|index| index.board).collect()
    }

    /// Asks as a caller that does not queue, and samples the boards whenever it is told to ask again.
    pub fn request(&mut self, want: Want, hold: HoldRequest) -> Result<Vec<u32>, Refusal> {
        let (request, deadline) = (Request { want, hold }, self.clock.now + HAND_OVER_TIMEOUT);
        loop {
            match self.command(|ledger| ledger.request(&request, deadline))? {
                Admission::Accepted(proposal) => {
                    return Ok(self.commit(proposal, request.hold.term.process()));
                }
                Admission::AskAgain => self.move_clock(Duration::from_millis(500)),
            }
            self.sample_all();
        }
    }

    pub fn login(&mut self, user: Uid, pid: u32) -> Result<Vec<u32>, Refusal> {
        let term = Term::Login { process: process(pid), token: pid.into(), audit: None };
        let size = self.ledger.policy().shares.login;
        self.login_for(HoldRequest { size, ..HoldRequest::new(user, term, self.clock.now) })
    }

    pub fn login_for(&mut self, hold: HoldRequest) -> Result<Vec<u32>, Refusal> {
        self.request(Want::Login, hold.clone()).inspect_err(|_| {
            let proposal = self.ledger.propose_boardless(&hold);
            proposal.map(|proposal| self.commit(proposal, hold.term.process()));
        })
    }

    /// This is `gpulock run -n COUNT`. It returns the boards, or none if the job must wait.
    pub fn run(&mut self, user: Uid, count: u32, pid: u32) -> Result<Vec<u32>, Refusal> {
        self.run_with(user, count, pid, |_| {})
    }

    pub fn run_with(
        &mut self,
        user: Uid,
        count: u32,
        pid: u32,
        adjust: impl FnOnce(&mut Lock),
    ) -> Result<Vec<u32>, Refusal> {
        let selectors = Selectors { count: Some(count), ..Selectors::default() };
        let mut lock = Lock { wait: true, ..Lock::new(selectors, Until::Job, pid.into(), "train") };
        adjust(&mut lock);
        let hold = HoldRequest::new(user, Term::Process(process(pid)), self.clock.now);
        let proposal = self.command(|it| {
            let mut waiter = it.interpret(&lock, hold, Some(process(pid)), &[])?;
            waiter.hold.label = it.label(&lock);
            it.enqueue(&waiter)
        })?;
        Ok(self.commit(proposal, Some(process(pid))))
    }

    /// Serves the queue, and returns the pid and the boards of each job that starts.
    pub fn serve(&mut self) -> Vec<(u32, Vec<u32>)> {
        let (mut started, earlier) = (Vec::new(), self.effects.len());
        while let Some(proposal) = self.command(|ledger| ledger.next_turn()) {
            let pid = proposal.request_id().map(|id| id.token as u32);
            let boards = self.commit(proposal, None);
            assert!(self.effects.len() < earlier + 100_000, "the grants do not end");
            started.extend(pid.filter(|_| !boards.is_empty()).map(|pid| (pid, boards)));
        }
        started
    }

    pub fn exit(&mut self, pid: u32) {
        self.work.remove(&pid);
        self.watched.remove(&process(pid));
        self.command(|ledger| ledger.exited(&[process(pid)]));
    }

    /// A job exits, and has left nothing running.
    pub fn finish(&mut self, user: Uid, pid: u32) {
        self.exit(pid);
        self.find_nothing_left(user);
    }

    /// Lets time pass, with the boards sampled and the queue served meanwhile.
    pub fn pass(&mut self, seconds: u64) {
        for _ in 0..seconds.div_ceil(5) {
            self.move_clock(Duration::from_secs(seconds.min(5)));
            self.sample_all();
            self.survey_what_is_left();
            self.serve();
        }
    }

    /// A job's command exits, and leaves a process running.
    pub fn leave(&mut self, pid: u32, left: u32) {
        self.left.insert(pid, left);
        self.exit(pid);
        self.survey_what_is_left();
    }

    fn survey_what_is_left(&mut self) {
        let left = |(id, job): (_, &Job)| Some((id, *self.left.get(&job.process.pid)?));
        for (id, pid) in Vec::from_iter(self.ledger.jobs().filter_map(left)) {
            self.command(|ledger| ledger.job_surveyed(id, [(process(pid), 0)].into()));
        }
    }

    /// Reports that nothing is left of the user's ended sessions, or of their jobs whose commands have exited.
    pub fn find_nothing_left(&mut self, user: Uid) {
        for (id, _) in self.ledger.exited_jobs(user) {
            self.command(|it| it.job_surveyed(id, BTreeMap::new()));
        }
        for Leftovers { board, sessions, .. } in self.ledger.leftovers(user) {
            self.command(|it| {
                it.surveyed(&board, user, Findings { gone: sessions, ..Findings::default() })
            });
        }
    }

    /// Kills the daemon, and starts the next on what is stored. Its driver has yet to answer.
    pub fn restart(&mut self) {
        let calendar = self.ledger.calendar().clone();
        self.ledger = Ledger::restore(self.ledger.policy().clone(), self.disk.clone(), self.clock);
        self.ledger.set_calendar(calendar);
        self.ledger.announce_start(false);
        self.watched = self.ledger.watched_processes().map(|(_, process)| process).collect();
        self.settle();
    }
}
