//! A stand-in for the engine and the driver. It gives the ledger its commands, and carries out the effects.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use common::Uid;
use common::slurm::SlurmJob;
use common::status::{self, Readings, Status};
use jiff::Timestamp;
use ledger::*;

use crate::lab::Lab;
use crate::machine::{Pid, Process, Role, Time};
use crate::scenario::{GROUP, RESERVED, Scenario, Upset};

/// The machine was booted then.
pub const BOOT: Timestamp = Timestamp::constant(1_800_000_000, 0);
/// One moment has no more effects than this.
const MAX_EFFECTS: usize = 10_000;

/// A process takes at least this long to die of a signal.
pub const MOMENT: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Daemon {
    pub ledger: Ledger,
    pub is_up: bool,
    /// These outlast a restart.
    disk: Snapshot,
    pub blocks: Blocks,
    pub slurm_jobs: Vec<SlurmJob>,
    pub watched: BTreeSet<Pid>,
    /// These have yet to be carried out, and these grants to be told.
    effects: VecDeque<Effect>,
    pub grants: Vec<(RequestId, Vec<u32>)>,
}

impl Daemon {
    pub fn has_effects(&self) -> bool {
        !self.effects.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.ledger.next_scheduled().filter(|_| self.is_up).map(|at| at.since(Tick::default()))
    }
}

struct Names;

impl Directory for Names {
    fn user(&self, uid: Uid) -> String {
        uid.to_string()
    }

    fn lacks_group(&self, _: &str) -> bool {
        false
    }
}

pub fn id(pid: Pid) -> ProcessId {
    ProcessId { pid, start: pid.into() }
}

pub fn uuid(board: u32) -> Uuid {
    format!("GPU-{board}")
}

pub fn number(uuid: &str) -> u32 {
    uuid["GPU-".len()..].parse().expect("all UUIDs are made above")
}

impl Lab {
    pub fn clock(&self) -> Clock {
        Clock { now: Tick::default() + self.now(), wall: BOOT + self.now() }
    }

    pub fn view(&self) -> View<'_> {
        View {
            ledger: &self.daemon.ledger,
            names: &Names,
            clock: self.clock(),
            simulated: true,
            forecast: Forecast::NONE,
        }
    }

    pub fn status(&self) -> Status {
        self.view().status(DaemonStatus::default())
    }

    /// All waiting tasks have places here, so there is no backlog.
    pub fn queue_with_forecast(&self) -> Vec<status::Waiter> {
        let forecast = self.daemon.ledger.rehearse(false).map(Rehearsal::run);
        self.note(|| format!("{forecast:?}"));
        View { forecast: &forecast.unwrap_or_default(), ..self.view() }.queue()
    }

    /// Starts a daemon on what is stored, which goes through JSON as it does on a disk.
    pub fn start_daemon(&mut self) {
        let json = serde_json::to_string(&self.daemon.disk.changes()).expect("it can be written");
        let mut snapshot = Snapshot::default();
        for change in serde_json::from_str::<Vec<Change>>(&json).expect("it can be read") {
            snapshot.apply(&change);
        }
        assert_eq!(snapshot.mend(), [], "the stored state fails the check");
        let (earlier, clock) = (&self.daemon.ledger, self.clock());
        let mut ledger = Ledger::restore(self.scenario.policy.clone(), snapshot, clock);
        ledger.set_blocks(self.daemon.blocks.clone());
        ledger.set_library(Some("library".into()));
        ledger.set_calendar(earlier.calendar().clone());
        ledger.set_recent_use(earlier.recent_use(), clock.wall);
        ledger.skip_job_ids(self.daemon.ledger.new_job_id());
        ledger.announce_start(true);
        ledger.set_slurm_jobs(self.daemon.slurm_jobs.clone());
        ledger.set_identities(self.scenario.users.iter().map(|&user| {
            let groups = Vec::from_iter(Scenario::is_in_group(user).then(|| GROUP.into()));
            (user, Identity { name: Some(user.to_string()), groups })
        }));
        self.daemon.watched = ledger.watched_processes().map(|(_, it)| it.pid).collect();
        (self.daemon.ledger, self.daemon.is_up) = (ledger, true);
        self.daemon.effects.clear();
        self.report_exits();
        self.start_driver();
    }

    pub fn start_driver(&mut self) {
        let memory = self.scenario.memory.clone();
        self.give(|ledger| {
            ledger.driver_started(None, memory.len() as u32);
            for (board, total) in (0..).zip(memory) {
                let (uuid, memory_total, minor) = (uuid(board), Some(total), Some(board));
                let facts = Facts {
                    uuid,
                    memory_total,
                    memory_reserved: RESERVED,
                    minor,
                    ..Facts::default()
                };
                ledger.identify(board.into(), facts);
            }
        });
        for (_, board, _) in self.upsets.clone().into_iter().filter(|it| it.0 == Upset::OldScript) {
            let user = self.scenario.users[0];
            self.give(|ledger| ledger.set_script_lock(&uuid(board), Some(user)));
        }
        self.scenario.boards().for_each(|board| self.sample(board));
        self.settle();
    }

    /// Gives one command, a microsecond after the last. The judge hears its effects at once.
    pub fn give<T>(&mut self, command: impl FnOnce(&mut Ledger) -> T) -> T {
        self.judge.tally.count("commands other than readings");
        self.report(command)
    }

    /// This is the same for a reading, of which there are far more.
    pub fn report<T>(&mut self, command: impl FnOnce(&mut Ledger) -> T) -> T {
        self.judge.tally.commands += 1;
        self.machine.now += Duration::from_micros(1);
        let clock = self.clock();
        self.daemon.ledger.advance(clock);
        let outcome = command(&mut self.daemon.ledger);
        self.take_effects();
        outcome
    }

    /// Gives a command, and does all that follows from it.
    pub fn command<T>(&mut self, command: impl FnOnce(&mut Ledger) -> T) -> T {
        let outcome = self.give(command);
        self.settle();
        outcome
    }

    fn take_effects(&mut self) {
        for effect in self.daemon.ledger.take_effects() {
            match effect {
                // What has ended is stored on a full disk too, over the old state.
                Effect::Store(changes) => {
                    changes.iter().for_each(|it| _ = self.daemon.disk.apply(it))
                }
                Effect::Unwatch(process) => _ = self.daemon.watched.remove(&process.pid),
                Effect::Announce(announcement) => {
                    let line = self.view().event_line(&announcement);
                    self.note(|| line.clone());
                    self.with_judge(|judge, scene| judge.hear(&line, scene));
                }
                Effect::Notify(notice) => {
                    let message = self.view().message(&notice);
                    self.note(|| format!("To {}: {message}", notice.user));
                    let boards = Vec::from_iter(notice.boards.iter().map(|index| index.board));
                    self.with_judge(|judge, scene| {
                        judge.read_notice(notice.news.name(), notice.user, &boards, scene)
                    });
                }
                Effect::Meter(..) | Effect::Dequeued { .. } | Effect::SetPaused(_) => {}
                other => self.daemon.effects.push_back(other),
            }
        }
    }

    /// Stores a proposal and commits it, unless the disk is full. Returns its boards.
    pub fn commit(&mut self, proposal: Proposal, holder: Option<Pid>) -> Option<Vec<u32>> {
        if self.has(Upset::FullDisk) {
            return None;
        }
        self.daemon.watched.extend(holder);
        self.daemon
            .ledger
            .changes_of(&proposal)
            .expect("it passes the check")
            .iter()
            .for_each(|change| _ = self.daemon.disk.apply(change));
        let boards = proposal.boards().iter().map(|it| number(it)).collect();
        self.judge.tally.count("commands other than readings");
        self.judge.tally.commands += 1;
        self.daemon.ledger.commit(proposal);
        self.take_effects();
        Some(boards)
    }

    pub fn serve_queue(&mut self) {
        for _ in 0..MAX_EFFECTS {
            let Some(proposal) = self.report(|ledger| ledger.next_turn()) else { return };
            let asker = proposal.request_id();
            let Some(boards) = self.commit(proposal, None) else { return };
            self.daemon.grants.extend(asker.filter(|_| !boards.is_empty()).zip(Some(boards)));
        }
        panic!("the grants do not end");
    }

    /// A forecast supposes that boards which come free together are seen together.
    fn is_more_coming_free(&self) -> bool {
        let is_dying = |it: &Process| it.killed_at.is_some_and(|at| at <= self.now() + MOMENT / 2);
        matches!(self.daemon.effects.front(), Some(Effect::Sample(_) | Effect::Survey(_)))
            || self.machine.processes.values().any(is_dying)
    }

    /// Serves the queue and carries out effects, until nothing more follows.
    pub fn settle(&mut self) {
        for _ in 0..MAX_EFFECTS {
            if !(self.scenario.is_punctual && self.is_more_coming_free()) {
                self.serve_queue();
                self.deliver_grants();
            }
            let Some(effect) = self.daemon.effects.pop_front() else { return };
            match effect {
                Effect::Sample(board) => self.sample(board),
                Effect::CheckPresence(user) => self.check_presence(user, None),
                Effect::Survey(user) | Effect::SurveyJobs(user) => self.survey(user),
                Effect::Stop(user) => self.stop(user),
                Effect::Refuse(asker, why) => self.refuse(asker, &why),
                Effect::RemoveScriptLock(board) => {
                    self.upsets.retain(|it| (it.0, it.1) != (Upset::OldScript, board));
                    self.give(|ledger| ledger.set_script_lock(&uuid(board), None));
                }
                Effect::FindExcess { board, user, mut pids, .. } => {
                    pids.retain(|pid| self.machine.processes.contains_key(pid));
                    for pid in pids {
                        self.give(|it| it.stop_excess(&board, user, id(pid), "train".into()));
                    }
                }
                other => unreachable!("{other:?} is carried out at once"),
            }
        }
        panic!("the effects do not end");
    }

    /// Does what the daemon's threads do by themselves.
    pub fn tick_daemon(&mut self) {
        self.report_exits();
        self.scenario.boards().for_each(|board| self.sample(board));
        for user in self.scenario.users.clone() {
            self.stop(user);
            self.survey(user);
        }
        self.settle();
    }

    pub fn report_exits(&mut self) {
        let is_alive = |pid: &Pid| self.machine.processes.contains_key(pid);
        let gone =
            Vec::from_iter(self.daemon.watched.iter().copied().filter(|it| !is_alive(it)).map(id));
        self.daemon.watched.retain(is_alive);
        if !gone.is_empty() {
            self.give(|ledger| ledger.exited(&gone));
        }
    }

    fn sample(&mut self, board: u32) {
        let why = || DriverError("it is a test".into());
        if self.upsets.iter().any(|it| (it.0, it.1) == (Upset::LostBoard, board)) {
            return self.report(|ledger| ledger.board_lost(board, why()));
        } else if self.upsets.iter().any(|it| (it.0, it.1) == (Upset::SilentBoard, board)) {
            return self.report(|ledger| ledger.board_unanswered(board, why()));
        }
        self.machine.now += Duration::from_micros(1);
        let describe = |(pid, process): (Pid, &Process)| status::Process {
            pid,
            uid: Some(process.user),
            compute: true,
            memory_used: Some(process.work.memory),
            ..status::Process::default()
        };
        let has_load = self.machine.on(board).any(|(_, it)| it.is_busy(self.now()));
        let readings = Readings {
            utilization: Some(if has_load {
                50 * self.machine.on(board).count().min(2) as u32
            } else {
                0
            }),
            memory_used: Some(self.machine.on(board).map(|(_, it)| it.work.memory).sum()),
            memory_total: Some(self.scenario.memory[board as usize]),
            ..Readings::default()
        };
        let processes = Some(self.machine.on(board).map(describe).collect());
        let sample = Sample { started: self.clock().now, readings, processes };
        self.report(|ledger| ledger.sampled(&uuid(board), sample, Vec::new()));
    }

    fn cpu_times(&self, pids: &[Pid]) -> BTreeMap<ProcessId, u64> {
        pids.iter()
            .map(|pid| (id(*pid), self.machine.processes[pid].cpu_time(self.now())))
            .collect()
    }

    fn survey(&mut self, user: Uid) {
        for (asker, job) in self.daemon.ledger.exited_jobs(user) {
            let times = self.cpu_times(&self.machine.pids(|it| it.job == Some(job.process.pid)));
            self.report(|ledger| ledger.job_surveyed(asker, times));
        }
        for Leftovers { board, sessions, on_board, .. } in self.daemon.ledger.leftovers(user) {
            let processes = &self.machine.processes;
            let left = |session: &Session| {
                self.machine.pids(|it| it.login == Some(session.origin().pid) && it.job.is_none())
            };
            let (living, exited): (Vec<Pid>, _) =
                on_board.into_iter().partition(|pid| processes.contains_key(pid));
            let findings = Findings {
                gone: sessions.iter().copied().filter(|it| left(it).is_empty()).collect(),
                exited,
                is_on_board: living.iter().any(|pid| !processes[pid].want.preemptible),
                cpu_times: self
                    .cpu_times(&Vec::from_iter(sessions.iter().flat_map(left).chain(living))),
                program: None,
            };
            self.report(|ledger| ledger.surveyed(&board, user, findings));
        }
    }

    /// `asker` is a job that is about to ask for boards.
    pub fn check_presence(&mut self, user: Uid, asker: Option<Pid>) {
        self.machine.now += Duration::from_micros(1);
        let (now, started) = (self.now(), self.clock().now);
        let boards = self.daemon.ledger.sessions_of(user);
        let describe = |pid: Pid| {
            let process = &self.machine.processes[&pid];
            let is_in = |session: &&Session| {
                let (Session::Login { audit, .. } | Session::Terminal { audit, .. }) = session;
                session.origin().pid == pid || (audit.is_some() && *audit == process.login)
            };
            let typed = process.busy_until().filter(|_| process.role == Role::Login);
            SeenProcess {
                id: id(pid),
                is_program: process.role != Role::Login,
                age: now - process.began.unwrap_or(now),
                cpu_time: process.cpu_time(now),
                is_running: process.computes(now),
                input_ago: typed.map(|at| now.saturating_sub(at)),
                sessions: boards
                    .iter()
                    .flat_map(|it| &it.sessions)
                    .filter(is_in)
                    .copied()
                    .collect(),
                job: process.job.map(id),
                is_waiting: Some(pid) == asker,
            }
        };
        let pids = self.machine.pids(|it| it.user == user && it.began.is_some());
        let processes = Vec::from_iter(pids.into_iter().map(describe));
        self.report(|ledger| ledger.processes_seen(user, started, &boards, &processes));
    }

    fn stop(&mut self, user: Uid) {
        let now = self.now();
        for (asker, job) in self.daemon.ledger.stopping(user) {
            let kill_at = job.stopping.map_or(now, |it| it.kill_at.since(Tick::default()));
            let is_its = |(pid, it): &(&Pid, &mut Process)| {
                **pid == job.process.pid
                    || (it.job == Some(job.process.pid) && it.role != Role::Container)
            };
            let mut left = 0;
            for (_, process) in self.machine.processes.iter_mut().filter(is_its) {
                process
                    .killed_at
                    .get_or_insert(kill_at.min(now + process.work.saving).max(now + MOMENT));
                left += 1;
            }
            if left == 0 {
                self.give(|ledger| ledger.job_stopped(asker));
            }
        }
    }
}
