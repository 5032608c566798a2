//! The processes, and what each of them really does. The judge may see this, as their users do.

use std::collections::BTreeMap;
use std::time::Duration;

use common::Uid;
use common::jobs::TaskId;

/// A moment, since boot.
pub type Time = Duration;
pub type Pid = u32;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    /// Its user types while it is busy.
    Login,
    /// This is the first process of a job of `run` or `submit`.
    Job,
    /// This is a `gpulock run` inside a submitted task.
    Step,
    /// This is a `gpulock lock --for` that has yet to be answered.
    Lock,
    Container,
    /// It starts CUDA, and is steered.
    Program,
    /// It asks for no board, and works on the CPU or on those that it has inherited.
    Script,
}

/// What a process does once it has its boards, one after the other.
#[derive(Debug, Clone, Copy, Default)]
pub struct Work {
    /// It computes on the CPU, then on its boards, and then stays there idle.
    pub prelude: Duration,
    pub busy: Duration,
    pub idle: Duration,
    pub memory: u64,
    /// It exits this long after SIGTERM.
    pub saving: Duration,
}

/// What a job asks for.
#[derive(Debug, Clone, Default)]
pub struct Want {
    pub count: u32,
    pub among: Vec<u32>,
    pub share: Option<u64>,
    pub time: Option<Duration>,
    pub preemptible: bool,
    pub timeout: Option<Duration>,
    pub no_wait: bool,
}

#[derive(Debug, Clone)]
pub struct Process {
    pub user: Uid,
    pub role: Role,
    /// It is in this login's audit session, and in the job that has this first process.
    pub login: Option<Pid>,
    pub job: Option<Pid>,
    pub task: Option<TaskId>,
    /// What is inside a job has that job's.
    pub want: Want,
    pub work: Work,
    /// This is `None` while it waits for boards.
    pub began: Option<Time>,
    pub boards: Vec<u32>,
    /// A signal ends it then.
    pub killed_at: Option<Time>,
    pub suspended_until: Option<Time>,
}

impl Process {
    pub fn new(user: Uid, role: Role, work: Work) -> Process {
        let (login, job, task, want, began, boards, killed_at, suspended_until) =
            Default::default();
        Process {
            user,
            role,
            login,
            job,
            task,
            want,
            work,
            began,
            boards,
            killed_at,
            suspended_until,
        }
    }

    pub fn busy_until(&self) -> Option<Time> {
        Some(self.began? + self.work.prelude + self.work.busy)
    }

    pub fn is_busy(&self, now: Time) -> bool {
        self.busy_until().is_some_and(|until| now < until)
    }

    /// Returns whether it computes, on the CPU or on a board.
    pub fn computes(&self, now: Time) -> bool {
        self.role != Role::Login && self.is_busy(now)
    }

    pub fn is_on(&self, board: u32, now: Time) -> bool {
        self.boards.contains(&board) && self.began.is_some_and(|at| at + self.work.prelude <= now)
    }

    /// Returns its time on the CPU, in hundredths of a second.
    pub fn cpu_time(&self, now: Time) -> u64 {
        let span = self.busy_until().zip(self.began).filter(|_| self.role != Role::Login);
        span.map_or(0, |(until, began)| (until.min(now) - began).as_millis() as u64 / 10)
    }

    pub fn exits_at(&self) -> Option<Time> {
        self.busy_until()
            .map(|until| until + self.work.idle)
            .into_iter()
            .chain(self.killed_at)
            .min()
    }
}

#[derive(Default)]
pub struct Machine {
    pub now: Time,
    pub processes: BTreeMap<Pid, Process>,
    last_pid: Pid,
}

impl Machine {
    pub fn new_pid(&mut self) -> Pid {
        self.last_pid += 1;
        self.last_pid
    }

    pub fn spawn(&mut self, process: Process) -> Pid {
        let pid = self.new_pid();
        let login = if process.role == Role::Login { Some(pid) } else { process.login };
        let job = if process.role == Role::Job { Some(pid) } else { process.job };
        self.processes.insert(pid, Process { login, job, ..process });
        pid
    }

    pub fn begin(&mut self, pid: Pid, boards: Vec<u32>) {
        if let Some(process) = self.processes.get_mut(&pid) {
            (process.began, process.boards) = (Some(self.now), boards);
        }
    }

    pub fn pids(&self, pick: impl Fn(&Process) -> bool) -> Vec<Pid> {
        self.processes.iter().filter(|(_, it)| pick(it)).map(|(pid, _)| *pid).collect()
    }

    pub fn on(&self, board: u32) -> impl Iterator<Item = (Pid, &Process)> {
        let all = self.processes.iter().map(|(pid, process)| (*pid, process));
        all.filter(move |(_, process)| process.is_on(board, self.now))
    }

    /// A submitted task is shown with no pid while it waits.
    pub fn waiter(&self, pid: Pid, task: Option<TaskId>) -> Option<Pid> {
        match pid {
            0 => self.pids(|it| it.task == task && it.began.is_none()).pop(),
            _ => Some(pid),
        }
    }
}
