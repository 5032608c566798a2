//! What each job uses of its boards, and each job and login of the host.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use common::Uid;
use common::status::{self, HostUse};

use super::View;
use crate::model::*;

/// A board's latest sample, with the jobs that have had the board since before it.
pub struct BoardJobs {
    load: Option<u32>,
    processes: Vec<status::Process>,
    /// Each has its first process, and whether its user has the board for nothing else.
    jobs: Vec<(RequestId, ProcessId, bool)>,
}

/// One reading of a job's use of one board, in MiB and percent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BoardReading {
    pub memory: Option<u64>,
    pub load: Option<u32>,
}

/// Which of their user's processes these are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    /// They are in the cgroup of the job with this first process.
    Job(ProcessId),
    /// They are in no job, and in this audit session.
    Session(Option<u32>),
}

/// Each group of a user's processes has so many MiB, and uses so many percent of a core.
pub type HostReadings = BTreeMap<(Uid, Group), (u64, u32)>;

impl BoardJobs {
    /// `jobs_around` gives the jobs in whose cgroups a pid is. A process of the user's that is in none, as in a
    /// container, is the job's if nothing else of theirs has the board.
    pub fn by_job(
        &self,
        jobs_around: impl Fn(u32) -> Vec<ProcessId>,
    ) -> Vec<(RequestId, BoardReading)> {
        let all = Vec::from_iter(self.processes.iter().map(|it| (it, jobs_around(it.pid))));
        let read = |&(id, job, is_alone): &(RequestId, ProcessId, bool)| {
            let own = all.iter().filter(|(it, around)| match around.is_empty() {
                true => is_alone && counts_as_owners(it.uid, id.user),
                false => around.contains(&job),
            });
            let own = Vec::from_iter(own.map(|(it, _)| *it));
            let memory = own.iter().map(|it| it.memory_used).sum();
            let load = match own.len() == all.len() {
                true => self.load,
                false => own.iter().map(|it| it.utilization).sum(),
            };
            (id, BoardReading { memory, load })
        };
        self.jobs.iter().map(read).collect()
    }
}

impl View<'_> {
    pub fn jobs_on_boards(self) -> Vec<BoardJobs> {
        let of_board = |view: super::BoardView<'_>| {
            let (board, sample) = (view.board?, view.sample()?);
            let mut jobs = Vec::new();
            for own in &board.ownerships {
                let is_alone = own.holds.iter().filter(|it| !it.is_for_container()).count() == 1;
                let holds =
                    own.holds.iter().filter(|it| it.is_for_cgroup() && it.since < sample.started);
                jobs.extend(holds.filter_map(|it| Some((it.request_id()?, it.job()?, is_alone))));
            }
            (!jobs.is_empty()).then_some(())?;
            let processes = sample.processes.iter().flatten().filter(|it| !it.ignored).cloned();
            Some(BoardJobs {
                load: view.readings().utilization,
                processes: processes.collect(),
                jobs,
            })
        };
        self.boards().filter_map(of_board).collect()
    }

    /// Returns a row for each job and each open login that has been read, and one for the rest of each user's. They
    /// are in the order of the users, and of each user's the largest is first.
    pub fn host_use(self, readings: &HostReadings) -> Vec<HostUse> {
        let ledger = self.ledger;
        let boardless = ledger.boardless.0.values().map(|it| &it.hold);
        let logins = ledger.holds().map(|it| &it.request).chain(boardless);
        let logins = BTreeMap::from_iter(logins.filter_map(|it| match it.term {
            Term::Login { process, audit: Some(audit), .. } => Some((audit, process.pid)),
            _ => None,
        }));
        let jobs = BTreeMap::from_iter(ledger.jobs().map(|(_, job)| (job.process, job.task)));
        let mut rows = BTreeMap::<_, (u64, u32)>::new();
        for (&(uid, group), (ram, cpu)) in readings {
            let (job, login) = match group {
                Group::Job(process) => (jobs.get(&process).copied().flatten(), None),
                Group::Session(audit) => (None, audit.and_then(|it| logins.get(&it).copied())),
            };
            let row = rows.entry((uid, job, login)).or_default();
            *row = (row.0 + ram, row.1 + cpu);
        }
        let show = |((uid, job, login), (ram, cpu))| HostUse {
            user: self.names.user(uid),
            uid,
            job,
            login,
            ram,
            cpu,
        };
        let mut rows = Vec::from_iter(rows.into_iter().map(show));
        rows.sort_by_key(|row| (row.uid, Reverse(row.ram)));
        rows
    }
}
